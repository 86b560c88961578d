//! What the name node stores, and under which keys. These types are the stored format: postcard
//! encodes fields and variants by position, so changing one needs a new `FORMAT_VERSION`.

use serde::{Deserialize, Serialize};

use super::kv::Key;
use crate::error::Result;
use crate::ids::{BlockId, ClusterId, LeaseId, LogIndex, NodeId, RequestId};
use crate::path::StorePath;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DirectoryId(pub u64);

/// A file or a directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub owner: String,
    /// Milliseconds since 1970.
    pub modified_ms: u64,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Directory(Directory),
    File(FileData),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub id: DirectoryId,
    /// Of the whole subtree, this directory included.
    pub usage: Usage,
    pub quota: Quota,
    /// Whether a stored table keeps its files here.
    pub is_table: bool,
}

/// All that is needed to read a file, whatever has happened to its name since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileData {
    pub replication: u8,
    /// In order. Their lengths may differ.
    pub blocks: Vec<Block>,
    /// For a table's file, its row count and partition values, which the store never reads.
    pub details: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub id: BlockId,
    pub len: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub directories: u64,
    pub files: u64,
    pub bytes: u64,
    /// Bytes times replicas.
    pub space: u64,
    pub tables: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub names: Option<u64>,
    pub space: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableKind {
    /// Its files are those under [`table_directory`](super::table_directory).
    Stored,
    External,
    View,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// As it was written. Names match in any letter case.
    pub name: String,
    pub owner: String,
    pub kind: TableKind,
    /// Columns, partitioning, location or query, in the engine's encoding.
    pub definition: Vec<u8>,
    /// Tells this table from an earlier one of the same name.
    pub created: LogIndex,
    /// The last command that changed its rows or definition.
    pub version: LogIndex,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseRecord {
    pub id: LeaseId,
    pub owner: String,
    pub target: StorePath,
    /// Whether the write takes the place of what is at `target`, whose space it may then use.
    pub replaces: bool,
    /// Space promised to it under the quotas above `target`.
    pub reserved: u64,
}

/// A block that must be kept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockRecord {
    pub block: Block,
    /// 0 once its file is gone and it is kept only for readers.
    pub replication: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub id: NodeId,
    pub url: String,
    pub rack: String,
    pub draining: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Header {
    pub cluster: Option<ClusterId>,
    pub applied: LogIndex,
    pub directories_made: u64,
}

/// An applied entry. The command stays encoded, so old entries can be dropped unread.
#[derive(Serialize, Deserialize)]
pub(super) struct Logged {
    pub at_ms: u64,
    pub request: Option<RequestId>,
    pub entry: bytes::Bytes,
}

impl Node {
    pub fn usage(&self) -> Usage {
        match &self.content {
            Content::Directory(directory) => directory.usage,
            Content::File(file) => Usage {
                files: 1,
                bytes: file.size(),
                space: file.size() * u64::from(file.replication),
                ..Usage::default()
            },
        }
    }

    pub fn directory(&self) -> Option<&Directory> {
        match &self.content {
            Content::Directory(directory) => Some(directory),
            Content::File(_) => None,
        }
    }

    pub fn file(&self) -> Option<&FileData> {
        match &self.content {
            Content::Directory(_) => None,
            Content::File(file) => Some(file),
        }
    }
}

impl FileData {
    pub fn size(&self) -> u64 {
        self.blocks.iter().map(|block| block.len).sum()
    }
}

impl Usage {
    pub fn names(&self) -> u64 {
        self.directories + self.files
    }

    /// This usage with one part of it exchanged for another.
    pub(crate) fn exchange(self, old: Usage, new: Usage) -> Usage {
        Usage {
            directories: self.directories + new.directories - old.directories,
            files: self.files + new.files - old.files,
            bytes: self.bytes + new.bytes - old.bytes,
            space: self.space + new.space - old.space,
            tables: self.tables + new.tables - old.tables,
        }
    }
}

/// A key is one letter for its kind and then big-endian numbers, so that records sort by them.
/// A plural name is the prefix shared by all keys of the kind. The journal has J, C and D,
/// accounts U and K, and grants G.
pub(super) mod key {
    use super::*;

    pub fn header() -> Key<Header> {
        Key::new(b'H')
    }

    pub fn root() -> Key<Node> {
        Key::new(b'/')
    }

    pub fn children(parent: DirectoryId) -> Key<Node> {
        Key::new(b'E').and(parent.0.to_be_bytes())
    }

    pub fn tables() -> Key<Table> {
        Key::new(b'T')
    }

    pub fn table(name: &str) -> Key<Table> {
        tables().and(name.to_lowercase())
    }

    pub fn leases() -> Key<LeaseRecord> {
        Key::new(b'W')
    }

    pub fn lease(id: LeaseId) -> Key<LeaseRecord> {
        leases().and(id.0.to_be_bytes())
    }

    pub fn blocks() -> Key<BlockRecord> {
        Key::new(b'B')
    }

    pub fn block(id: BlockId) -> Key<BlockRecord> {
        blocks().and(id.to_bytes())
    }

    pub fn retirements() -> Key<(LogIndex, BlockId)> {
        Key::new(b'X')
    }

    pub fn retirement(at: LogIndex, id: BlockId) -> Key<(LogIndex, BlockId)> {
        retirements().and(at.0.to_be_bytes()).and(id.to_bytes())
    }

    pub fn nodes() -> Key<NodeRecord> {
        Key::new(b'N')
    }

    pub fn node(id: NodeId) -> Key<NodeRecord> {
        nodes().and(id.0.to_be_bytes())
    }

    /// No block has a greater lease, unless these records are an old copy.
    pub fn latest_lease() -> Key<LeaseId> {
        Key::new(b'M')
    }

    pub fn keeps_strays() -> Key<bool> {
        Key::new(b'Z')
    }

    /// How far a master has followed the replicated log, in the encoding of `consensus`.
    pub fn position() -> Key<bytes::Bytes> {
        Key::new(b'S')
    }

    pub fn log() -> Key<Logged> {
        Key::new(b'L')
    }

    pub fn outcome(id: RequestId) -> Key<Result<()>> {
        Key::new(b'R').and(id.0.to_be_bytes())
    }
}
