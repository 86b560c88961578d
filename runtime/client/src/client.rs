//! One session on a server.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{
    CommandStatementIngest, DoPutUpdateResult, ProstMessageExt, TableDefinitionOptions, TableNotExistOption,
    TicketStatementQuery,
};
use arrow_flight::{Action, FlightData, FlightDescriptor, Ticket};
use prost::Message;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

use crate::frames::Framer;
use crate::protocol::{
    ACTION, CLOSE_SESSION, END_OF_LOAD, EVENTS_HEADER, Error, IfExists, MAX_MESSAGE_BYTES, Request, Result,
};
use crate::rows::{Answer, Outcome, Watch};

const AUTHORIZATION: &str = "authorization";

/// A server that answers no ping for this long is frozen or cut off.
const PATIENCE: Duration = Duration::from_secs(8);
const PING_INTERVAL: Duration = Duration::from_secs(2);

/// A session that is not closed in this time is left to expire.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Lets a whole message, and the next, be under way.
const WINDOW_BYTES: u32 = 4 << 20;

/// Its thread answers the server's pings while the caller is busy with something else.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can be started")
});

/// Settings, variables and temporary tables last until it is dropped. Its methods block, so they
/// must not be called from an async task.
pub struct Client {
    url: Arc<str>,
    flight: FlightServiceClient<Channel>,
    token: AsciiMetadataValue,
    /// What the server gave to use in place of the token.
    session: Option<AsciiMetadataValue>,
    watch: Watch,
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        Error::new(format!("the server's answer cannot be read: {error}"))
            .with_hint("use the same version of mapfold as the server")
    })
}

fn open_channel(url: &str) -> Result<Channel> {
    let endpoint = url.strip_prefix("grpc://").and_then(|place| Endpoint::from_shared(format!("http://{place}")).ok());
    let endpoint = endpoint.ok_or_else(|| Error::new(format!("{url} is not a URL like grpc://HOST:PORT")))?;
    let endpoint = endpoint
        .connect_timeout(PATIENCE)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PATIENCE)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(16 * WINDOW_BYTES);
    RUNTIME.block_on(endpoint.connect()).map_err(|error| Error::from_status(url, &Status::from_error(error.into())))
}

