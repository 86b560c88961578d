//! Inflates Snappy pages. Keys and numbers compress to short literals and copies in no order that
//! a processor could predict, so the usual element is decoded without a branch on its kind. Each
//! element's place follows from the one before, and a second page fills that wait.

use std::hint::select_unpredictable;

use bytes::Bytes;

use super::runs::varint;

const LITERAL: usize = 0;

/// Every usual element moves this many bytes, of which later ones overwrite what was too much.
const STEP: usize = 16;
/// Or this many, which is the longest copy and more than a literal with its length in its tag.
const LONG_STEP: usize = 64;

/// Three bytes at most stand for 64.
const MAX_RATIO: usize = 22;

/// What a tag says of a usual element. Any other has a `min_distance` that it cannot reach.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Element {
    length: u16,
    /// A copy's distance is this, with the bits of the two bytes after the tag that `mask` keeps.
    distance: u16,
    mask: u16,
    /// The least distance at which a copy does not run into itself.
    min_distance: u16,
}

const ELEMENTS: [Element; 256] = {
    let mut elements = [Element { length: 0, distance: 0, mask: 0, min_distance: 1 }; 256];
    let mut tag = 0;
    while tag < 256 {
        let (long, short) = ((tag >> 2) + 1, (tag >> 2 & 7) + 4);
        match tag & 3 {
            0 if long > 60 => {}
            0 => elements[tag as usize] = Element { length: long, distance: 0, mask: 0, min_distance: 0 },
            1 => {
                elements[tag as usize] =
                    Element { length: short, distance: tag >> 5 << 8, mask: 0xff, min_distance: short }
            }
            2 => elements[tag as usize] = Element { length: long, distance: 0, mask: 0xffff, min_distance: long },
            _ => {}
        }
        tag += 1;
    }
    elements
};

/// What the data says that it inflates to.
pub(super) fn length(data: &[u8]) -> Option<usize> {
    varint(data, &mut 0).map(|length| length as usize)
}

/// `None` if the data is not Snappy.
pub(super) fn inflate(data: &Bytes) -> Option<Bytes> {
    Stream::new(data)?.finish()
}

/// Quicker than one after the other.
pub(super) fn inflate_two(first: &Bytes, second: &Bytes) -> Option<[Bytes; 2]> {
    let mut both = [Stream::new(first)?, Stream::new(second)?];
    advance(&mut both)?;
    let [first, second] = both;
    Some([first.finish()?, second.finish()?])
}

struct Stream<'a> {
    data: &'a Bytes,
    at: usize,
    out: Vec<u8>,
    length: usize,
    /// Bit-packed keys seldom shrink, which leaves a page as one literal, from here on.
    whole_from: Option<usize>,
}

impl<'a> Stream<'a> {
    fn new(data: &'a Bytes) -> Option<Self> {
        let mut at = 0;
        let length = varint(data, &mut at)? as usize;
        Some(match literal(data, at) {
            _ if length > data.len().saturating_mul(MAX_RATIO) => return None,
            Some((start, end)) if (end - start, end) == (length, data.len()) => {
                Self { data, at: end, out: Vec::new(), length, whole_from: Some(start) }
            }
            _ => Self { data, at, out: Vec::with_capacity(length), length, whole_from: None },
        })
    }

    fn finish(mut self) -> Option<Bytes> {
        advance(std::array::from_mut(&mut self))?;
        match self.whole_from {
            Some(start) => Some(self.data.slice(start..)),
            None => (self.out.len() == self.length).then(|| self.out.into()),
        }
    }

    /// So many usual elements, and the tag after them, lie within both the data and the output.
    fn safe_steps(&self) -> usize {
        (self.data.len() - self.at - 1).min(self.length - self.out.len()) / LONG_STEP
    }
}

/// Decodes until one of the streams ends.
#[inline(always)]
fn advance<const N: usize>(streams: &mut [Stream; N]) -> Option<()> {
    while streams.iter().all(|stream| stream.at < stream.data.len()) {
        usual_elements(streams);
        for Stream { data, at, out, length, .. } in &mut *streams {
            *at = any_element(data, *at, out, *length)?;
        }
    }
    Some(())
}

