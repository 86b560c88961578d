//! `mapfold fs`. A command that changes several names changes all of them or none.

use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use bytesize::ByteSize;
use chrono::DateTime;
use clap::Subcommand;
use mapfold_storage::names::{Command as Change, Status, Usage};
use mapfold_storage::{Error, Store, StorePath};

use super::{Result, get, matches, progress_bar, put};

#[derive(Subcommand)]
pub enum Command {
    /// Copy local files and folders into the store
    Put(put::Put),
    /// Copy files and folders out of the store
    Get(get::Get),
    /// Print files
    Cat {
        #[arg(required = true)]
        paths: Vec<String>,
    },
    /// List kind, replicas, owner, bytes, time in UTC and path
    Ls {
        #[arg(default_value = "/")]
        paths: Vec<String>,
        /// Go into every directory
        #[arg(short = 'R', short_alias = 'r', long)]
        recursive: bool,
    },
    /// Make directories, with their parents
    Mkdir {
        #[arg(required = true)]
        paths: Vec<String>,
        #[arg(short = 'p', hide = true)]
        parents: bool,
    },
    /// Rename, or move into a directory
    Mv {
        #[arg(required = true)]
        from: Vec<String>,
        to: String,
    },
    /// Remove files and empty directories
    Rm {
        #[arg(required = true)]
        paths: Vec<String>,
        /// Remove directories with all that they hold
        #[arg(short, short_alias = 'R', long)]
        recursive: bool,
        /// Accept a path that names nothing
        #[arg(short, long)]
        force: bool,
    },
    /// List bytes, bytes in all replicas and path
    Du {
        #[arg(default_value = "/")]
        paths: Vec<String>,
        /// One line for a directory, not one for each thing in it
        #[arg(short, long)]
        summarize: bool,
    },
    /// List directories, files, bytes and path
    Count {
        #[arg(default_value = "/")]
        paths: Vec<String>,
        /// Start with the name quota, what is left of it, the space quota and what is left of it
        #[arg(short, long)]
        quota: bool,
    },
    /// Change the number of replicas of files
    Setrep {
        replicas: u8,
        #[arg(required = true)]
        paths: Vec<String>,
    },
    /// Read every replica, and fail unless all are there and sound
    Fsck {
        #[arg(default_value = "/")]
        path: String,
    },
}

pub fn run(command: Command, store: &Store) -> Result {
    let mut out = BufWriter::new(io::stdout());
    match command {
        Command::Put(put) => put.run(store)?,
        Command::Get(get) => get.run(store)?,
        Command::Cat { paths } => cat(store, &paths)?,
        Command::Ls { paths, recursive } => {
            for Status { path, node } in contents(store, &paths, if recursive { u32::MAX } else { 1 })? {
                let (kind, replicas) = node.file().map_or(('d', "-".into()), |f| ('-', f.replication.to_string()));
                let time = DateTime::from_timestamp_millis(node.modified_ms as i64).unwrap_or_default();
                let (owner, bytes, time) = (&node.owner, node.usage().bytes, time.format("%F %R"));
                writeln!(out, "{kind} {replicas:>2} {owner:8} {bytes:14} {time} {path}")?;
            }
        }
        Command::Mkdir { paths, parents: _ } => {
            let paths = paths.iter().map(|path| path.parse()).collect::<std::result::Result<Vec<_>, _>>()?;
            paths.into_iter().try_for_each(|path| store.run(Change::MakeDirectory { path }))?;
        }
        Command::Mv { from, to } => {
            let from = matches(store, &from)?;
            let to = Destination::new(store, &to, from.len())?;
            let moves = from.into_iter().map(|from| Ok((from.clone(), to.of(from.name())?))).collect::<Result<_>>()?;
            store.run(Change::Rename { moves, replace_files: false })?;
        }
        Command::Rm { paths: patterns, recursive, force } => {
            let mut paths = Vec::new();
            for pattern in patterns {
                match store.glob(&pattern.parse()?, 0) {
                    Err(Error::NotFound(_)) if force => {}
                    found => paths.extend(found?.into_iter().flatten().map(|status| status.path)),
                }
            }
            store.run(Change::Remove { paths, recursive })?;
        }
        Command::Du { paths, summarize } => {
            for Status { path, node } in contents(store, &paths, u32::from(!summarize))? {
                writeln!(out, "{:<14} {:<14} {path}", node.usage().bytes, node.usage().space)?;
            }
        }
        Command::Count { paths, quota } => {
            for Status { path, node } in contents(store, &paths, 0)? {
                let usage @ Usage { directories, files, bytes, space, .. } = node.usage();
                let limits = node.directory().map(|directory| directory.quota).unwrap_or_default();
                for (limit, used) in
                    [(limits.names, usage.names()), (limits.space, space)].into_iter().filter(|_| quota)
                {
                    match limit {
                        Some(limit) => write!(out, "{limit:14} {:14} ", i128::from(limit) - i128::from(used))?,
                        None => write!(out, "{:>14} {:>14} ", "none", "inf")?,
                    }
                }
                writeln!(out, "{directories:10} {files:10} {bytes:14} {path}")?;
            }
        }
        Command::Setrep { replicas, paths } => {
            for path in matches(store, &paths)? {
                store.run(Change::SetReplication { path, replication: replicas })?;
            }
        }
        Command::Fsck { path } => fsck(store, &path.parse()?, &mut out)?,
    }
    Ok(out.flush()?)
}

