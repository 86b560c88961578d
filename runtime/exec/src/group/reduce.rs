//! The reducer: merges a unit's partial groups in memory, or through sorted runs on disk when
//! they do not fit.

use mapfold_job::{Aggregation, Portion, StageId, Work};

use super::{ByHash, Groups};
use crate::Result;
use crate::context::{Context, Emit};
use crate::shuffle::{read, read_all};
use crate::spill::{RunWriter, merge};

pub(crate) fn reduce(
    stage: StageId,
    aggregation: &Aggregation,
    work: &Work,
    context: &Context,
    emit: Emit,
) -> Result<()> {
    let mut groups = Groups::new(aggregation, context.share)?;
    let outputs = context.input(stage);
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
        let mut spilled: Option<(RunWriter, ByHash, Vec<_>)> = None;
        let mut input = read(outputs, unit.clone(), Portion::ALL).batches(context).peekable();
        while let Some(batch) = input.next() {
            groups.merge(&batch?)?;
            let is_last = input.peek().is_none();
            if if is_last { spilled.is_none() } else { !groups.is_full() } {
                continue;
            }
            let (writer, order, runs) = match &mut spilled {
                Some(spilled) => spilled,
                None => spilled.insert((RunWriter::new(context)?, ByHash::new(aggregation, context)?, Vec::new())),
            };
            writer.write(&order.sort(&groups.drain_states()?)?)?;
            runs.push(writer.end_run());
            context.counters().spills.add(1);
        }
        if let Some((_, mut order, runs)) = spilled {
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
