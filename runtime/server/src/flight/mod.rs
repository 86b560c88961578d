//! Arrow Flight SQL in front of an [`Engine`]. Every call needs a token.
//!
//! A ticket, like a prepared statement's handle, is the statement's text, so the server keeps
//! nothing for either and a client that goes away leaves nothing behind.

mod calls;
mod ingest;
mod metadata;
mod sessions;
mod statements;

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, Command, DoPutUpdateResult,
    ProstMessageExt, TicketStatementQuery,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, IpcMessage, PollInfo, PutResult, SchemaAsIpc, SchemaResult, Ticket,
};
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use mapfold_client::frames::plain_schema;
use mapfold_client::protocol::{self, ACTION, CLOSE_SESSION, EVENTS_HEADER, Event, MAX_MESSAGE_BYTES};
use mapfold_storage::Tokens;
use prost::Message;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::Engine;
use sessions::{Caller, Sessions};

type Answer<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;

const PREPARE: &str = "CreatePreparedStatement";
const CLOSE_PREPARED: &str = "ClosePreparedStatement";

/// Flight's `CloseSessionResult` with the status CLOSED, which the library has no type for.
const SESSION_CLOSED: &[u8] = &[0x08, 0x01];

pub fn add_routes(routes: Routes, engine: Engine, tokens: Tokens) -> Routes {
    let sessions = Arc::new(Sessions::new(engine, tokens));
    let server = FlightServiceServer::new(Service(sessions.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    // This sees every call, before its body is read.
    let admit = move |mut request: Request<()>| {
        let caller = sessions.admit(request.metadata())?;
        request.extensions_mut().insert(caller);
        Ok(request)
    };
    routes.add_service(InterceptedService::new(server, admit))
}

struct Service(Arc<Sessions>);

fn caller<T>(request: &Request<T>) -> Caller {
    request.extensions().get::<Caller>().expect("every call has been admitted").clone()
}

fn malformed(error: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("the request cannot be read: {error}"))
}

fn unsupported(what: &str) -> Status {
    Status::unimplemented(format!("{} is not supported", what.rsplit('.').next().unwrap_or(what)))
}

fn command(bytes: &[u8]) -> Result<Command, Status> {
    Command::try_from(Any::decode(bytes).map_err(malformed)?).map_err(malformed)
}

/// The statement that a command runs.
fn statement(command: Command) -> Result<String, Status> {
    let text = |handle: Bytes| String::from_utf8(handle.into()).map_err(malformed);
    match command {
        Command::CommandStatementQuery(query) => Ok(query.query),
        Command::CommandStatementUpdate(update) => Ok(update.query),
        Command::CommandPreparedStatementQuery(query) => text(query.prepared_statement_handle),
        Command::CommandPreparedStatementUpdate(update) => text(update.prepared_statement_handle),
        Command::TicketStatementQuery(ticket) => text(ticket.statement_handle),
        other => Err(unsupported(other.type_url())),
    }
}

fn encoded(schema: &Schema) -> Result<Bytes, Status> {
    IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))
        .map(|message| message.0)
        .map_err(malformed)
}

fn one<T: Send + 'static>(item: T) -> Many<T> {
    stream::iter([Ok(item)]).boxed()
}

