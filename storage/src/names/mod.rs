//! The name node's durable state: names, blocks, leases, quotas, tables, users and data nodes.
//!
//! ```text
//! Entry ─► apply ─► records in redb ─► Query ─► Answer
//!            └────► Effects, for the replica map
//! ```
//!
//! It changes only by [`Names::apply`], which stores an entry and its outcome in one transaction.
//! The records are thus always a snapshot of the whole log, and only its recent entries are kept.

mod accounts;
mod apply;
mod catalog;
mod command;
mod image;
mod journal;
mod kv;
mod query;
mod quota;
mod records;
mod rights;
#[cfg(test)]
mod tests;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use redb::{ConcurrencyMode, Database, DatabaseError, Durability, ReadableDatabase, TableError};
use serde::{Deserialize, Serialize};

pub(crate) use self::accounts::Account;
pub use self::accounts::{AccountChange, PUBLIC, Secret, User};
pub use self::catalog::{escape_name, table_directory};
pub use self::command::{Command, Effect, Entry, NewTable, Output, RowChange, TableFile};
pub(crate) use self::image::{Image, read_image, write_page};
pub use self::journal::{JournalChange, OUTCOME_RETENTION_MS};
use self::kv::{Edit, RECORDS, Records, Snapshot};
pub use self::query::{Answer, Query, Status, TableSnapshot};
pub use self::records::{
    Block, BlockRecord, Content, Directory, DirectoryId, FileData, LeaseRecord, Node, NodeRecord, Quota, Table,
    TableKind, Usage,
};
use self::records::{Header, Logged, key};
pub use self::rights::{Grant, Object, Right};
use crate::error::{Error, Result};
use crate::format::{self, Kind};
use crate::ids::{BlockId, ClusterId, LeaseId, LogIndex};

/// Far longer than a client keeps trying a command, so every repeat is recognised.
const LOG_RETENTION_MS: u64 = 5 * 60 * 1000;
/// Bounds the name node's memory, whatever the number of files.
const CACHE_BYTES: usize = 128 << 20;

/// Who may have the database open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    /// A master, whose replica map must see every command.
    OneProcess,
    ManyProcesses,
}

pub struct Names {
    file: Option<(PathBuf, Sharing)>,
    /// Emptied by a failed write, after which redb must be opened again.
    database: Mutex<Option<Arc<Database>>>,
}

/// What came of a batch of entries.
#[derive(Debug, Serialize, Deserialize)]
pub struct Applied {
    pub outcomes: Vec<Result<()>>,
    pub effects: Vec<Effect>,
    pub index: LogIndex,
}

impl Names {
    /// Opens the state in `dir`, which may be empty.
    pub fn open(dir: &Path, sharing: Sharing) -> Result<Names> {
        format::claim(dir, Kind::NameNode)?;
        let names = Names { file: Some((dir.join("names.redb"), sharing)), database: Mutex::default() };
        let opened = names.database()?.begin_read()?.open_table(RECORDS).map(drop);
        if let Err(TableError::TableDoesNotExist(_)) = opened {
            names.apply(&[])?;
            format::sync_dir(dir).map_err(Error::at(dir))?;
        }
        Ok(names)
    }

    /// Founds a new store, unless this is one already.
    pub(crate) fn found(&self) -> Result<()> {
        if self.is_founded()? { Ok(()) } else { self.run(Command::Found { cluster: ClusterId(rand::random()) }) }
    }

    pub(crate) fn is_founded(&self) -> Result<bool> {
        Ok(self.header()?.cluster.is_some())
    }

    /// An empty state for simulations. Its first command must be [`Command::Found`].
    pub fn in_memory() -> Result<Names> {
        let database = Database::builder().create_with_backend(redb::backends::InMemoryBackend::new())?;
        Ok(Names { file: None, database: Mutex::new(Some(Arc::new(database))) })
    }

