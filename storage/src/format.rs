//! The `FORMAT` file of a store's directory. It is read before anything else there is opened, so
//! a directory of a newer format is refused untouched.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

/// Of the name node's records, the masters' log and backups. Raise it with any change to them.
pub const FORMAT_VERSION: u32 = 2;
/// Of a data node's files.
const DATA_VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    NameNode,
    DataNode,
    Backup,
}

impl Kind {
    fn name_and_version(self) -> (&'static str, u32) {
        match self {
            Kind::NameNode => ("name node", FORMAT_VERSION),
            Kind::DataNode => ("data node", DATA_VERSION),
            Kind::Backup => ("backup", FORMAT_VERSION),
        }
    }

    pub fn label(self) -> String {
        let (name, version) = self.name_and_version();
        format!("mapfold {name} {version}")
    }

    /// Whether `place`, which has the label `found`, is of this format or an older one.
    pub fn check(self, place: &Path, found: &str) -> Result<()> {
        let ((name, ours), place) = (self.name_and_version(), place.display());
        match found.strip_prefix(&format!("mapfold {name} ")).and_then(|version| version.parse::<u32>().ok()) {
            Some(version) if version <= ours => Ok(()),
            Some(version) => Err(Error::Incompatible(format!(
                "{place} has store format {version}, newer than this mapfold's {ours}; \
                 nothing was changed\nhint: upgrade mapfold"
            ))),
            None => Err(Error::Incompatible(format!("{place} is not a mapfold {name}"))),
        }
    }
}

/// Checks that `dir` holds a `kind`, or marks a new directory as one. Each format so far has only
/// added to the last, so an older one is upgraded by its label, which keeps older programs out.
pub(crate) fn claim(dir: &Path, kind: Kind) -> Result<()> {
    let (path, ours) = (dir.join("FORMAT"), kind.label());
    let found = read_or_create(&path, &ours)?;
    kind.check(dir, &found)?;
    close_to_others(dir).map_err(Error::at(dir))?;
    let upgrade = || synced(dir, &ours)?.persist(&path).map_err(Into::into).and_then(|_| sync_dir(dir));
    if found == ours { Ok(()) } else { upgrade().map_err(Error::at(&path)) }
}

/// Users' programs may run on the same machine.
fn close_to_others(dir: &Path) -> std::io::Result<()> {
    let mode = fs::metadata(dir)?.permissions().mode();
    if mode & 0o007 == 0 { Ok(()) } else { fs::set_permissions(dir, fs::Permissions::from_mode(mode & !0o007)) }
}

fn synced(dir: &Path, line: &str) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(dir)?;
    writeln!(file, "{line}")?;
    file.as_file().sync_all()?;
    Ok(file)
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
        match synced(dir, line)?.persist_noclobber(path) {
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
