//! Hands over a result's rows, each exactly once, in the order of its tasks. The tasks run in waves
//! that keep only a little ahead of the client, so a result of any size takes the same memory.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use mapfold_exec::{Batch, Rows};
use mapfold_job::Task;
use mapfold_tracker::{AttemptId, RunId};

use crate::coordinator::{Cause, Made};
use crate::{Error, Result};

/// A wave has a task for each slot, and more while their outputs together stay within this.
const WAVE_BYTES: u64 = 32 << 20;

pub(crate) struct Delivery {
    unstarted: VecDeque<Task>,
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
}

impl Delivery {
    pub fn new(tasks: Vec<Task>, slots: usize) -> Self {
        Self {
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

    /// Tasks done, and in all.
    pub fn progress(&self) -> (usize, usize) {
        (self.committed.min(self.made.len()), self.made.len() + self.unstarted.len())
    }

    /// The tasks to start as `run`, once the client has come to the latest wave.
    pub fn next_wave(&mut self, run: RunId, all: bool) -> Option<Vec<Task>> {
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
    pub fn commit(&mut self, made: &Arc<Made>, differs: bool) -> Result<()> {
        let Some(wave) = self.waves.get(&made.attempt.task.run) else { return Ok(()) };
        let task = wave.start + made.attempt.task.index as usize;
        if task == self.task && differs && self.rows_of_task > 0 {
            return Err(not_repeatable());
        }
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

pub(crate) fn not_repeatable() -> Error {
    Error::new("a worker was lost, and the rows that it held came out different when they were made again").with_hint(
        "run the query again; to make a result that uses random() or the like safe, store it with CREATE TABLE AS",
    )
}
