//! Turns cells of text into typed columns. A cell that its column cannot hold whole is refused.

mod evidence;
mod moments;
mod numbers;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::*;
use chrono::{DateTime, NaiveTime, Timelike, Utc};
use serde::{Deserialize, Serialize};

pub(crate) use evidence::{Conventions, DECIMAL_HINT, Evidence};
pub(crate) use moments::Dates;

/// How one column of one file spells its values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spelling {
    pub decimal_comma: bool,
    pub dates: Dates,
    /// The type is a guess from a sample, so `007` is not taken for 7. A declared type takes it.
    pub inferred: bool,
}

pub(crate) trait Cells {
    fn rows(&self) -> usize;

    /// A cell that has not been cleaned up: the bytes from its start on, and how many of them are its own.
    fn stored(&self, row: usize) -> (&[u8], usize);

    /// A cell without quotes or padding. `None` is NULL.
    fn value(&self, row: usize) -> Option<&str>;
}

/// What stands for NULL in a column that is not text.
fn is_missing(value: &str) -> bool {
    ["", "NA", "N/A", "#N/A", "NULL", "None", "\\N"].iter().any(|word| word.eq_ignore_ascii_case(value))
}

fn boolean(value: &str) -> Option<bool> {
    [false, true].into_iter().find(|&truth| value.eq_ignore_ascii_case(if truth { "true" } else { "false" }))
}

/// Whether [`parse`] reads this type. Others are read as text, and cast.
pub(crate) fn is_parsed(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_integer()
        || matches!(data_type, Boolean | Float32 | Float64 | Decimal128(..) | Date32 | Time64(_) | Timestamp(..))
}

/// Fails with the first row that does not fit.
pub(crate) fn parse(cells: &impl Cells, data_type: &DataType, spelling: &Spelling) -> Result<ArrayRef, usize> {
    let column = Column { cells, data_type, spelling };
    let point = if spelling.decimal_comma { b',' } else { b'.' };
    let float = |value: &str| numbers::float(&spelling.number(value)?, spelling.inferred);
    match data_type {
        DataType::Int8 => column.integers::<Int8Type>(),
        DataType::Int16 => column.integers::<Int16Type>(),
        DataType::Int32 => column.integers::<Int32Type>(),
        DataType::Int64 => column.integers::<Int64Type>(),
        DataType::UInt8 => column.integers::<UInt8Type>(),
        DataType::UInt16 => column.integers::<UInt16Type>(),
        DataType::UInt32 => column.integers::<UInt32Type>(),
        DataType::UInt64 => column.slowly::<UInt64Type>(&|value| spelling.number(value)?.parse().ok()),
        DataType::Float32 => column.slowly::<Float32Type>(&|value| spelling.number(value)?.parse().ok()),
        DataType::Float64 => {
            column.read::<Float64Type>(|text, length| numbers::quick_float(text, length, point), &float)
        }
        DataType::Decimal128(precision, scale) => column.slowly::<Decimal128Type>(&|value| {
            parse_decimal::<Decimal128Type>(&spelling.number(value)?, *precision, *scale).ok()
        }),
        DataType::Date32 => {
            let is_iso = !matches!(spelling.dates, Dates::Pattern(_));
            column.read::<Date32Type>(
                |text, length| {
                    moments::iso_date(text).filter(|_| is_iso && length == 10).map(|date| date.to_epoch_days())
                },
                &|value| {
                    let moment = moments::moment(value, &spelling.dates)?;
                    moment.time.is_none_or(|time| time == NaiveTime::MIN).then(|| moment.date.to_epoch_days())
                },
            )
        }
        DataType::Time64(TimeUnit::Nanosecond) => column.slowly::<Time64NanosecondType>(&nanoseconds_of_day),
        DataType::Time64(_) => column.slowly::<Time64MicrosecondType>(&|value| Some(nanoseconds_of_day(value)? / 1000)),
        DataType::Timestamp(TimeUnit::Second, _) => column.timestamps::<TimestampSecondType>(|at| Some(at.timestamp())),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            column.timestamps::<TimestampMillisecondType>(|at| Some(at.timestamp_millis()))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            column.timestamps::<TimestampMicrosecondType>(|at| Some(at.timestamp_micros()))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            column.timestamps::<TimestampNanosecondType>(|at| at.timestamp_nanos_opt())
        }
        DataType::Boolean => column.booleans(),
        other => unreachable!("{other} is not parsed from cells"),
    }
}

