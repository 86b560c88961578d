//! The bounded buffer that a task's rows fill. It may also use whatever the pool of outputs has
//! free, so that output which fits in memory is neither sorted nor written.

use arrow::array::UInt32Array;
use mapfold_job::{Shuffle, SortKey, Summary, Table, Task};

use super::output::{Output, Stored};
use super::partition::{Chunk, Partitioner};
use super::spiller::Spiller;
use crate::context::Context;
use crate::group::Recombiner;
use crate::keys::normalise;
use crate::memory::Lease;
use crate::{Batch, Result};

/// A chunk of this many batches gives each partition a useful run and still fits the cache.
const BATCHES_PER_CHUNK: usize = 8;

pub(crate) struct OutputBuffer<'a> {
    task: &'a Task,
    context: &'a Context,
    partitioner: Partitioner,
    sampler: Option<Sampler<'a>>,
    pending: Vec<Batch>,
    pending_rows: usize,
    pending_bytes: usize,
    chunks: Vec<Chunk>,
    chunk_bytes: usize,
    lease: Lease,
    spiller: Option<Spiller>,
}

impl<'a> OutputBuffer<'a> {
    pub fn new(task: &'a Task, context: &'a Context) -> Result<Self> {
        let sampler = match &task.shuffle {
            Shuffle::Sample(keys) => Some(Sampler { keys, every: 1, next: 0, taken: Vec::new(), rows: 0 }),
            _ => None,
        };
        Ok(Self {
            task,
            context,
            partitioner: Partitioner::new(task)?,
            sampler,
            pending: Vec::new(),
            pending_rows: 0,
            pending_bytes: 0,
            chunks: Vec::new(),
            chunk_bytes: 0,
            lease: Lease::new(&context.attempt.resources.outputs),
            spiller: None,
        })
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        if let Some(sampler) = &mut self.sampler {
            sampler.push(batch)?;
        }
        // One partition needs no grouping, so a batch of a fair size is a chunk as it is.
        let chunk_rows = match self.partitioner.partitions() {
            1 => self.context.batch_rows.div_ceil(2),
            _ => BATCHES_PER_CHUNK * self.context.batch_rows,
        };
        for batch in batch.slices(BATCHES_PER_CHUNK * self.context.batch_rows) {
            self.pending_rows += batch.rows;
            self.pending_bytes += batch.bytes();
            self.pending.push(batch.compact()?);
            if self.pending_rows >= chunk_rows || self.pending_bytes >= self.context.share / 8 {
                self.seal()?;
            }
        }
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        if std::mem::take(&mut self.pending_rows) == 0 {
            return Ok(());
        }
        let chunk = self.partitioner.chunk(&std::mem::take(&mut self.pending))?;
        self.pending_bytes = 0;
        self.chunk_bytes += chunk.bytes();
        self.chunks.push(chunk);
        // Once a spill is under way, it has as much again.
        let own = self.context.share * 3 / 8;
        let may_hold = self.spiller.is_none() && self.lease.grow_to(self.chunk_bytes);
        if !may_hold && self.chunk_bytes > self.lease.bytes() + own {
            self.spill()?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let spiller = match self.spiller.take() {
            Some(spiller) => spiller,
            None => {
                let combiner = match &self.task.shuffle {
                    Shuffle::Combine(aggregation) => Some(Recombiner::new(aggregation, self.context)?),
                    _ => None,
                };
                Spiller::new(self.partitioner.partitions(), combiner, self.context)?
            }
        };
        let lease = std::mem::replace(&mut self.lease, Lease::new(&self.context.attempt.resources.outputs));
        self.chunk_bytes = 0;
        self.spiller = Some(spiller.spill(std::mem::take(&mut self.chunks), lease)?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Output> {
        self.seal()?;
        if !self.chunks.is_empty() && (self.spiller.is_some() || !self.lease.grow_to(self.chunk_bytes)) {
            self.spill()?;
        }
        let partitions = 0..self.partitioner.partitions();
        let (partition_rows, bytes, stored) = match self.spiller {
            None => {
                let rows = |index| self.chunks.iter().map(|chunk| chunk.rows_in(index..index + 1).len() as u64).sum();
                (
                    partitions.map(rows).collect(),
                    self.chunk_bytes,
                    Stored::Memory { chunks: self.chunks, _lease: self.lease },
                )
            }
            Some(spiller) => {
                let runs = spiller.finish()?;
                let rows = runs.iter().map(|run| run.iter().map(|block| block.rows as u64).sum()).collect();
                (rows, runs.iter().flatten().map(|block| block.bytes).sum(), Stored::File(runs))
            }
        };
        let sample = self.sampler.map(Sampler::finish).transpose()?.flatten();
        Ok(Output {
            summary: Summary {
                partition_rows,
                bytes: bytes as u64,
                sample,
                bad_records: self.context.skipped.take(),
                tallies: self.context.tallies.update(std::mem::take),
            },
            stored,
        })
    }
}

/// Keeps every so many rows' sort keys, and halves them whenever they get too many.
struct Sampler<'a> {
    keys: &'a [SortKey],
    every: usize,
    /// The position of the next row to take, in the next batch.
    next: usize,
    taken: Vec<Batch>,
    rows: usize,
}

impl Sampler<'_> {
    const MAX_ROWS: usize = 4096;

    fn push(&mut self, batch: &Batch) -> Result<()> {
        let rows = UInt32Array::from_iter_values((self.next as u32..batch.rows as u32).step_by(self.every));
        self.next = self.next + rows.len() * self.every - batch.rows;
        if !rows.is_empty() {
            self.rows += rows.len();
            self.taken.push(batch.select(self.keys.iter().map(|key| key.column.index)).take(&rows)?.compact()?);
        }
        while self.rows > Self::MAX_ROWS {
            let half = Batch::concat(&self.taken)?.take(&(0..self.rows as u32).step_by(2).collect())?.compact()?;
            (self.rows, self.every, self.taken) = (half.rows, 2 * self.every, vec![half]);
        }
        Ok(())
    }

    fn finish(self) -> Result<Option<Table>> {
        let table = |all: Batch| Table { columns: all.columns.iter().map(normalise).collect(), rows: all.rows };
        (self.rows > 0).then(|| Batch::concat(&self.taken).map(table)).transpose()
    }
}
