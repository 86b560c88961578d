//! The name node's soft state: which data node has which block, and who holds leases and pins.
//! Reads no clock and does no I/O, so any history can be replayed from its events. `now` is the
//! time since the map was made.

mod placement;
mod repair;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::error::{Error, Result};
use crate::ids::{BlockId, LeaseId, LogIndex, NodeId, PinId};
use crate::names::{Command, Effect, NodeRecord, User};
use crate::protocol::{Address, Heartbeat, NodeStatus, Orders, ReplicaState};
use crate::settings::Settings;

pub struct ReplicaMap {
    settings: Settings,
    /// Each leader makes a map of its own.
    term: u64,
    random: StdRng,
    nodes: BTreeMap<NodeId, Member>,
    blocks: BTreeMap<BlockId, Tracked>,
    /// Each with its owner and the time that it runs out.
    leases: BTreeMap<LeaseId, (String, Duration)>,
    pins: BTreeMap<PinId, (LogIndex, Duration)>,
    applied: LogIndex,
    /// The commands whose removed blocks are still kept for readers.
    retirements: BTreeSet<LogIndex>,
    /// Readers of the previous name node have until then to renew their pins.
    purge_from: Duration,
    /// Nothing is deleted or copied until nearly every block has been reported.
    safe_mode: bool,
    /// After a restore, a block that no file lists may be the only trace of a later one.
    keeps_strays: bool,
    /// The log has never opened these leases. A block of one shows that the log is an old copy.
    unopened: Range<LeaseId>,
    has_found_gap: bool,
    repairs: repair::Repairs,
}

struct Member {
    record: NodeRecord,
    presence: Presence,
    heard: Duration,
    sequence: u64,
    free: u64,
    transfers: usize,
    blocks: u64,
    bytes: u64,
    deletions: Vec<BlockId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Presence {
    /// Known from the log, and not heard from since the name node started.
    Awaited,
    Live,
    /// Gets no work, but may be back before its replicas are worth making again.
    Silent,
    Lost,
}

#[derive(Default)]
struct Tracked {
    /// 0 until a file lists the block.
    len: u64,
    /// `None` while no file lists it, and 0 while it is kept only for readers.
    replication: Option<u8>,
    replicas: Vec<Replica>,
}

#[derive(Clone, Copy)]
struct Replica {
    node: NodeId,
    corrupt: bool,
    /// Its node is to delete it.
    doomed: bool,
}

impl Replica {
    fn is_sound(&self) -> bool {
        !self.corrupt && !self.doomed
    }
}

impl Member {
    fn address(&self) -> Address {
        Address { node: self.record.id, url: self.record.url.clone() }
    }

    fn takes_blocks(&self) -> bool {
        self.presence == Presence::Live && !self.record.draining
    }
}

impl ReplicaMap {
    /// An empty map for a log that has reached `applied`. Recall the log's effects into it.
    pub fn new(settings: Settings, term: u64, applied: LogIndex, seed: u64) -> ReplicaMap {
        let is_new_store = applied <= LogIndex(1);
        ReplicaMap {
            purge_from: if is_new_store { Duration::ZERO } else { settings.lease },
            settings,
            term,
            random: StdRng::seed_from_u64(seed),
            nodes: BTreeMap::new(),
            blocks: BTreeMap::new(),
            leases: BTreeMap::new(),
            pins: BTreeMap::new(),
            applied,
            retirements: BTreeSet::new(),
            safe_mode: true,
            keeps_strays: false,
            unopened: Range::default(),
            has_found_gap: false,
            repairs: repair::Repairs::default(),
        }
    }

    /// Follows the log up to `index`.
    pub fn advance(&mut self, now: Duration, index: LogIndex, effects: Vec<Effect>) {
        self.applied = index;
        effects.into_iter().for_each(|effect| self.note(now, effect));
    }

