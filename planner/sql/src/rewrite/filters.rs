//! Moves each test as far towards the scans as it can go, and turns a join's equalities into its
//! keys. Tests stay in the order they were written, inner queries' first, so that one can guard
//! the next against an error.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion_common::NullEquality;
use datafusion_expr::{BinaryExpr, Expr, GroupingSet, Join, JoinType, LogicalPlan, Operator, Projection, lit};

use super::implied::{across_equalities, rejects_nulls, required_of};
use crate::error::Result;
use crate::tree::Context;
use crate::tree::exprs::{self, Substitutes, conjuncts, reads, substituted, unaliased};
use crate::tree::nodes::{self, covers, fields, owned};

/// A test is not moved below a projection if that would make it larger than this.
const MAX_INLINED_PARTS: usize = 200;

/// The rows of `plan` that pass all of `tests`, with the same columns.
pub fn push(context: &Context, plan: LogicalPlan, tests: Vec<Expr>) -> Result<LogicalPlan> {
    if tests.contains(&lit(false)) {
        return Ok(nodes::no_rows(Arc::clone(plan.schema())));
    }
    let (mut below, above): (Vec<Expr>, Vec<Expr>) = match plan {
        LogicalPlan::Filter(filter) => {
            let (volatile, mut own): (Vec<_>, Vec<_>) =
                context.conditions(filter.predicate)?.into_iter().partition(Expr::is_volatile);
            own.extend(tests);
            return Ok(nodes::filter(push(context, owned(filter.input), own)?, volatile));
        }
        LogicalPlan::Projection(projection) => return through_projection(context, projection, tests),
        LogicalPlan::Join(join) => return through_join(context, join, tests),
        LogicalPlan::Union(union) => {
            let mut inputs = Vec::new();
            for input in union.inputs {
                let renaming = exprs::renaming(union.schema.fields(), fields(&input));
                let tests = tests.iter().map(|test| substituted(test.clone(), &renaming)).collect::<Result<_>>()?;
                inputs.push(push(context, owned(input), tests)?);
            }
            inputs.retain(|input| !is_empty(input));
            return nodes::union(inputs, union.schema.fields());
        }
        _ => tests.into_iter().partition(|test| passes(&plan, test)),
    };
    for implied in above.iter().filter_map(|test| required_of(test, &|part| passes(&plan, part))) {
        below.extend(context.conditions(implied)?);
    }
    let plan = nodes::map_inputs(plan, |input| push(context, input, below.clone()))?;
    Ok(nodes::filter(plan, without_repeats(above)))
}

/// Whether the test may as well be applied to the node's input.
fn passes(node: &LogicalPlan, test: &Expr) -> bool {
    let only =
        |keys: &[Expr]| !reads(test, |name| !keys.iter().any(|key| key.try_as_col().is_some_and(|k| k.name == name)));
    match node {
        LogicalPlan::Sort(sort) => sort.fetch.is_none(),
        LogicalPlan::Aggregate(aggregate) => match aggregate.group_expr.as_slice() {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => sets.iter().all(|set| !set.is_empty() && only(set)),
            keys => !keys.is_empty() && only(keys),
        },
        LogicalPlan::Window(window) => window
            .window_expr
            .iter()
            .all(|call| matches!(unaliased(call), Expr::WindowFunction(call) if only(&call.params.partition_by))),
        LogicalPlan::Unnest(unnest) => !reads(test, |name| unnest.exec_columns.iter().any(|list| list.name == name)),
        _ => false,
    }
}

fn is_empty(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row)
}

fn without_repeats(mut tests: Vec<Expr>) -> Vec<Expr> {
    if tests.len() > 1 {
        let mut seen = HashSet::new();
        tests.retain(|test| seen.insert(test.clone()));
    }
    tests
}

