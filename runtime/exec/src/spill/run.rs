//! Writes and reads runs. A block is a whole Arrow IPC stream of one batch, so it can be read, or
//! sent to another machine, without the rest of its file. The index of blocks is kept in memory:
//! a spill file never outlives the process that can use it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow::buffer::{Buffer, MutableBuffer};
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use super::scratch::{SpillFile, failure};
use crate::batch::numbered;
use crate::context::Context;
use crate::{Batch, Error, Result};

/// A merge holds up to two blocks of each run, so this many blocks to a share lets it read dozens.
const BLOCKS_PER_SHARE: usize = 256;
const MIN_BLOCK_BYTES: usize = 2 << 10;
const MAX_BLOCK_BYTES: usize = 1 << 20;

/// Blocks whose rows, in order, belong together.
pub(crate) type Run = Vec<Block>;

#[derive(Clone)]
pub(crate) struct Block {
    file: Arc<SpillFile>,
    pub offset: u64,
    pub bytes: usize,
    pub rows: usize,
    pub checksum: u32,
}

impl Block {
    /// Gives its file a second name, under which it lasts.
    pub fn link_file(&self, path: &Path) -> Result<()> {
        std::fs::hard_link(self.file.path(), path).map_err(|error| failure("create", path, &error))
    }
}

/// Replaces `bytes` with a block of these rows, and returns its checksum.
pub(crate) fn encode(batch: &Batch, bytes: &mut Vec<u8>) -> Result<u32> {
    let batch = batch.compact()?;
    let schema = numbered(batch.columns.iter().map(|column| column.data_type()));
    // 16 bytes is the widest value, so no reader has to copy a buffer to align it.
    let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?;
    bytes.clear();
    let mut stream = StreamWriter::try_new_with_options(&mut *bytes, &schema, options)?;
    stream.write(&batch.with_schema(&schema)?)?;
    stream.finish()?;
    Ok(crc32fast::hash(bytes))
}

/// Returns nothing if the bytes are not those that had this checksum.
pub(crate) fn decode(mut bytes: Buffer, checksum: u32) -> Option<Batch> {
    if crc32fast::hash(&bytes) != checksum {
        return None;
    }
    // SAFETY: the checksum shows that these are the bytes of valid arrays, as `encode` wrote them.
    let mut decoder = unsafe { StreamDecoder::new().with_skip_validation(true) };
    Some(decoder.decode(&mut bytes).ok()??.into())
}

/// Appends runs to one new file.
pub(crate) struct RunWriter {
    handle: File,
    file: Arc<SpillFile>,
    length: u64,
    run: Run,
    encoded: Vec<u8>,
    context: Context,
}

impl RunWriter {
    pub fn new(context: &Context) -> Result<Self> {
        let (handle, file) = context.attempt.resources.scratch.create()?;
        Ok(Self {
            handle,
            file: Arc::new(file),
            length: 0,
            run: Run::new(),
            encoded: Vec::new(),
            context: context.clone(),
        })
    }

    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        let block_bytes = (self.context.share / BLOCKS_PER_SHARE).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES);
        let blocks = batch.bytes().div_ceil(block_bytes).max(1);
        for block in batch.slices(batch.rows.div_ceil(blocks).max(1)) {
            let checksum = encode(&block, &mut self.encoded)?;
            self.append(block.rows, checksum)?;
        }
        Ok(())
    }

    fn append(&mut self, rows: usize, checksum: u32) -> Result<()> {
        self.context.check_cancelled()?;
        let bytes = self.encoded.len();
        self.handle.write_all(&self.encoded).map_err(|error| failure("write spill file", self.file.path(), &error))?;
        self.run.push(Block { file: self.file.clone(), offset: self.length, bytes, rows, checksum });
        self.length += bytes as u64;
        self.context.counters().bytes_spilled.add(bytes);
        Ok(())
    }

    pub fn end_run(&mut self) -> Run {
        std::mem::take(&mut self.run)
    }
}

/// Keeps the latest file open.
#[derive(Default)]
pub(crate) struct BlockReader {
    open: Option<(Arc<SpillFile>, File)>,
}

fn unreadable(block: &Block, cause: impl std::fmt::Display) -> Error {
    Error::Machine { message: format!("cannot read spill file {}: {cause}", block.file.path().display()), hint: None }
}

impl BlockReader {
    fn fill(&mut self, block: &Block, bytes: &mut [u8]) -> Result<()> {
        let handle = match self.open.take() {
            Some((file, handle)) if Arc::ptr_eq(&file, &block.file) => handle,
            _ => File::open(block.file.path()).map_err(|error| unreadable(block, error))?,
        };
        handle.read_exact_at(bytes, block.offset).map_err(|error| unreadable(block, error))?;
        self.open = Some((block.file.clone(), handle));
        Ok(())
    }

    pub fn read(&mut self, block: &Block) -> Result<Batch> {
        let mut bytes = MutableBuffer::from_len_zeroed(block.bytes);
        self.fill(block, &mut bytes)?;
        let damaged = || unreadable(block, format_args!("the block at byte {} fails its checksum", block.offset));
        decode(bytes.into(), block.checksum).ok_or_else(damaged)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn a_changed_byte_is_caught_and_the_file_goes_with_its_last_block() {
        let parent = tempfile::tempdir().unwrap();
        let mut writer = RunWriter::new(&Context::for_tests(parent.path())).unwrap();
        let batch = Batch { columns: vec![Arc::new(Int64Array::from(vec![1, 2, 3]))], rows: 3 };
        writer.write(&batch).unwrap();
        let run = writer.end_run();
        assert_eq!(BlockReader::default().read(&run[0]).unwrap().columns, batch.columns);

        writer.handle.write_all_at(&[0x55], run[0].bytes as u64 - 20).unwrap();
        let error = BlockReader::default().read(&run[0]).unwrap_err();
        assert!(matches!(&error, Error::Machine { message, .. } if message.contains("checksum")), "{error}");

        drop((writer, run));
        assert_eq!(std::fs::read_dir(parent.path()).unwrap().count(), 0);
    }
}
