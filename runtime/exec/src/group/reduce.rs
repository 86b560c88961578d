//! The reducer: merges a unit's partial groups in memory. If they do not fit, it takes a share of the
//! keys in each of a few passes, or else goes through sorted runs on disk.

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use mapfold_job::{Aggregation, Portion, StageId, Work};

use super::Groups;
use super::loners::loners;
use crate::context::{Context, Emit};
use crate::keys::hash_rows;
use crate::shuffle::{read, read_all};
use crate::spill::{Order, RunWriter, merge};
use crate::{Batch, Result};

pub(crate) fn reduce(
    stage: StageId,
    aggregation: &Aggregation,
    work: &Work,
    context: &Context,
    emit: Emit,
) -> Result<()> {
    let mut groups = Groups::new(aggregation, context.share)?;
    let (outputs, order) = (context.input(stage), ByHash { keys: aggregation.keys.len() });
    if read_all(outputs, Portion::ALL).rows() == 0 && work.units.iter().any(|unit| unit.contains(&0)) {
        for key in &aggregation.when_empty {
            groups.add_empty(&key.iter().map(|value| value.0.to_array()).collect::<Result<Vec<_>, _>>()?)?;
        }
    }
    let mut reducer = Reducer { groups, order, context, emit, results: 0, capacity: usize::MAX };
    let mut groups_per_row = 1.0;
    for unit in &work.units {
        let rows = read(outputs, unit.clone(), Portion::ALL);
        let (count, few) = (rows.rows(), context.batch_rows / 16);
        let passes = (groups_per_row * count as f64 / (USUAL_LOAD * reducer.capacity as f64)).ceil() as u64;
        if (2..=MAX_PASSES).contains(&passes) {
            for pass in 0..passes {
                let all = read(outputs, unit.clone(), Portion::ALL).joined_past(few * passes as usize, context);
                reducer.merge(all.map(|batch| order.share(batch?, pass, passes)))?;
            }
        } else if groups_per_row > MOSTLY_WHOLE && count > MIN_SIFTED_BATCHES * context.batch_rows {
            let mut input = rows.joined_past(context.batch_rows * 3 / 4, context);
            // They are parted, and some joined again, so there are up to three copies.
            let first = take_within(&mut input, context.share / 4)?;
            match first.iter().map(|batch| batch.rows).sum::<usize>() == count {
                true => reducer.sift(first)?,
                false => reducer.merge(first.into_iter().map(Ok).chain(input))?,
            }
        } else {
            reducer.merge(rows.joined_past(few, context))?;
        }
        groups_per_row = std::mem::take(&mut reducer.results) as f64 / count.max(1) as f64;
    }
    Ok(())
}

/// The share of a unit's partial groups that must have been whole, for the next to be sifted.
const MOSTLY_WHOLE: f64 = 0.9;
/// A smaller unit's table stays in the cache.
const MIN_SIFTED_BATCHES: usize = 2;
/// Reading a unit this often costs less than sorting it, writing it and reading it back.
const MAX_PASSES: u64 = 4;
/// Leaves a pass room for more than its share.
const USUAL_LOAD: f64 = 0.9;

fn take_within(input: &mut impl Iterator<Item = Result<Batch>>, bytes: usize) -> Result<Vec<Batch>> {
    let mut failure = Ok(());
    let some = Batch::gather(&mut input.map_while(|batch| batch.map_err(|error| failure = Err(error)).ok()), bytes);
    failure.map(|()| some.unwrap_or_default())
}

struct Reducer<'a, 'e> {
    /// Empty between units.
    groups: Groups,
    order: ByHash,
    context: &'a Context,
    emit: Emit<'e>,
    results: usize,
    /// The fewest groups at which the table has been full.
    capacity: usize,
}

impl Reducer<'_, '_> {
    fn deliver(&mut self) -> Result<()> {
        self.results += self.groups.len();
        match self.groups.len() {
            0 => Ok(()),
            _ => self.context.emit_slices(&self.groups.drain_results()?, self.emit),
        }
    }

