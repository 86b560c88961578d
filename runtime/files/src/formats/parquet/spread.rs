//! Parquet stores no value for a NULL, and Arrow has a place for each.

use arrow::buffer::NullBuffer;
use arrow::datatypes::ArrowNativeType;

/// Moves each value to the place of its row, with zeros under the NULLs.
pub(super) fn spread<T: ArrowNativeType>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return values };
    let (mut rows, mut taken) = (Vec::with_capacity(nulls.len()), 0);
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 4 | 8) && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the processor has these features.
        taken = unsafe { avx2::spread(&values, nulls, &mut rows) };
    }
    let done = rows.len();
    rows.resize(nulls.len(), T::default());
    for (row, value) in nulls.inner().slice(done, nulls.len() - done).set_indices().zip(&values[taken..]) {
        rows[done + row] = *value;
    }
    rows
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use arrow::buffer::NullBuffer;
    use arrow::datatypes::ArrowNativeType;

    /// For each pattern of valid rows in a register, where each of its eight lanes comes from: -1 for a NULL.
    const fn sources(lanes_per_row: usize) -> [[i8; 8]; 256] {
        let mut sources = [[-1; 8]; 256];
        let mut index = 0;
        while index < 256 * 8 {
            let (pattern, lane) = (index / 8, index % 8);
            let row = lane / lanes_per_row;
            if pattern >> row & 1 == 1 {
                let earlier = (pattern & ((1 << row) - 1)).count_ones() as usize;
                sources[pattern][lane] = (earlier * lanes_per_row + lane % lanes_per_row) as i8;
            }
            index += 1;
        }
        sources
    }

    static SOURCES: [[[i8; 8]; 256]; 2] = [sources(1), sources(2)];

    /// Appends 64 rows at a time, of values of 4 or 8 bytes, up to near the end. Returns how many values it took.
    #[target_feature(enable = "avx2,popcnt")]
    pub fn spread<T: ArrowNativeType>(values: &[T], nulls: &NullBuffer, rows: &mut Vec<T>) -> usize {
        let (step, sources, mut taken) = (32 / size_of::<T>(), &SOURCES[size_of::<T>() / 4 - 1], 0);
        for valid in nulls.inner().bit_chunks() {
            let Some(mut from) = values.get(taken..taken + 64).map(<[T]>::as_ptr) else { break };
            let to = rows.spare_capacity_mut()[..64].as_mut_ptr();
            // SAFETY: each step takes at most as many values as it writes rows, so all stay within
            // these 64. Any bits are a value of a native type.
            unsafe {
                for row in (0..64).step_by(step) {
                    let pattern = (valid >> row) as usize & ((1 << step) - 1);
                    let lanes = _mm256_cvtepi8_epi32(_mm_loadl_epi64(sources[pattern].as_ptr().cast()));
                    let placed = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(from.cast()), lanes);
                    _mm256_storeu_si256(
                        to.add(row).cast(),
                        _mm256_andnot_si256(_mm256_srai_epi32::<31>(lanes), placed),
                    );
                    from = from.add(pattern.count_ones() as usize);
                }
                rows.set_len(rows.len() + 64);
            }
            taken += valid.count_ones() as usize;
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn check<T: ArrowNativeType>(nulls: &NullBuffer) {
        let value = |row: usize| T::usize_as(!row);
        let expected: Vec<T> =
            nulls.iter().enumerate().map(|(row, is_valid)| if is_valid { value(row) } else { T::default() }).collect();
        assert_eq!(spread(nulls.valid_indices().map(value).collect(), Some(nulls)), expected);
    }

    #[test]
    fn values_of_every_width_reach_their_rows() {
        let mut random = StdRng::seed_from_u64(3);
        for (rows, share) in
            [0, 63, 64, 65, 1000].into_iter().flat_map(|rows| [0.0, 0.1, 0.5, 1.0].map(|it| (rows, it)))
        {
            let nulls = NullBuffer::from_iter((0..rows + 3).map(|_| random.random_bool(share))).slice(3, rows);
            check::<u32>(&nulls);
            check::<u64>(&nulls);
            check::<u128>(&nulls);
        }
    }
}