/// Plans a statement. One without a result has an empty schema, by which drivers know it.
async fn describe(caller: &Caller, sql: String) -> Result<Schema, Status> {
    let described = calls::ask(&caller.held, move |call| call.with_session(|session| session.describe(&sql))).await?;
    Ok(described.map_or_else(Schema::empty, |schema| plain_schema(&schema)))
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Many<HandshakeResponse>;
    type ListFlightsStream = Many<FlightInfo>;
    type DoGetStream = Many<FlightData>;
    type DoPutStream = Many<PutResult>;
    type DoExchangeStream = Many<FlightData>;
    type DoActionStream = Many<arrow_flight::Result>;
    type ListActionsStream = Many<ActionType>;

    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        Ok(caller(&request).answer(one(HandshakeResponse::default())))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        let caller = caller(&request);
        let descriptor = request.into_inner();
        let command = command(&descriptor.cmd)?;
        let (schema, ticket) = if metadata::is_question(&command) {
            let answer = metadata::answer(command, None).map_err(|error| error.into_status(Code::InvalidArgument))?;
            (plain_schema(&answer.schema()), Some(descriptor.cmd.clone()))
        } else {
            let sql = statement(command)?;
            let schema = describe(&caller, sql.clone()).await?;
            if schema.fields().is_empty() {
                // A driver need not fetch a result that has no columns, so the statement runs now.
                calls::ask(&caller.held, move |call| statements::update(call, &sql)).await?;
                (schema, None)
            } else {
                (schema, Some(TicketStatementQuery { statement_handle: sql.into() }.as_any().encode_to_vec().into()))
            }
        };
        let endpoint =
            ticket.map(|ticket| FlightEndpoint::new().with_ticket(Ticket::new(ticket))).into_iter().collect();
        Ok(caller.answer(FlightInfo {
            schema: encoded(&schema)?,
            endpoint,
            ..FlightInfo::new().with_descriptor(descriptor)
        }))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        let caller = caller(&request);
        let schema = describe(&caller, statement(command(&request.get_ref().cmd)?)?).await?;
        Ok(caller.answer(SchemaResult { schema: encoded(&schema)? }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let caller = caller(&request);
        let command = command(&request.get_ref().ticket)?;
        let messages = if metadata::is_question(&command) {
            calls::stream(&caller.held, None, |call| {
                let answer = call.with_session(|session| metadata::answer(command, Some(session)))?;
                statements::send_rows(call, &answer.schema(), [Ok(answer)])
            })
        } else if request.metadata().contains_key(EVENTS_HEADER) {
            let sql = statement(command)?;
            let progress = |stages| statements::event(Event::Progress(stages));
            calls::stream(&caller.held, Some(progress), move |call| statements::with_events(call, &sql))
        } else {
            let sql = statement(command)?;
            calls::stream(&caller.held, None, move |call| statements::for_driver(call, &sql))
        };
        Ok(caller.answer(ReceiverStream::new(messages?).boxed()))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let caller = caller(&request);
        let mut messages = request.into_inner();
        let first = messages.message().await?.unwrap_or_default();
        let descriptor = first.flight_descriptor.as_ref().ok_or_else(|| malformed("it has no descriptor"))?;
        let rows = match command(&descriptor.cmd)? {
            Command::CommandStatementIngest(ingest) => {
                let messages = stream::iter([Ok(first)]).chain(messages);
                calls::ask(&caller.held, move |call| {
                    call.with_session(|session| ingest::ingest(call, session, &ingest, messages))
                })
                .await?
            }
            Command::CommandPreparedStatementQuery(_) => return Err(unsupported("binding parameters")),
            _ if Schema::try_from(&first).is_ok_and(|schema| !schema.fields().is_empty()) => {
                return Err(unsupported("binding parameters"));
            }
            command => {
                let sql = statement(command)?;
                calls::ask(&caller.held, move |call| statements::update(call, &sql)).await?
            }
        };
        Ok(caller.answer(one(PutResult {
            app_metadata: DoPutUpdateResult { record_count: rows as i64 }.encode_to_vec().into(),
        })))
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let caller = caller(&request);
        let Action { r#type: kind, body } = request.into_inner();
        let body: Vec<u8> = match kind.as_str() {
            PREPARE => {
                let request: Option<ActionCreatePreparedStatementRequest> =
                    Any::decode(body).map_err(malformed)?.unpack().map_err(malformed)?;
                let sql = request.ok_or_else(|| malformed("it has no statement"))?.query;
                let dataset_schema = encoded(&describe(&caller, sql.clone()).await?)?;
                let parameter_schema = encoded(&Schema::empty())?;
                ActionCreatePreparedStatementResult {
                    prepared_statement_handle: sql.into(),
                    dataset_schema,
                    parameter_schema,
                }
                .as_any()
                .encode_to_vec()
            }
            CLOSE_PREPARED => return Ok(caller.answer(stream::empty().boxed())),
            CLOSE_SESSION => {
                self.0.close(&caller);
                SESSION_CLOSED.into()
            }
            ACTION => {
                let request: protocol::Request = serde_json::from_slice(&body).map_err(malformed)?;
                statements::answer(&caller.held, request).await?
            }
            other => return Err(unsupported(other)),
        };
        Ok(caller.answer(one(arrow_flight::Result::new(body))))
    }

    async fn list_actions(&self, request: Request<Empty>) -> Answer<Self::ListActionsStream> {
        let actions = [PREPARE, CLOSE_PREPARED, CLOSE_SESSION, ACTION]
            .map(|kind| Ok(ActionType { r#type: kind.into(), description: String::new() }));
        Ok(caller(&request).answer(stream::iter(actions).boxed()))
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        Ok(caller(&request).answer(stream::empty().boxed()))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        Err(unsupported("PollFlightInfo"))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        Err(unsupported("DoExchange"))
    }
}
