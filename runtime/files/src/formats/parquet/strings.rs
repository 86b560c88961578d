//! Builds string arrays from pages without copying the text: views point into the pages.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, Int32Array, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use bytes::{Buf, Bytes};
use parquet::errors::Result;

use super::pages::{corrupt, cut_short};
use super::runs::Keys;
use super::spread::spread;
use super::values::Values;
use crate::formats::views::{INLINE_BYTES, view};

pub(super) struct Strings {
    dictionary: Option<Arc<StringViewArray>>,
    /// Whether batches still come out as dictionary arrays. The first plain page ends that.
    keyed: bool,
    keys: Vec<u32>,
    views: Vec<u128>,
    /// What `views` point into: first the dictionary's text, if any.
    buffers: Vec<Buffer>,
}

impl Strings {
    pub fn new(keyed: bool) -> Self {
        Self { dictionary: None, keyed, keys: Vec::new(), views: Vec::new(), buffers: Vec::new() }
    }

    fn dictionary(&self) -> Result<Arc<StringViewArray>> {
        self.dictionary.clone().ok_or_else(|| corrupt("a column lacks its dictionary"))
    }

    /// The dictionary's views say that their text is in the first buffer.
    fn reset_buffers(&mut self) {
        self.buffers = self.dictionary.iter().flat_map(|d| d.data_buffers().iter().cloned()).collect();
    }
}

/// Takes `count` strings, each after its length, off the front of `page`.
fn split_strings(page: &mut Bytes, count: usize, views: &mut Vec<u128>, buffers: &mut Vec<Buffer>) -> Result<()> {
    let not_text = |_| corrupt("a text column holds bytes that are not UTF-8");
    let data: &[u8] = page;
    if count > data.len() / 4 {
        return Err(cut_short());
    }
    views.reserve(count);
    let buffer = buffers.len() as u32;
    let (mut at, mut longest) = (0, 0);
    let mut slots = &mut views.spare_capacity_mut()[..count];
    // Codes and ids share one length. Expecting it spares each step the wait for a load.
    if let Some(&stored) = data.first_chunk::<4>() {
        let length = u32::from_le_bytes(stored) as usize;
        let alike = data.chunks_exact(4 + length).take_while(|entry| entry[..4] == stored);
        let mut done = 0;
        for (slot, _) in slots.iter_mut().zip(alike) {
            slot.write(view(data, at + 4, length, buffer));
            (at, done, longest) = (at + 4 + length, done + 1, length);
        }
        slots = &mut slots[done..];
    }
    for slot in slots {
        let length = data.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(cut_short)?;
        let (start, length) = (at + 4, u32::from_le_bytes(*length) as usize);
        at = start + length;
        if at > data.len() {
            return Err(cut_short());
        }
        slot.write(view(data, start, length, buffer));
        longest = longest.max(length);
    }
    // SAFETY: the loops have written `count` views.
    unsafe { views.set_len(views.len() + count) };

    if longest < 128 {
        // The lengths between the strings are ASCII, so one pass checks them all.
        simdutf8::basic::from_utf8(&data[..at]).map_err(not_text)?;
    } else {
        let mut start = 0;
        for &view in &views[views.len() - count..] {
            let end = start + 4 + view as u32 as usize;
            simdutf8::basic::from_utf8(&data[start + 4..end]).map_err(not_text)?;
            start = end;
        }
    }
    if longest > INLINE_BYTES {
        buffers.push(page.slice(..at).into());
    }
    page.advance(at);
    Ok(())
}

impl Values for Strings {
    fn set_dictionary(&mut self, mut page: Bytes, length: usize) -> Result<()> {
        if self.dictionary.is_some() || !self.views.is_empty() {
            return Err(corrupt("a dictionary is out of place"));
        }
        let (mut views, mut buffers) = (Vec::new(), Vec::new());
        split_strings(&mut page, length, &mut views, &mut buffers)?;
        // SAFETY: `split_strings` checked that the views are within the buffers and are UTF-8.
        self.dictionary = Some(Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers.into(), None) }));
        self.reset_buffers();
        Ok(())
    }

    fn begin(&mut self, rows: usize) {
        if self.keyed {
            self.keys = Vec::with_capacity(rows);
        } else {
            self.views = Vec::with_capacity(rows);
        }
        self.reset_buffers();
    }

    fn append_plain(&mut self, page: &mut Bytes, count: usize) -> Result<()> {
        if std::mem::take(&mut self.keyed)
            && let Some(dictionary) = &self.dictionary
        {
            self.views.extend(self.keys.drain(..).map(|key| dictionary.views()[key as usize]));
        }
        split_strings(page, count, &mut self.views, &mut self.buffers)
    }

    fn append_keyed(&mut self, keys: &mut Keys, count: usize) -> Result<()> {
        let dictionary = self.dictionary()?;
        if self.keyed {
            keys.read(count, dictionary.len(), &mut self.keys)
        } else {
            keys.look_up(count, dictionary.views(), &mut self.views)
        }
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        if let Some(dictionary) = self.dictionary.clone().filter(|d| self.keyed && !d.is_empty()) {
            let keys = spread(std::mem::take(&mut self.keys), nulls.as_ref());
            let keys = Int32Array::new(ScalarBuffer::from(Buffer::from_vec(keys)), nulls);
            // SAFETY: `Keys::read` checked each key against the dictionary's length.
            return Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(keys, dictionary) }));
        }
        let views = spread(std::mem::take(&mut self.views), nulls.as_ref());
        let buffers = std::mem::take(&mut self.buffers);
        // SAFETY: each view is empty, or `split_strings` checked it against the buffer it names.
        Ok(Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers.into(), nulls) }))
    }
}
