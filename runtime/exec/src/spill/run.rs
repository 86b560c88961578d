//! Writes and reads runs. A block is a whole Arrow IPC stream of one batch, so it can be read, or
//! sent to another machine, without the rest of its file. The index of blocks is kept in memory:
//! a spill file never outlives the process that can use it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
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
    offset: u64,
    pub bytes: usize,
    pub rows: usize,
    checksum: u32,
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
            let block = block.compact()?;
            let schema = numbered(block.columns.iter().map(|column| column.data_type()));
            // 16 bytes is the widest value, so no reader has to copy a buffer to align it.
            let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?;
            self.encoded.clear();
            let mut stream = StreamWriter::try_new_with_options(&mut self.encoded, &schema, options)?;
            stream.write(&block.with_schema(&schema)?)?;
            stream.finish()?;
            self.append(block.rows, crc_fast::crc32_iscsi(&self.encoded))?;
        }
        Ok(())
    }

    /// Adds another file's block without decoding it.
    pub fn copy(&mut self, block: &Block, reader: &mut BlockReader) -> Result<()> {
        self.encoded.resize(block.bytes, 0);
        reader.fill(block, &mut self.encoded)?;
        self.append(block.rows, block.checksum)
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

impl BlockReader {
    fn fill(&mut self, block: &Block, bytes: &mut [u8]) -> Result<()> {
        let path = block.file.path();
        let unreadable = |cause: &dyn std::fmt::Display| Error::Machine {
            message: format!("cannot read spill file {}: {cause}", path.display()),
            hint: None,
        };
        let handle = match self.open.take() {
            Some((file, handle)) if Arc::ptr_eq(&file, &block.file) => handle,
            _ => File::open(path).map_err(|error| unreadable(&error))?,
        };
        handle.read_exact_at(bytes, block.offset).map_err(|error| unreadable(&error))?;
        self.open = Some((block.file.clone(), handle));
        match crc_fast::crc32_iscsi(bytes) == block.checksum {
            true => Ok(()),
            false => Err(unreadable(&format_args!("the block at byte {} fails its checksum", block.offset))),
        }
    }

    pub fn read(&mut self, block: &Block) -> Result<Batch> {
        let mut bytes = MutableBuffer::from_len_zeroed(block.bytes);
        self.fill(block, &mut bytes)?;
        // SAFETY: the checksum shows that these are the bytes of valid arrays, as written above.
        let mut decoder = unsafe { StreamDecoder::new().with_skip_validation(true) };
        Ok(decoder.decode(&mut Buffer::from(bytes))?.expect("a block holds a batch").into())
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