    pub fn note(&mut self, now: Duration, effect: Effect) {
        match effect {
            Effect::Keep(record) => {
                let tracked = self.blocks.entry(record.block.id).or_default();
                for replica in &tracked.replicas {
                    let member = self.nodes.get_mut(&replica.node).expect("nodes stay");
                    member.bytes = member.bytes + record.block.len - tracked.len;
                }
                (tracked.len, tracked.replication) = (record.block.len, Some(record.replication));
                self.review(record.block.id);
            }
            Effect::Retired(at) => drop(self.retirements.insert(at)),
            Effect::Purged { through, blocks } => {
                self.retirements.retain(|at| *at > through);
                for id in blocks {
                    self.blocks.entry(id).or_default().replication = None;
                    self.review(id);
                }
            }
            Effect::LatestLease(id) => self.unopened = LeaseId(id.0.saturating_add(1))..LeaseId(u64::MAX),
            Effect::LeaseOpened(id, owner) => {
                if self.unopened.contains(&id) {
                    self.unopened.end = id;
                }
                self.leases.insert(id, (owner, now + self.settings.lease));
            }
            Effect::LeaseEnded(id) => {
                self.leases.remove(&id);
                let written = self.blocks.range(BlockId::all_of(id));
                let unlisted = written.filter(|(_, tracked)| tracked.replication.is_none());
                let garbage: Vec<BlockId> = unlisted.map(|(id, _)| *id).collect();
                garbage.into_iter().for_each(|id| self.review(id));
            }
            Effect::KeepStrays(keep) => {
                (self.keeps_strays, self.unopened, self.has_found_gap) = (keep, Range::default(), false);
                self.recount_nodes();
            }
            Effect::Node(record) => {
                let member = self.nodes.entry(record.id).or_insert_with(|| Member {
                    record: record.clone(),
                    presence: Presence::Awaited,
                    heard: now,
                    sequence: 0,
                    free: 0,
                    transfers: 0,
                    blocks: 0,
                    bytes: 0,
                    deletions: Vec::new(),
                });
                member.record = record;
                self.recount_nodes();
            }
        }
    }

    /// Lets time pass. Returns the commands that are due.
    pub fn tick(&mut self, now: Duration) -> Vec<Command> {
        let Settings { node_timeout, repair_delay, .. } = self.settings;
        let ids: Vec<NodeId> = self.nodes.keys().copied().collect();
        for id in ids {
            let Member { presence, heard, .. } = self.nodes[&id];
            let quiet = now.saturating_sub(heard);
            if presence != Presence::Lost && quiet > node_timeout + repair_delay {
                self.forget_replicas(id);
                self.set_presence(id, Presence::Lost);
                if self.safe_mode {
                    tracing::warn!(
                        "repair waits for missing blocks: bring their nodes back, or remove the files that `mapfold fs fsck /` lists"
                    );
                }
            } else if presence == Presence::Live && quiet > node_timeout {
                self.set_presence(id, Presence::Silent);
            }
        }
        self.safe_mode = self.safe_mode && !self.is_mostly_reported();
        self.review_all_if_due(now);

        self.pins.retain(|_, (_, until)| *until >= now);
        let expired = self.leases.iter().filter(|(_, (_, until))| *until < now);
        let mut due: Vec<Command> = expired.map(|(id, _)| Command::Abandon { lease: *id }).collect();
        due.extend(self.has_found_gap.then_some(Command::KeepStrays(true)));
        let through = self.pins.values().map(|(index, _)| *index).fold(self.applied, Ord::min);
        if now >= self.purge_from && self.retirements.first().is_some_and(|at| *at <= through) {
            due.push(Command::Purge { through });
        }
        due
    }

    /// Whether the log has this node as the heartbeat describes it.
    pub fn knows(&self, beat: &Heartbeat) -> bool {
        let known = self.nodes.get(&beat.address.node).map(|member| &member.record);
        known.is_some_and(|record| record.url == beat.address.url && record.rack == beat.rack)
    }

    pub fn heartbeat(&mut self, now: Duration, beat: &Heartbeat) -> Orders {
        let id = beat.address.node;
        // The orders given in answer to a repeated or overtaken heartbeat would reach nobody.
        let is_next = |member: &&mut Member| match member.presence {
            Presence::Live | Presence::Silent if beat.is_full => {
                member.sequence.wrapping_sub(beat.sequence) > u32::MAX.into()
            }
            Presence::Live | Presence::Silent => member.sequence.wrapping_add(1) == beat.sequence,
            Presence::Awaited | Presence::Lost => beat.is_full,
        };
        let Some(member) = self.nodes.get_mut(&id).filter(is_next) else {
            return Orders { term: self.term, report_all: true, ..Orders::default() };
        };
        (member.heard, member.sequence) = (now, beat.sequence);
        (member.free, member.transfers) = (beat.free, beat.transfers);
        if beat.is_full {
            self.forget_replicas(id);
        }
        self.set_presence(id, Presence::Live);
        if !self.keeps_strays && beat.replicas.iter().any(|(block, _)| self.unopened.contains(&block.lease)) {
            tracing::warn!(
                "{} has blocks that are newer than these names, which must be an old copy; no unlisted block is deleted until `mapfold cluster accept-restore`",
                beat.address.url
            );
            (self.keeps_strays, self.has_found_gap) = (true, true);
        }
        for (block, state) in &beat.replicas {
            self.set_replica(*block, id, *state);
            self.review(*block);
        }
        beat.copied.iter().for_each(|block| self.end_copy(*block, id));
        Orders { term: self.term, report_all: false, delete: self.deletions(id), copy: self.copies(id) }
    }

