//! The local file system as a server's clients see it: some folders, and nothing else.
//!
//! A path counts where it leads once links and `..` are followed. Whether anything exists outside
//! the folders is not given away.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::local::{LocalFileSystem, resolve};
use crate::{Error, FileInfo, FileSystem, NewFile, OpenFile};

#[derive(Debug, Clone)]
pub struct ConfinedFileSystem {
    folders: Vec<PathBuf>,
    secrets: Vec<PathBuf>,
}

impl LocalFileSystem {
    /// Allows only what lies within `folders`, which may be none.
    pub fn within(folders: Vec<PathBuf>) -> ConfinedFileSystem {
        ConfinedFileSystem { folders: destinations(folders), secrets: Vec::new() }
    }
}

fn destinations(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter_map(|path| destination(&std::path::absolute(path).ok()?)).collect()
}

/// Where a path leads, even if its end does not exist yet or is a pattern.
fn destination(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    let is_downward = rest.components().all(|part| matches!(part, Component::Normal(_)));
    Some(existing.canonicalize().ok().filter(|_| is_downward)?.join(rest))
}

impl ConfinedFileSystem {
    /// Takes out these files and folders, but for any allowed folder that lies within one of them.
    pub fn except(self, secrets: Vec<PathBuf>) -> Self {
        Self { secrets: destinations(secrets), ..self }
    }

    fn check(&self, path: &Path) -> io::Result<()> {
        let nearest = |real: &Path, among: &[PathBuf]| {
            among.iter().filter(|above| real.starts_with(above)).map(|above| above.as_os_str().len()).max()
        };
        if destination(path).is_some_and(|real| nearest(&real, &self.folders) > nearest(&real, &self.secrets)) {
            return Ok(());
        }
        Err(Error::invalid(format!("{} is outside the folders that this server allows", path.display()))
            .with_hint("start it with --allow-path, or move the file with `mapfold fs put` or \\copy")
            .into())
    }
}

impl FileSystem for ConfinedFileSystem {
    fn list(&self, location: &str) -> io::Result<Vec<FileInfo>> {
        self.check(&resolve(location)?)?;
        crate::local::list(location, &|path| self.check(path))
    }

    fn open(&self, file: &FileInfo) -> io::Result<Arc<dyn OpenFile>> {
        self.check(Path::new(&file.path))?;
        LocalFileSystem.open(file)
    }

    fn create(&self, location: &str) -> io::Result<Box<dyn NewFile>> {
        self.check(&resolve(location)?)?;
        LocalFileSystem.create(location)
    }

    fn absolute(&self, location: &str) -> io::Result<String> {
        self.check(&resolve(location)?)?;
        LocalFileSystem.absolute(location)
    }
}
