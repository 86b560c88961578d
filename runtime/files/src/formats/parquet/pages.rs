//! A column chunk's pages, decompressed, with their NULLs apart from their values.

use std::sync::Arc;

use arrow::buffer::NullBuffer;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::runs::validity;
use super::snappy;
use crate::system::Input;

/// A larger page is not paired with the next, which would then be held too.
const MAX_PAIRED_BYTES: usize = 2 << 20;

pub(super) fn corrupt(what: &str) -> ParquetError {
    ParquetError::General(what.to_owned())
}

pub(super) fn cut_short() -> ParquetError {
    corrupt("a page is cut short")
}

pub(super) struct OpenPage {
    pub is_dictionary: bool,
    /// Rows, or a dictionary's entries.
    pub length: usize,
    pub encoding: Encoding,
    pub nulls: Option<NullBuffer>,
    pub values: Bytes,
}

pub(super) struct Pages {
    reader: SerializedPageReader<Input>,
    /// Whether `reader` leaves them compressed, for [`snappy`].
    is_snappy: bool,
    nullable: bool,
    /// A page that was decompressed along with the one before it.
    ahead: Option<OpenPage>,
}

impl Pages {
    pub fn new(input: &Input, chunk: &ColumnChunkMetaData) -> Result<Self> {
        let is_snappy = chunk.compression() == Compression::SNAPPY;
        let as_stored = is_snappy
            .then(|| chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build())
            .transpose()?;
        let chunk = as_stored.as_ref().unwrap_or(chunk);
        let reader = SerializedPageReader::new(Arc::new(input.clone()), chunk, chunk.num_values() as usize, None)?;
        Ok(Self { reader, is_snappy, nullable: chunk.column_descr().max_def_level() == 1, ahead: None })
    }

    /// Passes over whole pages among the first `rows`, before any data page is read. Returns the
    /// dictionary, if it lay in the way, and the rows that are still to be skipped.
    pub fn skip(&mut self, mut rows: usize) -> Result<(Option<OpenPage>, usize)> {
        let mut dictionary = None;
        while rows > 0 {
            let page = self.reader.peek_next_page()?.ok_or_else(too_few_rows)?;
            match page.num_levels {
                _ if page.is_dict && dictionary.is_none() => dictionary = Some(self.next()?),
                Some(length) if length <= rows && !page.is_dict => {
                    self.reader.skip_next_page()?;
                    rows -= length;
                }
                _ => break,
            }
        }
        Ok((dictionary, rows))
    }

    pub fn next(&mut self) -> Result<OpenPage> {
        if let Some(page) = self.ahead.take() {
            return Ok(page);
        }
        let undecodable = || corrupt("a page cannot be decompressed");
        let first = self.reader.get_next_page()?.ok_or_else(too_few_rows)?;
        let Some(packed) = self.packed(&first) else { return self.open(first, None) };
        let is_paired = first.is_data_page() && snappy::length(&packed).is_some_and(|it| it <= MAX_PAIRED_BYTES);
        let second = if is_paired { self.reader.get_next_page()? } else { None };
        let (inflated, second_inflated) = match second.as_ref().and_then(|second| self.packed(second)) {
            Some(second) => snappy::inflate_two(&packed, &second).map(|[first, second]| (first, Some(second))),
            None => snappy::inflate(&packed).map(|first| (first, None)),
        }
        .ok_or_else(undecodable)?;
        self.ahead = second.map(|second| self.open(second, second_inflated)).transpose()?;
        self.open(first, Some(inflated))
    }

    /// The part of a page that is still compressed, if any.
    fn packed(&self, page: &Page) -> Option<Bytes> {
        let start = match *page {
            Page::DataPageV2 { is_compressed: false, .. } => return None,
            Page::DataPageV2 { rep_levels_byte_len: first, def_levels_byte_len: second, .. } => {
                first as usize + second as usize
            }
            _ => 0,
        };
        (self.is_snappy && start < page.buffer().len()).then(|| page.buffer().slice(start..))
    }

    /// `inflated` takes the place of its [`Self::packed`] part.
    fn open(&self, page: Page, inflated: Option<Bytes>) -> Result<OpenPage> {
        let divide = |data: Bytes, start: usize, length: u32| match start + length as usize {
            end if end <= data.len() => Ok((data.slice(start..end), data.slice(end..))),
            _ => Err(cut_short()),
        };
        let (is_dictionary, length, encoding) =
            (page.is_dictionary_page(), page.num_values() as usize, page.encoding());
        let (levels, values) = match page {
            Page::DictionaryPage { buf, .. } => (Bytes::new(), inflated.unwrap_or(buf)),
            Page::DataPage { buf, .. } if !self.nullable => (Bytes::new(), inflated.unwrap_or(buf)),
            Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                let data = inflated.unwrap_or(buf);
                let length = u32::from_le_bytes(*data.first_chunk().ok_or_else(cut_short)?);
                divide(data, 4, length)?
            }
            Page::DataPage { .. } => return Err(corrupt("its NULLs use a withdrawn encoding")),
            Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
                let (levels, data) = divide(buf, rep_levels_byte_len as usize, def_levels_byte_len)?;
                (levels, inflated.unwrap_or(data))
            }
        };
        let nulls =
            if self.nullable && !is_dictionary { validity(&levels, length).ok_or_else(cut_short)? } else { None };
        Ok(OpenPage { is_dictionary, length, encoding, nulls, values })
    }
}

fn too_few_rows() -> ParquetError {
    corrupt("a column has too few rows")
}
