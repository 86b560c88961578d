//! `mfs://` as a file system. A listed file carries its blocks, so a task reads it as it was even
//! after its name has gone, for as long as the statement holds its pin.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use mapfold_files::{FileInfo, FileSystem, NewFile, OpenFile, Split, is_hidden};
use mapfold_storage::names::{Block, FileData, Output};
use mapfold_storage::{BlockId, Cut, Error, FileReader, FileWriter, Lease, Store, StorePath, Ticket};

use super::{LazyStore, Storage, file_error};

pub(super) const SCHEME: &str = "mfs";

/// What follows the scheme, if it is ours.
pub(super) fn strip_scheme(location: &str) -> Option<&str> {
    location.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME)).map(|(_, rest)| rest)
}

pub(crate) fn is_in_store(location: &str) -> bool {
    strip_scheme(location).is_some()
}

pub(super) fn file_info(path: &str, file: &FileData) -> FileInfo {
    FileInfo {
        path: format!("{SCHEME}://{path}"),
        size: file.size(),
        block_bytes: if let [first, _, ..] = &file.blocks[..] { first.len } else { 0 },
        version: file.blocks.first().map_or(0, |block| block.id.serial),
        handle: postcard::to_stdvec(&file.blocks).expect("blocks can be encoded").into(),
    }
}

fn store_path(location: &str) -> io::Result<StorePath> {
    format!("{SCHEME}://{}", strip_scheme(location).unwrap_or(location)).parse().map_err(failed)
}

fn failed(error: Error) -> io::Error {
    file_error(error).into()
}

/// Holds a file's blocks once it has been committed.
pub(crate) type Stored = Arc<OnceLock<FileData>>;

/// Starts a file under a lease, for a task with this much memory. Its job's owner names it.
pub(crate) fn upload(
    store: &Store,
    mut ticket: Ticket,
    cut: Cut,
    memory: usize,
) -> mapfold_files::Result<(Box<dyn NewFile>, Stored)> {
    /// However little memory a task has.
    const MIN_BLOCK_BYTES: u64 = 1 << 20;
    // A block is held in memory until it is stored, beside the rows being encoded.
    ticket.block_size = ticket.block_size.min((memory as u64 / 2).max(MIN_BLOCK_BYTES));
    let writer = store.writer(ticket, cut).map_err(file_error)?;
    let stored = Stored::default();
    let slot = stored.clone();
    let then = move |file| {
        slot.get_or_init(|| file);
        Ok(())
    };
    Ok((Box::new(Upload { writer, then }), stored))
}

impl Storage {
    /// For each split, the URLs of the data nodes that hold the block with its middle byte. There are
    /// none for a file elsewhere, in an embedded store, or if the name node cannot say.
    pub fn locate(&self, splits: &[Split]) -> Vec<Vec<String>> {
        let mut placed = vec![Vec::new(); splits.len()];
        // The file of the previous split, and where each of its blocks ends.
        let mut known: Option<(&FileInfo, Vec<(u64, BlockId)>)> = None;
        let (mut numbers, mut blocks) = (Vec::new(), Vec::new());
        for (number, split) in splits.iter().enumerate().filter(|(_, split)| is_in_store(&split.file().path)) {
            known.take_if(|(file, _)| (&file.path, file.version) != (&split.file().path, split.file().version));
            let (_, ends) = known.get_or_insert_with(|| (split.file(), block_ends(split.file())));
            let middle = split.range().start.midpoint(split.range().end);
            if let Some((_, block)) = ends.get(ends.partition_point(|(end, _)| *end <= middle)) {
                numbers.push(number);
                blocks.push(*block);
            }
        }
        if self.store.data_dir.is_none() && !blocks.is_empty() {
            let found = self.store.get().and_then(|store| store.locate(blocks)).unwrap_or_default();
            for (number, nodes) in numbers.into_iter().zip(found) {
                placed[number] = nodes.into_iter().map(|node| node.url).collect();
            }
        }
        placed
    }
}

fn block_ends(file: &FileInfo) -> Vec<(u64, BlockId)> {
    let mut end = 0;
    let place = |block: Block| {
        end += block.len;
        (end, block.id)
    };
    postcard::from_bytes::<Vec<Block>>(&file.handle).into_iter().flatten().map(place).collect()
}

impl FileSystem for LazyStore {
    fn list(&self, location: &str) -> io::Result<Vec<FileInfo>> {
        let pattern = store_path(location)?;
        let mut files = Vec::new();
        let listings = match self.get().and_then(|store| store.glob(&pattern, u32::MAX)) {
            Err(Error::NotFound(_)) => Vec::new(),
            listings => listings.map_err(failed)?,
        };
        for listing in listings {
            let top = &listing[0].path;
            if is_hidden(top.name()) && !is_hidden(pattern.name()) {
                continue;
            }
            for status in listing.iter().filter(|status| !status.path.names().skip(top.depth()).any(is_hidden)) {
                files.extend(status.node.file().map(|file| file_info(status.path.as_str(), file)));
            }
        }
        Ok(files)
    }

    fn open(&self, file: &FileInfo) -> io::Result<Arc<dyn OpenFile>> {
        let blocks: Vec<Block> = postcard::from_bytes(&file.handle).map_err(io::Error::other)?;
        Ok(Arc::new(Download(self.get().map_err(failed)?.reader(store_path(&file.path)?, &blocks))))
    }

    fn create(&self, location: &str) -> io::Result<Box<dyn NewFile>> {
        self.create_then(location, |lease, output| lease.publish(vec![output]))
    }
}

impl LazyStore {
    /// `name` gets the file once its blocks are stored.
    pub(super) fn create_then(
        &self,
        location: &str,
        name: impl FnOnce(Lease, Output) -> Result<(), Error> + Send + 'static,
    ) -> io::Result<Box<dyn NewFile>> {
        let (store, path) = (self.get().map_err(failed)?, store_path(location)?);
        let lease = store.lease(&path, true).map_err(failed)?;
        let cut = if path.name().to_lowercase().ends_with(".parquet") { Cut::AtBoundaries } else { Cut::Anywhere };
        let writer = store.writer(lease.ticket(), cut).map_err(failed)?;
        let then = move |file| name(lease, Output { path, file: Some(file), replace: true });
        Ok(Box::new(Upload { writer, then }))
    }
}

struct Download(FileReader);

impl OpenFile for Download {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        self.0.read(offset..offset + length as u64).map_err(failed)
    }
}

struct Upload<F> {
    writer: FileWriter,
    /// Gets the file once its blocks are stored.
    then: F,
}

impl<F> Write for Upload<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.append(bytes).map(|()| bytes.len()).map_err(failed)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: FnOnce(FileData) -> Result<(), Error> + Send> NewFile for Upload<F> {
    fn boundary(&mut self) {
        self.writer.boundary();
    }

    fn commit(self: Box<Self>) -> io::Result<()> {
        self.writer.finish().and_then(self.then).map_err(failed)
    }
}
