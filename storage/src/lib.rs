//! The replicated block store: name node, data nodes and their client.
//!
//! ```text
//!            ┌─ embedded: calls ──► Names (redb) and one Disk, shared between processes
//! Store ─────┤
//!            └─ remote: gRPC ─┬───► the leading NameNode: ReplicaMap ◄─┐ heartbeats
//!                             │       └─ Consensus ─► Names, on each master
//!                             └───► DataNode: Disk ─► next replica ────┘
//! ```
//!
//! A write stores blocks under a lease and then names them with one command, so nothing
//! half-written is ever seen. A reader holds a pin, so nothing it has seen is deleted under it.

mod access;
mod backup;
mod client;
mod consensus;
mod data_node;
mod disk;
mod error;
mod format;
mod ids;
mod masters;
mod name_node;
pub mod names;
pub mod net;
mod path;
pub mod protocol;
pub mod replicas;
mod settings;
#[cfg(test)]
mod tests;
pub mod tls;

pub use access::{Authenticator, Credential, Identity, fresh_token};
pub use backup::{back_up, restore};
pub use client::{Cut, FileReader, FileWriter, Health, Lease, Pin, Store, Ticket};
pub use data_node::{DataNode, DataNodeOptions};
pub use error::{Error, Result};
pub use format::FORMAT_VERSION;
pub use ids::{BlockId, ClusterId, LeaseId, LogIndex, MasterId, NodeId, PinId, RequestId};
pub use masters::{Leader, Masters};
pub use name_node::{NameNode, NameNodeOptions, Term, account_routes};
pub use net::serve;
pub use path::StorePath;
pub use settings::Settings;
