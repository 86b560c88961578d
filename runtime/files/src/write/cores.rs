//! Shares a batch's encoding among the cores, where one writer takes the rows of a whole job.

use arrow::array::RecordBatch;
use rayon::prelude::*;

/// Fewer values than this take less time than waking another thread.
const MIN_SHARED_VALUES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cores {
    One,
    All,
}

impl Cores {
    /// Nested values may need a deeper stack than the other threads have.
    pub fn for_batch(self, batch: &RecordBatch) -> Self {
        let is_flat = batch.columns().iter().all(|column| !column.data_type().is_nested());
        if is_flat && batch.num_rows() * batch.num_columns() >= MIN_SHARED_VALUES { self } else { Self::One }
    }

    pub fn map<T: Send, R: Send>(self, items: Vec<T>, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
        match self {
            Self::One => items.into_iter().map(work).collect(),
            Self::All => items.into_par_iter().with_max_len(1).map(work).collect(),
        }
    }

    /// Gives `work` runs of the batch's rows, and returns the results in their order.
    pub fn map_rows<R: Send>(self, batch: &RecordBatch, work: impl Fn(RecordBatch) -> R + Send + Sync) -> Vec<R> {
        let (cores, rows) = (self.for_batch(batch), batch.num_rows());
        let step = if cores == Self::All { MIN_SHARED_VALUES.div_ceil(batch.num_columns()) } else { rows.max(1) };
        cores.map((0..rows).step_by(step).map(|first| batch.slice(first, step.min(rows - first))).collect(), work)
    }
}
