//! Flight's actions: preparing, cancelling, transactions, and the requests of mapfold's own client.
//!
//! Each statement commits by itself. A transaction can be begun all the same, since a driver that
//! is told otherwise lets a rollback pass in silence. Here one fails if there is anything to undo.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arrow::datatypes::Schema;
use arrow_flight::sql::{
    ActionBeginTransactionResult, ActionCancelQueryRequest, ActionCancelQueryResult,
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, ActionEndTransactionRequest, Any,
    EndTransaction, ProstMessageExt,
};
use arrow_flight::{Action, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo};
use bytes::Bytes;
use mapfold_client::protocol::{ACTION, CLOSE_SESSION, Handle, PREPARE, Request};
use mapfold_client::{Error, Result};
use mapfold_storage::net::lock;
use prost::Message;
use tonic::Status;

use super::sessions::{Held, Sessions};
use super::statements::{self, json};
use super::{calls, malformed, options, schemas, unsupported};
use crate::{Once, Session, Watch};

const CLOSE_PREPARED: &str = "ClosePreparedStatement";
const CANCEL: &str = "CancelFlightInfo";
const CANCEL_QUERY: &str = "CancelQuery";
const BEGIN: &str = "BeginTransaction";
const END: &str = "EndTransaction";
const SET_OPTIONS: &str = "SetSessionOptions";
const GET_OPTIONS: &str = "GetSessionOptions";

pub(super) const ALL: [&str; 10] =
    [PREPARE, CLOSE_PREPARED, CANCEL, CANCEL_QUERY, BEGIN, END, SET_OPTIONS, GET_OPTIONS, CLOSE_SESSION, ACTION];

/// Flight's `CloseSessionResult` with the status CLOSED, which the library has no type for.
const SESSION_CLOSED: &[u8] = &[0x08, 0x01];

/// How often a submitted statement is asked whether it has a job yet.
const SUBMIT_POLL: Duration = Duration::from_millis(2);

/// For a session's variables together. The client keeps a copy, to give to the next leader.
const MAX_STATE_BYTES: usize = 16 << 20;

fn unpack<T: ProstMessageExt>(body: Bytes) -> Result<T, Status> {
    Any::decode(body).map_err(malformed)?.unpack().map_err(malformed)?.ok_or_else(|| malformed("it is of another type"))
}

/// The body of the action's result, if it has one.
pub(super) async fn answer(sessions: &Sessions, held: &Arc<Held>, action: Action) -> Result<Option<Vec<u8>>, Status> {
    let Action { r#type: kind, body } = action;
    Ok(Some(match kind.as_str() {
        PREPARE => prepare(held, unpack(body)?).await?.as_any().encode_to_vec(),
        CLOSE_PREPARED => return Ok(None),
        CANCEL => {
            let info = CancelFlightInfoRequest::decode(body).map_err(malformed)?.info;
            CancelFlightInfoResult::new(cancel(held, &info.unwrap_or_default())).encode_to_vec()
        }
        CANCEL_QUERY => {
            let info = FlightInfo::decode(unpack::<ActionCancelQueryRequest>(body)?.info).map_err(malformed)?;
            ActionCancelQueryResult { result: cancel(held, &info).into() }.as_any().encode_to_vec()
        }
        BEGIN => ActionBeginTransactionResult { transaction_id: transaction_now(held) }.as_any().encode_to_vec(),
        END => return end_transaction(held, &unpack(body)?).map(|()| None),
        SET_OPTIONS => {
            let wanted = options::Options::decode(body).map_err(malformed)?;
            in_session(held, |session| Ok(options::set(session, wanted).encode_to_vec())).await?
        }
        GET_OPTIONS => in_session(held, |session| Ok(options::get(session).encode_to_vec())).await?,
        CLOSE_SESSION => {
            sessions.close(held);
            SESSION_CLOSED.into()
        }
        ACTION => own(sessions, held, serde_json::from_slice(&body).map_err(malformed)?).await?.into(),
        other => return Err(unsupported(other)),
    }))
}

async fn in_session<T: Send + 'static>(
    held: &Arc<Held>,
    work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
) -> Result<T, Status> {
    calls::ask(held, |call| call.with_session(work)).await
}