fn through_projection(context: &Context, mut projection: Projection, tests: Vec<Expr>) -> Result<LogicalPlan> {
    let (mut below, mut above) = (Vec::new(), Vec::new());
    let read: HashSet<&str> = exprs::columns(&tests).into_iter().collect();
    let values: Substitutes = (projection.schema.fields().iter().zip(&projection.expr))
        .filter(|(field, _)| read.contains(field.name().as_str()))
        .map(|(field, expr)| (field.name().clone(), unaliased(expr).clone()))
        .collect();
    for test in tests {
        let mut added = 0;
        let stays = reads(&test, |name| {
            values.get(name).is_some_and(|value| {
                added += exprs::size(value) - 1;
                value.is_volatile() || (added > 0 && added + exprs::size(&test) > MAX_INLINED_PARTS)
            })
        });
        match stays {
            true => above.push(test),
            false => below.extend(context.conditions(substituted(test, &values)?)?),
        }
    }
    let input = push(context, owned(projection.input), below)?;
    if is_empty(&input) {
        return Ok(nodes::no_rows(projection.schema));
    }
    projection.input = Arc::new(input);
    Ok(nodes::filter(LogicalPlan::Projection(projection), above))
}

fn through_join(context: &Context, mut join: Join, tests: Vec<Expr>) -> Result<LogicalPlan> {
    use JoinType::*;
    let rejected = |side: &LogicalPlan| tests.iter().any(|test| rejects_nulls(test, side));
    join.join_type = match join.join_type {
        Left if rejected(&join.right) => Inner,
        Right if rejected(&join.left) => Inner,
        Full => match (rejected(&join.left), rejected(&join.right)) {
            (true, true) => Inner,
            (true, false) => Left,
            (false, true) => Right,
            (false, false) => Full,
        },
        other => other,
    };
    let kind = join.join_type;
    let mut own = join.filter.take().map_or(Ok(Vec::new()), |filter| context.conditions(filter))?;
    let mut above = tests;
    if kind == Inner {
        own.append(&mut above);
        let implied = across_equalities(&own, &own);
        own = without_repeats([own, implied].concat());
    }
    // A test from above can move to a side that is never padded with NULLs, and one of the join's
    // own to a side whose unmatched rows are dropped.
    let sides = [
        (&join.left, !matches!(kind, Right | Full), matches!(kind, Inner | Right | LeftSemi)),
        (&join.right, matches!(kind, Inner | Right), !matches!(kind, Right | Full)),
    ];
    let mut moved = [Vec::new(), Vec::new()];
    for ((side, from_above, from_own), moved) in sides.into_iter().zip(&mut moved) {
        for (tests, allowed) in [(&mut own, from_own), (&mut above, from_above)] {
            if allowed {
                moved.extend(tests.extract_if(.., |test| covers(side, test) && !test.is_volatile()));
                moved.extend(
                    tests.iter().filter_map(|test| required_of(test, &|part| covers(side, part))).flat_map(conjuncts),
                );
            }
        }
    }
    let [to_left, mut to_right] = moved;
    if matches!(kind, Left | LeftSemi | LeftAnti | LeftMark) {
        to_right.extend(across_equalities(&own, &to_left).into_iter().filter(|test| covers(&join.right, test)));
    }
    let left = push(context, join.left.as_ref().clone(), to_left)?;
    let right = push(context, join.right.as_ref().clone(), to_right)?;
    if (is_empty(&left) && !matches!(kind, Right | Full))
        || (is_empty(&right) && matches!(kind, Inner | Right | LeftSemi))
    {
        return Ok(nodes::no_rows(join.schema));
    }
    (join.left, join.right) = (Arc::new(left), Arc::new(right));
    take_keys(&mut join, own);
    Ok(nodes::filter(LogicalPlan::Join(join), above))
}

/// Sets a join's keys and filter from all its tests.
fn take_keys(join: &mut Join, tests: Vec<Expr>) {
    let from = |side: &LogicalPlan, expr: &Expr| {
        reads(expr, |_| true) && covers(side, expr) && !expr.is_volatile() && !exprs::has_subquery(expr)
    };
    let (mut rest, mut never_null) = (Vec::new(), Vec::new());
    for test in tests {
        let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) = &test
        else {
            rest.push(test);
            continue;
        };
        let orders = [(left, right), (right, left)];
        let Some((left, right)) = orders.into_iter().find(|(a, b)| from(&join.left, a) && from(&join.right, b)) else {
            rest.push(test);
            continue;
        };
        match op {
            Operator::Eq => never_null.push(left.clone()),
            _ => join.null_equality = NullEquality::NullEqualsNull,
        }
        join.on.push((left.as_ref().clone(), right.as_ref().clone()));
    }
    if join.null_equality == NullEquality::NullEqualsNull {
        rest.extend(never_null.into_iter().map(Expr::IsNotNull));
    }
    join.filter = exprs::joined(rest, Operator::And);
}
