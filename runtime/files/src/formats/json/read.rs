//! Feeds a range of a JSON file to the library's parser, and finds the line of whatever it refuses.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::json::reader::{Decoder as Parser, ReaderBuilder};
use arrow_schema::{ArrowError, Schema};
use bytes::{Buf, Bytes};

use crate::formats::skipping::Skipper;
use crate::formats::text::{BLOCK_BYTES, Text, Window, not_utf8};
use crate::{Error, Result};

const CUT_SHORT: &str = "the JSON is cut short";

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
    pub bad_lines: BadLines,
}

/// What becomes of a line that cannot be parsed, in a file with a record on each.
pub(super) enum BadLines {
    Refuse,
    Ignore,
    Offer(Box<Skipper>),
}

/// Why a batch cannot be had. Its line is still to be found.
enum Fault {
    Parse(ArrowError),
    CutShort,
    TooLong(u64),
    Read(Error),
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
            bad_lines: BadLines::Refuse,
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
        let (start, text) = (self.window.offset, self.window.text.clone());
        match self.batch(max_bytes) {
            Ok(batch) => Ok(batch),
            Err(Fault::Read(error)) => Err(error),
            Err(_) if !matches!(self.bad_lines, BadLines::Refuse) => self.line_by_line(start),
            Err(Fault::Parse(error)) => Err(self.locate(start, error)),
            Err(Fault::CutShort) => Err(text.error_at(self.window.offset.saturating_sub(1), CUT_SHORT)),
            Err(Fault::TooLong(offset)) => Err(text.too_long(offset)),
        }
    }

    /// Goes back to `start`, and gives each of the next lines a parser of its own.
    #[cold]
    fn line_by_line(&mut self, start: u64) -> Result<Option<RecordBatch>> {
        const LINES: usize = 256;
        let text = self.window.text.clone();
        (self.window, self.ready, self.ends) = (text.window(start)?, Bytes::new(), None);
        let left = self.range.end - start;
        let mut length = BLOCK_BYTES as u64;
        let block = loop {
            let (block, at_end) = self.window.peek(left.min(length) as usize)?;
            match memchr::memrchr(b'\n', &block) {
                _ if at_end || left <= length => break block,
                Some(last) => break block.slice(..=last),
                None if length >= self.max_record_bytes => return Err(text.too_long(start)),
                None => length *= 2,
            }
        };
        let (mut batches, mut at) = (Vec::new(), 0);
        for line in block.split_inclusive(|&byte| byte == b'\n').take(LINES) {
            let mut parser = parser((self.builder)())?;
            let parsed =
                parser.decode(line).and_then(|taken| match parser.has_partial_record() || taken < line.len() {
                    true => Err(ArrowError::ExternalError(Box::new(Error::invalid(CUT_SHORT)))),
                    false => parser.flush(),
                });
            match (parsed, &mut self.bad_lines) {
                (Ok(batch), _) => batches.extend(batch),
                (Err(error), BadLines::Offer(skipper)) => {
                    let cause = explain(error);
                    if !skipper.skips(&block, start, at..at + line.len(), &cause.message)? {
                        return Err(Error { hint: cause.hint, ..text.error_at(start + at as u64, cause.message) });
                    }
                }
                (Err(_), _) => {}
            }
            at += line.len();
        }
        self.window.advance(at);
        self.parser = parser((self.builder)())?;
        let schema = batches.first().map_or_else(|| Schema::empty().into(), RecordBatch::schema);
        concat_batches(&schema, &batches).map(Some).map_err(explain)
    }

    fn batch(&mut self, max_bytes: u64) -> Result<Option<RecordBatch>, Fault> {
        let start = self.window.offset;
        let mut record_start = start;
        loop {
            if self.ready.is_empty() {
                let left = self.range.end.saturating_sub(self.window.offset);
                self.ready = self.window.peek(left.min(BLOCK_BYTES as u64) as usize).map_err(Fault::Read)?.0;
                if let [first, ..] = *self.ready.trim_ascii() {
                    let last = self.ready.trim_ascii_end().last().copied().unwrap_or(first);
                    self.ends = Some((self.ends.map_or(first, |(first, _)| first), last));
                }
            }
            if self.ready.is_empty() {
                if self.parser.has_partial_record() || matches!(self.ends, Some((b'[', last)) if last != b']') {
                    return Err(Fault::CutShort);
                }
                break;
            }
            // Once the batch is large enough, stop at each brace that may end a record.
            let is_full = self.window.offset - start >= max_bytes;
            let length = memchr::memchr(b'}', &self.ready).filter(|_| is_full).map_or(self.ready.len(), |at| at + 1);
            let rows = self.parser.len();
            let taken = self.parser.decode(&self.ready[..length]).map_err(Fault::Parse)?;
            self.ready.advance(taken);
            self.window.advance(taken);
            let is_between = !self.parser.has_partial_record();
            if taken < length || (is_full && is_between && !self.parser.is_empty()) {
                break;
            }
            if is_between || self.parser.len() > rows {
                record_start = self.window.offset;
            } else if self.window.offset - record_start > self.max_record_bytes {
                return Err(Fault::TooLong(record_start));
            }
        }
        self.parser.flush().map_err(Fault::Parse)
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
        let cause = explain(first.unwrap_or(error));
        Error { hint: cause.hint, ..text.error_at(offset, cause.message) }
    }
}

fn explain(error: ArrowError) -> Error {
    Error::beneath(&error).unwrap_or_else(|| match error {
        ArrowError::JsonError(what) if what.contains("UTF-8") => not_utf8(),
        ArrowError::JsonError(what) => Error::invalid(format!("this is not the JSON expected: {what}")),
        other => Error::invalid(other.to_string()),
    })
}
