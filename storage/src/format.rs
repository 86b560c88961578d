//! The `FORMAT` file of a store's directory. It is read before anything else there is opened, so
//! a directory of a newer format is refused untouched.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::error::{Error, Result};

/// Covers the name node's records and the data node's files. Raise it with any change to either.
pub const FORMAT_VERSION: u32 = 1;

/// Checks that `dir` holds a `kind` of this format, or marks a new directory as one.
pub(crate) fn claim(dir: &Path, kind: &str) -> Result<()> {
    let ours = format!("mapfold {kind} {FORMAT_VERSION}");
    let found = read_or_create(&dir.join("FORMAT"), &ours)?;
    if found == ours {
        return Ok(());
    }
    let version = found.strip_prefix(&format!("mapfold {kind} ")).and_then(|v| v.parse().ok());
    Err(Error::Incompatible(match version {
        Some(version @ FORMAT_VERSION..) => format!(
            "{} has store format {version}, newer than this mapfold's {FORMAT_VERSION}; \
             nothing was changed\nhint: upgrade mapfold",
            dir.display()
        ),
        _ => format!("{} is not a mapfold {kind}: its FORMAT file says {found:?}", dir.display()),
    }))
}

pub(crate) fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::at(path)(error)),
    }
}

/// Reads a one-line file, first creating it durably with `line`. Of two racing creators one wins.
pub(crate) fn read_or_create(path: &Path, line: &str) -> Result<String> {
    if let Some(found) = read(path)? {
        return Ok(found);
    }
    let dir = path.parent().unwrap_or(Path::new("."));
    let create = || {
        create_dir(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        writeln!(file, "{line}")?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
            _ => sync_dir(dir),
        }
    };
    create().map_err(Error::at(path))?;
    Ok(read(path)?.unwrap_or_default())
}

/// Like `create_dir_all`, but the new directories are private and survive a power cut.
pub(crate) fn create_dir(dir: &Path) -> std::io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    let dir = std::path::absolute(dir)?;
    let parent = dir.parent().unwrap_or(&dir);
    create_dir(parent)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    sync_dir(parent)
}

pub(crate) fn sync_dir(dir: &Path) -> std::io::Result<()> {
    File::open(dir)?.sync_all()
}
