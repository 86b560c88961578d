//! Conversions: those that are written, and those that an operation needs.

use std::cmp::Ordering;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, Operator, binary_expr, lit};
use mapfold_functions::types::exact_digits;
use mapfold_functions::{can_cast, common_type, type_name};

use super::{Binder, Typed};
use crate::error::{Result, SqlError};
use crate::tree::exprs::{call, null};

impl Binder<'_> {
    pub(super) fn cast(&self, value: Typed, to: &DataType) -> Result<Typed> {
        self.convert("cast", value, to)
    }

    /// `function` is `cast` or `try_cast`.
    pub(super) fn convert(&self, function: &str, value: Typed, to: &DataType) -> Result<Typed> {
        let is_unbound = self.note_conversion(&value, to);
        if value.data_type == *to {
            return Ok(Typed::new(value.expr, value.data_type));
        }
        if value.data_type.is_null() || is_unbound {
            return Ok(Typed::new(null(to)?, to.clone()));
        }
        if let (Some(ScalarValue::Int32(Some(number))), DataType::Int64) = (value.expr.as_literal(), to) {
            return Ok(Typed::constant(i64::from(*number)));
        }
        if !can_cast(&value.data_type, to) {
            return Err(SqlError::new(format!("cannot cast {} to {}", type_name(&value.data_type), type_name(to))));
        }
        Ok(self.folded(call(function, vec![value.expr, null(to)?]), to.clone()))
    }

    /// An implied cast. Text that was written for another type and is not of it fails at once.
    pub(super) fn coerce(&self, value: Typed, to: &DataType) -> Result<Typed> {
        let written = value.loose;
        let converted = self.cast(value, to)?;
        if written {
            self.context.evaluate(&converted.expr)?;
        }
        Ok(converted)
    }

    pub(super) fn boolean(&self, value: Typed) -> Result<Expr> {
        Ok(self.coerce(value, &DataType::Boolean)?.expr)
    }

    /// Gives an untyped NULL a type, for places that must hold or compare values.
    pub(super) fn concrete(&self, value: Typed) -> Result<Typed> {
        if value.data_type.is_null() { self.cast(value, &DataType::Int32) } else { Ok(value) }
    }

    /// The constant as a value of `to`, if there is one.
    fn constant_as(&self, value: &Typed, to: &DataType) -> Option<ScalarValue> {
        value.expr.as_literal()?;
        self.cast(value.clone(), to).ok()?.expr.as_literal().cloned()
    }

    /// An integer as it was written takes the integer type of what it meets, if it fits.
    pub(super) fn adapted(&self, value: Typed, other: &DataType) -> Typed {
        let adapts = value.loose && value.data_type.is_integer() && other.is_integer();
        adapts.then(|| self.constant_as(&value, other)).flatten().map_or(value, Typed::constant)
    }

    /// The type in which all the values meet.
    pub(super) fn meeting_type<'v>(&self, values: impl Iterator<Item = &'v Typed>, what: &str) -> Result<DataType> {
        let mut met = DataType::Null;
        let mut values: Vec<&Typed> = values.collect();
        values.sort_by_key(|value| (value.loose, value.loose && value.data_type.is_string()));
        for value in values {
            let adapts = match &value.data_type {
                DataType::Utf8View => !met.is_null(),
                _ => met.is_integer() && self.constant_as(value, &met).is_some(),
            };
            if value.data_type == met || (value.loose && adapts) {
                continue;
            }
            met = common_type(&met, &value.data_type).ok_or_else(|| {
                SqlError::new(format!("cannot {what} {} and {}", type_name(&met), type_name(&value.data_type)))
                    .with_hint("convert one of them with CAST")
            })?;
        }
        Ok(met)
    }

    pub(super) fn unified(&self, values: Vec<Typed>, what: &str) -> Result<(Vec<Expr>, DataType)> {
        let met = match self.meeting_type(values.iter(), what)? {
            DataType::Null => DataType::Int32,
            met => met,
        };
        Ok((values.into_iter().map(|value| Ok(self.coerce(value, &met)?.expr)).collect::<Result<_>>()?, met))
    }

    /// Keeps its operands on their sides, and a column in its own type if the other is a constant.
    pub(super) fn compare(&self, left: Typed, operator: Operator, right: Typed) -> Result<Expr> {
        let is_equality = !matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
        let met = match (left.data_type.is_string(), right.data_type.is_string()) {
            (true, false) if (is_equality || left.loose) && !right.data_type.is_null() => {
                self.parsed_type(&left, &right)
            }
            (false, true) if (is_equality || right.loose) && !left.data_type.is_null() => {
                self.parsed_type(&right, &left)
            }
            _ => self.meeting_type([&left, &right].into_iter(), "compare")?,
        };
        if let Some((operator, constant)) = self.narrowed(&left, operator, &right, &met) {
            return Ok(binary_expr(left.expr, operator, lit(constant)));
        }
        if let Some((mirrored, constant)) =
            operator.swap().and_then(|mirrored| self.narrowed(&right, mirrored, &left, &met))
        {
            return Ok(binary_expr(lit(constant), mirrored.swap().unwrap_or(mirrored), right.expr));
        }
        let [left, right] = [left, right].map(|side| self.comparable(self.concrete(self.coerce(side, &met)?)?));
        Ok(self.context.fold(binary_expr(left?, operator, right?)))
    }

    /// The type that text is read as, to compare it with `other`.
    fn parsed_type(&self, text: &Typed, other: &Typed) -> DataType {
        if other.loose && !text.loose { DataType::Float64 } else { other.data_type.clone() }
    }

    /// Intervals are ordered by their length, with a month of 30 days.
    pub(super) fn comparable(&self, value: Typed) -> Result<Expr> {
        match value.data_type {
            DataType::Interval(_) => Ok(self.function("epoch_us", vec![value])?.expr),
            _ => Ok(value.expr),
        }
    }

    /// `value < 2.5` for an integer is `value < 3`: the same test without a cast for every row.
    fn narrowed(
        &self,
        value: &Typed,
        operator: Operator,
        constant: &Typed,
        met: &DataType,
    ) -> Option<(Operator, ScalarValue)> {
        let own = &value.data_type;
        let exact = exact_digits(own).is_some() || matches!(own, DataType::Date32 | DataType::Timestamp(..));
        let as_float = met.is_floating() && !own.is_integer();
        if own == met || !exact || as_float || value.expr.as_literal().is_some() {
            return None;
        }
        let wanted = self.constant_as(constant, met).filter(|wanted| !wanted.is_null())?;
        let nearest = self.constant_as(&Typed::constant(wanted.clone()), own)?;
        let order = self.constant_as(&Typed::constant(nearest.clone()), met)?.partial_cmp(&wanted)?;
        let operator = match (order, operator) {
            (Ordering::Equal, _) => operator,
            _ if met.is_floating() => return None,
            (Ordering::Greater, Operator::Lt | Operator::LtEq) => Operator::Lt,
            (Ordering::Greater, Operator::Gt | Operator::GtEq) => Operator::GtEq,
            (Ordering::Less, Operator::Lt | Operator::LtEq) => Operator::LtEq,
            (Ordering::Less, Operator::Gt | Operator::GtEq) => Operator::Gt,
            _ => return None,
        };
        Some((operator, nearest))
    }

    pub(super) fn in_list(&self, value: Typed, list: Vec<Typed>) -> Result<Expr> {
        let mut constants = Vec::new();
        let mut tests = Vec::new();
        let listable = !value.data_type.is_nested() && value.expr.as_literal().is_none();
        for item in list {
            // A stand-in, so that a long list does not copy the value for each item.
            let marker = Typed::new(Expr::Column("".into()), value.data_type.clone());
            match self.compare(marker, Operator::Eq, item.clone()).ok().filter(|_| listable) {
                Some(Expr::BinaryExpr(test))
                    if test.left.try_as_col().is_some() && test.right.as_literal().is_some() =>
                {
                    constants.push(*test.right);
                }
                _ => tests.push(self.compare(self.copy(&value)?, Operator::Eq, item)?),
            }
        }
        match constants.len() {
            0 => {}
            1 => tests.push(value.expr.eq(constants.remove(0))),
            _ => tests.push(value.expr.in_list(constants, false)),
        }
        Ok(self.connected(tests, Operator::Or))
    }
}
