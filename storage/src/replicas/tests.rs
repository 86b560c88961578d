//! The replica map against data nodes that do as they are told, on a clock that the test moves.

use super::*;
use crate::ids::ClusterId;
use crate::names::{Block, BlockRecord};
use crate::protocol::Placement;

const LEASE: LeaseId = LeaseId(1);
const LEN: u64 = 100;

struct Fake {
    rack: &'static str,
    blocks: BTreeMap<BlockId, ReplicaState>,
    is_up: bool,
    free: u64,
}

struct Cluster {
    map: ReplicaMap,
    nodes: Vec<Fake>,
    now: Duration,
    written: Vec<BlockId>,
    copies: Vec<BlockId>,
}

impl Cluster {
    fn new(racks: &[&'static str]) -> Cluster {
        let map = ReplicaMap::new(Settings::default(), 0, LogIndex(1), 0);
        let mut cluster =
            Cluster { map, nodes: Vec::new(), now: Duration::ZERO, written: Vec::new(), copies: Vec::new() };
        racks.iter().for_each(|rack| cluster.add(rack));
        cluster.pass(1);
        cluster
    }

    fn add(&mut self, rack: &'static str) {
        self.nodes.push(Fake { rack, blocks: BTreeMap::new(), is_up: true, free: 1 << 20 });
        self.record(self.nodes.len() - 1, false);
    }

    fn record(&mut self, node: usize, draining: bool) {
        let (id, rack) = (NodeId(node as u64), self.nodes[node].rack.into());
        self.map.note(self.now, Effect::Node(NodeRecord { id, url: String::new(), rack, draining }));
    }

    fn keep(&mut self, id: BlockId, replication: u8) {
        self.map.note(self.now, Effect::Keep(BlockRecord { block: Block { id, len: LEN }, replication }));
    }

    fn place(&mut self, writer: Option<NodeId>) -> Result<Vec<usize>> {
        let wanted = Placement { len: LEN, replication: 3, writer, stored: Vec::new(), failed: Vec::new() };
        Ok(self.map.place(self.now, &wanted)?.iter().map(|address| address.node.0 as usize).collect())
    }

    fn write(&mut self, count: u64) {
        self.map.note(self.now, Effect::LeaseOpened(LEASE, String::new()));
        for serial in 0..count {
            let id = BlockId { lease: LEASE, serial };
            for node in self.place(None).unwrap() {
                self.nodes[node].blocks.insert(id, ReplicaState::Sound);
                self.beat(node, false, vec![(id, ReplicaState::Sound)], Vec::new());
            }
            self.keep(id, 3);
            self.written.push(id);
        }
        self.map.note(self.now, Effect::LeaseEnded(LEASE));
    }

    fn beat(&mut self, node: usize, is_full: bool, replicas: Vec<(BlockId, ReplicaState)>, copied: Vec<BlockId>) {
        let (id, fake) = (NodeId(node as u64), &self.nodes[node]);
        let beat = Heartbeat {
            cluster: ClusterId(0),
            address: Address { node: id, url: String::new() },
            rack: fake.rack.into(),
            sequence: self.map.nodes[&id].sequence + 1,
            is_full,
            replicas,
            copied,
            free: fake.free,
            transfers: 0,
        };
        let orders = self.map.heartbeat(self.now, &beat);
        assert!(orders.copy.len() <= 2, "a node copies two blocks at a time");
        if orders.report_all {
            return self.beat(node, true, Vec::from_iter(self.nodes[node].blocks.clone()), Vec::new());
        }
        if orders == Orders::default() {
            return;
        }
        orders.delete.iter().for_each(|id| _ = self.nodes[node].blocks.remove(id));
        self.copies.extend(orders.copy.iter().map(|(block, _)| block.id));
        for (block, to) in &orders.copy {
            let to = to.node.0 as usize;
            self.nodes[to].blocks.insert(block.id, ReplicaState::Sound);
            self.beat(to, false, vec![(block.id, ReplicaState::Sound)], Vec::new());
        }
        let gone = orders.delete.iter().map(|id| (*id, ReplicaState::Gone)).collect();
        self.beat(node, false, gone, orders.copy.iter().map(|(block, _)| block.id).collect());
    }

    fn pass(&mut self, seconds: u64) -> Vec<Command> {
        let mut due = Vec::new();
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            for node in 0..self.nodes.len() {
                if self.nodes[node].is_up {
                    self.beat(node, false, Vec::new(), Vec::new());
                }
            }
            due = self.map.tick(self.now);
        }
        due
    }

    fn racks_of(&self, id: &BlockId) -> Vec<&'static str> {
        let has = |node: &&Fake| node.is_up && node.blocks.get(id) == Some(&ReplicaState::Sound);
        self.nodes.iter().filter(has).map(|node| node.rack).collect()
    }

    fn assert_replicated(&self, replicas: usize, racks: usize) {
        for id in &self.written {
            let found = self.racks_of(id);
            assert_eq!((found.len(), BTreeSet::from_iter(&found).len()), (replicas, racks), "{found:?}");
        }
    }
}

