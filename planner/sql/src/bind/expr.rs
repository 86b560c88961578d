//! Binds each form of expression.

use arrow::datatypes::DataType;
use datafusion_expr::{Expr, Operator, lit};
use mapfold_functions::type_name;
use sqlparser::ast::{
    self, AccessExpr, CaseWhen, CastKind, CeilFloorKind, DateTimeField, Spanned, Subscript, TrimWhereField,
    UnaryOperator, Value,
};

use super::{Binder, Typed, literals, same_name};
use crate::error::{Result, SqlError};
use crate::tree::exprs::{self, not_distinct};

impl Binder<'_> {
    pub(super) fn expr(&mut self, written: &ast::Expr) -> Result<Typed> {
        self.deeper(|binder| binder.noting_failure(|binder| binder.bind_expr(written))).map_err(|error| {
            match error.position {
                None if self.expansion.is_none() => error.at(written.span()),
                _ => error,
            }
        })
    }

    pub(super) fn exprs<'e>(&mut self, written: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        written.into_iter().map(|written| self.expr(written)).collect()
    }

    pub(super) fn predicate(&mut self, written: &ast::Expr) -> Result<Expr> {
        let value = self.expr(written)?;
        self.boolean(value).map_err(|error| error.at(written.span()))
    }

    fn called<'e>(&mut self, name: &str, args: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Typed> {
        let args = self.exprs(args)?;
        self.scalar(name, args)
    }

    fn bind_expr(&mut self, written: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        match written {
            Identifier(name) => self.name(std::slice::from_ref(name)),
            CompoundIdentifier(parts) => self.name(parts),
            CompoundFieldAccess { root, access_chain } => self.accessed(root, access_chain),
            Nested(inner) => self.expr(inner),
            Value(value) => self.literal(&value.value),
            TypedString(typed) => self.coerce(self.literal(&typed.value.value)?, &self.data_type(&typed.data_type)?),
            Interval(interval) => self.interval(interval),
            BinaryOp { left, op, right } => self.binary(left, op, right),
            UnaryOp { op, expr } => self.unary(*op, expr),
            Cast { kind, expr, data_type, format: None } => {
                let function = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) { "try_cast" } else { "cast" };
                let value = self.expr(expr)?;
                self.convert(function, value, &self.data_type(data_type)?)
            }
            Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Function(function) => self.call(function),
            Subquery(query) => self.scalar_subquery(query),
            Extract { field, expr, .. } => {
                let args = vec![Typed::text(field.to_string().replace('\'', "")), self.expr(expr)?];
                self.scalar("date_part", args)
            }
            Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.called("ceil", [&**expr])
            }
            Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.called("floor", [&**expr])
            }
            Position { expr, r#in } => self.called("strpos", [&**r#in, &**expr]),
            AtTimeZone { timestamp, time_zone } => self.called("timezone", [&**time_zone, &**timestamp]),
            Substring { expr, substring_from, substring_for, .. } => {
                let first = ast::Expr::value(ast::Value::Number("1".to_owned(), false));
                let from = substring_from.as_deref().unwrap_or(&first);
                self.called("substring", [&**expr, from].into_iter().chain(substring_for.as_deref()))
            }
            Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.called(name, [&**expr].into_iter().chain(characters))
            }
            Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                self.called("overlay", [&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref()))
            }
            Array(array) => self.called("list_value", &array.elem),
            Tuple(values) => self.called("row", values),
            Dictionary(entries) => {
                let entries = entries.iter().map(|entry| Ok((entry.key.value.clone(), self.expr(&entry.value)?)));
                let entries = entries.collect::<Result<_>>()?;
                self.record(entries)
            }
            _ => self.condition(written).map(|test| self.test(test)),
        }
    }

    /// The forms that give a truth value.
    fn condition(&mut self, written: &ast::Expr) -> Result<Expr> {
        use ast::Expr::*;
        let (test, negated) = match written {
            IsNull(value) | IsUnknown(value) => return Ok(self.expr(value)?.expr.is_null()),
            IsNotNull(value) | IsNotUnknown(value) => return Ok(self.expr(value)?.expr.is_not_null()),
            IsTrue(value) | IsNotTrue(value) => {
                (not_distinct(self.predicate(value)?, lit(true)), matches!(written, IsNotTrue(_)))
            }
            IsFalse(value) | IsNotFalse(value) => {
                (not_distinct(self.predicate(value)?, lit(false)), matches!(written, IsNotFalse(_)))
            }
            IsDistinctFrom(left, right) => (self.comparison(left, Operator::IsDistinctFrom, right)?, false),
            IsNotDistinctFrom(left, right) => (self.comparison(left, Operator::IsNotDistinctFrom, right)?, false),
            Between { expr, negated, low, high } => {
                let (value, low, high) = (self.expr(expr)?, self.expr(low)?, self.expr(high)?);
                let above = self.compare(self.copy(&value)?, Operator::GtEq, low)?;
                (above.and(self.compare(value, Operator::LtEq, high)?), *negated)
            }
            InList { expr, list, negated } if matches!(**expr, Tuple(_)) => {
                let tests = list.iter().map(|row| self.comparison(expr, Operator::Eq, row)).collect::<Result<_>>()?;
                (self.connected(tests, Operator::Or), *negated)
            }
            InList { expr, list, negated } => {
                let (value, list) = (self.expr(expr)?, self.exprs(list)?);
                (self.in_list(value, list)?, *negated)
            }
            InSubquery { expr, subquery, negated } => (self.any(expr, Operator::Eq, subquery)?, *negated),
            AnyOp { left, compare_op, right, .. } => (self.quantified(left, compare_op, right, false)?, false),
            AllOp { left, compare_op, right } => (self.quantified(left, compare_op, right, true)?, true),
            Exists { subquery, negated } => (self.exists(subquery)?, *negated),
            Like { negated, any: false, expr, pattern, escape_char }
            | ILike { negated, any: false, expr, pattern, escape_char } => {
                (self.like(expr, pattern, escape_char.as_deref(), matches!(written, ILike { .. }))?, *negated)
            }
            SimilarTo { negated, expr, pattern, escape_char: None } => {
                (self.called("regexp_full_match", [&**expr, pattern])?.expr, *negated)
            }
            RLike { negated, expr, pattern, .. } => (self.called("regexp_matches", [&**expr, pattern])?.expr, *negated),
            _ => return Err(SqlError::unsupported(format!("the expression {}", super::select::shown(written)))),
        };
        Ok(if negated { !self.context.fold(test) } else { test })
    }

    fn unary(&mut self, operator: UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        match (operator, operand) {
            (UnaryOperator::Minus, ast::Expr::Value(value)) if let Value::Number(digits, false) = &value.value => {
                literals::number(&format!("-{digits}"))
            }
            (UnaryOperator::Minus, _) => self.called("negate", [operand]),
            (UnaryOperator::Plus, _) => self.expr(operand),
            (UnaryOperator::BitwiseNot, _) => self.called("bit_not", [operand]),
            (UnaryOperator::Not, _) => self.predicate(operand).map(|test| self.test(Expr::Not(Box::new(test)))),
            _ => Err(SqlError::unsupported(format!("the operator {operator}"))),
        }
    }

    fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        branches: &[CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let subject = subject.map(|subject| self.expr(subject)).transpose()?;
        let mut tests = Vec::new();
        for branch in branches {
            tests.push(match &subject {
                Some(subject) => {
                    let value = self.expr(&branch.condition)?;
                    self.compare(self.copy(subject)?, Operator::Eq, value)?
                }
                None => self.predicate(&branch.condition)?,
            });
        }
        let results = self.exprs(branches.iter().map(|branch| &branch.result).chain(otherwise))?;
        self.choice(tests, results)
    }

    /// The result of the first test that holds. One more result than tests is for when none does.
    pub(super) fn choice(&self, tests: Vec<Expr>, results: Vec<Typed>) -> Result<Typed> {
        let (mut results, data_type) = self.unified(results, "choose between")?;
        let mut otherwise = results.split_off(tests.len()).pop().map_or_else(|| exprs::null(&data_type), Ok)?;
        let mut branches = Vec::new();
        for (test, result) in tests.into_iter().zip(results) {
            if test == lit(true) {
                otherwise = result;
                break;
            } else if test.as_literal().is_none() {
                branches.push((test, result));
            }
        }
        Ok(Typed::new(if branches.is_empty() { otherwise } else { exprs::case(branches, otherwise) }, data_type))
    }

    fn accessed(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Typed> {
        let dotted = |step: &AccessExpr| match step {
            AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(name.clone()),
            _ => None,
        };
        let (mut value, rest) = match root {
            ast::Expr::Identifier(first) => {
                let parts: Vec<_> = [first.clone()].into_iter().chain(chain.iter().map_while(dotted)).collect();
                (self.name(&parts)?, &chain[parts.len() - 1..])
            }
            _ => (self.expr(root)?, chain),
        };
        if rest.len() > crate::MAX_DEPTH {
            return Err(SqlError::too_deep());
        }
        for step in rest {
            value = match (step, dotted(step)) {
                (_, Some(name)) => self.member(value, &name.value)?,
                (AccessExpr::Subscript(Subscript::Index { index }), _) => {
                    let index = self.expr(index)?;
                    match (&value.data_type, index.as_text()) {
                        (DataType::Struct(_), Some(name)) => self.member(value, name)?,
                        (DataType::Map(..), _) => self.scalar("map_value", vec![value, index])?,
                        (DataType::Utf8View, _) => self.scalar("substring", vec![value, index, Typed::constant(1)])?,
                        _ => self.scalar("array_element", vec![value, index])?,
                    }
                }
                (AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }), _) => {
                    let mut bound = |written: &Option<ast::Expr>, default| match written {
                        Some(written) => self.expr(written),
                        None => Ok(Typed::constant(default)),
                    };
                    let name = if value.data_type.is_string() { "string_slice" } else { "array_slice" };
                    let args = vec![value, bound(lower_bound, 1)?, bound(upper_bound, -1)?];
                    self.scalar(name, args)?
                }
                _ => return Err(SqlError::unsupported(format!("the form {step}"))),
            };
        }
        Ok(value)
    }

    pub(super) fn member(&self, value: Typed, name: &str) -> Result<Typed> {
        let missing = SqlError::new(format!("{} has no field \"{name}\"", type_name(&value.data_type)));
        let DataType::Struct(fields) = &value.data_type else { return Err(missing) };
        let Some(field) = fields.iter().find(|field| same_name(field.name(), name)) else {
            return Err(missing.suggest(name, fields.iter().map(|field| field.name())));
        };
        let name = Typed::text(field.name());
        self.function("get_field", vec![value, name])
    }

    pub(super) fn record(&self, entries: Vec<(String, Typed)>) -> Result<Typed> {
        let mut args = Vec::new();
        for (name, value) in entries {
            args.extend([Typed::text(name), self.concrete(value)?]);
        }
        self.function("named_struct", args)
    }
}
