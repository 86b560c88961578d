//! Values as a cast to VARCHAR writes them.

use std::fmt::{LowerExp, Write};

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimeUnit, TimestampMicrosecondType,
};
use chrono::DateTime;
use datafusion_common::Result;

use crate::types::{INTERVAL, TIME};

/// The text of each value. A timestamp with a time zone is shown in `time_zone`.
pub fn to_text(array: &ArrayRef, time_zone: &str) -> Result<StringViewArray> {
    of(array, time_zone.parse()?)
}

pub(super) fn of(array: &ArrayRef, zone: Tz) -> Result<StringViewArray> {
    use DataType::*;
    Ok(match array.data_type() {
        Float32 => array.as_primitive::<Float32Type>().iter().map(|v| v.map(float)).collect(),
        Float64 => array.as_primitive::<Float64Type>().iter().map(|v| v.map(float)).collect(),
        Timestamp(_, label) => {
            let micros = cast(array, &Timestamp(TimeUnit::Microsecond, label.clone()))?;
            let zone = label.as_ref().map(|_| zone);
            let micros = micros.as_primitive::<TimestampMicrosecondType>();
            micros.iter().map(|micros| timestamp(micros?, zone)).collect()
        }
        Time32(_) | Time64(_) => {
            let micros = cast(array, &TIME)?;
            micros.as_primitive::<Time64MicrosecondType>().iter().map(|v| v.map(clock)).collect()
        }
        Interval(_) | Duration(_) => {
            let spans = cast(array, &INTERVAL)?;
            spans.as_primitive::<IntervalMonthDayNanoType>().iter().map(|v| v.map(interval)).collect()
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            cast(array, &BinaryView)?.as_binary_view().iter().map(|v| v.map(blob)).collect()
        }
        List(_) => {
            let list = |items: ArrayRef| {
                let items = inside(&items, zone)?;
                let items: Vec<&str> = items.iter().map(|item| item.unwrap_or("NULL")).collect();
                Ok(format!("[{}]", items.join(", ")))
            };
            array.as_list::<i32>().iter().map(|items| items.map(list).transpose()).collect::<Result<_>>()?
        }
        Map(..) => {
            let map = |entries: StructArray| {
                let (keys, values) = (inside(entries.column(0), zone)?, inside(entries.column(1), zone)?);
                let entry = |(key, value): (Option<&str>, Option<&str>)| {
                    format!("{}={}", key.unwrap_or("NULL"), value.unwrap_or("NULL"))
                };
                Ok(format!("{{{}}}", keys.iter().zip(&values).map(entry).collect::<Vec<_>>().join(", ")))
            };
            array.as_map().iter().map(|entries| entries.map(map).transpose()).collect::<Result<_>>()?
        }
        LargeList(item) | FixedSizeList(item, _) => of(&cast(array, &List(item.clone()))?, zone)?,
        Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(|column| inside(column, zone));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let entries = |row: usize| {
                let entries = fields.iter().zip(&columns).map(|(field, column)| {
                    let value = if column.is_null(row) { "NULL" } else { column.value(row) };
                    format!("'{}': {value}", field.name())
                });
                format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
            };
            (0..array.len()).map(|row| array.is_valid(row).then(|| entries(row))).collect()
        }
        _ => cast(array, &Utf8View)?.as_string_view().clone(),
    })
}

/// The parts of a list, struct or map, in quotes where they could be misread.
fn inside(array: &ArrayRef, zone: Tz) -> Result<StringViewArray> {
    let texts = of(array, zone)?;
    if array.data_type().is_nested() {
        return Ok(texts);
    }
    let quoted = |text: &str| {
        let is_plain = !text.is_empty()
            && text.trim() == text
            && !text.eq_ignore_ascii_case("null")
            && !text.contains(|c| "[]{}(),:='\"".contains(c));
        if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")) }
    };
    Ok(texts.iter().map(|text| text.map(quoted)).collect())
}

/// The shortest digits that read back as the same value.
fn float<F: LowerExp + std::fmt::Display>(value: F) -> String {
    let scientific = format!("{value:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.to_lowercase();
    };
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..16 => {
            let plain = value.to_string();
            if plain.contains('.') { plain } else { plain + ".0" }
        }
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

fn timestamp(micros: i64, zone: Option<Tz>) -> Option<String> {
    const SECONDS: &str = "%Y-%m-%d %H:%M:%S";
    let utc = DateTime::from_timestamp_micros(micros)?;
    let fraction = fraction(micros.rem_euclid(1_000_000).unsigned_abs());
    let Some(zone) = zone else {
        return Some(format!("{}{fraction}", utc.format(SECONDS)));
    };
    let local = utc.with_timezone(&zone);
    let offset = local.format("%:z").to_string();
    Some(format!("{}{fraction}{}", local.format(SECONDS), offset.strip_suffix(":00").unwrap_or(&offset)))
}

fn fraction(micros: u64) -> String {
    format!(".{micros:06}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

fn clock(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let (seconds, rest) = (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    format!("{sign}{:02}:{:02}:{:02}{}", seconds / 3600, seconds / 60 % 60, seconds % 60, fraction(rest))
}

fn interval(span: IntervalMonthDayNano) -> String {
    let counts = [(span.months / 12, "year"), (span.months % 12, "month"), (span.days, "day")];
    let mut parts: Vec<String> = (counts.iter().filter(|(count, _)| *count != 0))
        .map(|(count, unit)| format!("{count} {unit}{}", if count.unsigned_abs() == 1 { "" } else { "s" }))
        .collect();
    if span.nanoseconds != 0 || parts.is_empty() {
        parts.push(clock(span.nanoseconds / 1000));
    }
    parts.join(" ")
}

fn blob(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, &byte| {
        match byte {
            b' '..=b'~' if !b"\\'\"".contains(&byte) => text.push(byte.into()),
            _ => _ = write!(text, "\\x{byte:02X}"),
        }
        text
    })
}
