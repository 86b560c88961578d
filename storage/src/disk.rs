//! Replicas as checksummed files. No byte leaves this module unchecked.
//!
//! ```text
//! blocks/<last byte of the lease>/<block id>:
//!     data │ CRC-32 of each chunk │ block id, length, chunk size │ CRC-32 of all after the data
//! ```

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use crc32fast::Hasher;
use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::format;
use crate::ids::{BlockId, LeaseId};
use crate::names::Block;

const TRAILER_BYTES: u64 = 16 + 8 + 4 + 4;
/// Read and checked at a time, so that the check finds the bytes still in the processor's cache.
const STEP_BYTES: u64 = 256 << 10;
/// Left free unless configured, so that the name node's database can still record a removal.
const MAX_KEPT_FREE_BYTES: u64 = 256 << 20;
const UNFINISHED: &str = ".part";

pub(crate) struct Disk {
    dir: PathBuf,
    keep_free: Option<u64>,
}

impl Disk {
    pub fn open(dir: &Path, keep_free: Option<u64>) -> Result<Disk> {
        format::claim(dir, format::Kind::DataNode)?;
        Ok(Disk { dir: dir.to_owned(), keep_free })
    }

    /// The bytes that blocks may still take.
    pub fn free(&self) -> Result<u64> {
        let space = rustix::fs::statvfs(&self.dir).map_err(|e| Error::at(&self.dir)(e.into()))?;
        let usual = (space.f_blocks * space.f_frsize / 20).min(MAX_KEPT_FREE_BYTES);
        Ok((space.f_bavail * space.f_frsize).saturating_sub(self.keep_free.unwrap_or(usual)))
    }

