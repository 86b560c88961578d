//! Respells a workbook's sheet as CSV, with its text cells in quotes. Titles, headers and types
//! are then found by the same rules as in any CSV file.

use std::fmt::Write;
use std::io::Cursor;

use bytes::Bytes;
use calamine::{DataRef, Reader, SheetVisible, Xlsx, XlsxError};

use crate::system::Input;
use crate::{Error, Result};

/// A sheet is held in memory, once for planning and once for its task.
const MAX_SHEET_BYTES: usize = 1 << 30;

/// Excel's own limits.
pub(crate) const MAX_ROWS: u32 = 1 << 20;
pub(crate) const MAX_COLUMNS: u32 = 1 << 14;

/// Reads the sheet called `wanted`, or else the first that is not hidden.
pub(super) fn as_csv(input: &Input, wanted: Option<&str>) -> Result<Bytes> {
    let path = input.path();
    let damaged = |error: XlsxError| match error {
        XlsxError::Password => Error::invalid(format!("{path} is protected by a password")),
        error => Error::damaged(path, "an xlsx workbook", &error),
    };
    let too_large =
        || Error::invalid(format!("{path}: the sheet is larger than the limit of 1 GiB")).with_hint("save it as CSV");
    if input.size() > MAX_SHEET_BYTES as u64 {
        return Err(too_large());
    }
    let mut book = Xlsx::new(Cursor::new(input.read(0, input.size() as usize)?)).map_err(damaged)?;
    let sheet = book.sheets_metadata().iter().find(|sheet| match wanted {
        Some(name) => sheet.name.to_lowercase() == name.to_lowercase(),
        None => sheet.visible == SheetVisible::Visible,
    });
    let Some(name) = sheet.map(|sheet| sheet.name.clone()) else {
        return Err(Error::invalid(format!("{path} has no sheet named {}", wanted.unwrap_or("anything")))
            .with_hint(format!("set the option sheet to one of {}", book.sheet_names().join(", "))));
    };

    // Each row's text, and the column of its last cell.
    let mut rows: Vec<(String, u32)> = Vec::new();
    let (mut first_column, mut last_column, mut bytes) = (u32::MAX, 0, 0);
    let mut cells = book.worksheet_cells_reader(&name).map_err(damaged)?;
    while let Some(cell) = cells.next_cell().map_err(damaged)? {
        if matches!(cell.get_value(), DataRef::Empty) {
            continue;
        }
        let (row, column) = cell.get_position();
        rows.resize(rows.len().max(row.min(MAX_ROWS - 1) as usize + 1), Default::default());
        let place = rows
            .get_mut(row as usize)
            .filter(|(text, last)| column < MAX_COLUMNS && (text.is_empty() || column > *last));
        let (text, last) = place.ok_or_else(|| damaged(XlsxError::Unexpected("a cell is out of place")))?;
        bytes -= text.len();
        text.extend((std::mem::replace(last, column)..column).map(|_| ','));
        spell(cell.get_value(), text);
        bytes += text.len();
        (first_column, last_column) = (first_column.min(column), last_column.max(column));
        if bytes.max(rows.len() * last_column as usize) > MAX_SHEET_BYTES {
            return Err(too_large());
        }
    }
    let mut csv = String::with_capacity(bytes + rows.len());
    for (text, last) in rows {
        csv.push_str(text.get(first_column as usize..).unwrap_or_default());
        csv.extend((last.max(first_column)..last_column).map(|_| ',').chain(['\n']));
    }
    Ok(csv.into())
}

fn spell(value: &DataRef, out: &mut String) {
    let quoted = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
    _ = match value {
        DataRef::Empty => Ok(()),
        DataRef::Int(number) => write!(out, "{number}"),
        DataRef::Float(number) if number.abs() < 1e15 => write!(out, "{number}"),
        DataRef::Float(number) => write!(out, "{number:e}"),
        DataRef::Bool(truth) => write!(out, "{truth}"),
        DataRef::SharedString(text) => out.write_str(&quoted(text)),
        DataRef::String(text) | DataRef::DurationIso(text) => out.write_str(&quoted(text)),
        DataRef::DateTimeIso(text) => out.write_str(&text.replace([',', '"', '\n', '\r'], " ")),
        DataRef::Error(error) => write!(out, "{error}"),
        DataRef::DateTime(moment) => {
            const DAY: i64 = 86_400_000;
            let milliseconds = (moment.as_f64() * DAY as f64).round() as i64;
            let clock =
                |n: i64| format!("{:02}:{:02}:{:02}.{:03}", n / 3_600_000, n / 60_000 % 60, n / 1000 % 60, n % 1000);
            let (year, month, day, hour, minute, second, thousandths) = moment.to_ymd_hms_milli();
            match milliseconds {
                ..0 => write!(out, "-{}", clock(milliseconds.saturating_neg())),
                _ if milliseconds < DAY || moment.is_duration() => out.write_str(&clock(milliseconds)),
                _ if (hour, minute, second, thousandths) == (0, 0, 0, 0) => {
                    write!(out, "{year:04}-{month:02}-{day:02}")
                }
                _ => write!(out, "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{thousandths:03}"),
            }
        }
    };
}
