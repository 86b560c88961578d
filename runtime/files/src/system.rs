//! What mapfold needs of a file system. Locations reach it whole, scheme included.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A file as it was when listed.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileInfo {
    /// Absolute, and with its scheme unless local.
    pub path: String,
    pub size: u64,
    /// Differs whenever the content does: a modification time or a file's id.
    pub version: u64,
    /// The size of its blocks, which may lie on different machines. Zero if it is in one piece.
    pub block_bytes: u64,
    /// Whatever else its file system needs to open it as it was. Empty for local files.
    pub handle: Bytes,
}

pub trait FileSystem: Send + Sync {
    /// The files that a file name, folder or glob stands for, in any order. Folders are walked
    /// to any depth, leaving out names that start with `.` or `_`.
    fn list(&self, location: &str) -> io::Result<Vec<FileInfo>>;

    /// Fails if the file is no longer as listed.
    fn open(&self, file: &FileInfo) -> io::Result<Arc<dyn OpenFile>>;

    /// Starts a file that stays invisible until it is committed.
    fn create(&self, location: &str) -> io::Result<Box<dyn NewFile>>;

    /// The location in a form that does not depend on the working directory.
    fn absolute(&self, location: &str) -> io::Result<String> {
        Ok(location.to_owned())
    }

    /// Whether each request takes so long that several should be under way at once.
    fn is_distant(&self) -> bool {
        false
    }
}

pub trait OpenFile: Send + Sync {
    /// Exactly `length` bytes, all within the file. Reads are as small as a page header.
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes>;

    /// Says that each of these ranges is about to be read from its start on, all at the same pace.
    fn expect(&self, _ranges: &[Range<u64>]) {}
}

/// A file being written. Dropping it leaves nothing behind.
pub trait NewFile: Write + Send {
    /// Says that what follows can be read apart from what came before, as a row group can.
    fn boundary(&mut self) {}

    /// Puts the file in place of whatever had its name.
    fn commit(self: Box<Self>) -> io::Result<()>;
}

/// A device or a pipe, which has no name to take: what is written is there at once.
pub(crate) struct Unnamed<W>(pub W);

impl<W: Write> Write for Unnamed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<W: Write + Send> NewFile for Unnamed<W> {
    fn commit(mut self: Box<Self>) -> io::Result<()> {
        self.flush()
    }
}

/// An open file whose errors carry its name.
#[derive(Clone)]
pub(crate) struct Input {
    pub info: Arc<FileInfo>,
    file: Arc<dyn OpenFile>,
}

impl Input {
    pub fn new(info: FileInfo, file: Arc<dyn OpenFile>) -> Self {
        Self { info: Arc::new(info), file }
    }

    pub fn path(&self) -> &str {
        &self.info.path
    }

    pub fn size(&self) -> u64 {
        self.info.size
    }

    pub fn expect(&self, ranges: &[Range<u64>]) {
        self.file.expect(ranges);
    }

    /// Exactly `length` bytes. The range may come from the file itself, so it is checked first.
    pub fn read(&self, offset: u64, length: usize) -> Result<Bytes> {
        if offset.saturating_add(length as u64) > self.size() {
            let path = self.path();
            return Err(Error::invalid(format!("{path} is damaged or cut short: it points past its own end")));
        }
        self.file.read_at(offset, length).map_err(|e| Error::io("read", self.path(), &e))
    }

    /// `length` bytes, or as many as the file has left.
    pub fn read_up_to(&self, offset: u64, length: usize) -> Result<Bytes> {
        match self.size().saturating_sub(offset).min(length as u64) {
            0 => Ok(Bytes::new()),
            length => self.read(offset, length as usize),
        }
    }

    /// Reads on from `offset`, fetching `step` bytes at a time.
    pub fn stream(&self, offset: u64, step: usize) -> InputStream {
        InputStream { input: self.clone(), offset, step, ready: Bytes::new() }
    }
}

pub(crate) struct InputStream {
    input: Input,
    offset: u64,
    step: usize,
    ready: Bytes,
}

impl Read for InputStream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready.is_empty() {
            self.ready = self.input.read_up_to(self.offset, self.step)?;
            self.offset += self.ready.len() as u64;
        }
        let length = out.len().min(self.ready.len());
        self.ready.copy_to_slice(&mut out[..length]);
        Ok(length)
    }
}
