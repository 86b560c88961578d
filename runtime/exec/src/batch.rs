//! Rows on their way through a task. A batch has no schema: the plan knows the types, and a
//! column may come in a cheaper form than its type, such as a dictionary of strings.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ByteView, ListArray, RecordBatch, RecordBatchOptions,
    StructArray, UInt32Array, new_empty_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, OffsetBuffer};
use arrow::compute::{CastOptions, FilterBuilder, cast_with_options, concat, take};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Schema, SchemaRef};

use crate::Result;
use crate::vector::{each_ahead, prefetch, vectorised};

/// The longest string that lies wholly inside its 16-byte view.
pub(crate) const INLINE_BYTES: u32 = 12;

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl From<RecordBatch> for Batch {
    fn from(batch: RecordBatch) -> Self {
        let (_, columns, rows) = batch.into_parts();
        Self { columns, rows }
    }
}

impl Batch {
    pub(crate) fn empty(types: &[DataType]) -> Self {
        Self { columns: types.iter().map(new_empty_array).collect(), rows: 0 }
    }

    /// The same rows with exactly the types of `schema`.
    pub fn with_schema(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let columns = self.columns.iter().zip(schema.fields()).map(|(array, field)| conform(array, field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)?)
    }

    pub(crate) fn slice(&self, start: usize, rows: usize) -> Self {
        Self { columns: self.columns.iter().map(|array| array.slice(start, rows)).collect(), rows }
    }

    pub(crate) fn slices(&self, rows: usize) -> impl Iterator<Item = Self> {
        (0..self.rows).step_by(rows).map(move |start| self.slice(start, rows.min(self.rows - start)))
    }

    pub(crate) fn select(&self, columns: impl IntoIterator<Item = usize>) -> Self {
        Self { columns: columns.into_iter().map(|index| self.columns[index].clone()).collect(), rows: self.rows }
    }

    pub(crate) fn take(&self, indices: &UInt32Array) -> Result<Self> {
        let columns = self.columns.iter().map(|array| take(array, indices, None));
        Ok(Self { columns: columns.collect::<Result<_, _>>()?, rows: indices.len() })
    }

    pub(crate) fn filter(self, keep: &BooleanBuffer) -> Result<Self> {
        let mut builder = FilterBuilder::new(&BooleanArray::new(keep.clone(), None));
        if self.columns.len() > 1 {
            builder = builder.optimize();
        }
        let predicate = builder.build();
        let columns = self.columns.iter().map(|array| predicate.filter(array));
        Ok(Self { columns: columns.collect::<Result<_, _>>()?, rows: predicate.count() })
    }

    /// Joins one or more batches end to end, without dictionaries.
    pub(crate) fn concat(batches: &[Self]) -> Result<Self> {
        let columns = (0..batches[0].columns.len()).map(|index| concat_column(batches, index));
        Ok(Self { columns: columns.collect::<Result<_>>()?, rows: batches.iter().map(|batch| batch.rows).sum() })
    }

    /// Arrow's kernels put a NaN with its sign bit set, which files and sums can hold, below every
    /// number. In SQL there is one NaN, and it is above them.
    pub(crate) fn with_one_nan(mut self) -> Self {
        macro_rules! mend {
            ($column:ident, $arrow:ty, $native:ty) => {
                if let Some(floats) = $column.as_primitive_opt::<$arrow>()
                    && vectorised(
                        #[inline(always)]
                        || floats.values().iter().fold(false, |any, value| any | value.is_nan()),
                    )
                {
                    *$column = Arc::new(
                        floats.unary::<_, $arrow>(|value| if value.is_nan() { <$native>::NAN } else { value }),
                    );
                }
            };
        }
        for column in &mut self.columns {
            mend!(column, Float32Type, f32);
            mend!(column, Float64Type, f64);
        }
        self
    }

    /// The next batches, up to the first that takes them past `bytes`.
    pub(crate) fn gather(batches: &mut impl Iterator<Item = Self>, bytes: usize) -> Option<Vec<Self>> {
        let (mut some, mut taken) = (Vec::new(), 0);
        while taken <= bytes
            && let Some(batch) = batches.next()
        {
            taken += batch.bytes();
            some.push(batch);
        }
        (!some.is_empty()).then_some(some)
    }

    /// The form in which to hold on to rows: no dictionaries, and no strings that are not theirs.
    pub(crate) fn compact(&self) -> Result<Self> {
        let columns = self.columns.iter().map(|array| compact(&flat(array)?));
        Ok(Self { columns: columns.collect::<Result<_>>()?, rows: self.rows })
    }

    /// The memory that these rows take once compact.
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(bytes).sum()
    }
}

