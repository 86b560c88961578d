//! Encodes rows as Parquet, and tells the file where each row group ends.

use arrow::array::RecordBatch;
use arrow_schema::{Fields, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::Failure;
use super::cores::Cores;
use super::sink::Sink;
use crate::Result;
use crate::formats::parquet::intervals;
use crate::options::Options;

/// A row group is held in memory until it is full, so this bounds a writer's memory.
const ROW_GROUP_BYTES: usize = 32 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;

/// A row group's size is looked at after so many rows.
const STEP_ROWS: usize = 8192;

pub(super) struct ParquetSettings {
    compression: Compression,
    group_rows: usize,
}

impl ParquetSettings {
    pub fn new(options: &mut Options) -> Result<Self> {
        let compression = options.parsed("compression", "snappy, zstd, gzip, lz4 or none", |name| {
            Some(match name.to_ascii_lowercase().as_str() {
                "snappy" => Compression::SNAPPY,
                "zstd" => Compression::ZSTD(Default::default()),
                "gzip" => Compression::GZIP(Default::default()),
                "lz4" | "lz4_raw" => Compression::LZ4_RAW,
                "none" | "uncompressed" => Compression::UNCOMPRESSED,
                _ => return None,
            })
        })?;
        let positive = |value: &str| value.parse().ok().filter(|&rows| rows > 0);
        let group_rows = options.parsed("row_group_size", "a number of rows above 0", positive)?;
        Ok(Self {
            compression: compression.unwrap_or(Compression::SNAPPY),
            group_rows: group_rows.unwrap_or(ROW_GROUP_ROWS),
        })
    }
}

pub(super) struct ParquetEncoder {
    file: SerializedFileWriter<Sink>,
    factory: ArrowRowGroupWriterFactory,
    /// The open row group: a writer for each leaf, and how many rows it has.
    leaves: Vec<ArrowColumnWriter>,
    rows: usize,
    stored: SchemaRef,
    group_rows: usize,
}

impl ParquetEncoder {
    pub fn new(settings: ParquetSettings, sink: Sink, schema: &Schema) -> Result<Self, Failure> {
        let properties = WriterProperties::builder().set_compression(settings.compression).build();
        let stored =
            SchemaRef::new(Schema::new(schema.fields().iter().map(intervals::stored_field).collect::<Fields>()));
        let (file, factory) = ArrowWriter::try_new(sink, stored.clone(), Some(properties))?.into_serialized_writer()?;
        Ok(Self { file, factory, leaves: Vec::new(), rows: 0, stored, group_rows: settings.group_rows })
    }

    pub fn write(&mut self, batch: RecordBatch, cores: Cores) -> Result<(), Failure> {
        let batch = RecordBatch::try_new(self.stored.clone(), batch.columns().iter().map(intervals::store).collect())?;
        let mut done = 0;
        while done < batch.num_rows() {
            let rows = (batch.num_rows() - done).min(self.group_rows - self.rows).min(STEP_ROWS);
            self.append(&batch.slice(done, rows), cores)?;
            done += rows;
            let bytes: usize = self.leaves.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
            if self.rows == self.group_rows || bytes >= ROW_GROUP_BYTES {
                self.close_row_group()?;
                self.file.flush()?;
                self.file.inner_mut().boundary()?;
            }
        }
        Ok(())
    }

    fn append(&mut self, batch: &RecordBatch, cores: Cores) -> Result<(), ParquetError> {
        if self.rows == 0 {
            self.leaves = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        self.rows += batch.num_rows();
        let mut values = Vec::new();
        for (field, column) in self.stored.fields().iter().zip(batch.columns()) {
            values.extend(compute_leaves(field, column)?);
        }
        let pairs = self.leaves.iter_mut().zip(values).collect();
        cores.for_batch(batch).map(pairs, |(leaf, values)| leaf.write(&values)).into_iter().collect()
    }

    fn close_row_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.rows) > 0 {
            let mut group = self.file.next_row_group()?;
            self.leaves.drain(..).try_for_each(|leaf| leaf.close()?.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sink, Failure> {
        self.close_row_group()?;
        Ok(self.file.into_inner()?)
    }
}
