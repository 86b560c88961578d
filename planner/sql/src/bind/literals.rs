//! Constants: numbers, strings, intervals, variables and the time of the statement.

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion_common::ScalarValue;
use mapfold_functions::types::{HUGEINT, INTERVAL, MAX_DIGITS, TIME, TIMESTAMP};
use sqlparser::ast::{Expr, Interval, Spanned, Value};

use super::{Binder, Typed};
use crate::error::{Result, SqlError, refuse};
use crate::tree::exprs;

/// A number with a point is an exact decimal, and one with an exponent a double.
pub(super) fn number(written: &str) -> Result<Typed> {
    let written = written.replace('_', "");
    if let Ok(integer) = written.parse::<i64>() {
        return Ok(i32::try_from(integer).map_or(Typed::constant(integer), Typed::constant).loosened());
    }
    let (whole, fraction) = written.split_once('.').unwrap_or((&written, ""));
    let digits = whole.trim_start_matches('-').len() + fraction.len();
    match format!("{whole}{fraction}").parse::<i128>() {
        Ok(unscaled) if digits <= MAX_DIGITS.into() => {
            let digits = if written.contains('.') { digits as u8 } else { MAX_DIGITS };
            Ok(Typed::constant(ScalarValue::Decimal128(Some(unscaled), digits, fraction.len() as i8)))
        }
        _ => match written.parse::<f64>() {
            Ok(float) if float.is_finite() => Ok(Typed::constant(float)),
            _ => Err(SqlError::new(format!("the number {written} is out of range"))),
        },
    }
}

impl Binder<'_> {
    pub(super) fn literal(&self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(written, false) => number(written),
            Value::Boolean(truth) => Ok(Typed::constant(*truth)),
            Value::Null => Ok(Typed::constant(ScalarValue::Null)),
            Value::Placeholder(name) => self.placeholder(name),
            Value::HexStringLiteral(_) => {
                Err(SqlError::unsupported("a hexadecimal constant").with_hint("use unhex('...')"))
            }
            _ => match value.clone().into_string() {
                Some(text) => Ok(Typed::text(text).loosened()),
                None => Err(SqlError::unsupported(format!("the constant {value}"))),
            },
        }
    }

    pub(super) fn interval(&mut self, interval: &Interval) -> Result<Typed> {
        let precise = interval.leading_precision.or(interval.fractional_seconds_precision).is_some();
        refuse(&[(precise, "an interval's precision"), (interval.last_field.is_some(), "an interval with TO")])?;
        let value = self.expr(&interval.value)?;
        match &interval.leading_field {
            Some(unit) => self.interval_of(value, &unit.to_string()),
            None => self.coerce(value, &INTERVAL),
        }
    }

    /// Only seconds and milliseconds keep a fraction.
    pub(super) fn interval_of(&self, count: Typed, unit: &str) -> Result<Typed> {
        let (months, days, micros) = match unit.to_lowercase().trim_end_matches('s') {
            "millennium" => (12_000, 0, 0),
            "century" => (1200, 0, 0),
            "decade" => (120, 0, 0),
            "year" => (12, 0, 0),
            "quarter" => (3, 0, 0),
            "month" => (1, 0, 0),
            "week" => (0, 7, 0),
            "day" => (0, 1, 0),
            "hour" => (0, 0, 3_600_000_000),
            "minute" => (0, 0, 60_000_000),
            "second" => (0, 0, 1_000_000),
            "millisecond" => (0, 0, 1000),
            "microsecond" => (0, 0, 1),
            _ => return Err(SqlError::new(format!("{unit} is not a unit of time"))),
        };
        let mut count = self.coerce(count, &DataType::Float64)?;
        if !matches!(micros, 1000 | 1_000_000) {
            count = self.function("trunc", vec![count])?;
        }
        let one = ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(months, days, micros * 1000)));
        self.function("multiply", vec![Typed::constant(one), count])
    }

    pub(super) fn zoned_type(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, Some(self.settings.time_zone.as_str().into()))
    }

    /// The time at which the statement was planned, in the form that `name` asks for.
    pub(super) fn clock(&self, name: &str) -> Result<Option<Typed>> {
        let wanted = match name {
            "now" | "current_timestamp" | "get_current_timestamp" | "transaction_timestamp" => self.zoned_type(),
            "localtimestamp" => TIMESTAMP,
            "current_date" | "today" => DataType::Date32,
            "current_time" | "localtime" => TIME,
            _ => return Ok(None),
        };
        let now = ScalarValue::TimestampMicrosecond(self.context.now(), Some(self.settings.time_zone.as_str().into()));
        self.cast(Typed::constant(now), &wanted).map(Some)
    }

    /// A constant that counts rows. NULL is no count.
    pub(super) fn count(&mut self, written: &Expr, clause: &str) -> Result<Option<u64>> {
        let value = self.expr(written)?;
        self.note_conversion(&value, &DataType::Int64);
        let value = self.value_of(value, &HUGEINT, clause).map_err(|error| error.at(written.span()))?;
        match value {
            ScalarValue::Decimal128(Some(count @ 0..), ..) => Ok(Some(count.min(i64::MAX.into()) as u64)),
            _ if value.is_null() => Ok(None),
            _ => Err(SqlError::new(format!("{clause} cannot be negative")).at(written.span())),
        }
    }

    pub(super) fn constant(&mut self, written: &Expr, data_type: &DataType, what: &str) -> Result<ScalarValue> {
        let value = self.expr(written)?;
        self.value_of(value, data_type, what).map_err(|error| error.at(written.span()))
    }

    pub(super) fn value_of(&self, value: Typed, data_type: &DataType, what: &str) -> Result<ScalarValue> {
        let expr = self.cast(value, data_type)?.expr;
        if exprs::reads(&expr, |_| true) || exprs::has_subquery(&expr) {
            return Err(SqlError::new(format!("{what} must be a constant")));
        }
        self.context.evaluate(&expr)
    }
}
