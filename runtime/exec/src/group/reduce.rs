//! The reducer: merges a unit's partial groups in memory, or through sorted runs on disk when
//! they do not fit.

use arrow::array::UInt32Array;
use mapfold_job::{Aggregation, Portion, StageId, Work};

use super::Groups;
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
    let (outputs, mut order) = (context.input(stage), ByHash { keys: aggregation.keys.len() });
    if read_all(outputs, Portion::ALL).rows() == 0 && work.units.iter().any(|unit| unit.contains(&0)) {
        for key in &aggregation.when_empty {
            groups.add_empty(&key.iter().map(|value| value.0.to_array()).collect::<Result<Vec<_>, _>>()?)?;
        }
    }
    let mut deliver = |groups: &mut Groups| match groups.len() {
        0 => Ok(()),
        _ => context.emit_slices(&groups.drain_results()?, emit),
    };
    for unit in &work.units {
        let mut spilled: Option<(RunWriter, Vec<_>)> = None;
        let mut input = read(outputs, unit.clone(), Portion::ALL).batches(context).peekable();
        while let Some(batch) = input.next() {
            groups.merge(&batch?)?;
            let is_last = input.peek().is_none();
            if if is_last { spilled.is_none() } else { !groups.is_full() } {
                continue;
            }
            let (writer, runs) = match &mut spilled {
                Some(spilled) => spilled,
                None => spilled.insert((RunWriter::new(context)?, Vec::new())),
            };
            writer.write(&order.sort(&groups.drain_states()?)?)?;
            runs.push(writer.end_run());
            context.counters().spills.add(1);
        }
        if let Some((_, runs)) = spilled {
            merge(runs, &mut order, context, &mut |_, pieces, closed| {
                for piece in pieces {
                    piece.slices(context.batch_rows).try_for_each(|batch| groups.merge(&batch))?;
                }
                if closed { deliver(&mut groups) } else { Ok(()) }
            })?;
        }
        deliver(&mut groups)?;
    }
    Ok(())
}

/// The order of a reducer's spills: by the hash of their keys.
struct ByHash {
    keys: usize,
}

impl ByHash {
    fn sort(&self, batch: &Batch) -> Result<Batch> {
        batch.take(&by_rising_hash(&hash_rows(&batch.columns[..self.keys], batch.rows)?))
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
