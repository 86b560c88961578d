//! Functions of numbers. Exact types stay exact.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, Float64Array, Int64Array, downcast_integer};
use arrow::compute::kernels::numeric;
use arrow::compute::{binary, cast, try_binary};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int64Type};
use arrow::error::ArrowError;
use datafusion_common::{Result, internal_err};

use super::arithmetic::overflow;
use super::{Call, Function, Types, takes};
use crate::types::{INTERVAL, MAX_DIGITS};

pub(super) fn functions() -> Vec<Function> {
    use DataType::{Float64, Int8, Int64};
    let real = |t: &[DataType]| takes(t, &[Float64], 0, Float64);
    let integers = |t: &[DataType]| takes(t, &[Int64, Int64], 0, Int64);
    vec![
        Function::new("negate", negatable, |call| signed(call, true)),
        Function::new("abs", same_number, |call| signed(call, false)),
        Function::new("floor", whole_number, |call| whole(call, f64::floor, i128::div_euclid)),
        Function::new("ceil", whole_number, |call| whole(call, f64::ceil, |v, unit| -(-v).div_euclid(unit))),
        Function::new("trunc", whole_number, |call| whole(call, f64::trunc, |v, unit| v / unit)),
        Function::new(
            "sign",
            |t| takes(t, &[Float64], 0, Int8),
            |call| {
                let sign = |v: f64| i8::from(v > 0.0) - i8::from(v < 0.0);
                Ok(Arc::new(floats(call).unary::<_, Int8Type>(sign)))
            },
        ),
        Function::new("round", |t| takes(t, &[Float64, Int64], 0, Float64), round),
        Function::new("sqrt", real, |call| real_function(call, f64::sqrt)),
        Function::new("ln", real, |call| real_function(call, f64::ln)),
        Function::new("log10", real, |call| real_function(call, f64::log10)),
        Function::new("log2", real, |call| real_function(call, f64::log2)),
        Function::new("asin", real, |call| real_function(call, f64::asin)),
        Function::new("acos", real, |call| real_function(call, f64::acos)),
        Function::new("sin", real, |call| real_function(call, f64::sin)),
        Function::new("cos", real, |call| real_function(call, f64::cos)),
        Function::new("tan", real, |call| real_function(call, f64::tan)),
        Function::new("shift_left", integers, |call| {
            shift(call, |v, n| Some(v.unbounded_shl(n)).filter(|r| r.unbounded_shr(n) == v))
        }),
        Function::new("shift_right", integers, |call| shift(call, |v, n| Some(v.unbounded_shr(n)))),
        Function::new("power", |t| takes(t, &[Float64, Float64], 0, Float64), power),
    ]
}

fn same_number(given: &[DataType]) -> Types {
    let both = match given {
        [DataType::Null] => DataType::Int32,
        [DataType::Decimal256(..)] => DataType::Float64,
        [number] if number.is_numeric() => number.clone(),
        _ => return None,
    };
    Some((vec![both.clone()], both))
}

fn negatable(given: &[DataType]) -> Types {
    same_number(given).or_else(|| takes(given, &[INTERVAL], 0, INTERVAL))
}

fn whole_number(given: &[DataType]) -> Types {
    match same_number(given)? {
        (wanted, DataType::Decimal128(digits, 1..)) => {
            Some((wanted, DataType::Decimal128((digits + 1).min(MAX_DIGITS), 0)))
        }
        same => Some(same),
    }
}

fn floats<'a>(call: &'a Call) -> &'a Float64Array {
    call.args[0].array.as_primitive()
}