#[test]
fn replicas_go_to_the_writer_then_twice_to_another_rack() {
    let mut cluster = Cluster::new(&["a", "a", "b", "b", "c", "c"]);
    for _ in 0..50 {
        let nodes = cluster.place(Some(NodeId(1))).unwrap();
        assert!(nodes[0] == 1 && nodes[1] >= 2 && nodes[2] == nodes[1] ^ 1, "{nodes:?}");
    }
}

#[test]
fn too_few_nodes_will_do_but_too_little_room_will_not() {
    let mut cluster = Cluster::new(&["a", "a"]);
    assert_eq!(cluster.place(None).unwrap().len(), 2);
    cluster.nodes[0].free = LEN - 1;
    cluster.pass(1);
    assert!(matches!(cluster.place(None), Err(Error::DiskFull { needed: LEN, free: 99, .. })));
    (0..2).for_each(|_| cluster.add("a"));
    cluster.pass(1);
    assert!(!cluster.place(None).unwrap().contains(&0));
}

#[test]
fn repair_waits_then_starts_with_last_copies_and_trims_after_a_return() {
    let mut cluster = Cluster::new(&["a", "a", "a", "b", "b"]);
    cluster.write(40);
    cluster.pass(2);
    cluster.copies.clear();
    (3..5).for_each(|node| cluster.nodes[node].is_up = false);
    let last_copies: Vec<BlockId> =
        cluster.written.iter().copied().filter(|id| cluster.racks_of(id).len() == 1).collect();
    cluster.map.settings.balance_threshold = 1.0;
    cluster.pass(39);
    assert_eq!(cluster.copies, []);
    cluster.pass(5);
    assert!(last_copies.contains(&cluster.copies[0]));
    cluster.assert_replicated(3, 1);
    (3..5).for_each(|node| cluster.nodes[node].is_up = true);
    cluster.pass(5);
    cluster.assert_replicated(3, 2);
}

#[test]
fn a_corrupt_replica_is_written_over_when_no_other_node_is_free() {
    let mut cluster = Cluster::new(&["a", "a", "a"]);
    cluster.write(1);
    cluster.nodes[0].blocks.insert(cluster.written[0], ReplicaState::Corrupt);
    cluster.beat(0, false, vec![(cluster.written[0], ReplicaState::Corrupt)], Vec::new());
    cluster.pass(2);
    cluster.assert_replicated(3, 1);
}

#[test]
fn a_draining_node_empties_and_a_new_one_fills() {
    let mut cluster = Cluster::new(&["a", "a", "b", "b"]);
    cluster.write(60);
    cluster.record(0, true);
    cluster.pass(5);
    assert_eq!(cluster.nodes[0].blocks.len(), 0);
    cluster.assert_replicated(3, 2);
    cluster.add("a");
    cluster.pass(5);
    assert!(cluster.nodes[4].blocks.len() >= 40, "{} of a mean of 45", cluster.nodes[4].blocks.len());
    cluster.assert_replicated(3, 2);
    cluster.copies.clear();
    cluster.pass(5);
    assert_eq!(cluster.copies, [], "even disks stay as they are");
}

#[test]
fn draining_never_leaves_a_block_one_replica() {
    let mut cluster = Cluster::new(&["a", "a", "b"]);
    cluster.write(10);
    for node in 0..2 {
        cluster.record(node, true);
        cluster.pass(5);
    }
    assert_eq!(Vec::from_iter(cluster.nodes.iter().map(|node| node.blocks.len())), [0, 10, 10]);
}

#[test]
fn nothing_is_deleted_until_the_blocks_are_reported() {
    let mut cluster = Cluster::new(&["a", "a"]);
    let (listed, stray) = (BlockId { lease: LEASE, serial: 1 }, BlockId { lease: LEASE, serial: 2 });
    cluster.map = ReplicaMap::new(Settings::default(), 0, LogIndex(9), 0);
    (0..2).for_each(|node| cluster.record(node, false));
    cluster.keep(listed, 1);
    cluster.nodes[0].blocks.insert(stray, ReplicaState::Sound);
    cluster.nodes[1].blocks.insert(listed, ReplicaState::Sound);
    cluster.nodes[1].is_up = false;
    cluster.pass(100);
    assert_eq!(cluster.nodes[0].blocks.len(), 1);
    cluster.nodes[1].is_up = true;
    cluster.pass(3);
    assert_eq!((cluster.racks_of(&stray).len(), cluster.racks_of(&listed).len()), (0, 1));
}

#[test]
fn pins_hold_back_purges_and_silent_holders_lose_theirs() {
    let mut cluster = Cluster::new(&["a"]);
    cluster.map.pin(cluster.now, PinId(1));
    let effects = vec![Effect::Retired(LogIndex(2)), Effect::LeaseOpened(LEASE, String::new())];
    cluster.map.advance(cluster.now, LogIndex(3), effects);
    assert_eq!(cluster.pass(59), []);
    assert_eq!(cluster.pass(2), [Command::Abandon { lease: LEASE }, Command::Purge { through: LogIndex(3) }]);
}
