//! Parquet's own interval has no sign and nothing finer than a millisecond. mapfold stores one as
//! 16 bytes instead (months, days and nanoseconds, little-endian) in a field that says so.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, IntervalMonthDayNanoArray};
use arrow::datatypes::{IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow_schema::{DataType, FieldRef, IntervalUnit};

const KEY: &str = "mapfold.type";
const MARK: &str = "interval.1";
const WIDTH: i32 = 16;
const STORED: DataType = DataType::FixedSizeBinary(WIDTH);
const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

pub(crate) fn stored_field(field: &FieldRef) -> FieldRef {
    if *field.data_type() != INTERVAL {
        return field.clone();
    }
    let mark = HashMap::from([(KEY.to_owned(), MARK.to_owned())]);
    Arc::new(field.as_ref().clone().with_data_type(STORED).with_metadata(mark))
}

pub(super) fn restored_field(field: &FieldRef) -> FieldRef {
    match field.metadata().get(KEY) {
        Some(mark) if mark == MARK && *field.data_type() == STORED => {
            Arc::new(field.as_ref().clone().with_data_type(INTERVAL))
        }
        _ => field.clone(),
    }
}

pub(crate) fn store(column: &ArrayRef) -> ArrayRef {
    let Some(intervals) = column.as_primitive_opt::<IntervalMonthDayNanoType>() else { return column.clone() };
    Arc::new(FixedSizeBinaryArray::new(WIDTH, intervals.values().inner().clone(), intervals.nulls().cloned()))
}

/// `None` unless stored intervals are wanted as intervals.
pub(crate) fn restore(column: &ArrayRef, wanted: &DataType) -> Option<ArrayRef> {
    if (column.data_type(), wanted) != (&STORED, &INTERVAL) {
        return None;
    }
    let interval = |bytes: &[u8]| {
        let bits = u128::from_le_bytes(bytes.try_into().ok()?);
        Some(IntervalMonthDayNano::new(bits as i32, (bits >> 32) as i32, (bits >> 64) as i64))
    };
    Some(Arc::new(
        column.as_fixed_size_binary().iter().map(|bytes| interval(bytes?)).collect::<IntervalMonthDayNanoArray>(),
    ))
}