/// Decodes up to an unusual element, or for the safe number of steps. No stream may have ended, and none does.
#[inline(always)]
fn usual_elements<const N: usize>(streams: &mut [Stream; N]) {
    let steps = streams.iter().map(Stream::safe_steps).fold(usize::MAX, usize::min);
    let mut places = streams.each_mut().map(|Stream { data, at, out, .. }| {
        let (from, start) = (data[*at..].as_ptr(), out.as_mut_ptr());
        (usize::from(data[*at]), from, start.wrapping_add(out.len()), start)
    });
    'usual: for _ in 0..steps {
        for (tag, from, to, start) in &mut places {
            let Element { length, distance, mask, min_distance } = ELEMENTS[*tag & 0xff];
            // SAFETY: a step reaches a tag and a long step into the data, and a long step into the output, as
            // `safe_steps` allows. A copy starts within what is written and keeps only that, as is checked below.
            unsafe {
                let distance = usize::from(distance | u16::from_le(from.add(1).cast::<u16>().read_unaligned()) & mask);
                if distance < usize::from(min_distance) || distance > to.offset_from_unsigned(*start) {
                    break 'usual;
                }
                let is_literal = *tag & 3 == LITERAL;
                let source = select_unpredictable(is_literal, from.add(1), to.sub(distance));
                std::ptr::copy(source, *to, STEP);
                if usize::from(length) > STEP {
                    std::ptr::copy(source.add(STEP), to.add(STEP), LONG_STEP - STEP);
                }
                *to = to.add(length.into());
                *from = from.add(select_unpredictable(is_literal, (*tag >> 2) + 2, (*tag & 3) + 1));
                *tag = usize::from(**from);
            }
        }
    }
    for (stream, (_, from, to, start)) in streams.iter_mut().zip(places) {
        // SAFETY: each pair of pointers is into one buffer, and the elements have written every byte up to `to`.
        unsafe {
            stream.at = from.offset_from_unsigned(stream.data.as_ptr());
            stream.out.set_len(to.offset_from_unsigned(start));
        }
    }
}

fn number(data: &[u8], at: usize, bytes: usize) -> Option<usize> {
    Some(data.get(at..at + bytes)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// Where the bytes of the element at `at` are, if it is a literal.
fn literal(data: &[u8], at: usize) -> Option<(usize, usize)> {
    let tag = usize::from(*data.get(at).filter(|&&tag| usize::from(tag) & 3 == LITERAL)?);
    let extra = (tag >> 2).saturating_sub(59);
    let length = 1 + if extra == 0 { tag >> 2 } else { number(data, at + 1, extra)? };
    Some((at + 1 + extra, at + 1 + extra + length))
}

/// Decodes one element, and returns where the next is.
#[inline]
fn any_element(data: &[u8], at: usize, out: &mut Vec<u8>, limit: usize) -> Option<usize> {
    let tag = usize::from(data[at]);
    let (length, distance, next) = match tag & 3 {
        LITERAL => {
            let (start, end) = literal(data, at).filter(|(start, end)| end - start <= limit - out.len())?;
            out.extend_from_slice(data.get(start..end)?);
            return Some(end);
        }
        1 => ((tag >> 2 & 7) + 4, tag >> 5 << 8 | number(data, at + 1, 1)?, at + 2),
        2 => ((tag >> 2) + 1, number(data, at + 1, 2)?, at + 3),
        _ => ((tag >> 2) + 1, number(data, at + 1, 4)?, at + 5),
    };
    let (start, end) = (out.len().checked_sub(distance)?, out.len() + length);
    if distance == 0 || end > limit {
        return None;
    }
    // A copy that runs into itself repeats a pattern, of which each round doubles what there is.
    while out.len() < end {
        out.extend_from_within(start..out.len().min(start + end - out.len()));
    }
    Some(next)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_the_library_on_sound_and_damaged_data() {
        let mut random = StdRng::seed_from_u64(5);
        let mut earlier = (Bytes::from_static(&[0]), Bytes::new());
        for round in 0..400 {
            let (mut plain, size) = (Vec::new(), if round % 100 == 0 { 140_000 } else { round * 4 });
            while plain.len() < size {
                let length = 1 << random.random_range(0..8);
                let (length, distance) = (random.random_range(1..=length), 1 << random.random_range(0..14));
                match plain.len().checked_sub(random.random_range(1..=distance)) {
                    Some(start) if round % 7 > 0 && random.random() => {
                        (start..start + length).for_each(|at| plain.push(plain[at]))
                    }
                    _ => plain.extend((0..length).map(|_| random.random::<u8>())),
                }
            }
            let sound = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
            assert_eq!(inflate(&sound.clone().into()), Some(plain.clone().into()));
            for _ in 0..10 {
                let mut damaged = sound.clone();
                damaged[random.random_range(0..sound.len())] = random.random();
                let expected = snap::raw::Decoder::new().decompress_vec(&damaged).ok();
                let (damaged, expected) = (damaged.into(), expected.map(Bytes::from));
                assert_eq!(inflate(&damaged), expected);
                assert_eq!(inflate_two(&earlier.0, &damaged), expected.clone().map(|it| [earlier.1.clone(), it]));
                assert_eq!(inflate_two(&damaged, &earlier.0), expected.map(|it| [it, earlier.1.clone()]));
            }
            earlier = (sound.into(), plain.into());
        }
    }
}
