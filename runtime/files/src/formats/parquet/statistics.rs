//! Reads a footer's statistics: for estimates, and to skip row groups.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Field, Float64Type};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{Encoding, SortOrder, Type};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::footer::Footer;
use super::runs::varint;
use crate::formats::DistinctSample;
use crate::system::Input;
use crate::types::field_position;
use crate::{Bound, ColumnStatistics};

impl Footer {
    /// Each group's lowest and highest value, NULL where unknown. Truncated ones are still bounds.
    fn extremes(&self, root: usize, groups: &[RowGroupMetaData]) -> Option<(ArrayRef, ArrayRef)> {
        let leaf = self.flat_leaf(root)?;
        let column = self.arrow.parquet_schema().column(leaf);
        // Old writers compared every type as signed numbers or signed bytes.
        let is_signed_number = match column.physical_type() {
            Type::FLOAT | Type::DOUBLE => true,
            Type::INT32 | Type::INT64 => column.sort_order() == SortOrder::SIGNED,
            _ => false,
        };
        let is_old =
            |group: &RowGroupMetaData| group.column(leaf).statistics().is_some_and(|s| s.is_min_max_deprecated());
        if !is_signed_number && groups.iter().any(is_old) {
            return None;
        }
        let converter =
            StatisticsConverter::from_column_index(leaf, self.arrow.schema().field(root), self.arrow.parquet_schema())
                .ok()?
                .with_column_orders(self.metadata().file_metadata().column_orders().map(Vec::as_slice));
        Some((converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?))
    }

    /// Whether row group `index` has no row that `bound` wants.
    pub fn rules_out(&self, index: usize, field: &Field, bound: &Bound) -> bool {
        let Some(root) = field_position(&self.fields, field.name()) else {
            return true;
        };
        let Some(leaf) = self.flat_leaf(root) else {
            return false;
        };
        let group = self.metadata().row_group(index);
        let Some(statistics) = group.column(leaf).statistics() else {
            return false;
        };
        if statistics.null_count_opt() == Some(group.num_rows() as u64) {
            return true;
        }
        let may_hold_nan = field.data_type().is_floating() && statistics.nan_count_opt() != Some(0);
        // A column of another type in this file gives extremes that no bound compares with.
        self.extremes(root, std::slice::from_ref(group))
            .is_some_and(|(min, max)| bound.excludes(&min, &max, may_hold_nan))
    }

    fn range(&self, root: usize, groups: &[RowGroupMetaData]) -> Option<(f64, f64)> {
        let data_type = self.fields[root].data_type();
        if !data_type.is_numeric() && !data_type.is_temporal() {
            return None;
        }
        let (lows, highs) = self.extremes(root, groups)?;
        let leaf = self.flat_leaf(root)?;
        let all_null = |group: &RowGroupMetaData| null_count(group.column(leaf)) == Some(group.num_rows() as u64);
        if groups.iter().enumerate().any(|(i, group)| (lows.is_null(i) || highs.is_null(i)) && !all_null(group)) {
            return None;
        }
        let numbers = |values: ArrayRef| {
            let values = if data_type.is_temporal() { cast(&values, &DataType::Int64).ok()? } else { values };
            Some(cast(&values, &DataType::Float64).ok()?.as_primitive::<Float64Type>().clone())
        };
        Some((min(&numbers(lows)?)?, max(&numbers(highs)?)?)).filter(|(low, high)| low <= high)
    }

    pub fn statistics(&self, root: usize) -> &ColumnStatistics {
        self.estimates[root].0.get_or_init(|| {
            let groups = self.metadata().row_groups();
            let chunks = || groups.iter().flat_map(|group| &group.columns()[self.leaves[root].clone()]);
            let bytes: f64 = chunks().map(|chunk| decoded_bytes(chunk) as f64).sum();
            ColumnStatistics {
                range: self.range(root, groups),
                nulls: self
                    .flat_leaf(root)
                    .and_then(|_| chunks().try_fold(0u64, |sum, chunk| sum.checked_add(null_count(chunk)?))),
                distinct: None,
                bytes_per_row: match self.fields[root].data_type().primitive_width() {
                    Some(width) => width as f64,
                    None => bytes / self.rows.max(1) as f64,
                },
            }
        })
    }

    /// Counts the first row group's values by the size of its dictionary.
    pub fn sample_distinct(&self, root: usize, open: impl FnOnce() -> Option<Input>) -> Option<DistinctSample> {
        *self.estimates[root].1.get_or_init(|| {
            let groups = self.metadata().row_groups();
            let chunk = groups.first()?.column(self.flat_leaf(root)?);
            let distinct = match chunk.statistics().and_then(|s| s.distinct_count_opt()) {
                Some(count) => count,
                None if leaves_dictionary(chunk) => return None,
                None => dictionary_length(&open()?.read_up_to(chunk.byte_range().0, 64).ok()?)?,
            };
            let ends = self.range(root, &groups[..1]).zip(self.range(root, &groups[groups.len() - 1..]));
            let rows = (chunk.num_values() as u64).saturating_sub(null_count(chunk).unwrap_or(0));
            Some(DistinctSample {
                distinct: distinct.min(rows),
                rows,
                clustered: ends.is_some_and(|(first, last)| first.1 < last.0),
            })
        })
    }
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    match chunk.column_descr().max_def_level() {
        0 => Some(0),
        _ => chunk.statistics()?.null_count_opt(),
    }
}

/// About what the chunk takes once every value is spelled out.
pub(super) fn decoded_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    let values = chunk.num_values().max(0) as u64;
    let slot = if chunk.column_type() == Type::BYTE_ARRAY { 16 } else { 8 };
    let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size()) as u64;
    // Up to twelve bytes fit within a string's slot.
    values.saturating_mul(slot).saturating_add(if text / 12 > values { text } else { 0 })
}

/// Whether the footer says that some data pages do without the dictionary.
pub(super) fn leaves_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    chunk
        .page_encoding_stats_mask()
        .is_some_and(|used| !used.is_only(Encoding::RLE_DICTIONARY) && !used.is_only(Encoding::PLAIN_DICTIONARY))
}

/// The count in a dictionary page's header. The library gives it only after inflating the page.
fn dictionary_length(header: &[u8]) -> Option<u64> {
    // Thrift's compact form: a byte with the step to the next field's id and its type, then the value.
    const NEXT_INTEGER: u8 = 0x15;
    const STRUCT: u8 = 0x0c;
    const DICTIONARY_HEADER_FIELD: u8 = 7;
    let (mut at, mut field) = (0, 0);
    while *header.get(at)? == NEXT_INTEGER {
        at += 1;
        field += 1;
        varint(header, &mut at)?;
    }
    let step = DICTIONARY_HEADER_FIELD.checked_sub(field)?;
    if header.get(at..at + 2)? != [step << 4 | STRUCT, NEXT_INTEGER] {
        return None;
    }
    Some(varint(header, &mut (at + 2))? >> 1)
}
