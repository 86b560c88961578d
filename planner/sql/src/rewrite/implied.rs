//! What follows from a test: weaker tests that can be applied sooner.

use std::collections::HashMap;

use datafusion_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use crate::tree::exprs::{self, joined};
use crate::tree::nodes::has;

/// Whether the test fails for every row in which all of `side`'s columns are NULL.
pub fn rejects_nulls(test: &Expr, side: &LogicalPlan) -> bool {
    match test {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            rejects_nulls(left, side) || rejects_nulls(right, side)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            rejects_nulls(left, side) && rejects_nulls(right, side)
        }
        Expr::IsNotNull(value) => is_null(value, side),
        other => is_null(other, side),
    }
}

fn is_null(expr: &Expr, side: &LogicalPlan) -> bool {
    match expr {
        Expr::Column(column) => has(side, &column.name),
        Expr::BinaryExpr(binary) if binary.op.returns_null_on_null() => {
            is_null(&binary.left, side) || is_null(&binary.right, side)
        }
        Expr::Not(value) => is_null(value, side),
        Expr::Like(like) => is_null(&like.expr, side) || is_null(&like.pattern, side),
        Expr::InList(list) => is_null(&list.expr, side),
        Expr::ScalarFunction(call) => call.func.is_strict() && call.args.iter().any(|arg| is_null(arg, side)),
        _ => false,
    }
}

/// A test that `side` accepts and that holds wherever `test` does: `a.x = 1 OR a.x = 2` for
/// `(a.x = 1 AND b.y = 3) OR (a.x = 2 AND b.y = 4)`. It has lost its guards, so it has no calls.
pub fn required_of(test: &Expr, side: &impl Fn(&Expr) -> bool) -> Option<Expr> {
    match test {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(required_of(left, side)?.or(required_of(right, side)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            joined([left, right].into_iter().filter_map(|part| required_of(part, side)).collect(), Operator::And)
        }
        _ => {
            let calls = exprs::any(test, |expr| matches!(expr, Expr::ScalarFunction(_) | Expr::ScalarSubquery(_)));
            (!calls && side(test)).then(|| test.clone())
        }
    }
}

/// Each of `tests` that compares a column with constants, for every column that `equalities`
/// make equal to it.
pub fn across_equalities(equalities: &[Expr], tests: &[Expr]) -> Vec<Expr> {
    let mut equals: HashMap<&str, Vec<&Expr>> = HashMap::new();
    for equality in equalities {
        if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = equality
            && let (Some(a), Some(b)) = (left.try_as_col(), right.try_as_col())
        {
            equals.entry(&a.name).or_default().push(right);
            equals.entry(&b.name).or_default().push(left);
        }
    }
    let mut implied = Vec::new();
    for test in tests {
        let Some(subject) = compared_column(test) else { continue };
        let (mut reached, mut next) = (vec![subject], 0);
        while let Some(column) = reached.get(next).and_then(|column| column.try_as_col()) {
            for &equal in equals.get(column.name.as_str()).into_iter().flatten() {
                if !reached.contains(&equal) {
                    reached.push(equal);
                    implied.extend(exprs::replaced(test.clone(), |expr| (expr == subject).then(|| equal.clone())));
                }
            }
            next += 1;
        }
    }
    implied
}

fn compared_column(test: &Expr) -> Option<&Expr> {
    let constant = |expr: &Expr| expr.as_literal().is_some();
    let subject = match test {
        Expr::BinaryExpr(binary) if binary.op.supports_propagation() && constant(&binary.right) => &binary.left,
        Expr::InList(list) if list.list.iter().all(constant) => &list.expr,
        _ => return None,
    };
    subject.try_as_col().map(|_| subject.as_ref())
}
