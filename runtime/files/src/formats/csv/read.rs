//! Reads the records that start within a range of a CSV file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullBufferBuilder, StringViewArray};
use arrow::buffer::Buffer;
use arrow_schema::FieldRef;

use super::block::{Block, Line};
use super::quotes::starts_inside;
use super::{CsvOptions, Layout};
use crate::Result;
use crate::formats::cells::{self, Cells};
use crate::formats::skipping::Skipper;
use crate::formats::text::{BLOCK_BYTES, SAMPLE_HINT, Text, Window, excerpt};
use crate::formats::views::{INLINE_BYTES, view};
use crate::formats::{Decoded, Decoder, Wanted};
use crate::types::position;

/// Wide rows take larger blocks, up to this size, so that batches do not get short.
const MAX_BLOCK_BYTES: usize = 2 << 20;

pub(crate) struct CsvDecoder {
    options: CsvOptions,
    layout: Arc<Layout>,
    /// Each wanted column, and its place in a record.
    columns: Vec<(FieldRef, Option<usize>)>,
    window: Window,
    end: u64,
    /// The window is within a record of the split before.
    inside: bool,
    block: Block,
    block_bytes: usize,
    /// The first field of each of the block's rows, and how many of them are done.
    rows: Vec<u32>,
    done: usize,
    batch_rows: usize,
    skipper: Option<Skipper>,
}

/// A row that cannot be read.
struct Misfit {
    /// Its first field, and the field at fault.
    row: usize,
    field: usize,
    what: String,
    hint: &'static str,
}

impl CsvDecoder {
    pub fn new(
        text: Text,
        options: &CsvOptions,
        layout: Arc<Layout>,
        range: Range<u64>,
        wanted: Wanted,
    ) -> Result<Self> {
        let (mut start, mut inside) = (range.start, false);
        if start > layout.start {
            start = text.next_line(start)?;
            inside = start < range.end
                && starts_inside(&text, &layout.dialect, options.text.max_record_bytes, layout.start, start)?;
        }
        let place = |field: &FieldRef| position(layout.names.iter().map(String::as_str), field.name());
        let batch_rows = wanted.rows_per_batch(layout.row_bytes);
        Ok(Self {
            options: options.clone(),
            columns: wanted.fields.iter().map(|field| (field.clone(), place(field))).collect(),
            skipper: Skipper::new(wanted.bad_records, &text)?,
            window: text.window(start)?,
            end: range.end,
            inside,
            block: Block::new(layout.dialect),
            block_bytes: (batch_rows.min(1024) * layout.row_bytes as usize).clamp(BLOCK_BYTES, MAX_BLOCK_BYTES),
            rows: Vec::new(),
            done: 0,
            batch_rows: wanted.batch_rows,
            layout,
        })
    }

    /// Returns false at the end of the split.
    fn load(&mut self) -> Result<bool> {
        let left = self.end.saturating_sub(self.window.offset);
        let length = left.saturating_add(1024).min(self.block_bytes as u64) as usize;
        let inside = std::mem::take(&mut self.inside);
        if left == 0 || !self.block.load(&mut self.window, length, self.options.text.max_record_bytes, inside)? {
            return Ok(false);
        }
        let (block, width) = (&self.block, self.layout.names.len());
        let keeps_blank = self.options.keep_empty_rows || width == 1;
        let (mut short, mut misfits) = (Vec::new(), Vec::new());
        self.rows.clear();
        self.done = 0;
        for line in block.lines().skip(inside.into()).take_while(|line| block.offset_of(line.first) < self.end) {
            let is_blank = block.are_blank(line.first..line.first + line.fields);
            if is_blank && !keeps_blank {
                continue;
            }
            if line.fields < width && (is_blank || self.options.null_padding) {
                short.push((self.rows.len(), line));
            } else if line.fields < width
                || !(width..line.fields).all(|extra| block.value(line.first + extra).is_empty())
            {
                misfits.push(line);
                continue;
            }
            self.rows.push(line.first as u32);
        }
        misfits.into_iter().try_for_each(|line| self.skip(self.wrong_width(line)))?;
        for (row, line) in short {
            self.rows[row] = self.block.pad(line, width).first as u32;
        }
        Ok(true)
    }

    /// Fails unless the row may be left out.
    #[cold]
    fn skip(&mut self, misfit: Misfit) -> Result<()> {
        let block = &self.block;
        if let Some(skipper) = &mut self.skipper
            && skipper.skips(&block.data, block.offset, block.record(misfit.row), &misfit.what)?
        {
            return Ok(());
        }
        Err(self.window.text.error_at(block.offset_of(misfit.field), misfit.what).with_hint(misfit.hint))
    }

    fn wrong_width(&self, line: Line) -> Misfit {
        let (found, width) = (line.fields, self.layout.names.len());
        let plural = |count| if count == 1 { "" } else { "s" };
        let what =
            format!("the row has {found} field{}, but the file has {width} column{}", plural(found), plural(width));
        let hint = match found < width {
            true => "to read missing fields as NULL, set the option null_padding to true",
            false => {
                "a value that holds the delimiter needs quotes; for another layout, set the option delimiter or skip"
            }
        };
        Misfit { row: line.first, field: line.first, what, hint }
    }

