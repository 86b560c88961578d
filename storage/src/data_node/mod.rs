//! A data node: keeps replicas, tells the name node about them, and does as it is told.
//! It obeys only the store that it first joined, and only the latest of its leaders.

mod service;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use rand::seq::SliceRandom;

use crate::access::Signer;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format;
use crate::ids::{BlockId, ClusterId, NodeId};
use crate::masters::Masters;
use crate::name_node::check_cluster;
use crate::names::Block;
use crate::net::{Frame, Peers, lock, runtime};
use crate::protocol::{Address, Heartbeat, Orders, ReplicaState, Request, Welcome};
use crate::settings::Settings;

/// How soon a master that cannot be reached is tried again.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);
/// What the scan counts for opening a file, so that tiny blocks are read slowly too.
const SEEK_BYTES: usize = 16 << 10;

pub struct DataNodeOptions {
    pub dir: PathBuf,
    /// Where others reach this node.
    pub url: String,
    pub rack: String,
    pub masters: Vec<String>,
    /// The masters' `worker_token`.
    pub token: String,
    /// Unset, it is 5% of the disk and at most 256 MiB.
    pub keep_free: Option<u64>,
}

pub struct DataNode {
    options: DataNodeOptions,
    id: NodeId,
    disk: Disk,
    masters: Masters,
    signer: Signer,
    /// The master's, once it has answered.
    settings: Mutex<Settings>,
    news: Mutex<News>,
    changed: Condvar,
    transfers: AtomicUsize,
    _only_user_of_dir: File,
}

/// What the next heartbeat has to tell.
#[derive(Default)]
struct News {
    /// Their state is looked up when it is sent, so the order of changes cannot matter.
    touched: BTreeSet<BlockId>,
    corrupt: BTreeSet<BlockId>,
    copied: Vec<BlockId>,
    report_all: bool,
    beats_begun: u64,
    beats_ended: u64,
    stopped: bool,
}

/// The id of the data node in `dir`.
pub(crate) fn node_id(dir: &Path) -> Result<NodeId> {
    let path = dir.join("NODE");
    let text = format::read_or_create(&path, &NodeId(rand::random()).to_string())?;
    NodeId::parse(&text).ok_or_else(|| Error::Corrupt(format!("{} is corrupt", path.display())))
}

impl DataNode {
    pub fn open(options: DataNodeOptions) -> Result<Arc<DataNode>> {
        let dir = &options.dir;
        let disk = Disk::open(dir, options.keep_free)?;
        let claim = File::open(dir.join("FORMAT")).map_err(Error::at(dir))?;
        let in_use = |_| Error::Io(format!("{} is in use by another mapfold worker", dir.display()));
        claim.try_lock().map_err(in_use)?;
        disk.clear_unfinished()?;
        Ok(Arc::new(DataNode {
            id: node_id(dir)?,
            disk,
            masters: Masters::watch(&options.masters, Peers::new(&options.token)?.into()),
            signer: Signer::new(&options.token),
            settings: Mutex::default(),
            news: Mutex::default(),
            changed: Condvar::new(),
            transfers: AtomicUsize::new(0),

            _only_user_of_dir: claim,
            options,
        }))
    }

    /// Blocks until [`stop`](Self::stop), or until the master refuses this node for good.
    pub fn run(self: &Arc<Self>) -> Result<()> {
        let mut watching = tokio::task::JoinSet::new();
        watching.spawn_on(report_to_each_new_leader(Arc::downgrade(self), self.masters.clone()), runtime());
        thread::scope(|threads| {
            let (mut scanner, mut told) = (None, None);
            let outcome = loop {
                let served = self.join().and_then(|cluster| {
                    scanner.get_or_insert_with(|| threads.spawn(|| self.scan()));
                    self.beat(cluster, threads)
                });
                match served {
                    Err(
                        passing @ (Error::Unavailable(_)
                        | Error::Io(_)
                        | Error::NoMajority { .. }
                        | Error::DiskFull { .. }),
                    ) => {
                        if told.replace(passing.clone()).as_ref() != Some(&passing) {
                            tracing::warn!("cannot report to a master: {passing}");
                        }
                    }
                    outcome => break outcome,
                }
                // A write is safe without the master, which will get a full report.
                self.tell(|news| {
                    news.beats_begun += 1;
                    news.beats_ended = news.beats_begun;
                });
                if !self.pause(RECONNECT_INTERVAL) {
                    break Ok(());
                }
            };
            self.stop();
            outcome
        })
    }

