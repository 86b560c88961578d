//! The store inside the process: the name node's state and one disk, with no server.
//!
//! Any number of processes share the directory and none of them is in charge. Each lease and pin
//! is a locked file in `holds/`, which the system unlocks when its process dies. Whoever comes by
//! next collects what the dead have left.
//!
//! Storing a command takes two syncs, so a lease is at first only checked. It is stored with the
//! next command, or before it writes more than one small block, which makes a small write one commit.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::{Backend, Hold, Pin};
use crate::disk::{self, Disk, Replica};
use crate::error::{Error, Result};
use crate::format;
use crate::ids::{BlockId, LeaseId, LogIndex, NodeId, PinId};
use crate::names::{Answer, Block, BlockRecord, Command, Effect, Entry, Names, Query, Sharing, User};
use crate::net::lock;
use crate::protocol::{Address, Census, MasterStatus, NodeStatus, Request};
use crate::settings::Settings;

pub(super) const FOLDER: &str = "store";

/// The most that a power cut can leave of a write with no record by which to collect it.
const SMALL_BLOCK_BYTES: u64 = 256 << 10;

pub(super) struct Embedded {
    dir: PathBuf,
    names: Arc<Names>,
    disk: Disk,
    settings: Settings,
    unstored: Mutex<Vec<Unstored>>,
}

struct Unstored {
    lease: LeaseId,
    opening: Entry,
    has_written: bool,
}

/// Dropping it unlocks the file and collects what that sets free.
struct Held {
    store: Arc<Embedded>,
    file: Option<File>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.file.take().map(|file| file.unlock());
        self.store.collect();
    }
}

impl Embedded {
    pub fn open(dir: &Path) -> Result<Embedded> {
        let dir = std::path::absolute(dir).map_err(Error::at(dir))?;
        let names = Arc::new(Names::open(&dir.join("names"), Sharing::ManyProcesses)?);
        names.found()?;
        let disk = Disk::open(&dir.join("data"), None)?;
        format::create_dir(&dir.join("holds")).map_err(Error::at(&dir))?;
        let settings = Settings { replication: 1, ..Settings::default() };
        let store = Embedded { dir, names, disk, settings, unstored: Mutex::default() };
        store.collect();
        Ok(store)
    }

    /// Stores all leases, and then `last`, whose outcome it returns. A lease that is refused by now is lost,
    /// and its owner's command fails with that refusal.
    fn store(&self, last: Option<Entry>) -> Result<()> {
        let (mut unstored, user) = (lock(&self.unstored), last.as_ref().map(|last| last.user.name.clone()));
        let entries: Vec<_> = unstored.iter().map(|lease| lease.opening.clone()).chain(last).collect();
        let mut outcomes = self.names.apply(&entries)?.outcomes;
        unstored.clear();
        match user.zip(outcomes.pop()) {
            Some((user, Err(Error::LeaseLost))) => {
                let mut own = outcomes.into_iter().zip(entries).filter(|(_, opening)| opening.user.name == user);
                own.try_for_each(|(outcome, _)| outcome).and(Err(Error::LeaseLost))
            }
            last => last.map_or(Ok(()), |(_, outcome)| outcome),
        }
    }

    fn hold(self: Arc<Self>, name: &str) -> Result<Hold> {
        let path = self.dir.join("holds").join(name);
        loop {
            let file = File::create(&path).map_err(Error::at(&path))?;
            file.lock().map_err(Error::at(&path))?;
            // A collector may have taken it for a dead one's before it was locked.
            if file.metadata().map_err(Error::at(&path))?.nlink() > 0 {
                return Ok(Box::new(Held { store: self, file: Some(file) }));
            }
        }
    }

    /// What fails here is tried again by the next collection.
    fn collect(&self) {
        if let Err(error) = self.try_collect() {
            tracing::debug!("cannot collect unused blocks: {error}");
        }
    }

    fn try_collect(&self) -> Result<()> {
        // Read first: a reader whose pin is missed below has seen at least this much.
        let mut through = self.names.applied()?;
        let folder = self.dir.join("holds");
        let leases = self.names.leases()?;
        let mut holds = disk::entries(&folder)?;
        // A power cut can keep a lease and lose its file.
        holds.extend(leases.iter().map(|lease| folder.join(format!("lease-{}", lease.id))));
        holds.sort();
        holds.dedup();
        for path in holds {
            let file = File::create(&path).map_err(Error::at(&path))?;
            let mut parts = disk::name(&path).split('-');
            let (kind, number) = (parts.next(), parts.next().unwrap_or_default());
            if file.try_lock().is_err() {
                if kind == Some("pin") {
                    through = through.min(LogIndex(number.parse().unwrap_or(0)));
                }
                continue;
            }
            if file.metadata().map_err(Error::at(&path))?.nlink() == 0 {
                continue;
            }
            if let (Some("lease"), Some(lease)) = (kind, LeaseId::parse(number)) {
                if self.names.has_lease(lease)? {
                    self.names.run(Command::Abandon { lease })?;
                }
                self.disk.sweep(lease, |id| self.names.keeps(id))?;
            }
            fs::remove_file(&path).map_err(Error::at(&path))?;
        }
        let mut due = self.names.retired()?;
        due.retain(|(at, _)| *at <= through);
        due.iter().try_for_each(|(_, id)| self.disk.delete(*id))?;
        if due.is_empty() { Ok(()) } else { self.names.run(Command::Purge { through }) }
    }

