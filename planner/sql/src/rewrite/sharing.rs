//! Optimises a statement whose parts may be scanned more than once. A shared plan with one reader
//! takes its reader's place, unless that is a scalar subquery.
//! The others keep the rows and columns that some reader wants.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion_expr::{Expr, LogicalPlan, Operator, TableScan};

use super::implied::required_of;
use super::optimize_one;
use crate::Shared;
use crate::error::Result;
use crate::tree::Context;
use crate::tree::exprs::{self, joined};
use crate::tree::nodes::{self, fields, source};

/// What the readers of a shared plan ask of it.
struct Demand {
    plan: LogicalPlan,
    readers: usize,
    columns: BTreeSet<usize>,
    /// What each reader that filters at once requires, in the plan's own column names.
    filters: Vec<Expr>,
}

/// A plan only scans shared plans with lower ids.
type Demands = BTreeMap<u32, Demand>;

/// The optimised plan, and the places that its columns had before.
type Finished = HashMap<u32, (Arc<Shared>, Vec<usize>)>;

pub fn optimize(context: &Context, plan: LogicalPlan) -> Result<LogicalPlan> {
    let (mut demands, mut readers) = (Demands::new(), HashMap::new());
    note(&plan, &mut demands);
    if demands.is_empty() {
        return optimize_one(context, plan);
    }
    while let Some((id, demand)) = demands.pop_last() {
        readers.insert(id, demand.readers);
        note(&demand.plan, &mut demands);
    }

    let plan = optimize_one(context, inline(plan, &readers)?)?;
    note(&plan, &mut demands);
    let mut optimized = Vec::new();
    while let Some((id, demand)) = demands.pop_last() {
        let places: Vec<usize> = demand.columns.into_iter().collect();
        let wanted: Vec<FieldRef> = places.iter().map(|&at| Arc::clone(&fields(&demand.plan)[at])).collect();
        let all_filter = demand.filters.len() == demand.readers;
        let tests = joined(demand.filters, Operator::Or).filter(|_| all_filter);
        let rows = nodes::filter(inline(demand.plan, &readers)?, tests.into_iter().collect());
        let plan = optimize_one(context, nodes::select(rows, &wanted)?)?;
        note(&plan, &mut demands);
        optimized.push((id, plan, places));
    }

    let mut finished = Finished::new();
    for (id, plan, places) in optimized.into_iter().rev() {
        finished.insert(id, (Arc::new(Shared { id, plan: link(plan, &finished)? }), places));
    }
    link(plan, &finished)
}

fn scanned(node: &LogicalPlan) -> Option<(&Shared, &[usize])> {
    let LogicalPlan::TableScan(TableScan { projection: Some(places), .. }) = node else { return None };
    Some((source(node)?, places))
}

fn note(plan: &LogicalPlan, demands: &mut Demands) {
    nodes::any(plan, |node| {
        let (scan, test) = match node {
            LogicalPlan::Filter(filter) => (filter.input.as_ref(), Some(&filter.predicate)),
            other => (other, None),
        };
        let Some((shared, places)) = scanned(scan) else { return false };
        let new = || Demand { plan: shared.plan.clone(), readers: 0, columns: BTreeSet::new(), filters: Vec::new() };
        let demand = demands.entry(shared.id).or_insert_with(new);
        if let Some(test) = test {
            let own: Vec<FieldRef> = places.iter().map(|&at| Arc::clone(&fields(&shared.plan)[at])).collect();
            let renamed = |test| exprs::substituted(test, &exprs::renaming(fields(scan), &own)).ok();
            demand.filters.extend(required_of(test, &|_| true).and_then(renamed));
        } else {
            demand.readers += 1;
            demand.columns.extend(places);
        }
        false
    });
}

fn inline(node: LogicalPlan, readers: &HashMap<u32, usize>) -> Result<LogicalPlan> {
    if let Some(shared) = source::<Shared>(&node).filter(|shared| readers.get(&shared.id) == Some(&1)) {
        return nodes::rename(inline(shared.plan.clone(), readers)?, fields(&node));
    }
    nodes::map_inputs(node, |input| inline(input, readers))
}

fn link(mut node: LogicalPlan, finished: &Finished) -> Result<LogicalPlan> {
    let target = source::<Shared>(&node).and_then(|shared| finished.get(&shared.id));
    if let (Some((shared, places)), LogicalPlan::TableScan(scan)) = (target, &mut node) {
        scan.source = Arc::clone(shared) as _;
        for place in scan.projection.iter_mut().flatten() {
            *place = places.partition_point(|kept| kept < place);
        }
        return Ok(node);
    }
    let node = nodes::map_inputs(node, |input| link(input, finished))?;
    nodes::map_subqueries(node, &mut |subquery| link(subquery, finished))
}