/// A schema whose columns are named by their position.
pub(crate) fn numbered<'a>(types: impl IntoIterator<Item = &'a DataType>) -> SchemaRef {
    let fields = types.into_iter().enumerate().map(|(index, to)| Field::new(index.to_string(), to.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Looks up a dictionary's values.
pub(crate) fn flat(array: &ArrayRef) -> Result<ArrayRef> {
    match array.as_any_dictionary_opt() {
        Some(dictionary) => Ok(take(dictionary.values(), dictionary.keys(), None)?),
        None => Ok(array.clone()),
    }
}

pub(crate) fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let array = flat(array)?;
    if array.data_type() == to {
        return Ok(array);
    }
    Ok(cast_with_options(&array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Partial aggregates use the narrowest type that holds them, so the widest among the parts wins.
pub(crate) fn concat_column(batches: &[Batch], index: usize) -> Result<ArrayRef> {
    let parts = batches.iter().map(|batch| flat(&batch.columns[index])).collect::<Result<Vec<_>>>()?;
    let width = |to: &&DataType| match to {
        DataType::Null => 0,
        DataType::Int64 => 1,
        _ => 2,
    };
    let widest = parts.iter().map(|part| part.data_type()).max_by_key(width).expect("there is a batch");
    let parts = parts.iter().map(|part| conform(part, widest)).collect::<Result<Vec<_>>>()?;
    Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// Text or binary views, as bytes.
pub(crate) fn as_views(array: &dyn Array) -> Option<BinaryViewArray> {
    match array.data_type() {
        DataType::Utf8View => Some(array.as_string_view().clone().to_binary_view()),
        DataType::BinaryView => Some(array.as_binary_view().clone()),
        _ => None,
    }
}

/// Undoes [`as_views`].
///
/// # Safety
/// If `to` is text, every value must have been copied whole from text.
pub(crate) unsafe fn from_views(views: BinaryViewArray, to: &DataType) -> ArrayRef {
    match to {
        // SAFETY: the caller's promise.
        DataType::Utf8View => Arc::new(unsafe { views.to_string_view_unchecked() }),
        _ => Arc::new(views),
    }
}

/// The bytes of the strings that are not inline, and the bytes of the buffers that they lie in.
fn string_bytes(views: &BinaryViewArray) -> (usize, usize) {
    match views.data_buffers().iter().map(Buffer::len).sum() {
        0 => (0, 0),
        held => (views.total_buffer_bytes_used(), held),
    }
}

fn listed(list: &ListArray) -> ArrayRef {
    let offsets = list.value_offsets();
    list.values().slice(offsets[0] as usize, (offsets[list.len()] - offsets[0]) as usize)
}

fn bytes(array: &ArrayRef) -> usize {
    if let Some(views) = as_views(array) {
        let (used, held) = string_bytes(&views);
        return 16 * views.len() + used.min(held);
    }
    match array.data_type() {
        DataType::Dictionary(..) => 16 * array.len(),
        DataType::List(_) => 4 * array.len() + bytes(&listed(array.as_list())),
        DataType::Struct(_) => array.as_struct().columns().iter().map(bytes).sum(),
        other => match other.primitive_width() {
            Some(width) => width * array.len(),
            None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
        },
    }
}

fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    if let Some(views) = as_views(array) {
        // SAFETY: `compact_views` copies whole values.
        return Ok(unsafe { from_views(compact_views(views), array.data_type()) });
    }
    Ok(match array.data_type() {
        DataType::List(field) => {
            let list = array.as_list::<i32>();
            let offsets = OffsetBuffer::from_lengths(list.offsets().lengths());
            Arc::new(ListArray::try_new(field.clone(), offsets, compact(&listed(list))?, list.nulls().cloned())?)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(compact).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?)
        }
        _ => array.clone(),
    })
}

/// Copies the strings out of buffers that mostly hold others. Rows that share a string still do.
fn compact_views(array: BinaryViewArray) -> BinaryViewArray {
    /// Below this, a second copy costs less than finding the first.
    const SHARED_FROM_BYTES: u32 = 64;
    const MAX_BUFFER_BYTES: usize = 1 << 30;
    let (used, held) = string_bytes(&array);
    if held <= used + used / 4 {
        return array;
    }
    let (mut full, mut open) = (Vec::new(), Vec::with_capacity(used.min(MAX_BUFFER_BYTES)));
    let mut copied = HashMap::new();
    let mut copy = |row: usize, view: u128| {
        if open.len() > MAX_BUFFER_BYTES {
            full.push(Buffer::from_vec(std::mem::take(&mut open)));
        }
        let moved = ByteView::from(view).with_buffer_index(full.len() as u32).with_offset(open.len() as u32);
        open.extend_from_slice(array.value(row));
        moved.as_u128()
    };
    let warm = |view: u128| {
        let ByteView { buffer_index, offset, .. } = view.into();
        if let Some(buffer) = array.data_buffers().get(buffer_index as usize) {
            prefetch(buffer.as_ptr().wrapping_add(offset as usize));
        }
    };
    let mut moved = |row: usize, view: u128| match view as u32 {
        ..=INLINE_BYTES => view,
        _ if array.is_null(row) => 0,
        SHARED_FROM_BYTES.. => *copied.entry(view).or_insert_with(|| copy(row, view)),
        _ => copy(row, view),
    };
    let mut views = Vec::with_capacity(array.len());
    each_ahead(array.views(), held, warm, |row, view| views.push(moved(row, view)));
    open.shrink_to_fit();
    full.extend((!open.is_empty()).then(|| Buffer::from_vec(open)));
    // SAFETY: each view is inline, or points at the copy of its own bytes.
    unsafe { BinaryViewArray::new_unchecked(views.into(), full.into(), array.nulls().cloned()) }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;

    use super::*;

    #[test]
    fn compacting_drops_other_rows_strings_and_keeps_shared_ones_shared() {
        let all: ArrayRef = Arc::new(StringViewArray::from_iter_values((0..1000).map(|n| format!("{n:0100}"))));
        let picked = Batch { columns: vec![all], rows: 1000 }.take(&[7, 8].repeat(100).into()).unwrap();
        let compact = picked.compact().unwrap();
        assert_eq!(&compact.columns, &picked.columns);
        assert_eq!(string_bytes(&as_views(&compact.columns[0]).unwrap()), (20_000, 200));
    }
}
