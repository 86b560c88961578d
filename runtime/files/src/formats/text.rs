//! A text file as UTF-8 bytes, whatever its compression and encoding. Offsets count those bytes.

use std::io::{self, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

use super::Part;
use crate::options::{Compression, Options};
use crate::system::Input;
use crate::{Error, FileInfo, Result, Split};

/// Stays in the second-level cache from being read to being parsed.
pub(crate) const BLOCK_BYTES: usize = 256 << 10;

/// For estimates: text usually shrinks about this many times.
const COMPRESSION_RATIO: u64 = 4;

/// Each split costs a search for its first record, so a file is not cut finer than this.
const MAX_SPLITS_OF_FILE: u64 = 1 << 16;

/// The options that all text formats take.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TextOptions {
    pub encoding: Option<String>,
    pub max_record_bytes: usize,
    /// How many rows to take types from. `None` samples by size, across the file.
    pub sample_rows: Option<u64>,
}

impl TextOptions {
    pub fn new(options: &mut Options, max_record_bytes: usize) -> Result<Self> {
        let label = |label: &str| {
            let spellings = [label.to_owned(), label.replace('-', "")];
            spellings.into_iter().find(|label| Encoding::for_label(label.as_bytes()).is_some())
        };
        let limit = |value: &str| value.parse().ok().filter(|bytes| (2..=1 << 30).contains(bytes));
        let rows =
            |value: &str| if value == "-1" { Some(u64::MAX) } else { value.parse().ok().filter(|&rows| rows > 0) };
        Ok(Self {
            encoding: options.parsed("encoding", "a name such as utf-8, latin1 or shift_jis", label)?,
            max_record_bytes: options
                .parsed("max_record_bytes", "a number of bytes, up to 1 GiB", limit)?
                .unwrap_or(max_record_bytes),
            sample_rows: options.parsed("sample_size", "a number of rows, or -1 for all", rows)?,
        })
    }
}

/// The fix for a value that the sample did not foresee.
pub(crate) const SAMPLE_HINT: &str = "columns and types come from a sample of the file: set the option \
    sample_size to -1 to take them from every row, or declare them with CREATE EXTERNAL TABLE";

#[derive(Clone)]
pub(crate) struct Text {
    pub input: Input,
    compression: Option<Compression>,
    encoding: Option<&'static Encoding>,
    /// Where the text starts, if the file holds it as it is and so can be read from anywhere.
    plain_start: Option<u64>,
    /// The whole text, if it was made from a file of another kind.
    made: Option<Bytes>,
    max_record_bytes: usize,
}

impl Text {
    pub fn made_from(input: Input, text: Bytes, options: &TextOptions) -> Self {
        Self {
            input,
            compression: None,
            encoding: None,
            plain_start: None,
            made: Some(text),
            max_record_bytes: options.max_record_bytes,
        }
    }

    pub fn open(input: Input, options: &TextOptions) -> Result<Self> {
        let head = input.read_up_to(0, 4)?;
        let compression = match head[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Some(Compression::Zstd),
            _ => None,
        };
        let named = options.encoding.as_ref().and_then(|label| Encoding::for_label(label.as_bytes()));
        let encoding = named.filter(|&encoding| encoding != encoding_rs::UTF_8);
        let (marked, mark_bytes) = Encoding::for_bom(&head).unwrap_or((encoding_rs::UTF_8, 0));
        let is_plain = compression.is_none() && encoding.is_none() && marked == encoding_rs::UTF_8;
        let plain_start = is_plain.then_some(mark_bytes as u64);
        Ok(Self { input, compression, encoding, plain_start, made: None, max_record_bytes: options.max_record_bytes })
    }

    pub fn path(&self) -> &str {
        self.input.path()
    }

    /// Known only when the text can be read from any offset.
    pub fn length(&self) -> Option<u64> {
        self.plain_start.map(|start| self.input.size() - start)
    }

    pub fn estimated_length(&self) -> u64 {
        self.input.size() * self.compression.map_or(1, |_| COMPRESSION_RATIO)
    }

    pub fn window(&self, offset: u64) -> Result<Window> {
        let mut window = Window { text: self.clone(), offset, stream: None };
        if self.plain_start.is_none() {
            let mut stream = self.decode().map_err(|e| self.undecodable(&e))?;
            io::copy(&mut stream.by_ref().take(offset), &mut io::sink()).map_err(|e| self.undecodable(&e))?;
            window.stream = Some((stream, Bytes::new()));
        }
        Ok(window)
    }

