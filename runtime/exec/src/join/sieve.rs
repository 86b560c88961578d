//! A join's build keys, summed up so that the other side can drop most rows that will not match:
//! their range for skipping row groups, and a bit for each key or else a Bloom filter.

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use mapfold_files::Bound;
use mapfold_job::Portion;

use crate::batch::conform;
use crate::context::Context;
use crate::keys::{from_ordered, hash_rows, is_ordered, ordered};
use crate::shuffle::read_all;
use crate::{Batch, Result};

/// Bits are exact and quicker than hashing, so they may take this much more room.
const MAX_BITS_PER_KEY: u64 = 1024;
const MIN_BITS: u64 = 1 << 20;
/// With two bits set for each key, about 2 strangers in 100 pass.
const BLOOM_BITS_PER_KEY: usize = 16;

/// A sieve that lets nearly all of this many batches through is left out of the next many.
const TRIAL_BATCHES: usize = 8;
const REST_BATCHES: usize = 256;

pub(crate) struct Sieve {
    pub column: usize,
    data_type: DataType,
    range: Option<(i64, i64)>,
    /// The value of bit 0, unless `words` is a Bloom filter.
    base: Option<i64>,
    words: Vec<u64>,
    useless_batches: usize,
    context: Context,
}

impl Sieve {
    /// Returns nothing if there are too many keys to sum up in a small part of the memory.
    pub fn new(plan: &mapfold_job::Sieve, context: &Context) -> Result<Option<Self>> {
        let data_type = plan.column.data_type.clone();
        let rows = read_all(context.input(plan.stage), Portion::ALL);
        let (count, max_bits) = (rows.rows(), (context.share as u64).min(1 << 28));
        if (count * BLOOM_BITS_PER_KEY) as u64 > max_bits {
            return Ok(None);
        }
        // The rows may come over the network, so they are read once: as numbers, or else as hashes.
        let mut numbers = Vec::with_capacity(count);
        for batch in rows {
            let keys = conform(&batch?.columns[plan.keys], &data_type)?;
            let all = if is_ordered(&data_type) {
                ordered(&keys)
            } else {
                hashes(&keys)?.into_iter().map(u64::cast_signed).collect()
            };
            match keys.logical_nulls() {
                None => numbers.extend_from_slice(&all),
                Some(nulls) => numbers.extend(nulls.valid_indices().map(|row| all[row])),
            }
        }
        let range = numbers.iter().copied().min().zip(numbers.iter().copied().max()).filter(|_| is_ordered(&data_type));
        let max_bits = max_bits.min((count as u64 * MAX_BITS_PER_KEY).max(MIN_BITS));
        let dense = range.filter(|(low, high)| high.abs_diff(*low) < max_bits);
        let size = match dense {
            Some((low, high)) => high.abs_diff(low) as usize / 64 + 1,
            None => (count * BLOOM_BITS_PER_KEY / 64).next_power_of_two(),
        };
        let (mut words, base) = (vec![0; size], dense.map(|(low, _)| low));
        let mut set = |(word, bits): (usize, u64)| words[word] |= bits;
        for some in numbers.chunks(context.batch_rows) {
            match (base, range) {
                (Some(base), _) => some.iter().for_each(|&key| set(bit_place(key, base))),
                (None, Some(_)) => {
                    hashes(&from_ordered(some.into(), None, &data_type)?)?
                        .into_iter()
                        .for_each(|hash| set(bloom_place(hash, size)));
                }
                (None, None) => some.iter().for_each(|hash| set(bloom_place(hash.cast_unsigned(), size))),
            }
        }
        Ok(Some(Self {
            column: plan.column.index,
            data_type,
            range,
            base,
            words,
            useless_batches: 0,
            context: context.clone(),
        }))
    }

    pub fn bound(&self, column: usize) -> Option<Bound> {
        let (low, high) = self.range?;
        let end = |value| from_ordered(vec![value], None, &self.data_type).ok();
        Some(Bound { column, low: end(low), high: end(high) })
    }

    /// The rows that may match, or nothing while it rests.
    pub fn test(&mut self, batch: &Batch) -> Result<Option<BooleanBuffer>> {
        if self.useless_batches >= TRIAL_BATCHES {
            self.useless_batches = (self.useless_batches + 1) % REST_BATCHES;
            return Ok(None);
        }
        let (keys, words) = (conform(&batch.columns[self.column], &self.data_type)?, &self.words[..]);
        let passing = match self.base {
            Some(base) => {
                let keys = &ordered(&keys)[..];
                BooleanBuffer::collect_bool(keys.len(), |row| {
                    let (word, bit) = bit_place(keys[row], base);
                    (word < words.len()) & (words[word.min(words.len() - 1)] & bit != 0)
                })
            }
            None => {
                let places: Vec<_> = hashes(&keys)?.into_iter().map(|hash| bloom_place(hash, words.len())).collect();
                BooleanBuffer::collect_bool(places.len(), |row| words[places[row].0] & places[row].1 == places[row].1)
            }
        };
        let dropped = batch.rows - passing.count_set_bits();
        self.context.counters().rows_sieved.add(dropped);
        self.useless_batches = if dropped < batch.rows / 4 { self.useless_batches + 1 } else { 0 };
        Ok(Some(passing))
    }
}

fn bit_place(key: i64, base: i64) -> (usize, u64) {
    let offset = key.wrapping_sub(base) as u64;
    ((offset / 64) as usize, 1 << (offset % 64))
}

fn bloom_place(hash: u64, words: usize) -> (usize, u64) {
    ((hash >> 20) as usize & (words - 1), (1 << (hash >> 58)) | (1 << ((hash >> 52) % 64)))
}

fn hashes(keys: &ArrayRef) -> Result<Vec<u64>> {
    hash_rows(std::slice::from_ref(keys), keys.len())
}
