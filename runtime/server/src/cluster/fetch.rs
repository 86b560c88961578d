//! Reads an output that another process made.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use mapfold_exec::{Blocks, Fetch, Output};
use mapfold_job::Summary;
use mapfold_storage::net::{Peers, block_on};

use tonic::Status;

use super::protocol::{OutputName, Place, Ticket, decoded, encoded};
use crate::coordinator::Cause;

/// A worker that sends nothing for this long is frozen or cut off.
const SILENCE: Duration = Duration::from_secs(10);

/// `input` is the number by which a failure to fetch it names it.
pub(super) fn open(summary: Summary, place: Place, input: usize, peers: &Arc<Peers>) -> Arc<Output> {
    let fetch: Arc<dyn Fetch> = match place {
        Place::Inline(packed) => Arc::new(packed),
        Place::Worker(url, name) => Arc::new(FromWorker { url, name, input, peers: peers.clone() }),
    };
    Arc::new(Output::fetched(summary, fetch))
}

#[derive(Clone)]
struct FromWorker {
    url: String,
    name: OutputName,
    input: usize,
    peers: Arc<Peers>,
}

impl FromWorker {
    fn wait<T>(&self, reply: impl Future<Output = Result<T, Status>>) -> Result<T, Cause> {
        match block_on(async { tokio::time::timeout(SILENCE, reply).await }) {
            Ok(reply) => reply.map_err(|status| self.lost(status.message())),
            Err(_) => Err(self.lost(&format!("it sent nothing for {SILENCE:?}"))),
        }
    }
}

impl Fetch for FromWorker {
    fn fetch(&self, rows: Range<u64>) -> Result<Blocks, Cause> {
        let channel = self.peers.channel(&self.url).map_err(|error| self.lost(&error.to_string()))?;
        let mut client = FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX);
        let ticket = arrow_flight::Ticket::new(encoded(&Ticket { name: self.name, rows }));
        let (mut stream, own) = (self.wait(client.do_get(self.peers.request(ticket)))?.into_inner(), self.clone());
        Ok(Box::new(std::iter::from_fn(move || {
            let data = own.wait(stream.message()).transpose()?;
            Some(data.and_then(|data| {
                Ok((decoded(&data.app_metadata).map_err(|error| own.lost(&error.to_string()))?, data.data_body))
            }))
        })))
    }

    fn lost(&self, cause: &str) -> Cause {
        Cause::InputLost {
            input: self.input,
            message: format!("cannot fetch a task's output from {}: {cause}", self.url),
        }
    }
}
