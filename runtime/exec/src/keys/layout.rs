//! Packs lanes into as few 64-bit words as their ranges allow.

use super::lanes::{Lane, with_values};
use crate::vector::{collect, vectorised};

/// Where a lane lies: its values less `base` take `bits` bits of one word.
#[derive(Clone, Copy, Default)]
struct Field {
    base: i64,
    bits: u32,
    word: usize,
    shift: u32,
}

#[derive(Clone)]
pub(super) struct Layout {
    fields: Vec<Field>,
    /// The bits in use in each word.
    used: Vec<u32>,
}

/// For each word of the layout, its value in every row.
pub(super) type Words = Vec<Vec<u64>>;

impl Field {
    fn mask(self) -> u64 {
        u64::MAX.checked_shr(64 - self.bits).unwrap_or(0)
    }

    fn offset(self, value: i64) -> u64 {
        value.wrapping_sub(self.base) as u64
    }

    /// Adds values to words, and returns the bits that did not fit.
    fn place(self, values: impl Iterator<Item = i64>, words: &mut [u64]) -> u64 {
        vectorised(
            #[inline(always)]
            move || {
                let (mut seen, mask) = (0, self.mask());
                for (word, value) in words.iter_mut().zip(values) {
                    seen |= self.offset(value);
                    *word |= (self.offset(value) & mask) << self.shift;
                }
                seen & !mask
            },
        )
    }

    /// The smallest window that holds `low..=high`. A window that grows keeps its old values and
    /// at least doubles, towards the new ones, so it grows at most 64 times.
    fn covering(self, low: i64, high: i64, is_first: bool) -> Self {
        let (old_low, old_high) = (i128::from(self.base), i128::from(self.base) + i128::from(self.mask()));
        let (mut low, mut high) = (i128::from(low), i128::from(high));
        if !is_first {
            (low, high) = (low.min(old_low), high.max(old_high));
        }
        let bits = 128 - (high - low).leading_zeros();
        let top = (1 << bits) - 1;
        let slack = top - (high - low);
        let base = match is_first {
            true if low >= 0 && high <= top => 0,
            true => low - slack / 2,
            false if low < old_low => low - slack,
            false => low,
        };
        Self { base: base.clamp(i64::MIN.into(), i128::from(i64::MAX) - top) as i64, bits, ..self }
    }
}

impl Layout {
    pub fn new(lanes: usize) -> Self {
        Self { fields: vec![Field::default(); lanes], used: vec![0] }
    }

    /// The bits of a whole key.
    pub fn bits(&self) -> u32 {
        self.used.iter().sum()
    }

    pub fn words(&self) -> usize {
        self.used.len()
    }

    /// Returns whether every value was within its lane's window. The words of a row with one that
    /// was not are those of some other key.
    pub fn pack(&self, lanes: &[Lane], rows: usize, words: &mut Words) -> bool {
        words.resize_with(self.words(), Vec::new);
        for word in words.iter_mut() {
            word.clear();
            word.resize(rows, 0);
        }
        let mut outside = 0;
        for (&field, lane) in self.fields.iter().zip(lanes) {
            if !matches!(lane, Lane::Zero) || field.base != 0 {
                outside |= with_values!(lane, rows, |values| field.place(values, &mut words[field.word]));
            }
        }
        outside == 0
    }

    /// Sets all bits of the id of each row that lies outside a window.
    pub fn mark_outside(&self, lanes: &[Lane], ids: &mut [u32]) {
        for (&field, lane) in self.fields.iter().zip(lanes) {
            if !matches!(lane, Lane::Zero) || field.base != 0 {
                let mark = |value| u32::from(field.offset(value) > field.mask()).wrapping_neg();
                with_values!(lane, ids.len(), |values| ids.iter_mut().zip(values).for_each(|(id, v)| *id |= mark(v)));
            }
        }
    }

    pub fn unpack(&self, lane: usize, words: &Words) -> Vec<i64> {
        let field = self.fields[lane];
        let value = move |word: &u64| field.base.wrapping_add(((word >> field.shift) & field.mask()) as i64);
        collect(words[field.word].iter().map(value))
    }

    /// A layout that holds these lanes and, unless they are the first, all that this one holds.
    pub fn widened(&self, lanes: &[Lane], rows: usize, is_first: bool) -> Self {
        let mut used = vec![0];
        let fields = self.fields.iter().zip(lanes).map(|(field, lane)| {
            let widen = |(low, high): (i64, i64), value: i64| (low.min(value), high.max(value));
            let (low, high) = with_values!(lane, rows, |values| values.fold((i64::MAX, i64::MIN), widen));
            let field = field.covering(low, high, is_first);
            let word = used.iter().position(|used| used + field.bits <= 64).unwrap_or_else(|| {
                used.push(0);
                used.len() - 1
            });
            let shift = if field.bits == 0 { 0 } else { used[word] };
            used[word] += field.bits;
            Field { word, shift, ..field }
        });
        Self { fields: fields.collect(), used }
    }

    /// The keys in `words`, packed as `to` has them.
    pub fn repack(&self, words: &Words, to: &Self) -> Words {
        let mut packed = vec![vec![0; words[0].len()]; to.words()];
        for (lane, field) in to.fields.iter().enumerate().filter(|(_, field)| field.bits > 0) {
            for (word, value) in packed[field.word].iter_mut().zip(self.unpack(lane, words)) {
                *word |= field.offset(value) << field.shift;
            }
        }
        packed
    }
}
