//! A finished task's rows, and reading them by partition.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use mapfold_job::{Portion, Summary};

use super::packed::{Blocks, Fetch};
use super::partition::Chunk;
use crate::context::Context;
use crate::memory::Lease;
use crate::spill::{Block, BlockReader, Run, decode};
use crate::{Batch, Result};

/// Dropping it frees its memory or its file.
pub struct Output {
    pub summary: Summary,
    pub(super) stored: Stored,
}

pub(super) enum Stored {
    Memory {
        chunks: Vec<Chunk>,
        _lease: Lease,
    },
    /// A run for each partition.
    File(Vec<Run>),
    /// Packed by another process.
    Fetched(Arc<dyn Fetch>),
}

enum Piece {
    Memory(Batch),
    Block(Block),
    /// A packed output from this row on, and its blocks once they have been asked for.
    Fetched(Arc<dyn Fetch>, u64, Option<Blocks>),
}

/// Some partitions' rows, in order of task and then of writing. No batch is empty.
#[derive(Default)]
pub struct Rows {
    /// Each piece, and which of its rows are wanted.
    pieces: VecDeque<(Piece, Range<usize>)>,
    reader: BlockReader,
}

impl Output {
    pub fn fetched(summary: Summary, fetch: Arc<dyn Fetch>) -> Self {
        Self { summary, stored: Stored::Fetched(fetch) }
    }

    /// All its rows but the first `skipped`.
    pub fn rows_from(self: &Arc<Self>, skipped: u64) -> Rows {
        select(std::slice::from_ref(self), 0..usize::MAX, |rows| skipped..rows)
    }
}

pub(crate) fn read_all(outputs: &[Arc<Output>], portion: Portion) -> Rows {
    read(outputs, 0..usize::MAX, portion)
}

pub(crate) fn read(outputs: &[Arc<Output>], partitions: Range<usize>, portion: Portion) -> Rows {
    select(outputs, partitions, |rows| portion.of_rows(rows))
}

/// `wanted` picks from the number of rows that the partitions have.
fn select(outputs: &[Arc<Output>], partitions: Range<usize>, wanted: impl FnOnce(u64) -> Range<u64>) -> Rows {
    let mut all = Vec::new();
    for output in outputs {
        let count = output.summary.partition_rows.len();
        let partitions = partitions.start.min(count)..partitions.end.min(count);
        match &output.stored {
            Stored::Memory { chunks, .. } => {
                let slices = chunks.iter().filter_map(|chunk| chunk.slice(partitions.clone()));
                all.extend(slices.map(|batch| (batch.rows, Piece::Memory(batch))));
            }
            Stored::Fetched(fetch) => {
                let rows = |partitions| output.summary.partition_rows[partitions as Range<usize>].iter().sum::<u64>();
                all.push((
                    rows(partitions.clone()) as usize,
                    Piece::Fetched(fetch.clone(), rows(0..partitions.start), None),
                ));
            }
            Stored::File(runs) => {
                all.extend(runs[partitions].iter().flatten().map(|block| (block.rows, Piece::Block(block.clone()))));
            }
        }
    }
    let wanted = wanted(all.iter().map(|(rows, _)| *rows as u64).sum());
    let mut before = 0;
    let pieces = all.into_iter().filter_map(|(rows, piece)| {
        let within = |row: u64| row.saturating_sub(before).min(rows as u64) as usize;
        let own = within(wanted.start)..within(wanted.end);
        before += rows as u64;
        (!own.is_empty()).then_some((piece, own))
    });
    Rows { pieces: pieces.collect(), reader: BlockReader::default() }
}

impl From<Run> for Rows {
    fn from(run: Run) -> Self {
        let pieces = run.into_iter().map(|block| (0..block.rows, block)).map(|(all, block)| (Piece::Block(block), all));
        Self { pieces: pieces.collect(), reader: BlockReader::default() }
    }
}

impl Rows {
    /// How many are left.
    pub(crate) fn rows(&self) -> usize {
        self.pieces.iter().map(|(_, rows)| rows.len()).sum()
    }

    /// The same rows in batches that are neither tiny nor larger than usual, counted as read.
    pub(crate) fn batches(self, context: &Context) -> impl Iterator<Item = Result<Batch>> + use<> {
        let counters = context.attempt.counters.clone();
        let batches = self.joined_past(context.batch_rows / 16, context);
        batches.inspect(move |batch| batch.iter().for_each(|batch| counters.rows_read.add(batch.rows)))
    }

    /// Batches no larger than usual, for which pieces are joined until they have more than `few` rows.
    pub(crate) fn joined_past(mut self, few: usize, context: &Context) -> impl Iterator<Item = Result<Batch>> + use<> {
        let context = context.clone();
        std::iter::from_fn(move || self.next_batch(few, &context).transpose())
    }

    fn next_fetched(
        &mut self,
        fetch: Arc<dyn Fetch>,
        first: u64,
        blocks: Option<Blocks>,
        rows: Range<usize>,
    ) -> Result<Batch> {
        let start = first + rows.start as u64;
        let mut blocks = blocks.map_or_else(|| fetch.fetch(start..first + rows.end as u64), Ok)?;
        let (block, bytes) = blocks.next().ok_or_else(|| fetch.lost("it ends too soon"))??;
        let batch = decode(bytes.into(), block.checksum).ok_or_else(|| fetch.lost("a block fails its checksum"))?;
        let skipped = start.checked_sub(block.first_row).map(|rows| rows as usize).filter(|&rows| rows < batch.rows);
        let skipped = skipped.ok_or_else(|| fetch.lost("a block is out of place"))?;
        let taken = rows.len().min(batch.rows - skipped);
        if taken < rows.len() {
            self.pieces.push_front((Piece::Fetched(fetch, first, Some(blocks)), rows.start + taken..rows.end));
        }
        Ok(batch.slice(skipped, taken))
    }

    fn next_batch(&mut self, few: usize, context: &Context) -> Result<Option<Batch>> {
        context.check_cancelled()?;
        let (mut some, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows <= few
            && bytes <= context.batch_bytes() / 2
            && let Some(mut batch) = self.next().transpose()?
        {
            let room = context.batch_rows - rows;
            if batch.rows > room {
                self.pieces.push_front((Piece::Memory(batch.clone()), room..batch.rows));
                batch = batch.slice(0, room);
            }
            (rows, bytes) = (rows + batch.rows, bytes + batch.bytes());
            some.push(batch);
        }
        if some.len() > 1 { Batch::concat(&some).map(Some) } else { Ok(some.pop()) }
    }
}

impl Iterator for Rows {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (piece, rows) = self.pieces.pop_front()?;
        let batch = match piece {
            Piece::Memory(batch) => Ok(batch),
            Piece::Block(block) => self.reader.read(&block),
            Piece::Fetched(fetch, first, blocks) => return Some(self.next_fetched(fetch, first, blocks, rows)),
        };
        Some(batch.map(|batch| if rows.len() == batch.rows { batch } else { batch.slice(rows.start, rows.len()) }))
    }
}
