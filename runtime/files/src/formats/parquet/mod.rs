//! Parquet. The `parquet` crate parses footers and pages and decodes any column; the common flat
//! ones take a shorter way, through [`column`].

mod column;
mod footer;
pub(crate) mod intervals;
mod pages;
mod read;
mod runs;
mod snappy;
mod spread;
mod statistics;
mod strings;
mod values;

use std::sync::Arc;

use arrow_schema::{Field, FieldRef, Fields};

pub(crate) use footer::FooterCache;
pub(crate) use read::decoder;

use super::{DistinctSample, Part, Source};
use crate::system::Input;
use crate::types::field_position;
use crate::{ColumnStatistics, FileInfo, Files, Result, Split};
use footer::Footer;

/// Each piece of a cut row group decodes the dictionaries again, so few are worth making.
const MAX_PIECES_OF_ROW_GROUP: u64 = 1024;

pub(crate) struct ParquetFile {
    files: Files,
    info: Arc<FileInfo>,
    footer: Arc<Footer>,
}

impl ParquetFile {
    pub fn open(files: &Files, input: Input) -> Result<Self> {
        Ok(Self { files: files.clone(), footer: files.footers.get(&input)?, info: input.info })
    }
}

impl Source for ParquetFile {
    fn rows(&self) -> u64 {
        self.footer.rows
    }

    fn fields(&self) -> &Fields {
        &self.footer.fields
    }

    fn splits(&self, columns: &[FieldRef], split_bytes: u64) -> Vec<Split> {
        let roots = columns.iter().filter_map(|field| field_position(self.fields(), field.name()));
        let leaves: Vec<usize> = roots.flat_map(|root| self.footer.leaves[root].clone()).collect();
        let mut splits = Vec::new();
        for (index, group) in self.footer.metadata().row_groups().iter().enumerate() {
            let rows = group.num_rows() as u64;
            let bytes: u64 = leaves.iter().map(|&leaf| group.column(leaf).byte_range().1).sum();
            let start = group.columns().first().map_or(0, |chunk| chunk.byte_range().0);
            let pieces = bytes.div_ceil(split_bytes).clamp(1, MAX_PIECES_OF_ROW_GROUP).min(rows);
            let cut = |piece: u64| (u128::from(rows) * u128::from(piece) / u128::from(pieces)) as u64;
            splits.extend((0..pieces).map(|piece| Split {
                file: self.info.as_ref().clone(),
                part: Part::RowGroup { index, rows: cut(piece)..cut(piece + 1) },
                range: start..start + group.compressed_size() as u64,
                bytes: bytes / pieces,
                rows: cut(piece + 1) - cut(piece),
            }));
        }
        splits
    }

    fn statistics(&self, column: &Field) -> ColumnStatistics {
        match field_position(self.fields(), column.name()) {
            Some(root) => self.footer.statistics(root).clone(),
            None => ColumnStatistics { nulls: Some(self.rows()), ..ColumnStatistics::default() },
        }
    }

    fn sample_distinct(&self, column: &Field) -> Option<DistinctSample> {
        let root = field_position(self.fields(), column.name())?;
        self.footer.sample_distinct(root, || self.files.input(&self.info).ok())
    }
}
