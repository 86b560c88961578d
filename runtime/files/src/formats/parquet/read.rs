//! Reads a range of one row group, a page of each column at a time.

use std::ops::Range;

use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::errors::{ParquetError, Result as ParquetResult};

use super::column::FlatColumn;
use super::footer::{Footer, damaged};
use super::statistics::decoded_bytes;
use crate::formats::{Decoded, Decoder, Wanted};
use crate::system::Input;
use crate::types::field_position;
use crate::{Files, Result};

enum Column {
    Absent,
    Flat(Box<FlatColumn>),
    /// A top-level column that the library decodes.
    Other {
        root: usize,
    },
}

struct RowGroupDecoder {
    input: Input,
    columns: Vec<Column>,
    /// The library's reader, and the columns it returns, in its order.
    others: Option<(ParquetRecordBatchReader, Vec<usize>)>,
    rows_left: usize,
    batch_rows: usize,
}

pub(crate) fn decoder(
    files: &Files,
    input: Input,
    group: usize,
    rows: Range<u64>,
    wanted: &Wanted,
) -> Result<Box<dyn Decoder>> {
    let footer = files.footers.get(&input)?;
    let mut decoder = RowGroupDecoder { input, columns: Vec::new(), others: None, rows_left: 0, batch_rows: 1 };
    if !wanted.bounds.iter().any(|(field, bound)| footer.rules_out(group, field, bound)) {
        let rows = rows.start as usize..rows.end as usize;
        decoder.start(&footer, group, rows, wanted).map_err(|e| damaged(&decoder.input, &e))?;
    }
    Ok(Box::new(decoder))
}

impl RowGroupDecoder {
    fn start(&mut self, footer: &Footer, index: usize, rows: Range<usize>, wanted: &Wanted) -> ParquetResult<()> {
        let group = footer.metadata().row_group(index);
        let roots = wanted.fields.iter().filter_map(|field| field_position(&footer.fields, field.name()));
        let chunks = roots.flat_map(|root| &group.columns()[footer.leaves[root].clone()]);
        let extents = chunks.map(|chunk| chunk.byte_range()).map(|(start, length)| start..start + length);
        self.input.expect(&extents.collect::<Vec<_>>());
        let mut bytes = 0u64;
        let mut others = Vec::new();
        for field in &wanted.fields {
            let Some(root) = field_position(&footer.fields, field.name()) else {
                self.columns.push(Column::Absent);
                continue;
            };
            let chunks = &group.columns()[footer.leaves[root].clone()];
            bytes = chunks.iter().map(decoded_bytes).fold(bytes, u64::saturating_add);
            let stored_type = footer.arrow.schema().field(root).data_type();
            self.columns.push(match FlatColumn::open(&self.input, &chunks[0], stored_type, rows.start)? {
                Some(column) => Column::Flat(Box::new(column)),
                None => {
                    others.push(root);
                    Column::Other { root }
                }
            });
        }
        self.rows_left = rows.len();
        self.batch_rows = wanted.rows_per_batch(bytes / (group.num_rows() as u64).max(1));
        if !others.is_empty() {
            others.sort_unstable();
            others.dedup();
            let mut builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(self.input.clone(), footer.arrow.clone())
                    .with_row_groups(vec![index])
                    .with_projection(ProjectionMask::roots(footer.arrow.parquet_schema(), others.iter().copied()))
                    .with_batch_size(self.batch_rows);
            if rows.len() as i64 != group.num_rows() {
                builder = builder.with_offset(rows.start).with_limit(rows.len());
            }
            self.others = Some((builder.build()?, others));
        }
        Ok(())
    }

    fn decode(&mut self, rows: usize) -> ParquetResult<Decoded> {
        let others = match &mut self.others {
            None => None,
            Some((reader, roots)) => match reader.next().transpose()? {
                Some(batch) if batch.num_rows() == rows => Some((batch, &*roots)),
                _ => return Err(ParquetError::General("a column has too few rows".into())),
            },
        };
        let columns = self.columns.iter_mut().map(|column| match column {
            Column::Absent => Ok(None),
            Column::Flat(column) => column.read(rows).map(Some),
            Column::Other { root } => {
                Ok(others.as_ref().map(|(batch, roots)| batch.column(roots.partition_point(|r| r < root)).clone()))
            }
        });
        Ok(Decoded { columns: columns.collect::<ParquetResult<_>>()?, rows })
    }
}

impl Decoder for RowGroupDecoder {
    fn next(&mut self) -> Result<Option<Decoded>> {
        let rows = self.rows_left.min(self.batch_rows);
        if rows == 0 {
            return Ok(None);
        }
        self.rows_left -= rows;
        self.decode(rows).map(Some).map_err(|e| damaged(&self.input, &e))
    }

    fn shares_dictionaries(&self) -> bool {
        true
    }
}