    pub fn stop(&self) {
        self.tell(|news| news.stopped = true);
    }

    /// How many replicas it has, and `take` of them in order after the first `skip`.
    pub fn blocks(&self, skip: usize, take: usize) -> Result<(usize, Vec<Block>)> {
        let mut all = self.disk.list()?;
        all.sort();
        Ok((all.len(), all.into_iter().skip(skip).take(take).flat_map(|id| self.disk.describe(id)).collect()))
    }

    /// The bytes that blocks may still take.
    pub fn free(&self) -> Result<u64> {
        self.disk.free()
    }

    fn join(&self) -> Result<ClusterId> {
        let Welcome { cluster, settings, .. } = self.masters.ask(&Request::Hello)?;
        let path = self.options.dir.join("CLUSTER");
        let ours = ClusterId::parse(&format::read_or_create(&path, &cluster.to_string())?);
        let ours = ours.ok_or_else(|| Error::Corrupt(format!("{} is corrupt", path.display())))?;
        check_cluster(ours, cluster)?;
        *lock(&self.settings) = settings;

        Ok(cluster)
    }

    /// Sends a heartbeat whenever there is news or one is due, until one fails.
    fn beat<'a>(&'a self, cluster: ClusterId, threads: &'a Scope<'a, '_>) -> Result<()> {
        lock(&self.news).report_all = true;
        let (mut sequence, mut joined_in): (u64, u64) = (rand::random(), self.masters.term());
        loop {
            let is_quiet = |n: &News| n.touched.is_empty() && n.copied.is_empty() && !n.report_all;
            let mut news = self.wait(self.settings().heartbeat, is_quiet);
            if news.stopped {
                return Ok(());
            }
            if joined_in < self.masters.term() {
                drop(news);
                joined_in = self.masters.term();
                self.join()?;
                continue;
            }
            news.beats_begun += 1;
            let is_full = std::mem::take(&mut news.report_all);
            let (touched, copied) = (std::mem::take(&mut news.touched), std::mem::take(&mut news.copied));
            let corrupt = news.corrupt.clone();
            drop(news);

            let state = |id: BlockId| match is_full || self.disk.has(id) {
                false => (id, ReplicaState::Gone),
                true if corrupt.contains(&id) => (id, ReplicaState::Corrupt),
                true => (id, ReplicaState::Sound),
            };
            let blocks = if is_full { self.disk.list()? } else { Vec::from_iter(touched) };
            sequence = sequence.wrapping_add(1);
            let beat = Heartbeat {
                cluster,
                address: Address { node: self.id, url: self.options.url.clone() },
                rack: self.options.rack.clone(),
                sequence,
                is_full,
                replicas: blocks.into_iter().map(state).collect(),
                copied,
                free: self.disk.free()?,
                transfers: self.transfers.load(Ordering::Relaxed),
            };
            let orders: Orders = self.masters.ask(&Request::Heartbeat(beat))?;
            let Some(orders) = orders.unless_before(self.masters.term()) else { continue };
            self.tell(|news| match orders.report_all {
                true => news.report_all = true,
                false => news.beats_ended = news.beats_begun,
            });
            for id in orders.delete {
                match self.disk.delete(id) {
                    Ok(()) => self.renewed(id),
                    Err(error) => tracing::warn!("{error}"),
                }
            }
            for (block, to) in orders.copy {
                threads.spawn(move || {
                    if let Err(error) = self.copy(block, &to) {
                        tracing::warn!("cannot copy block {} to {}: {error}", block.id, to.url);
                        self.pause(self.settings().heartbeat);
                    }
                    self.tell(|news| news.copied.push(block.id));
                });
            }
        }
    }

    fn copy(&self, block: Block, to: &Address) -> Result<()> {
        let settings = self.settings();
        let mut pace = Pace::new(settings.repair_bandwidth / settings.repair_streams as u64);
        let replica = self.watch(block.id, self.disk.replica(block))?;
        let outlet = self.masters.peers().write(&self.options.token, block, std::slice::from_ref(to));
        for piece in replica.pieces() {
            let piece = self.watch(block.id, piece)?;
            if !self.pause(pace.after(piece.len())) || !outlet.send(Frame::default().carrying(piece)) {
                break;
            }
        }
        outlet.finish().into_iter().try_for_each(|(_, outcome)| outcome)
    }

    /// Reads every replica, slowly, to find the damage that no reader has met.
    fn scan(&self) {
        loop {
            let mut blocks = self.disk.list().unwrap_or_default();
            // A node that restarts often would otherwise never reach its last blocks.
            blocks.shuffle(&mut rand::rng());
            for id in blocks {
                let mut pace = Pace::new(self.settings().scan_bandwidth);
                if !self.pause(pace.after(SEEK_BYTES)) {
                    return;
                }
                let verified = self.disk.describe(id).and_then(|block| {
                    for piece in self.disk.replica(block)?.pieces() {
                        if !self.pause(pace.after(piece?.len())) {
                            break;
                        }
                    }
                    Ok(())
                });
                let _ = self.watch(id, verified);
            }
            if !self.pause(self.settings().scan_pause) {
                return;
            }
            // This shows the name node any file that has vanished.
            self.tell(|news| news.report_all = true);
        }
    }

    /// Passes on the outcome of a read, and reports the replica if it was at fault.
    fn watch<T>(&self, id: BlockId, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Err(Error::NoReplica) => self.renewed(id),
            // A caller may be wrong about the length, which is no fault of the replica's.
            Err(Error::Corrupt(reason)) if self.is_corrupt(id) => {
                tracing::warn!("{reason}");
                self.tell(|news| {
                    news.corrupt.insert(id);
                    news.touched.insert(id);
                });
            }
            _ => {}
        }
        outcome
    }

    fn is_corrupt(&self, id: BlockId) -> bool {
        let verify = || self.disk.replica(self.disk.describe(id)?)?.verify();
        let is_known = lock(&self.news).corrupt.contains(&id);
        is_known || matches!(verify(), Err(Error::Corrupt(_)))
    }

    /// The replica has been written or deleted.
    fn renewed(&self, id: BlockId) {
        self.tell(|news| {
            news.corrupt.remove(&id);
            news.touched.insert(id);
        });
    }

    /// Waits until the name node knows of a new replica, so that it can be read at once.
    fn announce(&self, id: BlockId) {
        let mut beat = 0;
        self.tell(|news| {
            news.corrupt.remove(&id);
            news.touched.insert(id);
            beat = news.beats_begun + 1;
        });
        drop(self.wait(self.settings().node_timeout, |news| news.beats_ended < beat));
    }

    fn settings(&self) -> Settings {
        lock(&self.settings).clone()
    }

    fn tell(&self, change: impl FnOnce(&mut News)) {
        change(&mut lock(&self.news));
        self.changed.notify_all();
    }

    fn wait(&self, at_most: Duration, waiting: impl Fn(&News) -> bool) -> MutexGuard<'_, News> {
        let news = lock(&self.news);
        let waited = self.changed.wait_timeout_while(news, at_most, |n| !n.stopped && waiting(n));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// False if the node has been stopped.
    fn pause(&self, span: Duration) -> bool {
        !self.wait(span, |_| true).stopped
    }
}

async fn report_to_each_new_leader(node: Weak<DataNode>, masters: Masters) {
    let mut term = 0;
    loop {
        masters.superseded(term).await;
        term = masters.term();
        node.upgrade().inspect(|node| node.tell(|news| news.report_all = true));
    }
}

/// Holds a transfer to a number of bytes a second.
struct Pace {
    bytes_per_second: u64,
    due: Instant,
}

impl Pace {
    fn new(bytes_per_second: u64) -> Pace {
        Pace { bytes_per_second: bytes_per_second.max(1), due: Instant::now() }
    }

    /// How long to wait once `bytes` more have been read.
    fn after(&mut self, bytes: usize) -> Duration {
        self.due += Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        self.due.saturating_duration_since(Instant::now())
    }
}
