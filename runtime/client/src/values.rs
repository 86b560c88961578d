//! Rust's values as SQL's, and back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Date32Array, NullArray, PrimitiveArray, RecordBatch,
    StringArray, Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use arrow::temporal_conversions::time_to_time64us;
use arrow::util::display::array_value_to_string;
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};

use crate::{Error, Result};

/// What can be bound to a parameter. Give a decimal as text, which takes the type of its place.
pub trait ToValue {
    /// An array of one element.
    fn to_array(&self) -> ArrayRef;
}

/// What a column can be read as. Anything can be a `String`, and only an `Option` can be NULL.
pub trait FromValue: Sized {
    /// Reads a value that is not NULL. Nothing means that it cannot be this type.
    fn read(column: &dyn Array, row: usize) -> Option<Self>;

    fn null() -> Option<Self> {
        None
    }
}

/// A column's name, or its place from 0.
pub trait Column: std::fmt::Display {
    fn place(&self, schema: &Schema) -> Option<usize>;
}

pub struct Row {
    pub(crate) batch: Arc<RecordBatch>,
    pub(crate) index: usize,
}

impl Row {
    pub fn get<T: FromValue>(&self, column: impl Column) -> Result<T> {
        let place = column.place(self.batch.schema_ref());
        let values = self.batch.column(place.ok_or_else(|| Error::new(format!("the result has no column {column}")))?);
        if values.is_null(self.index) {
            return T::null()
                .ok_or_else(|| Error::new(format!("the column {column} is NULL")).with_hint("read it as an Option"));
        }
        T::read(values, self.index).ok_or_else(|| {
            let (found, wanted) = (values.data_type(), std::any::type_name::<T>());
            Error::new(format!("the column {column} has a value of type {found} that cannot be read as {wanted}"))
        })
    }
}

impl Column for usize {
    fn place(&self, schema: &Schema) -> Option<usize> {
        (*self < schema.fields().len()).then_some(*self)
    }
}

impl Column for &str {
    fn place(&self, schema: &Schema) -> Option<usize> {
        schema.fields().iter().position(|field| field.name().eq_ignore_ascii_case(self))
    }
}

/// The value as an array of type `T`, if its own type `is_akin` and it fits.
fn converted<T: ArrowPrimitiveType>(column: &dyn Array, row: usize, is_akin: bool) -> Option<PrimitiveArray<T>> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let value = is_akin.then(|| cast_with_options(&column.slice(row, 1), &T::DATA_TYPE, &strict).ok())??;
    Some(value.as_primitive().clone())
}

fn is_whole(of: &DataType) -> bool {
    of.is_integer() || matches!(of, DataType::Decimal128(_, 0))
}

macro_rules! numbers {
    ($is_akin:path: $($native:ty = $arrow:ty),*) => {$(
        impl ToValue for $native {
            fn to_array(&self) -> ArrayRef {
                Arc::new(PrimitiveArray::<$arrow>::from_value(*self, 1))
            }
        }

        impl FromValue for $native {
            fn read(column: &dyn Array, row: usize) -> Option<Self> {
                match column.as_primitive_opt::<$arrow>() {
                    Some(same) => Some(same.value(row)),
                    None => Some(converted::<$arrow>(column, row, $is_akin(column.data_type()))?.value(0)),
                }
            }
        }
    )*};
}

numbers!(is_whole: i8 = Int8Type, i16 = Int16Type, i32 = Int32Type, i64 = Int64Type);
numbers!(is_whole: u16 = UInt16Type, u32 = UInt32Type, u64 = UInt64Type);
numbers!(DataType::is_numeric: f32 = Float32Type, f64 = Float64Type);

macro_rules! to_value {
    ($($native:ty => |$value:ident| $array:expr;)*) => {$(
        impl ToValue for $native {
            fn to_array(&self) -> ArrayRef {
                let $value = self;
                Arc::new($array)
            }
        }
    )*};
}

to_value! {
    bool => |value| BooleanArray::from(vec![*value]);
    &str => |value| StringArray::from(vec![*value]);
    String => |value| StringArray::from(vec![value.as_str()]);
    &[u8] => |value| BinaryArray::from_vec(vec![value]);
    Vec<u8> => |value| BinaryArray::from_vec(vec![value]);
    NaiveDate => |value| Date32Array::from_value(Date32Type::from_naive_date(*value), 1);
    NaiveTime => |value| Time64MicrosecondArray::from_value(time_to_time64us(*value), 1);
    NaiveDateTime => |value| TimestampMicrosecondArray::from_value(value.and_utc().timestamp_micros(), 1);
    DateTime<Utc> => |value| TimestampMicrosecondArray::from_value(value.timestamp_micros(), 1).with_timezone("UTC");
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_array(&self) -> ArrayRef {
        self.as_ref().map_or_else(|| Arc::new(NullArray::new(1)) as ArrayRef, T::to_array)
    }
}

macro_rules! from_value {
    ($($native:ty => |$column:ident, $row:ident| $value:expr;)*) => {$(
        impl FromValue for $native {
            fn read($column: &dyn Array, $row: usize) -> Option<Self> {
                $value
            }
        }
    )*};
}

/// For an instant this is the time in UTC.
fn moment(column: &dyn Array, row: usize, is_instant: bool) -> Option<NaiveDateTime> {
    let DataType::Timestamp(unit, zone) = column.data_type() else { return None };
    let count = converted::<Int64Type>(column, row, zone.is_some() == is_instant)?.value(0);
    let moment = match unit {
        TimeUnit::Second => DateTime::from_timestamp(count, 0)?,
        TimeUnit::Millisecond => DateTime::from_timestamp_millis(count)?,
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(count)?,
        TimeUnit::Nanosecond => DateTime::from_timestamp_nanos(count),
    };
    Some(moment.naive_utc())
}

from_value! {
    bool => |column, row| Some(column.as_boolean_opt()?.value(row));
    Vec<u8> => |column, row| Some(column.as_binary_opt::<i32>()?.value(row).to_vec());
    NaiveDate => |column, row| column.as_primitive_opt::<Date32Type>()?.value_as_date(row);
    NaiveTime => |column, row| column.as_primitive_opt::<Time64MicrosecondType>()?.value_as_time(row);
    NaiveDateTime => |column, row| moment(column, row, false);
    DateTime<Utc> => |column, row| Some(moment(column, row, true)?.and_utc());
    String => |column, row| match column.as_string_opt::<i32>() {
        Some(texts) => Some(texts.value(row).to_owned()),
        None => array_value_to_string(column, row).ok(),
    };
}

impl<T: FromValue> FromValue for Option<T> {
    fn read(column: &dyn Array, row: usize) -> Option<Self> {
        T::read(column, row).map(Some)
    }

    fn null() -> Option<Self> {
        Some(None)
    }
}
