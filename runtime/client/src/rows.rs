//! A statement's answer as it arrives, and the handle by which other threads follow it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use arrow_flight::utils::flight_data_to_arrow_batch;
use tokio::sync::Notify;
use tonic::Streaming;

use crate::client::RUNTIME;
use crate::protocol::{Error, Event, Result, StageProgress};

pub enum Outcome {
    Rows(Rows),
    /// The words of EXPLAIN.
    Text(String),
    /// So many rows were inserted, updated or deleted.
    Changed(u64),
    Done,
}

/// Lets other threads see a client's running statement, and cancel it.
#[derive(Clone, Default)]
pub struct Watch(Arc<(Mutex<Seen>, Notify)>);

#[derive(Default)]
pub(crate) struct Seen {
    pub is_cancelled: bool,
    pub stages: Vec<StageProgress>,
    pub notices: Vec<String>,
}

impl Watch {
    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the running statement fail. It has no effect on the next.
    pub fn cancel(&self) {
        self.seen().is_cancelled = true;
        self.0.1.notify_waiters();
    }

    pub fn stages(&self) -> Vec<StageProgress> {
        self.seen().stages.clone()
    }

    /// Waits for `work`, or drops it when cancelled, which is how the server learns of that.
    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let cancelled = self.0.1.notified();
        if !self.seen().is_cancelled {
            let done = RUNTIME.block_on(async {
                tokio::select! {
                    done = work => Some(done),
                    () = cancelled => None,
                }
            });
            if let Some(done) = done {
                return Ok(done);
            }
        }
        Err(Error::new("the statement was cancelled"))
    }
}

pub(crate) struct Answer {
    pub url: Arc<str>,
    pub messages: Streaming<FlightData>,
    pub watch: Watch,
}

impl Answer {
    pub fn outcome(mut self) -> Result<Outcome> {
        let mut outcome = Outcome::Done;
        Ok(match self.next_data(&mut outcome)? {
            Some(first) => Outcome::Rows(Rows { schema: Arc::new((&first).try_into()?), answer: Some(self) }),
            None => outcome,
        })
    }

    /// The next message with Arrow data. Events before it are acted on.
    fn next_data(&mut self, outcome: &mut Outcome) -> Result<Option<FlightData>> {
        loop {
            let message =
                self.watch.wait(self.messages.message())?.map_err(|status| Error::from_status(&self.url, &status))?;
            let Some(event) = message.as_ref().filter(|message| message.data_header.is_empty()) else {
                return Ok(message);
            };
            match crate::client::decode(&event.app_metadata)? {
                Event::Progress(stages) => self.watch.seen().stages = stages,
                Event::Notices(notices) => self.watch.seen().notices.extend(notices),
                Event::Text(text) => *outcome = Outcome::Text(text),
                Event::Changed(rows) => *outcome = Outcome::Changed(rows),
                Event::Failed(error) => return Err(error),
            }
        }
    }
}

/// A query's result. The server sends it no faster than it is read, and dropping it cancels
/// what is left. Text is `Utf8`.
pub struct Rows {
    schema: SchemaRef,
    /// Gone after the last batch or an error.
    answer: Option<Answer>,
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut answer = self.answer.take()?;
        let message = answer.next_data(&mut Outcome::Done).transpose()?;
        let batch = message.and_then(|data| Ok(flight_data_to_arrow_batch(&data, self.schema(), &Default::default())?));
        self.answer = batch.is_ok().then_some(answer);
        Some(batch)
    }
}