    fn decode(&self) -> io::Result<Box<dyn Read + Send>> {
        if let Some(text) = &self.made {
            return Ok(Box::new(text.clone().reader()));
        }
        let stored = self.input.stream(0, BLOCK_BYTES);
        let bytes: Box<dyn Read + Send> = match self.compression {
            None => Box::new(stored),
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(stored)?),
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        Ok(Box::new(decoder.build(bytes)))
    }

    fn undecodable(&self, error: &io::Error) -> Error {
        Error::beneath(error)
            .unwrap_or_else(|| Error::invalid(format!("{} is damaged or cut short: {error}", self.path())))
    }

    /// The first offset from `offset` on that starts a line, or else the end of the text.
    pub fn next_line(&self, offset: u64) -> Result<u64> {
        let Some(before) = offset.checked_sub(1) else { return Ok(0) };
        let mut window = self.window(before)?;
        let mut length = 1024;
        loop {
            let (block, at_end) = window.peek(length)?;
            match memchr::memchr2(b'\n', b'\r', &block) {
                Some(at) if at + 1 < block.len() || at_end => {
                    let width = if block[at..].starts_with(b"\r\n") { 2 } else { 1 };
                    return Ok(window.offset + (at + width) as u64);
                }
                _ if at_end => return Ok(window.offset + block.len() as u64),
                _ if window.offset - before > self.max_record_bytes as u64 => return Err(self.too_long(before)),
                _ => window.advance(block.len() - 1),
            }
            length = BLOCK_BYTES.min(length * 4);
        }
    }

    /// An error about the line that holds `offset`. Only now are the lines before it counted.
    pub fn error_at(&self, offset: u64, what: impl std::fmt::Display) -> Error {
        let line = LineCounter::new(self).and_then(|mut lines| lines.line_at(offset));
        line.map_or_else(|error| error, |line| Error::invalid(format!("{}, line {line}: {what}", self.path())))
    }

    pub fn too_long(&self, offset: u64) -> Error {
        self.error_at(offset, format_args!("the record is longer than the limit of {} bytes", self.max_record_bytes))
            .with_hint("look for a quote that is never closed, or raise the option max_record_bytes")
    }

    pub fn not_utf8(&self, offset: u64) -> Error {
        let cause = not_utf8();
        Error { hint: cause.hint, ..self.error_at(offset, cause.message) }
    }

    /// What cutting the text from `start` on into splits needs to know.
    pub fn extent(&self, start: u64, can_be_cut: bool, rows: u64) -> Extent {
        let end = self.length().filter(|_| can_be_cut);
        Extent { file: self.input.info.as_ref().clone(), start, end, rows }
    }
}

/// The records of a file. Unlike [`Text`], it does not keep the file open.
pub(crate) struct Extent {
    file: FileInfo,
    start: u64,
    end: Option<u64>,
    pub rows: u64,
}

impl Extent {
    /// A record belongs to the split in whose range it starts.
    pub fn splits(&self, split_bytes: u64, part: impl Fn(Range<u64>) -> Part) -> Vec<Split> {
        let split = |range: Range<u64>, share: f64| Split {
            file: self.file.clone(),
            range: range.start.min(self.file.size)..range.end.min(self.file.size),
            part: part(range),
            bytes: (self.file.size as f64 * share) as u64,
            rows: (self.rows as f64 * share).ceil() as u64,
        };
        let Some(end) = self.end else { return vec![split(self.start..u64::MAX, 1.0)] };
        let share = |range: &Range<u64>| (range.end - range.start) as f64 / (end - self.start) as f64;
        let ranges = cut(self.start..end, split_bytes, self.file.block_bytes);
        ranges.into_iter().map(|range| split(range.clone(), share(&range))).collect()
    }
}

