//! The name node, its data nodes and their clients. Heartbeats and their answers can be lost, late
//! or repeated, and a leader's orders can outlast it. A disk is damaged only while each of its blocks has three sound replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mapfold_storage::names::{Answer, Block, Command, Entry, FileData, Names, Output, Query, Quota, User};
use mapfold_storage::protocol::{Address, Heartbeat, Orders, Placement, ReplicaState};
use mapfold_storage::replicas::ReplicaMap;
use mapfold_storage::{BlockId, ClusterId, Error, LeaseId, LogIndex, NodeId, PinId, Settings, StorePath};
use mapfold_tracker::{JobId, WorkerId};
use rand::RngExt;
use rand::seq::IteratorRandom;

use crate::world::World;

const LEN: u64 = 1000;
const REPLICAS: usize = 3;
const QUOTA: u64 = 12 * LEN * REPLICAS as u64;

pub struct Blocks {
    names: Names,
    map: ReplicaMap,
    term: u64,
    started: Duration,
    nodes: Vec<DataNode>,
    /// The acknowledged files.
    files: BTreeMap<StorePath, Vec<BlockId>>,
    /// Each job's pin, and the blocks that it keeps.
    pins: BTreeMap<JobId, (LogIndex, Vec<BlockId>)>,
    leases: u64,
}

#[derive(Default)]
struct DataNode {
    disk: BTreeMap<BlockId, ReplicaState>,
    touched: BTreeSet<BlockId>,
    copied: Vec<BlockId>,
    sequence: u64,
    is_in_step: bool,
    /// The latest that it has heard of.
    term: u64,
}

fn settings() -> Settings {
    Settings { repair_delay: Duration::from_secs(5), lease: Duration::from_secs(15), ..Settings::default() }
}

impl Blocks {
    pub fn new(nodes: usize, seed: u64) -> Blocks {
        Blocks {
            names: Names::in_memory().unwrap(),
            map: ReplicaMap::new(settings(), 0, LogIndex(0), seed),
            term: 0,
            started: Duration::ZERO,
            nodes: (0..nodes).map(|_| DataNode::default()).collect(),
            files: BTreeMap::new(),
            pins: BTreeMap::new(),
            leases: 0,
        }
    }

    fn sound_on(&self, block: BlockId) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(move |index| self.nodes[*index].disk.get(&block) == Some(&ReplicaState::Sound))
    }

    fn is_needed(&self, block: BlockId) -> bool {
        self.files.values().chain(self.pins.values().map(|(_, kept)| kept)).any(|blocks| blocks.contains(&block))
    }
}

impl World {
    pub fn start_blocks(&mut self) {
        self.log(Command::Found { cluster: ClusterId(0) }).unwrap();
        self.log(Command::SetQuota { path: StorePath::root(), quota: Quota { names: None, space: Some(QUOTA) } })
            .unwrap();
        for index in 0..self.machines.len() {
            let rack = self.machines[index].rack.to_string();
            self.log(Command::RecordNode { node: NodeId(index as u64), url: String::new(), rack }).unwrap();
            self.within(500, move |world| world.beat(index));
        }
        self.tick();
        self.repeat_in_storm(6000, World::write);
    }

    fn uptime(&self) -> Duration {
        self.now - self.blocks.started
    }

    fn log(&mut self, command: Command) -> Result<(), Error> {
        self.tell("log", &command);
        let entry = Entry { at_ms: self.now.as_millis() as u64, user: User::admin(), request: None, command };
        let (mut applied, now) = (self.blocks.names.apply(&[entry]).unwrap(), self.uptime());
        self.blocks.map.advance(now, applied.index, applied.effects);
        applied.outcomes.remove(0)
    }

    fn tick(&mut self) {
        let now = self.uptime();
        let pins: Vec<_> = self.blocks.pins.iter().map(|(job, (index, _))| (PinId(job.0), *index)).collect();
        self.blocks.map.renew(now, &[], &pins);
        self.blocks.map.tick(now).into_iter().for_each(|command| self.log(command).unwrap());
        self.after(1000, World::tick);
    }

    /// The old leader's last answers are still on their way, and each node takes a while to hear of the new one.
    pub fn restart_name_node(&mut self) {
        self.tell("name node restarts", ());
        for index in 0..self.machines.len() {
            if let Some(beat) = self.heartbeat_of(index) {
                let now = self.uptime();
                let orders = self.blocks.map.heartbeat(now, &beat);
                self.within(4000, move |world| world.follow(index, orders));
            }
        }
        let (seed, uptime, Blocks { names, map, term, started, .. }) =
            (self.random.random(), self.uptime(), &mut self.blocks);
        (*term, *started) = (*term + 1, self.now);
        let deposed = std::mem::replace(map, ReplicaMap::new(settings(), *term, names.applied().unwrap(), seed));
        names.recall(|effect| map.note(Duration::ZERO, effect)).unwrap();
        for index in 0..self.machines.len() {
            self.within(3000, move |world| {
                let node = &mut world.blocks.nodes[index];
                (node.term, node.is_in_step) = (world.blocks.term, false);
            });
        }
        let delay = self.random.random_range(3001..12_000);
        self.after(delay, move |world| world.hear_deposed(deposed, uptime));
    }

