//! Works out what is known before any row is read. Constants are evaluated by the same code as
//! columns; one that fails is left in place, to fail only if a row reaches it.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::{BinaryExpr, ColumnarValue, Expr, Operator, binary_expr, lit};
use datafusion_physical_expr::create_physical_expr;

use super::Context;
use super::exprs::{conjuncts, joined, parts};
use crate::error::Result;

/// Looking for the parts that branches share is quadratic in their length.
const MAX_FACTORED_PARTS: usize = 64;

fn truth(expr: &Expr) -> Option<Option<bool>> {
    match expr {
        Expr::Literal(ScalarValue::Boolean(value), _) => Some(*value),
        _ => None,
    }
}

impl Context {
    /// The value of an expression that reads no column.
    pub fn evaluate(&self, expr: &Expr) -> Result<ScalarValue> {
        if let Expr::Literal(value, _) = expr {
            return Ok(value.clone());
        }
        let physical =
            create_physical_expr(expr, &DFSchema::empty(), &self.props, &PhysicalPlanningContext::default())?;
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one_row);
        Ok(match physical.evaluate(&batch.map_err(datafusion_common::DataFusionError::from)?)? {
            ColumnarValue::Scalar(value) => value,
            ColumnarValue::Array(array) => ScalarValue::try_from_array(&array, 0)?,
        })
    }

    /// Folds the outermost operation, if its operands are constants.
    pub fn fold(&self, expr: Expr) -> Expr {
        let foldable = match &expr {
            Expr::ScalarFunction(_) => !expr.is_volatile_node(),
            Expr::BinaryExpr(_) | Expr::Like(_) | Expr::InList(_) | Expr::Case(_) => true,
            Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => true,
            _ => false,
        };
        let constant = |operand: &Expr| {
            Ok(if operand.as_literal().is_some() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        };
        if !foldable || !matches!(expr.apply_children(constant), Ok(TreeNodeRecursion::Continue)) {
            return expr;
        }
        self.evaluate(&expr).map_or(expr, lit)
    }

    /// The simplest tests that all hold just when `predicate` does.
    pub fn conditions(&self, predicate: Expr) -> Result<Vec<Expr>> {
        let simple = predicate.transform_up(|expr| Ok(Transformed::yes(simplify(self.fold(expr)))))?.data;
        let tests = conjuncts(simple).into_iter().flat_map(factored);
        let known = |test: Expr| match truth(&test) {
            Some(Some(true)) => None,
            Some(_) => Some(lit(false)),
            None => Some(test),
        };
        Ok(tests.filter_map(known).collect())
    }
}

fn simplify(expr: Expr) -> Expr {
    match expr {
        Expr::Not(operand) => negated(*operand),
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let decisive = op == Operator::Or;
            match (truth(&left).flatten(), truth(&right).flatten()) {
                (Some(known), _) => *if known == decisive { left } else { right },
                (_, Some(known)) => *if known == decisive { right } else { left },
                _ => binary_expr(*left, op, *right),
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if left.as_literal().is_some() && op.negate().is_some() => {
            match op.swap() {
                Some(mirrored) => binary_expr(*right, mirrored, *left),
                None => binary_expr(*left, op, *right),
            }
        }
        Expr::Case(mut case) if case.expr.is_none() && case.else_expr.is_some() => {
            case.when_then_expr.retain(|(when, _)| !matches!(truth(when), Some(None | Some(false))));
            match (case.when_then_expr.first(), case.else_expr.take()) {
                (Some((when, then)), _) if truth(when).is_some() => then.as_ref().clone(),
                (None, Some(otherwise)) => *otherwise,
                (_, otherwise) => Expr::Case(datafusion_expr::Case { else_expr: otherwise, ..case }),
            }
        }
        other => other,
    }
}

/// Floats have a total order here, so `NOT a < b` is `a >= b` for them too.
fn negated(expr: Expr) -> Expr {
    match expr {
        Expr::Not(operand) => *operand,
        Expr::IsNull(operand) => Expr::IsNotNull(operand),
        Expr::IsNotNull(operand) => Expr::IsNull(operand),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (op, op.negate()) {
            (Operator::And, _) => negated(*left).or(negated(*right)),
            (Operator::Or, _) => negated(*left).and(negated(*right)),
            (_, Some(opposite)) => binary_expr(*left, opposite, *right),
            _ => Expr::Not(Box::new(binary_expr(*left, op, *right))),
        },
        other => match truth(&other) {
            Some(known) => lit(ScalarValue::Boolean(known.map(|known| !known))),
            None => Expr::Not(Box::new(other)),
        },
    }
}

/// Turns `(a AND b) OR (a AND c)` into `a` and `b OR c`, and `x = 1 OR x = 2` into a list.
fn factored(test: Expr) -> Vec<Expr> {
    if !matches!(&test, Expr::BinaryExpr(binary) if binary.op == Operator::Or) || test.is_volatile() {
        return vec![test];
    }
    let mut branches: Vec<Vec<Expr>> = parts(test, Operator::Or).into_iter().map(conjuncts).collect();
    let everywhere = |part: &&Expr| branches.iter().all(|branch| branch.contains(part));
    let mut shared: Vec<Expr> = branches[0].iter().take(MAX_FACTORED_PARTS).filter(everywhere).cloned().collect();
    branches.iter_mut().for_each(|branch| branch.retain(|part| !shared.contains(part)));
    let rest: Option<Vec<Expr>> = branches.into_iter().map(|branch| joined(branch, Operator::And)).collect();
    shared.extend(rest.and_then(|rest| as_list(&rest).or_else(|| joined(rest, Operator::Or))));
    shared
}

fn as_list(branches: &[Expr]) -> Option<Expr> {
    let (mut subject, mut values) = (None, Vec::new());
    for branch in branches {
        let (tested, listed) = match branch {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => (left, std::slice::from_ref(&**right)),
            Expr::InList(list) if !list.negated => (&list.expr, list.list.as_slice()),
            _ => return None,
        };
        let plain = |value: &Expr| value.as_literal().is_some_and(|value| !value.data_type().is_nested());
        if *subject.get_or_insert(tested) != tested || !listed.iter().all(plain) {
            return None;
        }
        values.extend_from_slice(listed);
    }
    Some(subject?.as_ref().clone().in_list(values, false))
}
