//! The messages between clients, the name node and data nodes. Only [`Member`] is stored.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::ids::{BlockId, ClusterId, LeaseId, LogIndex, MasterId, NodeId, PinId, RequestId};
use crate::names::{Block, Command, Query, User};
use crate::settings::Settings;

/// A call to the name node, with the type of its reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// The [`Standing`], once it is not this one. Only the leader answers the other calls.
    Watch(Option<Standing>),
    /// [`Welcome`]
    Hello,
    /// `()`. An administrator may name the user that it acts for.
    Run(RequestId, Option<User>, Command),
    /// The [`Answer`](crate::names::Answer), and a permit for each of its blocks if the caller needs them.
    Query(Option<User>, Query),
    /// The [`LogIndex`] that is pinned.
    Pin(PinId),
    /// `()`
    Unpin(PinId),
    /// `()`
    Renew { leases: Vec<LeaseId>, pins: Vec<(PinId, LogIndex)> },
    /// A pipeline of [`Address`]es and a permit, if the block's lease is open and the caller's.
    Place(BlockId, Placement),
    /// The [`Address`]es of each block, best first.
    Locate(Vec<BlockId>),
    /// A [`NodeStatus`] for each data node.
    Nodes,
    /// [`Orders`]
    Heartbeat(Heartbeat),
    /// [`Census`]
    Census,
    /// A [`MasterStatus`] for each master.
    Masters,
    /// `()`, for a URL.
    AddMaster(String),
    /// `()`, for an id or a URL.
    RemoveMaster(String),
}

/// Where a master and its pages are reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub url: String,
    pub web: Option<String>,
}

/// What one master can say of the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub cluster: Option<ClusterId>,
    /// Their URLs.
    pub masters: Vec<String>,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// In this term.
    Leading(u64),
    Following(Member),
    Electing,
    /// It has been without a leader for longer than elections take.
    Outvoted {
        masters: usize,
    },
    /// It has no vote and no leader: it has not joined yet, or has been removed.
    Outside,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterStatus {
    pub id: MasterId,
    pub url: String,
    pub web: Option<String>,
    pub is_leader: bool,
    /// False while it is joining.
    pub is_voter: bool,
    pub is_live: bool,
    /// The entries of the log that it lacks.
    pub behind: u64,
}

/// Counts of the files' blocks, as data nodes have reported them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    pub blocks: u64,
    pub under_replicated: u64,
    /// With no sound replica on a live node.
    pub missing: u64,
    /// With a corrupt replica.
    pub corrupt: u64,
    /// After a restore and until it is accepted: the blocks that are kept although no file lists them.
    pub strays: Option<u64>,
    /// Whether repair is waiting for blocks to be reported.
    pub safe_mode: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub cluster: ClusterId,
    pub settings: Settings,
    /// Opens every block, so only administrators and workers get it.
    pub worker_token: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub node: NodeId,
    pub url: String,
}

/// Asks where the replicas that a block still lacks should go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    pub len: u64,
    pub replication: u8,
    /// The data node on the writer's machine.
    pub writer: Option<NodeId>,
    pub stored: Vec<NodeId>,
    pub failed: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReplicaState {
    Sound,
    Corrupt,
    Gone,
}

/// A data node is the only source of news about its replicas, and sends it in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub cluster: ClusterId,
    pub address: Address,
    pub rack: String,
    /// One more than the last. A gap calls for a full report, which may start anew from a random number.
    pub sequence: u64,
    /// Whether `replicas` is all that the node has, rather than what changed.
    pub is_full: bool,
    pub replicas: Vec<(BlockId, ReplicaState)>,
    /// Copies that have ended, well or not.
    pub copied: Vec<BlockId>,
    pub free: u64,
    /// Reads and writes under way.
    pub transfers: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// Of the leader that gave them.
    pub term: u64,
    pub report_all: bool,
    /// To be done before the next heartbeat.
    pub delete: Vec<BlockId>,
    pub copy: Vec<(Block, Address)>,
}

impl Orders {
    /// Nothing, if they come from a leader that the data node knows to have been succeeded.
    pub fn unless_before(self, latest_term: u64) -> Option<Orders> {
        (self.term >= latest_term).then_some(self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub address: Address,
    pub rack: String,
    pub is_live: bool,
    pub draining: bool,
    pub blocks: u64,
    pub bytes: u64,
    pub free: u64,
}

/// The first frame of a write.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WriteHeader {
    pub block: Block,
    /// The receiver, then the nodes after it.
    pub pipeline: Vec<Address>,
}

/// How a write went on each node, as far down the pipeline as is known.
pub(crate) type Written = Vec<(NodeId, Result<()>)>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ReadRequest {
    pub block: Block,
    pub range: Range<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct VerifyRequest {
    pub node: NodeId,
    pub block: Block,
}
