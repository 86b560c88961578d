//! `mapfold fs get`. Each local file appears whole, or not at all.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::ProgressBar;
use mapfold_storage::names::Status;
use mapfold_storage::{Error, FileReader, Store};

use super::{Result, progress_bar};

#[derive(Args)]
pub struct Get {
    /// Files, directories or globs
    #[arg(required = true)]
    paths: Vec<String>,
    /// The new name, or a folder to put them in
    local: PathBuf,
    /// Replace local files of the same name
    #[arg(short, long)]
    force: bool,
}

impl Get {
    pub fn run(self, store: &Store) -> Result {
        let _pin = store.pin()?;
        let mut listings = Vec::new();
        for pattern in &self.paths {
            listings.extend(store.glob(&pattern.parse()?, u32::MAX)?);
        }
        let is_folder = listings.len() > 1 || self.local.is_dir() || self.local.to_string_lossy().ends_with('/');
        let mut copies: Vec<(&Status, PathBuf)> = Vec::new();
        for listing in &listings {
            let top = &listing[0].path;
            let base = if is_folder { self.local.join(top.name()) } else { self.local.clone() };
            copies.push((&listing[0], base.clone()));
            copies.extend(listing[1..].iter().map(|status| (status, base.join(status.path.below(top).unwrap_or("")))));
        }
        let (mut taken, mut bytes) = (BTreeSet::new(), 0);
        for (status, local) in copies.iter().filter(|(status, _)| status.node.file().is_some()) {
            let shown = local.display();
            if !taken.insert(local) {
                return Err(format!("two of the files would both become {shown}").into());
            }
            if local.exists() && !(self.force && local.is_file()) {
                return Err(format!("{shown} already exists\nhint: replace a file with --force").into());
            }
            bytes += status.node.usage().bytes;
        }
        if is_folder {
            fs::create_dir_all(&self.local).map_err(Error::at(&self.local))?;
        }
        let bar = progress_bar(Some(bytes));
        for (Status { path, node }, local) in copies {
            match node.file() {
                Some(file) => copy(&store.reader(path.clone(), &file.blocks), &local, &bar)?,
                None => fs::create_dir_all(&local).map_err(Error::at(&local))?,
            }
        }
        Ok(())
    }
}

fn copy(reader: &FileReader, local: &Path, bar: &ProgressBar) -> Result {
    let folder = std::path::absolute(local).map_err(Error::at(local))?.with_file_name("");
    let usual = Permissions::from_mode(0o666);
    let permissions = fs::metadata(local).map_or(usual, |replaced| replaced.permissions());
    let file = tempfile::Builder::new().prefix(".mapfold-").permissions(permissions).tempfile_in(folder);
    let mut file = file.map_err(|error| Error::at(local)(error.kind().into()))?;
    reader.copy_to(|bytes| {
        bar.inc(bytes.len() as u64);
        file.as_file_mut().write_all(bytes).map_err(Error::at(local))
    })?;
    file.persist(local).map_err(|failed| Error::at(local)(failed.error))?;
    Ok(())
}
