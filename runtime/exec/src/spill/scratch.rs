//! Where spill files live. A process's folder exists only while it has files, is closed to other
//! users, and is locked, so that one left by a killed process can be told from one in use.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::{Builder, TempDir, TempPath};

use crate::{Error, Result};

const PREFIX: &str = "mapfold-spill-";

pub struct Scratch {
    parent: PathBuf,
    folder: Mutex<Weak<Folder>>,
}

/// Removed on drop, or else by the next process that starts.
pub struct Folder {
    directory: TempDir,
    _lock: File,
}

/// Deleted on drop.
pub(crate) struct SpillFile {
    path: TempPath,
    _folder: Arc<Folder>,
}

impl Scratch {
    /// Also removes what this user's killed processes left under `parent`.
    pub fn new(parent: PathBuf) -> Self {
        for entry in fs::read_dir(&parent).into_iter().flatten().flatten() {
            let is_ours = |about: fs::Metadata| about.is_dir() && about.uid() == rustix::process::geteuid().as_raw();
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && entry.metadata().is_ok_and(is_ours)
                && let Ok(folder) = File::open(entry.path())
                && folder.try_lock().is_ok()
            {
                // Another process may be removing it too, and the next start tries again.
                fs::remove_dir_all(entry.path()).ok();
            }
        }
        Self { parent, folder: Mutex::default() }
    }

    pub(crate) fn create(&self) -> Result<(File, SpillFile)> {
        let folder = self.folder().map_err(|error| failure("create a spill folder in", &self.parent, &error))?;
        let directory = folder.path();
        let file = Builder::new().prefix("").suffix(".arrows").tempfile_in(directory);
        let (file, path) = file.map_err(|error| failure("create a spill file in", directory, &error))?.into_parts();
        Ok((file, SpillFile { path, _folder: folder }))
    }

    fn folder(&self) -> io::Result<Arc<Folder>> {
        let mut current = self.folder.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(folder) = current.upgrade() {
            return Ok(folder);
        }
        let folder = Arc::new(self.new_folder(0o700)?);
        *current = Arc::downgrade(&folder);
        Ok(folder)
    }

    pub fn new_folder(&self, mode: u32) -> io::Result<Folder> {
        loop {
            let directory =
                Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(&self.parent)?;
            // Until it is locked, a process that is starting may take it for abandoned.
            match File::open(directory.path()).and_then(|lock| lock.lock().map(|()| lock)) {
                Ok(lock) if directory.path().exists() => {
                    lock.set_permissions(Permissions::from_mode(mode))?;
                    return Ok(Folder { directory, _lock: lock });
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
}

impl Folder {
    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

impl SpillFile {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

pub(super) fn failure(verb: &str, path: &Path, error: &io::Error) -> Error {
    Error::Machine {
        message: format!("cannot {verb} {}: {error}", path.display()),
        hint: Some("free some space, point TMPDIR at another folder, or raise --memory".into()),
    }
}
