//! Arithmetic on dates, times and intervals.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Date32Array, Int64Array, IntervalMonthDayNanoArray, Time64MicrosecondArray,
    TimestampMicrosecondArray,
};
use arrow::compute::kernels::numeric;
use arrow::compute::{binary, cast, try_binary};
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use datafusion_common::Result;

use super::arithmetic::Operation;
use super::days::{MICROS_PER_DAY, months_later};
use super::{Call, Types};
use crate::types::{INTERVAL, TIME, TIMESTAMP, common_type};

/// Where a fraction of a month must become days.
const DAYS_PER_MONTH: f64 = 30.0;

pub(super) fn types(operation: Operation, a: &DataType, b: &DataType) -> Types {
    use DataType::*;
    use Operation::*;
    let span = |t: &DataType| matches!(t, Interval(_) | Duration(_) | Null);
    let number = |t: &DataType| t.is_numeric() || t.is_null();
    let in_micros = |t: &DataType| match t {
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        _ => TIMESTAMP,
    };
    let (left, right, output) = match (operation, a, b) {
        (Add | Subtract, Date32, _) if b.is_integer() || b.is_null() => (Date32, Int64, Date32),
        (Subtract, Date32, Date32) => (Date32, Date32, Int64),
        (Add, Date32, Time32(_) | Time64(_)) => (TIMESTAMP, TIME, TIMESTAMP),
        (Add | Subtract, Date32 | Timestamp(..), _) if span(b) => (in_micros(a), INTERVAL, in_micros(a)),
        (Add | Subtract, Time32(_) | Time64(_), _) if span(b) => (TIME, INTERVAL, TIME),
        (Add | Subtract, ..) if span(a) && span(b) => (INTERVAL, INTERVAL, INTERVAL),
        (Add, Timestamp(..), Time32(_) | Time64(_)) => (in_micros(a), TIME, in_micros(a)),
        (Subtract, Date32 | Timestamp(..) | Null, Date32 | Timestamp(..)) => {
            let both = in_micros(&common_type(a, b)?);
            (both.clone(), both, INTERVAL)
        }
        (Multiply | Divide, ..) if span(a) && number(b) => (INTERVAL, Float64, INTERVAL),
        _ if is_mirrored(operation, a, b) => {
            let (mut wanted, output) = types(operation, b, a)?;
            wanted.reverse();
            return Some((wanted, output));
        }
        _ => return None,
    };
    Some((vec![left, right], output))
}

/// Whether the operands of `1 + date` or `2 * interval` are the other way round from the usual.
fn is_mirrored(operation: Operation, a: &DataType, b: &DataType) -> bool {
    let rank = |t: &DataType| match t {
        DataType::Date32 | DataType::Timestamp(..) => 3,
        DataType::Time32(_) | DataType::Time64(_) => 2,
        other => i32::from(other.is_temporal()),
    };
    matches!(operation, Operation::Add | Operation::Multiply) && rank(a) < rank(b)
}