    pub fn create(&self, block: Block, chunk: u64) -> Result<NewReplica<'_>> {
        if self.free()? < block.len {
            return Err(self.full(block));
        }
        let folder = self.folder(block.id.lease);
        let file = format::create_dir(&folder).and_then(|()| {
            let prefix = format!("{}.", block.id);
            tempfile::Builder::new().prefix(&prefix).suffix(UNFINISHED).tempfile_in(&folder)
        });
        let file = file.map_err(|error| self.write_failed(block, error))?;
        let digest = Hasher::new();
        Ok(NewReplica { disk: self, block, chunk, file, written: 0, digest, tail: Vec::new() })
    }

    pub fn replica(&self, block: Block) -> Result<Replica> {
        let path = self.path(block.id);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NoReplica),
            opened => opened.map_err(Error::at(&path))?,
        };
        let size = file.metadata().map_err(Error::at(&path))?.len();
        // The smallest chunk bounds what a sound file can have after its data.
        let sizes = TRAILER_BYTES..=TRAILER_BYTES + 4 * block.len.div_ceil(512);
        let Some(tail) = size.checked_sub(block.len).filter(|tail| sizes.contains(tail)) else {
            return Err(damaged(&path, "it has the wrong length"));
        };
        let mut tail = vec![0; tail as usize];
        file.read_exact_at(&mut tail, block.len).map_err(|error| damaged(&path, error))?;
        let (sums, mut trailer) = tail.split_at(tail.len() - TRAILER_BYTES as usize);
        let (id, len, chunk) = (trailer.get_u128(), trailer.get_u64(), trailer.get_u32().into());
        if trailer.get_u32() != crc32fast::hash(&tail[..tail.len() - 4])
            || (id.to_be_bytes(), len) != (block.id.to_bytes(), block.len)
            || chunk == 0
            || sums.len() as u64 != 4 * len.div_ceil(chunk)
        {
            return Err(damaged(&path, "its checksums are unreadable or another block's"));
        }
        let sums = sums.as_chunks().0.iter().map(|sum| u32::from_be_bytes(*sum)).collect();
        Ok(Replica { file, path, len, chunk, sums })
    }

    /// The block as its file describes it, for the background scan.
    pub fn describe(&self, id: BlockId) -> Result<Block> {
        let path = self.path(id);
        let file = File::open(&path).map_err(|_| Error::NoReplica)?;
        let size = file.metadata().map_err(Error::at(&path))?.len();
        let mut len = [0; 8];
        file.read_exact_at(&mut len, size.saturating_sub(16)).map_err(|e| damaged(&path, e))?;
        Ok(Block { id, len: u64::from_be_bytes(len).min(size) })
    }

    pub fn has(&self, id: BlockId) -> bool {
        self.path(id).exists()
    }

    pub fn delete(&self, id: BlockId) -> Result<()> {
        remove(&self.path(id))
    }

    pub fn list(&self) -> Result<Vec<BlockId>> {
        let mut blocks = Vec::new();
        for folder in entries(&self.dir.join("blocks"))? {
            blocks.extend(entries(&folder)?.iter().filter_map(|file| BlockId::parse(name(file))));
        }
        Ok(blocks)
    }

    /// Only while nothing is being written.
    pub fn clear_unfinished(&self) -> Result<()> {
        for folder in entries(&self.dir.join("blocks"))? {
            let files = entries(&folder)?;
            files.iter().filter(|file| name(file).ends_with(UNFINISHED)).try_for_each(|f| remove(f))?;
        }
        Ok(())
    }

    /// Deletes all that an ended lease wrote, apart from the blocks that are to be kept.
    pub fn sweep(&self, lease: LeaseId, keeps: impl Fn(BlockId) -> Result<bool>) -> Result<()> {
        let prefix = lease.to_string();
        for file in entries(&self.folder(lease))? {
            let name = name(&file);
            if name.starts_with(&prefix) && !BlockId::parse(name).map_or(Ok(false), &keeps)? {
                remove(&file)?;
            }
        }
        Ok(())
    }

    fn folder(&self, lease: LeaseId) -> PathBuf {
        self.dir.join(format!("blocks/{:02x}", lease.0 & 0xff))
    }

    fn path(&self, id: BlockId) -> PathBuf {
        self.folder(id.lease).join(id.to_string())
    }

    fn full(&self, block: Block) -> Error {
        Error::DiskFull {
            path: block.id.to_string(),
            place: self.dir.display().to_string(),
            needed: block.len,
            free: self.free().unwrap_or(0),
        }
    }

    fn write_failed(&self, block: Block, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => self.full(block),
            _ => Error::at(&self.dir)(error),
        }
    }
}

/// What a directory holds; nothing if it is missing.
pub(crate) fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Vec::new()),
        listing => {
            let paths = listing.and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
            paths.map_err(Error::at(dir))
        }
    }
}

pub(crate) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::at(path)(error)),
        _ => Ok(()),
    }
}

fn damaged(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::Corrupt(format!("{} is corrupt: {reason}", path.display()))
}

/// A replica being written. Dropping it leaves nothing behind.
pub(crate) struct NewReplica<'a> {
    disk: &'a Disk,
    block: Block,
    chunk: u64,
    file: NamedTempFile,
    written: u64,
    /// Of the unfinished chunk.
    digest: Hasher,
    tail: Vec<u8>,
}

impl NewReplica<'_> {
    pub fn append(&mut self, mut data: &[u8]) -> Result<()> {
        if self.written + data.len() as u64 > self.block.len {
            return Err(Error::Invalid(format!("block {} is longer than announced", self.block.id)));
        }
        let written = self.file.as_file_mut().write_all(data);
        written.map_err(|error| self.disk.write_failed(self.block, error))?;
        while !data.is_empty() {
            let room = (self.chunk - self.written % self.chunk) as usize;
            let part;
            (part, data) = data.split_at(room.min(data.len()));
            self.digest.update(part);
            self.written += part.len() as u64;
            if part.len() == room || self.written == self.block.len {
                self.tail.put_u32(std::mem::take(&mut self.digest).finalize());
            }
        }
        Ok(())
    }

    /// Returns once the replica would survive a power cut.
    pub fn commit(self) -> Result<()> {
        let NewReplica { disk, block, chunk, mut file, written, mut tail, .. } = self;
        if written != block.len {
            return Err(Error::Unavailable(format!("block {} was cut short", block.id)));
        }
        tail.put_slice(&block.id.to_bytes());
        tail.put_u64(block.len);
        tail.put_u32(chunk as u32);
        tail.put_u32(crc32fast::hash(&tail));
        let finish = || {
            file.as_file_mut().write_all(&tail)?;
            file.as_file().sync_data()?;
            file.persist(disk.path(block.id))?;
            format::sync_dir(&disk.folder(block.id.lease))
        };
        finish().map_err(|error| disk.write_failed(block, error))
    }
}

