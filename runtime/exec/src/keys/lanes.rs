//! Reads fixed-width values of any type as integers, and writes them back.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, make_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type, Float32Type, Float64Type};

use crate::Result;
use crate::vector::collect;

/// One integer for each row.
pub(crate) enum Lane {
    Zero,
    Narrow(ScalarBuffer<i32>),
    Wide(ScalarBuffer<i64>),
}

/// Evaluates `$body` with an iterator of a lane's values as `i64`, compiled for each width.
macro_rules! with_values {
    ($lane:expr, $rows:expr, |$values:ident| $body:expr) => {
        match $lane {
            Lane::Zero => {
                let $values = std::iter::repeat_n(0i64, $rows);
                $body
            }
            Lane::Narrow(values) => {
                let $values = values.iter().map(|&value| i64::from(value));
                $body
            }
            Lane::Wide(values) => {
                let $values = values.iter().copied();
                $body
            }
        }
    };
}
pub(crate) use with_values;

/// How many lanes the values of a type take, if they have a fixed width.
pub(crate) fn lane_count(of: &DataType) -> Option<usize> {
    match (of, of.primitive_width()) {
        (DataType::Null, _) => Some(0),
        (DataType::Boolean, _) | (_, Some(..=8)) => Some(1),
        (_, Some(16)) => Some(2),
        _ => None,
    }
}

/// Gives equal floats equal bits: one zero and one NaN.
pub(crate) fn normalise(array: &ArrayRef) -> ArrayRef {
    macro_rules! floats {
        ($arrow:ty, $native:ty) => {{
            let one_form = |value: $native| if value.is_nan() { <$native>::NAN } else { value + 0.0 };
            Arc::new(array.as_primitive::<$arrow>().unary::<_, $arrow>(one_form))
        }};
    }
    match array.data_type() {
        DataType::Float32 => floats!(Float32Type, f32),
        DataType::Float64 => floats!(Float64Type, f64),
        _ => array.clone(),
    }
}

fn raw<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// Lanes that are equal where the values are. Under a NULL they hold anything.
pub(crate) fn lanes(array: &ArrayRef) -> Vec<Lane> {
    let array = normalise(array);
    let narrow = |values| vec![Lane::Narrow(values)];
    match (array.data_type(), array.data_type().primitive_width()) {
        (DataType::Boolean, _) => narrow(array.as_boolean().values().iter().map(i32::from).collect()),
        (_, Some(1)) => narrow(raw::<i8>(&array).iter().map(|&value| value.into()).collect()),
        (_, Some(2)) => narrow(raw::<i16>(&array).iter().map(|&value| value.into()).collect()),
        (_, Some(4)) => narrow(raw(&array)),
        (_, Some(8)) => vec![Lane::Wide(raw(&array))],
        (_, Some(16)) => {
            // The high half is zero for every value that fits the low one, negative or not.
            let data = array.to_data();
            let halves = ScalarBuffer::<i64>::new(data.buffers()[0].clone(), 2 * data.offset(), 2 * data.len());
            let low = halves.chunks_exact(2).map(|value| value[0]);
            let high = halves.chunks_exact(2).map(|value| value[1] ^ (value[0] >> 63));
            vec![Lane::Wide(low.collect()), Lane::Wide(high.collect())]
        }
        _ => Vec::new(),
    }
}

/// Undoes [`lanes`], for a type other than NULL.
pub(crate) fn from_lanes(mut lanes: Vec<Vec<i64>>, nulls: Option<NullBuffer>, to: &DataType) -> Result<ArrayRef> {
    fn narrowed<T: ArrowNativeType>(values: &[i64], narrow: impl Fn(i64) -> T) -> Buffer {
        Buffer::from_vec(values.iter().map(|&value| narrow(value)).collect())
    }
    let low = lanes.swap_remove(0);
    let rows = low.len();
    let values = match to.primitive_width() {
        None => return Ok(Arc::new(BooleanArray::new(low.iter().map(|&value| value != 0).collect(), nulls))),
        Some(1) => narrowed(&low, |value| value as i8),
        Some(2) => narrowed(&low, |value| value as i16),
        Some(4) => narrowed(&low, |value| value as i32),
        Some(8) => Buffer::from_vec(low),
        Some(_) => match lanes.first() {
            None => narrowed(&low, i128::from),
            Some(high) => {
                let whole = |(&low, &high): (&i64, &i64)| i128::from(low) ^ (i128::from(high) << 64);
                Buffer::from_vec(low.iter().zip(high).map(whole).collect())
            }
        },
    };
    Ok(make_array(ArrayData::builder(to.clone()).len(rows).add_buffer(values).nulls(nulls).build()?))
}

/// Whether [`ordered`] takes this type.
pub(crate) fn is_ordered(of: &DataType) -> bool {
    use DataType::*;
    matches!(of, Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 | Date64 | Decimal128(..=18, _))
        || matches!(of, Timestamp(..) | Time32(_) | Time64(_) | Duration(_))
}

/// Turns a float's bits into an integer in the same order, and back.
fn flip_negative(of: &DataType) -> impl Fn(i64) -> i64 + use<> {
    let magnitude = if of == &DataType::Float32 { i32::MAX.into() } else { i64::MAX };
    move |bits| bits ^ ((bits >> 63) & magnitude)
}

/// Integers in the order of the values, from which [`from_ordered`] gets them back.
pub(crate) fn ordered(array: &ArrayRef) -> ScalarBuffer<i64> {
    let of = array.data_type();
    if let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() {
        return collect(decimals.values().iter().map(|&value| value as i64)).into();
    }
    match lanes(array).swap_remove(0) {
        Lane::Wide(values) if !of.is_floating() => values,
        lane if !of.is_floating() => with_values!(lane, array.len(), |values| collect(values).into()),
        lane => with_values!(lane, array.len(), |values| collect(values.map(flip_negative(of))).into()),
    }
}

pub(crate) fn from_ordered(mut values: Vec<i64>, nulls: Option<NullBuffer>, to: &DataType) -> Result<ArrayRef> {
    if to.is_floating() {
        values = values.into_iter().map(flip_negative(to)).collect();
    }
    from_lanes(vec![values], nulls, to)
}
