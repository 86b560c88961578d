//! The machine's own file system.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tempfile::NamedTempFile;

use crate::system::Unnamed;
use crate::{Error, FileInfo, FileSystem, NewFile, OpenFile};

#[derive(Debug, Default, Clone, Copy)]
pub struct LocalFileSystem;

impl FileSystem for LocalFileSystem {
    fn list(&self, location: &str) -> io::Result<Vec<FileInfo>> {
        list(location, &|_| Ok(()))
    }

    fn open(&self, listed: &FileInfo) -> io::Result<Arc<dyn OpenFile>> {
        let file = File::open(&listed.path)?;
        let metadata = file.metadata()?;
        if (metadata.len(), version(&metadata)) != (listed.size, listed.version) {
            return Err(changed(&listed.path));
        }
        Ok(Arc::new(LocalFile { file, path: listed.path.clone() }))
    }

    fn create(&self, location: &str) -> io::Result<Box<dyn NewFile>> {
        let target = resolve(location)?;
        let existing = fs::metadata(&target).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            // A device or a pipe is written to, never replaced. A folder fails here.
            return Ok(Box::new(Unnamed(File::options().write(true).open(&target)?)));
        }
        let target = target.canonicalize().unwrap_or(target);
        let folder = target.parent().unwrap_or(Path::new("/"));
        fs::metadata(folder)?;
        let permissions = existing.map(|metadata| metadata.permissions());
        let file = tempfile::Builder::new()
            .prefix(".mapfold-")
            .permissions(permissions.clone().unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(folder)
            .map_err(|error| io::Error::from(error.kind()))?;
        if let Some(permissions) = permissions {
            file.as_file().set_permissions(permissions)?;
        }
        Ok(Box::new(Replacement { file, target }))
    }

    fn absolute(&self, location: &str) -> io::Result<String> {
        text(&resolve(location)?).map(str::to_owned)
    }
}

/// Asked about each file and folder before it is looked at.
type Check<'a> = &'a dyn Fn(&Path) -> io::Result<()>;

pub(crate) fn list(location: &str, check: Check) -> io::Result<Vec<FileInfo>> {
    let mut files = Vec::new();
    let path = resolve(location)?;
    // A name such as `report[1].csv` is a file before it is a pattern.
    if path.exists() || !location.contains(['*', '?', '[']) {
        collect(&path, check, &mut files)?;
        return Ok(files);
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&pattern(&path)?, options)
        .map_err(|e| Error::invalid(format!("{location} is not a valid pattern: {}", e.msg)))?;
    let wants_hidden = has_hidden_name(&path);
    for found in matches {
        let found = found.map_err(io::Error::from)?;
        if wants_hidden || !has_hidden_name(&found) {
            collect(&found, check, &mut files)?;
        }
    }
    Ok(files)
}

pub(crate) fn resolve(location: &str) -> io::Result<PathBuf> {
    let location = location.strip_prefix("file://").unwrap_or(location);
    match (location.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => Ok(home.join(rest)),
        _ => std::path::absolute(location),
    }
}

/// Escapes the leading folders that exist as written, such as the working directory.
fn pattern(path: &Path) -> io::Result<String> {
    let root = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("/"));
    let rest = path.strip_prefix(root).unwrap_or(path);
    text(&Path::new(&glob::Pattern::escape(text(root)?)).join(rest)).map(str::to_owned)
}

fn text(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| Error::invalid(format!("the name of {} is not UTF-8", path.display())).into())
}

/// Markers such as `_SUCCESS` and `.part-0.crc`. A `_key=value` folder holds data.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

fn has_hidden_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| is_hidden(&name.to_string_lossy()))
}

fn collect(path: &Path, check: Check, files: &mut Vec<FileInfo>) -> io::Result<()> {
    check(path)?;
    let name = text(path)?;
    let named = |error| Error::io("read", name, &error);
    let metadata = fs::metadata(path).map_err(named)?;
    if metadata.is_dir() {
        for entry in fs::read_dir(path).map_err(named)? {
            let entry = entry.map_err(named)?;
            if !has_hidden_name(&entry.path()) {
                collect(&entry.path(), check, files)?;
            }
        }
    } else if metadata.is_file() {
        files.push(FileInfo {
            block_bytes: 0,
            path: name.to_owned(),
            size: metadata.len(),
            version: version(&metadata),
            handle: Bytes::new(),
        });
    } else {
        return Err(Error::invalid(format!("{name} is a pipe or a device, which cannot be read twice"))
            .with_hint("save the data to a file first")
            .into());
    }
    Ok(())
}

/// The inode tells apart two files that took one name within a tick of the clock.
fn version(metadata: &Metadata) -> u64 {
    let nanoseconds = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
    nanoseconds as u64 ^ metadata.ino().rotate_left(32)
}

fn changed(path: &str) -> io::Error {
    Error::invalid(format!("{path} changed while the query was running"))
        .with_hint("run the query again once the file is complete")
        .into()
}

struct LocalFile {
    file: File,
    path: String,
}

impl OpenFile for LocalFile {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let position = offset + bytes.len() as u64;
            match rustix::io::pread(&self.file, rustix::buffer::spare_capacity(&mut bytes), position) {
                Ok(0) => return Err(changed(&self.path)),
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        bytes.truncate(length);
        Ok(bytes.into())
    }
}

struct Replacement {
    file: NamedTempFile,
    target: PathBuf,
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_file_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for Replacement {
    fn commit(self: Box<Self>) -> io::Result<()> {
        // Without this, a power cut could leave an empty file where the old one was.
        if self.target.exists() {
            self.file.as_file().sync_data()?;
        }
        self.file.persist(&self.target).map(drop).map_err(|failed| failed.error)
    }
}
