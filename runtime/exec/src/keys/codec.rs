//! Turns one key column into lanes that are equal exactly where its values are, and back.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use super::lanes::{Lane, from_lanes, lane_count, lanes, with_values};
use super::strings::{Mode, Strings};
use crate::Result;
use crate::batch::{conform, from_views};

pub(super) struct Codec {
    data_type: DataType,
    form: Form,
}

enum Form {
    /// The value's lanes, then one that is 1 for NULL. Under a NULL the others hold `fillers`,
    /// which are taken from a real value so that they do not widen the lanes' ranges.
    Fixed { lanes: usize, fillers: Option<Vec<i64>> },
    /// One lane of ids. Values that are not strings are first written as bytes by the converter.
    Interned(Box<Strings>, Option<RowConverter>),
}

impl Codec {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let interned = |converter| Form::Interned(Box::new(Strings::new()), converter);
        let form = match (data_type, lane_count(data_type)) {
            (_, Some(lanes)) => Form::Fixed { lanes, fillers: None },
            (DataType::Utf8View | DataType::BinaryView, _) => interned(None),
            _ => interned(Some(RowConverter::new(vec![SortField::new(data_type.clone())])?)),
        };
        Ok(Self { data_type: data_type.clone(), form })
    }

    pub fn lanes(&self) -> usize {
        match self.form {
            Form::Fixed { lanes, .. } => lanes + 1,
            Form::Interned(..) => 1,
        }
    }

    pub fn strings(&self) -> Option<&Strings> {
        match &self.form {
            Form::Fixed { .. } => None,
            Form::Interned(strings, _) => Some(strings),
        }
    }

    /// The ids of an interned column's values.
    pub fn intern(&mut self, array: &ArrayRef, mode: Mode, ids: &mut Vec<u32>) -> Result<()> {
        match &mut self.form {
            Form::Fixed { .. } => unreachable!("fixed-width values are not interned"),
            Form::Interned(strings, None) if array.as_any_dictionary_opt().is_some() => strings.ids(array, mode, ids),
            Form::Interned(strings, None) => strings.ids(&conform(array, &self.data_type)?, mode, ids),
            Form::Interned(strings, Some(converter)) => {
                let rows = converter.convert_columns(&[conform(array, &self.data_type)?])?;
                let bytes: ArrayRef = Arc::new(BinaryViewArray::from_iter_values(rows.iter().map(|row| row.data())));
                strings.ids(&bytes, mode, ids)
            }
        }
    }

    pub fn encode(&mut self, array: &ArrayRef, mode: Mode, out: &mut Vec<Lane>) -> Result<()> {
        let Form::Fixed { fillers, .. } = &mut self.form else {
            let mut ids = Vec::new();
            self.intern(array, mode, &mut ids)?;
            out.push(Lane::Narrow(ScalarBuffer::from(ids).into_inner().into()));
            return Ok(());
        };
        let array = conform(array, &self.data_type)?;
        let (lanes, rows) = (lanes(&array), array.len());
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            out.extend(lanes.into_iter().chain([Lane::Zero]));
            return Ok(());
        };
        let null_rows = !nulls.inner();
        let mut lanes: Vec<Vec<i64>> = lanes.iter().map(|lane| with_values!(lane, rows, |all| all.collect())).collect();
        let first = nulls.valid_indices().next();
        let fillers =
            fillers.get_or_insert_with(|| lanes.iter().map(|lane| first.map_or(0, |row| lane[row])).collect());
        let mut is_null = vec![0; rows];
        for row in null_rows.set_indices() {
            is_null[row] = 1;
            lanes.iter_mut().zip(&*fillers).for_each(|(lane, filler)| lane[row] = *filler);
        }
        out.extend(lanes.into_iter().map(|lane| Lane::Wide(lane.into())).chain([Lane::Narrow(is_null.into())]));
        Ok(())
    }

    /// Empties an interned column, and returns the values of `ids`, or else of all ids in order.
    pub fn drain_interned(&mut self, ids: Option<&[i64]>) -> Result<ArrayRef> {
        let Form::Interned(strings, converter) = &mut self.form else { unreachable!("it is interned") };
        let mut values = strings.drain();
        if let Some(ids) = ids {
            let ids = UInt32Array::from_iter_values(ids.iter().map(|&id| id as u32));
            values = take(&values, &ids, None)?.as_binary_view().clone();
        }
        let Some(converter) = converter else {
            // SAFETY: whole values of this type were interned.
            return Ok(unsafe { from_views(values, &self.data_type) });
        };
        let parser = converter.parser();
        Ok(converter.convert_rows(values.bytes_iter().map(|bytes| parser.parse(bytes)))?.swap_remove(0))
    }

    /// Undoes [`Self::encode`], and forgets the interned values.
    pub fn drain(&mut self, mut lanes: Vec<Vec<i64>>) -> Result<ArrayRef> {
        let last = lanes.pop().expect("every column has a lane");
        match self.form {
            Form::Interned(..) => self.drain_interned(Some(&last)),
            Form::Fixed { lanes: 0, .. } => Ok(new_null_array(&self.data_type, last.len())),
            Form::Fixed { ref fillers, .. } => {
                let valid = || NullBuffer::new(BooleanBuffer::collect_bool(last.len(), |row| last[row] == 0));
                from_lanes(lanes, fillers.is_some().then(valid), &self.data_type)
            }
        }
    }
}
