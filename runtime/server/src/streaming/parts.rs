//! One task's part of a dataflow job's output: a file in the block store that has no name yet.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryViewArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use mapfold_exec::{Batch, Error, Result, Sink, Sinks};
use mapfold_files::{Format, NewFile, Writer};
use mapfold_storage::names::FileData;
use mapfold_storage::{Cut, Ticket};
use serde::{Deserialize, Serialize};

use crate::tables::{Storage, Stored, upload};

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub folder: String,
    pub format: Format,
    pub ticket: Ticket,
}

impl Order {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("it has a known length")
    }
}

pub(crate) struct PartSinks(pub Arc<Storage>);

struct Part {
    folder: String,
    /// Gone once finished.
    file: Option<Encoder>,
    stored: Stored,
}

enum Encoder {
    Lines(Box<dyn NewFile>),
    Pairs(Box<Writer>, SchemaRef),
}

fn garbled(error: postcard::Error) -> Error {
    Error::query(format!("cannot pass on a part of the output: {error}"))
}

/// The parts in the order of their tasks, each with its name.
pub(super) fn named(receipts: &[RecordBatch], format: Format) -> Result<Vec<(String, FileData)>> {
    let extension = match format {
        Format::Text => "",
        Format::Parquet => ".parquet",
        Format::Csv => ".csv",
        Format::Tsv => ".tsv",
        Format::Json => ".json",
        Format::JsonLines => ".jsonl",
        Format::Arrow => ".arrow",
        Format::Xlsx => ".xlsx",
    };
    let receipts = receipts.iter().flat_map(|batch| batch.column(0).as_binary_view().iter().flatten());
    let part = |(number, receipt)| {
        Ok((format!("part-{number:05}{extension}"), postcard::from_bytes(receipt).map_err(garbled)?))
    };
    receipts.enumerate().map(part).collect()
}

impl Sinks for PartSinks {
    fn open(&self, order: &[u8], memory: usize) -> Result<Box<dyn Sink>> {
        let Order { folder, format, ticket } = postcard::from_bytes(order).map_err(garbled)?;
        let cut = if format == Format::Parquet { Cut::AtBoundaries } else { Cut::Anywhere };
        let (file, stored) =
            upload(&self.0.store().map_err(|error| Error::query(error.to_string()))?, ticket, cut, memory)?;
        let file = if format == Format::Text {
            Encoder::Lines(file)
        } else {
            let schema =
                Arc::new(Schema::new(["key", "value"].map(|name| Field::new(name, DataType::Utf8View, true)).to_vec()));
            Encoder::Pairs(Box::new(Writer::new(&folder, file, format, schema.clone())?), schema)
        };
        Ok(Box::new(Part { folder, file: Some(file), stored }))
    }
}

impl Part {
    fn failed(&self, error: &std::io::Error) -> Error {
        mapfold_files::Error::io("write", &self.folder, error).into()
    }
}

impl Sink for Part {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let (keys, rests) = (batch.columns[0].as_binary_view(), batch.columns[1].as_binary_view());
        match self.file.as_mut().expect("it is not finished") {
            Encoder::Lines(file) => {
                let mut lines = Vec::new();
                for row in 0..batch.rows {
                    [keys.value(row), rests.value(row), b"\n"].iter().for_each(|part| lines.extend_from_slice(part));
                }
                file.write_all(&lines).map_err(|error| self.failed(&error))
            }
            Encoder::Pairs(writer, schema) => {
                let values: BinaryViewArray = rests.iter().map(|rest| rest?.get(1..)).collect();
                let pairs = Batch { columns: vec![batch.columns[0].clone(), Arc::new(values)], rows: batch.rows };
                let not_text = |_| {
                    Error::query("a program wrote a line that is not UTF-8, which only the output format text can hold")
                };
                Ok(writer.write(&pairs.with_schema(schema).map_err(not_text)?)?)
            }
        }
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        match self.file.take().expect("it is finished once") {
            Encoder::Lines(file) => file.commit().map_err(|error| self.failed(&error))?,
            Encoder::Pairs(writer, _) => drop(writer.finish()?),
        }
        postcard::to_stdvec(self.stored.get().expect("the file has been committed")).map_err(garbled)
    }
}
