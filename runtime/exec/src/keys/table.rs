//! Numbers distinct keys from zero, in order of first appearance.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::codec::Codec;
use super::hash::fold;
use super::lanes::Lane;
use super::layout::{Layout, Words};
use super::slots::{Keys, MISSING, Slots, rows_where, tag_bits};
use super::strings::{Mode, Strings};
use crate::vector::{CACHED_BYTES, each_ahead, fill, prefetch};
use crate::{Batch, Result};

/// An array beats hashing while it has at most this many places for each key.
const MAX_PLACES_PER_KEY: usize = 64;

/// Keys are indexed anew in runs of this many, which stay in the cache.
const REINDEX_ROWS: usize = 4096;

pub(crate) struct KeyTable {
    codecs: Vec<Codec>,
    layout: Layout,
    /// Whether the layout has been fitted to any rows.
    measured: bool,
    keys: Words,
    index: Index,
    expected: usize,
    max_array_bytes: usize,
    /// The current batch.
    packed: Words,
    tags: Vec<u64>,
}

enum Index {
    /// An id plus one at each key's word.
    Array(Vec<u32>),
    Hashed(Slots<u64>),
}

impl KeyTable {
    pub fn new<'a>(types: impl IntoIterator<Item = &'a DataType>, memory: usize) -> Result<Self> {
        let codecs = types.into_iter().map(Codec::new).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            layout: Layout::new(codecs.iter().map(Codec::lanes).sum()),
            codecs,
            measured: false,
            keys: vec![Vec::new()],
            index: Index::Array(vec![0]),
            expected: 0,
            max_array_bytes: (memory / 8).clamp(4, 1 << 28),
            packed: Words::new(),
            tags: Vec::new(),
        })
    }

    /// Fits an empty table to all the keys that are coming, so that it need not grow.
    pub fn expect(&mut self, keys: &Batch) -> Result<()> {
        self.expected = keys.rows;
        if keys.rows > 0 && self.codecs.iter().all(|codec| codec.strings().is_none()) {
            let lanes = self.encode(&keys.columns, Mode::Insert)?;
            self.lay_out(self.layout.widened(&lanes, keys.rows, true), 0);
        }
        Ok(())
    }

    fn lay_out(&mut self, layout: Layout, more_keys: usize) {
        self.keys = self.layout.repack(&self.keys, &layout);
        self.layout = layout;
        self.reindex(more_keys);
    }

    /// A sole string column's own ids serve as the table's.
    fn sole_strings(&self) -> Option<&Strings> {
        match &self.codecs[..] {
            [codec] => codec.strings(),
            _ => None,
        }
    }

    /// Whether its keys have a fixed width, and too wide a range for an array.
    pub fn hashes_numbers(&self) -> bool {
        matches!(self.index, Index::Hashed(_)) && self.codecs.iter().all(|codec| codec.strings().is_none())
    }

    pub fn len(&self) -> usize {
        self.sole_strings().map_or(self.keys[0].len(), Strings::len)
    }

    pub fn bytes(&self) -> usize {
        let index = match &self.index {
            Index::Array(places) => 4 * places.len(),
            Index::Hashed(slots) => slots.bytes(),
        };
        let strings: usize = self.codecs.iter().filter_map(Codec::strings).map(Strings::bytes).sum();
        index + strings + 8 * self.keys.len() * self.keys[0].capacity()
    }

    fn encode(&mut self, columns: &[ArrayRef], mode: Mode) -> Result<Vec<Lane>> {
        let mut lanes = Vec::new();
        for (codec, column) in self.codecs.iter_mut().zip(columns) {
            codec.encode(column, mode, &mut lanes)?;
        }
        Ok(lanes)
    }

    /// Gives each of one or more rows the id of its key.
    pub fn insert(&mut self, columns: &[ArrayRef], rows: usize, ids: &mut Vec<u32>) -> Result<()> {
        if self.sole_strings().is_some() {
            return self.codecs[0].intern(&columns[0], Mode::Insert, ids);
        }
        let lanes = self.encode(columns, Mode::Insert)?;
        if !self.layout.pack(&lanes, rows, &mut self.packed) {
            self.lay_out(self.layout.widened(&lanes, rows, !self.measured), rows);
            self.layout.pack(&lanes, rows, &mut self.packed);
        } else if matches!(self.index, Index::Hashed(_)) && self.array_places(rows).is_some() {
            self.reindex(rows);
        }
        self.measured = true;
        let Self { keys, packed, tags, .. } = self;
        match &mut self.index {
            Index::Array(places) => {
                look_up(places, &packed[0], ids);
                for row in rows_where(ids, |id| id == MISSING) {
                    let word = packed[0][row as usize];
                    let place = &mut places[word as usize];
                    if *place == 0 {
                        keys[0].push(word);
                        *place = keys[0].len() as u32;
                    }
                    ids[row as usize] = *place - 1;
                }
            }
            Index::Hashed(slots) => {
                let tags_are_keys = tag(&self.layout, packed, 0..rows, tags);
                slots.insert(tags, ids, &mut Candidates { keys, packed, tags_are_keys });
            }
        }
        Ok(())
    }

    /// Gives each row the id of its key, or `MISSING`. Nothing may be inserted afterwards.
    pub fn find(&mut self, columns: &[ArrayRef], rows: usize, ids: &mut Vec<u32>) -> Result<()> {
        if self.sole_strings().is_some() {
            return self.codecs[0].intern(&columns[0], Mode::Find, ids);
        }
        let lanes = self.encode(columns, Mode::Find)?;
        let all_inside = self.layout.pack(&lanes, rows, &mut self.packed);
        let Self { keys, packed, tags, .. } = self;
        match &self.index {
            Index::Array(places) => look_up(places, &packed[0], ids),
            Index::Hashed(slots) => {
                let tags_are_keys = tag(&self.layout, packed, 0..rows, tags);
                slots.find(tags, ids, &Candidates { keys, packed, tags_are_keys });
            }
        }
        if !all_inside {
            self.layout.mark_outside(&lanes, ids);
        }
        Ok(())
    }

    fn array_places(&self, more_keys: usize) -> Option<usize> {
        let places = 1usize.checked_shl(self.layout.bits())?;
        let keys = self.expected.max(self.len() + more_keys);
        (places <= MAX_PLACES_PER_KEY * keys && places <= self.max_array_bytes / 4).then_some(places)
    }

    fn reindex(&mut self, more_keys: usize) {
        let count = self.len();
        if let Some(size) = self.array_places(more_keys) {
            let mut places = vec![0; size];
            self.keys[0].iter().zip(1..).for_each(|(&word, id)| places[word as usize] = id);
            self.index = Index::Array(places);
            return;
        }
        let mut slots = Slots::new();
        slots.reserve(self.expected.max(count));
        for start in (0..count).step_by(REINDEX_ROWS) {
            tag(&self.layout, &self.keys, start..count.min(start + REINDEX_ROWS), &mut self.tags);
            slots.extend(&self.tags, start as u32);
        }
        self.index = Index::Hashed(slots);
    }

    /// Empties the table, and returns its keys in the order of their ids.
    pub fn drain(&mut self) -> Result<Vec<ArrayRef>> {
        if self.sole_strings().is_some() {
            return Ok(vec![self.codecs[0].drain_interned(None)?]);
        }
        let keys = std::mem::replace(&mut self.keys, vec![Vec::new(); self.layout.words()]);
        match &mut self.index {
            Index::Array(places) => keys[0].iter().for_each(|&word| places[word as usize] = 0),
            Index::Hashed(slots) => slots.clear(),
        }
        let mut lanes = (0..).map(|lane| self.layout.unpack(lane, &keys));
        self.codecs.iter_mut().map(|codec| codec.drain(lanes.by_ref().take(codec.lanes()).collect())).collect()
    }
}

