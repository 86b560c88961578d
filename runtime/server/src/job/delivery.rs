//! Hands over a result's rows, each exactly once, in the order of its tasks. The tasks run in waves
//! that keep only a little ahead of the client, so a result of any size takes the same memory.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use mapfold_exec::{Batch, Rows};

use mapfold_tracker::{AttemptId, RunId};

use super::prepare::Prepared;
use crate::coordinator::{Cause, Made};
use crate::journal::Mark;
use crate::{Cursor, Error, Result};

/// A wave has a task for each slot, and more while their outputs together stay within this.
const WAVE_BYTES: u64 = 32 << 20;

pub(super) struct Delivery {
    unstarted: VecDeque<Prepared>,
    slots: usize,
    /// The tasks of each wave, and the first of the latest.
    waves: HashMap<RunId, Range<usize>>,
    latest_wave: usize,
    /// A place for the output of each task that has been started.
    made: Vec<Option<Arc<Made>>>,
    committed: usize,
    largest_bytes: Option<u64>,
    /// The task that is being handed over.
    task: usize,
    rows_of_task: u64,
    any_rows: bool,
    reading: Option<Rows>,
    /// Digests of the tasks and of what they read. The first is absent if the job cannot be resumed.
    plan: Option<u64>,
    inputs: u64,
    /// Where an earlier try left the client. Its rows and these must be the same rows.
    resumed: Option<Mark>,
}

impl Delivery {
    pub fn new(tasks: Vec<Prepared>, slots: usize) -> Self {
        Self {
            plan: tasks.iter().try_fold(0, |sum: u64, task| Some(sum.wrapping_add(task.spec.digest?))),
            inputs: 0,
            resumed: None,
            unstarted: tasks.into(),
            slots,
            waves: HashMap::new(),
            latest_wave: 0,
            made: Vec::new(),
            committed: 0,
            largest_bytes: None,
            task: 0,
            rows_of_task: 0,
            any_rows: false,
            reading: None,
        }
    }

    /// Goes on after `mark`. Returns how many tasks need not run, which is none unless it `may_skip`.
    pub fn resume(&mut self, mark: Mark, may_skip: bool) -> Result<usize> {
        if self.plan != Some(mark.plan) || mark.task >= self.unstarted.len() {
            return Err(not_repeatable());
        }
        (self.task, self.rows_of_task) =
            if mark.rows_sent >= mark.rows { (mark.task + 1, 0) } else { (mark.task, mark.rows_sent) };
        (self.any_rows, self.resumed) = (true, Some(mark));
        self.committed = if may_skip { self.task } else { 0 };
        self.unstarted.drain(..self.committed);
        self.made.resize(self.committed, None);
        Ok(self.committed)
    }

    /// The place after the batch that was handed over last.
    pub fn cursor(&self) -> Cursor {
        let (Some(plan), Some(Some(made))) = (self.plan, self.made.get(self.task)) else { return Cursor::Unknown };
        let (fingerprint, rows) = (made.success.fingerprint, made.output.summary.rows());
        Cursor::At(Mark { plan, inputs: self.inputs, task: self.task, fingerprint, rows_sent: self.rows_of_task, rows })
    }

    /// Tasks done, and in all.
    pub fn progress(&self) -> (usize, usize) {
        (self.committed.min(self.made.len()), self.made.len() + self.unstarted.len())
    }

    /// The tasks to start as `run`, once the client has come to the latest wave.
    pub fn next_wave(&mut self, run: RunId, all: bool) -> Option<Vec<Prepared>> {
        if self.unstarted.is_empty() || (!all && self.task < self.latest_wave) {
            return None;
        }
        let fitting = self.largest_bytes.map_or(0, |bytes| (WAVE_BYTES / bytes.max(1)) as usize).min(self.made.len());
        let count = if all { usize::MAX } else { fitting.max(self.slots) }.min(self.unstarted.len());
        self.latest_wave = self.made.len();
        self.made.resize(self.latest_wave + count, None);
        self.waves.insert(run, self.latest_wave..self.made.len());
        Some(self.unstarted.drain(..count).collect())
    }

    /// Takes note of an output, if it is one of the result's.
    pub fn commit(&mut self, made: &Arc<Made>, differs: bool, inputs: u64) -> Result<()> {
        let Some(wave) = self.waves.get(&made.attempt.task.run) else { return Ok(()) };
        let task = wave.start + made.attempt.task.index as usize;
        let differs = differs
            || self.resumed.is_some_and(|mark| mark.task == task && mark.fingerprint != made.success.fingerprint);
        if (task == self.task && differs && self.rows_of_task > 0)
            || self.resumed.is_some_and(|mark| mark.inputs != inputs)
        {
            return Err(not_repeatable());
        }
        self.inputs = inputs;
        if task == self.task {
            self.reading = None;
        }
        self.made[task] = (task >= self.task).then(|| made.clone());
        (self.committed, self.largest_bytes) =
            (self.committed + 1, self.largest_bytes.max(Some(made.output.summary.bytes)));
        Ok(())
    }

    /// Forgets the outputs of a run that is void, if it is one of the result's.
    pub fn redo(&mut self, run: RunId) -> Result<()> {
        let Some(wave) = self.waves.get(&run) else { return Ok(()) };
        self.made[wave.clone()].fill(None);
        (self.task, self.reading) = (self.task.min(wave.start), None);
        if self.any_rows { Err(not_repeatable()) } else { Ok(()) }
    }

    /// Gives up on the output that could not be read, and says whose it was.
    pub fn forget_current(&mut self) -> AttemptId {
        self.made[self.task].take().expect("it was being read").attempt
    }

    /// Whether the next task has been started and is not committed.
    pub fn is_waiting(&self) -> bool {
        self.made.get(self.task).is_some_and(Option::is_none)
    }

    pub fn is_complete(&self) -> bool {
        self.task == self.made.len() && self.unstarted.is_empty()
    }

    /// Nothing means that a task has ended, or that the next is not committed.
    pub fn next_batch(&mut self) -> Result<Option<Batch>, Cause> {
        let Some(Some(made)) = self.made.get(self.task) else { return Ok(None) };
        let mut rows = self.reading.take().unwrap_or_else(|| made.output.rows_from(self.rows_of_task));
        let Some(batch) = rows.next().transpose()? else {
            self.made[self.task] = None;
            (self.task, self.rows_of_task) = (self.task + 1, 0);
            return Ok(None);
        };
        (self.reading, self.rows_of_task, self.any_rows) = (Some(rows), self.rows_of_task + batch.rows as u64, true);
        Ok(Some(batch))
    }
}

pub(super) fn not_repeatable() -> Error {
    Error::new("a worker or the master was lost, and rows that were already sent cannot be made again as they were")
        .with_hint(
            "run the query again; to make a result that uses random() or the like safe, store it with CREATE TABLE AS",
        )
}
