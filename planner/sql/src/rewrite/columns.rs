//! Drops the columns, and the work for them, that nothing reads, and merges stacked projections.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion_expr::{Expr, JoinType, LogicalPlan, Values};

use crate::error::Result;
use crate::tree::exprs::{self, Names, Substitutes, conjuncts, substituted};
use crate::tree::nodes::{self, Named, fields, owned};

/// The plan with just these of its columns, in this order.
pub fn exactly(plan: LogicalPlan, wanted: &[FieldRef]) -> Result<LogicalPlan> {
    let needed = wanted.iter().map(|field| field.name().clone()).collect();
    merged(prune(plan, needed)?, wanted.iter().map(nodes::kept).collect())
}

fn reading<'a>(mut needed: Names, exprs: impl IntoIterator<Item = &'a Expr>) -> Names {
    needed.extend(exprs::columns(exprs).into_iter().map(str::to_owned));
    needed
}

/// The result has the needed columns, and may have others.
fn prune(plan: LogicalPlan, mut needed: Names) -> Result<LogicalPlan> {
    let places: Vec<usize> = (0..fields(&plan).len()).filter(|&at| needed.contains(fields(&plan)[at].name())).collect();
    let at_places = |fields: &[FieldRef]| places.iter().map(|&at| Arc::clone(&fields[at])).collect::<Vec<_>>();
    let outputs = at_places(fields(&plan));
    let used = |mut items: Vec<Named>| {
        items.retain(|(_, field)| needed.contains(field.name()));
        items
    };
    Ok(match plan {
        LogicalPlan::TableScan(mut scan) => {
            scan.projection = scan.projection.map(|all| places.iter().map(|&at| all[at]).collect());
            scan.projected_schema = nodes::schema(outputs)?;
            LogicalPlan::TableScan(scan)
        }
        LogicalPlan::Values(values) if !places.is_empty() => {
            let rows = values.values.iter().map(|row| places.iter().map(|&at| row[at].clone()).collect());
            LogicalPlan::Values(Values { values: rows.collect(), schema: nodes::schema(outputs)? })
        }
        LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => nodes::no_rows(nodes::schema(outputs)?),
        LogicalPlan::Projection(projection) => {
            let items = used(nodes::named(&projection.expr, projection.schema.fields()));
            let read = reading(Names::new(), items.iter().map(|item| &item.0));
            merged(prune(owned(projection.input), read)?, items)?
        }
        LogicalPlan::Filter(filter) => {
            let input = prune(owned(filter.input), reading(needed, [&filter.predicate]))?;
            nodes::filter(input, vec![filter.predicate])
        }
        LogicalPlan::Sort(mut sort) => {
            let needed = reading(needed, sort.expr.iter().map(|key| &key.expr));
            sort.input = Arc::new(narrowed(owned(sort.input), needed)?);
            LogicalPlan::Sort(sort)
        }
        LogicalPlan::Limit(mut limit) => {
            limit.input = Arc::new(prune(owned(limit.input), needed)?);
            LogicalPlan::Limit(limit)
        }
        LogicalPlan::Aggregate(aggregate) => {
            let (keys, calls) = nodes::keys_and_calls(&aggregate);
            let calls = used(calls);
            let read = reading(Names::new(), aggregate.group_expr.iter().chain(calls.iter().map(|call| &call.0)));
            nodes::grouped(prune(unsorted(owned(aggregate.input))?, read)?, aggregate.group_expr, &keys, calls)?
        }
        LogicalPlan::Window(window) => {
            let calls = used(nodes::window_calls(&window));
            let needed = reading(needed, calls.iter().map(|call| &call.0));
            let input = if calls.is_empty() { prune } else { narrowed };
            nodes::window(input(owned(window.input), needed)?, calls)?
        }
        LogicalPlan::Join(join) => {
            if join.join_type == JoinType::LeftMark
                && nodes::mark_of(&join).is_some_and(|mark| !needed.contains(mark.name()))
            {
                return prune(owned(join.left), needed);
            }
            let needed = reading(needed, join.on.iter().flat_map(|(a, b)| [a, b]).chain(&join.filter));
            let side = |side: &LogicalPlan| {
                let own = fields(side).iter().map(|field| field.name()).filter(|name| needed.contains(*name));
                // A tree of inner joins is narrowed as it is put in order.
                let side_of = if join.join_type == JoinType::Inner { prune } else { narrowed };
                side_of(unsorted(side.clone())?, own.cloned().collect())
            };
            nodes::rejoin(&join, side(&join.left)?, side(&join.right)?, conjuncts(join.filter.clone()))?
        }
        LogicalPlan::Union(union) => {
            let branch = |input: Arc<LogicalPlan>| exactly(input.as_ref().clone(), &at_places(fields(&input)));
            nodes::union(union.inputs.into_iter().map(branch).collect::<Result<_>>()?, &outputs)?
        }
        LogicalPlan::Unnest(unnest) => {
            needed.extend(unnest.exec_columns.iter().map(|list| list.name.clone()));
            nodes::unnest(narrowed(owned(unnest.input), needed)?, unnest.exec_columns)?
        }
        other => nodes::map_inputs(other, |input| {
            let all = fields(&input).to_vec();
            exactly(input, &all)
        })?,
    })
}

/// For rows that are about to be shuffled or repeated: also drops what only a filter or a join has read.
fn narrowed(plan: LogicalPlan, needed: Names) -> Result<LogicalPlan> {
    let plan = prune(plan, needed.clone())?;
    let kept: Vec<_> = fields(&plan).iter().filter(|field| needed.contains(field.name())).map(nodes::kept).collect();
    match plan {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) if kept.len() < fields(&plan).len() => nodes::project(plan, kept),
        _ => Ok(plan),
    }
}

/// Drops an ordering that a join or an aggregation would lose anyway.
fn unsorted(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => Ok(owned(sort.input)),
        LogicalPlan::Projection(_) => nodes::map_inputs(plan, unsorted),
        other => Ok(other),
    }
}

/// Projects `items`. A projection just below is merged in, unless that would compute a value twice
/// or pile up expressions without bound.
fn merged(input: LogicalPlan, items: Vec<Named>) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(below) = &input else { return nodes::project(input, items) };
    let values: Substitutes = nodes::named(&below.expr, below.schema.fields())
        .into_iter()
        .map(|(expr, field)| (field.name().clone(), expr))
        .collect();
    let mut seen = Names::new();
    let blocked = items.iter().any(|(expr, _)| {
        exprs::reads(expr, |name| {
            let computed = values.get(name).is_some_and(|value| !matches!(value, Expr::Column(_) | Expr::Literal(..)));
            computed && (expr.try_as_col().is_none() || !seen.insert(name.to_owned()))
        })
    });
    if blocked {
        return nodes::project(input, items);
    }
    let items = items.into_iter().map(|(expr, field)| Ok((substituted(expr, &values)?, field)));
    nodes::project(below.input.as_ref().clone(), items.collect::<Result<_>>()?)
}
