//! The name node for one term. One thread logs commands, as many as are waiting in each entry, and
//! only then answers them. Any other answer is given only once it is shown that the term still runs.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use crate::access::{Act, Signer};
use crate::consensus::{Consensus, Mandate, Proof};
use crate::error::{Error, Result};
use crate::ids::ClusterId;
use crate::names::{Block, Command, Entry, User};
use crate::net::{Frame, block_on, lock, reply};
use crate::protocol::{Heartbeat, Orders, Request, Welcome};
use crate::replicas::ReplicaMap;
use crate::settings::Settings;

/// Bounds how long one entry keeps the commands behind it waiting.
const MAX_BATCH: usize = 4096;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// By then the others have elected another leader, if they can.
const GIVE_UP_AFTER: Duration = Duration::from_secs(2);
/// A write to the log that fails ends the master, so changes are refused before the disk is full.
const MIN_FREE_BYTES: u64 = 8 << 20;

pub(crate) struct Reign {
    pub mandate: Mandate,
    pub consensus: Arc<Consensus>,
    pub welcome: Welcome,
    signer: Signer,
    map: Mutex<ReplicaMap>,
    began: Instant,
    /// `None` wakes the committer.
    queue: mpsc::Sender<Option<Waiting>>,
    /// Why it has ended.
    ended: watch::Sender<Option<Error>>,
}

type Waiting = (Entry, oneshot::Sender<Result<()>>);
pub(super) type Queue = mpsc::Receiver<Option<Waiting>>;

impl Reign {
    /// Every lease starts afresh, and readers have as long to renew their pins.
    pub(super) fn begin(
        consensus: Arc<Consensus>,
        mandate: Mandate,
        settings: Settings,
        worker_token: &str,
    ) -> Result<(Reign, Queue)> {
        let names = &consensus.names;
        let mut map = ReplicaMap::new(settings.clone(), mandate.term, names.applied()?, rand::random());
        names.recall(|effect| map.note(Duration::ZERO, effect))?;
        let welcome = Welcome { cluster: names.cluster()?, settings, worker_token: Some(worker_token.into()) };
        let ((queue, waiting), signer, map) = (mpsc::channel(), Signer::new(worker_token), Mutex::new(map));
        let (began, ended) = (Instant::now(), watch::Sender::new(None));
        Ok((Reign { mandate, consensus, welcome, signer, map, began, queue, ended }, waiting))
    }

    pub fn end(&self, reason: Error) {
        self.ended.send_modify(|ended| _ = ended.get_or_insert(reason));
        self.queue.send(None).ok();
    }

