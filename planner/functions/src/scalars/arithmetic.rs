//! Arithmetic that fails rather than wraps. A kernel first runs without branches and only notes
//! whether any row is doubtful; a batch with such a row is done again, exactly.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, downcast_integer};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type};
use datafusion_common::{DataFusionError, Result, exec_datafusion_err, internal_err};
use strength_reduce::StrengthReducedU64;

use super::{Call, Function, Types, intervals};
use crate::types::{MAX_DIGITS, common_type, decimal, exact_digits, type_name, whole_digits};

const DECIMAL_LIMIT: u128 = 10u128.pow(MAX_DIGITS as u32);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
}

pub(super) fn functions() -> Vec<Function> {
    use Operation::*;
    vec![
        Function::new("add", |t| types(Add, t), |call| run(Add, call)),
        Function::new("subtract", |t| types(Subtract, t), |call| run(Subtract, call)),
        Function::new("multiply", |t| types(Multiply, t), |call| run(Multiply, call)),
        Function::new("divide", |t| types(Divide, t), |call| run(Divide, call)),
        Function::new("floor_divide", |t| types(FloorDivide, t), |call| run(FloorDivide, call)),
        Function::new("modulo", |t| types(Modulo, t), |call| run(Modulo, call)),
    ]
}

fn types(operation: Operation, given: &[DataType]) -> Types {
    let (a, b) = match given {
        [a, b] if a.is_temporal() || b.is_temporal() => return intervals::types(operation, a, b),
        [DataType::Null, DataType::Null] => (&DataType::Int32, &DataType::Int32),
        [DataType::Null, a] | [a, DataType::Null] => (a, a),
        [a, b] => (a, b),
        _ => return None,
    };
    let common = common_type(a, b).filter(|_| a.is_numeric() && b.is_numeric())?;
    let all = |t: DataType| Some((vec![t.clone(), t.clone()], t));
    let DataType::Decimal128(digits, scale) = common else {
        let fractional = operation == Operation::Divide && common.is_integer();
        return all(if fractional { DataType::Float64 } else { common });
    };
    let (a, b) = (exact_digits(a)?, exact_digits(b)?);
    let aligned = vec![decimal(whole_digits(a), scale), decimal(whole_digits(b), scale)];
    match operation {
        Operation::Add | Operation::Subtract => Some((aligned, decimal(whole_digits((digits, scale)) + 1, scale))),
        Operation::Multiply if a.1 + b.1 <= MAX_DIGITS as i8 => Some((
            vec![DataType::Decimal128(a.0, a.1), DataType::Decimal128(b.0, b.1)],
            decimal(whole_digits(a) + whole_digits(b), a.1 + b.1),
        )),
        Operation::Modulo => Some((aligned, common)),
        Operation::FloorDivide if scale == 0 => Some((aligned, common)),
        _ => all(DataType::Float64),
    }
}

fn run(operation: Operation, call: &Call) -> Result<ArrayRef> {
    if call.args.iter().any(|arg| arg.array.data_type().is_temporal()) {
        return intervals::run(operation, call);
    }
    macro_rules! integers {
        ($t:ty) => {
            match operation {
                Operation::Add => checked::<$t>(call, "addition", |a, b| a.overflowing_add(b)),
                Operation::Subtract => checked::<$t>(call, "subtraction", |a, b| a.overflowing_sub(b)),
                Operation::Multiply => checked::<$t>(call, "multiplication", |a, b| a.overflowing_mul(b)),
                _ => by_constant::<$t>(operation, call).map_or_else(|| whole_division::<$t>(operation, call), Ok),
            }
        };
    }
    macro_rules! floats {
        ($t:ty, $native:ty) => {{
            // A NaN that the processor makes is negative on x86, and would sort first.
            let settled = |value: $native| if value.is_nan() { <$native>::NAN } else { value };
            let exact = |a: $native, b: $native| match operation {
                _ if b == 0.0 => Err(division_by_zero()),
                Operation::Modulo => Ok(settled(a % b)),
                _ => Ok(settled(a / b)),
            };
            match operation {
                Operation::Add => apply::<$t>(call, |a, b| (settled(a + b), false), exact),
                Operation::Subtract => apply::<$t>(call, |a, b| (settled(a - b), false), exact),
                Operation::Multiply => apply::<$t>(call, |a, b| (settled(a * b), false), exact),
                Operation::Modulo => apply::<$t>(call, |a, b| (settled(a % b), b == 0.0), exact),
                _ => apply::<$t>(call, |a, b| (settled(a / b), b == 0.0), exact),
            }
        }};
    }
    downcast_integer! {
        call.output => (integers),
        DataType::Float32 => floats!(Float32Type, f32),
        DataType::Float64 => floats!(Float64Type, f64),
        DataType::Decimal128(..) => decimals(operation, call),
        other => internal_err!("no arithmetic on {other}"),
    }
}

