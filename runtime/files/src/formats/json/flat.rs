//! A short way through the usual JSON Lines: one object a line, with known keys, no nesting, and
//! no escapes in what is wanted. It refuses nothing: it leaves all else to the library's parser.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow_schema::{DataType, Fields};
use bytes::Bytes;

use crate::formats::Decoded;
use crate::formats::cells::{self, Cells, Spelling};
use crate::formats::views::{INLINE_BYTES, view};

/// Where a value is in its block. No value starts at 0, so that stands for null.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u32,
    length: u32,
}

pub(super) struct FlatLines {
    /// Each key in its quotes, and its place among the wanted fields.
    keys: Vec<(Vec<u8>, Option<usize>)>,
    fields: Fields,
    spelling: Spelling,
}

impl FlatLines {
    pub fn new(keys: &[(String, Option<usize>)], fields: &Fields, inferred: bool) -> Option<Self> {
        let is_flat = |of: &DataType| *of == DataType::Utf8View || cells::is_parsed(of);
        let quoted =
            |(key, place): &(String, _)| (serde_json::Value::from(key.as_str()).to_string().into_bytes(), *place);
        fields.iter().all(|field| is_flat(field.data_type())).then(|| Self {
            keys: keys.iter().map(quoted).collect(),
            fields: fields.clone(),
            spelling: Spelling { inferred, ..Spelling::default() },
        })
    }

    /// Decodes up to `max_rows` of the whole lines in `block`, and says how many bytes they take.
    pub fn decode(&self, block: &Bytes, max_rows: usize) -> Option<(Decoded, usize)> {
        let mut columns = vec![Vec::new(); self.fields.len()];
        let (mut at, mut rows) = (0, 0);
        while at < block.len() && rows < max_rows {
            if matches!(block[at], b'\n' | b'\r' | b' ') {
                at += 1;
                continue;
            }
            columns.iter_mut().for_each(|spans| spans.push(Span::default()));
            at = self.object(block, at, |place, span| columns[place][rows] = span)?;
            rows += 1;
        }
        let text = simdutf8::basic::from_utf8(&block[..at]).ok()?;
        let column = |(spans, field): (&Vec<Span>, &arrow_schema::FieldRef)| match field.data_type() {
            DataType::Utf8View => Some(Some(strings(block, spans))),
            other => cells::parse(&Column { text, spans }, other, &self.spelling).ok().map(Some),
        };
        Some((Decoded { columns: columns.iter().zip(&self.fields).map(column).collect::<Option<_>>()?, rows }, at))
    }

    /// Returns where the object ends.
    #[inline]
    fn object(&self, data: &[u8], mut at: usize, mut found: impl FnMut(usize, Span)) -> Option<usize> {
        let past = |at: usize, byte: u8| {
            (*data.get(at)? == byte).then(|| at + 1 + usize::from(data.get(at + 1) == Some(&b' ')))
        };
        at = past(at, b'{')?;
        let mut expected = 0;
        loop {
            let is_here = |&index: &usize| starts_with(&data[at..], &self.keys[index].0);
            let index = (expected..self.keys.len()).chain(0..expected).find(is_here)?;
            let (key, place) = &self.keys[index];
            expected = index + 1;
            at = past(at + key.len(), b':')?;
            let (start, length);
            if *data.get(at)? == b'"' {
                start = at + 1;
                at = start + first_of(&data[start..], [b'"', b'\\'])?;
                while data[at] == b'\\' && place.is_none() {
                    at += 2 + first_of(data.get(at + 2..)?, [b'"', b'\\'])?;
                }
                length = (data[at] == b'"').then_some(at - start)?;
                at += 1;
            } else {
                length = first_of(&data[at..], [b',', b'}'])?;
                start = match &data[at..at + length] {
                    [b'-' | b'0'..=b'9', ..] | b"true" | b"false" if is_one_token(&data[at..at + length]) => at,
                    b"null" => 0,
                    _ => return None,
                };
                at += length;
            }
            if let Some(place) = place {
                found(*place, Span { start: start as u32, length: if start == 0 { 0 } else { length as u32 } });
            }
            if *data.get(at)? == b'}' {
                return Some(at + 1);
            }
            at = past(at, b',')?;
        }
    }
}

/// Most keys are too short to be worth a call.
#[inline(always)]
fn starts_with(data: &[u8], key: &[u8]) -> bool {
    data.len() >= key.len() && data.iter().zip(key).all(|(a, b)| a == b)
}

#[inline(always)]
fn is_one_token(literal: &[u8]) -> bool {
    literal.iter().all(|&byte| matches!(byte, b'+'..=b'9' | b'E' | b'a'..=b'z'))
}

/// Most values are too short to be worth a call, so their first bytes are searched here.
#[inline(always)]
fn first_of(data: &[u8], bytes: [u8; 2]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 255;
    if let Some(head) = data.first_chunk() {
        let [one, other] = bytes.map(|byte| u128::from_le_bytes(*head) ^ (ONES * u128::from(byte)));
        let found = (one.wrapping_sub(ONES) & !one | other.wrapping_sub(ONES) & !other) & (ONES << 7);
        if found != 0 {
            return Some(found.trailing_zeros() as usize / 8);
        }
    }
    memchr::memchr2(bytes[0], bytes[1], data)
}

fn strings(block: &Bytes, spans: &[Span]) -> ArrayRef {
    let views: Vec<u128> = spans.iter().map(|span| view(block, span.start as usize, span.length as usize, 0)).collect();
    let nulls =
        Some(spans.iter().map(|span| span.start > 0).collect::<NullBuffer>()).filter(|nulls| nulls.null_count() > 0);
    let has_long = spans.iter().any(|span| span.length as usize > INLINE_BYTES);
    let buffers = if has_long { vec![block.clone().into()] } else { Vec::new() };
    // SAFETY: the spans lie between ASCII bytes of text that was checked to be UTF-8.
    Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers.into(), nulls) })
}

struct Column<'a> {
    text: &'a str,
    spans: &'a [Span],
}

impl Cells for Column<'_> {
    fn rows(&self) -> usize {
        self.spans.len()
    }

    fn stored(&self, row: usize) -> (&[u8], usize) {
        let Span { start, length } = self.spans[row];
        (&self.text.as_bytes()[start as usize..], length as usize)
    }

    fn value(&self, row: usize) -> Option<&str> {
        let Span { start, length } = self.spans[row];
        (start > 0).then(|| &self.text[start as usize..(start + length) as usize])
    }
}