impl Client {
    /// Connects to the first of `urls`, separated by commas, that answers.
    pub fn connect(urls: &str, token: &str) -> Result<Self> {
        let token = format!("Bearer {token}")
            .parse()
            .map_err(|_| Error::new("the token holds characters that no token has"))?;
        let mut attempts = urls.split(',').map(str::trim).map(|url| Ok((url, open_channel(url)?)));
        let first = attempts.next().expect("text has at least one part");
        let (url, channel) = first.or_else(|error: Error| attempts.find_map(Result::ok).ok_or(error))?;
        let flight = FlightServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { url: url.into(), flight, token, session: None, watch: Watch::default() })
    }

    pub fn watch(&self) -> Watch {
        self.watch.clone()
    }

    /// Runs one statement; a query, until its first rows.
    pub fn execute(&mut self, sql: &str) -> Result<Outcome> {
        let ticket = TicketStatementQuery { statement_handle: sql.to_owned().into() };
        let mut request = self.request(Ticket::new(ticket.as_any().encode_to_vec()));
        request.metadata_mut().insert(EVENTS_HEADER, AsciiMetadataValue::from_static("1"));
        let response = self.watch.wait(self.flight.do_get(request))?;
        Answer { messages: self.received(response)?, url: self.url.clone(), watch: self.watch() }.outcome()
    }

    /// Remarks on the statements so far, such as how many records they skipped.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.watch.seen().notices)
    }

    /// Gives `:name` a value, which acts as a string literal would.
    pub fn set_variable(&mut self, name: &str, text: &str) -> Result<()> {
        self.ask(&Request::SetVariable { name: name.into(), text: text.into() })
    }

    /// The names of all tables and views.
    pub fn relations(&mut self) -> Result<Vec<String>> {
        self.ask(&Request::Relations)
    }

    /// Leaves a statement running with this session's settings, and returns its job, which
    /// `system.jobs` shows. A statement that needs no job is done when this returns.
    pub fn submit(mut self, sql: &str) -> Result<Option<u64>> {
        self.ask(&Request::Submit { sql: sql.into() })
    }

    pub fn kill_job(&mut self, job: u64) -> Result<()> {
        self.ask(&Request::Kill { job })
    }

    pub fn set_job_priority(&mut self, job: u64, priority: &str) -> Result<()> {
        self.ask(&Request::SetPriority { job, priority: priority.into() })
    }

    /// Puts all the rows in a table, which is made if it is not there, or none of them. Returns
    /// how many they were.
    pub fn load(
        &mut self,
        table: &str,
        if_exists: IfExists,
        schema: &Schema,
        batches: impl IntoIterator<Item = Result<RecordBatch>>,
    ) -> Result<u64> {
        let options =
            TableDefinitionOptions { if_not_exist: TableNotExistOption::Create.into(), if_exists: if_exists.into() };
        let command = CommandStatementIngest {
            table: table.into(),
            table_definition_options: Some(options),
            options: [(END_OF_LOAD.to_owned(), "true".to_owned())].into(),
            ..Default::default()
        };
        let (mut framer, first) = Framer::new(schema);
        let (sender, mut queued) = tokio::sync::mpsc::channel(2);
        let request = self.request(futures::stream::poll_fn(move |context| queued.poll_recv(context)));
        let mut flight = self.flight.clone();
        let mut call = tokio::task::JoinSet::new();
        call.spawn_on(async move { flight.do_put(request).await }, RUNTIME.handle());

        // A send fails once the server has answered, and that answer says why.
        let send = |frame| self.watch.wait(sender.send(frame)).map(|sent| sent.is_ok());
        let mut is_open = send(first.with_descriptor(FlightDescriptor::new_cmd(command.as_any().encode_to_vec())))?;
        let mut batches = batches.into_iter();
        while is_open && let Some(batch) = batches.next() {
            for frame in framer.frames(&batch?)? {
                is_open &= send(frame)?;
            }
        }
        send(FlightData::new().with_app_metadata(END_OF_LOAD))?;
        drop(sender);

        let response = self
            .watch
            .wait(call.join_next())?
            .and_then(Result::ok)
            .ok_or_else(|| Error::new("the load was interrupted"))?;
        let mut results = self.received(response)?;
        let result = self.watch.wait(results.message())?.map_err(|status| Error::from_status(&self.url, &status))?;
        let count = result.and_then(|result| DoPutUpdateResult::decode(result.app_metadata).ok());
        count.map(|count| count.record_count as u64).ok_or_else(|| Error::new("the server did not confirm the load"))
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let request = self.request(Action::new(ACTION, serde_json::to_vec(request).expect("a request is plain data")));
        let response = self.watch.wait(self.flight.do_action(request))?;
        let mut results = self.received(response)?;
        let result = self.watch.wait(results.message())?.map_err(|status| Error::from_status(&self.url, &status))?;
        decode::<Result<T>>(&result.unwrap_or_default().body)?
    }

    fn request<T>(&self, body: T) -> tonic::Request<T> {
        let mut seen = self.watch.seen();
        (seen.is_cancelled, seen.stages) = (false, Vec::new());
        let mut request = tonic::Request::new(body);
        request.metadata_mut().insert(AUTHORIZATION, self.session.as_ref().unwrap_or(&self.token).clone());
        request
    }

    fn received<T>(&mut self, response: Result<Response<T>, Status>) -> Result<T> {
        match response {
            Ok(response) => {
                self.session = response.metadata().get(AUTHORIZATION).cloned().or(self.session.take());
                Ok(response.into_inner())
            }
            Err(status) => {
                // This call fails, so that the loss of a session is noticed. The next starts another.
                self.session.take_if(|_| status.code() == Code::Unauthenticated);
                Err(Error::from_status(&self.url, &status))
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.session.is_some() {
            let request = self.request(Action::new(CLOSE_SESSION, Vec::new()));
            _ = RUNTIME.block_on(async { tokio::time::timeout(CLOSE_TIMEOUT, self.flight.do_action(request)).await });
        }
    }
}
