//! `mapfold fs put`. All that one command copies appears at once, or none of it does.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytesize::ByteSize;
use clap::Args;
use indicatif::ProgressBar;
use mapfold_storage::names::{FileData, Output};
use mapfold_storage::{Cut, Error, Store, StorePath, Ticket};
use parquet::file::metadata::{ParquetMetaDataReader, RowGroupMetaData};

use super::fs::Destination;
use super::{Result, progress_bar};

/// Small files wait mostly for syncs, which overlap well. Each of these holds a block in memory.
const FILES_AT_ONCE: usize = 4;
const READ_BYTES: usize = 256 << 10;
const STDIN: &str = "-";

#[derive(Args)]
pub struct Put {
    /// Files, folders or globs; - is standard input
    #[arg(required = true)]
    local: Vec<PathBuf>,
    /// The new name, or a directory to put them in
    path: String,
    /// Such as 1MB [default: 64MiB, or the cluster's setting]
    #[arg(long, value_name = "SIZE")]
    block_size: Option<ByteSize>,
    /// [default: 1 when embedded, else the cluster's setting]
    #[arg(long, value_name = "N")]
    replication: Option<u8>,
    /// Replace files of the same name
    #[arg(short, long)]
    force: bool,
}

/// A file, or a directory if it has no size.
struct Item {
    local: PathBuf,
    path: StorePath,
    size: Option<u64>,
}

impl Put {
    pub fn run(self, store: &Store) -> Result {
        let sources = self.local.iter().map(|local| expand(local)).collect::<Result<Vec<_>>>()?.concat();
        let destination = Destination::new(store, &self.path, sources.len())?;
        let (mut items, mut tops) = (Vec::new(), Vec::new());
        for local in sources {
            let path = destination.of(name(&local)?)?;
            if tops.contains(&path) {
                return Err(format!("two of the sources would both become {path}").into());
            }
            tops.push(path.clone());
            walk(local, path, &mut items)?;
        }
        self.check_names_are_free(store, &tops, &mut items)?;

        let target = if let [only] = &tops[..] { only } else { &destination.path };
        let lease = store.lease(target, self.force)?;
        let mut ticket = lease.ticket();
        ticket.block_size = self.block_size.map_or(ticket.block_size, |size| size.0);
        ticket.replication = self.replication.unwrap_or(ticket.replication);
        let files = copy_all(store, &ticket, &items)?;
        let output =
            |(item, file): (Item, Option<_>)| Output { path: item.path, replace: self.force && file.is_some(), file };
        Ok(lease.publish(items.into_iter().zip(files).map(output).collect())?)
    }

    /// Fails before anything is copied. Directories that are there already are merged into.
    fn check_names_are_free(&self, store: &Store, tops: &[StorePath], items: &mut Vec<Item>) -> Result {
        let (mut files, mut directories) = (BTreeSet::new(), BTreeSet::new());
        for top in tops {
            let listing = match store.list(top, u32::MAX) {
                Err(Error::NotFound(_)) => continue,
                listing => listing?,
            };
            for status in listing {
                if status.node.file().is_some() { &mut files } else { &mut directories }.insert(status.path);
            }
        }
        items.retain(|item| item.size.is_some() || !directories.contains(&item.path));
        match items.iter().find(|item| !self.force && files.contains(&item.path)) {
            Some(Item { path, .. }) => Err(format!("{path} already exists\nhint: replace it with --force").into()),
            None => Ok(()),
        }
    }
}

fn expand(local: &Path) -> Result<Vec<PathBuf>> {
    let pattern = local.to_str().filter(|text| text.contains(['*', '?', '[']) && !local.exists());
    let Some(pattern) = pattern else { return Ok(vec![local.to_owned()]) };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(pattern, options)?.collect::<std::result::Result<Vec<_>, _>>()?;
    if found.is_empty() { Err(format!("no local file matches {pattern}").into()) } else { Ok(found) }
}

