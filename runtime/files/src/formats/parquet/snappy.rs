//! Inflates Snappy pages. Keys and numbers compress to short literals and copies in no order that
//! a processor could predict, so the usual element is decoded without a branch on its kind.

use std::hint::select_unpredictable;

use bytes::Bytes;

use super::runs::varint;

const LITERAL: usize = 0;

/// Every usual element moves this many bytes, of which later ones overwrite what was too much.
const STEP: usize = 16;

/// Three bytes at most stand for 64.
const MAX_RATIO: usize = 22;

/// What a tag says of a usual element. Any other has a `length` above [`STEP`].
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
    let mut elements = [Element { length: u16::MAX, distance: 0, mask: 0, min_distance: 0 }; 256];
    let mut tag = 0;
    while tag < 256 {
        let (long, short) = ((tag >> 2) + 1, (tag >> 2 & 7) + 4);
        match tag & 3 {
            0 => elements[tag as usize].length = long,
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

/// `None` if the data is not Snappy.
pub(super) fn inflate(data: &Bytes) -> Option<Bytes> {
    let mut at = 0;
    let length = varint(data, &mut at)? as usize;
    if length > data.len().saturating_mul(MAX_RATIO) {
        return None;
    }
    // Bit-packed keys seldom shrink, which leaves a page as one literal.
    if let Some((start, end)) = literal(data, at)
        && (end - start, end) == (length, data.len())
    {
        return Some(data.slice(start..));
    }
    let mut out = Vec::with_capacity(length);
    while at < data.len() {
        at = usual_elements(data, at, &mut out, length);
        at = any_element(data, at, &mut out, length)?;
    }
    (out.len() == length).then(|| out.into())
}

/// Decodes up to an unusual element or to near either end. Returns where it stopped, which is
/// within `data`.
#[inline]
fn usual_elements(data: &[u8], mut at: usize, out: &mut Vec<u8>, length: usize) -> usize {
    let (data_end, out_end) = (data.len().saturating_sub(STEP + 1), length.min(out.capacity()).saturating_sub(STEP));
    let (from, to, mut done) = (data.as_ptr(), out.as_mut_ptr(), out.len());
    if at >= data_end {
        return at;
    }
    let mut tag = usize::from(data[at]);
    while at < data_end && done < out_end {
        let Element { length, distance, mask, min_distance } = ELEMENTS[tag];
        // SAFETY: the loop's condition leaves a tag, a step and the next tag in `data`, and a step
        // in `out`. A copy starts within what is written and takes only that, as is checked below.
        unsafe {
            let distance = usize::from(distance | u16::from_le(from.add(at + 1).cast::<u16>().read_unaligned()) & mask);
            if usize::from(length) > STEP || distance < usize::from(min_distance) || distance > done {
                break;
            }
            let is_literal = tag & 3 == LITERAL;
            std::ptr::copy(
                select_unpredictable(is_literal, from.add(at + 1), to.add(done - distance)),
                to.add(done),
                STEP,
            );
            done += usize::from(length);
            let (past_literal, past_copy) = (at + (tag >> 2) + 2, at + (tag & 3) + 1);
            at = select_unpredictable(is_literal, past_literal, past_copy);
            tag = usize::from(*from.add(at));
        }
    }
    // SAFETY: the elements have written every byte up to `done`.
    unsafe { out.set_len(done) };
    at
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
    if distance >= length && out.len() + 64 <= limit {
        // SAFETY: 64 bytes, which is the longest copy, fit from either place, and the `length`
        // of them that are kept were written.
        unsafe {
            std::ptr::copy(out.as_ptr().add(start), out.as_mut_ptr().add(out.len()), 64);
            out.set_len(end);
        }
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
            assert_eq!(inflate(&sound.clone().into()), Some(plain.into()));
            for _ in 0..10 {
                let mut damaged = sound.clone();
                damaged[random.random_range(0..sound.len())] = random.random();
                let expected = snap::raw::Decoder::new().decompress_vec(&damaged).ok();
                assert_eq!(inflate(&damaged.into()), expected.map(Bytes::from));
            }
        }
    }
}