    /// Takes a whole unit, and merges only those partial groups that may have a fellow.
    fn sift(&mut self, unit: Vec<Batch>) -> Result<()> {
        let mut hashes = Vec::with_capacity(unit.iter().map(|batch| batch.rows).sum());
        for batch in &unit {
            hashes.extend(self.order.hashes(batch)?);
        }
        let (whole, mut others, mut start) = (loners(&hashes), Vec::new(), 0);
        if whole.count_set_bits() < whole.len() / 2 {
            return self.merge(unit.into_iter().map(Ok));
        }
        for batch in unit {
            let whole = whole.slice(start, batch.rows);
            start += batch.rows;
            others.push(batch.clone().filter(&!&whole)?);
            if let Some(batch) = Some(batch.filter(&whole)?).filter(|batch| batch.rows > 0) {
                self.results += batch.rows;
                self.context.counters().rows_read.add(batch.rows);
                self.context.emit_slices(&self.groups.results_of_whole(&batch)?, self.emit)?;
            }
        }
        self.merge(Batch::concat(&{ others })?.slices(self.context.batch_rows).map(Ok))
    }

    fn merge(&mut self, input: impl Iterator<Item = Result<Batch>>) -> Result<()> {
        let input = input.filter(|batch| !matches!(batch, Ok(Batch { rows: 0, .. })));
        let (mut input, mut spilled, context) = (input.peekable(), None, self.context);
        while let Some(batch) = input.next().transpose()? {
            context.counters().rows_read.add(batch.rows);
            self.groups.merge(&batch)?;
            let is_last = input.peek().is_none();
            if if is_last { spilled.is_none() } else { !self.groups.is_full() } {
                continue;
            }
            let (writer, runs) = match &mut spilled {
                Some(spilled) => spilled,
                None => {
                    self.capacity = self.capacity.min(self.groups.len());
                    spilled.insert((RunWriter::new(context)?, Vec::new()))
                }
            };
            writer.write(&self.order.sort(&self.groups.drain_states()?)?)?;
            runs.push(writer.end_run());
            context.counters().spills.add(1);
        }
        if let Some((_, runs)) = spilled {
            merge(runs, &mut { self.order }, context, &mut |_, pieces, closed| {
                for piece in pieces {
                    piece.slices(context.batch_rows).try_for_each(|batch| self.groups.merge(&batch))?;
                }
                if closed { self.deliver() } else { Ok(()) }
            })?;
        }
        self.deliver()
    }
}

/// The order of a reducer's spills: by the hash of their keys.
#[derive(Clone, Copy)]
struct ByHash {
    keys: usize,
}

impl ByHash {
    fn hashes(self, batch: &Batch) -> Result<Vec<u64>> {
        hash_rows(&batch.columns[..self.keys], batch.rows)
    }

    fn sort(self, batch: &Batch) -> Result<Batch> {
        batch.take(&by_rising_hash(&self.hashes(batch)?))
    }

    /// The rows that belong to one pass. A partition's rows share their high bits, so the low ones decide.
    fn share(self, batch: Batch, pass: u64, passes: u64) -> Result<Batch> {
        let hashes = self.hashes(&batch)?;
        let is_own = |row: usize| (u64::from(hashes[row] as u32) * passes) >> 32 == pass;
        batch.filter(&BooleanBuffer::collect_bool(hashes.len(), is_own))
    }
}

impl Order for ByHash {
    fn key(&self, batch: &Batch, row: usize) -> Result<Vec<u8>> {
        Ok(hash_rows(&batch.select(0..self.keys).slice(row, 1).columns, 1)?[0].to_be_bytes().into())
    }

    fn arrange(&mut self, batches: &[Batch]) -> Result<Batch> {
        self.sort(&Batch::concat(batches)?)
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