    fn address(&self) -> Address {
        Address { node: NodeId(0), url: self.dir.display().to_string() }
    }
}

impl Backend for Embedded {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn run(&self, user: Option<User>, command: Command) -> Result<()> {
        let entry = Entry::now(user.unwrap_or_else(User::admin), None, command);
        if let Command::OpenLease { lease, .. } = entry.command {
            self.names.rehearse(&entry)?;
            lock(&self.unstored).push(Unstored { lease, opening: entry, has_written: false });
            return Ok(());
        }
        let may_free = !matches!(entry.command, Command::Reserve { .. });
        self.store(Some(entry))?;
        if may_free {
            self.collect();
        }
        Ok(())
    }

    fn query(&self, user: Option<User>, query: Query) -> Result<Answer> {
        self.names.query(&user.unwrap_or_else(User::admin), &query)
    }

    fn pin(self: Arc<Self>, at: Option<LogIndex>) -> Result<Pin> {
        let at = at.map_or_else(|| self.names.applied(), Ok)?;
        Ok(Pin { at, _hold: self.hold(&format!("pin-{}-{}", at.0, PinId(rand::random())))? })
    }

    fn hold_lease(self: Arc<Self>, lease: LeaseId) -> Result<Hold> {
        // A dead writer's reservations must not count against this one.
        self.collect();
        self.hold(&format!("lease-{lease}"))
    }

    /// Dropping the lease's hold does the rest.
    fn abandon(&self, lease: LeaseId) {
        lock(&self.unstored).retain(|other| other.lease != lease);
    }

    fn write_block(&self, id: BlockId, data: Bytes, _: u8) -> Result<()> {
        let block = Block { id, len: data.len() as u64 };
        let outgrows =
            |own: &mut Unstored| std::mem::replace(&mut own.has_written, true) || block.len > SMALL_BLOCK_BYTES;
        if lock(&self.unstored).iter_mut().any(|other| other.lease == id.lease && outgrows(other)) {
            self.store(None)?;
        }
        let mut replica = self.disk.create(block, self.settings.checksum_chunk)?;
        replica.append(&data)?;
        replica.commit()?;
        // A task can outlive its cancelled statement, and so the sweep of its lease.
        let is_unstored = lock(&self.unstored).iter().any(|other| other.lease == id.lease);
        if !is_unstored && !self.names.has_lease(id.lease)? {
            self.disk.delete(id)?;
            return Err(Error::LeaseLost);
        }
        Ok(())
    }

    fn local(&self, block: Block) -> Result<Replica> {
        self.disk.replica(block)
    }

    fn locate(&self, blocks: Vec<BlockId>) -> Result<Vec<Vec<Address>>> {
        Ok(vec![vec![self.address()]; blocks.len()])
    }

    fn fetch(&self, _: &Address, block: Block, range: Range<u64>) -> Result<Bytes> {
        self.disk.replica(block)?.read(range)
    }

    fn verify(&self, _: &Address, block: Block) -> Result<()> {
        self.disk.replica(block)?.verify()
    }

    fn census(&self) -> Result<Census> {
        let mut census = Census::default();
        self.names.recall(|effect| {
            if let Effect::Keep(BlockRecord { block, replication: 1.. }) = effect {
                census.blocks += 1;
                census.missing += u64::from(!self.disk.has(block.id));
            }
        })?;
        Ok(census)
    }

    fn masters(&self) -> Result<Vec<MasterStatus>> {
        Ok(Vec::new())
    }

    fn change_masters(&self, _: Request) -> Result<()> {
        Err(Error::Invalid("only a cluster has masters\nhint: name one with --connect".into()))
    }

    fn names(&self) -> Option<Arc<Names>> {
        Some(self.names.clone())
    }

    fn nodes(&self) -> Result<Vec<NodeStatus>> {
        let blocks = self.disk.list()?;
        Ok(vec![NodeStatus {
            address: self.address(),
            rack: String::new(),
            is_live: true,
            draining: false,
            blocks: blocks.len() as u64,
            bytes: blocks.iter().flat_map(|id| self.disk.describe(*id)).map(|block| block.len).sum(),
            free: self.disk.free()?,
        }])
    }
}