    /// Applies `entries` in order and syncs once. After an error all or none of them are stored.
    pub fn apply(&self, entries: &[Entry]) -> Result<Applied> {
        let applied = apply_batch(&*self.database()?, entries, None, Durability::Immediate);
        if applied.is_err() && self.file.is_some() {
            *self.database.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
        applied
    }

    /// What would come of an entry now. Nothing is stored.
    pub(crate) fn rehearse(&self, entry: &Entry) -> Result<()> {
        let transaction = self.database()?.begin_write()?;
        let mut edit = Edit::new(transaction.open_table(RECORDS)?);
        let mut header = edit.get(&key::header())?.unwrap_or_default();
        let outcome = apply::apply(&mut edit, &mut header, entry);
        drop(edit);
        transaction.abort()?;
        outcome.map(drop)
    }

    /// [`Self::apply`] for a master, which also stores its `position` in the replicated log. That log can
    /// make good what a crash takes back, so it need not sync. An error ends the master.
    pub(crate) fn follow(&self, entries: &[Entry], position: Bytes, durability: Durability) -> Result<Applied> {
        apply_batch(&*self.database()?, entries, Some(position), durability)
    }

    pub(crate) fn position(&self) -> Result<Option<Bytes>> {
        self.snapshot()?.get(&key::position())
    }

    /// Applies one command now, as the administrator.
    pub(crate) fn run(&self, command: Command) -> Result<()> {
        self.run_as(User::admin(), command)
    }

    fn run_as(&self, user: User, command: Command) -> Result<()> {
        self.apply(&[Entry::now(user, None, command)])?.outcomes.into_iter().collect()
    }

    pub fn query(&self, user: &User, query: &Query) -> Result<Answer> {
        query::answer(&self.snapshot()?, user, query)
    }

    pub(crate) fn account(&self, name: &str) -> Result<Option<Account>> {
        accounts::by_name(&self.snapshot()?, name)
    }

    pub(crate) fn account_with(&self, token: &str) -> Result<Option<Account>> {
        accounts::by_token(&self.snapshot()?, token)
    }

    pub(crate) fn keeps_strays(&self) -> Result<bool> {
        Ok(self.snapshot()?.get(&key::keeps_strays())? == Some(true))
    }

    pub fn cluster(&self) -> Result<ClusterId> {
        self.header()?.cluster.ok_or_else(|| Error::Invalid("the store is not founded".into()))
    }

    pub fn applied(&self) -> Result<LogIndex> {
        Ok(self.header()?.applied)
    }

    /// The entries still kept, oldest first.
    pub fn log(&self) -> Result<Vec<Entry>> {
        let logged = self.snapshot()?.all(&key::log())?;
        logged.iter().map(|logged| Ok(postcard::from_bytes(&logged.entry)?)).collect()
    }

    /// Gives the effects that bring an empty replica map up to date.
    pub fn recall(&self, mut each: impl FnMut(Effect)) -> Result<()> {
        let snapshot = self.snapshot()?;
        each(Effect::KeepStrays(self.keeps_strays()?));
        snapshot.scan(&key::blocks(), |_, record| {
            each(Effect::Keep(record));
            true
        })?;
        snapshot.all(&key::retirements())?.into_iter().for_each(|(at, _)| each(Effect::Retired(at)));
        snapshot.all(&key::leases())?.iter().for_each(|lease| each(Effect::LeaseOpened(lease.id, lease.owner.clone())));
        snapshot.get(&key::latest_lease())?.into_iter().for_each(|id| each(Effect::LatestLease(id)));
        snapshot.all(&key::nodes())?.into_iter().for_each(|node| each(Effect::Node(node)));
        Ok(())
    }

    /// The blocks of removed files, with when they were removed, oldest first.
    pub(crate) fn retired(&self) -> Result<Vec<(LogIndex, BlockId)>> {
        self.snapshot()?.all(&key::retirements())
    }

    pub(crate) fn keeps(&self, block: BlockId) -> Result<bool> {
        Ok(self.snapshot()?.get(&key::block(block))?.is_some())
    }

    pub(crate) fn has_lease(&self, lease: LeaseId) -> Result<bool> {
        Ok(self.snapshot()?.get(&key::lease(lease))?.is_some())
    }

    pub(crate) fn leases(&self) -> Result<Vec<LeaseRecord>> {
        self.snapshot()?.all(&key::leases())
    }

    fn header(&self) -> Result<Header> {
        Ok(self.snapshot()?.get(&key::header())?.unwrap_or_default())
    }

    fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot(self.database()?.begin_read()?.open_table(RECORDS)?))
    }

    fn database(&self) -> Result<Arc<Database>> {
        let mut slot = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        if let (None, Some((file, sharing))) = (&*slot, &self.file) {
            *slot = Some(Arc::new(open_database(file, *sharing)?));
        }
        Ok(slot.clone().expect("a state in memory is never closed"))
    }
}

