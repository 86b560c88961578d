//! Reading: any range of a file, across blocks, from whichever replica is sound.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;

use super::Store;
use crate::disk::Replica;
use crate::error::{Error, Result};
use crate::names::Block;
use crate::net::{FRAME_BYTES, lock};
use crate::path::StorePath;
use crate::protocol::Address;

/// Before each new look for replicas, in case they have moved or their nodes are restarting.
const RETRY_PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(300), Duration::from_secs(2)];
/// Small enough to stay in the processor's cache between the read, the check and the caller.
const LOCAL_STEP_BYTES: u64 = 256 << 10;

pub struct FileReader {
    store: Store,
    path: StorePath,
    /// Each with the offset of its first byte.
    blocks: Vec<(u64, Block)>,
    size: u64,
    /// The block last read, and where it was found.
    current: Mutex<Option<(usize, Source)>>,
}

#[derive(Clone)]
enum Source {
    Disk(Arc<Replica>),
    Node(Address),
}

impl Store {
    /// `path` is for messages only: the blocks say what is read.
    pub fn reader(&self, path: StorePath, blocks: &[Block]) -> FileReader {
        let mut size = 0;
        let placed = |block: &Block| {
            size += block.len;
            (size - block.len, *block)
        };
        let blocks = blocks.iter().map(placed).collect();
        FileReader { store: self.clone(), path, blocks, size, current: Mutex::default() }
    }
}

impl FileReader {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(Error::Invalid(format!("{} has no bytes {range:?}", self.path)));
        }
        let len = (range.end - range.start) as usize;
        let mut joined = Vec::new();
        while joined.len() < len {
            let piece = self.piece(range.start + joined.len() as u64..range.end, u64::MAX)?;
            if piece.len() == len {
                return Ok(piece);
            }
            joined.reserve_exact(len - joined.len());
            joined.extend_from_slice(&piece);
        }
        Ok(joined.into())
    }

    /// The next bytes of a scan through `range`, which is not empty and within the file.
    pub fn read_some(&self, range: Range<u64>) -> Result<Bytes> {
        self.piece(range, LOCAL_STEP_BYTES)
    }

    pub fn copy_to(&self, mut each: impl FnMut(&[u8]) -> std::io::Result<()>) -> std::io::Result<()> {
        let mut offset = 0;
        while offset < self.size {
            let piece = self.read_some(offset..self.size)?;
            each(&piece)?;
            offset += piece.len() as u64;
        }
        Ok(())
    }

    /// The start of `range`, as far as one block and one call reach.
    fn piece(&self, range: Range<u64>, local_step: u64) -> Result<Bytes> {
        let index = self.blocks.partition_point(|(start, _)| *start <= range.start) - 1;
        let (offset, block) = self.blocks[index];
        let (start, end) = (range.start - offset, (range.end - offset).min(block.len));
        let backend = &self.store.0;
        let read = |source: Source| {
            let piece = match &source {
                Source::Disk(replica) => replica.read(start..end.min(start.saturating_add(local_step))),
                Source::Node(node) => backend.fetch(node, block, start..end.min(start + FRAME_BYTES as u64)),
            };
            *lock(&self.current) = piece.is_ok().then_some((index, source));
            piece
        };
        let known = lock(&self.current).clone().filter(|(current, _)| *current == index);
        let first = match known {
            Some((_, source)) => Ok(source),
            None => backend.local(block).map(|replica| Source::Disk(Arc::new(replica))),
        };
        if let Ok(piece) = first.and_then(read) {
            return Ok(piece);
        }
        let mut reasons = Vec::new();
        for pause in RETRY_PAUSES {
            std::thread::sleep(pause);
            reasons.clear();
            for node in backend.locate(vec![block.id])?.into_iter().flatten() {
                match read(Source::Node(node)) {
                    Ok(piece) => return Ok(piece),
                    Err(reason) => reasons.push(reason),
                }
            }
            if !reasons.is_empty() && reasons.iter().all(|reason| matches!(reason, Error::Corrupt(_))) {
                break;
            }
        }
        let reasons: Vec<String> = reasons.iter().map(Error::to_string).collect();
        let reasons = if reasons.is_empty() { "no live node has it".into() } else { reasons.join("; ") };
        Err(Error::Unreadable { path: self.path.clone(), offset, reasons })
    }
}
