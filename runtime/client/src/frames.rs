//! Batches as Flight messages that any driver takes: plain types, and well under 4 MiB each.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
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

pub struct Framer {
    schema: SchemaRef,
    context: IpcWriteContext,
}

impl Framer {
    /// Also returns the first message.
    pub fn new(schema: &Schema) -> (Self, FlightData) {
        let schema = Arc::new(plain_schema(schema));
        let first = SchemaAsIpc::new(&schema, &IpcWriteOptions::default()).into();
        (Self { schema, context: IpcWriteContext::default() }, first)
    }

    /// Each message, with how many rows it has.
    pub fn frames(&mut self, batch: &RecordBatch) -> Result<Vec<(FlightData, usize)>, ArrowError> {
        let columns =
            batch.columns().iter().zip(self.schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        let mut left = vec![RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?];
        let mut frames = Vec::new();
        while let Some(batch) = left.pop() {
            let (tracker, options) = (&mut DictionaryTracker::new(false), &IpcWriteOptions::default());
            let (_, encoded) = IpcDataGenerator::default().encode(&batch, tracker, options, &mut self.context)?;
            let rows = batch.num_rows();
            match encoded.arrow_data.len().div_ceil(MESSAGE_BYTES).min(rows) {
                0 | 1 => frames.push((encoded.into(), rows)),
                pieces => {
                    let step = rows.div_ceil(pieces + 1);
                    left.extend((0..rows).step_by(step).rev().map(|first| batch.slice(first, step.min(rows - first))));
                }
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
