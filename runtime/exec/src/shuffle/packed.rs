//! An output as bytes that outlive its task's process, and reading such bytes from afar.
//!
//! A packed output is its rows in order of partition, as blocks that are each a whole Arrow IPC
//! stream. A reader asks for a range of rows and gets the blocks that hold them, as they are.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use mapfold_job::Summary;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::output::{Output, Stored};
use super::partition::Chunk;
use crate::context::Context;
use crate::spill::{Block, RunWriter, encode};
use crate::{Attempt, Batch, Error, Result};

/// Small partitions share a block of about this size, which bounds what a reader gets in excess.
const SHARED_BLOCK_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlockInfo {
    pub offset: u64,
    pub bytes: u64,
    pub(crate) first_row: u64,
    pub(crate) rows: u64,
    pub(crate) checksum: u32,
}

/// The index of an output's blocks, and the blocks too unless they are in a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packed {
    blocks: Vec<BlockInfo>,
    inline: Option<Bytes>,
}

pub type Blocks = Box<dyn Iterator<Item = Result<(BlockInfo, Bytes)>> + Send>;

/// Gets the blocks of a packed output.
pub trait Fetch: Send + Sync {
    fn fetch(&self, rows: Range<u64>) -> Result<Blocks>;

    /// The error that says that the output cannot be had.
    fn lost(&self, cause: &str) -> Error;
}

impl Packed {
    pub fn is_inline(&self) -> bool {
        self.inline.is_some()
    }

    pub fn covering(&self, rows: &Range<u64>) -> &[BlockInfo] {
        let first = self.blocks.partition_point(|block| block.first_row + block.rows <= rows.start);
        &self.blocks[first..self.blocks.partition_point(|block| block.first_row < rows.end).max(first)]
    }

    /// Equal for two outputs only if they have the same rows, in the same order and partitions.
    pub fn fingerprint(&self, summary: &Summary) -> u64 {
        let mut hasher = Xxh3::new();
        let blocks = self.blocks.iter().flat_map(|block| [block.bytes, block.rows, block.checksum.into()]);
        blocks.chain(summary.partition_rows.iter().copied()).for_each(|number| hasher.update(&number.to_le_bytes()));
        hasher.digest()
    }

    fn of_file(blocks: &[Block], path: &Path) -> Result<Self> {
        blocks.first().map(|block| block.link_file(path)).transpose()?;
        let mut first_row = 0;
        let info = |block: &Block| {
            let (bytes, rows) = (block.bytes as u64, block.rows as u64);
            first_row += rows;
            BlockInfo { offset: block.offset, bytes, first_row: first_row - rows, rows, checksum: block.checksum }
        };
        Ok(Self { blocks: blocks.iter().map(info).collect(), inline: blocks.is_empty().then(Bytes::new) })
    }
}

impl Fetch for Packed {
    fn fetch(&self, rows: Range<u64>) -> Result<Blocks> {
        let all = self.inline.as_ref().ok_or_else(|| self.lost("its bytes are elsewhere"))?;
        let block =
            |block: &BlockInfo| Ok((*block, all.slice(block.offset as usize..(block.offset + block.bytes) as usize)));
        Ok(Box::new(self.covering(&rows).iter().map(block).collect::<Vec<_>>().into_iter()))
    }

    fn lost(&self, cause: &str) -> Error {
        Error::Machine { message: format!("cannot read a task's output: {cause}"), hint: None }
    }
}

impl Output {
    /// Leaves the blocks in a new file at `path`, which must be on the spill files' file system,
    /// unless they come to about `inline_bytes` or less.
    pub fn pack(&self, attempt: Attempt, path: &Path, inline_bytes: usize) -> Result<Packed> {
        let chunks = match &self.stored {
            Stored::Memory { chunks, .. } => chunks,
            Stored::File(runs) => return Packed::of_file(&runs.concat(), path),
            Stored::Fetched(_) => unreachable!("a task's own output is here"),
        };
        let partitions = self.summary.partition_rows.len();
        let in_order: Box<dyn Iterator<Item = Batch>> = match &chunks[..] {
            [only] => Box::new(only.slice(0..partitions).into_iter()),
            _ => Box::new(
                (0..partitions)
                    .flat_map(|index| chunks.iter().filter_map(move |chunk| Chunk::slice(chunk, index..index + 1))),
            ),
        };
        if self.summary.rows() > 0 && self.summary.bytes <= inline_bytes as u64 {
            let (all, mut bytes) = (Batch::concat(&in_order.collect::<Vec<_>>())?, Vec::new());
            let checksum = encode(&all, &mut bytes)?;
            let block =
                BlockInfo { offset: 0, bytes: bytes.len() as u64, first_row: 0, rows: all.rows as u64, checksum };
            return Ok(Packed { blocks: vec![block], inline: Some(bytes.into()) });
        }
        let mut in_order = in_order.peekable();
        if in_order.peek().is_none() {
            return Packed::of_file(&[], path);
        }
        let share = attempt.resources.task_bytes;
        let mut writer = RunWriter::new(&Context::new(attempt, &mapfold_job::TaskSettings::default(), share))?;
        while let Some(some) = Batch::gather(&mut in_order, SHARED_BLOCK_BYTES) {
            writer.write(&Batch::concat(&some)?)?;
        }
        Packed::of_file(&writer.end_run(), path)
    }
}