fn nanoseconds_of_day(value: &str) -> Option<i64> {
    let (time, "") = moments::time(value)? else { return None };
    Some(i64::from(time.num_seconds_from_midnight()) * 1_000_000_000 + i64::from(time.nanosecond()))
}

impl Spelling {
    fn number<'a>(&self, value: &'a str) -> Option<std::borrow::Cow<'a, str>> {
        numbers::standard(value, self.decimal_comma).filter(|_| !(self.inferred && numbers::is_code(value)))
    }
}

struct Column<'a, C> {
    cells: &'a C,
    data_type: &'a DataType,
    spelling: &'a Spelling,
}

impl<C: Cells> Column<'_, C> {
    /// Tries `quick` on each cell as it is stored, and `careful` on those that it leaves.
    #[inline(never)]
    fn read<T: ArrowPrimitiveType>(
        &self,
        quick: impl Fn(&[u8], usize) -> Option<T::Native>,
        careful: &dyn Fn(&str) -> Option<T::Native>,
    ) -> Result<ArrayRef, usize> {
        let mut values = vec![T::Native::default(); self.cells.rows()];
        let mut nulls = NullBufferBuilder::new(values.len());
        for (row, slot) in values.iter_mut().enumerate() {
            let (text, length) = self.cells.stored(row);
            if let Some(value) = quick(text, length) {
                *slot = value;
            } else if let Some(value) = self.present(row) {
                *slot = careful(value).ok_or(row)?;
            } else {
                nulls.append_n_non_nulls(row - nulls.len());
                nulls.append_null();
            }
        }
        nulls.append_n_non_nulls(values.len() - nulls.len());
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(self.data_type.clone())))
    }

    #[inline(never)]
    fn present(&self, row: usize) -> Option<&str> {
        self.cells.value(row).filter(|value| !is_missing(value))
    }

    fn slowly<T: ArrowPrimitiveType>(&self, careful: &dyn Fn(&str) -> Option<T::Native>) -> Result<ArrayRef, usize> {
        self.read::<T>(|_, _| None, careful)
    }

    fn integers<T: ArrowPrimitiveType<Native: TryFrom<i64>>>(&self) -> Result<ArrayRef, usize> {
        self.read::<T>(|text, length| numbers::quick_integer(text, length)?.try_into().ok(), &|value| {
            numbers::integer(&self.spelling.number(value)?)?.try_into().ok()
        })
    }

    fn timestamps<T: ArrowTimestampType>(&self, count: fn(DateTime<Utc>) -> Option<i64>) -> Result<ArrayRef, usize> {
        let zone = if let DataType::Timestamp(_, Some(zone)) = self.data_type { zone.parse().ok() } else { None };
        let takes_offsets = !self.spelling.inferred || zone.is_some();
        self.slowly::<T>(&|value| {
            let moment =
                moments::moment(value, &self.spelling.dates).filter(|m| takes_offsets || m.offset.is_none())?;
            count(moment.utc(zone)?.and_utc())
        })
    }

    fn booleans(&self) -> Result<ArrayRef, usize> {
        let declared = |value: &str| match value.to_ascii_lowercase().as_str() {
            _ if self.spelling.inferred => None,
            "1" | "t" | "y" | "yes" => Some(true),
            "0" | "f" | "n" | "no" => Some(false),
            _ => None,
        };
        let read =
            |row| self.present(row).map(|value| boolean(value).or_else(|| declared(value)).ok_or(row)).transpose();
        Ok(Arc::new((0..self.cells.rows()).map(read).collect::<Result<BooleanArray, usize>>()?))
    }
}

/// A type's name in SQL, for messages.
pub(crate) fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int8 => "TINYINT".into(),
        DataType::Int16 => "SMALLINT".into(),
        DataType::Int32 => "INTEGER".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float32 => "FLOAT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision},{scale})"),
        DataType::Date32 => "DATE".into(),
        DataType::Time64(_) => "TIME".into(),
        DataType::Timestamp(..) => "TIMESTAMP".into(),
        DataType::Utf8View => "VARCHAR".into(),
        other => other.to_string(),
    }
}
