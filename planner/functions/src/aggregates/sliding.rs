//! Any aggregate over a frame that slides, without subtracting: a float sum that subtracted would
//! keep the rounding of rows that have left, and an infinity for ever.
//!
//! The frame is an older part and a newer part. For the older we hold the state of each of its
//! suffixes, and for the newer one running state. When the older part is used up, the newer
//! becomes it. Each row is so merged a constant number of times.

use std::collections::VecDeque;
use std::fmt;

use arrow::array::{Array, ArrayRef};
use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::{Accumulator, GroupsAccumulator};

use super::{Grouped, Single};

pub(super) struct Sliding {
    /// The frame's rows as they arrived, from the oldest that has no suffix state.
    newer_rows: VecDeque<Vec<ArrayRef>>,
    newer: Single,
    /// The state from each older row to the last of them; the oldest row's comes last.
    suffixes: Vec<Vec<ArrayRef>>,
    /// A state that holds every value would make the suffixes quadratic, so the frame is read anew.
    holds_values: bool,
}

impl fmt::Debug for Sliding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.newer.fmt(f)
    }
}

impl Sliding {
    pub fn new(mut empty: Grouped) -> Self {
        let holds_values = empty.states.save(0).is_ok_and(|state| state[0].data_type().is_nested());
        Self { newer_rows: VecDeque::new(), newer: Single(empty), suffixes: Vec::new(), holds_values }
    }

    fn turn_over(&mut self) -> Result<()> {
        let mut suffix = Single(self.newer.0.fresh()?);
        while let Some(batch) = self.newer_rows.pop_back() {
            for row in (0..batch[0].len()).rev() {
                suffix.update_batch(&batch.iter().map(|arg| arg.slice(row, 1)).collect::<Vec<_>>())?;
                self.suffixes.push(suffix.0.states.save(1)?);
            }
        }
        self.newer = Single(self.newer.0.fresh()?);
        Ok(())
    }

    fn read_again(&mut self, mut dropped: usize) -> Result<()> {
        self.newer = Single(self.newer.0.fresh()?);
        for batch in std::mem::take(&mut self.newer_rows) {
            let skip = dropped.min(batch[0].len());
            dropped -= skip;
            self.update_batch(&batch.iter().map(|arg| arg.slice(skip, arg.len() - skip)).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        if !args[0].is_empty() {
            self.newer_rows.push_back(args.to_vec());
        }
        self.newer.update_batch(args)
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        if self.holds_values {
            return self.read_again(args[0].len());
        }
        for _ in 0..args[0].len() {
            if self.suffixes.is_empty() {
                self.turn_over()?;
            }
            self.suffixes.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Some(older) = self.suffixes.last() else { return self.newer.evaluate() };
        let mut frame = Single(self.newer.0.fresh()?);
        frame.merge_batch(older)?;
        self.newer.0.grow(1);
        frame.merge_batch(&self.newer.0.states.save(1)?)?;
        frame.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a sliding frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a sliding frame has no partial state")
    }

    fn size(&self) -> usize {
        let state = self.suffixes.last().map_or(0, |s| s.iter().map(|c| c.get_array_memory_size()).sum());
        self.newer.0.size() + self.suffixes.len() * state
    }
}
