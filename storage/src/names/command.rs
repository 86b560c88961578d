//! The log's vocabulary. An entry carries all that its outcome depends on, the time included, so
//! every copy of the state that applies the same entries stays the same.

use serde::{Deserialize, Serialize};

use super::accounts::{AccountChange, User};
use super::journal::JournalChange;
use super::records::{BlockRecord, FileData, NodeRecord, Quota, TableKind};
use super::rights::{Object, Right};
use crate::ids::{BlockId, ClusterId, LeaseId, LogIndex, NodeId, RequestId, wall_clock_ms};
use crate::path::StorePath;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Milliseconds since 1970.
    pub at_ms: u64,
    pub user: User,
    /// Set by callers that may send the command again.
    pub request: Option<RequestId>,
    pub command: Command,
}

impl Entry {
    pub(crate) fn now(user: User, request: Option<RequestId>, command: Command) -> Entry {
        Entry { at_ms: wall_clock_ms(), user, request, command }
    }
}

/// A command takes effect whole or not at all. Masters store these, so new variants go at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Makes the root. Does nothing in a store that has one.
    Found {
        cluster: ClusterId,
    },
    /// Makes its parents too, and accepts a directory that is already there.
    MakeDirectory {
        path: StorePath,
    },
    Rename {
        moves: Vec<(StorePath, StorePath)>,
        replace_files: bool,
    },
    Remove {
        paths: Vec<StorePath>,
        recursive: bool,
    },
    SetReplication {
        path: StorePath,
        replication: u8,
    },
    /// Sets the limits that `quota` has and keeps the others.
    SetQuota {
        path: StorePath,
        quota: Quota,
    },
    ClearQuota {
        path: StorePath,
    },

    OpenLease {
        lease: LeaseId,
        target: StorePath,
        replaces: bool,
    },
    /// Claims room under the quotas for a block that is about to be stored.
    Reserve {
        lease: LeaseId,
        bytes: u64,
        replication: u8,
    },
    /// Gives up a write, which makes its blocks garbage.
    Abandon {
        lease: LeaseId,
    },
    /// Gives names to what a lease wrote, and ends it. Empty files need no lease.
    Publish {
        lease: Option<LeaseId>,
        outputs: Vec<Output>,
    },
    /// Forgets the blocks of files removed at or before `through`, which no reader needs any more.
    Purge {
        through: LogIndex,
    },

    CreateTable {
        lease: Option<LeaseId>,
        table: NewTable,
    },
    ChangeRows {
        lease: Option<LeaseId>,
        change: RowChange,
    },
    /// Fails unless the table is still at `version`.
    RedefineTable {
        name: String,
        version: LogIndex,
        definition: Vec<u8>,
    },
    RenameTable {
        from: String,
        to: String,
    },
    DropTable {
        name: String,
        created: LogIndex,
    },

    /// Remembers a data node, so that a restarted name node waits for it. Keeps its `draining`.
    RecordNode {
        node: NodeId,
        url: String,
        rack: String,
    },
    SetDraining {
        node: NodeId,
        draining: bool,
    },

    Journal(JournalChange),

    Account(AccountChange),
    Grant {
        on: Object,
        to: String,
        right: Right,
    },
    Revoke {
        on: Object,
        from: String,
        right: Right,
    },
    /// Whether blocks that no file or write accounts for are kept, as they are after a restore.
    KeepStrays(bool),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub path: StorePath,
    /// `None` makes a directory.
    pub file: Option<FileData>,
    /// Whether a file may take the place of a file, or a directory that of a directory.
    pub replace: bool,
}

/// A file by its path below the table's directory.
pub type TableFile = (String, FileData);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewTable {
    pub name: String,
    pub kind: TableKind,
    pub definition: Vec<u8>,
    /// The version of the table that this one replaces.
    pub replaces: Option<LogIndex>,
    pub files: Vec<TableFile>,
}

/// Appends never conflict with each other. A change conflicts when it would undo another's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowChange {
    pub name: String,
    pub created: LogIndex,
    /// Files that must still be there.
    pub remove: Vec<String>,
    /// Directories being overwritten, which must hold no other file. `""` is the whole table.
    pub overwrite: Vec<String>,
    pub add: Vec<TableFile>,
}

/// What an applied command means for the replica map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Keep(BlockRecord),
    Retired(LogIndex),
    Purged {
        through: LogIndex,
        blocks: Vec<BlockId>,
    },
    /// With its owner.
    LeaseOpened(LeaseId, String),
    LeaseEnded(LeaseId),
    Node(NodeRecord),
    KeepStrays(bool),
    /// Only recalled, after the open leases: the greatest that has been opened.
    LatestLease(LeaseId),
}