fn decimals(operation: Operation, call: &Call) -> Result<ArrayRef> {
    let in_range = |(value, wrapped): (i128, bool)| (value, wrapped | (value.unsigned_abs() >= DECIMAL_LIMIT));
    match operation {
        Operation::Add => checked::<Decimal128Type>(call, "addition", |a, b| in_range(a.overflowing_add(b))),
        Operation::Subtract => checked::<Decimal128Type>(call, "subtraction", |a, b| in_range(a.overflowing_sub(b))),
        Operation::Multiply => apply::<Decimal128Type>(
            call,
            // The product of two 64-bit values is one instruction, and has at most 38 digits.
            |a, b| {
                let (low_a, low_b) = (i128::from(a as i64), i128::from(b as i64));
                (low_a.wrapping_mul(low_b), (low_a != a) | (low_b != b))
            },
            |a, b| match in_range(a.overflowing_mul(b)) {
                (product, false) => Ok(product),
                _ => Err(overflow("multiplication", call.output)),
            },
        ),
        _ => whole_division::<Decimal128Type>(operation, call),
    }
}

/// Integers over a constant above zero, which a multiplication does sooner than a division.
fn by_constant<T: ArrowPrimitiveType>(operation: Operation, call: &Call) -> Option<ArrayRef> {
    let divisor = call.args[1].constant.then(|| call.args[1].array.as_primitive::<T>().value(0))?;
    let divisor =
        StrengthReducedU64::new(divisor.to_usize().filter(|&divisor| divisor > 0 && usize::BITS == 64)? as u64);
    let values = Some(&call.args[0]).filter(|values| !values.constant)?.array.as_primitive::<T>();
    Some(match operation {
        Operation::Modulo => by_size(values, move |size| size % divisor),
        _ => by_size(values, move |size| size / divisor),
    })
}

/// Changes the size of each integer, and keeps its sign.
fn by_size<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>, change: impl Fn(u64) -> u64) -> ArrayRef {
    let signed =
        |value: T::Native, size: u64| select_unpredictable(value.is_lt(T::Native::ZERO), size.wrapping_neg(), size);
    let (bits, native) = (|value: T::Native| value.as_usize() as u64, |bits: u64| T::Native::usize_as(bits as usize));
    Arc::new(match values.values().iter().fold(0, |all, &value| all | bits(value)) >> 63 {
        0 => values.unary::<_, T>(|value| native(change(bits(value)))),
        _ => values.unary::<_, T>(|value| native(signed(value, change(signed(value, bits(value)))))),
    })
}

fn whole_division<T: ArrowPrimitiveType>(operation: Operation, call: &Call) -> Result<ArrayRef> {
    let quick = |a: T::Native, b: T::Native| match operation {
        _ if b.is_zero() => (a, true),
        Operation::Modulo => (a.mod_wrapping(b), false),
        _ => a.div_checked(b).map_or((a, true), |quotient| (quotient, false)),
    };
    apply::<T>(call, quick, |a, b| match quick(a, b) {
        (value, false) => Ok(value),
        _ if b.is_zero() => Err(division_by_zero()),
        _ => Err(overflow("division", call.output)),
    })
}

fn checked<T: ArrowPrimitiveType>(
    call: &Call,
    what: &str,
    quick: impl Fn(T::Native, T::Native) -> (T::Native, bool) + Copy,
) -> Result<ArrayRef> {
    apply::<T>(call, quick, |a, b| match quick(a, b) {
        (value, false) => Ok(value),
        _ => Err(overflow(what, call.output)),
    })
}

/// `quick` also sees whatever lies under NULLs, so its doubt is no error yet.
fn apply<T: ArrowPrimitiveType>(
    call: &Call,
    quick: impl Fn(T::Native, T::Native) -> (T::Native, bool),
    exact: impl Fn(T::Native, T::Native) -> Result<T::Native>,
) -> Result<ArrayRef> {
    let (left, right) = (&call.args[0], &call.args[1]);
    let [a, b] = [left, right].map(|arg| arg.array.as_primitive::<T>().values().as_ref());
    let [a_nulls, b_nulls] = [left, right].map(|arg| arg.array.nulls().filter(|_| !arg.constant));
    let nulls = NullBuffer::union(a_nulls, b_nulls);
    let (mut values, doubtful) = match (left.constant, right.constant) {
        (true, false) => sweep(b.iter().map(|&b| quick(a[0], b))),
        (false, true) => sweep(a.iter().map(|&a| quick(a, b[0]))),
        _ => sweep(a.iter().zip(b).map(|(&a, &b)| quick(a, b))),
    };
    if doubtful {
        for (row, value) in values.iter_mut().enumerate() {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                *value = exact(a[row.min(a.len() - 1)], b[row.min(b.len() - 1)])?;
            }
        }
    }
    let array = PrimitiveArray::<T>::new(values.into(), nulls);
    Ok(Arc::new(array.with_data_type(call.output.clone())))
}

/// Collects the values, and whether any was flagged.
#[inline]
pub(super) fn sweep<N>(results: impl ExactSizeIterator<Item = (N, bool)>) -> (Vec<N>, bool) {
    let mut values = Vec::with_capacity(results.len());
    let (mut flagged, mut written) = (false, 0);
    // `collect` would keep the flag in memory, which stops the loop from being vectorised.
    for (slot, (value, flag)) in values.spare_capacity_mut().iter_mut().zip(results) {
        slot.write(value);
        flagged |= flag;
        written += 1;
    }
    // SAFETY: the loop wrote the first `written` slots, all within the capacity.
    unsafe { values.set_len(written) };
    (values, flagged)
}

pub(super) fn division_by_zero() -> DataFusionError {
    exec_datafusion_err!("division by zero")
}

pub(crate) fn overflow(what: &str, data_type: &DataType) -> DataFusionError {
    exec_datafusion_err!("overflow in {what}: the result does not fit {}", type_name(data_type))
}