/// A statement without a result has an empty schema, by which drivers know it.
async fn prepare(
    held: &Arc<Held>,
    request: ActionCreatePreparedStatementRequest,
) -> Result<ActionCreatePreparedStatementResult, Status> {
    let handle = Handle::of(request.query);
    let prepared_statement_handle = handle.encode_to_vec().into();
    let (columns, parameters) = calls::ask(held, move |call| statements::describe(call, &handle)).await?;
    Ok(ActionCreatePreparedStatementResult {
        prepared_statement_handle,
        dataset_schema: schemas::encoded(&columns.unwrap_or_else(Schema::empty))?,
        parameter_schema: schemas::encoded(&parameters)?,
    })
}

/// A query runs only while it is being read, and only its own session can cancel it.
fn cancel(held: &Held, info: &FlightInfo) -> CancelStatus {
    let tickets: Vec<_> = info.endpoint.iter().filter_map(|endpoint| Some(&endpoint.ticket.as_ref()?.ticket)).collect();
    let mut running: Vec<_> = lock(&held.running).iter().filter_map(|call| call.upgrade()).collect();
    running.retain(|call| !call.ticket.is_empty() && tickets.contains(&&call.ticket));
    running.iter().for_each(|call| call.with_watch(Watch::cancel));
    if running.is_empty() { CancelStatus::NotCancellable } else { CancelStatus::Cancelling }
}

/// The id stays the same until this session changes something, and is no other session's.
fn transaction_now(held: &Held) -> Bytes {
    let changes = held.changes.load(Ordering::Relaxed);
    xxhash_rust::xxh3::xxh3_64_with_seed(held.token.as_bytes(), changes).to_le_bytes().to_vec().into()
}

fn end_transaction(held: &Held, request: &ActionEndTransactionRequest) -> Result<(), Status> {
    if request.action() == EndTransaction::Commit || request.transaction_id == transaction_now(held) {
        return Ok(());
    }
    Err(Status::failed_precondition("nothing was rolled back: each statement commits by itself, and cannot be undone"))
}

async fn own(sessions: &Sessions, held: &Arc<Held>, request: Request) -> Result<String, Status> {
    if let Request::Submit { sql } = request {
        let job = submit(held, sql).await?;
        job.iter().for_each(|_| sessions.close(held));
        return Ok(json(&job));
    }
    in_session(held, |session| {
        Ok(match request {
            Request::SetVariable { name, text } => {
                check_room(session, name.len() + text.len())?;
                session.set_variable(&name, &text);
                json(&json(&session.state()))
            }
            Request::Restore { state } => {
                check_room(session, state.len())?;
                let state =
                    serde_json::from_str(&state).map_err(|_| Error::new("the session's state cannot be read"))?;
                json(&session.restore(state)?)
            }
            Request::Relations => json(&session.relations()),
            Request::Kill { job } => json(&session.kill_job(job)?),
            Request::SetPriority { job, priority } => json(&session.set_job_priority(job, &priority)?),
            Request::Submit { .. } => unreachable!("it is answered above"),
        })
    })
    .await
}

fn check_room(session: &Session, bytes: usize) -> Result<()> {
    if json(&session.state()).len() + bytes > MAX_STATE_BYTES {
        return Err(Error::new(format!(
            "the session's variables are too large: the limit is {} MiB",
            MAX_STATE_BYTES >> 20
        )));
    }
    Ok(())
}

/// Starts a statement that outlives its call, and waits until it has a job or has ended.
async fn submit(held: &Arc<Held>, sql: String) -> Result<Result<Option<u64>>, Status> {
    let once = Once { id: rand::random(), retry: None, is_detached: true };
    let run = move |call: &calls::Call<_>| call.send(statements::update(call, &sql, None, Some(once)));
    let (mut ended, control) = calls::stream(held, Bytes::new(), None, run)?;
    let job = || control.with_watch(Watch::job);
    loop {
        match tokio::time::timeout(SUBMIT_POLL, ended.recv()).await {
            Ok(outcome) => return Ok(outcome.transpose()?.transpose().map(|_| job())),
            Err(_) if job().is_some() => {
                // The statement runs for as long as someone waits for it.
                tokio::spawn(async move { ended.recv().await });
                return Ok(Ok(job()));
            }
            Err(_) => {}
        }
    }
}
