//! Small expressions, and questions about any expression.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, ScalarValue};
use datafusion_expr::expr::{AggregateFunction, ScalarFunction, WindowFunction};
use datafusion_expr::{BinaryExpr, Case, Expr, Operator, SortExpr, WindowFrame, binary_expr, lit};

use crate::error::Result;

pub type Names = HashSet<String>;
pub type Substitutes = HashMap<String, Expr>;

pub fn column(field: &FieldRef) -> Expr {
    Expr::Column(Column::new_unqualified(field.name()))
}

pub fn null(data_type: &DataType) -> Result<Expr> {
    Ok(lit(ScalarValue::try_from(data_type)?))
}

pub fn text(value: impl Into<String>) -> Expr {
    lit(ScalarValue::Utf8View(Some(value.into())))
}

/// A call of a function that is known to exist, on arguments of the types it takes.
pub fn call(name: &str, args: Vec<Expr>) -> Expr {
    let function = mapfold_functions::scalar(name).expect("the planner names only functions that exist");
    Expr::ScalarFunction(ScalarFunction::new_udf(function, args))
}

pub fn aggregate_call(name: &str, arg: Expr) -> Expr {
    let function = mapfold_functions::aggregate(name).expect("the planner names only functions that exist");
    Expr::AggregateFunction(AggregateFunction::new_udf(function, vec![arg], false, None, vec![], None))
}

/// `row_number` or `rank`. A plan declares their results as BIGINT.
pub fn ranking(name: &str, partition: Vec<Expr>, order: Vec<SortExpr>) -> Expr {
    let function = mapfold_functions::window(name).expect("the planner names only functions that exist");
    let mut call = WindowFunction::new(function, vec![]);
    (call.params.partition_by, call.params.order_by) = (partition, order);
    call.params.window_frame = WindowFrame::new(Some(true));
    Expr::from(call)
}

pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(None, branches.collect(), Some(Box::new(otherwise))))
}

pub fn or_else(field: &FieldRef, otherwise: Expr) -> Expr {
    case(vec![(column(field).is_not_null(), column(field))], otherwise)
}

pub fn not_distinct(a: Expr, b: Expr) -> Expr {
    binary_expr(a, Operator::IsNotDistinctFrom, b)
}

pub fn unaliased(expr: &Expr) -> &Expr {
    match expr {
        Expr::Alias(alias) => &alias.expr,
        other => other,
    }
}

/// The parts that `operator` joins, in order.
pub fn parts(expr: Expr, operator: Operator) -> Vec<Expr> {
    let (mut found, mut open) = (Vec::new(), vec![expr]);
    while let Some(expr) = open.pop() {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if op == operator => open.extend([*right, *left]),
            other => found.push(other),
        }
    }
    found
}

pub fn conjuncts(expr: impl Into<Option<Expr>>) -> Vec<Expr> {
    expr.into().map_or_else(Vec::new, |expr| parts(expr, Operator::And))
}

/// Joins the parts as a balanced tree, so that thousands of them do not nest deeply.
pub fn joined(mut parts: Vec<Expr>, operator: Operator) -> Option<Expr> {
    if parts.len() < 2 {
        return parts.pop();
    }
    let right = parts.split_off(parts.len().div_ceil(2));
    Some(binary_expr(joined(parts, operator)?, operator, joined(right, operator)?))
}

/// Whether `test` holds for the expression or any inside it, subqueries aside.
pub fn any<'a>(expr: &'a Expr, mut test: impl FnMut(&'a Expr) -> bool) -> bool {
    let visited = expr.apply(|expr| Ok(if test(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }));
    matches!(visited, Ok(TreeNodeRecursion::Stop))
}

pub fn reads<'a>(expr: &'a Expr, mut test: impl FnMut(&'a str) -> bool) -> bool {
    any(expr, |expr| matches!(expr, Expr::Column(column) if test(&column.name)))
}

/// The columns that the expressions read, each once, in the order they appear.
pub fn columns<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<&'a str> {
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    for expr in exprs {
        reads(expr, |name| {
            if seen.insert(name) {
                names.push(name);
            }
            false
        });
    }
    names
}

pub fn size(expr: &Expr) -> usize {
    let mut count = 0;
    any(expr, |_| {
        count += 1;
        false
    });
    count
}

pub fn has_subquery(expr: &Expr) -> bool {
    any(expr, |expr| matches!(expr, Expr::ScalarSubquery(_)))
}

/// Replaces each outermost expression for which `replace` has an answer.
pub fn replaced(expr: Expr, mut replace: impl FnMut(&Expr) -> Option<Expr>) -> Result<Expr> {
    let rewritten = expr.transform_down(|expr| {
        Ok(match replace(&expr) {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(expr),
        })
    })?;
    Ok(rewritten.data)
}

pub fn substituted(expr: Expr, substitutes: &Substitutes) -> Result<Expr> {
    replaced(expr, |expr| substitutes.get(&expr.try_as_col()?.name).cloned())
}

/// Reads each of `from` as the column at the same place in `to`.
pub fn renaming(from: &[FieldRef], to: &[FieldRef]) -> Substitutes {
    from.iter().zip(to).map(|(from, to)| (from.name().clone(), column(to))).collect()
}