    /// It wakes from a pause and believes that it leads. All that was written meanwhile looks like garbage to it.
    fn hear_deposed(&mut self, mut deposed: ReplicaMap, its_time: Duration) {
        for index in 0..self.machines.len() {
            let node = &self.blocks.nodes[index];
            let beat = self.describe(index, node.sequence + 1, true, Vec::from_iter(node.disk.clone()));
            let orders = deposed.heartbeat(its_time, &beat);
            if orders.delete.iter().any(|block| self.blocks.is_needed(*block)) {
                self.tell("deposed leader would delete", index);
            }
            self.follow(index, orders);
        }
    }

    pub fn drain_data_node(&mut self, index: usize, draining: bool) {
        self.log(Command::SetDraining { node: NodeId(index as u64), draining }).unwrap();
    }

    pub fn crash_data_node(&mut self, index: usize) {
        self.blocks.nodes[index].is_in_step = false;
        if self.random.random_bool(0.3) && self.can_spare(index) {
            self.tell("disk lost", index);
            self.blocks.nodes[index].disk.clear();
        }
    }

    /// The node's scan finds it some time later.
    pub fn corrupt_replicas(&mut self, index: usize) {
        if self.can_spare(index) {
            self.tell("disk corrupt", index);
            self.blocks.nodes[index].disk.values_mut().for_each(|state| *state = ReplicaState::Corrupt);
            self.within(10_000, move |world| {
                let node = &mut world.blocks.nodes[index];
                node.touched.extend(node.disk.keys());
            });
        }
    }

    fn can_spare(&self, index: usize) -> bool {
        self.blocks.nodes[index].disk.keys().all(|block| self.blocks.sound_on(*block).count() >= REPLICAS)
    }

    fn describe(
        &self,
        index: usize,
        sequence: u64,
        is_full: bool,
        replicas: Vec<(BlockId, ReplicaState)>,
    ) -> Heartbeat {
        let (address, rack) =
            (Address { node: NodeId(index as u64), url: String::new() }, self.machines[index].rack.to_string());
        Heartbeat {
            cluster: ClusterId(0),
            address,
            rack,
            sequence,
            is_full,
            replicas,
            copied: Vec::new(),
            free: 100 * LEN,
            transfers: 0,
        }
    }

    /// Nothing, if it would not reach the leader.
    fn heartbeat_of(&mut self, index: usize) -> Option<Heartbeat> {
        let is_reached = self.reaches(index) && self.blocks.nodes[index].term == self.blocks.term;
        let node = &mut self.blocks.nodes[index];
        let (is_full, touched) = (!std::mem::take(&mut node.is_in_step), std::mem::take(&mut node.touched));
        if !is_reached {
            return None;
        }
        node.sequence += 1;
        let state = |id| (id, node.disk.get(&id).copied().unwrap_or(ReplicaState::Gone));
        let replicas =
            if is_full { Vec::from_iter(node.disk.clone()) } else { touched.into_iter().map(state).collect() };
        let (sequence, copied) = (node.sequence, std::mem::take(&mut node.copied));
        Some(Heartbeat { copied, ..self.describe(index, sequence, is_full, replicas) })
    }

    fn beat(&mut self, index: usize) {
        self.after(1000, move |world| world.beat(index));
        let (is_late, is_unanswered, term) = (self.is_unlucky(0.05), self.is_unlucky(0.05), self.blocks.term);
        let Some(beat) = self.heartbeat_of(index) else { return };
        let deliver = move |world: &mut World| {
            let now = world.uptime();
            world.blocks.map.heartbeat(now, &beat)
        };
        if is_late {
            let again = deliver.clone();
            self.within(4000, move |world| _ = (world.blocks.term == term).then(|| again(world)));
        }
        if !is_late || self.random.random() {
            let orders = deliver(self);
            if !is_unanswered {
                self.follow(index, orders);
            }
        }
    }

    fn follow(&mut self, index: usize, orders: Orders) {
        let Some(Orders { report_all, delete, copy, .. }) = orders.unless_before(self.blocks.nodes[index].term) else {
            return self.tell("late orders refused", index);
        };
        self.blocks.nodes[index].is_in_step = !report_all;
        for block in delete {
            self.tell("block deleted", (index, block));
            self.blocks.nodes[index].disk.remove(&block);
            self.blocks.nodes[index].touched.insert(block);
            let is_lost = self.blocks.is_needed(block) && self.blocks.sound_on(block).next().is_none();
            assert!(!is_lost, "the last sound replica of {block} was deleted");
        }
        for (Block { id, .. }, to) in copy {
            self.within(900, move |world| {
                if world.reaches(index) && world.blocks.sound_on(id).any(|holder| holder == index) {
                    world.tell("block copied", (index, id, to.node));
                    world.store(to.node.0 as usize, id);
                }
                world.blocks.nodes[index].touched.insert(id);
                world.blocks.nodes[index].copied.push(id);
            });
        }
    }

