//! A master's copy of the replicated log, with its id and its vote, in a redb file of its own.
//!
//! One thread writes, in order, so that a slow disk holds up no heartbeat. Entries that it has not
//! yet written are read from memory.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::Types;
use crate::error::{Error, Result};
use crate::format;
use crate::ids::MasterId;
use crate::net::lock;

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const FACTS: TableDefinition<&str, &[u8]> = TableDefinition::new("facts");
const ID: &str = "id";
const VOTE: &str = "vote";
const PURGED: &str = "purged";
/// Entries are read once, soon after they are written.
const CACHE_BYTES: usize = 16 << 20;
/// What a follower is sent at a time, unless one entry is larger.
const SENT_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct Log {
    shared: Arc<Shared>,
    writer: mpsc::Sender<Box<dyn FnOnce() + Send>>,
}

struct Shared {
    database: Database,
    unwritten: Mutex<BTreeMap<u64, Vec<u8>>>,
}

impl Log {
    pub fn open(dir: &Path) -> Result<(MasterId, Log)> {
        let database = Database::builder().set_cache_size(CACHE_BYTES).create(dir.join("log.redb"))?;
        let shared = Arc::new(Shared { database, unwritten: Mutex::default() });
        shared.write(|transaction| {
            transaction.open_table(ENTRIES)?;
            let is_new = transaction.open_table(FACTS)?.get(ID)?.is_none();
            if is_new { put(transaction, ID, &MasterId(rand::random())) } else { Ok(()) }
        })?;
        format::sync_dir(dir).map_err(Error::at(dir))?;
        let (writer, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::spawn(move || jobs.into_iter().for_each(|job| job()));
        Ok((shared.fact(ID)?.expect("it has been written"), Log { shared, writer }))
    }

    fn later(&self, job: impl FnOnce(&Shared) + Send + 'static) -> io::Result<()> {
        let shared = self.shared.clone();
        self.writer.send(Box::new(move || job(&shared))).map_err(|_| io::Error::other("the log's writer has ended"))
    }

    async fn write(&self, edit: impl FnOnce(&WriteTransaction) -> Result<()> + Send + 'static) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.later(move |shared| drop(done.send(shared.write(edit))))?;
        Ok(outcome.await.map_err(io::Error::other)??)
    }
}

impl Shared {
    fn write(&self, edit: impl FnOnce(&WriteTransaction) -> Result<()>) -> Result<()> {
        let transaction = self.database.begin_write()?;
        edit(&transaction)?;
        Ok(transaction.commit()?)
    }

    /// Writes all that is waiting, so that appends which queue up share a sync.
    fn flush(&self) -> Result<()> {
        let waiting = lock(&self.unwritten).clone();
        if !waiting.is_empty() {
            self.write(|transaction| {
                let mut table = transaction.open_table(ENTRIES)?;
                waiting.iter().try_for_each(|(index, entry)| Ok(table.insert(index, entry.as_slice()).map(drop)?))
            })?;
            lock(&self.unwritten).retain(|index, _| !waiting.contains_key(index));
        }
        Ok(())
    }

    fn fact<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let table = self.database.begin_read()?.open_table(FACTS)?;
        Ok(table.get(name)?.map(|value| postcard::from_bytes(value.value())).transpose()?)
    }

    /// Stops once it has read `enough` bytes.
    fn read(&self, range: impl RangeBounds<u64> + Clone, enough: usize) -> Result<Vec<EntryOf<Types>>> {
        // Memory comes first, since an entry leaves it only once it is in the file.
        let recent = lock(&self.unwritten)
            .iter()
            .filter(|(index, _)| range.contains(index))
            .map(|(index, entry)| Ok((*index, entry.clone())))
            .collect::<Vec<Result<_>>>();
        let first_recent = recent.iter().flatten().map(|(index, _)| *index).next().unwrap_or(u64::MAX);
        let table = self.database.begin_read()?.open_table(ENTRIES)?;
        let stored = table.range((range.start_bound().cloned(), range.end_bound().cloned()))?;
        let stored = stored.map(|row| Ok(row.map(|(index, entry)| (index.value(), entry.value().to_vec()))?));
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for row in stored.take_while(|row| !matches!(row, Ok((index, _)) if *index >= first_recent)).chain(recent) {
            let (_, entry) = row?;
            entries.push(postcard::from_bytes(&entry)?);
            bytes += entry.len();
            if bytes >= enough {
                break;
            }
        }
        Ok(entries)
    }

    fn state(&self) -> Result<LogState<Types>> {
        let recent = lock(&self.unwritten).last_key_value().map(|(index, _)| *index);
        let stored = self.database.begin_read()?.open_table(ENTRIES)?.last()?.map(|(index, _)| index.value());
        let last = self.read(recent.or(stored).unwrap_or(0).., 0)?.pop().map(|entry| entry.log_id);
        let last_purged_log_id = self.fact(PURGED)?;
        Ok(LogState { last_log_id: last.or(last_purged_log_id), last_purged_log_id })
    }
}

fn put(transaction: &WriteTransaction, name: &str, value: &impl Serialize) -> Result<()> {
    transaction.open_table(FACTS)?.insert(name, postcard::to_stdvec(value)?.as_slice())?;
    Ok(())
}

fn remove(transaction: &WriteTransaction, range: impl RangeBounds<u64>) -> Result<()> {
    let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
    Ok(transaction.open_table(ENTRIES)?.retain_in(bounds, |_, _| false)?)
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.shared.read(range, usize::MAX)?)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.shared.read(start..end, SENT_BYTES)?)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.shared.fact(VOTE)?)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(self.shared.state()?)
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let vote = *vote;
        self.write(move |transaction| put(transaction, VOTE, &vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        for entry in entries {
            let encoded = postcard::to_stdvec(&entry).map_err(io::Error::other)?;
            lock(&self.shared.unwritten).insert(entry.log_id.index, encoded);
        }
        self.later(move |shared| flushed.io_completed(shared.flush().map_err(Into::into)))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(move |transaction| remove(transaction, last.map_or(0, |last| last.index + 1)..)).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(move |transaction| put(transaction, PURGED, &last).and_then(|()| remove(transaction, ..=last.index)))
            .await
    }
}
