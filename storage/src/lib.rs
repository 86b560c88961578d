//! The replicated block store: name node, data nodes and their client.
//!
//! ```text
//!            ┌─ embedded: calls ──► Names (redb) and one Disk, shared between processes
//! Store ─────┤
//!            └─ remote: gRPC ─┬───► NameNode: Names + ReplicaMap ◄─┐ heartbeats
//!                             └───► DataNode: Disk ─► next replica ┘
//! ```
//!
//! A write stores blocks under a lease and then names them with one command, so nothing
//! half-written is ever seen. A reader holds a pin, so nothing it has seen is deleted under it.

mod client;
mod data_node;
mod disk;
mod error;
mod format;
mod ids;
mod name_node;
pub mod names;
pub mod net;
mod path;
pub mod protocol;
pub mod replicas;
mod settings;
#[cfg(test)]
mod tests;

pub use client::{Cut, FileReader, FileWriter, Health, Lease, Pin, Store, Ticket};
pub use data_node::{DataNode, DataNodeOptions};
pub use error::{Error, Result};
pub use format::FORMAT_VERSION;
pub use ids::{BlockId, ClusterId, LeaseId, LogIndex, NodeId, PinId, RequestId};
pub use name_node::NameNode;
pub use net::{Tokens, fresh_token, serve};
pub use path::StorePath;
pub use settings::Settings;
