//! Brings each block to its number of replicas, empties draining nodes and evens out disks.
//! A replica of a listed block is deleted only while enough others are sound and on live nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use super::{Member, Presence, ReplicaMap, Tracked};
use crate::ids::{BlockId, NodeId};
use crate::names::Block;
use crate::protocol::{Address, Census};

/// Bounds the time that one heartbeat takes, on either side.
const BLOCKS_PER_HEARTBEAT: usize = 1024;
/// How soon a block that found no room is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Repairs {
    /// Blocks that need a copy: those with one sound replica, then the others.
    queues: [BTreeSet<BlockId>; 2],
    under_way: BTreeMap<BlockId, Transfer>,
    review_all_at: Option<Duration>,
    /// The nodes that a block can be expected on, and the racks that take blocks.
    nodes: usize,
    racks: usize,
    /// Where the search for a block to move goes on.
    cursor: Option<BlockId>,
}

struct Transfer {
    from: NodeId,
    to: NodeId,
    len: u64,
    /// Whether the source is to give its replica up.
    is_move: bool,
}

impl Repairs {
    fn dequeue(&mut self, id: BlockId) {
        self.queues.iter_mut().for_each(|queue| _ = queue.remove(&id));
    }

    pub fn forget(&mut self, node: NodeId) {
        self.under_way.retain(|_, transfer| transfer.from != node);
        self.review_all_at = Some(Duration::ZERO);
    }
}

impl ReplicaMap {
    pub(super) fn recount_nodes(&mut self) {
        let members = || self.nodes.values().filter(|member| !member.record.draining);
        self.repairs.nodes = members().filter(|member| member.presence != Presence::Lost).count();
        let racks = members().filter(|member| member.takes_blocks()).map(|m| &m.record.rack);
        self.repairs.racks = racks.collect::<BTreeSet<_>>().len();
        self.repairs.review_all_at = Some(Duration::ZERO);
    }

    pub(super) fn review_all_if_due(&mut self, now: Duration) {
        if !self.safe_mode && self.repairs.review_all_at.take_if(|at| *at <= now).is_some() {
            let all: Vec<BlockId> = self.blocks.keys().copied().collect();
            all.into_iter().for_each(|id| self.review(id));
        }
    }

    /// Decides what a block needs, after any change to it.
    pub(super) fn review(&mut self, id: BlockId) {
        self.review_shedding(id, None);
    }

    fn review_shedding(&mut self, id: BlockId, first_to_go: Option<NodeId>) {
        if self.safe_mode || self.repairs.under_way.contains_key(&id) {
            return;
        }
        self.repairs.dequeue(id);
        let Some(tracked) = self.blocks.get(&id) else { return };
        let replication = match tracked.replication {
            None if tracked.replicas.is_empty() => return drop(self.blocks.remove(&id)),
            None if !self.leases.contains_key(&id.lease) && !self.keeps_strays => return self.keep_only(id, &[]),
            None | Some(0) => return,
            Some(replication) => usize::from(replication),
        };
        let mut holders = self.holders(tracked);
        let in_one_rack = replication > 1 && self.repairs.racks > 1 && self.rack_count(&holders) == 1;
        if holders.len() < self.needed(replication) || in_one_rack {
            match tracked.replicas.iter().filter(|replica| replica.is_sound()).count() {
                0 => {}
                sound => _ = self.repairs.queues[usize::from(sound > 1)].insert(id),
            }
        }
        if self.is_secure(tracked) {
            while holders.len() > replication {
                holders.remove(self.least_useful(&holders, first_to_go));
            }
            self.keep_only(id, &holders);
        }
    }

