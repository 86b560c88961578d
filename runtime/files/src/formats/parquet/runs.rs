//! Parquet's hybrid of repeated and bit-packed runs, which holds dictionary keys and NULL flags.

use std::mem::MaybeUninit;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::ArrowNativeType;
use bytes::{Buf, Bytes};
use parquet::errors::Result;

use super::pages::{corrupt, cut_short};

#[inline]
pub(super) fn varint(data: &[u8], at: &mut usize) -> Option<u64> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = *data.get(*at)?;
        *at += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Decodes one-bit definition levels: `None` if cut short, `Some(None)` if nothing is NULL.
pub(super) fn validity(data: &[u8], rows: usize) -> Option<Option<NullBuffer>> {
    /// So many bits, at any place within a byte, fit in one word.
    const STEP: usize = 56;
    let (mut bytes, mut done, mut at) = (Vec::new(), 0, 0);
    // The bits of the byte that `done` is in.
    let mut open = 0;
    while done < rows {
        let header = varint(data, &mut at)? as usize;
        let (length, is_packed) = (header >> 1, header & 1 == 1);
        let count = (rows - done).min(if is_packed { length * 8 } else { length });
        let stored = data.get(at..).filter(|rest| rest.len() >= if is_packed { count.div_ceil(8) } else { 1 })?;
        at += if is_packed { length } else { 1 };
        let repeated = if is_packed || stored[0] == 0 { 0 } else { u64::MAX };
        if repeated != 0 && count == rows {
            return Some(None);
        }
        if bytes.len() < (done + count) / 8 + 8 {
            bytes.resize(rows.min(2 * (done + count).max(1 << 16)) / 8 + 8, 0);
        }
        for first in (0..count).step_by(STEP) {
            let (word, bits) = (if is_packed { word(&stored[first / 8..]) } else { repeated }, STEP.min(count - first));
            let word = open | (word & ((1 << bits) - 1)) << (done % 8);
            bytes[done / 8..][..8].copy_from_slice(&word.to_le_bytes());
            open = word >> ((done % 8 + bits) / 8 * 8);
            done += bits;
        }
    }
    Some(Some(NullBuffer::new(BooleanBuffer::new(bytes.into(), 0, rows))))
}

/// The first eight bytes, or as many as there are.
#[inline]
fn word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

enum Run {
    Repeated(u32),
    /// Holds the position of the next key, in bits.
    Packed(usize),
}

/// The dictionary keys of one page.
pub(super) struct Keys {
    data: Bytes,
    width: usize,
    next_header: usize,
    run: Run,
    run_left: usize,
}

/// So many keys stay in the first-level cache between being unpacked and being looked up.
const BLOCK_KEYS: usize = 1024;

impl Keys {
    pub fn new(mut data: Bytes) -> Result<Self> {
        // A page of nothing but NULLs may be empty.
        let width = usize::from(data.try_get_u8().unwrap_or(0));
        if width > 32 {
            return Err(corrupt("dictionary keys are too wide"));
        }
        Ok(Self { data, width, next_header: 0, run: Run::Repeated(0), run_left: 0 })
    }

    /// Appends `count` keys, all less than `limit`.
    pub fn read(&mut self, count: usize, limit: usize, keys: &mut Vec<u32>) -> Result<()> {
        keys.reserve(count);
        self.fill(&mut keys.spare_capacity_mut()[..count], limit)?;
        // SAFETY: `fill` has written `count` keys.
        unsafe { keys.set_len(keys.len() + count) };
        Ok(())
    }

    /// Appends the dictionary's entries for the next `count` keys.
    pub fn look_up<T: ArrowNativeType>(&mut self, count: usize, dictionary: &[T], values: &mut Vec<T>) -> Result<()> {
        let mut block = [MaybeUninit::uninit(); BLOCK_KEYS];
        for done in (0..count).step_by(BLOCK_KEYS) {
            let keys = &mut block[..BLOCK_KEYS.min(count - done)];
            self.fill(keys, dictionary.len())?;
            #[cfg(target_arch = "x86_64")]
            let keys = match size_of::<T>() == 4
                && dictionary.len() <= avx2::MAX_ENTRIES
                && is_x86_feature_detected!("avx2")
            {
                // SAFETY: the processor has AVX2, values are four bytes, and `fill` has written every key.
                true => unsafe { avx2::look_up(keys, dictionary, values) },
                false => keys,
            };
            // SAFETY: `fill` has written every key and checked it against the dictionary's length.
            values.extend(keys.iter().map(|key| unsafe { *dictionary.get_unchecked(key.assume_init() as usize) }));
        }
        Ok(())
    }

