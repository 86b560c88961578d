//! Encodes rows as CSV that reads back as it was: NULL is an empty field, empty text is `""`.

use std::io::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::util::display::ArrayFormatter;
use arrow_schema::{ArrowError, Schema};

use super::cores::Cores;
use super::{Failure, TEXT_FORMAT};
use crate::options::{DELIMITERS, Options};
use crate::{Format, Result};

pub(super) struct CsvEncoder {
    delimiter: char,
    null: String,
    /// The bytes that put a field in quotes.
    special: [bool; 256],
    /// Goes out with the first rows, so that a query that fails before them prints nothing.
    header: String,
}

impl CsvEncoder {
    pub fn new(format: Format, is_stream: bool, options: &mut Options, schema: &Schema) -> Result<Self> {
        let delimiter = options.character("delimiter")?.unwrap_or(format.delimiter());
        let null = options.text("null").unwrap_or_default();
        let mut encoder = Self { delimiter: delimiter.into(), null, special: [false; 256], header: String::new() };
        // With one column, a reader has no delimiter to see and could take another for it.
        let others = if schema.fields().len() == 1 { DELIMITERS } else { &[] };
        for &byte in [delimiter, b'"', b'\n', b'\r'].iter().chain(others) {
            encoder.special[usize::from(byte)] = true;
        }
        if options.flag("header")?.unwrap_or(true) {
            let mut header = String::new();
            for field in schema.fields() {
                // Quotes tell a reader that a name such as `12` is not the first row's value.
                match field.name().trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit())
                    && !is_stream
                {
                    true => push_quoted(field.name(), &mut header),
                    false => encoder.push_text(field.name(), &mut header),
                }
                header.push(encoder.delimiter);
            }
            end_row(&mut header);
            encoder.header = header;
        }
        Ok(encoder)
    }

    pub fn write(&mut self, batch: &RecordBatch, cores: Cores, out: &mut impl Write) -> Result<(), Failure> {
        for text in cores.map_rows(batch, |rows| self.encode(&rows)) {
            let text = text?;
            out.write_all(std::mem::take(&mut self.header).as_bytes())?;
            out.write_all(text.as_bytes())?;
        }
        Ok(())
    }

    fn encode(&self, batch: &RecordBatch) -> Result<String, ArrowError> {
        let mut columns = Vec::new();
        for column in batch.columns() {
            let is_bare = column.data_type().is_numeric() && DELIMITERS.contains(&(self.delimiter as u8));
            let formatter = ArrayFormatter::try_new(column, &TEXT_FORMAT)?;
            columns.push((column.logical_nulls(), column.as_string_view_opt(), formatter, is_bare));
        }
        let mut out = String::with_capacity(batch.num_rows() * batch.num_columns() * 8);
        let mut value = String::new();
        for row in 0..batch.num_rows() {
            for (nulls, strings, formatter, is_bare) in &columns {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    out.push_str(&self.null);
                } else if let Some(strings) = strings {
                    self.push_text(strings.value(row), &mut out);
                } else if *is_bare {
                    formatter.value(row).write(&mut out)?;
                } else {
                    value.clear();
                    formatter.value(row).write(&mut value)?;
                    self.push_text(&value, &mut out);
                }
                out.push(self.delimiter);
            }
            end_row(&mut out);
        }
        Ok(out)
    }

    pub fn finish(self) -> String {
        self.header
    }

    fn push_text(&self, text: &str, out: &mut String) {
        let is_plain = match text.as_bytes() {
            [] | [b' ', ..] | [.., b' '] | [0xef, 0xbb, 0xbf, ..] => false,
            bytes => !bytes.iter().fold(false, |found, &byte| found | self.special[usize::from(byte)]),
        };
        if is_plain && text != self.null { out.push_str(text) } else { push_quoted(text, out) }
    }
}

fn push_quoted(text: &str, out: &mut String) {
    out.push('"');
    for piece in text.split_inclusive('"') {
        out.push_str(piece);
        if piece.ends_with('"') {
            out.push('"');
        }
    }
    out.push('"');
}

/// Puts a line break in place of the last field's delimiter.
fn end_row(out: &mut String) {
    out.pop();
    out.push('\n');
}