    /// Looks at every block.
    pub fn census(&self) -> Census {
        let (mut census, mut strays) = (Census { safe_mode: self.safe_mode, ..Census::default() }, 0);
        for (id, tracked) in &self.blocks {
            let Some(replication @ 1..) = tracked.replication else {
                let is_stray = tracked.replication.is_none() && !self.leases.contains_key(&id.lease);
                strays += u64::from(is_stray && !tracked.replicas.is_empty());
                continue;
            };
            let is_live = |replica: &&super::Replica| self.nodes[&replica.node].presence == Presence::Live;
            let sound = tracked.replicas.iter().filter(is_live).filter(|replica| replica.is_sound()).count();
            census.blocks += 1;
            census.missing += u64::from(sound == 0);
            census.under_replicated += u64::from((1..self.needed(replication.into())).contains(&sound));
            census.corrupt += u64::from(tracked.replicas.iter().any(|replica| replica.corrupt));
        }
        Census { strays: self.keeps_strays.then_some(strays), ..census }
    }

    /// The nodes whose replicas count.
    fn holders(&self, tracked: &Tracked) -> Vec<NodeId> {
        let sound = tracked.replicas.iter().filter(|replica| replica.is_sound());
        sound.map(|replica| replica.node).filter(|node| !self.nodes[node].record.draining).collect()
    }

    fn needed(&self, replication: usize) -> usize {
        replication.min(self.repairs.nodes).max(1)
    }

    /// Whether the block can do without the replicas that do not count.
    fn is_secure(&self, tracked: &Tracked) -> bool {
        let Some(replication @ 1..) = tracked.replication else { return true };
        let holders = self.holders(tracked);
        // However few nodes are to stay, one replica is not enough: it may be corrupt, and nobody know yet.
        holders.len() >= self.needed(replication.into()).max(replication.min(2).into())
            && holders.iter().all(|node| self.nodes[node].presence == Presence::Live)
    }

    fn least_useful(&self, holders: &[NodeId], first_to_go: Option<NodeId>) -> usize {
        let rank = |index: &usize| {
            let mut others = holders.to_vec();
            let node = others.remove(*index);
            let racks_left = self.rack_count(&others).min(2);
            (racks_left, Some(node) == first_to_go, self.nodes[&node].fullness(0).to_bits())
        };
        (0..holders.len()).max_by_key(rank).unwrap_or(0)
    }

    fn keep_only(&mut self, id: BlockId, keepers: &[NodeId]) {
        for replica in self.blocks.get_mut(&id).into_iter().flat_map(|t| &mut t.replicas) {
            if !replica.doomed && !keepers.contains(&replica.node) {
                replica.doomed = true;
                self.nodes.get_mut(&replica.node).expect("nodes stay").deletions.push(id);
            }
        }
    }

    /// Each is checked again, as other replicas may have been lost since it was decided.
    pub(super) fn deletions(&mut self, node: NodeId) -> Vec<BlockId> {
        let waiting = &mut self.nodes.get_mut(&node).expect("nodes stay").deletions;
        let mut due = waiting.split_off(waiting.len().saturating_sub(BLOCKS_PER_HEARTBEAT));
        due.retain(|id| {
            let is_secure = self.blocks.get(id).is_some_and(|tracked| self.is_secure(tracked));
            let mut replicas = self.blocks.get_mut(id).into_iter().flat_map(|t| &mut t.replicas);
            let Some(replica) = replicas.find(|r| r.node == node && r.doomed) else { return false };
            if !is_secure {
                replica.doomed = false;
                self.review(*id);
            }
            is_secure
        });
        due
    }

    pub(super) fn end_copy(&mut self, id: BlockId, from: NodeId) {
        if self.repairs.under_way.get(&id).is_some_and(|transfer| transfer.from == from) {
            let moved = self.repairs.under_way.remove(&id).is_some_and(|transfer| transfer.is_move);
            self.review_shedding(id, moved.then_some(from));
        }
    }

    /// The copies that `from` should start now.
    pub(super) fn copies(&mut self, from: NodeId) -> Vec<(Block, Address)> {
        let mut orders = Vec::new();
        if self.safe_mode || self.awaits_nodes() {
            return orders;
        }
        let busy = self.repairs.under_way.values().filter(|transfer| transfer.from == from).count();
        for _ in busy..self.settings.repair_streams {
            let Some((id, transfer)) = self.next_repair(from).or_else(|| self.next_move(from)) else {
                break;
            };
            orders.push((Block { id, len: transfer.len }, self.nodes[&transfer.to].address()));
            self.repairs.under_way.insert(id, transfer);
        }
        orders
    }

