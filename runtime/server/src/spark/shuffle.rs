//! Outputs in the shared location. Each is one file: its blocks, and then their index.

use std::fs::{self, File};
use std::io::{self, Write};

use std::path::Path;
use std::sync::Arc;

use mapfold_exec::{Attempt, Fetch, Output, Packed};
use mapfold_files::{FileInfo, Files};
use mapfold_storage::fresh_token;
use serde::{Deserialize, Serialize};

use super::inputs::SharedOutput;
use crate::coordinator::Cause;
use crate::remote::{self, Url};
use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Place {
    /// Small enough to travel with its report, and with its readers' tasks.
    Inline(Packed),
    Shared {
        file: FileInfo,
        index_at: u64,
    },
}

/// One engine's folder in the shared location. Dropping it removes that.
pub(super) struct Folder(pub String);

impl Folder {
    /// Fails now, and not in a task, if files cannot be put there.
    pub fn create(location: &str, files: &Files) -> Result<Self> {
        let parent = files.absolute(location)?;
        let path = format!("{}/mapfold-shuffle-{}", parent.trim_end_matches('/'), fresh_token());
        if !path.contains("://") {
            // Executors may run as another user, whom the parent's mode lets in.
            let made = fs::metadata(&parent).and_then(|about| {
                fs::create_dir(&path)?;
                fs::set_permissions(&path, about.permissions())
            });
            made.map_err(|error| mapfold_files::Error::io("write", &parent, &error))?;
        } else if Url::parse(&path).is_err() {
            return Err(Error::new("--shuffle must be in S3, in HDFS or a folder that all executors have mounted"));
        }
        let probe = files.create_raw(&format!("{path}/started"))?.commit();
        probe.map_err(|error| mapfold_files::Error::io("write", &parent, &error))?;
        Ok(Self(path))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        remove_folder(&self.0).inspect_err(|error| eprintln!("warning: {} is left behind: {error}", self.0)).ok();
    }
}

pub(super) fn remove_folder(path: &str) -> io::Result<()> {
    Url::parse(path).map_or_else(|_| fs::remove_dir_all(path), |url| remote::remove(&url))
}

impl Place {
    /// Every attempt has a name of its own, as Spark may run a task twice at once.
    pub fn keep(output: &Output, attempt: &Attempt, folder: &str, inline_bytes: usize) -> Result<Self, Cause> {
        let (files, path) = (&attempt.resources.files, format!("{folder}/{}.arrows", fresh_token()));
        let failed = |error: io::Error| Cause::from(mapfold_files::Error::io("write", &path, &error));
        let scratch = attempt.resources.scratch.new_folder(0o700).map_err(failed)?;
        let local = scratch.path().join("output");
        let packed = output.pack(attempt.clone(), &local, inline_bytes)?;
        if packed.is_inline() {
            return Ok(Self::Inline(packed));
        }
        let index_at = upload(&local, &packed, files.create_raw(&path)?).map_err(failed)?;
        let file = files.list(&path)?.pop().ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
        Ok(Self::Shared { file, index_at })
    }

    pub fn open(self, files: &Files) -> Arc<dyn Fetch> {
        match self {
            Self::Inline(packed) => Arc::new(packed),
            Self::Shared { file, index_at } => Arc::new(SharedOutput::new(files, file, index_at)),
        }
    }

    /// It does not wait. What it misses goes with the folder.
    pub fn discard(&self) {
        if let Self::Shared { file, .. } = self {
            Url::parse(&file.path).map_or_else(|_| drop(fs::remove_file(&file.path)), remote::discard);
        }
    }
}

fn upload(local: &Path, index: &Packed, mut file: Box<dyn mapfold_files::NewFile>) -> io::Result<u64> {
    const COPY_BYTES: usize = 1 << 20;
    let index_at = io::copy(&mut io::BufReader::with_capacity(COPY_BYTES, File::open(local)?), &mut file)?;
    file.write_all(&postcard::to_stdvec(index).map_err(io::Error::other)?)?;
    file.commit().map(|()| index_at)
}