    fn fill(&mut self, mut out: &mut [MaybeUninit<u32>], limit: usize) -> Result<()> {
        while !out.is_empty() {
            if self.run_left == 0 {
                self.next_run().ok_or_else(cut_short)?;
                continue;
            }
            let (now, later) = out.split_at_mut(self.run_left.min(out.len()));
            let highest = match &mut self.run {
                Run::Repeated(key) => {
                    now.fill(MaybeUninit::new(*key));
                    *key
                }
                Run::Packed(bit) => {
                    let highest = unpack(&self.data, *bit, self.width, now);
                    *bit += now.len() * self.width;
                    highest
                }
            };
            if highest as usize >= limit {
                return Err(corrupt("a key is not in its dictionary"));
            }
            self.run_left -= now.len();
            out = later;
        }
        Ok(())
    }

    fn next_run(&mut self) -> Option<()> {
        let header = varint(&self.data, &mut self.next_header)? as usize;
        let (length, start) = (header >> 1, self.next_header);
        if header & 1 == 1 {
            // Some writers leave out the padding of the last run.
            let stored = ((self.data.len() - start) * 8).checked_div(self.width).unwrap_or(usize::MAX);
            (self.run, self.run_left) = (Run::Packed(start * 8), stored.min(length * 8));
            self.next_header += length * self.width;
        } else {
            self.next_header += self.width.div_ceil(8);
            let key = self.data.get(start..self.next_header)?.iter().rfold(0, |key, &byte| key << 8 | u32::from(byte));
            (self.run, self.run_left) = (Run::Repeated(key), length);
        }
        Some(())
    }
}

/// Fills `out` with the `width`-bit numbers from bit number `bit` on, and returns the highest.
fn unpack(data: &[u8], bit: usize, width: usize, out: &mut [MaybeUninit<u32>]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if width <= avx2::MAX_WIDTH && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        let (done, highest) = unsafe { avx2::unpack(data, bit, width, out) };
        return highest.max(unpack_each(data, bit + done * width, width, &mut out[done..]));
    }
    unpack_each(data, bit, width, out)
}

