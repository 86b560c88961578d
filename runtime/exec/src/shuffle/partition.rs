//! Decides each row's partition, and groups a chunk's rows by it.

use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::row::Rows;
use mapfold_job::{Shuffle, Task};

use crate::batch::concat_column;
use crate::keys::hash_rows;
use crate::sort::ByKeys;
use crate::{Batch, Result};

pub(super) enum Partitioner {
    One,

    Hash { columns: Vec<usize>, partitions: usize },
    Range { order: ByKeys, boundaries: Rows },
}

/// Compact rows, with partition `p` from `starts[p]` to `starts[p + 1]`.
pub(super) struct Chunk {
    batch: Batch,
    starts: Vec<u32>,
}

impl Chunk {
    pub fn bytes(&self) -> usize {
        self.batch.bytes() + 4 * self.starts.len()
    }

    pub fn rows_in(&self, partitions: Range<usize>) -> Range<usize> {
        self.starts[partitions.start] as usize..self.starts[partitions.end] as usize
    }

    pub fn slice(&self, partitions: Range<usize>) -> Option<Batch> {
        let rows = self.rows_in(partitions);
        (!rows.is_empty()).then(|| self.batch.slice(rows.start, rows.len()))
    }
}

impl Partitioner {
    pub fn new(task: &Task) -> Result<Self> {
        let hash = |columns: Vec<usize>| match columns.is_empty() {
            true => Self::One,
            false => Self::Hash { columns, partitions: task.hash_partitions },
        };
        Ok(match &task.shuffle {
            Shuffle::Whole | Shuffle::Sample(_) => Self::One,
            Shuffle::Hash(keys) => hash(keys.iter().map(|key| key.index).collect()),
            Shuffle::Combine(aggregation) => hash((0..aggregation.keys.len()).collect()),
            Shuffle::Range { keys, boundaries } => {
                let order = ByKeys::new(keys, None)?;
                Self::Range { boundaries: order.encode(&boundaries.columns)?, order }
            }
        })
    }

    pub fn partitions(&self) -> usize {
        match self {
            Self::One => 1,
            Self::Hash { partitions, .. } => *partitions,
            Self::Range { boundaries, .. } => boundaries.num_rows() + 1,
        }
    }

    fn assign(&self, batch: &Batch, out: &mut Vec<u16>) -> Result<()> {
        match self {
            Self::One => out.resize(out.len() + batch.rows, 0),
            Self::Hash { columns, partitions } => {
                let hashes = hash_rows(&batch.select(columns.iter().copied()).columns, batch.rows)?;
                out.extend(hashes.iter().map(|hash| (((hash >> 32) * *partitions as u64) >> 32) as u16));
            }
            Self::Range { order, boundaries } => {
                let boundaries: Vec<_> = boundaries.iter().collect();
                let keys = order.encode(&order.columns(batch))?;
                out.extend(keys.iter().map(|key| boundaries.partition_point(|boundary| *boundary < key) as u16));
            }
        }
        Ok(())
    }

    pub fn chunk(&self, batches: &[Batch]) -> Result<Chunk> {
        let rows: usize = batches.iter().map(|batch| batch.rows).sum();
        if self.partitions() == 1 {
            return Ok(Chunk { batch: Batch::concat(batches)?.compact()?, starts: vec![0, rows as u32] });
        }
        let mut partitions = Vec::with_capacity(rows);
        batches.iter().try_for_each(|batch| self.assign(batch, &mut partitions))?;
        let mut starts = vec![0; self.partitions() + 1];
        partitions.iter().for_each(|&partition| starts[usize::from(partition) + 1] += 1);
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let (mut next, mut order) = (starts.clone(), vec![0; rows]);
        for (row, &partition) in partitions.iter().enumerate() {
            let place = &mut next[usize::from(partition)];
            order[*place as usize] = row as u32;
            *place += 1;
        }
        // A column at a time, so that what is gathered from is still in the cache.
        let order = UInt32Array::from(order);
        let column = |index| -> Result<ArrayRef> { Ok(take(&concat_column(batches, index)?, &order, None)?) };
        let columns = (0..batches[0].columns.len()).map(column).collect::<Result<_>>()?;
        Ok(Chunk { batch: Batch { columns, rows }.compact()?, starts })
    }
}
