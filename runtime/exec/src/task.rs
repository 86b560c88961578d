//! Runs one attempt: pushes its source's batches through its steps into its output.

use mapfold_job::{Condition, Join, Portion, Shuffle, Source, Step, Task};

use crate::context::{Context, Emit, Operator};
use crate::group::Combiner;
use crate::join::Joiner;
use crate::program::Piped;
use crate::shuffle::{OutputBuffer, read_all};
use crate::sort::Sorter;
use crate::source::produce;
use crate::steps::{Best, Coalesce, Expand, Filter, Limit, Tolerant, Window, Write, unnest};
use crate::{Attempt, Batch, Error, Output, Result};

type Chain<'a> = [Box<dyn Operator + 'a>];

pub fn run(task: &Task, attempt: Attempt) -> Result<Output> {
    let (share, table_share) = shares(task, &attempt);
    let context = &Context::new(attempt, &task.settings, share);
    let resources = &context.attempt.resources;
    context.counters().rows_expected.add(task.input.rows as usize);
    let mut chain: Vec<Box<dyn Operator>> = Vec::new();
    let (mut bounds, mut needs_source) = (Vec::new(), true);
    for step in &task.pipeline.steps {
        match step {
            Step::Filter(plan) => {
                let filter = Filter::new(plan, context)?;
                if let (Source::Scan(scan), true) = (&task.pipeline.source, chain.is_empty()) {
                    bounds = filter.sieve_bounds(&scan.columns);
                    for condition in &plan.conditions {
                        if let Condition::Test(test) = condition {
                            bounds.extend(mapfold_job::bounds(test, &scan.columns));
                        }
                    }
                }
                chain.push(Box::new(filter));
            }
            Step::Project(exprs) => chain.push(Box::new(Expand::new(std::slice::from_ref(exprs), context)?)),
            Step::Expand(lists) => chain.push(Box::new(Expand::new(lists, context)?)),
            Step::Join(join) => {
                let build = read_all(context.input(join.build), Portion::ALL);
                let joiner = Joiner::new(join, build, &Context { share: table_share(join), ..context.clone() })?;
                needs_source &= !joiner.needs_no_probe();
                chain.push(Box::new(joiner));
            }
            Step::Best { groups, by, rows } => {
                chain.extend(Best::new(groups, by, *rows, context)?.map(|best| Box::new(best) as _));
            }
            Step::Sort(sort) => chain.push(Box::new(Sorter::new(sort, context)?)),
            Step::Window(window) => chain.push(Box::new(Window::new(window, context))),
            Step::Limit { skip, rows } => chain.push(Box::new(Limit { skip: *skip, rows: rows.unwrap_or(u64::MAX) })),
            Step::Unnest(plan) => chain.push(Box::new(unnest(plan, context))),
            Step::Write { order, .. } => chain.push(Box::new(Write::new(&resources.sinks, order, context)?)),
            Step::WritePart { order, .. } => chain.push(Box::new(Write::new(&resources.part_sinks, order, context)?)),
            Step::Program(program) => chain.push(Box::new(Piped::new(program, context)?)),
        }
        if let (Source::Scan(scan), Step::Filter(_) | Step::Project(_), 1..) =
            (&task.pipeline.source, step, context.skipped.limit)
        {
            let tolerant =
                |step| Box::new(Tolerant { step, source: scan.name.as_str().into(), context: context.clone() }) as _;
            let wrapped = chain.pop().map(tolerant);
            chain.extend(wrapped);
        }
        if matches!(step, Step::Filter(_) | Step::Join(_)) {
            chain.push(Box::new(Coalesce::new(context)));
        }
    }
    if let Shuffle::Combine(aggregation) = &task.shuffle {
        chain.push(Box::new(Combiner::new(aggregation, task.input.rows as usize, context)?));
    }

    let mut output = OutputBuffer::new(task, context)?;
    let end: Emit = &mut |batch| output.push(&batch);
    if needs_source {
        let mut start = |batch| context.check_cancelled().and_then(|()| push(&mut chain, batch, end));
        unless_enough(produce(&task.pipeline.source, &task.work, bounds, context, &mut start))?;
    }
    while !chain.is_empty() {
        unless_enough(chain.remove(0).finish(&mut |batch| push(&mut chain, batch, end)))?;
    }
    output.finish()
}

/// No step is given an empty batch.
fn push(chain: &mut Chain, batch: Batch, end: Emit) -> Result<()> {
    match chain {
        _ if batch.rows == 0 => Ok(()),
        [] => end(batch),
        [first, rest @ ..] => first.push(batch, &mut |batch| push(rest, batch, end)),
    }
}

fn unless_enough(result: Result<()>) -> Result<()> {
    match result {
        Err(Error::Enough) => Ok(()),
        other => other,
    }
}

/// Divides a task's memory. Broadcast tables get what they need, up to half of it together; the
/// other parts that hold rows get equal shares of the rest.
fn shares(task: &Task, attempt: &Attempt) -> (usize, impl Fn(&Join) -> usize + use<>) {
    let (inputs, total) = (attempt.inputs.clone(), attempt.resources.task_bytes as u64);
    let need = move |join: &Join| {
        let outputs = inputs[&join.build].iter();
        outputs
            .map(|output| Join::table_bytes(output.summary.rows(), output.summary.bytes))
            .fold(0, u64::saturating_add)
    };
    let (mut holders, mut needed) = (1, 0u64);
    for step in &task.pipeline.steps {
        match step {
            Step::Join(join) => needed = needed.saturating_add(need(join)),
            Step::Best { .. } | Step::Sort(_) | Step::Write { .. } | Step::WritePart { .. } | Step::Program(_) => {
                holders += 1
            }
            _ => {}
        }
    }
    holders += u64::from(matches!(task.shuffle, Shuffle::Combine(_)));
    holders += u64::from(matches!(
        task.pipeline.source,
        Source::Reduce { .. } | Source::Sort { .. } | Source::Deal { .. } | Source::Join { .. }
    ));
    let granted = needed.min(total / 2);
    let table_share = move |join: &Join| {
        // A little is kept for every table, or one large table would starve the small ones.
        let fair =
            if needed == granted { total / 2 } else { (need(join) as f64 / needed as f64 * granted as f64) as u64 };
        fair.max(total / 32) as usize
    };
    (((total - granted) / holders) as usize, table_share)
}
