//! Reading: any range of a file, across blocks, from whichever replica is sound.

use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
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
/// What one thread of a whole-file copy reads in a turn.
const SPAN_BYTES: u64 = 1 << 20;
/// More would only wait for the one thread that takes their bytes.
const MAX_READERS: usize = 4;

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
    pub(super) fn read_some(&self, range: Range<u64>) -> Result<Bytes> {
        self.piece(range, LOCAL_STEP_BYTES)
    }

    /// Gives `each` the whole file in order, while other threads read and check what comes next.
    pub fn copy_to<E: From<Error>>(&self, mut each: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let spans = self.size.div_ceil(SPAN_BYTES) as usize;
        if spans <= 1 {
            return self.span(0)?.iter().try_for_each(|piece| each(piece));
        }
        let readers = thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, MAX_READERS));
        thread::scope(|threads| {
            let start = |first: usize| {
                let (sender, receiver) = mpsc::sync_channel(1);
                let (store, path, blocks) = (self.store.clone(), self.path.clone(), self.blocks.clone());
                let own = FileReader { store, path, blocks, size: self.size, current: Mutex::default() };
                threads.spawn(move || (first..spans).step_by(readers).all(|span| sender.send(own.span(span)).is_ok()));
                receiver
            };
            let turns: Vec<_> = (0..readers).map(start).collect();
            for turn in turns.iter().cycle().take(spans) {
                turn.recv().expect("a reader sends all its spans")?.iter().try_for_each(|piece| each(piece))?;
            }
            Ok(())
        })
    }

    fn span(&self, index: usize) -> Result<Vec<Bytes>> {
        let (mut pieces, mut offset) = (Vec::new(), index as u64 * SPAN_BYTES);
        let end = self.size.min(offset + SPAN_BYTES);
        while offset < end {
            let piece = self.read_some(offset..end)?;
            offset += piece.len() as u64;
            pieces.push(piece);
        }
        Ok(pieces)
    }

    /// The start of `range`, as far as one block and one call reach.
    fn piece(&self, range: Range<u64>, local_step: u64) -> Result<Bytes> {
        let index = self.blocks.partition_point(|(start, _)| *start <= range.start) - 1;
        let (offset, block) = self.blocks[index];
        let (start, end) = (range.start - offset, (range.end - offset).min(block.len));
        let backend = &self.store.backend;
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
            thread::sleep(pause);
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