    fn store(&mut self, index: usize, block: BlockId) -> bool {
        if self.reaches(index) {
            self.blocks.nodes[index].disk.insert(block, ReplicaState::Sound);
            self.blocks.nodes[index].touched.insert(block);
        }
        self.reaches(index)
    }

    /// Writes a file over any of its name. The writer may die at any point, and leave its lease.
    fn write(&mut self) {
        self.blocks.leases += 1;
        let lease = LeaseId(self.blocks.leases);
        let path: StorePath = format!("/{}", self.random.random_range(0..6)).parse().unwrap();
        self.log(Command::OpenLease { lease, target: path.clone(), replaces: true }).unwrap();
        let ids: Vec<BlockId> = (0..self.random.random_range(1..5)).map(|serial| BlockId { lease, serial }).collect();
        if self.log(Command::Reserve { lease, bytes: LEN * ids.len() as u64, replication: REPLICAS as u8 }).is_err() {
            return self.tell("over quota", lease);
        }
        if !ids.iter().all(|id| self.write_block(*id)) || self.is_unlucky(0.15) {
            return self.tell("writer died", lease);
        }
        self.within(3000, move |world| {
            let blocks = ids.iter().map(|id| Block { id: *id, len: LEN }).collect();
            let file = Some(FileData { replication: REPLICAS as u8, blocks, details: Vec::new() });
            let outputs = vec![Output { path: path.clone(), file, replace: true }];
            if world.log(Command::Publish { lease: Some(lease), outputs }).is_ok() {
                assert!(
                    ids.iter().all(|id| world.blocks.sound_on(*id).next().is_some()),
                    "a writer's block was deleted"
                );
                world.blocks.files.insert(path, ids);
                world.check_usage();
            }
        });
    }

    fn write_block(&mut self, id: BlockId) -> bool {
        let mut wanted =
            Placement { len: LEN, replication: REPLICAS as u8, writer: None, stored: Vec::new(), failed: Vec::new() };
        loop {
            let now = self.uptime();
            let Ok(pipeline) = self.blocks.map.place(now, &wanted) else { return false };
            if pipeline.is_empty() {
                return !wanted.stored.is_empty();
            }
            for Address { node, .. } in pipeline {
                if self.store(node.0 as usize, id) { &mut wanted.stored } else { &mut wanted.failed }.push(node);
            }
        }
    }

    pub fn pin_for(&mut self, job: JobId) {
        let now = self.uptime();
        let index = self.blocks.map.pin(now, PinId(job.0));
        self.blocks.pins.insert(job, (index, self.blocks.files.values().flatten().copied().collect()));
    }

    pub fn unpin_for(&mut self, job: JobId) {
        self.blocks.pins.remove(&job);
        self.blocks.map.unpin(PinId(job.0));
    }

    pub fn any_block(&mut self) -> Option<BlockId> {
        self.blocks.files.values().flatten().copied().choose(&mut self.random)
    }

    pub fn near(&mut self, block: BlockId) -> Vec<WorkerId> {
        let now = self.uptime();
        self.blocks
            .map
            .locate(now, block)
            .into_iter()
            .flatten()
            .map(|address| WorkerId(address.node.0 as u32))
            .collect()
    }

    pub fn can_read(&self, reader: usize, block: BlockId) -> bool {
        self.blocks.sound_on(block).any(|holder| holder == reader || (self.reaches(holder) && self.reaches(reader)))
    }

    pub fn check_usage(&self) {
        let root = self.blocks.names.query(&User::admin(), &Query::List { path: StorePath::root(), levels: 0 });
        let Ok(Answer::Listing(root)) = root else { panic!("{root:?}") };
        let space = self.blocks.files.values().flatten().count() as u64 * LEN * REPLICAS as u64;
        assert!(root[0].node.usage().space == space && space <= QUOTA, "usage is wrong or over the quota");
    }

    /// Whether the disks hold each file's replicas, in two racks if there are two, and nothing else.
    pub fn blocks_have_healed(&self) -> bool {
        let racks =
            |nodes: &[usize]| BTreeSet::from_iter(nodes.iter().map(|index| self.machines[*index].rack)).len().min(2);
        let (all, blocks) = (Vec::from_iter(0..self.machines.len()), || self.blocks.files.values().flatten());
        let is_whole = |holders: Vec<usize>| holders.len() == REPLICAS && racks(&holders) == racks(&all);
        blocks().all(|block| is_whole(self.blocks.sound_on(*block).collect()))
            && self.blocks.nodes.iter().map(|node| node.disk.len()).sum::<usize>() == blocks().count() * REPLICAS
    }
}
