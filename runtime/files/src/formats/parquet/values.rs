//! Builds arrays of fixed-width values from pages.

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use bytes::{Buf, Bytes};
use parquet::errors::Result;

use super::pages::cut_short;
use super::runs::Keys;
use super::spread::spread;

/// Collects the values of one batch at a time. NULLs take no place until `finish`.
pub(super) trait Values: Send {
    fn set_dictionary(&mut self, page: Bytes, length: usize) -> Result<()>;
    fn begin(&mut self, rows: usize);
    /// Takes `count` values off the front of `page`.
    fn append_plain(&mut self, page: &mut Bytes, count: usize) -> Result<()>;
    fn append_keyed(&mut self, keys: &mut Keys, count: usize) -> Result<()>;
    fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<ArrayRef>;
}

/// Values stored in `WIDTH` bytes each, which lets the loops vectorise, or in `width` if that is 0.
pub(super) struct Fixed<T, F, const WIDTH: usize> {
    data_type: DataType,
    width: usize,
    convert: F,
    dictionary: Vec<T>,
    values: Vec<T>,
}

impl<T, F: Fn(&[u8]) -> T, const WIDTH: usize> Fixed<T, F, WIDTH> {
    pub fn new(data_type: DataType, width: usize, convert: F) -> Self {
        Self { data_type, width, convert, dictionary: Vec::new(), values: Vec::new() }
    }
}

impl<T: ArrowNativeType, F: Fn(&[u8]) -> T + Send, const WIDTH: usize> Values for Fixed<T, F, WIDTH> {
    fn set_dictionary(&mut self, mut page: Bytes, length: usize) -> Result<()> {
        let batch = std::mem::take(&mut self.values);
        self.append_plain(&mut page, length)?;
        self.dictionary = std::mem::replace(&mut self.values, batch);
        Ok(())
    }

    fn begin(&mut self, rows: usize) {
        self.values = Vec::with_capacity(rows);
    }

    fn append_plain(&mut self, page: &mut Bytes, count: usize) -> Result<()> {
        let width = if WIDTH > 0 { WIDTH } else { self.width };
        let stored = page.get(..count * width).ok_or_else(cut_short)?;
        self.values.extend(stored.chunks_exact(width).map(&self.convert));
        page.advance(count * width);
        Ok(())
    }

    fn append_keyed(&mut self, keys: &mut Keys, count: usize) -> Result<()> {
        keys.look_up(count, &self.dictionary, &mut self.values)
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let values = spread(std::mem::take(&mut self.values), nulls.as_ref());
        let data = ArrayData::builder(self.data_type.clone()).len(values.len()).add_buffer(Buffer::from_vec(values));
        Ok(make_array(data.nulls(nulls).build()?))
    }
}
