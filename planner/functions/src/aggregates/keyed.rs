//! A value with the keys that order it, as one string of bytes that compares as the keys do. Ties
//! go to the lesser value, so no answer depends on the order in which rows arrive.

use arrow::array::{ArrayRef, BinaryViewArray, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion_common::Result;

pub(super) struct Keyed {
    converter: RowConverter,
    /// A row of NULLs.
    nothing: Rows,
}

impl Keyed {
    pub fn new(value: &DataType, keys: impl Iterator<Item = (DataType, SortOptions)>) -> Result<Self> {
        let columns: Vec<_> = keys.chain([(value.clone(), SortOptions::default())]).collect();
        let nulls: Vec<ArrayRef> = columns.iter().map(|(data_type, _)| new_null_array(data_type, 1)).collect();
        let fields = columns.into_iter().map(|(data_type, options)| SortField::new_with_options(data_type, options));
        let converter = RowConverter::new(fields.collect())?;
        Ok(Self { nothing: converter.convert_columns(&nulls)?, converter })
    }

    /// `columns` are the value and then the keys.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<BinaryViewArray> {
        let rows = self.converter.convert_columns(&[&columns[1..], &columns[..1]].concat())?;
        Ok(BinaryViewArray::from(&rows.try_into_binary()?))
    }

    /// The values, with NULL for no bytes.
    pub fn decode<'a>(&'a self, encoded: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        let parser = self.converter.parser();
        let rows = encoded.map(|bytes| if bytes.is_empty() { self.nothing.row(0) } else { parser.parse(bytes) });
        Ok(self.converter.convert_rows(rows)?.pop().expect("the value is the last column"))
    }
}
