//! An aggregate for one group, as a window uses it.

use std::collections::{HashSet, VecDeque};
use std::fmt;

use arrow::array::{Array, ArrayRef, BooleanArray};
use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::{Accumulator, GroupsAccumulator};

use super::Grouped;

pub(super) struct Single {
    group: Grouped,
    /// With DISTINCT, the arguments so far. Only windows use it; GROUP BY drops repeats itself.
    seen: Option<HashSet<Vec<ScalarValue>>>,
}

impl fmt::Debug for Single {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.group.setup.name)
    }
}

impl Single {
    pub fn new(mut group: Grouped, distinct: bool) -> Self {
        group.grow(1);
        Self { group, seen: distinct.then(HashSet::new) }
    }

    fn fresh(&self) -> Result<Self> {
        Ok(Self::new(self.group.fresh()?, self.seen.is_some()))
    }

    fn save(&mut self) -> Result<Vec<ArrayRef>> {
        self.group.states.save(1)
    }
}

impl Accumulator for Single {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        let rows = args[0].len();
        let is_new = |seen: &mut HashSet<_>, row| {
            Ok(Some(seen.insert(args.iter().map(|arg| ScalarValue::try_from_array(arg, row)).collect::<Result<_>>()?)))
        };
        let new =
            self.seen.as_mut().map(|seen| (0..rows).map(|row| is_new(seen, row)).collect::<Result<BooleanArray>>());
        self.group.update_batch(args, &vec![0; rows], new.transpose()?.as_ref(), 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        if self.seen.is_some() {
            return internal_err!("the states of a DISTINCT aggregate cannot be merged");
        }
        self.group.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.group.states.results(1)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.save()?.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn size(&self) -> usize {
        self.group.size() + self.seen.as_ref().map_or(0, |seen| seen.capacity() * 2 * size_of::<ScalarValue>())
    }
}

/// A frame that slides, without subtracting: a float sum that subtracted would keep the rounding of
/// rows that have left, and an infinity for ever.
///
/// The frame is an older part and a newer part. For the older we hold the state of each of its
/// suffixes, and for the newer one running state. When the older part is used up, the newer becomes
/// it. Each row is so merged a constant number of times.
#[derive(Debug)]
pub(super) struct Sliding {
    newer_rows: VecDeque<Vec<ArrayRef>>,
    newer: Single,
    /// The state from each older row to the last of them; the oldest row's comes last.
    suffixes: Vec<Vec<ArrayRef>>,
    /// A state that holds every value would make the suffixes quadratic, so the frame is read anew.
    holds_values: bool,
}

impl Sliding {
    pub fn new(mut empty: Single) -> Self {
        let holds_values = empty.seen.is_some() || empty.save().is_ok_and(|state| state[0].data_type().is_nested());
        Self { newer_rows: VecDeque::new(), newer: empty, suffixes: Vec::new(), holds_values }
    }

    fn turn_over(&mut self) -> Result<()> {
        let mut suffix = self.newer.fresh()?;
        while let Some(batch) = self.newer_rows.pop_back() {
            for row in (0..batch[0].len()).rev() {
                suffix.update_batch(&batch.iter().map(|arg| arg.slice(row, 1)).collect::<Vec<_>>())?;
                self.suffixes.push(suffix.save()?);
            }
        }
        self.newer = self.newer.fresh()?;
        Ok(())
    }

    fn read_again(&mut self, mut dropped: usize) -> Result<()> {
        self.newer = self.newer.fresh()?;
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
        if args[0].is_empty() {
            return Ok(());
        }
        self.newer_rows.push_back(args.to_vec());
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
        let mut frame = self.newer.fresh()?;
        frame.merge_batch(older)?;
        frame.merge_batch(&self.newer.save()?)?;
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
        self.newer.size() + self.suffixes.len() * state
    }
}
