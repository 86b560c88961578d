//! Cuts text into lines and fields, a block at a time, by finding separators 64 bytes at once.

use std::ops::Range;

use bytes::Bytes;

use super::quotes::{Dialect, Quotes, Stray};
use crate::formats::text::Window;
use crate::{Error, Result};

/// Whole records, checked to be UTF-8.
pub(super) struct Block {
    pub dialect: Dialect,
    pub data: Bytes,
    /// Where `data` is in the text.
    pub offset: u64,
    pub has_quotes: bool,
    /// The position just past each separator, after a first entry of 0. Field `i` runs from
    /// `starts[i]` to the byte before `starts[i + 1]`.
    starts: Vec<u32>,
    /// For each line break, the number of fields up to it.
    breaks: Vec<u32>,
}

/// A record: its first field, and how many it has.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub first: usize,
    pub fields: usize,
}

/// Why a block cannot be loaded, with a position in it.
pub(super) enum Fault {
    Read(Error),
    Stray(usize),
    Unclosed(usize),
    NotUtf8(usize),
    TooLong,
}

impl Block {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, data: Bytes::new(), offset: 0, has_quotes: false, starts: Vec::new(), breaks: Vec::new() }
    }

    /// Takes about `length` bytes of whole records from `window`. Returns false at the end.
    pub fn load(&mut self, window: &mut Window, length: usize, max_record_bytes: usize, inside: bool) -> Result<bool> {
        self.try_load(window, length, max_record_bytes, inside).map_err(|fault| {
            let (text, offset) = (&window.text, |at: usize| window.offset + at as u64);
            match fault {
                Fault::Read(error) => error,
                Fault::Stray(at) => text.error_at(offset(at), "text follows the quote that closes a field").with_hint(
                    "a quote within quotes must be doubled; otherwise set the option escape to '\\', or quote to ''",
                ),
                Fault::Unclosed(at) => text
                    .error_at(offset(at), "a quote is never closed")
                    .with_hint("if quotes are ordinary characters in this file, set the option quote to ''"),
                Fault::NotUtf8(at) => text.not_utf8(offset(at)),
                Fault::TooLong => text.too_long(offset(0)),
            }
        })
    }

    /// Leaves a fault without its line, which takes a pass over the file to find.
    pub fn try_load(
        &mut self,
        window: &mut Window,
        length: usize,
        max_record_bytes: usize,
        inside: bool,
    ) -> Result<bool, Fault> {
        self.offset = window.offset;
        let mut length = length.min(max_record_bytes);
        loop {
            let (mut data, at_end) = window.peek(length).map_err(Fault::Read)?;
            if !at_end && data.ends_with(b"\r") {
                data.truncate(data.len() - 1);
            }
            let is_open = self.cut(&data, inside).map_err(Fault::Stray)?;
            let mut whole = self.breaks.last().map_or(0, |&fields| self.starts[fields as usize] as usize);
            if at_end && whole < data.len() {
                if is_open {
                    return Err(Fault::Unclosed(whole));
                }
                self.breaks.push(self.starts.len() as u32);
                self.starts.push(data.len() as u32 + 1);
                whole = data.len();
            }
            if whole > 0 || at_end {
                data.truncate(whole);
                simdutf8::compat::from_utf8(&data).map_err(|error| Fault::NotUtf8(error.valid_up_to()))?;
                window.advance(whole);
                self.data = data;
                return Ok(whole > 0);
            }
            if length >= max_record_bytes {
                return Err(Fault::TooLong);
            }
            length = max_record_bytes.min(length * 4);
        }
    }

    /// Returns whether `data` ends within quotes. Fails with the position of a stray quote.
    fn cut(&mut self, data: &[u8], inside: bool) -> Result<bool, usize> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt") {
            // SAFETY: the processor has these features.
            return unsafe { self.cut_with_avx2(data, inside) };
        }
        self.cut_with(data, inside, equal_bytes)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,popcnt")]
    fn cut_with_avx2(&mut self, data: &[u8], inside: bool) -> Result<bool, usize> {
        use std::arch::x86_64::*;
        self.cut_with(data, inside, |chunk, byte| {
            // SAFETY: each load is of one half of the 64 bytes.
            let halves = unsafe { [0, 32].map(|at| _mm256_loadu_si256(chunk.as_ptr().add(at).cast())) };
            let [low, high] =
                halves.map(|half| _mm256_movemask_epi8(_mm256_cmpeq_epi8(half, _mm256_set1_epi8(byte as i8))) as u32);
            u64::from(high) << 32 | u64::from(low)
        })
    }

    #[inline(always)]
    fn cut_with(&mut self, data: &[u8], inside: bool, equal: impl Fn(&[u8; 64], u8) -> u64) -> Result<bool, usize> {
        let dialect = self.dialect;
        let mut quotes = Quotes::new(inside);
        self.has_quotes = inside;
        self.breaks.clear();
        self.starts.clear();
        self.starts.push(0);
        let (chunks, rest) = data.as_chunks::<64>();
        let mut last = [0xff; 64];
        last[..rest.len()].copy_from_slice(rest);
        for (index, chunk) in chunks.iter().chain([&last]).enumerate() {
            let base = index * 64;
            let mut quoted = if quotes.inside { u64::MAX } else { 0 };
            let mut marks = dialect.quote.map_or(0, |quote| equal(chunk, quote));
            while marks != 0 {
                let (bit, was_inside) = (marks.trailing_zeros(), quotes.inside);
                let at = base + bit as usize;
                quotes.step(&dialect, data, at).map_err(|Stray| at)?;
                quoted ^= u64::from(quotes.inside != was_inside).wrapping_neg() << bit;
                self.has_quotes = true;
                marks &= marks - 1;
            }
            let mut breaks = (equal(chunk, b'\n') | equal(chunk, b'\r')) & !quoted;
            let mut separators = breaks | equal(chunk, dialect.delimiter) & !quoted;
            let before = self.starts.len();
            while breaks != 0 {
                let earlier = separators & !breaks.wrapping_neg() & !breaks;
                self.breaks.push(before as u32 + earlier.count_ones());
                breaks &= breaks - 1;
            }

            // Writing too many positions costs less than a loop whose length cannot be predicted.
            let count = separators.count_ones() as usize;
            self.starts.reserve(64);
            for group in self.starts.spare_capacity_mut()[..64].as_chunks_mut::<8>().0 {
                for slot in group {
                    slot.write(base as u32 + separators.trailing_zeros() + 1);
                    separators &= separators.wrapping_sub(1);
                }
                if separators == 0 {
                    break;
                }
            }
            // SAFETY: the loop has written a position for each of the `count` separators.
            unsafe { self.starts.set_len(before + count) };
        }
        Ok(quotes.inside)
    }

    pub fn lines(&self) -> impl Iterator<Item = Line> + use<'_> {
        let mut next = 0;
        self.breaks.iter().filter_map(move |&end| {
            let first = std::mem::replace(&mut next, end as usize);
            let line = Line { first, fields: end as usize - first };
            let start = self.starts[first] as usize;
            let is_half_of_crlf = line.fields == 1 && start > 0 && self.data[start - 1..].starts_with(b"\r\n");
            (!is_half_of_crlf).then_some(line)
        })
    }

    #[inline(always)]
    pub fn field(&self, index: usize) -> Range<usize> {
        let start = self.starts[index] as usize;
        start..(self.starts[index + 1] as usize - 1).max(start)
    }

    /// The bytes of the line whose first field is `first`.
    pub fn record(&self, first: usize) -> Range<usize> {
        let start = self.starts[first];
        let mut ends = self.breaks.iter().map(|&fields| self.starts[fields as usize]);
        start as usize..ends.find(|&end| end > start).map_or(self.data.len(), |end| end as usize - 1)
    }

    pub fn offset_of(&self, field: usize) -> u64 {
        self.offset + u64::from(self.starts[field])
    }

    /// Copies a short line, with empty fields after it up to `fields`.
    pub fn pad(&mut self, line: Line, fields: usize) -> Line {
        let first = self.starts.len();
        self.starts.extend_from_within(line.first..line.first + line.fields + 1);
        let end = self.starts[first + line.fields];
        self.starts.resize(first + fields + 1, end);
        Line { first, fields }
    }

    /// The bytes of a field, which padding may have put one past the end.
    #[inline(always)]
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        self.data.get(range).unwrap_or_default()
    }

    /// Leaves out the padding around a field.
    pub fn trim(&self, mut range: Range<usize>) -> Range<usize> {
        while !range.is_empty() && self.dialect.is_padding(self.data[range.start]) {
            range.start += 1;
        }
        while !range.is_empty() && self.dialect.is_padding(self.data[range.end - 1]) {
            range.end -= 1;
        }
        range
    }

    /// What lies within a field's quotes, if it has any.
    #[inline]
    pub fn quoted(&self, range: Range<usize>) -> Option<Range<usize>> {
        let range = self.trim(range);
        (range.len() >= 2 && Some(self.data[range.start]) == self.dialect.quote).then(|| range.start + 1..range.end - 1)
    }

    /// Appends what lies within quotes, with its doubled and escaped quotes made single.
    pub fn unescape(&self, within: Range<usize>, out: &mut Vec<u8>) {
        let mut bytes = self.data[within].iter().copied().peekable();
        let is_special = |byte: &u8| [self.dialect.quote, self.dialect.escape].contains(&Some(*byte));
        while let Some(byte) = bytes.next() {
            out.push(bytes.next_if(|next| is_special(&byte) && is_special(next)).unwrap_or(byte));
        }
    }

    /// A field without quotes or padding. Quotes within it stay as they are stored.
    pub fn value(&self, index: usize) -> &str {
        let range = self.field(index);
        let bytes = self.bytes(self.quoted(range.clone()).unwrap_or(range)).trim_ascii();
        // SAFETY: the block is UTF-8, and these bytes lie between ASCII ones.
        unsafe { std::str::from_utf8_unchecked(bytes) }
    }

    /// Whether these fields hold nothing, not even `""`.
    #[inline]
    pub fn are_blank(&self, fields: Range<usize>) -> bool {
        fields.into_iter().all(|field| self.bytes(self.field(field)).iter().all(|&byte| byte == b' '))
    }
}

/// A bit for each byte of `chunk` that is `byte`, found eight bytes at a time.
fn equal_bytes(chunk: &[u8; 64], byte: u8) -> u64 {
    const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    chunk.as_chunks::<8>().0.iter().rfold(0, |mask, word| {
        let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([byte; 8]);
        let equal = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        mask << 8 | (equal >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_portable_search_finds_the_same_separators() {
        let text = "é,\"a,\n\"\"b\",-\u{ac},5\" nail\r\n,,\n".repeat(70);
        let dialect = Dialect { delimiter: b',', quote: Some(b'"'), escape: None };
        let (mut native, mut portable) = (Block::new(dialect), Block::new(dialect));
        assert_eq!(native.cut(text.as_bytes(), false), Ok(false));
        assert_eq!(portable.cut_with(text.as_bytes(), false, equal_bytes), Ok(false));
        assert_eq!((portable.starts.len(), portable.breaks.len()), (1 + 8 * 70, 3 * 70));
        assert_eq!((native.starts, native.breaks), (portable.starts, portable.breaks));
    }
}
