//! Feeds a range of a JSON file to the library's parser, and finds the line of whatever it refuses.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::json::reader::{Decoder as Parser, ReaderBuilder};
use arrow_schema::ArrowError;
use bytes::{Buf, Bytes};

use crate::formats::text::{BLOCK_BYTES, Text, Window};
use crate::{Error, Result};

pub(super) struct Records {
    builder: Box<dyn Fn() -> ReaderBuilder + Send>,
    parser: Parser,
    window: Window,
    /// Read from the window's offset on, and not yet parsed.
    ready: Bytes,
    range: Range<u64>,
    max_record_bytes: u64,
    /// The first and the latest byte that is not white space.
    ends: Option<(u8, u8)>,
}

fn parser(builder: ReaderBuilder) -> Result<Parser> {
    let parser = builder.with_flatten(true).with_allow_non_finite_floats(true).build_decoder();
    parser.map_err(|error| Error::invalid(format!("a column's type cannot be read from JSON: {error}")))
}

impl Records {
    /// The range starts and ends between records.
    pub fn new(
        text: &Text,
        range: Range<u64>,
        max_record_bytes: usize,
        builder: impl Fn() -> ReaderBuilder + Send + 'static,
    ) -> Result<Self> {
        Ok(Self {
            parser: parser(builder())?,
            builder: Box::new(builder),
            window: text.window(range.start)?,
            ready: Bytes::new(),
            range,
            max_record_bytes: max_record_bytes as u64,
            ends: None,
        })
    }

    /// Before the first batch, leaves out the records up to `window`.
    pub fn start_at(&mut self, window: Window) {
        self.range.start = window.offset;
        self.window = window;
    }

    pub fn offset(&self) -> u64 {
        self.window.offset
    }

    /// The next batch, which ends early once it has taken `max_bytes` of text.
    pub fn next(&mut self, max_bytes: u64) -> Result<Option<RecordBatch>> {
        let start = self.window.offset;
        let mut record_start = start;
        loop {
            if self.ready.is_empty() {
                let left = self.range.end.saturating_sub(self.window.offset);
                self.ready = self.window.peek(left.min(BLOCK_BYTES as u64) as usize)?.0;
                if let [first, ..] = *self.ready.trim_ascii() {
                    let last = self.ready.trim_ascii_end().last().copied().unwrap_or(first);
                    self.ends = Some((self.ends.map_or(first, |(first, _)| first), last));
                }
            }
            if self.ready.is_empty() {
                if self.parser.has_partial_record() || matches!(self.ends, Some((b'[', last)) if last != b']') {
                    return Err(self
                        .window
                        .text
                        .error_at(self.window.offset.saturating_sub(1), "the JSON is cut short"));
                }
                break;
            }
            // Once the batch is large enough, stop at each brace that may end a record.
            let is_full = self.window.offset - start >= max_bytes;
            let length = memchr::memchr(b'}', &self.ready).filter(|_| is_full).map_or(self.ready.len(), |at| at + 1);
            let rows = self.parser.len();
            let taken = self.parser.decode(&self.ready[..length]).map_err(|error| self.locate(start, error))?;
            self.ready.advance(taken);
            self.window.advance(taken);
            let is_between = !self.parser.has_partial_record();
            if taken < length || (is_full && is_between && !self.parser.is_empty()) {
                break;
            }
            if is_between || self.parser.len() > rows {
                record_start = self.window.offset;
            } else if self.window.offset - record_start > self.max_record_bytes {
                return Err(self.window.text.too_long(record_start));
            }
        }
        self.parser.flush().map_err(|error| self.locate(start, error))
    }

    /// Parses the range again, and from `good` on in steps small enough to tell the line.
    #[cold]
    fn locate(&self, good: u64, error: ArrowError) -> Error {
        let text = &self.window.text;
        let replay = || -> Result<(u64, Option<ArrowError>)> {
            let (mut parser, mut window) = (parser((self.builder)())?, text.window(self.range.start)?);
            loop {
                let (block, _) = window.peek(BLOCK_BYTES)?;
                if block.is_empty() {
                    return Ok((good, None));
                }
                let mut rest = &block[..];
                while !rest.is_empty() {
                    let length = match good.checked_sub(window.offset) {
                        Some(left @ 1..) => rest.len().min(left as usize),
                        _ => memchr::memchr3(b'\n', b'\r', b'}', rest).map_or(rest.len(), |at| at + 1),
                    };
                    let step = parser.decode(&rest[..length]).and_then(|taken| match parser.has_partial_record() {
                        true => Ok(taken),
                        false => parser.flush().map(|_| taken),
                    });
                    match step {
                        Ok(taken) => (window.advance(taken), rest = &rest[taken..]),
                        Err(error) => return Ok((window.offset, Some(error))),
                    };
                }
            }
        };
        let (offset, first) = replay().unwrap_or((good, None));
        let error = first.unwrap_or(error);
        if let Some(ours) = Error::beneath(&error) {
            return Error { hint: ours.hint, ..text.error_at(offset, ours.message) };
        }
        match error {
            ArrowError::JsonError(what) if what.contains("UTF-8") => text.not_utf8(offset),
            ArrowError::JsonError(what) => text.error_at(offset, format_args!("this is not the JSON expected: {what}")),
            other => text.error_at(offset, other),
        }
    }
}
