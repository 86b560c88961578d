//! What each way of running a statement does, on a thread that may block.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use arrow_flight::FlightData;
use mapfold_client::frames::Framer;
use mapfold_client::protocol::{self, Event, Handle};
use mapfold_client::{Error, Position, Result};
use serde::Serialize;

use super::calls::Call;
use super::{schemas, uploads};
use crate::{Once, Outcome, Retry, Rows, Session, Watch};

impl From<crate::Error> for Error {
    fn from(crate::Error { message, hint, position, is_retryable }: crate::Error) -> Self {
        let position = position.map(|mapfold_sql::Position { line, column, end_line, end_column }| Position {
            line,
            column,
            end_line,
            end_column,
        });
        Self { message, hint, position, is_unavailable: is_retryable }
    }
}

impl From<crate::StageProgress> for mapfold_client::StageProgress {
    fn from(crate::StageProgress { name, done, total }: crate::StageProgress) -> Self {
        Self { name, done, total }
    }
}

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("an answer is plain data")
}

pub(super) fn event(event: Event) -> FlightData {
    FlightData::new().with_app_metadata(json(&event))
}

/// A statement's columns, if it has a result, and its parameters, as drivers are told them.
pub(super) fn describe<T>(call: &Call<T>, handle: &Handle) -> Result<(Option<Schema>, Schema)> {
    let values = handle.values()?.as_ref().map(uploads::in_own_types).transpose()?;
    let described = call.with_session(|session| session.prepare(&handle.sql, values.as_ref()))?;
    Ok((described.columns.as_deref().map(schemas::of_result), schemas::of_parameters(&described.parameters)))
}

pub(super) enum Planned {
    Result(Schema),
    /// A driver need not fetch a result that has no columns, so such a statement runs at once.
    Changed(u64),
}

pub(super) fn describe_or_run<T>(call: &Call<T>, handle: &Handle) -> Result<Planned> {
    match describe(call, handle)?.0 {
        Some(columns) => Ok(Planned::Result(columns)),
        None => update(call, &handle.sql, handle.values()?, None).map(Planned::Changed),
    }
}

fn execute<T>(
    call: &Call<T>,
    session: &mut Session,
    sql: &str,
    values: Option<RecordBatch>,
    once: Option<Once>,
) -> Result<Outcome> {
    let is_many = values.as_ref().is_some_and(|values| values.num_rows() > 1);
    let outcome = session.execute_with(sql, values.as_ref().map(uploads::in_own_types).transpose()?, once);
    // Of many rows, those before a failure may be committed.
    if is_many || matches!(outcome, Ok(Outcome::Changed(_) | Outcome::Done)) {
        call.held.changes.fetch_add(1, Ordering::Relaxed);
    }
    Ok(outcome?)
}

/// Runs a statement to its end, and counts the rows that it changed.
pub(super) fn update<T>(call: &Call<T>, sql: &str, values: Option<RecordBatch>, once: Option<Once>) -> Result<u64> {
    Ok(match call.with_session(|session| execute(call, session, sql, values, once))? {
        Outcome::Changed(rows) => rows,
        Outcome::Rows(mut rows) => rows.try_for_each(|batch| batch.map(drop)).map(|()| 0)?,
        Outcome::Text(_) | Outcome::Done => 0,
    })
}

pub(super) fn send_batch(call: &Call<FlightData>, batch: &RecordBatch) -> Result<()> {
    let (mut framer, first) = Framer::new(&batch.schema());
    call.send(first)?;
    framer.frames(batch)?.into_iter().try_for_each(|(frame, _)| call.send(frame))
}

fn send_rows(call: &Call<FlightData>, mut rows: Rows, has_cursors: bool) -> Result<()> {
    let (mut framer, first) = Framer::new(&rows.schema());
    call.send(first)?;
    while let Some(batch) = rows.next().transpose()? {
        let mut unsent = batch.num_rows();
        for (mut frame, count) in framer.frames(&batch)? {
            unsent -= count;
            if has_cursors {
                frame.app_metadata = json(&rows.cursor().before(unsent as u64)).into();
            }
            call.send(frame)?;
        }
    }
    Ok(())
}

/// Answers as any driver expects: with rows, or else an empty schema.
pub(super) fn for_driver(call: &Call<FlightData>, handle: &Handle) -> Result<()> {
    match call.with_session(|session| execute(call, session, &handle.sql, handle.values()?, None))? {
        Outcome::Rows(rows) => send_rows(call, rows, false),
        Outcome::Text(text) => {
            let lines: ArrayRef = Arc::new(StringArray::from_iter_values(text.lines()));
            send_batch(call, &RecordBatch::try_from_iter_with_nullable([("plan", lines, true)])?)
        }
        Outcome::Changed(_) | Outcome::Done => call.send(Framer::new(&Schema::empty()).1),
    }
}

fn once(protocol::Once { id, age_millis, cursor }: &protocol::Once) -> Result<Once> {
    let unreadable = || Error::new("the statement's id or cursor cannot be read");
    let cursor = cursor.as_deref().map(serde_json::from_slice).transpose().map_err(|_| unreadable())?;
    let retry = age_millis.map(|age| Retry { cursor, age: Duration::from_millis(age) });
    Ok(Once { id: u128::from_le_bytes(id[..].try_into().map_err(|_| unreadable())?), retry, is_detached: false })
}

/// Answers mapfold's own client, with all that an embedded session would give.
pub(super) fn with_events(call: &Call<FlightData>, handle: &Handle) -> Result<()> {
    let (once, mut new_state) = (handle.once.as_ref().map(once).transpose()?, None);
    let outcome = call.with_session(|session| {
        let before = session.state();
        let outcome = execute(call, session, &handle.sql, handle.values()?, once);
        new_state = Some(session.state()).filter(|after| *after != before);
        outcome
    });
    let last = outcome.and_then(|outcome| match outcome {
        Outcome::Rows(rows) => send_rows(call, rows, true).map(|()| None),
        Outcome::Text(text) => Ok(Some(Event::Text(text))),
        Outcome::Changed(rows) => Ok(Some(Event::Changed(rows))),
        Outcome::Done => Ok(None),
    });
    let notices = call.control.with_watch(Watch::take_notices);
    let events = [
        new_state.map(|state| Event::State(json(&state))),
        (!notices.is_empty()).then_some(Event::Notices(notices)),
        last.unwrap_or_else(|error| Some(Event::Failed(error))),
        Some(Event::End),
    ];
    events.into_iter().flatten().try_for_each(|next| call.send(event(next)))
}
