//! Follows quotes, and tells whether a line in the middle of a file starts inside them.
//!
//! A line starts either outside quotes or inside. Both guesses are followed from some way back,
//! until they agree or one of them breaks a rule of the format. The answer is never a guess.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::formats::text::{BLOCK_BYTES, Text};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Keeps the quote after it from closing a field, as a second quote also does.
    pub escape: Option<u8>,
}

impl Dialect {
    pub fn is_padding(&self, byte: u8) -> bool {
        byte == b' ' && self.delimiter != b' '
    }

    /// Whether the first of `bytes` that is not padding ends a field.
    #[inline]
    fn reaches_boundary<'a>(&self, mut bytes: impl Iterator<Item = &'a u8>) -> bool {
        bytes
            .find(|&&byte| !self.is_padding(byte))
            .is_none_or(|&byte| byte == self.delimiter || matches!(byte, b'\n' | b'\r'))
    }
}

/// Text follows the quote that closes a field.
pub(super) struct Stray;

/// The state within one block of text, which starts a line.
pub(super) struct Quotes {
    pub inside: bool,
    /// The position of the second quote of a doubled one.
    doubled: usize,
}

impl Quotes {
    pub fn new(inside: bool) -> Self {
        Self { inside, doubled: usize::MAX }
    }

    /// Takes the quote at `at`. Only at the start of a field does one open, so `5" nail` is text.
    #[inline]
    pub fn step(&mut self, dialect: &Dialect, data: &[u8], at: usize) -> Result<(), Stray> {
        let before = data[..at].iter().rev();
        let is_escaped = |escape| before.clone().take_while(|&&byte| byte == escape).count() % 2 == 1;
        if !self.inside {
            self.inside = dialect.reaches_boundary(before);
        } else if at == self.doubled || dialect.escape.is_some_and(is_escaped) {
        } else if data.get(at + 1) == Some(&data[at]) {
            self.doubled = at + 1;
        } else if dialect.reaches_boundary(data[at + 1..].iter()) {
            self.inside = false;
        } else {
            return Err(Stray);
        }
        Ok(())
    }
}

/// Whether the line that starts at `line` is within quotes. The first record starts at `floor`.
pub(super) fn starts_inside(
    text: &Text,
    dialect: &Dialect,
    max_record_bytes: usize,
    floor: u64,
    line: u64,
) -> Result<bool> {
    let Some(quote) = dialect.quote else { return Ok(false) };
    let limit = max_record_bytes as u64;
    let mut back = 16 << 10;
    loop {
        let from = text.next_line(line.saturating_sub(back).max(floor))?.min(line);
        // Each guess holds where its open quote is, if it has one.
        let mut guesses = if from <= floor { vec![None] } else { vec![None, Some(from)] };
        let mut window = text.window(from)?;
        let mut length = BLOCK_BYTES as u64;
        while window.offset < line && !guesses.is_empty() {
            let (offset, left) = (window.offset, line - window.offset);
            let (block, _) = window.peek(length.min(left) as usize)?;
            let whole = if left <= length {
                Some(block.len())
            } else {
                memchr::memrchr2(b'\n', b'\r', &block).map(|at| at + 1)
            };
            let Some(whole) = whole else {
                if length > limit {
                    return Err(text.too_long(offset));
                }
                length *= 2;
                continue;
            };
            window.advance(whole);
            guesses.retain_mut(|opened| {
                let mut quotes = Quotes::new(opened.is_some());
                let follows_rules = memchr::memchr_iter(quote, &block[..whole]).all(|at| {
                    let step = quotes.step(dialect, &block[..whole], at);
                    *opened = quotes.inside.then(|| opened.unwrap_or(offset + at as u64));
                    step.is_ok()
                });
                follows_rules && opened.is_none_or(|opened| window.offset - opened <= limit)
            });
        }
        match guesses[..] {
            [one, other] if one.is_some() != other.is_some() => {
                back = if back < limit { limit + (64 << 10) } else { back * 4 }
            }
            // With no guess left the file is malformed, which the split that holds the fault reports.
            _ => return Ok(guesses.first().is_some_and(Option::is_some)),
        }
    }
}
