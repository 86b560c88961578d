//! Plain text, as programs read and write it: a row for each line, with tabs between its fields and
//! no header, quotes or escapes. The last column takes the rest of the line.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder};
use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::text::{BLOCK_BYTES, Extent, Text, TextOptions, Window};
use super::{Decoded, Decoder, Part, Source, Wanted};
use crate::system::Input;
use crate::types::field_position;
use crate::{Result, Split};

pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;

pub(super) struct LinesFile {
    fields: Fields,
    extent: Extent,
}

impl LinesFile {
    pub fn open(input: Input, options: &TextOptions, declared: Option<&[Field]>) -> Result<Self> {
        const SAMPLE_BYTES: usize = 64 << 10;
        let text = Text::open(input, options)?;
        let (sample, _) = text.window(0)?.peek(SAMPLE_BYTES)?;
        let lines = memchr::memchr_iter(b'\n', &sample).count().max(1) as f64;
        let rows = (text.estimated_length() as f64 * lines / sample.len().max(1) as f64) as u64;
        let pair = || ["key", "value"].map(|name| Field::new(name, DataType::Utf8View, true)).into();
        let fields: Vec<Field> = declared.map_or_else(pair, <[Field]>::to_vec);
        Ok(Self { fields: fields.into(), extent: text.extent(0, true, rows) })
    }
}

impl Source for LinesFile {
    fn rows(&self) -> u64 {
        self.extent.rows
    }

    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn splits(&self, _: &[FieldRef], split_bytes: u64) -> Vec<Split> {
        self.extent.splits(split_bytes, |range| Part::Lines { fields: self.fields.clone(), range })
    }
}

pub(super) struct LinesDecoder {
    window: Window,
    end: u64,
    /// Each wanted column's place among a line's `width` fields, and its type.
    columns: Vec<(usize, DataType)>,
    width: usize,
    batch_rows: usize,
    block_bytes: usize,
    max_record_bytes: usize,
}

impl LinesDecoder {
    pub fn new(text: Text, options: &TextOptions, fields: &Fields, range: Range<u64>, wanted: &Wanted) -> Result<Self> {
        let column = |field: &FieldRef| {
            (field_position(fields, field.name()).expect("all files have the same columns"), field.data_type().clone())
        };
        Ok(Self {
            window: text.window(text.next_line(range.start)?)?,
            end: range.end,
            columns: wanted.fields.iter().map(column).collect(),
            width: fields.len(),
            batch_rows: wanted.batch_rows,
            block_bytes: wanted.batch_bytes.min(BLOCK_BYTES),
            max_record_bytes: options.max_record_bytes,
        })
    }

    /// The whole lines at the start of `block` that are this split's, and the bytes that they take.
    fn lines<'a>(&self, block: &'a [u8], at_end: bool) -> (Vec<&'a [u8]>, usize) {
        let (mut lines, mut start) = (Vec::new(), 0);
        while lines.len() < self.batch_rows && start < block.len() && self.window.offset + (start as u64) < self.end {
            let rest = &block[start..];
            let (length, ending) = match memchr::memchr2(b'\n', b'\r', rest) {
                Some(at) if rest[at..].starts_with(b"\r\n") => (at, 2),
                Some(at) if at_end || rest[at..] != *b"\r" => (at, 1),
                None if at_end => (rest.len(), 0),
                _ => break,
            };
            lines.push(&rest[..length]);
            start += length + ending;
        }
        (lines, start)
    }

    fn column(&self, lines: &[&[u8]], (place, data_type): &(usize, DataType)) -> Option<ArrayRef> {
        let is_spelled = !matches!(data_type, DataType::Utf8View | DataType::Binary);
        let mut values = BinaryViewBuilder::with_capacity(lines.len());
        for line in lines {
            let field = line.splitn(self.width, |&byte| byte == b'\t').nth(*place);
            let trimmed = field.map(|field| if is_spelled { field.trim_ascii() } else { field });
            values.append_option(trimmed.filter(|field| !is_spelled || !matches!(*field, b"" | b"\\N")));
        }
        match data_type {
            DataType::Binary => Some(Arc::new(values.finish())),
            _ => Some(Arc::new(values.finish().to_string_view().ok()?)),
        }
    }
}

impl Decoder for LinesDecoder {
    fn next(&mut self) -> Result<Option<Decoded>> {
        let (offset, mut length) = (self.window.offset, self.block_bytes);
        while offset < self.end {
            let (block, at_end) = self.window.peek(length)?;
            let (lines, taken) = self.lines(&block, at_end);
            if !lines.is_empty() {
                let column = |column| {
                    self.column(&lines, column).map(Some).ok_or_else(|| {
                        let sound = std::str::from_utf8(&block).map_or_else(|error| error.valid_up_to(), str::len);
                        self.window.text.not_utf8(offset + sound as u64)
                    })
                };
                let columns = self.columns.iter().map(column).collect::<Result<_>>()?;
                self.window.advance(taken);
                return Ok(Some(Decoded { columns, rows: lines.len() }));
            } else if at_end {
                break;
            } else if length > self.max_record_bytes {
                return Err(self.window.text.too_long(offset).with_hint("raise the option max_record_bytes"));
            }
            length = (length * 4).min(self.max_record_bytes + 2);
        }
        Ok(None)
    }
}