/// An empty place gives `MISSING`.
fn look_up(places: &[u32], words: &[u64], ids: &mut Vec<u32>) {
    // The mask changes no word, and spares each a check of bounds.
    let mask = places.len().checked_sub(1).expect("there is a place");
    let id = move |word: u64| places[word as usize & mask].wrapping_sub(1);
    if size_of_val(places) <= CACHED_BYTES {
        return fill(ids, words.iter().copied().map(id));
    }
    ids.resize(words.len(), 0);
    let (ids, warm) = (&mut ids[..words.len()], |word: u64| prefetch(places.as_ptr().wrapping_add(word as usize)));
    each_ahead(words, size_of_val(places), warm, |row, word| ids[row] = id(word));
}

/// Returns whether the tags are the whole keys, and not just their hashes.
fn tag(layout: &Layout, words: &Words, rows: std::ops::Range<usize>, tags: &mut Vec<u64>) -> bool {
    const SHIFT: u32 = 64 - tag_bits::<u64>();
    tags.clear();
    if layout.bits() <= tag_bits::<u64>() {
        tags.extend(words[0][rows].iter().map(|word| word << SHIFT));
        return true;
    }
    tags.resize(rows.len(), 0);
    for word in words {
        tags.iter_mut()
            .zip(&word[rows.clone()])
            .for_each(|(tag, word)| *tag = fold(*tag ^ word, 0x2d35_8dcc_aa6c_78a5));
    }
    tags.iter_mut().for_each(|tag| *tag <<= SHIFT);
    false
}

