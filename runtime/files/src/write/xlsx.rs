//! Encodes rows as a workbook of one sheet. Text is never a formula, and a value that a cell's
//! number cannot hold is written as text.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{Array, AsArray, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Schema, TimeUnit};
use arrow::util::display::ArrayFormatter;
use rust_xlsxwriter::{Format, Workbook};

use super::sink::Sink;
use super::{Failure, TEXT_FORMAT};
use crate::formats::xlsx::{MAX_COLUMNS, MAX_ROWS};

/// Excel keeps this many digits of a number.
const MAX_DIGITS: usize = 15;

/// Excel's numbers for 1970-01-01, and for its dates from 1900-03-01 to the end of 9999.
const UNIX_EPOCH: f64 = 25_569.0;
const DATES: std::ops::Range<f64> = 61.0..2_958_466.0;
const MICROSECONDS_A_DAY: f64 = 86_400e6;

pub(super) struct XlsxEncoder {
    book: Workbook,
    rows: u32,
}

/// The library keeps rows in a temporary file, and panics if it cannot.
fn with_temporary_file<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(format!("{} is full or cannot be written to", std::env::temp_dir().display()).into()))
}

impl XlsxEncoder {
    pub fn new(schema: &Schema, sheet_name: Option<String>) -> Result<Self, Failure> {
        if schema.fields().len() > MAX_COLUMNS as usize {
            return Err(format!("a sheet holds at most {MAX_COLUMNS} columns").into());
        }
        with_temporary_file(|| {
            let mut book = Workbook::new();
            let sheet = book.add_worksheet_with_constant_memory();
            if let Some(name) = sheet_name {
                sheet.set_name(name)?;
            }
            for (column, field) in (0..).zip(schema.fields()) {
                // A date in too narrow a column shows as ####.
                let least = if matches!(field.data_type(), DataType::Timestamp(..)) { 20 } else { 12 };
                sheet.set_column_width(column, (field.name().chars().count() + 2).clamp(least, 60) as f64)?;
                sheet.write_string_with_format(0, column, field.name(), &Format::new().set_bold())?;
            }
            sheet.set_freeze_panes(1, 0)?;
            Ok(Self { book, rows: 1 })
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        if self.rows as usize + batch.num_rows() > MAX_ROWS as usize {
            return Err(format!("a sheet holds at most {MAX_ROWS} rows, its header included").into());
        }
        let mut columns = Vec::new();
        for array in batch.columns() {
            columns.push((
                array,
                array.logical_nulls(),
                ArrayFormatter::try_new(array, &TEXT_FORMAT)?,
                numbers(array)?,
            ));
        }
        let sheet = self.book.worksheet_from_index(0)?;
        with_temporary_file(|| {
            for (index, row) in (self.rows..).take(batch.num_rows()).enumerate() {
                for (column, (array, nulls, formatter, numbers)) in (0..).zip(&columns) {
                    if nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
                        continue;
                    }
                    let text = formatter.value(index).try_to_string()?;
                    let is_exact = |number: f64| match array.data_type() {
                        floating if floating.is_floating() => number.is_finite(),
                        DataType::Time64(_) => true,
                        temporal if temporal.is_temporal() => DATES.contains(&number),
                        _ => {
                            let digits = if text.contains('.') { text.trim_end_matches('0') } else { &text };
                            digits.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
                                <= MAX_DIGITS
                        }
                    };
                    match (numbers, array.as_boolean_opt()) {
                        (Some((values, format)), _) if is_exact(values.value(index)) => {
                            sheet.write_number_with_format(row, column, values.value(index), format)?
                        }
                        (_, Some(truths)) => sheet.write_boolean(row, column, truths.value(index))?,
                        _ => sheet.write_string(row, column, text)?,
                    };
                }
            }
            Ok(())
        })?;
        self.rows += batch.num_rows() as u32;
        Ok(())
    }

    pub fn finish(mut self, sink: &mut Sink) -> Result<(), Failure> {
        // The library would also panic on a failed write to the target, so that comes after.
        let packed = with_temporary_file(|| Ok(self.book.save_to_buffer()?))?;
        Ok(std::io::Write::write_all(sink, &packed)?)
    }
}

/// A column's values as Excel's numbers, and how to show them. `None` if it has no such form.
fn numbers(array: &dyn Array) -> Result<Option<(Float64Array, Format)>, Failure> {
    let through = |types: &[DataType]| -> Result<Float64Array, Failure> {
        let mut steps = types.iter().chain([&DataType::Float64]);
        Ok(steps
            .try_fold(array.slice(0, array.len()), |array, to| cast(&array, to))?
            .as_primitive::<Float64Type>()
            .clone())
    };
    let days =
        |of: DataType, epoch: f64| through(&[of, DataType::Int64]).map(|n| n.unary(|n| n / MICROSECONDS_A_DAY + epoch));
    let moments = DataType::Timestamp(TimeUnit::Microsecond, None);
    let (values, pattern) = match array.data_type() {
        DataType::Date32 => (through(&[DataType::Int32])?.unary(|days| days + UNIX_EPOCH), "yyyy-mm-dd"),
        DataType::Timestamp(_, None) => (days(moments, UNIX_EPOCH)?, "yyyy-mm-dd hh:mm:ss"),
        DataType::Time64(_) => (days(DataType::Time64(TimeUnit::Microsecond), 0.0)?, "hh:mm:ss"),
        whole if whole.is_integer() => (through(&[])?, "0"),
        // By way of text, 0.1 stays 0.1.
        DataType::Float32 | DataType::Decimal128(..) => (through(&[DataType::Utf8])?, "General"),
        DataType::Float64 => (through(&[])?, "General"),
        _ => return Ok(None),
    };
    Ok(Some((values, Format::new().set_num_format(pattern))))
}
