//! Operators between two values.

use arrow::datatypes::DataType;
use datafusion_expr::{Expr, Like, Operator, binary_expr, lit};
use mapfold_functions::types::element_type;
use sqlparser::ast::{self, BinaryOperator};

use super::{Binder, Typed};
use crate::error::{Result, SqlError};
use crate::tree::exprs::joined;

fn comparison_operator(written: &BinaryOperator) -> Option<Operator> {
    Some(match written {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

impl Binder<'_> {
    pub(super) fn binary(&mut self, left: &ast::Expr, operator: &BinaryOperator, right: &ast::Expr) -> Result<Typed> {
        use BinaryOperator::*;
        if let Some(operator) = comparison_operator(operator) {
            return self.comparison(left, operator, right).map(|test| self.test(test));
        }
        let name = match operator {
            And | Or => {
                // A long chain is a deep tree, so it is walked without recursion.
                let (mut written, mut rest) = (vec![right], left);
                while let ast::Expr::BinaryOp { left, op, right } = rest
                    && op == operator
                {
                    written.push(right);
                    rest = left;
                }
                let tests = [rest].into_iter().chain(written.into_iter().rev()).map(|test| self.predicate(test));
                let tests = tests.collect::<Result<_>>()?;
                return Ok(
                    self.test(self.connected(tests, if *operator == And { Operator::And } else { Operator::Or }))
                );
            }
            PGLikeMatch | PGILikeMatch | PGNotLikeMatch | PGNotILikeMatch => {
                let test = self.like(left, right, None, matches!(operator, PGILikeMatch | PGNotILikeMatch))?;
                return Ok(self.test(if matches!(operator, PGLikeMatch | PGILikeMatch) { test } else { !test }));
            }
            Plus => "add",
            Minus => "subtract",
            Multiply => "multiply",
            Divide => "divide",
            Custom(symbol) if symbol == crate::parse::FLOOR_DIVIDE => "floor_divide",
            Modulo => "modulo",
            PGExp => "power",
            PGStartsWith => "starts_with",
            PGRegexMatch => "regexp_matches",
            PGRegexNotMatch => "regexp_differs",
            PGBitwiseShiftLeft => "shift_left",
            PGBitwiseShiftRight => "shift_right",
            StringConcat | BitwiseAnd | BitwiseOr => &operator.to_string(),
            _ => return Err(SqlError::unsupported(format!("the operator {operator}"))),
        };
        let args = self.exprs([left, right])?;
        self.scalar(name, args)
    }

    /// The tests joined by AND or OR.
    pub(super) fn connected(&self, tests: Vec<Expr>, operator: Operator) -> Expr {
        let constant = tests.iter().all(|test| test.as_literal().is_some());
        let whole = joined(tests, operator).unwrap_or(lit(operator == Operator::And));
        if constant { self.context.evaluate(&whole).map_or(whole, lit) } else { whole }
    }

    /// Rows in brackets are compared field by field.
    pub(super) fn comparison(&mut self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Result<Expr> {
        let (left, right) = match (left, right) {
            (ast::Expr::Tuple(left), ast::Expr::Tuple(right)) => (self.exprs(left)?, self.exprs(right)?),
            _ => (self.exprs([left])?, self.exprs([right])?),
        };
        self.compare_rows(left, operator, right)
    }

    pub(super) fn compare_rows(&self, left: Vec<Typed>, operator: Operator, right: Vec<Typed>) -> Result<Expr> {
        if left.len() != right.len() {
            return Err(SqlError::new(format!("cannot compare {} values with {}", left.len(), right.len())));
        }
        let mut pairs = left.into_iter().zip(right);
        let (connective, strict) = match operator {
            Operator::Lt | Operator::LtEq => (None, Operator::Lt),
            Operator::Gt | Operator::GtEq => (None, Operator::Gt),
            Operator::NotEq | Operator::IsDistinctFrom => (Some(Operator::Or), operator),
            _ => (Some(Operator::And), operator),
        };
        if let Some(connective) = connective {
            let tests = pairs.map(|(left, right)| self.compare(left, operator, right));
            return Ok(self.connected(tests.collect::<Result<_>>()?, connective));
        }
        if pairs.len() > crate::MAX_DEPTH {
            return Err(SqlError::too_deep());
        }
        let last = pairs.next_back().map_or(Ok(lit(false)), |(left, right)| self.compare(left, operator, right))?;
        pairs.try_rfold(last, |rest, (left, right)| {
            let decided = self.compare(self.copy(&left)?, strict, self.copy(&right)?)?;
            Ok(decided.or(self.compare(left, Operator::Eq, right)?.and(rest)))
        })
    }

    /// `left op ANY (right)`, or with `opposite` the test for a value that breaks `op ALL`.
    pub(super) fn quantified(
        &mut self,
        left: &ast::Expr,
        written: &BinaryOperator,
        right: &ast::Expr,
        opposite: bool,
    ) -> Result<Expr> {
        let operator =
            comparison_operator(written).and_then(|operator| if opposite { operator.negate() } else { Some(operator) });
        match (operator, right) {
            (Some(operator), ast::Expr::Subquery(query)) if operator.returns_null_on_null() => {
                self.any(left, operator, query)
            }
            (Some(Operator::Eq), _) => {
                let args = self.exprs([left, right])?;
                Ok(self.scalar("equals_any", args)?.expr)
            }
            _ => Err(SqlError::unsupported(format!("{written} with ANY or ALL of a list"))),
        }
    }

    /// Without ESCAPE no character is special but `%` and `_`. The kernel always escapes with `\`.
    pub(super) fn like(
        &mut self,
        value: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ast::Expr>,
        any_case: bool,
    ) -> Result<Expr> {
        let (value, pattern) = (self.expr(value)?, self.expr(pattern)?);
        if let Some(other) =
            [&value, &pattern].into_iter().find(|side| !side.data_type.is_string() && !side.data_type.is_null())
        {
            let message = format!("LIKE compares text, not {}", mapfold_functions::type_name(&other.data_type));
            return Err(SqlError::new(message).with_hint("convert it with CAST(... AS VARCHAR)"));
        }
        let pattern = match escape.map(|escape| self.expr(escape)).transpose()? {
            Some(escape) if escape.as_text() == Some("\\") => pattern,
            Some(escape) => match (pattern.as_text(), escape.as_text()) {
                (Some(pattern), Some(escape)) if escape.chars().count() <= 1 => {
                    Typed::text(reescaped(pattern, escape.chars().next())?)
                }
                _ => return Err(SqlError::new("ESCAPE needs one constant character and a constant pattern")),
            },
            None => self.function("replace", vec![pattern, Typed::text("\\"), Typed::text("\\\\")])?,
        };
        let [value, pattern] =
            [value, pattern].map(|side| self.cast(side, &DataType::Utf8View).map(|side| Box::new(side.expr)));
        Ok(Expr::Like(Like::new(false, value?, pattern?, None, any_case)))
    }

    pub(super) fn concatenated(&mut self, left: Typed, right: Typed) -> Result<Typed> {
        if element_type(&left.data_type).is_some() && element_type(&right.data_type).is_some() {
            return self.scalar("both_lists", vec![left, right]);
        }
        let both = if left.data_type.is_binary() && right.data_type.is_binary() {
            DataType::BinaryView
        } else {
            DataType::Utf8View
        };
        Ok(self.folded(
            binary_expr(self.cast(left, &both)?.expr, Operator::StringConcat, self.cast(right, &both)?.expr),
            both,
        ))
    }

    pub(super) fn bitwise(&self, operator: Operator, args: Vec<Typed>) -> Result<Typed> {
        let (mut args, data_type) = self.unified(args, "combine the bits of")?;
        match (args.pop(), args.pop()) {
            (Some(right), Some(left)) if data_type.is_integer() => {
                Ok(self.folded(binary_expr(left, operator, right), data_type))
            }
            _ => Err(SqlError::new(format!("the operator {operator} takes two integers"))),
        }
    }

    /// The first value that is not NULL. Later ones are computed only when they are needed.
    pub(super) fn coalesce(&self, values: Vec<Typed>) -> Result<Typed> {
        let tested = values.iter().take(values.len().saturating_sub(1));
        let tests = tested.map(|value| Ok(self.context.fold(self.context.copy(&value.expr)?.is_not_null())));
        self.choice(tests.collect::<Result<_>>()?, values)
    }
}

fn reescaped(pattern: &str, escape: Option<char>) -> Result<String> {
    let (mut result, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        if Some(c) == escape {
            let escaped =
                chars.next().ok_or_else(|| SqlError::new("a LIKE pattern cannot end with its escape character"))?;
            result.extend(['\\', escaped]);
        } else if c == '\\' {
            result.push_str("\\\\");
        } else {
            result.push(c);
        }
    }
    Ok(result)
}
