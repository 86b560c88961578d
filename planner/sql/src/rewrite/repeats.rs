//! Computes once a call that a projection or an aggregation makes several times.

use std::collections::HashMap;

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan};

use crate::error::Result;
use crate::tree::Context;
use crate::tree::exprs::{self, column};
use crate::tree::nodes::{self, Named, owned};

/// Comparing every part of an expression with every other is quadratic in its depth.
const MAX_SEARCHED_PARTS: usize = 200;

pub fn computed_once(context: &Context, node: LogicalPlan) -> Result<LogicalPlan> {
    let repeated = match &node {
        LogicalPlan::Projection(projection) => repeats(&projection.expr)?,
        LogicalPlan::Aggregate(aggregate) => repeats(&aggregate.aggr_expr)?,
        _ => Vec::new(),
    };
    if repeated.is_empty() {
        return Ok(node);
    }
    let input = node.inputs()[0].clone();
    let mut values: Vec<Named> = Vec::new();
    for expr in repeated {
        let field = context.field("repeated", &expr.get_type(input.schema())?);
        values.push((expr, field));
    }
    let reuse = |(expr, field): Named| {
        let found = |expr: &Expr| values.iter().find(|value| value.0 == *expr).map(|value| column(&value.1));
        Ok((exprs::replaced(expr, found)?, field))
    };
    let with_values = |input| computed_once(context, nodes::extend(owned(input), values.clone())?);
    match node {
        LogicalPlan::Projection(projection) => {
            let items = nodes::named(&projection.expr, projection.schema.fields());
            nodes::project(with_values(projection.input)?, items.into_iter().map(reuse).collect::<Result<_>>()?)
        }
        LogicalPlan::Aggregate(aggregate) => {
            let (keys, calls) = nodes::keys_and_calls(&aggregate);
            let calls = calls.into_iter().map(reuse).collect::<Result<_>>()?;
            nodes::grouped(with_values(aggregate.input)?, aggregate.group_expr, &keys, calls)
        }
        other => Ok(other),
    }
}

/// The outermost calls that are made more than once for every row. What is evaluated only for some
/// rows is left alone, since it may fail for the others.
fn repeats(all: &[Expr]) -> Result<Vec<Expr>> {
    let (mut counts, mut order) = (HashMap::<&Expr, usize>::new(), Vec::new());
    for expr in all.iter().filter(|expr| exprs::size(expr) <= MAX_SEARCHED_PARTS) {
        expr.apply(|expr| {
            Ok(match expr {
                Expr::ScalarFunction(_) if !expr.is_volatile() && exprs::reads(expr, |_| true) => {
                    let count = counts.entry(expr).or_default();
                    *count += 1;
                    if *count == 2 {
                        order.push(expr.clone());
                    }
                    if *count == 1 { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump }
                }
                Expr::AggregateFunction(call) if call.params.filter.is_some() => TreeNodeRecursion::Jump,
                _ if expr.short_circuits() => TreeNodeRecursion::Jump,
                _ => TreeNodeRecursion::Continue,
            })
        })?;
    }
    Ok(order)
}
