//! JSON objects as rows: one a line, which can be split, or spread over lines or in an array.

mod flat;
mod read;
mod shape;
mod values;

use std::ops::Range;
use std::sync::Arc;

use arrow::json::reader::ReaderBuilder;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use serde::{Deserialize, Serialize};

use super::skipping::Skipper;
use super::text::{BLOCK_BYTES, Extent, Text, TextOptions, Window};
use super::{Decoded, Decoder, Part, Source, Wanted};
use crate::system::Input;
use crate::types::{distinct_names, field_position, position};
use crate::{Error, Result, Split};
use flat::FlatLines;
use read::{BadLines, Records};
use shape::Observer;
use values::Decoders;

pub(crate) const MAX_RECORD_BYTES: usize = 16 << 20;

/// How to read one file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// Each key that the sample showed, and its column's name.
    keys: Vec<(String, String)>,
    /// The columns come from the sample, and were not declared.
    inferred: bool,
    /// Each record has a line of its own.
    is_lines: bool,
}

pub(crate) struct JsonFile {
    fields: Fields,
    layout: Arc<Layout>,
    extent: Extent,
}

impl JsonFile {
    pub fn open(input: Input, options: &TextOptions, declared: Option<&[Field]>, budget: u64) -> Result<Self> {
        let text = Text::open(input, options)?;
        let observer = Observer::default();
        let factory = Arc::new(observer.clone());
        let builder = move || {
            ReaderBuilder::new_with_field(Field::new("row", DataType::Null, true)).with_decoder_factory(factory.clone())
        };
        let mut records = Records::new(&text, 0..u64::MAX, options.max_record_bytes, builder)?;
        let (object_lines, other_lines) = top_lines(&text)?;
        let is_lines = object_lines > other_lines;
        if is_lines {
            // The task that reads a bad line reports it, or skips it if asked to.
            records.bad_lines = BadLines::Ignore;
        }
        let (mut rows, mut is_whole) = (0, false);
        while !is_whole && options.sample_rows.map_or(records.offset() < budget, |wanted| rows < wanted) {
            match records.next(budget)? {
                Some(batch) => rows += batch.num_rows() as u64,
                None => is_whole = true,
            }
        }
        if !is_whole {
            rows = (rows as f64 * text.estimated_length() as f64 / records.offset() as f64) as u64 + 1;
        }
        let found = observer.take().columns().map_err(|what| Error::invalid(format!("{}: {what}", text.path())))?;
        let names = distinct_names(found.iter().map(|field| field.name().clone()));
        let keys = found.iter().map(|field| field.name().clone()).zip(names.clone()).collect();
        let fields = match declared {
            // A declared column may be one that the sample does not show.
            Some(declared) if !is_whole => declared.iter().cloned().collect(),
            _ => found.iter().zip(names).map(|(field, name)| field.as_ref().clone().with_name(name)).collect(),
        };
        let layout = Arc::new(Layout { keys, inferred: declared.is_none(), is_lines });
        Ok(Self { fields, layout, extent: text.extent(0, is_lines && other_lines == 0, rows) })
    }
}

/// Of the lines at the top, how many look like one object each, and how many do not.
fn top_lines(text: &Text) -> Result<(usize, usize)> {
    let (top, _) = text.window(0)?.peek(BLOCK_BYTES)?;
    let whole_lines = &top[..memchr::memrchr(b'\n', &top).unwrap_or(0)];
    let lines = whole_lines.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
    let objects = lines
        .clone()
        .filter(|line| matches!(line, [b'{', .., b'}']) && !top.trim_ascii_start().starts_with(b"["))
        .count();
    Ok((objects, lines.count() - objects))
}

impl Source for JsonFile {
    fn rows(&self) -> u64 {
        self.extent.rows
    }

    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn splits(&self, _columns: &[FieldRef], split_bytes: u64) -> Vec<Split> {
        self.extent.splits(split_bytes, |range| Part::Json { layout: self.layout.clone(), range })
    }
}

/// The library's parser holds every key and value of a batch, wanted or not.
const MAX_BATCH_ROWS: usize = 4096;

pub(crate) struct JsonDecoder {
    /// Gone at the first block that it does not take, from where `records` goes on.
    flat: Option<(FlatLines, Window)>,
    records: Records,
    end: u64,
    block_bytes: usize,
    wanted: Wanted,
}

impl JsonDecoder {
    pub fn new(text: Text, options: &TextOptions, layout: &Layout, range: Range<u64>, wanted: Wanted) -> Result<Self> {
        let start = text.next_line(range.start)?;
        let end = if range.end == u64::MAX { range.end } else { text.next_line(range.end)? };
        let by_key = |field: &FieldRef| {
            let place = position(layout.keys.iter().map(|(_, name)| name.as_str()), field.name());
            Field::new(place.map_or(field.name(), |place| &layout.keys[place].0), field.data_type().clone(), true)
        };
        let fields: Fields = wanted.fields.iter().map(by_key).collect();
        // Keys that differ in letter case are columns of their own, unless a declared one takes both.
        let place =
            |key: &str| field_position(&fields, key).filter(|&place| !layout.inferred || fields[place].name() == key);
        let keys: Vec<(String, Option<usize>)> = layout.keys.iter().map(|(key, _)| (key.clone(), place(key))).collect();
        let flat = FlatLines::new(&keys, &fields, layout.inferred).zip(Some(text.window(start)?));
        let (schema, factory) = (Arc::new(Schema::new(fields)), Arc::new(Decoders { keys, inferred: layout.inferred }));
        let batch_rows = wanted.batch_rows.min(MAX_BATCH_ROWS);
        let builder = move || {
            ReaderBuilder::new(schema.clone()).with_batch_size(batch_rows).with_decoder_factory(factory.clone())
        };
        let mut records = Records::new(&text, start..end, options.max_record_bytes, builder)?;
        if let Some(skipper) = Skipper::new(wanted.bad_records.clone().filter(|_| layout.is_lines), &text)? {
            records.bad_lines = BadLines::Offer(Box::new(skipper));
        }
        Ok(Self { flat, records, end, block_bytes: BLOCK_BYTES.min(options.max_record_bytes), wanted })
    }
}

impl Decoder for JsonDecoder {
    fn next(&mut self) -> Result<Option<Decoded>> {
        if let Some((lines, mut window)) = self.flat.take() {
            let (block, _) =
                window.peek(self.end.saturating_sub(window.offset).min(self.block_bytes as u64) as usize)?;
            let whole_lines = memchr::memrchr(b'\n', &block).map(|last| block.slice(..=last));
            if let Some((decoded, bytes)) = whole_lines.and_then(|block| lines.decode(&block, self.wanted.batch_rows)) {
                window.advance(bytes);
                self.flat = Some((lines, window));
                return Ok(Some(decoded));
            }
            self.records.start_at(window);
        }
        let batch = self.records.next(self.wanted.batch_bytes as u64)?;
        Ok(batch.map(|batch| Decoded {
            rows: batch.num_rows(),
            columns: batch.columns().iter().cloned().map(Some).collect(),
        }))
    }
}
