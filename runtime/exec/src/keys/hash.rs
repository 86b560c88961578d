//! The hash that sends a key to its partition. It depends on the values alone, so it is the same
//! in every process and build, and for a dictionary as for plain strings.

use arrow::array::{Array, ArrayRef};
use arrow::row::{RowConverter, SortField};
use xxhash_rust::xxh3::xxh3_64;

use super::lanes::{Lane, lane_count, lanes, with_values};
use crate::Result;
use crate::batch::{INLINE_BYTES, as_views, flat};

/// Multiplies, and lets the high half of the product reach the low one.
pub(super) fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product as u64) ^ (product >> 64) as u64
}

fn mix(hash: u64, value: u64) -> u64 {
    fold(hash ^ value, 0xd6e8_feb8_6659_fd93).wrapping_mul(0xa076_1d64_78bd_642f)
}

pub(crate) fn hash_rows(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0x243f_6a88_85a3_08d3; rows];
    for column in columns {
        let column = flat(column)?;
        let nulls = column.logical_nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| !nulls.inner());
        let null_rows = || nulls.iter().flat_map(|nulls| nulls.set_indices());
        let before: Vec<u64> = null_rows().map(|row| hashes[row]).collect();
        mix_column(&column, &mut hashes)?;
        for (row, hash) in null_rows().zip(before) {
            hashes[row] = mix(hash, 0x1319_8a2e_0370_7344);
        }
    }
    Ok(hashes)
}

fn mix_column(column: &ArrayRef, hashes: &mut [u64]) -> Result<()> {
    fn mix_all(hashes: &mut [u64], values: impl Iterator<Item = u64>) {
        hashes.iter_mut().zip(values).for_each(|(hash, value)| *hash = mix(*hash, value));
    }
    if let Some(strings) = as_views(column) {
        let digest = |(row, &view): (usize, &u128)| match view as u32 {
            ..=INLINE_BYTES => view as u64 ^ fold((view >> 64) as u64, 0x9fb2_1c65_1e98_df25),
            _ if strings.is_null(row) => 0,
            _ => xxh3_64(strings.value(row)),
        };
        mix_all(hashes, strings.views().iter().enumerate().map(digest));
    } else if lane_count(column.data_type()).is_some() {
        for lane in lanes(column) {
            with_values!(lane, hashes.len(), |values| mix_all(hashes, values.map(|value| value as u64)));
        }
    } else {
        let converter = RowConverter::new(vec![SortField::new(column.data_type().clone())])?;
        let rows = converter.convert_columns(std::slice::from_ref(column))?;
        mix_all(hashes, rows.iter().map(|row| xxh3_64(row.data())));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{DictionaryArray, Float64Array, Int32Array, Int64Array, StringViewArray};

    use super::*;

    fn hashes(array: impl Array + 'static) -> Vec<u64> {
        let rows = array.len();
        hash_rows(&[Arc::new(array)], rows).unwrap()
    }

    #[test]
    fn equal_values_hash_alike_in_any_form() {
        let long = "a string too long to lie in its view";
        let entries = Arc::new(StringViewArray::from(vec![long, "short"]));
        let dictionary = DictionaryArray::new(Int32Array::from(vec![Some(1), None, Some(0)]), entries);
        assert_eq!(hashes(dictionary), hashes(StringViewArray::from(vec![Some("short"), None, Some(long)])));
        assert_eq!(hashes(Float64Array::from(vec![0.0, f64::NAN])), hashes(Float64Array::from(vec![-0.0, -f64::NAN])));
        let null_over = |value| Int64Array::new(vec![value].into(), Some(vec![false].into()));
        assert_eq!(hashes(null_over(1)), hashes(null_over(2)));
    }

    #[test]
    fn regular_keys_spread_over_partitions() {
        for step in [1, 1000, 1 << 32] {
            let mut counts = [0; 256];
            for hash in hashes(Int64Array::from_iter_values((0..25_600).map(|n| n * step))) {
                counts[(hash >> 56) as usize] += 1;
            }
            assert!(counts.iter().all(|count| (50..150).contains(count)), "step {step}: {counts:?}");
        }
    }
}
