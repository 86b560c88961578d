//! SQL's names for Arrow's types, and the type in which two values meet.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};

pub const MAX_DIGITS: u8 = 38;
/// Holds any sum of 64-bit integers.
pub const HUGEINT: DataType = DataType::Decimal128(MAX_DIGITS, 0);
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The name of a type as a statement would spell it.
pub fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match data_type {
        Null => "NULL",
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INTEGER",
        Int64 => "BIGINT",
        UInt8 => "UTINYINT",
        UInt16 => "USMALLINT",
        UInt32 => "UINTEGER",
        UInt64 => "UBIGINT",
        Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        Timestamp(TimeUnit::Nanosecond, None) => "TIMESTAMP_NS",
        Timestamp(_, None) => "TIMESTAMP",
        Interval(_) | Duration(_) => "INTERVAL",
        Utf8 | LargeUtf8 | Utf8View => "VARCHAR",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BLOB",
        Decimal128(digits, scale) | Decimal256(digits, scale) => {
            return format!("DECIMAL({digits},{scale})");
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            return format!("{}[]", type_name(item.data_type()));
        }
        Struct(fields) => {
            let field = |f: &Arc<Field>| format!("{} {}", f.name(), type_name(f.data_type()));
            return format!("STRUCT({})", fields.iter().map(field).collect::<Vec<_>>().join(", "));
        }
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                let [key, value] = [0, 1].map(|i| type_name(pair[i].data_type()));
                return format!("MAP({key}, {value})");
            }
            _ => "MAP",
        },
        Dictionary(_, values) => return type_name(values),
        other => return other.to_string(),
    };
    name.to_owned()
}

/// The digits and scale that hold every value of an integer or decimal type.
pub fn exact_digits(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType::*;
    Some(match data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal128(digits, scale) => (*digits, *scale),
        _ => return None,
    })
}

/// A decimal type with `whole` digits before the point, as far as they fit.
pub fn decimal(whole: i32, scale: i8) -> DataType {
    let digits = (whole + i32::from(scale)).clamp(1, MAX_DIGITS.into());
    DataType::Decimal128(digits as u8, scale)
}

pub fn whole_digits((digits, scale): (u8, i8)) -> i32 {
    i32::from(digits) - i32::from(scale)
}

/// The type of a list's elements.
pub fn element_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

/// The narrowest type that both convert to without being asked.
pub fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    if a == b {
        return Some(a.clone());
    }
    ordered_common_type(a, b).or_else(|| ordered_common_type(b, a))
}

fn ordered_common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        (Null, _) => b.clone(),
        (Boolean, _) if b.is_numeric() => b.clone(),
        (Float64 | Decimal256(..), _) if b.is_numeric() => Float64,
        (Float32, _) if exact_digits(b).is_some() => Float32,
        _ if a.is_integer() && b.is_integer() => common_integer(a, b),
        (Decimal128(..), _) => {
            let (a, b) = (exact_digits(a)?, exact_digits(b)?);
            decimal(whole_digits(a).max(whole_digits(b)), a.1.max(b.1))
        }
        (Date32, Timestamp(..)) => b.clone(),
        (Timestamp(a_unit, a_zone), Timestamp(b_unit, b_zone)) => {
            Timestamp(*a_unit.max(b_unit), a_zone.clone().or(b_zone.clone()))
        }
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => TIME,
        (Interval(_) | Duration(_), Interval(_) | Duration(_)) => INTERVAL,
        _ if a.is_string() && b.is_string() => Utf8View,
        _ if a.is_binary() && b.is_binary() => BinaryView,
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let field = |(a, b): (&Arc<Field>, &Arc<Field>)| {
                let same = a.name().eq_ignore_ascii_case(b.name());
                let data_type = common_type(a.data_type(), b.data_type()).filter(|_| same)?;
                Some(Field::new(a.name(), data_type, true))
            };
            Struct(a.iter().zip(b).map(field).collect::<Option<_>>()?)
        }
        _ => DataType::new_list(common_type(element_type(a)?, element_type(b)?)?, true),
    })
}

fn common_integer(a: &DataType, b: &DataType) -> DataType {
    let signed = a.is_signed_integer() || b.is_signed_integer();
    let bytes = |t: &DataType| {
        let width = t.primitive_width().unwrap_or_default();
        if signed && t.is_unsigned_integer() { width * 2 } else { width }
    };
    match (signed, bytes(a).max(bytes(b))) {
        (true, 2) => DataType::Int16,
        (true, 4) => DataType::Int32,
        (true, 8) => DataType::Int64,
        (false, 2) => DataType::UInt16,
        (false, 4) => DataType::UInt32,
        (false, 8) => DataType::UInt64,
        _ => HUGEINT,
    }
}