struct Candidates<'a> {
    keys: &'a mut Words,
    packed: &'a Words,
    tags_are_keys: bool,
}

impl Keys for Candidates<'_> {
    #[inline]
    fn same(&self, row: usize, id: u32) -> bool {
        self.tags_are_keys || self.keys.iter().zip(self.packed).all(|(stored, word)| stored[id as usize] == word[row])
    }

    fn mismatches(&self, ids: &[u32]) -> Vec<usize> {
        let Some(last) = self.keys[0].len().checked_sub(1).filter(|_| !self.tags_are_keys) else { return Vec::new() };
        let any_differs = self.keys.iter().zip(self.packed).any(|(stored, words)| {
            let stored = &stored[..=last];
            let (mut any, place) = (false, |id: u32| &stored[last.min(id as usize)]);
            each_ahead(
                ids,
                size_of_val(stored),
                |id| prefetch(place(id)),
                |row, id| any |= (*place(id) != words[row]) & (id != MISSING),
            );
            any
        });
        (0..ids.len() * usize::from(any_differs))
            .filter(|&row| ids[row] != MISSING && !self.same(row, ids[row]))
            .collect()
    }

    #[inline]
    fn add(&mut self, row: usize) -> u32 {
        self.keys.iter_mut().zip(self.packed).for_each(|(stored, word)| stored.push(word[row]));
        self.keys[0].len() as u32 - 1
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Int64Array};

    use super::*;

    fn column(values: &[Option<i64>]) -> ArrayRef {
        Arc::new(Int64Array::from(values.to_vec()))
    }

    #[test]
    fn ids_outlast_every_change_of_layout() {
        let mut table = KeyTable::new(&[DataType::Int64], 1 << 20).unwrap();
        let (mut seen, mut ids) = (Vec::new(), Vec::new());
        for value in [Some(5), Some(6), None, Some(-3), Some(1 << 20), Some(1 << 40), Some(i64::MIN), Some(i64::MAX)] {
            seen.push(value);
            table.insert(&[column(&seen)], seen.len(), &mut ids).unwrap();
            assert_eq!(ids, Vec::from_iter(0..seen.len() as u32));
        }
        assert_eq!(table.drain().unwrap(), [column(&seen)]);
        assert_eq!(table.len(), 0);
    }

    #[test]
    fn a_key_outside_the_measured_range_is_not_found() {
        let (mut table, mut ids) = (KeyTable::new(&[DataType::Int64], 1 << 20).unwrap(), Vec::new());
        table.insert(&[column(&[Some(0), Some(3)])], 2, &mut ids).unwrap();
        table.find(&[column(&[Some(3), Some(7), Some(-4), None, Some(1)])], 5, &mut ids).unwrap();
        assert_eq!(ids, [1, MISSING, MISSING, MISSING, MISSING]);
    }

    #[test]
    fn wide_decimals_come_back_whole() {
        let keys: ArrayRef = Arc::new(Decimal128Array::from(vec![-1, 1 << 63, -(1 << 100), u64::MAX.into(), 0]));
        let (mut table, mut ids) = (KeyTable::new([keys.data_type()], 1 << 20).unwrap(), Vec::new());
        table.insert(std::slice::from_ref(&keys), 5, &mut ids).unwrap();
        assert_eq!(table.drain().unwrap(), [keys]);
    }
}
