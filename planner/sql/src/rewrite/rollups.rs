//! Grouping sets read every row once for each set. When the results can be made from subtotals,
//! the rows are first grouped by all the keys, and only those groups are read for each set.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, lit};

use crate::error::Result;
use crate::tree::Context;
use crate::tree::exprs::{self, aggregate_call, call, column, null, unaliased};
use crate::tree::nodes::{self, Named, owned};

pub fn from_subtotals(context: &Context, node: LogicalPlan) -> Result<LogicalPlan> {
    let adds_up = |expr: &Expr| {
        matches!(unaliased(expr), Expr::AggregateFunction(call)
            if !call.params.distinct && matches!(call.func.name(), "sum" | "count" | "avg" | "min" | "max"))
    };
    match node {
        LogicalPlan::Aggregate(aggregate)
            if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)])
                && aggregate.aggr_expr.iter().all(adds_up) =>
        {
            in_two_rounds(context, aggregate)
        }
        other => Ok(other),
    }
}

fn in_two_rounds(context: &Context, aggregate: Aggregate) -> Result<LogicalPlan> {
    let (keys, calls) = nodes::keys_and_calls(&aggregate);
    let (mut first, mut second) = (Vec::<Named>::new(), Vec::<Named>::new());
    let mut outputs: Vec<Named> = keys.iter().map(nodes::kept).collect();
    for (expr, result) in calls {
        let Expr::AggregateFunction(written) = expr else { continue };
        let mut total = |name: &str| -> Result<FieldRef> {
            let mut part = written.clone();
            part.func = mapfold_functions::aggregate(name).unwrap_or(part.func);
            let part = Expr::AggregateFunction(part);
            let subtotal = context.field(name, &part.get_type(aggregate.input.schema())?);
            let whole = aggregate_call(if name == "count" { "sum" } else { name }, column(&subtotal));
            let field = context.field(name, &whole.get_type(nodes::schema([Arc::clone(&subtotal)])?.as_ref())?);
            first.push((part, subtotal));
            second.push((whole, Arc::clone(&field)));
            Ok(field)
        };
        let cast =
            |field: FieldRef, to: &DataType| -> Result<Expr> { Ok(call("cast", vec![column(&field), null(to)?])) };
        let value = match written.func.name() {
            "count" => {
                let count = total("count")?;
                exprs::case(vec![(column(&count).is_null(), lit(0i64))], cast(count, &DataType::Int64)?)
            }
            // Where the count is zero the sum is NULL, so nothing is divided by it.
            "avg" => call(
                "divide",
                vec![cast(total("sum")?, &DataType::Float64)?, cast(total("count")?, &DataType::Float64)?],
            ),
            name => column(&total(name)?),
        };
        outputs.push((value, result));
    }
    // The last key is the set's number.
    let own_keys = &keys[..keys.len() - 1];
    if own_keys.is_empty() {
        return Ok(LogicalPlan::Aggregate(aggregate));
    }
    let subtotals = nodes::aggregate(owned(aggregate.input), own_keys, first)?;
    nodes::project(nodes::grouped(subtotals, aggregate.group_expr, &keys, second)?, outputs)
}
