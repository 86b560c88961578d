//! Parses and checks a file's footer, once for all the splits of a query.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use arrow_schema::{DataType, Fields, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::formats::DistinctSample;
use crate::system::{Input, InputStream};
use crate::types::{logical_fields, logical_type};
use crate::{ColumnStatistics, Error, FileInfo, Result};

/// Holds the footers of about a thousand ordinary files.
const CACHE_BYTES: usize = 48 << 20;

/// Enough for a page header, unless it holds long statistics.
const PAGE_HEADER_BYTES: usize = 256;

pub(super) struct Footer {
    pub arrow: ArrowReaderMetadata,
    /// The top-level columns, as queries see them.
    pub fields: Fields,
    /// For each of them, its column chunks within a row group.
    pub leaves: Vec<Range<usize>>,
    pub rows: u64,
    pub estimates: Vec<(OnceLock<ColumnStatistics>, OnceLock<Option<DistinctSample>>)>,
}

impl Footer {
    fn parse(input: &Input) -> ParquetResult<Self> {
        let stored = ArrowReaderMetadata::load(input, ArrowReaderOptions::new())?;
        let metadata = stored.metadata().clone();
        let rows = check(&metadata, input.size())?;
        let descriptor = stored.parquet_schema();
        let mut leaves = vec![0..0; stored.schema().fields().len()];
        if leaves.len() != descriptor.root_schema().get_fields().len() {
            return Err(ParquetError::General("a column has no values".into()));
        }
        for leaf in 0..descriptor.num_columns() {
            let range = &mut leaves[descriptor.get_column_root_idx(leaf)];
            *range = if range.end == 0 { leaf..leaf + 1 } else { range.start..leaf + 1 };
        }

        // Have the library decode straight to the types that queries use, where it can.
        let retyped = stored.schema().fields().iter().zip(&leaves).map(|(field, leaves)| {
            let data_type = match (logical_type(field.data_type()), descriptor.column(leaves.start).physical_type()) {
                // Spark's timestamps: as nanoseconds, the year 9999 would wrap around.
                (DataType::Timestamp(_, zone), Type::INT96) => DataType::Timestamp(TimeUnit::Microsecond, zone),
                (logical @ (DataType::Utf8View | DataType::Decimal128(..)), _) => logical,
                _ => field.data_type().clone(),
            };
            field.as_ref().clone().with_data_type(data_type)
        });
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(retyped.collect::<Fields>())));
        let arrow = ArrowReaderMetadata::try_new(metadata, options).unwrap_or(stored);
        let estimates = leaves.iter().map(|_| Default::default()).collect();
        Ok(Self {
            fields: logical_fields(&arrow.schema().fields().iter().map(super::intervals::restored_field).collect()),
            arrow,
            leaves,
            rows,
            estimates,
        })
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.arrow.metadata()
    }

    /// The one chunk of a column that is neither a list nor a struct.
    pub fn flat_leaf(&self, root: usize) -> Option<usize> {
        (!self.fields[root].data_type().is_nested()).then_some(self.leaves[root].start)
    }
}

/// Refuses sizes and counts that later code could not do arithmetic on. Returns the row count.
fn check(metadata: &ParquetMetaData, file_size: u64) -> ParquetResult<u64> {
    let mut rows = 0i64;
    for group in metadata.row_groups() {
        let sound = group.num_rows() >= 0
            && group.columns().iter().all(|chunk| {
                let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
                let is_flat = chunk.column_descr().max_rep_level() == 0;
                [start, chunk.compressed_size(), chunk.uncompressed_size()].iter().all(|&n| n >= 0)
                    && start as u64 + chunk.compressed_size() as u64 <= file_size
                    && (!is_flat || chunk.num_values() == group.num_rows())
            });
        rows = rows
            .checked_add(group.num_rows())
            .filter(|_| sound)
            .ok_or_else(|| ParquetError::General("a row group's sizes do not add up".into()))?;
    }
    Ok(rows as u64)
}

#[derive(Default)]
pub(crate) struct FooterCache(Mutex<Cached>);

#[derive(Default)]
struct Cached {
    /// Those that are kept, and those that only a running query holds, however many they are.
    footers: HashMap<Arc<FileInfo>, Weak<Footer>>,
    /// The size of `footers` at which its dead entries are cleared out.
    sweep_at: usize,
    kept: Vec<(Arc<Footer>, usize)>,
    kept_bytes: usize,
}

impl FooterCache {
    pub(super) fn get(&self, input: &Input) -> Result<Arc<Footer>> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(footer) = lock().footers.get(&input.info).and_then(Weak::upgrade) {
            return Ok(footer);
        }
        let footer = Arc::new(Footer::parse(input).map_err(|e| damaged(input, &e))?);
        let bytes = footer.metadata().memory_size();
        let mut cached = lock();
        // By chance, not by age: reading more files than fit would otherwise push each out before its next use.
        let chance = cached.footers.hasher().hash_one(&input.info) as usize;
        while cached.kept_bytes + bytes > CACHE_BYTES
            && let Some(index) = chance.checked_rem(cached.kept.len())
        {
            cached.kept_bytes -= cached.kept.swap_remove(index).1;
        }
        if cached.footers.len() >= cached.sweep_at {
            cached.footers.retain(|_, footer| footer.strong_count() > 0);
            cached.sweep_at = 2 * cached.footers.len();
        }
        cached.footers.insert(input.info.clone(), Arc::downgrade(&footer));
        cached.kept.push((footer.clone(), bytes));
        cached.kept_bytes += bytes;
        Ok(footer)
    }
}

pub(super) fn damaged(input: &Input, error: &(dyn std::error::Error + 'static)) -> Error {
    let mut error = Error::damaged(input.path(), "a Parquet file", error);
    error.message = error.message.replace("Parquet error: ", "");
    error
}

impl Length for Input {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Input {
    type T = InputStream;

    fn get_read(&self, start: u64) -> ParquetResult<InputStream> {
        Ok(self.stream(start, PAGE_HEADER_BYTES))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.read(start, length).map_err(|error| ParquetError::External(Box::new(error)))
    }
}