fn name(local: &Path) -> Result<&str> {
    let name = local.file_name().unwrap_or_default().to_str();
    Ok(name.ok_or_else(|| format!("the name of {} is not UTF-8", local.display()))?)
}

fn walk(local: PathBuf, path: StorePath, items: &mut Vec<Item>) -> Result {
    if local == Path::new(STDIN) {
        items.push(Item { local, path, size: Some(0) });
        return Ok(());
    }
    let metadata = fs::metadata(&local).map_err(Error::at(&local))?;
    items.push(Item { local: local.clone(), path: path.clone(), size: (!metadata.is_dir()).then_some(metadata.len()) });
    if metadata.is_dir() {
        for entry in fs::read_dir(&local).map_err(Error::at(&local))? {
            let child = entry.map_err(Error::at(&local))?.path();
            let path = path.join(name(&child)?)?;
            walk(child, path, items)?;
        }
    }
    Ok(())
}

fn copy_all(store: &Store, ticket: &Ticket, items: &[Item]) -> Result<Vec<Option<FileData>>> {
    let bytes: u64 = items.iter().filter_map(|item| item.size).sum();
    let bar = progress_bar((bytes > 0).then_some(bytes));
    let next = AtomicUsize::new(0);
    let work = || -> Result<Vec<(usize, FileData)>> {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return Ok(done) };
            if item.size.is_some() {
                let stop_others = |_: &_| next.store(items.len(), Ordering::Relaxed);
                done.push((index, copy(store, ticket, &item.local, &bar).inspect_err(stop_others)?));
            }
        }
    };
    let mut files = vec![None; items.len()];
    std::thread::scope(|threads| -> Result {
        for thread in Vec::from_iter((0..FILES_AT_ONCE.min(items.len())).map(|_| threads.spawn(work))) {
            for (index, file) in thread.join().expect("copying does not panic")? {
                files[index] = Some(file);
            }
        }
        Ok(())
    })?;
    Ok(files)
}

fn copy(store: &Store, ticket: &Ticket, local: &Path, bar: &ProgressBar) -> Result<FileData> {
    let (input, starts): (Box<dyn Read>, _) = match local == Path::new(STDIN) {
        true => (Box::new(io::stdin()), None),
        false => (Box::new(File::open(local).map_err(Error::at(local))?), row_group_starts(local)),
    };
    let mut writer = store.writer(ticket.clone(), if starts.is_some() { Cut::AtBoundaries } else { Cut::Anywhere })?;
    let (mut input, mut offset) = (BufReader::with_capacity(READ_BYTES, input), 0);
    let mut starts = starts.into_iter().flatten().peekable();
    loop {
        if starts.next_if(|start| *start <= offset).is_some() {
            writer.boundary();
            continue;
        }
        let ready = input.fill_buf().map_err(Error::at(local))?;
        let len = starts.peek().map_or(u64::MAX, |start| start - offset).min(ready.len() as u64);
        if len == 0 {
            return Ok(writer.finish()?);
        }
        writer.append(&ready[..len as usize])?;
        input.consume(len as usize);
        offset += len;
        bar.inc(len);
    }
}

/// Where each row group but the first begins, if this is a sound Parquet file.
fn row_group_starts(local: &Path) -> Option<BTreeSet<u64>> {
    local.extension().filter(|extension| extension.eq_ignore_ascii_case("parquet") && local.is_file())?;
    let footer = ParquetMetaDataReader::new().parse_and_finish(&File::open(local).ok()?).ok()?;
    let start = |group: &RowGroupMetaData| {
        let pages =
            group.columns().iter().flat_map(|c| c.dictionary_page_offset().into_iter().chain([c.data_page_offset()]));
        pages.filter(|offset| *offset > 0).min().map(|offset| offset as u64)
    };
    Some(footer.row_groups().iter().skip(1).filter_map(start).collect())
}
