//! Rows as a program's lines, and its lines as rows.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryViewBuilder};
use arrow::datatypes::DataType;
use arrow::util::display::ArrayFormatter;
use mapfold_files::TEXT_FORMAT;

use crate::batch::conform;
use crate::{Batch, Result};

/// Each row's binary columns, end to end.
pub(super) fn of_bytes(batch: &Batch) -> Result<Vec<u8>> {
    let columns = batch.columns.iter().map(|column| conform(column, &DataType::BinaryView));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let columns: Vec<_> = columns.iter().map(AsArray::as_binary_view).collect();
    let mut lines = Vec::with_capacity(batch.bytes());
    for row in 0..batch.rows {
        columns.iter().for_each(|column| lines.extend_from_slice(column.value(row)));
        lines.push(b'\n');
    }
    Ok(lines)
}

/// Tabs between the fields, `\N` for NULL, and a backslash for what would end a field or a line.
pub(super) fn of_table(batch: &Batch) -> Result<Vec<u8>> {
    let mut columns = Vec::new();
    for column in &batch.columns {
        columns.push((column.logical_nulls(), ArrayFormatter::try_new(column, &TEXT_FORMAT)?));
    }
    let (mut lines, mut value) = (Vec::with_capacity(batch.bytes()), String::new());
    for row in 0..batch.rows {
        for (nulls, formatter) in &columns {
            value.clear();
            match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                true => lines.extend_from_slice(b"\\N"),
                false => formatter.value(row).write(&mut value)?,
            }
            for byte in value.bytes() {
                match byte {
                    b'\t' | b'\n' | b'\r' | b'\\' => lines.extend(byte.escape_ascii()),
                    _ => lines.push(byte),
                }
            }
            lines.push(b'\t');
        }
        lines.pop();
        lines.push(b'\n');
    }
    Ok(lines)
}

/// Two runs of whole lines of about equal size, unless there is only one line.
pub(super) fn halves(lines: &[u8]) -> Option<(&[u8], &[u8])> {
    let (inner, middle) = (&lines[..lines.len() - 1], (lines.len() - 1) / 2);
    let after = memchr::memchr(b'\n', &inner[middle..]).map(|at| middle + at);
    after.or_else(|| memchr::memrchr(b'\n', inner)).map(|at| lines.split_at(at + 1))
}

/// Up to `most` of the whole lines at the start of `output`, and the bytes that they take.
pub(super) fn rows(output: &[u8], most: usize) -> (Batch, usize) {
    let (mut keys, mut rests, mut start) = (BinaryViewBuilder::new(), BinaryViewBuilder::new(), 0);
    for end in memchr::memchr_iter(b'\n', output).take(most) {
        let line = &output[std::mem::replace(&mut start, end + 1)..end];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let (key, rest) = line.split_at(memchr::memchr(b'\t', line).unwrap_or(line.len()));
        keys.append_value(key);
        rests.append_value(rest);
    }
    let keys = keys.finish();
    (Batch { rows: keys.len(), columns: vec![Arc::new(keys), Arc::new(rests.finish())] }, start)
}
