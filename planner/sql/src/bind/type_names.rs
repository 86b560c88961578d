//! The types that a statement can name.

use arrow::datatypes::{DataType, Field, TimeUnit};
use mapfold_functions::types::{HUGEINT, INTERVAL, MAX_DIGITS, TIME, TIMESTAMP};
use sqlparser::ast::{self, ArrayElemTypeDef, ExactNumberInfo, TimezoneInfo};

use super::Binder;
use crate::error::{Result, SqlError};

/// Arrow's files refuse types that are much deeper.
const MAX_LIST_DEPTH: usize = 32;

const NAMES: [&str; 15] = [
    "BOOLEAN",
    "TINYINT",
    "SMALLINT",
    "INTEGER",
    "BIGINT",
    "HUGEINT",
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
    "VARCHAR",
    "BLOB",
    "DATE",
    "TIME",
    "TIMESTAMP",
    "INTERVAL",
];

impl Binder<'_> {
    pub(super) fn data_type(&self, written: &ast::DataType) -> Result<DataType> {
        use ast::DataType::*;
        let unknown = || SqlError::new(format!("there is no type {written}")).suggest(&written.to_string(), NAMES);
        Ok(match written {
            Bool | Boolean => DataType::Boolean,
            TinyInt(_) => DataType::Int8,
            SmallInt(_) | Int2(_) | Int16 => DataType::Int16,
            Int(_) | Integer(_) | Int4(_) | Int32 | Signed => DataType::Int32,
            BigInt(_) | Int8(_) | Int64 => DataType::Int64,
            HugeInt | Int128 => HUGEINT,
            UTinyInt | UInt8 | TinyIntUnsigned(_) => DataType::UInt8,
            USmallInt | UInt16 | SmallIntUnsigned(_) => DataType::UInt16,
            UInt32 | IntUnsigned(_) | IntegerUnsigned(_) => DataType::UInt32,
            UBigInt | UInt64 | BigIntUnsigned(_) => DataType::UInt64,
            Real | Float4 | Float32 | Float(ExactNumberInfo::None | ExactNumberInfo::Precision(..=24)) => {
                DataType::Float32
            }
            Double(ExactNumberInfo::None)
            | DoublePrecision
            | Float8
            | Float64
            | Float(ExactNumberInfo::Precision(_)) => DataType::Float64,
            Decimal(size) | Numeric(size) | Dec(size) => decimal(size)?,
            Varchar(_) | Nvarchar(_) | Char(_) | Character(_) | CharVarying(_) | CharacterVarying(_) | Text
            | String(_) => DataType::Utf8View,
            Blob(_) | Bytea | Binary(_) | Varbinary(_) => DataType::BinaryView,
            Date => DataType::Date32,
            Time(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => TIME,
            Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => self.zoned_type(),
            Timestamp(digits, _) | Datetime(digits) | TimestampNtz(digits) => match digits {
                Some(0) => DataType::Timestamp(TimeUnit::Second, None),
                Some(1..=3) => DataType::Timestamp(TimeUnit::Millisecond, None),
                Some(7..) => DataType::Timestamp(TimeUnit::Nanosecond, None),
                _ => TIMESTAMP,
            },
            Interval { fields: None, precision: None } => INTERVAL,
            Array(ArrayElemTypeDef::SquareBracket(item, None) | ArrayElemTypeDef::AngleBracket(item)) => {
                let inner = std::iter::successors(Some(item), |item| match &***item {
                    Array(ArrayElemTypeDef::SquareBracket(item, _)) => Some(item),
                    _ => None,
                });
                if inner.count() > MAX_LIST_DEPTH {
                    return Err(SqlError::new(format!(
                        "the type is nested too deeply: the limit is {MAX_LIST_DEPTH} levels"
                    )));
                }
                DataType::new_list(self.data_type(item)?, true)
            }
            // The parser hands over what is in a struct's brackets as bare words.
            Custom(name, words) if name.to_string().eq_ignore_ascii_case("struct") && !words.is_empty() => {
                let field = |pair: &[std::string::String]| {
                    let written = crate::parse::data_type(pair.get(1).ok_or_else(unknown)?)?;
                    Ok(Field::new(pair[0].trim_matches('"'), self.data_type(&written)?, true))
                };
                DataType::Struct(words.chunks(2).map(field).collect::<Result<_>>()?)
            }
            Custom(name, sizes) if sizes.is_empty() => match name.to_string().to_lowercase().as_str() {
                "int1" => DataType::Int8,
                "short" => DataType::Int16,
                "long" => DataType::Int64,
                "uinteger" => DataType::UInt32,
                "timestamp_s" => DataType::Timestamp(TimeUnit::Second, None),
                "timestamp_ms" => DataType::Timestamp(TimeUnit::Millisecond, None),
                "timestamp_ns" => DataType::Timestamp(TimeUnit::Nanosecond, None),
                _ => return Err(unknown()),
            },
            _ => return Err(SqlError::unsupported(format!("the type {written}"))),
        })
    }
}

fn decimal(size: &ExactNumberInfo) -> Result<DataType> {
    let (digits, scale) = match *size {
        ExactNumberInfo::None => (18, 3),
        ExactNumberInfo::Precision(digits) => (digits, 0),
        ExactNumberInfo::PrecisionAndScale(digits, scale) => (digits, scale),
    };
    if !(1..=MAX_DIGITS.into()).contains(&digits) || !(0..=digits as i64).contains(&scale) {
        return Err(SqlError::new(format!(
            "a DECIMAL has 1 to {MAX_DIGITS} digits, and at most that many after the point"
        )));
    }
    Ok(DataType::Decimal128(digits as u8, scale as i8))
}