/// Even pieces of at most about `split_bytes`, none of which lies in two blocks.
fn cut(all: Range<u64>, split_bytes: u64, block_bytes: u64) -> Vec<Range<u64>> {
    /// Finding a split's first record reads back as far as a record may be long, which would
    /// multiply the work if every smaller block had a split of its own.
    const MIN_BLOCK_BYTES: u64 = 8 << 20;
    let split_bytes = split_bytes.max((all.end - all.start).div_ceil(MAX_SPLITS_OF_FILE));
    let (mut ranges, mut start) = (Vec::new(), all.start);
    while start < all.end {
        let end = if block_bytes < MIN_BLOCK_BYTES {
            all.end
        } else {
            (start + 1).next_multiple_of(block_bytes).min(all.end)
        };
        let pieces = (end - start).div_ceil(split_bytes);
        let edge = |piece: u64| start + (u128::from(end - start) * u128::from(piece) / u128::from(pieces)) as u64;
        ranges.extend((0..pieces).map(|piece| edge(piece)..edge(piece + 1)));
        start = end;
    }
    ranges
}

/// A place in a text that moves forward.
pub(crate) struct Window {
    pub text: Text,
    pub offset: u64,
    /// The decoder, and what it has given from `offset` on.
    stream: Option<(Box<dyn Read + Send>, Bytes)>,
}

impl Window {
    /// The next `length` bytes, and whether the text ended before that many.
    pub fn peek(&mut self, length: usize) -> Result<(Bytes, bool)> {
        let block = match &mut self.stream {
            None => self.text.input.read_up_to(self.offset + self.text.plain_start.unwrap_or(0), length)?,
            Some((stream, held)) => {
                if held.len() < length {
                    let mut longer = Vec::with_capacity(length);
                    longer.extend_from_slice(held);
                    let missing = (length - held.len()) as u64;
                    stream.take(missing).read_to_end(&mut longer).map_err(|e| self.text.undecodable(&e))?;
                    *held = longer.into();
                }
                held.slice(..length.min(held.len()))
            }
        };
        let at_end = block.len() < length;
        Ok((block, at_end))
    }

    /// Moves past bytes that were just peeked at.
    pub fn advance(&mut self, length: usize) {
        self.offset += length as u64;
        if let Some((_, held)) = &mut self.stream {
            held.advance(length);
        }
    }
}

/// Finds the lines of offsets that come in order.
pub(crate) struct LineCounter {
    window: Window,
    line: u64,
    previous: u8,
}

impl LineCounter {
    pub fn new(text: &Text) -> Result<Self> {
        Ok(Self { window: text.window(0)?, line: 1, previous: 0 })
    }

    pub fn path(&self) -> &str {
        self.window.text.path()
    }

    pub fn line_at(&mut self, offset: u64) -> Result<u64> {
        loop {
            let (block, _) = self.window.peek((offset - self.window.offset).min(BLOCK_BYTES as u64) as usize)?;
            let Some(&last) = block.last() else { return Ok(self.line) };
            self.line += Self::breaks(std::mem::replace(&mut self.previous, last), &block);
            self.window.advance(block.len());
        }
    }

    /// The line breaks in `block`, which follows the byte `previous`.
    pub fn breaks(previous: u8, block: &[u8]) -> u64 {
        let follows_return = |at: usize| at.checked_sub(1).map_or(previous, |at| block[at]) == b'\r';
        memchr::memchr2_iter(b'\n', b'\r', block).filter(|&at| block[at] == b'\r' || !follows_return(at)).count() as u64
    }
}

pub(crate) fn not_utf8() -> Error {
    Error::invalid("the text is not UTF-8")
        .with_hint("name its encoding with the option encoding, such as 'windows-1252' or 'utf-16'")
}

/// A value as messages quote it.
pub(crate) fn excerpt(value: &str) -> String {
    const MAX_CHARACTERS: usize = 40;
    let shown = value.chars().take(MAX_CHARACTERS).map(|c| if c.is_control() { ' ' } else { c });
    let rest = if value.chars().nth(MAX_CHARACTERS).is_some() { "..." } else { "" };
    format!("'{}{rest}'", shown.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::cut;

    #[test]
    fn splits_follow_blocks() {
        const MB: u64 = 1 << 20;
        assert_eq!(cut(9..150 * MB, 64 * MB, 64 * MB), [9..64 * MB, 64 * MB..128 * MB, 128 * MB..150 * MB]);
        assert_eq!(cut(0..20 * MB, 10 * MB, 16 * MB), [0..8 * MB, 8 * MB..16 * MB, 16 * MB..20 * MB]);
        assert_eq!(cut(0..20 * MB, 10 * MB, MB), [0..10 * MB, 10 * MB..20 * MB]);
    }
}
