//! Gives each distinct string, and NULL, a dense id. A short string is compared as its 16-byte
//! view, and a dictionary's entry is looked up once however many rows have it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, ByteView, DictionaryArray, UInt32Array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::Int32Type;
use xxhash_rust::xxh3::xxh3_64;

use super::slots::{Keys, MISSING, Slots, UNKNOWN, rows_where};
use crate::Result;
use crate::batch::{INLINE_BYTES, as_views};
use crate::vector::{each_ahead, fill, prefetch};

/// A tag's four bits above the id: the length of an inline string, or one of these.
const LONG: u128 = 13 << 28;
const NULL: u128 = 14 << 28;
const KIND: u128 = 15 << 28;

const MAX_BLOCK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Insert,
    /// A string that is not there gets `MISSING`. Nothing may be inserted afterwards.
    Find,
}

pub(super) struct Strings {
    slots: Slots<u128>,
    stored: Stored,
    /// The latest dictionary, and the id of each of its entries and then of NULL.
    dictionary: Option<(ArrayRef, Vec<u32>)>,
    tags: Vec<u128>,
}

#[derive(Default)]
struct Stored {
    views: Vec<u128>,
    blocks: Vec<Vec<u8>>,
    block_bytes: usize,
    null: Option<u32>,
}

impl Strings {
    pub fn new() -> Self {
        Self { slots: Slots::new(), stored: Stored::default(), dictionary: None, tags: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.stored.views.len()
    }

    pub fn bytes(&self) -> usize {
        self.slots.bytes() + 16 * self.stored.views.capacity() + self.stored.block_bytes
    }

    pub fn ids(&mut self, array: &ArrayRef, mode: Mode, ids: &mut Vec<u32>) -> Result<()> {
        match array.as_dictionary_opt::<Int32Type>() {
            Some(dictionary) => self.dictionary_ids(dictionary, mode, ids)?,
            None => self.plain_ids(&as_views(array).expect("a string column holds views"), mode, ids),
        }
        Ok(())
    }

    fn dictionary_ids(&mut self, array: &DictionaryArray<Int32Type>, mode: Mode, ids: &mut Vec<u32>) -> Result<()> {
        let entries = array.values();
        let cached = self.dictionary.take().filter(|(known, _)| Arc::ptr_eq(known, entries));
        let mut known = cached.map_or_else(|| vec![UNKNOWN; entries.len() + 1], |(_, ids)| ids);
        let (keys, null) = (&array.keys().values()[..], known.len() - 1);
        let by_key = &known[..=null];
        fill(ids, keys.iter().map(move |&key| by_key[(key as usize).min(null)]));
        if let Some(nulls) = array.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| ids[row] = known[null]);
        }
        let rows = UInt32Array::from(rows_where(ids, |id| id == UNKNOWN));
        if !rows.is_empty() {
            let mut found = Vec::new();
            self.ids(&take(entries, &take(array.keys(), &rows, None)?, None)?, mode, &mut found)?;
            for (&row, id) in rows.values().iter().zip(found) {
                let row = row as usize;
                known[if array.is_null(row) { null } else { keys[row] as usize }] = id;
                ids[row] = id;
            }
        }
        self.dictionary = Some((entries.clone(), known));
        Ok(())
    }

    fn plain_ids(&mut self, array: &BinaryViewArray, mode: Mode, ids: &mut Vec<u32>) {
        let Self { slots, stored, tags, .. } = self;
        let views = &array.views()[..];
        fill(tags, views.iter().map(|&view| (view >> 32 << 32) | u128::from((view as u32) << 28)));
        let any_long = !array.data_buffers().is_empty() && views.iter().any(|&view| view as u32 > INLINE_BYTES);
        if any_long {
            for row in (0..array.len()).filter(|&row| views[row] as u32 > INLINE_BYTES && array.is_valid(row)) {
                tags[row] =
                    (u128::from(xxh3_64(array.value(row))) << 64) | (u128::from(views[row] as u32) << 32) | LONG;
            }
        }
        if let Some(nulls) = array.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| tags[row] = NULL);
        }
        let mut keys = Candidates { stored, array, tags, any_long };
        match mode {
            Mode::Insert => slots.insert(tags, ids, &mut keys),
            Mode::Find => slots.find(tags, ids, &keys),
        }
    }

    /// Empties it, and returns the strings in the order of their ids.
    pub fn drain(&mut self) -> BinaryViewArray {
        let Stored { views, blocks, null, .. } = std::mem::take(&mut self.stored);
        self.slots.clear();
        self.dictionary = None;
        let nulls = null.map(|null| NullBuffer::from_iter((0..views.len() as u32).map(|id| id != null)));
        let blocks = blocks.into_iter().map(Buffer::from_vec).collect();
        // SAFETY: `Stored::add` makes each view an inline one or points it at its own bytes.
        unsafe { BinaryViewArray::new_unchecked(views.into(), blocks, nulls) }
    }
}

struct Candidates<'a> {
    stored: &'a mut Stored,
    array: &'a BinaryViewArray,
    tags: &'a [u128],
    any_long: bool,
}

impl Keys for Candidates<'_> {
    #[inline]
    fn same(&self, row: usize, id: u32) -> bool {
        self.tags[row] & KIND != LONG || self.stored.long(id) == self.array.value(row)
    }

    fn mismatches(&self, ids: &[u32]) -> Vec<usize> {
        if !self.any_long {
            return Vec::new();
        }
        let rows: Vec<_> = (0..ids.len()).filter(|&row| ids[row] != MISSING && self.tags[row] & KIND == LONG).collect();
        let (views, bytes) = (&self.stored.views, self.stored.block_bytes);
        let (mut strings, mut wrong) = (Vec::with_capacity(rows.len()), Vec::new());
        let warm = |row: usize| prefetch(&views[ids[row] as usize]);
        each_ahead(&rows, bytes, warm, |_, row| strings.push(self.stored.long(ids[row])));
        let warm = |string: &[u8]| [0, string.len() - 1].into_iter().for_each(|at| prefetch(&string[at]));
        each_ahead(&strings, bytes, warm, |index, string| {
            wrong.extend((string != self.array.value(rows[index])).then_some(rows[index]));
        });
        wrong
    }

    #[inline]
    fn add(&mut self, row: usize) -> u32 {
        self.stored.add(self.array, row)
    }
}

impl Stored {
    #[inline]
    fn long(&self, id: u32) -> &[u8] {
        let view = ByteView::from(self.views[id as usize]);
        &self.blocks[view.buffer_index as usize][view.offset as usize..][..view.length as usize]
    }

    #[inline]
    fn add(&mut self, array: &BinaryViewArray, row: usize) -> u32 {
        let id = self.views.len() as u32;
        let mut view = array.views()[row];
        if array.is_null(row) {
            (view, self.null) = (0, Some(id));
        } else if view as u32 > INLINE_BYTES {
            view = self.copy(view.into(), array.value(row));
        }
        self.views.push(view);
        id
    }

    fn copy(&mut self, view: ByteView, bytes: &[u8]) -> u128 {
        if self.blocks.last().is_none_or(|block| block.capacity() - block.len() < bytes.len()) {
            let size = self.block_bytes.min(MAX_BLOCK_BYTES).max(4 * bytes.len().min(256)).max(bytes.len());
            self.blocks.push(Vec::with_capacity(size));
            self.block_bytes += size;
        }
        let index = self.blocks.len() - 1;
        let view = view.with_buffer_index(index as u32).with_offset(self.blocks[index].len() as u32);
        self.blocks[index].extend_from_slice(bytes);
        view.as_u128()
    }
}