    pub async fn ended(&self) -> Error {
        let mut ended = self.ended.subscribe();
        ended.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone()).unwrap_or(Error::NotLeader)
    }

    /// Drops `work` when the term ends, and does not start it afterwards.
    pub async fn within<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            reason = self.ended() => Err(reason),
            outcome = work => outcome,
        }
    }

    /// Tries until `attempt` succeeds or the term ends.
    async fn insist<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        loop {
            match self.within(attempt()).await {
                Err(Error::Unavailable(_)) => sleep(RETRY_PAUSE).await,
                outcome => return outcome.inspect_err(|reason| self.end(reason.clone())),
            }
        }
    }

    pub async fn confirm(&self, proof: Proof) -> Result<()> {
        self.insist(|| self.consensus.confirm(self.mandate, proof)).await
    }

    /// Ends the term when this master is deposed or cut off.
    pub(super) async fn guard(&self) {
        let (mut confirmed, mut failures) = (Instant::now(), 0);
        // One failure may only mean that this process was paused.
        while failures < 2 || confirmed.elapsed() < GIVE_UP_AFTER {
            match self.within(self.consensus.confirm(self.mandate, Proof::Lease)).await {
                Ok(()) => (confirmed, failures) = (Instant::now(), 0),
                Err(Error::Unavailable(_)) => failures += 1,
                Err(reason) => return self.end(reason),
            }
            sleep(CHECK_INTERVAL).await;
        }
        self.end(Error::NoMajority { masters: self.consensus.voters() });
    }

    /// Returns when the term has ended.
    pub(super) fn commit(&self, queue: &Queue) {
        let mut next_tick = Instant::now();
        loop {
            let first = match queue.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let batch = first.into_iter().chain(queue.try_iter().take(MAX_BATCH));
            let Some((mut entries, callers)): Option<(Vec<_>, Vec<_>)> = batch.collect() else {
                return;
            };
            if Instant::now() >= next_tick {
                let due = self.with_map(|map, now| map.tick(now));
                entries.extend(due.into_iter().map(|command| Entry::now(User::admin(), None, command)));
                next_tick = Instant::now() + self.welcome.settings.heartbeat / 2;
            }
            if !entries.is_empty() {
                let outcomes = self.log(&entries).unwrap_or_else(|error| vec![Err(error); callers.len()]);
                callers.into_iter().zip(outcomes).for_each(|(caller, outcome)| drop(caller.send(outcome)));
            }
        }
    }

    fn log(&self, entries: &[Entry]) -> Result<Vec<Result<()>>> {
        let dir = &self.consensus.dir;
        let space = rustix::fs::statvfs(dir).map_err(|error| Error::at(dir)(error.into()))?;
        if let free @ ..MIN_FREE_BYTES = space.f_bavail * space.f_frsize {
            let (path, place) = ("this change".into(), "the disk that holds the store's names".into());
            return Err(Error::DiskFull { path, place, needed: MIN_FREE_BYTES, free });
        }
        let applied = block_on(self.insist(|| self.consensus.commit(self.mandate, entries)))?;
        self.with_map(|map, now| map.advance(now, applied.index, applied.effects));
        Ok(applied.outcomes)
    }

    pub fn with_map<T>(&self, work: impl FnOnce(&mut ReplicaMap, Duration) -> T) -> T {
        work(&mut lock(&self.map), self.began.elapsed())
    }

    pub async fn run(&self, entry: Entry) -> Result<()> {
        self.within(async {
            let (caller, outcome) = oneshot::channel();
            self.queue.send(Some((entry, caller))).ok();
            outcome.await.unwrap_or(Err(Error::NotLeader))
        })
        .await
    }

    /// Blocks.
    pub fn answer(&self, caller: &User, request: Request) -> Result<Frame> {
        block_on(self.confirm(Proof::Lease))?;
        let is_insider = caller.is_admin || caller.is_worker();
        Ok(match request {
            Request::Watch(_) => unreachable!("any master answers this"),
            Request::Hello => {
                let worker_token = self.welcome.worker_token.clone().filter(|_| is_insider);
                reply(Ok(Welcome { worker_token, ..self.welcome.clone() }))
            }
            Request::Run(id, other, command) => {
                reply(block_on(self.run(Entry::now(acting(caller, other), Some(id), command))))
            }
            Request::Query(other, query) => {
                let answer = self.consensus.names.query(&acting(caller, other), &query)?;
                let blocks = answer.blocks().take_while(|_| !is_insider);
                let permits: Vec<_> = blocks.map(|id| (id, self.signer.sign(Act::Read(id)))).collect();
                reply(Ok((answer, permits)))
            }
            Request::Pin(id) => reply(Ok(self.with_map(|map, now| map.pin(now, id)))),
            Request::Unpin(id) => {
                self.with_map(|map, _| map.unpin(id));
                reply(Ok(()))
            }
            Request::Renew { leases, pins } => {
                self.with_map(|map, now| map.renew(now, &leases, &pins));
                reply(Ok(()))
            }
            Request::Place(id, wanted) => {
                let pipeline =
                    self.with_map(|map, now| map.may_write(caller, id.lease).and_then(|()| map.place(now, &wanted)))?;
                let permit = self.signer.sign(Act::Write(Block { id, len: wanted.len }, &pipeline));
                reply(Ok((pipeline, permit)))
            }
            Request::Locate(blocks) => reply(
                self.with_map(|map, now| blocks.into_iter().map(|id| map.locate(now, id)).collect::<Result<Vec<_>>>()),
            ),
            Request::Nodes => reply(Ok(self.with_map(|map, _| map.nodes()))),
            Request::Census => reply(Ok(self.with_map(|map, _| map.census()))),
            Request::Heartbeat(beat) => reply(self.hear(caller, &beat)),
            Request::Masters => reply(Ok(self.consensus.masters())),
            Request::AddMaster(url) => {
                reply(caller.check_admin().and_then(|()| block_on(self.within(self.consensus.add(&url)))))
            }
            Request::RemoveMaster(name) => {
                caller.check_admin()?;
                block_on(self.within(self.consensus.remove(&name)))?;
                if !self.consensus.has_vote() {
                    self.end(Error::NotLeader);
                }
                reply(Ok(()))
            }
        })
    }

    fn hear(&self, caller: &User, beat: &Heartbeat) -> Result<Orders> {
        if !caller.is_worker() {
            return Err(Error::Denied("a worker needs the masters' worker_token".into()));
        }
        check_cluster(beat.cluster, self.welcome.cluster)?;
        if !self.with_map(|map, _| map.knows(beat)) {
            let (node, url, rack) = (beat.address.node, beat.address.url.clone(), beat.rack.clone());
            block_on(self.run(Entry::now(User::admin(), None, Command::RecordNode { node, url, rack })))?;
        }
        let orders = self.with_map(|map, now| map.heartbeat(now, beat));
        // To a deposed leader, all that has been written since looks like garbage.
        if !orders.delete.is_empty() {
            block_on(self.confirm(Proof::RoundTrip))?;
        }
        Ok(orders)
    }
}

/// Only an administrator may act for another.
pub(super) fn acting(caller: &User, other: Option<User>) -> User {
    other.filter(|_| caller.is_admin).unwrap_or_else(|| caller.clone())
}

pub(crate) fn check_cluster(of_node: ClusterId, of_master: ClusterId) -> Result<()> {
    if of_node == of_master {
        return Ok(());
    }
    Err(Error::Incompatible(format!(
        "this data node belongs to cluster {of_node} and the master to {of_master}; nothing was \
         changed\nhint: point it at its own master, or give it an empty directory"
    )))
}