fn open_database(file: &Path, sharing: Sharing) -> Result<Database> {
    let mode = match sharing {
        Sharing::OneProcess => ConcurrencyMode::ExclusiveWriter,
        Sharing::ManyProcesses => ConcurrencyMode::MultiWriter,
    };
    let opened = Database::builder().set_cache_size(CACHE_BYTES).set_concurrency_mode(mode).create(file);
    opened.map_err(|error| match error {
        DatabaseError::DatabaseAlreadyOpen => {
            Error::Io(format!("{} is in use by another mapfold master", file.display()))
        }
        error => Error::Io(format!("cannot open {}: {error}", file.display())),
    })
}

fn apply_batch(
    database: &Database,
    entries: &[Entry],
    position: Option<Bytes>,
    durability: Durability,
) -> Result<Applied> {
    let mut transaction = database.begin_write()?;
    transaction.set_durability(durability)?;
    let mut edit = Edit::new(transaction.open_table(RECORDS)?);
    let mut header = edit.get(&key::header())?.unwrap_or_default();
    let (mut outcomes, mut effects) = (Vec::new(), Vec::new());
    if let Some(first) = entries.first() {
        trim_log(&mut edit, first.at_ms, 4 * entries.len())?;
    }
    for entry in entries {
        header.applied.0 += 1;
        let earlier = entry.request.map(|id| edit.get(&key::outcome(id))).transpose()?.flatten();
        if let Some(outcome) = earlier {
            outcomes.push(outcome);
            continue;
        }
        edit.keep();
        let outcome = match apply::apply(&mut edit, &mut header, entry) {
            Ok(more) => {
                effects.extend(more);
                Ok(())
            }
            // This says nothing about the command: another copy of the state might accept it.
            Err(failure @ (Error::Io(_) | Error::DiskFull { .. })) => return Err(failure),
            Err(refusal) => {
                edit.take_back()?;
                Err(refusal)
            }
        };
        let encoded = postcard::to_stdvec(entry)?.into();
        let logged = Logged { at_ms: entry.at_ms, request: entry.request, entry: encoded };
        edit.put(&key::log().and(header.applied.0.to_be_bytes()), &logged)?;
        if let Some(id) = entry.request {
            edit.put(&key::outcome(id), &outcome)?;
        }
        outcomes.push(outcome);
    }
    edit.put(&key::header(), &header)?;
    position.map_or(Ok(()), |position| edit.put(&key::position(), &position))?;
    drop(edit);
    transaction.commit()?;
    Ok(Applied { outcomes, effects, index: header.applied })
}

fn trim_log(edit: &mut Edit<'_>, now_ms: u64, at_most: usize) -> Result<()> {
    let mut old = Vec::new();
    edit.scan(&key::log(), |index, logged| {
        let expired = logged.at_ms + LOG_RETENTION_MS < now_ms;
        old.extend(expired.then(|| (key::log().and(index), logged.request)));
        expired && old.len() < at_most
    })?;
    for (entry, request) in old {
        edit.delete(&entry)?;
        if let Some(id) = request {
            edit.delete(&key::outcome(id))?;
        }
    }
    Ok(())
}