/// Negates every value, or only the negative ones.
fn signed(call: &Call, always: bool) -> Result<ArrayRef> {
    fn exact<T: ArrowPrimitiveType>(call: &Call, always: bool) -> Result<ArrayRef> {
        let values = call.args[0]
            .array
            .as_primitive::<T>()
            .try_unary::<_, T, _>(|v| if always || v.is_lt(T::Native::ZERO) { v.neg_checked() } else { Ok(v) });
        let values = values.map_err(|_| overflow("negation", call.output))?;
        Ok(Arc::new(values.with_data_type(call.output.clone())))
    }
    macro_rules! integers {
        ($t:ty) => {
            exact::<$t>(call, always)
        };
    }
    let array = &call.args[0].array;
    downcast_integer! {
        call.output => (integers),
        DataType::Decimal128(..) => exact::<Decimal128Type>(call, always),
        DataType::Float32 => Ok(Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(|v| {
            if always && !v.is_nan() { -v } else { v.abs() }
        }))),
        DataType::Float64 => Ok(Arc::new(floats(call).unary::<_, Float64Type>(|v| {
            if always && !v.is_nan() { -v } else { v.abs() }
        }))),
        DataType::Interval(_) => Ok(numeric::neg(array)?),
        other => internal_err!("{other} has no sign"),
    }
}

fn whole(call: &Call, float: impl Fn(f64) -> f64, exact: fn(i128, i128) -> i128) -> Result<ArrayRef> {
    let array = &call.args[0].array;
    Ok(match array.data_type() {
        DataType::Decimal128(_, scale @ 1..) => {
            let unit = 10i128.pow(*scale as u32);
            let values = array.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(|v| exact(v, unit));
            Arc::new(values.with_data_type(call.output.clone()))
        }
        DataType::Float32 | DataType::Float64 => {
            let wide = cast(array, &DataType::Float64)?;
            cast(&wide.as_primitive::<Float64Type>().unary::<_, Float64Type>(float), call.output)?
        }
        _ => Arc::clone(array),
    })
}

fn round(call: &Call) -> Result<ArrayRef> {
    let (values, places) = (call.column(0)?, call.column(1)?);
    let rounded: Float64Array =
        binary(values.as_primitive::<Float64Type>(), places.as_primitive::<Int64Type>(), |v, places| {
            let unit = 10f64.powi(places.unsigned_abs().min(400) as i32);
            let (rounded, otherwise) =
                if places < 0 { ((v / unit).round() * unit, 0.0) } else { (rounded_product(v, unit) / unit, v) };
            if rounded.is_finite() || !v.is_finite() { rounded } else { otherwise }
        })?;
    Ok(Arc::new(rounded))
}

/// A product that only reached a half by being rounded itself is nearer to the lower number.
fn rounded_product(value: f64, unit: f64) -> f64 {
    let product = value * unit;
    let fell_short = product.fract().abs() == 0.5 && value.abs().mul_add(unit, -product.abs()) < 0.0;
    if fell_short { product.trunc() } else { product.round() }
}

/// The NaN for a value outside the function's domain is made positive, so that it sorts last.
fn real_function(call: &Call, function: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(
        floats(call).unary::<_, Float64Type>(|v| Some(function(v)).filter(|v| !v.is_nan()).unwrap_or(f64::NAN)),
    ))
}

fn shift(call: &Call, shifted: fn(i64, u32) -> Option<i64>) -> Result<ArrayRef> {
    let (values, places) = (call.column(0)?, call.column(1)?);
    let [values, places] = [&values, &places].map(|side| side.as_primitive::<Int64Type>());
    let results: Int64Array = try_binary(values, places, |value, places| {
        let result = u32::try_from(places).ok().and_then(|places| shifted(value, places));
        result.ok_or_else(|| ArrowError::ComputeError(format!("overflow: cannot shift {value} by {places} bits")))
    })?;
    Ok(Arc::new(results))
}

fn power(call: &Call) -> Result<ArrayRef> {
    let (bases, exponents) = (call.column(0)?, call.column(1)?);
    let [bases, exponents] = [&bases, &exponents].map(|side| side.as_primitive::<Float64Type>());
    let powers: Float64Array = binary(bases, exponents, |base: f64, exponent| {
        let power = if exponent == 2.0 { base * base } else { base.powf(exponent) };
        if power.is_nan() { f64::NAN } else { power }
    })?;
    Ok(Arc::new(powers))
}
