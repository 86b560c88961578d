//! The messages between clients, the name node and data nodes. None of them is stored.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::ids::{BlockId, ClusterId, LeaseId, LogIndex, NodeId, PinId, RequestId};
use crate::names::{Block, Command, Query, User};
use crate::settings::Settings;

/// A call to the name node, with the type of its reply.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// [`Welcome`]
    Hello,
    /// `()`. An administrator may name the user that it acts for.
    Run(RequestId, Option<User>, Command),
    /// [`Answer`](crate::names::Answer)
    Query(Query),
    /// The [`LogIndex`] that is pinned.
    Pin(PinId),
    /// `()`
    Unpin(PinId),
    /// `()`
    Renew { leases: Vec<LeaseId>, pins: Vec<(PinId, LogIndex)> },
    /// `()` if the lease is open and the caller's.
    MayWrite(LeaseId),
    /// A pipeline of [`Address`]es.
    Place(Placement),
    /// The [`Address`]es of each block, best first.
    Locate(Vec<BlockId>),
    /// A [`NodeStatus`] for each data node.
    Nodes,
    /// [`Orders`]
    Heartbeat(Heartbeat),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub cluster: ClusterId,
    pub settings: Settings,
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
    pub report_all: bool,
    /// To be done before the next heartbeat.
    pub delete: Vec<BlockId>,
    pub copy: Vec<(Block, Address)>,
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
