//! Produces the rows that a task starts from.

use std::sync::Arc;

use arrow::array::Int64Array;
use mapfold_files::{Bound, Request};
use mapfold_job::{Portion, Scan, Source, Work};

use crate::context::{Context, Emit, Operator};
use crate::group::reduce;
use crate::join::Joiner;
use crate::shuffle::{read, read_all};
use crate::sort::Sorter;
use crate::{Batch, Result};

/// A scan may leave out rows that lie outside `bounds`.
pub(crate) fn produce(source: &Source, work: &Work, bounds: Vec<Bound>, context: &Context, emit: Emit) -> Result<()> {
    let mut counted = |batch: Batch| {
        context.counters().rows_read.add(batch.rows);
        emit(batch)
    };
    match source {
        Source::Scan(scan) => read_files(scan, bounds, context, &mut counted),
        Source::Values(table) => {
            context.emit_slices(&Batch { columns: table.columns.clone(), rows: table.rows }, &mut counted)
        }
        Source::Series { start, step, count } => {
            let own = work.portion.of_rows(*count);
            own.clone().step_by(context.batch_rows).try_for_each(|first| {
                let indices = first..own.end.min(first.saturating_add(context.batch_rows as u64));
                let values =
                    Int64Array::from_iter_values(indices.map(|i| start.wrapping_add(step.wrapping_mul(i as i64))));
                counted(Batch { rows: values.len(), columns: vec![Arc::new(values)] })
            })
        }
        Source::Spread(stage) | Source::Gather(stage) => {
            read_all(context.input(*stage), work.portion).batches(context).try_for_each(|batch| emit(batch?))
        }
        Source::Reduce { stage, aggregation } => reduce(*stage, aggregation, work, context, emit),
        Source::Sort { stage, sort } | Source::Deal { stage, sort, .. } => {
            let mut sorter = Sorter::new(sort, context)?;
            work.units.iter().try_for_each(|unit| {
                for batch in read(context.input(*stage), unit.clone(), Portion::ALL).batches(context) {
                    sorter.push(batch?, emit)?;
                }
                sorter.finish(emit)
            })
        }
        Source::Join { probe, join } => work.units.iter().try_for_each(|unit| {
            let mut joiner = Joiner::new(join, read(context.input(join.build), unit.clone(), Portion::ALL), context)?;
            if !joiner.needs_no_probe() {
                for batch in read(context.input(*probe), unit.clone(), work.portion).batches(context) {
                    joiner.push(batch?, emit)?;
                }
            }
            joiner.finish(emit)
        }),
    }
}

fn read_files(scan: &Scan, bounds: Vec<Bound>, context: &Context, emit: Emit) -> Result<()> {
    let (batch_rows, batch_bytes) = (context.batch_rows, context.batch_bytes());
    let skipped = Some(context.skipped.clone()).filter(|skipped| skipped.limit > 0);
    let bad_records = skipped.map(|skipped| Arc::new(move |record| skipped.accept(record)) as _);
    let request = Request {
        columns: scan.columns.clone(),
        bounds,
        batch_rows,
        batch_bytes,
        bad_records,
        time_zone: context.time_zone.clone(),
    };
    for (split, batches) in context.attempt.resources.files.read_each(&scan.reader, &scan.splits, &request) {
        context.file.update(|file| *file = Some(split.file().path.clone()));
        for batch in batches? {
            emit(Batch::from(batch?).with_one_nan())?;
        }
    }
    Ok(())
}
