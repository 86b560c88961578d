//! What a task is given to work with, and what it counts.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion_common::config::ConfigOptions;
use mapfold_files::{BadRecord, Files};
use mapfold_job::{StageId, Tallies, TaskSettings};

use crate::{Batch, Error, Output, Pool, Result, Scratch};

/// What all the slots of one process share.
pub struct Resources {
    pub files: Files,
    pub scratch: Scratch,
    pub outputs: Arc<Pool>,
    /// For one task, apart from its output in `outputs`.
    pub task_bytes: usize,
    pub batch_rows: usize,
    /// For `Step::Write`, and for `Step::WritePart`.
    pub sinks: Option<Arc<dyn Sinks>>,
    pub part_sinks: Option<Arc<dyn Sinks>>,
}

/// Opens the writer that a step asks for.
pub trait Sinks: Send + Sync {
    fn open(&self, order: &[u8], memory: usize) -> Result<Box<dyn Sink>>;
}

/// One attempt's part of a table. Dropping it unfinished abandons what it wrote.
pub trait Sink {
    fn write(&mut self, batch: Batch) -> Result<()>;
    /// Returns the receipt by which the job's owner publishes the rows.
    fn finish(&mut self) -> Result<Vec<u8>>;
}

/// The committed outputs of each stage that a task reads, in task order.
pub type Inputs = HashMap<StageId, Arc<[Arc<Output>]>>;

/// One attempt's. Other threads may read them while it runs.
#[derive(Debug, Default)]
pub struct Counters {
    pub rows_read: Counter,
    pub bytes_spilled: Counter,
    /// Sorted runs written because memory was full.
    pub spills: Counter,
    /// Rows that the combiner let by, because it was shrinking nothing.
    pub rows_not_combined: Counter,
    /// Rows that a join's sieve dropped early.
    pub rows_sieved: Counter,
    /// Goes up whenever the attempt does anything.
    pub pulse: Counter,
    pub(crate) rows_expected: Counter,
}

/// What [`Counters`] came to.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Counts {
    pub rows_read: u64,
    pub bytes_spilled: u64,
    pub spills: u64,
    pub rows_not_combined: u64,
    pub rows_sieved: u64,
}

impl Counters {
    pub fn counts(&self) -> Counts {
        Counts {
            rows_read: self.rows_read.get(),
            bytes_spilled: self.bytes_spilled.get(),
            spills: self.spills.get(),
            rows_not_combined: self.rows_not_combined.get(),
            rows_sieved: self.rows_sieved.get(),
        }
    }

    /// Of its source's rows, from 0 to 1.
    pub fn share_read(&self) -> f32 {
        (self.rows_read.get() as f32 / self.rows_expected.get().max(1) as f32).min(1.0)
    }
}

/// The records that an attempt has gone on without.
pub(crate) struct Skipped {
    pub limit: u64,
    records: Shared<Vec<BadRecord>>,
}

impl Skipped {
    /// Returns whether it is within the limit.
    pub fn accept(&self, record: BadRecord) -> bool {
        self.records.update(|records| {
            records.push(record);
            records.len() as u64 <= self.limit
        })
    }

    pub fn take(&self) -> Vec<BadRecord> {
        self.records.update(std::mem::take)
    }
}

/// What the parts of one attempt tell each other.
#[derive(Clone)]
pub(crate) struct Shared<T>(Arc<Mutex<T>>);

impl<T: Default> Shared<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Ordering::Relaxed);
    }
}

/// One attempt's surroundings.
#[derive(Clone)]
pub struct Attempt {
    pub resources: Arc<Resources>,
    pub inputs: Arc<Inputs>,
    pub counters: Arc<Counters>,
    pub cancelled: Arc<AtomicBool>,
}

#[derive(Clone)]
pub(crate) struct Context {
    pub attempt: Attempt,
    pub config: Arc<ConfigOptions>,
    pub time_zone: Arc<str>,
    /// The memory of each part of the task that holds rows.
    pub share: usize,
    pub batch_rows: usize,
    pub skipped: Arc<Skipped>,
    pub tallies: Shared<Tallies>,
    /// The file that a scan is reading.
    pub file: Shared<Option<String>>,
}

impl Context {
    pub fn new(attempt: Attempt, settings: &TaskSettings, share: usize) -> Self {
        let (config, batch_rows) = (mapfold_functions::config(&settings.time_zone), attempt.resources.batch_rows);
        let skipped = Arc::new(Skipped { limit: settings.max_bad_records, records: Shared::new() });
        Self {
            attempt,
            config,
            time_zone: settings.time_zone.as_str().into(),
            share,
            batch_rows,
            skipped,
            tallies: Shared::new(),
            file: Shared::new(),
        }
    }

    pub fn check_cancelled(&self) -> Result<()> {
        self.counters().pulse.add(1);
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn is_cancelled(&self) -> bool {
        self.attempt.cancelled.load(Ordering::Relaxed)
    }

    pub fn input(&self, stage: StageId) -> &[Arc<Output>] {
        &self.attempt.inputs[&stage]
    }

    pub fn counters(&self) -> &Counters {
        &self.attempt.counters
    }

    /// Wide rows travel in batches of about this size.
    pub fn batch_bytes(&self) -> usize {
        (self.share / 16).clamp(4 << 10, 4 << 20)
    }

    /// How many rows like those of `batch` make a batch.
    pub fn rows_per_batch(&self, batch: &Batch) -> usize {
        (self.batch_bytes() * batch.rows / batch.bytes().max(1)).clamp(1, self.batch_rows)
    }

    /// Emits any number of rows as batches of the usual size.
    pub fn emit_slices(&self, batch: &Batch, emit: Emit) -> Result<()> {
        batch.slices(self.rows_per_batch(batch)).try_for_each(emit)
    }
}

/// Hands a batch to the next step.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

pub(crate) trait Operator {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()>;

    fn finish(&mut self, _emit: Emit) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
impl Context {
    pub fn for_tests(scratch: &std::path::Path) -> Self {
        let (share, batch_rows) = (64 << 10, 64);
        let (files, scratch, outputs) = (Files::default(), Scratch::new(scratch.into()), Pool::new(0));
        let resources = Arc::new(Resources {
            files,
            scratch,
            outputs,
            task_bytes: share,
            batch_rows,
            sinks: None,
            part_sinks: None,
        });
        let attempt =
            Attempt { resources, inputs: Arc::default(), counters: Arc::default(), cancelled: Arc::default() };
        Self::new(attempt, &TaskSettings::default(), share)
    }
}