/// The matches of the patterns, each directory standing for what is up to `levels` below it.
fn contents(store: &Store, patterns: &[String], levels: u32) -> Result<Vec<Status>> {
    let mut all = Vec::new();
    for pattern in patterns {
        for listing in store.glob(&pattern.parse()?, levels)? {
            let is_opened = levels > 0 && listing[0].node.directory().is_some();
            all.extend(listing.into_iter().skip(is_opened.into()));
        }
    }
    Ok(all)
}

fn cat(store: &Store, patterns: &[String]) -> Result {
    let _pin = store.pin()?;
    // Unlike `Stdout`, this does not search what it is given for line ends.
    let mut out = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    for Status { path, node } in contents(store, patterns, 0)? {
        let file = node.file().ok_or_else(|| format!("{path} is a directory\nhint: name its files, as '{path}/*'"))?;
        store.reader(path, &file.blocks).copy_to(|bytes| out.write_all(bytes))?;
    }
    Ok(())
}

fn fsck(store: &Store, pattern: &StorePath, out: &mut impl Write) -> Result {
    let bar = progress_bar(Some(0));
    let health = store.fsck(pattern, |checked, all| {
        bar.set_length(all);
        bar.set_position(checked);
    })?;
    drop(bar);
    let (files, blocks, size, nodes) = (health.files, health.blocks, ByteSize(health.bytes), health.live_nodes);
    let summary = format!("files: {files}, blocks: {blocks}, size: {size}, live nodes: {nodes}");
    if health.problems.is_empty() {
        return Ok(writeln!(out, "{pattern} is healthy ({summary})")?);
    }
    // A closed pipe must not turn this into a success.
    let _ = health.problems.iter().try_for_each(|problem| writeln!(out, "{problem}")).and_then(|()| out.flush());
    Err(format!("{pattern} is not healthy (problems: {}, {summary})", health.problems.len()).into())
}

/// Where `put` and `mv` send their sources: to one name, or into a directory.
pub(super) struct Destination {
    pub path: StorePath,
    is_directory: bool,
}

impl Destination {
    pub fn new(store: &Store, text: &str, sources: usize) -> Result<Destination> {
        let path = text.parse()?;
        let exists = store.status(&path)?.is_some_and(|status| status.node.directory().is_some());
        Ok(Destination { path, is_directory: exists || sources > 1 || text.ends_with('/') })
    }

    pub fn of(&self, name: &str) -> Result<StorePath> {
        Ok(if self.is_directory { self.path.join(name)? } else { self.path.clone() })
    }
}