fn unpack_each(data: &[u8], mut bit: usize, width: usize, out: &mut [MaybeUninit<u32>]) -> u32 {
    let mask = (1u64 << width) - 1;
    let mut highest = 0;
    for slot in out {
        let word = word(&data[bit / 8..]);
        highest = highest.max(*slot.write((word >> (bit % 8) & mask) as u32));
        bit += width;
    }
    highest
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::mem::MaybeUninit;

    /// With up to seven bits before it, a key this wide still lies within four bytes.
    pub const MAX_WIDTH: usize = 25;

    /// So many four-byte entries fit in two registers.
    pub const MAX_ENTRIES: usize = 16;

    /// Appends the entries for eight keys a step, and returns the keys left over.
    ///
    /// # Safety
    /// `T` is four plain bytes, and the keys are initialised.
    #[target_feature(enable = "avx2")]
    pub unsafe fn look_up<'a, T: Copy + Default>(
        keys: &'a [MaybeUninit<u32>],
        dictionary: &[T],
        values: &mut Vec<T>,
    ) -> &'a [MaybeUninit<u32>] {
        let mut entries = [T::default(); MAX_ENTRIES];
        entries[..dictionary.len()].copy_from_slice(dictionary);
        let (steps, rest) = keys.as_chunks::<8>();
        values.reserve(keys.len());
        // SAFETY: each load and store is of eight values that are there or have been reserved.
        unsafe {
            let (low, high) = (_mm256_loadu_ps(entries.as_ptr().cast()), _mm256_loadu_ps(entries[8..].as_ptr().cast()));
            for (step, out) in steps.iter().zip(values.spare_capacity_mut().as_chunks_mut::<8>().0) {
                let keys = _mm256_loadu_si256(step.as_ptr().cast());
                let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(keys));
                let found = _mm256_blendv_ps(
                    _mm256_permutevar8x32_ps(low, keys),
                    _mm256_permutevar8x32_ps(high, keys),
                    is_high,
                );
                _mm256_storeu_ps(out.as_mut_ptr().cast(), found);
            }
            values.set_len(values.len() + 8 * steps.len());
        }
        rest
    }

    /// Unpacks eight keys a step, as far as that stays within `data`. Returns how many it did,
    /// and the highest.
    #[target_feature(enable = "avx2")]
    pub fn unpack(data: &[u8], bit: usize, width: usize, out: &mut [MaybeUninit<u32>]) -> (usize, u32) {
        // Eight keys take `width` bytes, so the layout within a step is the same for every step.
        // Each half of the register is loaded with the 16 bytes that hold its four keys.
        let (data, first) = (&data[bit / 8..], bit % 8);
        let upper = (first + 4 * width) / 8;
        let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        let (low, high) = (first as i32, first as i32 - 8 * upper as i32);
        let bases = _mm256_setr_epi32(low, low, low, low, high, high, high, high);
        let bits = _mm256_add_epi32(_mm256_mullo_epi32(lanes, _mm256_set1_epi32(width as i32)), bases);
        let first_bytes = _mm256_mullo_epi32(_mm256_srli_epi32::<3>(bits), _mm256_set1_epi32(0x0101_0101));
        let shuffle = _mm256_add_epi32(first_bytes, _mm256_set1_epi32(0x0302_0100));
        let shifts = _mm256_and_si256(bits, _mm256_set1_epi32(7));
        let mask = _mm256_set1_epi32((1 << width) - 1);

        let mut highest = _mm256_setzero_si256();
        let (mut at, mut done) = (0, 0);
        while done + 8 <= out.len() && at + upper + 16 <= data.len() {
            // SAFETY: the loop's condition keeps both loads within `data` and the store within `out`.
            unsafe {
                let from = data.as_ptr().add(at);
                let bytes = _mm256_loadu2_m128i(from.add(upper).cast(), from.cast());
                let keys = _mm256_and_si256(_mm256_srlv_epi32(_mm256_shuffle_epi8(bytes, shuffle), shifts), mask);
                _mm256_storeu_si256(out.as_mut_ptr().add(done).cast(), keys);
                highest = _mm256_max_epu32(highest, keys);
            }
            at += width;
            done += 8;
        }
        let four = _mm_max_epu32(_mm256_castsi256_si128(highest), _mm256_extracti128_si256::<1>(highest));
        let two = _mm_max_epu32(four, _mm_srli_si128::<8>(four));
        (done, _mm_cvtsi128_si32(_mm_max_epu32(two, _mm_srli_si128::<4>(two))) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_of_both_kinds_of_run_follow_at_any_bit() {
        let packed: Vec<u8> = (0..20u8).map(|n| n.wrapping_mul(77) ^ 0x5a).collect();
        let (mut data, mut expected) = (Vec::new(), Vec::new());
        for length in 0..=20 {
            data.extend([(3 * length) << 1, length % 3 % 2, length << 1 | 1]);
            data.extend(&packed[..length.into()]);
            expected.extend(vec![length % 3 == 1; usize::from(3 * length)]);
            expected.extend((0..8 * usize::from(length)).map(|bit| packed[bit / 8] >> (bit % 8) & 1 == 1));
        }
        for rows in 4..=expected.len() {
            assert_eq!(validity(&data, rows), Some(Some(expected[..rows].into())), "{rows} rows");
        }
        assert_eq!(validity(&data, 3), Some(None));
        assert_eq!(validity(&data, expected.len() + 1), None);
        assert_eq!(validity(&data[..data.len() - 1], expected.len()), None);
    }

    #[test]
    fn unpacks_every_width_from_every_position() {
        let data: Vec<u8> = (0..400u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
        let bit_at = |bit: usize| u32::from(data[bit / 8] >> (bit % 8) & 1);
        for width in 0..=32 {
            for skipped in 0..9 {
                let start = skipped * width;
                let count = (data.len() * 8 - start) / width.max(1);
                let expected: Vec<u32> =
                    (0..count).map(|i| (0..width).map(|b| bit_at(start + i * width + b) << b).sum()).collect();
                let mut out = vec![MaybeUninit::new(0); count];
                let highest = unpack(&data, start, width, &mut out);
                // SAFETY: every slot started out initialised.
                let found: Vec<u32> = out.iter().map(|key| unsafe { key.assume_init() }).collect();
                assert_eq!(found, expected, "width {width}, after {skipped}");
                assert_eq!(Some(&highest), expected.iter().max());
            }
        }
    }
}
