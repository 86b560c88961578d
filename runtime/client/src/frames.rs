//! Batches as Flight messages that any driver takes: plain types, and well under 4 MiB each.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ByteView, MAX_INLINE_VIEW_LEN, RecordBatch, StringArray, StringViewArray,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::read_record_batch;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::{FlightData, SchemaAsIpc};

const MESSAGE_BYTES: usize = 2 << 20;

fn plain_type(of: &DataType) -> DataType {
    match of {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::List(item) => DataType::List(plain_field(item)),
        DataType::LargeList(item) => DataType::LargeList(plain_field(item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(plain_field(item), *length),
        DataType::Map(entry, is_sorted) => DataType::Map(plain_field(entry), *is_sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(plain_field).collect()),
        other => other.clone(),
    }
}

fn plain_field(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(plain_type(field.data_type())))
}

/// Without views or dictionaries, which older drivers refuse.
pub fn plain_schema(schema: &Schema) -> Schema {
    Schema::new(schema.fields().iter().map(plain_field).collect::<Fields>())
}

/// The library's cast makes two calls for each value, and took a fifth of the server's time for a
/// large result. Here a short value is copied as one piece of fixed size, which the next overwrites.
fn plain_text(texts: &StringViewArray) -> Option<ArrayRef> {
    const INLINE: usize = MAX_INLINE_VIEW_LEN as usize;
    let total = texts.views().iter().map(|view| *view as u32 as usize).sum::<usize>();
    i32::try_from(total).ok()?;
    let (mut bytes, mut offsets, mut end) = (vec![0; total + INLINE], vec![0; texts.len() + 1], 0);
    for (view, offset) in texts.views().iter().zip(&mut offsets[1..]) {
        let length = *view as u32 as usize;
        if length <= INLINE {
            bytes[end..end + INLINE].copy_from_slice(&view.to_le_bytes()[4..]);
        } else {
            let ByteView { buffer_index, offset, .. } = ByteView::from(*view);
            bytes[end..end + length]
                .copy_from_slice(&texts.data_buffers()[buffer_index as usize][offset as usize..][..length]);
        }
        end += length;
        *offset = end as i32;
    }
    bytes.truncate(total);
    // SAFETY: the offsets rise from 0 to the bytes' length, and between two lies a view's value, which is text.
    let plain = unsafe {
        StringArray::new_unchecked(
            OffsetBuffer::new_unchecked(offsets.into()),
            Buffer::from_vec(bytes),
            texts.nulls().cloned(),
        )
    };
    Some(Arc::new(plain))
}

fn plain_column(column: &ArrayRef, field: &FieldRef) -> Result<ArrayRef, ArrowError> {
    // A NULL's view may still name a value, which must not be sent.
    let is_clean = |texts: &&StringViewArray| {
        texts.nulls().is_none_or(|nulls| nulls.iter().zip(texts.views()).all(|(is_valid, view)| is_valid || *view == 0))
    };
    column
        .as_string_view_opt()
        .filter(is_clean)
        .and_then(plain_text)
        .map_or_else(|| cast(column, field.data_type()), Ok)
}

/// In the reverse of their order, if so many bytes of rows take more than one message.
fn pieces(batch: &RecordBatch, bytes: usize) -> Option<Vec<RecordBatch>> {
    let rows = batch.num_rows();
    let step = (bytes > MESSAGE_BYTES && rows > 1).then(|| rows.div_ceil(bytes.div_ceil(MESSAGE_BYTES) + 1))?;
    Some((0..rows).step_by(step).rev().map(|first| batch.slice(first, step.min(rows - first))).collect())
}

pub struct Framer {
    schema: SchemaRef,
    context: IpcWriteContext,
}

impl Framer {
    /// Also returns the first message.
    pub fn new(schema: &Schema) -> (Self, FlightData) {
        let schema = Arc::new(plain_schema(schema));
        let first = SchemaAsIpc::new(&schema, &IpcWriteOptions::default()).into();
        let mut context = IpcWriteContext::default();
        context.set_reserve_scratch(true);
        (Self { schema, context }, first)
    }

    /// Each message, with how many rows it has.
    pub fn frames(&mut self, batch: &RecordBatch) -> Result<Vec<(FlightData, usize)>, ArrowError> {
        let columns =
            batch.columns().iter().zip(self.schema.fields()).map(|(column, field)| plain_column(column, field));
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?;
        // What is nested, or uneven, shows its size only once it is encoded.
        let flat = batch.columns().iter().filter(|column| !column.data_type().is_nested());
        let least_bytes = flat.map(|column| column.to_data().get_slice_memory_size()).sum::<Result<_, _>>()?;
        let (mut left, mut frames) = (pieces(&batch, least_bytes).unwrap_or(vec![batch]), Vec::new());
        while let Some(batch) = left.pop() {
            let (tracker, options) = (&mut DictionaryTracker::new(false), &IpcWriteOptions::default());
            let (_, encoded) = IpcDataGenerator::default().encode(&batch, tracker, options, &mut self.context)?;
            match pieces(&batch, encoded.arrow_data.len()) {
                Some(smaller) => left.extend(smaller),
                None => frames.push((encoded.into(), batch.num_rows())),
            }
        }
        Ok(frames)
    }
}

/// The rows of a message, if it has any. Columns that are aligned in it are not copied.
pub(crate) fn batch(data: &FlightData, schema: &SchemaRef) -> Result<Option<RecordBatch>, ArrowError> {
    let message = arrow::ipc::root_as_message(&data.data_header).map_err(|e| ArrowError::ParseError(e.to_string()))?;
    let body = Buffer::from(data.data_body.clone());
    let read = |header| read_record_batch(&body, header, schema.clone(), &Default::default(), None, &message.version());
    message.header_as_record_batch().map(read).transpose()
}
