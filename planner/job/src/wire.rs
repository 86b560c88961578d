//! Arrow values inside a plan, which travel as Arrow IPC.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// A few rows that are part of a plan: `VALUES`, or the boundaries of range partitions.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl Table {
    fn encode(&self) -> Result<Vec<u8>, ArrowError> {
        let field = |column: &ArrayRef| Field::new("", column.data_type().clone(), true);
        let schema = Arc::new(Schema::new(self.columns.iter().map(field).collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
        writer.write(&RecordBatch::try_new_with_options(schema, self.columns.clone(), &options)?)?;
        writer.into_inner()
    }

    fn decode(bytes: &[u8]) -> Result<Self, ArrowError> {
        let batch = StreamReader::try_new(bytes, None)?
            .next()
            .ok_or_else(|| ArrowError::IpcError("a plan's values are cut short".into()))??;
        Ok(Self { rows: batch.num_rows(), columns: batch.columns().to_vec() })
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.encode().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(&Vec::<u8>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
