//! Reads and writes users' files: schemas, statistics, splits and batches.
//!
//! ```text
//! planning   Files::open ─► Dataset ─► schema, statistics, Reader, Splits
//! a task     Files::read(Reader, Split, Request) ─► batches
//! output     Files::create ─► Writer ─► finish
//! ```
//!
//! Bad bytes give an [`Error`] that names the file. They never give a panic or a guess.

mod bounds;
mod confined;
mod dataset;
mod error;
mod folders;
mod formats;
mod local;
mod options;
mod scan;
mod system;
mod types;
mod write;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub use bounds::Bound;
pub use confined::ConfinedFileSystem;
pub use dataset::{ColumnStatistics, Dataset, Reader, Split, Statistics};
pub use error::{Error, ErrorKind, Result};
pub use formats::skipping::{BadRecord, BadRecords};
pub use local::{LocalFileSystem, is_hidden};
pub use options::Format;
pub use scan::{Batches, Request};
pub use system::{FileInfo, FileSystem, NewFile, OpenFile};
pub use types::logical_type;
pub use write::{TEXT_FORMAT, Writer};

/// The way in to every file system. Clones share one cache of Parquet footers.
#[derive(Clone)]
pub struct Files {
    systems: BTreeMap<String, Arc<dyn FileSystem>>,
    footers: Arc<formats::parquet::FooterCache>,
}

const LOCAL_SCHEME: &str = "file";

impl Default for Files {
    fn default() -> Self {
        Self { systems: BTreeMap::new(), footers: Arc::default() }.with_system(LOCAL_SCHEME, Arc::new(LocalFileSystem))
    }
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.systems.keys()).finish()
    }
}

impl Files {
    /// Sends locations that start with `scheme://` to `system`. Bare paths have the scheme `file`.
    pub fn with_system(mut self, scheme: &str, system: Arc<dyn FileSystem>) -> Self {
        self.systems.insert(scheme.to_owned(), system);
        self
    }

    /// The form of a location to store: it means the same from any working directory.
    pub fn absolute(&self, location: &str) -> Result<String> {
        self.system(location)?.absolute(location).map_err(|e| Error::io("find", location, &e))
    }

    /// The files that a file name, folder or glob stands for, in order of name.
    pub fn list(&self, location: &str) -> Result<Vec<FileInfo>> {
        let mut listed = self.system(location)?.list(location).map_err(|e| Error::io("read", location, &e))?;
        listed.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(listed)
    }

    /// Starts a file of any bytes.
    pub fn create_raw(&self, location: &str) -> Result<Box<dyn NewFile>> {
        self.system(location)?.create(location).map_err(|e| Error::io("write", location, &e))
    }

    /// The bytes of ranges that follow one another in a file.
    pub fn read_raw(
        &self,
        file: &FileInfo,
        ranges: Vec<Range<u64>>,
    ) -> Result<impl Iterator<Item = Result<Bytes>> + use<>> {
        let input = self.input(file)?;
        input.expect(ranges.first().zip(ranges.last()).map(|(first, last)| first.start..last.end).as_slice());
        Ok(ranges.into_iter().map(move |range| input.read(range.start, (range.end - range.start) as usize)))
    }

    pub fn is_distant(&self, file: &FileInfo) -> bool {
        self.system(&file.path).is_ok_and(FileSystem::is_distant)
    }

    fn system(&self, location: &str) -> Result<&dyn FileSystem> {
        let scheme = match location.split_once("://") {
            Some((scheme, _)) if scheme.chars().all(|c| c.is_ascii_alphanumeric()) => scheme,
            _ => LOCAL_SCHEME,
        };
        match self.systems.get(&scheme.to_ascii_lowercase()) {
            Some(system) => Ok(system.as_ref()),
            None => {
                let known: Vec<_> = self.systems.keys().map(|s| format!("{s}://")).collect();
                Err(Error::invalid(format!("{location}: {scheme}:// is not a known file system"))
                    .with_hint(format!("use a local path or one of {}", known.join(", "))))
            }
        }
    }

    fn input(&self, file: &FileInfo) -> Result<system::Input> {
        let open = self.system(&file.path)?.open(file);
        Ok(system::Input::new(file.clone(), open.map_err(|e| Error::io("read", &file.path, &e))?))
    }
}
