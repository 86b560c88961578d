//! What each way of running a statement does, on a thread that may block.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use arrow_flight::FlightData;
use mapfold_client::frames::Framer;
use mapfold_client::protocol::{Event, Request};
use mapfold_client::{Error, Position, Result};
use serde::Serialize;
use tonic::Status;

use super::calls::{self, Call};
use super::sessions::Held;
use crate::Outcome;

/// How often a submitted statement is asked whether it has a job yet.
const SUBMIT_POLL: Duration = Duration::from_millis(2);

impl From<crate::Error> for Error {
    fn from(crate::Error { message, hint, position }: crate::Error) -> Self {
        let position = position.map(|mapfold_sql::Position { line, column, end_line, end_column }| Position {
            line,
            column,
            end_line,
            end_column,
        });
        Self { message, hint, position }
    }
}

impl From<crate::StageProgress> for mapfold_client::StageProgress {
    fn from(crate::StageProgress { name, done, total }: crate::StageProgress) -> Self {
        Self { name, done, total }
    }
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("an answer is plain data")
}

pub(super) fn event(event: Event) -> FlightData {
    FlightData::new().with_app_metadata(json(&event))
}

pub(super) fn send_rows(
    call: &Call<FlightData>,
    schema: &Schema,
    batches: impl IntoIterator<Item = crate::Result<RecordBatch>>,
) -> Result<()> {
    let (mut framer, first) = Framer::new(schema);
    call.send(first)?;
    batches.into_iter().try_for_each(|batch| framer.frames(&batch?)?.into_iter().try_for_each(|frame| call.send(frame)))
}

/// Answers as any driver expects: with rows, or else an empty schema.
pub(super) fn for_driver(call: &Call<FlightData>, sql: &str) -> Result<()> {
    match call.with_session(|session| session.execute(sql))? {
        Outcome::Rows(rows) => send_rows(call, &rows.schema(), rows),
        Outcome::Text(text) => {
            let lines: ArrayRef = Arc::new(StringArray::from_iter_values(text.lines()));
            let batch = RecordBatch::try_from_iter_with_nullable([("plan", lines, true)])?;
            send_rows(call, &batch.schema(), [Ok(batch)])
        }
        Outcome::Changed(_) | Outcome::Done => send_rows(call, &Schema::empty(), []),
    }
}

/// Answers mapfold's own client, with all that an embedded session would give.
pub(super) fn with_events(call: &Call<FlightData>, sql: &str) -> Result<()> {
    let outcome = call.with_session(|session| session.execute(sql)).and_then(|outcome| match outcome {
        Outcome::Rows(rows) => send_rows(call, &rows.schema(), rows),
        Outcome::Text(text) => call.send(event(Event::Text(text))),
        Outcome::Changed(rows) => call.send(event(Event::Changed(rows))),
        Outcome::Done => Ok(()),
    });
    let notices = call.with_session(|session| Ok::<_, Error>(session.take_notices()))?;
    if !notices.is_empty() {
        call.send(event(Event::Notices(notices)))?;
    }
    outcome.or_else(|error| call.send(event(Event::Failed(error))))
}

/// Runs a statement to its end, and counts the rows that it changed.
pub(super) fn update<T>(call: &Call<T>, sql: &str) -> Result<u64> {
    Ok(match call.with_session(|session| session.execute(sql))? {
        Outcome::Changed(rows) => rows,
        Outcome::Rows(mut rows) => rows.try_for_each(|batch| batch.map(drop)).map(|()| 0)?,
        Outcome::Text(_) | Outcome::Done => 0,
    })
}

/// Answers one of the requests that Flight SQL has no command for.
pub(super) async fn answer(held: &Arc<Held>, request: Request) -> Result<Vec<u8>, Status> {
    if let Request::Submit { sql } = request {
        return Ok(json(&submit(held, sql).await?));
    }
    calls::ask(held, |call| {
        call.with_session(|session| {
            let done = |outcome: crate::Result<()>| json(&outcome.map_err(Error::from));
            Ok::<_, Error>(match request {
                Request::SetVariable { name, text } => {
                    session.set_variable(&name, &text);
                    done(Ok(()))
                }
                Request::Relations => json(&Ok::<_, Error>(session.relations())),
                Request::Kill { job } => done(session.kill_job(job)),
                Request::SetPriority { job, priority } => done(session.set_job_priority(job, &priority)),
                Request::Submit { .. } => unreachable!("it is answered above"),
            })
        })
    })
    .await
}

/// Starts a statement that outlives its call, and waits until it has a job or has ended.
async fn submit(held: &Arc<Held>, sql: String) -> Result<Result<Option<u64>>, Status> {
    let earlier = held.watch.job();
    let job = || held.watch.job().filter(|&job| Some(job) != earlier);
    let mut ended = calls::stream(held, None, move |call| call.send(update(call, &sql)))?;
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
