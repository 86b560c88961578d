//! Arrow Flight SQL in front of an [`Engine`]. Every call needs a credential.
//!
//! A ticket, like a prepared statement's handle, holds the statement and its values. So the server
//! keeps nothing for either, and a client that goes away leaves nothing behind.

mod actions;
mod admission;
mod calls;
mod catalog;
mod dialect;
mod options;
mod schemas;
mod sessions;
mod statements;
mod threads;
mod uploads;

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::sql::{
    Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt, TicketStatementQuery,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use mapfold_client::protocol::{Event, Handle, MAX_MESSAGE_BYTES};
use mapfold_storage::Authenticator;
use prost::Message;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use self::admission::Admitting;
use self::sessions::{Held, Sessions};
use self::statements::Planned;
use self::uploads::Upload;
use crate::Engine;

type Answer<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;

pub fn add_routes(routes: Routes, engine: Engine, authenticator: Authenticator) -> Routes {
    let sessions = Arc::new(Sessions::new(engine, authenticator));
    let inner = FlightServiceServer::new(Service(sessions.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    routes.add_service(Admitting { sessions, inner })
}

struct Service(Arc<Sessions>);

fn split<T>(mut request: Request<T>) -> (Arc<Held>, T) {
    (request.extensions_mut().remove().expect("the call has been admitted to a session"), request.into_inner())
}

fn malformed(error: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("the request cannot be read: {error}"))
}

fn unsupported(what: &str) -> Status {
    Status::unimplemented(format!("{} is not supported", what.rsplit('.').next().unwrap_or(what)))
}

fn command(bytes: Bytes) -> Result<Command, Status> {
    Command::try_from(Any::decode(bytes).map_err(malformed)?).map_err(malformed)
}

/// The statement that a command runs.
fn statement(command: Command) -> Result<Handle, Status> {
    match command {
        Command::CommandStatementQuery(query) => Ok(Handle::of(query.query)),
        Command::CommandStatementUpdate(update) => Ok(Handle::of(update.query)),
        Command::CommandPreparedStatementQuery(query) => Handle::decode(query.prepared_statement_handle),
        Command::CommandPreparedStatementUpdate(update) => Handle::decode(update.prepared_statement_handle),
        Command::TicketStatementQuery(ticket) => Handle::decode(ticket.statement_handle),
        other => return Err(unsupported(other.type_url())),
    }
    .map_err(malformed)
}

fn one<T: Send + 'static>(item: T) -> Response<Many<T>> {
    Response::new(stream::iter([Ok(item)]).boxed())
}

async fn flight_info(held: &Arc<Held>, descriptor: FlightDescriptor) -> Result<FlightInfo, Status> {
    let command = command(descriptor.cmd.clone())?;
    let (planned, ticket) = match catalog::answer(&command, None)? {
        Some(answer) => (Planned::Result(answer.schema().as_ref().clone()), descriptor.cmd.clone()),
        None => {
            let handle = statement(command)?;
            let ticket = TicketStatementQuery { statement_handle: handle.encode_to_vec().into() };
            let planned = calls::ask(held, move |call| statements::describe_or_run(call, &handle)).await?;
            (planned, ticket.as_any().encode_to_vec().into())
        }
    };
    let info = FlightInfo::new().with_descriptor(descriptor).with_ordered(true);
    let (schema, info) = match planned {
        Planned::Result(schema) => (schema, info.with_endpoint(FlightEndpoint::new().with_ticket(Ticket::new(ticket)))),
        // ADBC takes this for the count of changed rows.
        Planned::Changed(rows) => (Schema::empty(), info.with_total_records(rows as i64)),
    };
    Ok(FlightInfo { schema: schemas::encoded(&schema)?, ..info })
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Many<HandshakeResponse>;
    type ListFlightsStream = Many<FlightInfo>;
    type DoGetStream = ReceiverStream<Result<FlightData, Status>>;
    type DoPutStream = Many<PutResult>;
    type DoExchangeStream = Many<FlightData>;
    type DoActionStream = Many<arrow_flight::Result>;
    type ListActionsStream = Many<ActionType>;

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        Ok(one(HandshakeResponse::default()))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        let (held, descriptor) = split(request);
        flight_info(&held, descriptor).await.map(Response::new)
    }

    /// The first answer is the last, since a query runs only as it is read.
    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<PollInfo> {
        let (held, descriptor) = split(request);
        Ok(Response::new(PollInfo::new().with_info(flight_info(&held, descriptor).await?)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        let (held, descriptor) = split(request);
        let command = command(descriptor.cmd)?;
        let schema = match catalog::answer(&command, None)? {
            Some(answer) => answer.schema().as_ref().clone(),
            None => {
                let handle = statement(command)?;
                calls::ask(&held, move |call| statements::describe(call, &handle))
                    .await?
                    .0
                    .unwrap_or_else(Schema::empty)
            }
        };
        Ok(Response::new(SchemaResult { schema: schemas::encoded(&schema)? }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let (held, Ticket { ticket }) = split(request);
        let messages = match command(ticket.clone())? {
            command @ Command::TicketStatementQuery(_) => match statement(command)? {
                handle if handle.once.is_some() => {
                    let progress = |stages| statements::event(Event::Progress(stages));
                    calls::stream(&held, ticket, Some(progress), move |call| statements::with_events(call, &handle))
                }
                handle => calls::stream(&held, ticket, None, move |call| statements::for_driver(call, &handle)),
            },
            question => calls::stream(&held, ticket, None, move |call| {
                let answer = call.with_session(|session| catalog::answer(&question, Some(session)))?;
                statements::send_batch(call, &answer.ok_or_else(|| mapfold_client::Error::new("this is not a ticket"))?)
            }),
        };
        Ok(Response::new(ReceiverStream::new(messages?.0)))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let (held, mut messages) = split(request);
        let first = messages.message().await?.unwrap_or_default();
        let descriptor = first.flight_descriptor.clone().ok_or_else(|| malformed("it has no descriptor"))?;
        let messages = stream::iter([Ok(first)]).chain(messages);
        let counted = |rows: u64| DoPutUpdateResult { record_count: rows as i64 }.encode_to_vec();
        let result = match command(descriptor.cmd)? {
            Command::CommandStatementIngest(ingest) => {
                counted(calls::ask(&held, move |call| uploads::ingest(call, &ingest, messages)).await?)
            }
            command @ Command::CommandPreparedStatementQuery(_) => {
                let mut handle = statement(command)?;
                let bind = move |call: &_| {
                    Upload::read_values(call, messages)?.iter().try_for_each(|values| handle.bind(values))?;
                    Ok(handle.encode_to_vec().into())
                };
                let bound = calls::ask(&held, bind).await?;
                DoPutPreparedStatementResult { prepared_statement_handle: Some(bound) }.encode_to_vec()
            }
            command => {
                let handle = statement(command)?;
                let update = move |call: &_| {
                    let values =
                        Upload::read_values(call, messages)?.map_or_else(|| handle.values(), |new| Ok(Some(new)))?;
                    statements::update(call, &handle.sql, values, None)
                };
                counted(calls::ask(&held, update).await?)
            }
        };
        Ok(one(PutResult { app_metadata: result.into() }))
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let (held, action) = split(request);
        let result = actions::answer(&self.0, &held, action).await?;
        Ok(Response::new(stream::iter(result.map(|body| Ok(arrow_flight::Result::new(body)))).boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        let actions = actions::ALL.map(|kind| Ok(ActionType { r#type: kind.into(), description: String::new() }));
        Ok(Response::new(stream::iter(actions).boxed()))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        Ok(Response::new(stream::empty().boxed()))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        Err(unsupported("DoExchange"))
    }
}