    fn column(&self, rows: &[u32], field: &FieldRef, place: usize) -> Result<ArrayRef, Misfit> {
        let column = Column { block: &self.block, rows, place, null: self.options.null.as_deref() };
        if !cells::is_parsed(field.data_type()) {
            return Ok(column.strings(self.layout.is_padded));
        }
        let spelling = &self.layout.spellings[place];
        cells::parse(&column, field.data_type(), spelling).map_err(|row| {
            let row = rows[row] as usize;
            let (value, type_name) = (excerpt(self.block.value(row + place)), cells::type_name(field.data_type()));
            let what = format!("column {} holds {value}, which does not fit its type, {type_name}", field.name());
            let hint = match spelling.inferred {
                true => SAMPLE_HINT,
                false => "declare the column as VARCHAR, or name the value with the option null",
            };
            Misfit { row, field: row + place, what, hint }
        })
    }
}

impl Decoder for CsvDecoder {
    fn next(&mut self) -> Result<Option<Decoded>> {
        if self.done == self.rows.len() && !self.load()? {
            return Ok(None);
        }
        let left = &self.rows[self.done..];
        let mut rows = &left[..left.len().div_ceil(left.len().div_ceil(self.batch_rows).max(1))];
        loop {
            let columns = self
                .columns
                .iter()
                .map(|(field, place)| place.map(|place| self.column(rows, field, place)).transpose());
            match columns.collect() {
                Ok(columns) => {
                    self.done += rows.len();
                    return Ok(Some(Decoded { columns, rows: rows.len() }));
                }
                Err(misfit) if misfit.row == rows[0] as usize => {
                    self.skip(misfit)?;
                    self.done += 1;
                    return Ok(Some(Decoded { columns: Vec::new(), rows: 0 }));
                }
                // The rows before it come first.
                Err(misfit) => rows = &rows[..rows.iter().take_while(|&&row| row as usize != misfit.row).count()],
            }
        }
    }
}

struct Column<'a> {
    block: &'a Block,
    rows: &'a [u32],
    place: usize,
    null: Option<&'a str>,
}

impl Cells for Column<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    #[inline(always)]
    fn stored(&self, row: usize) -> (&[u8], usize) {
        let mut range = self.block.field(self.rows[row] as usize + self.place);
        if self.block.has_quotes {
            range = self.block.quoted(range.clone()).unwrap_or(range);
        }
        match self.null {
            Some(null) if self.block.bytes(range.clone()) == null.as_bytes() => (&[], 0),
            _ => (self.block.data.get(range.start..).unwrap_or_default(), range.len()),
        }
    }

    fn value(&self, row: usize) -> Option<&str> {
        Some(self.block.value(self.rows[row] as usize + self.place)).filter(|&value| Some(value) != self.null)
    }
}

impl Column<'_> {
    /// Views into the block, but for text with quotes in it, which is copied.
    fn strings(&self, is_padded: bool) -> ArrayRef {
        let block = self.block;
        let data: &[u8] = &block.data;
        let null = self.null.unwrap_or_default().as_bytes();
        let is_simple = !block.has_quotes && !is_padded;
        let mut views = vec![0; self.rows.len()];
        let mut nulls = NullBufferBuilder::new(views.len());
        let (mut copied, mut longest) = (Vec::new(), 0);
        for (row, (slot, &first)) in views.iter_mut().zip(self.rows).enumerate() {
            let mut range = block.field(first as usize + self.place);
            let quoted = if is_simple { None } else { block.quoted(range.clone()) };
            if let Some(within) = quoted {
                let (quote, escape) = (block.dialect.quote, block.dialect.escape);
                if data[within.clone()].iter().any(|&byte| Some(byte) == quote || Some(byte) == escape) {
                    let start = copied.len();
                    block.unescape(within, &mut copied);
                    *slot = view(&copied, start, copied.len() - start, 1);
                    continue;
                }
                range = within;
            } else {
                if is_padded {
                    range = block.trim(range);
                }
                if range.is_empty() || (range.len() == null.len() && data[range.clone()] == *null) {
                    nulls.append_n_non_nulls(row - nulls.len());
                    nulls.append_null();
                    continue;
                }
            }
            longest = longest.max(range.len());
            *slot = view(data, range.start, range.len(), 0);
        }
        nulls.append_n_non_nulls(views.len() - nulls.len());
        let mut buffers: Vec<Buffer> = Vec::new();
        if longest > INLINE_BYTES || !copied.is_empty() {
            buffers.push(block.data.clone().into());
        }
        if !copied.is_empty() {
            buffers.push(Buffer::from_vec(copied));
        }
        // SAFETY: the block is UTF-8, each view lies between ASCII bytes of it or of a copy with
        // only ASCII bytes left out, and the buffers that long views name are there.
        Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers.into(), nulls.finish()) })
    }
}
