//! Encodes rows as Parquet, and tells the file where each row group ends.

use arrow::array::RecordBatch;
use arrow_schema::{Fields, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::Failure;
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
    writer: ArrowWriter<Sink>,
    stored: SchemaRef,
    group_rows: usize,
}

impl ParquetEncoder {
    pub fn new(settings: ParquetSettings, sink: Sink, schema: &Schema) -> Result<Self, Failure> {
        let properties =
            WriterProperties::builder().set_compression(settings.compression).set_max_row_group_row_count(None);
        let stored =
            SchemaRef::new(Schema::new(schema.fields().iter().map(intervals::stored_field).collect::<Fields>()));
        let writer = ArrowWriter::try_new(sink, stored.clone(), Some(properties.build()))?;
        Ok(Self { writer, stored, group_rows: settings.group_rows })
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<(), Failure> {
        let batch = RecordBatch::try_new(self.stored.clone(), batch.columns().iter().map(intervals::store).collect())?;
        let mut done = 0;
        while done < batch.num_rows() {
            let rows = (batch.num_rows() - done).min(self.group_rows - self.writer.in_progress_rows()).min(STEP_ROWS);
            self.writer.write(&batch.slice(done, rows))?;
            done += rows;
            if self.writer.in_progress_rows() == self.group_rows || self.writer.in_progress_size() >= ROW_GROUP_BYTES {
                self.writer.flush()?;
                self.writer.sync()?;
                self.writer.inner_mut().boundary()?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Sink, Failure> {
        Ok(self.writer.into_inner()?)
    }
}
