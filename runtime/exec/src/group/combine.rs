//! The combiner: folds rows, and later partial groups, wherever that makes them fewer.

use arrow::array::UInt32Array;
use mapfold_job::Aggregation;

use super::Groups;
use crate::context::{Context, Emit, Operator};
use crate::keys::hash_rows;
use crate::spill::Order;
use crate::{Batch, Result};

/// Decides from what combining has achieved when to step aside, and when to try again.
struct Judge {
    /// Rows still to let by, and how many to let by after the next failure.
    aside: usize,
    pause: usize,
}

impl Judge {
    /// Keys that are this rarely repeated in so many rows number about two million or more, and a
    /// table of those costs more in cache misses than it saves.
    const TRIAL_ROWS: usize = 1 << 18;
    const USELESS_RATIO: f64 = 0.93;

    fn new() -> Self {
        Self { aside: 0, pause: 16 }
    }

    fn lets_by(&mut self, rows: usize) -> bool {
        let is_aside = self.aside > 0;
        self.aside = self.aside.saturating_sub(rows);
        is_aside
    }

    /// Returns whether it steps aside.
    fn weigh(&mut self, rows: usize, groups: usize) -> bool {
        let useless = groups as f64 > Self::USELESS_RATIO * rows as f64;
        if useless {
            self.aside = rows.saturating_mul(self.pause);
            self.pause = (2 * self.pause).min(256);
        }
        useless
    }
}

/// Turns a map's rows into partial groups. One table is kept for as long as it fits.
pub(crate) struct Combiner {
    groups: Groups,
    rows: usize,
    judge: Judge,
    context: Context,
}

impl Combiner {
    pub fn new(aggregation: &Aggregation, context: &Context) -> Result<Self> {
        let groups = Groups::new(aggregation, context.share)?;
        Ok(Self { groups, rows: 0, judge: Judge::new(), context: context.clone() })
    }
}

impl Operator for Combiner {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()> {
        if self.judge.lets_by(batch.rows) {
            self.context.counters().rows_not_combined.add(batch.rows);
            return emit(self.groups.states_of(&batch)?);
        }
        self.groups.add(&batch)?;
        self.rows += batch.rows;
        let is_full = self.groups.is_full();
        let steps_aside = (is_full || self.rows >= Judge::TRIAL_ROWS) && self.judge.weigh(self.rows, self.groups.len());
        if is_full || steps_aside {
            self.finish(emit)?;
        }
        Ok(())
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        match std::mem::take(&mut self.rows) {
            0 => Ok(()),
            _ => emit(self.groups.drain_states()?),
        }
    }
}

/// The order of spilled partial groups: by the hash of their keys, and so by partition.
pub(crate) struct ByHash {
    keys: usize,
    groups: Groups,
    judge: Judge,
    context: Context,
}

impl ByHash {
    pub fn new(aggregation: &Aggregation, context: &Context) -> Result<Self> {
        let groups = Groups::new(aggregation, context.share)?;
        Ok(Self { keys: aggregation.keys.len(), groups, judge: Judge::new(), context: context.clone() })
    }

    /// Forgets what combining has achieved: rows that were unique within a spill may not be across spills.
    pub fn judge_anew(&mut self) {
        self.judge = Judge::new();
    }

    /// Sorts without combining.
    pub fn sort(&self, batch: &Batch) -> Result<Batch> {
        batch.take(&by_rising_hash(&hash_rows(&batch.columns[..self.keys], batch.rows)?))
    }
}

impl Order for ByHash {
    fn key(&self, batch: &Batch, row: usize) -> Result<Vec<u8>> {
        Ok(hash_rows(&batch.select(0..self.keys).slice(row, 1).columns, 1)?[0].to_be_bytes().into())
    }

    fn arrange(&mut self, batches: &[Batch]) -> Result<Batch> {
        let mut all = Batch::concat(batches)?;
        if !self.judge.lets_by(all.rows) {
            all.slices(self.context.batch_rows).try_for_each(|batch| self.groups.merge(&batch))?;
            self.judge.weigh(all.rows, self.groups.len());
            all = self.groups.drain_states()?;
        }
        self.sort(&all)
    }
}

/// Hashes are spread evenly over their range, so one counting pass nearly sorts them.
fn by_rising_hash(hashes: &[u64]) -> UInt32Array {
    let (low, high) = hashes.iter().fold((u64::MAX, 0), |(low, high), &hash| (low.min(hash), high.max(hash)));
    let shift = (64 - high.saturating_sub(low).leading_zeros()).saturating_sub(hashes.len().max(2).ilog2() + 1);
    let bucket = |hash: u64| ((hash - low) >> shift) as usize;
    let mut ends = vec![0u32; bucket(high.max(low)) + 2];
    hashes.iter().for_each(|&hash| ends[bucket(hash) + 1] += 1);
    (1..ends.len()).for_each(|index| ends[index] += ends[index - 1]);
    let mut rows = vec![0; hashes.len()];
    for (row, &hash) in hashes.iter().enumerate() {
        let end = &mut ends[bucket(hash)];
        rows[*end as usize] = row as u32;
        *end += 1;
    }
    let mut start = 0;
    for end in ends {
        if end > start + 1 {
            rows[start as usize..end as usize].sort_unstable_by_key(|&row| hashes[row as usize]);
        }
        start = end;
    }
    rows.into()
}
