//! A query's result, as its tasks finish.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use mapfold_exec::Batch;

use crate::coordinator::{Cause, Ending};
use crate::job::RunningJob;
use crate::journal::Record;
use crate::tables::Scope;
use crate::watch::Statement;
use crate::{Cursor, Result};

/// A result up to this size goes in one message, which arrives whole or not at all.
const SMALL_BYTES: usize = 1 << 20;

/// Dropping it cancels what is left.
pub struct Rows {
    schema: SchemaRef,
    ready: VecDeque<(RecordBatch, Cursor)>,
    cursor: Cursor,
    /// The job, and the tables that it reads, until the last batch or an error.
    job: Option<Box<(RunningJob, Scope, Arc<Statement>)>>,
}

impl Rows {
    pub(crate) fn whole(schema: SchemaRef, batch: Option<RecordBatch>) -> Self {
        let ready = batch.into_iter().map(|batch| (batch, Cursor::End)).collect();
        Self { schema, ready, cursor: Cursor::Unknown, job: None }
    }

    /// Runs the job until its first rows.
    pub(crate) fn of(schema: SchemaRef, job: RunningJob, scope: Scope, statement: &Arc<Statement>) -> Result<Self> {
        let (record, job) = (job.record().cloned(), Some(Box::new((job, scope, statement.clone()))));
        let mut rows = Self { schema, ready: VecDeque::new(), cursor: Cursor::Unknown, job };
        if let Some(record) = record {
            rows.make_resumable(&record)?;
        }
        while rows.ready.is_empty() && rows.job.is_some() {
            rows.advance()?;
        }
        Ok(rows)
    }

    /// No row leaves before its job is in the log, unless all of them leave together.
    fn make_resumable(&mut self, record: &Record) -> Result<()> {
        let bytes = |rows: &Self| rows.ready.iter().map(|(batch, _)| Batch::from(batch.clone()).bytes()).sum::<usize>();
        while !record.is_in_log() && bytes(self) <= SMALL_BYTES {
            if self.job.is_none() {
                let batches = self.ready.iter().map(|(batch, _)| batch);
                let all = (batches.len() > 0).then(|| concat_batches(&self.schema, batches)).transpose();
                *self = Self::whole(self.schema.clone(), all.map_err(Cause::from)?);
                return Ok(());
            }
            self.advance()?;
        }
        record.save().map_err(|error| self.end(Err(error)).expect_err("it ended with one"))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.job.is_some()
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The place after the latest batch.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    fn advance(&mut self) -> Result<()> {
        let Some((job, ..)) = self.job.as_deref_mut() else { return Ok(()) };
        let outcome = match job.advance() {
            Ok(Poll::Pending) => return Ok(()),
            Ok(Poll::Ready(Some(batch))) => match batch.with_schema(&self.schema) {
                Ok(batch) => {
                    self.ready.push_back((batch, job.cursor()));
                    return Ok(());
                }
                Err(cause) => Err(cause.into()),
            },
            ended => ended.map(drop),
        };
        self.end(outcome)
    }

    fn end(&mut self, outcome: Result<()>) -> Result<()> {
        let Some(running) = self.job.take() else { return outcome };
        let outcome = outcome.map_err(|error| running.2.explain(error));
        running.2.end(outcome.as_ref().err());
        outcome
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && self.job.is_some() {
            if let Err(error) = self.advance() {
                return Some(Err(error));
            }
        }
        let batch;
        (batch, self.cursor) = self.ready.pop_front()?;
        Some(Ok(batch))
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.job.iter().for_each(|job| job.2.finish(&Ending::Killed));
    }
}
