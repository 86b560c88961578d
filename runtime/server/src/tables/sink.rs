//! One task's share of a write to a table. It has one file open at a time, however many partitions
//! there are, and so wants its rows grouped by partition.

use arrow::array::RecordBatch;
use arrow::compute::partition;
use arrow::datatypes::SchemaRef;
use mapfold_exec::{Batch, Error, Result, Sink, Sinks};
use mapfold_files::{Format, Writer};
use mapfold_sql::SqlError;
use mapfold_storage::names::FileData;
use mapfold_storage::{Cut, Store, Ticket};
use serde::{Deserialize, Serialize};

use super::definition::{FileDetails, Layout, decode, encode};
use super::mfs::{Stored, upload};
use super::{Storage, file_error, partitions};

/// Bounds what DELETE and UPDATE rewrite for the sake of one row.
const MAX_FILE_ROWS: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub table: String,
    pub layout: Layout,
    pub ticket: Ticket,
}

/// The files of one attempt, each with its partition's directory.
pub(super) type Receipt = Vec<(String, FileData)>;

struct TableSink {
    store: Store,
    memory: usize,
    order: Order,
    schema: SchemaRef,
    open: Option<Part>,
    receipt: Receipt,
}

struct Part {
    directory: String,
    writer: Writer,
    rows: u64,
    stored: Stored,
}

fn garbled(error: SqlError) -> Error {
    Error::query(error.message)
}

impl Sinks for Storage {
    fn open(&self, order: &[u8], memory: usize) -> Result<Box<dyn Sink>> {
        let order: Order = decode(order).map_err(garbled)?;
        let (store, schema) = (self.store.get().map_err(file_error)?, order.layout.columns.schema());
        Ok(Box::new(TableSink { store, memory, order, schema, open: None, receipt: Vec::new() }))
    }
}

impl Sink for TableSink {
    fn write(&mut self, batch: Batch) -> Result<()> {
        if batch.rows == 0 {
            return Ok(());
        }
        let batch = batch.with_schema(&self.schema)?;
        let Layout { columns, partitioned_by } = self.order.layout.clone();
        let mut declared = columns.0.iter().zip(batch.columns());
        if let Some((column, _)) = declared.find(|(c, array)| !c.is_nullable() && array.logical_null_count() > 0) {
            let (column, table) = (column.name(), &self.order.table);
            return Err(Error::query(format!("column {column} of {table} is NOT NULL, and a row has NULL there")));
        }
        if partitioned_by.is_empty() {
            return self.append(String::new(), &batch);
        }
        for run in partition(batch.project(&partitioned_by)?.columns())?.ranges() {
            let name =
                |key: &usize| partitions::directory(self.schema.field(*key), &batch.column(*key).slice(run.start, 1));
            let directory = partitioned_by.iter().map(name).collect::<Result<Vec<_>, _>>()?.join("/");
            self.append(directory, &batch.slice(run.start, run.len()))?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        self.close()?;
        encode(&self.receipt).map_err(garbled)
    }
}

impl TableSink {
    fn append(&mut self, directory: String, batch: &RecordBatch) -> Result<()> {
        if self.open.as_ref().is_some_and(|part| part.directory != directory || part.rows >= MAX_FILE_ROWS) {
            self.close()?;
        }
        let part = match self.open.take() {
            Some(part) => part,
            None => self.start(directory)?,
        };
        let part = self.open.insert(part);
        part.rows += batch.num_rows() as u64;
        Ok(part.writer.write(batch)?)
    }

    fn start(&self, directory: String) -> Result<Part> {
        let (file, stored) = upload(&self.store, self.order.ticket.clone(), Cut::AtBoundaries, self.memory)?;
        let writer = Writer::new(&self.order.table, file, Format::Parquet, self.schema.clone())?;
        Ok(Part { directory, writer, rows: 0, stored })
    }

    fn close(&mut self) -> Result<()> {
        let Some(Part { directory, writer, rows, stored }) = self.open.take() else { return Ok(()) };
        writer.finish()?;
        let file = stored.get().expect("a finished writer has committed its file").clone();
        self.receipt.push((directory, FileData { details: encode(&FileDetails { rows }).map_err(garbled)?, ..file }));
        Ok(())
    }
}