pub(super) fn run(operation: Operation, call: &Call) -> Result<ArrayRef> {
    use DataType::*;
    let mirrored = is_mirrored(operation, call.args[0].array.data_type(), call.args[1].array.data_type());
    let (first, second) = if mirrored { (1, 0) } else { (0, 1) };
    let (a, b) = (call.column(first)?, call.column(second)?);
    let sign = if operation == Operation::Subtract { -1 } else { 1 };
    let too_far = || ArrowError::ComputeError("overflow: the date or interval is out of range".into());
    let shift = if sign < 0 { numeric::sub } else { numeric::add };
    Ok(match (a.data_type(), b.data_type()) {
        (Date32, Date32) => {
            let (a, b) = (a.as_primitive::<Date32Type>(), b.as_primitive::<Date32Type>());
            let days: Int64Array = binary(a, b, |a, b| i64::from(a) - i64::from(b))?;
            Arc::new(days)
        }
        (Date32, _) => {
            let (a, b) = (a.as_primitive::<Date32Type>(), b.as_primitive::<Int64Type>());
            let dates: Date32Array = try_binary(a, b, |date, days: i64| {
                let moved = i128::from(date) + i128::from(days) * i128::from(sign);
                i32::try_from(moved).map_err(|_| too_far())
            })?;
            Arc::new(dates)
        }
        (Timestamp(..), Timestamp(..)) => {
            let [a, b] = [&a, &b].map(|side| side.as_primitive::<TimestampMicrosecondType>());
            let spans: IntervalMonthDayNanoArray = try_binary(a, b, |a: i64, b| {
                let micros = a.checked_sub(b).ok_or_else(too_far)?;
                let days = (micros / MICROS_PER_DAY) as i32;
                Ok(IntervalMonthDayNano::new(0, days, micros % MICROS_PER_DAY * 1000))
            })?;
            Arc::new(spans)
        }
        (Timestamp(..), Time64(_)) => {
            let micros = numeric::add(&cast(&a, &Int64)?, &cast(&b, &Int64)?)?;
            cast(&micros, call.output)?
        }
        (Timestamp(_, None), _) => {
            let (a, b) = (a.as_primitive::<TimestampMicrosecondType>(), b.as_primitive::<IntervalMonthDayNanoType>());
            let times: TimestampMicrosecondArray =
                try_binary(a, b, |time, span| moved(time, span, sign).ok_or_else(too_far))?;
            Arc::new(times)
        }
        (Timestamp(unit, Some(_)), _) => {
            let local = cast(&a, &Timestamp(*unit, Some(call.zone_name().into())))?;
            cast(&shift(&local, &b)?, call.output)?
        }
        (Time64(_), _) => {
            let a = a.as_primitive::<Time64MicrosecondType>();
            let b = b.as_primitive::<IntervalMonthDayNanoType>();
            let times: Time64MicrosecondArray = binary(a, b, |time: i64, span: IntervalMonthDayNano| {
                time.wrapping_add(sign * (span.nanoseconds / 1000)).rem_euclid(MICROS_PER_DAY)
            })?;
            Arc::new(times)
        }
        (_, Float64) => {
            let (a, b) = (a.as_primitive::<IntervalMonthDayNanoType>(), b.as_primitive::<Float64Type>());
            let spans: IntervalMonthDayNanoArray = try_binary(a, b, |span, number| match operation {
                Operation::Divide if number == 0.0 => Err(ArrowError::DivideByZero),
                Operation::Divide => scaled(span, |part| part / number).ok_or_else(too_far),
                _ => scaled(span, |part| part * number).ok_or_else(too_far),
            })?;
            Arc::new(spans)
        }
        _ => shift(&a, &b)?,
    })
}

#[inline]
fn moved(time: i64, span: IntervalMonthDayNano, sign: i64) -> Option<i64> {
    let mut days = sign * i64::from(span.days);
    if span.months != 0 {
        let day = time.div_euclid(MICROS_PER_DAY);
        days += months_later(day, sign * i64::from(span.months))? - day;
    }
    time.checked_add(days.checked_mul(MICROS_PER_DAY)?)?.checked_add(sign * (span.nanoseconds / 1000))
}

/// Fractions of months become days, and fractions of days become time.
fn scaled(span: IntervalMonthDayNano, scale: impl Fn(f64) -> f64) -> Option<IntervalMonthDayNano> {
    let months = scale(span.months.into());
    let spilled_days = (months.fract() * DAYS_PER_MONTH * 1e6).round() / 1e6;
    let days = scale(span.days.into()) + spilled_days;
    let micros = scale((span.nanoseconds / 1000) as f64) + days.fract() * MICROS_PER_DAY as f64;
    let whole = |part: f64| i32::try_from(part as i64).ok().filter(|_| part.is_finite());
    Some(IntervalMonthDayNano::new(whole(months)?, whole(days)?, (micros.round() as i64).checked_mul(1000)?))
}