    fn next_repair(&mut self, from: NodeId) -> Option<(BlockId, Transfer)> {
        loop {
            let mut waiting = self.repairs.queues.iter().flatten().take(BLOCKS_PER_HEARTBEAT);
            let id = *waiting.find(|id| self.blocks[id].is_sound_on(from))?;
            self.repairs.dequeue(id);
            let tracked = &self.blocks[&id];
            let (holders, len) = (self.holders(tracked), tracked.len);
            let has_enough = holders.len() >= self.needed(tracked.replication.unwrap_or(0).into());
            // A corrupt replica may be written over, but one about to be deleted may not.
            let doomed = tracked.replicas.iter().filter(|replica| replica.doomed);
            let barred: Vec<NodeId> = doomed.map(|replica| replica.node).collect();
            let to = self.choose(&holders, &barred, len, None);
            match to.filter(|to| !has_enough || self.rack_count(&[holders[0], *to]) > 1) {
                Some(to) => return Some((id, Transfer { from, to, len, is_move: false })),
                None => {
                    let retry = self.nodes[&from].heard + RETRY_INTERVAL;
                    self.repairs.review_all_at.get_or_insert(retry);
                }
            }
        }
    }

    /// A block for the emptiest node, if that is well below the mean and `from` is above it.
    fn next_move(&mut self, from: NodeId) -> Option<(BlockId, Transfer)> {
        if !self.repairs.queues.iter().all(BTreeSet::is_empty) {
            return None;
        }
        let fullness = |member: &Member, more: i64| {
            let moving = self.repairs.under_way.values().map(|transfer| match member.record.id {
                id if id == transfer.to => transfer.len as i64,
                id if id == transfer.from && transfer.is_move => -(transfer.len as i64),
                _ => 0,
            });
            member.fullness(moving.sum::<i64>() + more)
        };
        let members = || self.nodes.values().filter(|member| member.takes_blocks());
        let (used, room) = members().fold((0, 0), |(u, r), m| (u + m.bytes, r + m.bytes + m.free));
        let mean = used as f64 / room.max(1) as f64;
        let source = &self.nodes[&from];
        if !source.takes_blocks() || fullness(source, 0) <= mean {
            return None;
        }
        let target = members().min_by(|a, b| fullness(a, 0).total_cmp(&fullness(b, 0)))?;
        if fullness(target, 0) >= mean * (1.0 - self.settings.balance_threshold) {
            return None;
        }
        let to = target.record.id;
        let can_move = |id: &BlockId, tracked: &Tracked| {
            let (before, len) = (self.holders(tracked), tracked.len as i64);
            let after: Vec<NodeId> = before.iter().map(|n| if *n == from { to } else { *n }).collect();
            tracked.replication > Some(0)
                && before.contains(&from)
                && tracked.replicas.iter().all(|replica| replica.node != to && !replica.doomed)
                && !self.repairs.under_way.contains_key(id)
                && self.is_secure(tracked)
                && self.rack_count(&after) >= self.rack_count(&before).min(2)
                && target.free >= tracked.len
                && fullness(target, len) <= fullness(source, -len)
        };
        let start = self.repairs.cursor.map_or(Bound::Unbounded, Bound::Excluded);
        let around = self.blocks.range((start, Bound::Unbounded)).chain(&self.blocks);
        let (mut last, mut found) = (None, None);
        for (id, tracked) in around.take(BLOCKS_PER_HEARTBEAT) {
            last = Some(*id);
            if can_move(id, tracked) {
                found = Some((*id, Transfer { from, to, len: tracked.len, is_move: true }));
                break;
            }
        }
        self.repairs.cursor = last;
        found
    }
}

impl Tracked {
    fn is_sound_on(&self, node: NodeId) -> bool {
        self.replicas.iter().any(|replica| replica.node == node && replica.is_sound())
    }
}
