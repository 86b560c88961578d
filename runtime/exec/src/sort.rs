//! Sorts any number of rows within a share of memory.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use mapfold_job::{Sort, SortKey};

use crate::batch::conform;
use crate::context::{Context, Emit, Operator};
use crate::keys::normalise;
use crate::spill::{Order, Run, RunWriter, merge};
use crate::{Batch, Result};

/// The order of ORDER BY.
pub(crate) struct ByKeys {
    keys: Vec<(usize, DataType)>,
    converter: RowConverter,
    limit: usize,
}

impl ByKeys {
    pub fn new(keys: &[SortKey], limit: Option<u64>) -> Result<Self> {
        let field = |key: &SortKey| SortField::new_with_options(key.column.data_type.clone(), key.options());
        Ok(Self {
            keys: keys.iter().map(|key| (key.column.index, key.column.data_type.clone())).collect(),
            converter: RowConverter::new(keys.iter().map(field).collect())?,
            limit: limit.map_or(usize::MAX, |limit| limit as usize),
        })
    }

    pub fn columns(&self, batch: &Batch) -> Vec<ArrayRef> {
        batch.select(self.keys.iter().map(|(index, _)| *index)).columns
    }

    /// Key columns as bytes that compare as the keys do.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Rows> {
        let columns = columns.iter().zip(&self.keys).map(|(column, (_, to))| Ok(normalise(&conform(column, to)?)));
        Ok(self.converter.convert_columns(&columns.collect::<Result<Vec<_>>>()?)?)
    }
}

impl Order for ByKeys {
    fn key(&self, batch: &Batch, row: usize) -> Result<Vec<u8>> {
        Ok(self.encode(&self.columns(&batch.slice(row, 1)))?.row(0).data().into())
    }

    fn arrange(&mut self, batches: &[Batch]) -> Result<Batch> {
        let all = Batch::concat(batches)?;
        all.take(&sorted(&self.encode(&self.columns(&all))?, self.limit))
    }
}

/// Sorts 12 bytes of key and a row number as one integer, and then each run of ties by the next
/// 12 bytes. No encoded key is the start of another, so keys that tie to their end are equal.
fn sorted(keys: &Rows, limit: usize) -> UInt32Array {
    const STEP: usize = 12;
    let mut entries: Vec<u128> = (0..keys.num_rows() as u128).collect();
    let mut open = vec![(0..entries.len(), 0)];
    while let Some((range, depth)) = open.pop() {
        let (mut start, run) = (range.start, &mut entries[range]);
        for entry in run.iter_mut() {
            let key = keys.row(*entry as u32 as usize).data();
            let mut bytes = [0; 16];
            match key[depth..].first_chunk::<STEP>() {
                Some(whole) => bytes[..STEP].copy_from_slice(whole),
                None => bytes[..key.len() - depth].copy_from_slice(&key[depth..]),
            }
            *entry = u128::from_be_bytes(bytes) | u128::from(*entry as u32);
        }
        run.sort_unstable();
        for ties in run.chunk_by(|a, b| a >> 32 == b >> 32) {
            if ties.len() > 1 && start < limit && keys.row_len(ties[0] as u32 as usize) > depth + STEP {
                open.push((start..start + ties.len(), depth + STEP));
            }
            start += ties.len();
        }
    }
    UInt32Array::from_iter_values(entries.iter().take(limit).map(|&entry| entry as u32))
}

/// Can be used again after it finishes.
pub(crate) struct Sorter {
    order: ByKeys,
    held: Vec<Batch>,
    rows: usize,
    bytes: usize,
    spilled: Option<(RunWriter, Vec<Run>)>,
    context: Context,
}

impl Sorter {
    /// A row's entry in the sort, and its place among the encoded keys.
    const BYTES_PER_ROW: usize = 32;

    pub fn new(sort: &Sort, context: &Context) -> Result<Self> {
        let order = ByKeys::new(&sort.keys, sort.limit)?;
        Ok(Self { order, held: Vec::new(), rows: 0, bytes: 0, spilled: None, context: context.clone() })
    }

    fn hold(&mut self, batch: &Batch) -> Result<()> {
        let batch = batch.compact()?;
        self.rows += batch.rows;
        // Sorting joins the batches, encodes their keys, and gathers the rows.
        self.bytes += 4 * batch.bytes() + Self::BYTES_PER_ROW * batch.rows;
        self.held.push(batch);
        Ok(())
    }

    fn take_sorted(&mut self) -> Result<Batch> {
        (self.rows, self.bytes) = (0, 0);
        self.order.arrange(&std::mem::take(&mut self.held))
    }

    fn spill(&mut self) -> Result<()> {
        let sorted = self.take_sorted()?;
        let (writer, runs) = match &mut self.spilled {
            Some(spilled) => spilled,
            None => self.spilled.insert((RunWriter::new(&self.context)?, Vec::new())),
        };
        writer.write(&sorted)?;
        runs.push(writer.end_run());
        self.context.counters().spills.add(1);
        Ok(())
    }
}

impl Operator for Sorter {
    fn push(&mut self, batch: Batch, _: Emit) -> Result<()> {
        self.hold(&batch)?;
        if self.rows > self.order.limit.saturating_mul(2).max(self.context.batch_rows) {
            let best = self.take_sorted()?;
            self.hold(&best)?;
        }
        if self.bytes > self.context.share || self.rows > i32::MAX as usize { self.spill() } else { Ok(()) }
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        if self.rows > 0 && self.spilled.is_none() {
            let sorted = self.take_sorted()?;
            return self.context.emit_slices(&sorted, emit);
        }
        if self.rows > 0 {
            self.spill()?;
        }
        let Some((_, runs)) = self.spilled.take() else { return Ok(()) };
        let mut wanted = self.order.limit;
        merge(runs, &mut self.order, &self.context, &mut |order, pieces, _| {
            if wanted == 0 {
                return Ok(());
            }
            let sorted = order.arrange(pieces)?;
            let rows = sorted.rows.min(wanted);
            wanted -= rows;
            self.context.emit_slices(&sorted.slice(0, rows), emit)
        })
    }
}
