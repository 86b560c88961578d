//! Decodes a flat column whose pages are plain or dictionary-encoded, which most are.
//!
//! ```text
//! page ─┬─ definition levels ─► validity bits ───────────┐
//!       └─ values ─► appended without gaps ─► spread over the NULLs ─► array
//! ```

use arrow::array::{ArrayRef, NullBufferBuilder};
use arrow::buffer::NullBuffer;
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use super::pages::{OpenPage, Pages, corrupt};
use super::runs::Keys;
use super::statistics::leaves_dictionary;
use super::strings::Strings;
use super::values::{Fixed, Values};
use crate::system::Input;

enum Encoded {
    Plain(Bytes),
    Keys(Keys),
}

pub(super) struct FlatColumn {
    pages: Pages,
    values: Box<dyn Values>,
    /// What is left of the current page.
    rows_left: usize,
    nulls: Option<NullBuffer>,
    encoded: Encoded,
}

impl FlatColumn {
    /// Starts at row `first_row`. `None` means that this is a column for the library.
    pub fn open(
        input: &Input,
        chunk: &ColumnChunkMetaData,
        data_type: &DataType,
        first_row: usize,
    ) -> Result<Option<Self>> {
        #[expect(deprecated, reason = "writers list BIT_PACKED for levels that they do not store")]
        let is_known = |encoding| {
            use Encoding::*;
            matches!(encoding, PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE | BIT_PACKED)
        };
        let descriptor = chunk.column_descr();
        if descriptor.max_rep_level() > 0 || descriptor.max_def_level() > 1 || !chunk.encodings().all(is_known) {
            return Ok(None);
        }
        let Some(values) = values_for(chunk, data_type) else {
            return Ok(None);
        };
        let mut column = Self {
            pages: Pages::new(input, chunk)?,
            values,
            rows_left: 0,
            nulls: None,
            encoded: Encoded::Plain(Bytes::new()),
        };
        column.skip(first_row)?;
        Ok(Some(column))
    }

    fn skip(&mut self, rows: usize) -> Result<()> {
        let (dictionary, rows) = self.pages.skip(rows)?;
        dictionary.into_iter().try_for_each(|page| self.begin_page(page))?;
        const STEP_ROWS: usize = 8192;
        (0..rows).step_by(STEP_ROWS).try_for_each(|done| self.read(STEP_ROWS.min(rows - done)).map(drop))
    }

    pub fn read(&mut self, rows: usize) -> Result<ArrayRef> {
        let mut nulls = NullBufferBuilder::new(rows);
        let mut wanted = rows;
        self.values.begin(rows);
        while wanted > 0 {
            if self.rows_left == 0 {
                let page = self.pages.next()?;
                self.begin_page(page)?;
                continue;
            }
            let taken = wanted.min(self.rows_left);
            let mut present = taken;
            match &self.nulls {
                None => nulls.append_n_non_nulls(taken),
                Some(page) => {
                    let part = page.slice(page.len() - self.rows_left, taken);
                    present -= part.null_count();
                    nulls.append_buffer(&part);
                }
            }
            match &mut self.encoded {
                _ if present == 0 => {}
                Encoded::Plain(data) => self.values.append_plain(data, present)?,
                Encoded::Keys(keys) => self.values.append_keyed(keys, present)?,
            }
            self.rows_left -= taken;
            wanted -= taken;
        }
        self.values.finish(nulls.finish().filter(|nulls| nulls.null_count() > 0))
    }

    fn begin_page(&mut self, page: OpenPage) -> Result<()> {
        let OpenPage { is_dictionary, length: rows, encoding, nulls, values: data } = page;
        if is_dictionary {
            return self.values.set_dictionary(data, rows);
        }
        self.nulls = nulls;
        self.encoded = match encoding {
            Encoding::PLAIN => Encoded::Plain(data),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => Encoded::Keys(Keys::new(data)?),
            _ => {
                return Err(corrupt("a page has an encoding that the footer does not list"));
            }
        };
        self.rows_left = rows;
        Ok(())
    }
}

fn values_for(chunk: &ColumnChunkMetaData, data_type: &DataType) -> Option<Box<dyn Values>> {
    use DataType::*;
    fn bytes<const N: usize>(value: &[u8]) -> [u8; N] {
        value.try_into().expect("values are cut to their width")
    }
    let of = data_type.clone();
    Some(match (chunk.column_type(), data_type) {
        (Type::BYTE_ARRAY, Utf8View) => Box::new(Strings::new(!leaves_dictionary(chunk))),
        (Type::INT32, Int32 | UInt32 | Date32) | (Type::FLOAT, Float32) => {
            Box::new(Fixed::<_, _, 4>::new(of, 4, |value| u32::from_le_bytes(bytes(value))))
        }
        (Type::INT64, Int64 | UInt64 | Timestamp(..)) | (Type::DOUBLE, Float64) => {
            Box::new(Fixed::<_, _, 8>::new(of, 8, |value| u64::from_le_bytes(bytes(value))))
        }
        (Type::INT32, Decimal128(..)) => {
            Box::new(Fixed::<_, _, 4>::new(of, 4, |value| i128::from(i32::from_le_bytes(bytes(value)))))
        }
        (Type::INT64, Decimal128(..)) => {
            Box::new(Fixed::<_, _, 8>::new(of, 8, |value| i128::from(i64::from_le_bytes(bytes(value)))))
        }
        (Type::FIXED_LEN_BYTE_ARRAY, Decimal128(..)) => {
            let width = usize::try_from(chunk.column_descr().type_length()).ok().filter(|w| (1..=16).contains(w))?;
            macro_rules! of_width {
                ($($known:literal)*) => {
                    match width {
                        $($known => Box::new(Fixed::<_, _, $known>::new(of, width, big_endian)),)*
                        _ => Box::new(Fixed::<_, _, 0>::new(of, width, big_endian)),
                    }
                };
            }
            of_width!(4 5 6 7 8 9 16)
        }
        _ => return None,
    })
}

/// A signed number of 1 to 16 bytes. From four on it is two loads, which may overlap.
#[inline(always)]
fn big_endian(value: &[u8]) -> i128 {
    if let (Some(high), Some(low)) = (value.first_chunk(), value.last_chunk()) {
        i128::from(i64::from_be_bytes(*high)) << (8 * (value.len() - 8)) | i128::from(u64::from_be_bytes(*low))
    } else if let (Some(high), Some(low)) = (value.first_chunk(), value.last_chunk()) {
        (i64::from(i32::from_be_bytes(*high)) << (8 * (value.len() - 4)) | i64::from(u32::from_be_bytes(*low))).into()
    } else {
        value[1..].iter().fold(i128::from(value[0] as i8), |number, &byte| number << 8 | i128::from(byte))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_of_every_width_keep_their_sign() {
        for (width, number) in (1..=16).flat_map(|width| [(width, i128::MIN + 0x0123_4567), (width, i128::MAX / 7)]) {
            let number = number >> (128 - 8 * width);
            assert_eq!(super::big_endian(&number.to_be_bytes()[16 - width..]), number, "{width} bytes");
        }
    }
}