pub(crate) struct Replica {
    file: File,
    path: PathBuf,
    len: u64,
    chunk: u64,
    sums: Vec<u32>,
}

impl Replica {
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.len {
            return Err(Error::Invalid(format!("{range:?} is outside a block of {}", self.len)));
        }
        let start = range.start - range.start % self.chunk;
        let len = (range.end.next_multiple_of(self.chunk).min(self.len) - start) as usize;
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = start + bytes.len() as u64;
            match rustix::io::pread(&self.file, rustix::buffer::spare_capacity(&mut bytes), at) {
                Ok(0) => return Err(damaged(&self.path, "it is cut short")),
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(damaged(&self.path, error)),
            }
        }
        bytes.truncate(len);
        let first = (start / self.chunk) as usize;
        for (index, chunk) in (first..).zip(bytes.chunks(self.chunk as usize)) {
            if crc32fast::hash(chunk) != self.sums[index] {
                let at = index as u64 * self.chunk;
                return Err(damaged(&self.path, format_args!("wrong checksum at byte {at}")));
            }
        }
        Ok(Bytes::from(bytes).slice((range.start - start) as usize..(range.end - start) as usize))
    }

    /// All of it, piece by piece.
    pub fn pieces(&self) -> impl Iterator<Item = Result<Bytes>> {
        let starts = (0..self.len).step_by(STEP_BYTES as usize);
        starts.map(|start| self.read(start..(start + STEP_BYTES).min(self.len)))
    }

    pub fn verify(&self) -> Result<()> {
        self.pieces().try_for_each(|piece| piece.map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(dir: &Path, data: &[u8]) -> (Disk, Block) {
        let disk = Disk::open(dir, None).unwrap();
        let block = Block { id: BlockId { lease: LeaseId(7), serial: 1 }, len: data.len() as u64 };
        let mut replica = disk.create(block, 512).unwrap();
        data.chunks(300).for_each(|piece| replica.append(piece).unwrap());
        replica.commit().unwrap();
        (disk, block)
    }

    #[test]
    fn any_range_reads_back() {
        let dir = tempfile::tempdir().unwrap();
        let data: Vec<u8> = (0..1300u32).map(|i| (i * 7) as u8).collect();
        let (disk, block) = stored(dir.path(), &data);
        let replica = disk.replica(disk.describe(block.id).unwrap()).unwrap();
        for (start, end) in [(0, 1300), (511, 513), (512, 1024), (1299, 1300), (1300, 1300)] {
            assert_eq!(replica.read(start..end).unwrap(), data[start as usize..end as usize]);
        }
        assert!(replica.read(0..1301).is_err());
    }

    #[test]
    fn every_flipped_byte_and_every_cut_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let (disk, block) = stored(dir.path(), &[5; 600]);
        let sound = fs::read(disk.path(block.id)).unwrap();
        for at in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[at] ^= 0x10;
            for bytes in [&flipped[..], &sound[..at]] {
                fs::write(disk.path(block.id), bytes).unwrap();
                for block in [Ok(block), disk.describe(block.id)] {
                    let outcome = block.and_then(|block| disk.replica(block)?.verify());
                    assert!(matches!(outcome, Err(Error::Corrupt(_))), "byte {at}: {outcome:?}");
                }
            }
        }
    }
}
