//! The combiner: folds rows, and later partial groups, wherever that makes them fewer.

use mapfold_job::Aggregation;

use super::Groups;
use crate::context::{Context, Emit, Operator};

use crate::{Batch, Result};

/// Decides from what combining has achieved when to step aside, and when to try again.
struct Judge {
    /// Rows still to let by, and how many to let by after the next failure.
    aside: usize,
    pause: usize,
    /// Combining is of no use if more than this share of the rows is left.
    useless: f64,
}

impl Judge {
    /// Keys that are this rarely repeated in so many rows number about two million or more, and a
    /// table of those costs more in cache misses than it saves.
    const TRIAL_ROWS: usize = 1 << 18;
    /// For rows that are in memory, and for rows that must be read and written again.
    const IN_MEMORY: f64 = 0.93;
    const ON_DISK: f64 = 0.67;

    fn new(useless: f64) -> Self {
        Self { aside: 0, pause: 16, useless }
    }

    fn lets_by(&mut self, rows: usize) -> bool {
        let is_aside = self.aside > 0;
        self.aside = self.aside.saturating_sub(rows);
        is_aside
    }

    fn is_useless(&self, rows: usize, groups: usize) -> bool {
        groups as f64 > self.useless * rows as f64
    }

    fn step_aside(&mut self, rows_tried: usize) {
        self.aside = rows_tried.saturating_mul(self.pause);
        self.pause = (2 * self.pause).min(256);
    }
}

/// Turns a map's rows into partial groups. One table is kept for as long as it fits.
pub(crate) struct Combiner {
    groups: Groups,
    rows: usize,
    /// About how many rows the task reads.
    expected_rows: usize,
    judge: Judge,
    context: Context,
}

impl Combiner {
    pub fn new(aggregation: &Aggregation, expected_rows: usize, context: &Context) -> Result<Self> {
        let groups = Groups::new(aggregation, context.share)?;
        Ok(Self { groups, rows: 0, expected_rows, judge: Judge::new(Judge::IN_MEMORY), context: context.clone() })
    }

    /// Hashing a row into a table far larger than the cache costs more than partitioning it, so that
    /// a reducer's small table takes it. That holds for keys of numbers, which are cheap to move, while
    /// a group has only a few rows and all of them fit in memory.
    fn is_partitioning_quicker(&self) -> bool {
        const MIN_GROUPS: f64 = 600_000.0;
        const MAX_ROWS_PER_GROUP: f64 = 10.0;
        const BYTES_PER_ROW: usize = 256;
        // Of n rows drawn from many more groups, about n² / (2 × groups) repeat a key.
        let groups = (self.rows as f64).powi(2) / (2 * (self.rows - self.groups.len()) + 1) as f64;
        self.groups.keys.hashes_numbers()
            && self.rows < 2 * Judge::TRIAL_ROWS
            && groups > MIN_GROUPS.max(self.expected_rows as f64 / MAX_ROWS_PER_GROUP)
            && (1..self.context.share / BYTES_PER_ROW).contains(&self.expected_rows)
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
        let steps_aside = (is_full || self.rows >= Judge::TRIAL_ROWS)
            && (self.judge.is_useless(self.rows, self.groups.len()) || self.is_partitioning_quicker());
        if steps_aside {
            self.judge.step_aside(self.rows);
        }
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

/// Combines partial groups that are on their way to disk, or there already.
pub(crate) struct Recombiner {
    groups: Groups,
    judge: Judge,
    batch_rows: usize,
}

impl Recombiner {
    pub fn new(aggregation: &Aggregation, context: &Context) -> Result<Self> {
        let groups = Groups::new(aggregation, context.share)?;
        Ok(Self { groups, judge: Judge::new(Judge::IN_MEMORY), batch_rows: context.batch_rows })
    }

    /// Forgets what it has achieved: rows that were unique within a spill may not be across spills.
    pub fn turn_to_disk(&mut self) {
        self.judge = Judge::new(Judge::ON_DISK);
    }

    /// Whether it would pay to combine the next `rows`, as far as those before them show.
    pub fn wants(&mut self, rows: usize) -> bool {
        !self.judge.lets_by(rows)
    }

    /// A key comes out more than once only if the keys are too many for the table.
    pub fn combine(&mut self, partials: impl Iterator<Item = Result<Batch>>, emit: Emit) -> Result<()> {
        let (mut partials, mut rows, mut groups) = (partials.peekable(), 0, 0);
        while let Some(partial) = partials.next().transpose()? {
            partial.slices(self.batch_rows).try_for_each(|batch| self.groups.merge(&batch))?;
            rows += partial.rows;
            if self.groups.is_full() || partials.peek().is_none() {
                groups += self.groups.len();
                emit(self.groups.drain_states()?)?;
            }
        }
        if self.judge.is_useless(rows, groups) {
            self.judge.step_aside(rows);
        }
        Ok(())
    }
}