    /// Where a block can be read, best first. A corrupt replica may still have the wanted part.
    pub fn locate(&mut self, now: Duration, id: BlockId) -> Result<Vec<Address>> {
        let mut replicas = self.blocks.get(&id).map(|t| t.replicas.clone()).unwrap_or_default();
        if replicas.is_empty() && self.is_starting(now) {
            return Err(starting());
        }
        replicas.shuffle(&mut self.random);
        replicas.sort_by_key(|r| (self.nodes[&r.node].presence != Presence::Live, !r.is_sound()));
        Ok(replicas.iter().map(|replica| self.nodes[&replica.node].address()).collect())
    }

    pub fn nodes(&self) -> Vec<NodeStatus> {
        let status = |member: &Member| NodeStatus {
            address: member.address(),
            rack: member.record.rack.clone(),
            is_live: member.presence == Presence::Live,
            draining: member.record.draining,
            blocks: member.blocks,
            bytes: member.bytes,
            free: member.free,
        };
        self.nodes.values().map(status).collect()
    }

    /// Keeps every block that a query made from now on can see.
    pub fn pin(&mut self, now: Duration, id: PinId) -> LogIndex {
        self.pins.entry(id).or_insert((self.applied, now + self.settings.lease)).0
    }

    pub fn unpin(&mut self, id: PinId) {
        self.pins.remove(&id);
    }

    pub fn renew(&mut self, now: Duration, leases: &[LeaseId], pins: &[(PinId, LogIndex)]) {
        let until = now + self.settings.lease;
        for id in leases {
            self.leases.entry(*id).and_modify(|lease| lease.1 = until);
        }
        self.pins.extend(pins.iter().map(|(id, index)| (*id, (*index, until))));
    }

    pub fn may_write(&self, user: &User, lease: LeaseId) -> Result<()> {
        match self.leases.get(&lease) {
            Some((owner, _)) if user.is_admin || user.is_worker() || *owner == user.name => Ok(()),
            Some((owner, _)) => Err(Error::Denied(format!("the write belongs to {owner}"))),
            None => Err(Error::LeaseLost),
        }
    }

    /// Whether nodes that were there before the name node started may be about to report.
    fn is_starting(&self, now: Duration) -> bool {
        now < self.settings.node_timeout && self.awaits_nodes()
    }

    fn awaits_nodes(&self) -> bool {
        self.nodes.values().any(|m| m.presence == Presence::Awaited && !m.record.draining)
    }

    fn is_mostly_reported(&self) -> bool {
        let (mut listed, mut reported) = (0u64, 0u64);
        for tracked in self.blocks.values().filter(|tracked| tracked.replication > Some(0)) {
            listed += 1;
            reported += u64::from(!tracked.replicas.is_empty());
        }
        reported as f64 >= listed as f64 * self.settings.safe_fraction
    }

    fn set_presence(&mut self, id: NodeId, presence: Presence) {
        let member = self.nodes.get_mut(&id).expect("nodes stay");
        if std::mem::replace(&mut member.presence, presence) != presence {
            tracing::info!("data node {} is {presence:?}", member.record.url);
            self.recount_nodes();
        }
    }

    fn set_replica(&mut self, block: BlockId, node: NodeId, state: ReplicaState) {
        let tracked = self.blocks.entry(block).or_default();
        let member = self.nodes.get_mut(&node).expect("nodes stay");
        if let Some(index) = tracked.replicas.iter().position(|replica| replica.node == node) {
            tracked.replicas.remove(index);
            member.blocks -= 1;
            member.bytes -= tracked.len;
        }
        if state != ReplicaState::Gone {
            let corrupt = state == ReplicaState::Corrupt;
            tracked.replicas.push(Replica { node, corrupt, doomed: false });
            member.blocks += 1;
            member.bytes += tracked.len;
        }
    }

    fn forget_replicas(&mut self, node: NodeId) {
        let member = self.nodes.get_mut(&node).expect("nodes stay");
        if member.blocks > 0 {
            for tracked in self.blocks.values_mut() {
                tracked.replicas.retain(|replica| replica.node != node);
            }
        }
        (member.blocks, member.bytes) = (0, 0);
        member.deletions.clear();
        self.repairs.forget(node);
    }
}

fn starting() -> Error {
    Error::Unavailable("the master has just started and is waiting for its data nodes".into())
}
