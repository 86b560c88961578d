//! The store's errors. They cross the network as they are, so a caller can act on the kind.
//! The log keeps recent ones, so new variants go at the end.

use std::io;
use std::path::Path;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::path::StorePath;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    #[error("{0} does not exist")]
    NotFound(StorePath),
    #[error("{0} already exists")]
    Exists(StorePath),
    #[error("{0} is a file, not a directory")]
    NotADirectory(StorePath),
    #[error("{0} is a directory")]
    IsADirectory(StorePath),
    #[error("{0} is a directory that is not empty\nhint: remove it and all it holds with -r")]
    NotEmpty(StorePath),
    #[error("{path:?} is not a valid store path: {reason}")]
    BadPath { path: String, reason: String },
    #[error(
        "{0} holds a table's files, which only SQL may change\n\
         hint: use INSERT, DELETE, ALTER TABLE or DROP TABLE"
    )]
    TableFiles(StorePath),
    #[error("table {0} does not exist")]
    NoTable(String),
    #[error("a table or view named {0} already exists")]
    TableExists(String),
    #[error(
        "another statement changed table {0} while this one ran, so this one changed nothing\n\
         hint: run it again"
    )]
    Conflict(String),
    #[error(
        "{path} is over its space quota: needs {} with {replicas} {}, {} left of {} on {directory}\n\
         hint: raise it with `mapfold quota set {directory} --space SIZE`",
        ByteSize(*needed),
        if *replicas == 1 { "replica" } else { "replicas" },
        ByteSize(*left),
        ByteSize(*quota)
    )]
    SpaceQuota { path: StorePath, directory: StorePath, needed: u64, replicas: u8, left: u64, quota: u64 },
    #[error(
        "{path} is over its name quota: needs {needed} more, {left} left of {quota} on {directory}\n\
         hint: raise it with `mapfold quota set {directory} --names N`"
    )]
    NameQuota { path: StorePath, directory: StorePath, needed: u64, left: u64, quota: u64 },
    #[error(
        "no disk space for {path}: needs {} more, {} free on {place}\n\
         hint: remove files or add a disk",
        ByteSize(*needed),
        ByteSize(*free)
    )]
    DiskFull { path: String, place: String, needed: u64, free: u64 },
    #[error("the write was given up because its lease ran out; nothing was stored")]
    LeaseLost,
    #[error("permission denied: {0}")]
    Denied(String),
    #[error("the token or password is missing or wrong\nhint: set MAPFOLD_TOKEN, or MAPFOLD_USER and MAPFOLD_PASSWORD")]
    BadToken,
    /// A replica's bytes are not the ones that were written.
    #[error("{0}")]
    Corrupt(String),
    #[error("the replica is missing")]
    NoReplica,
    #[error("cannot read {path}: no sound replica of the block at byte {offset} ({reasons})")]
    Unreadable { path: StorePath, offset: u64, reasons: String },
    /// A directory or a peer that must be left alone: another format, version or cluster.
    #[error("{0}")]
    Incompatible(String),
    /// Worth trying again.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Io(String),
    #[error("this master is not the leader")]
    NotLeader,
    #[error(
        "no majority: fewer than {} of the {masters} masters can reach each other, so there is no leader\n\
         hint: start the masters that are down, or mend the network between them",
        masters / 2 + 1
    )]
    NoMajority { masters: usize },
}

impl Error {
    /// For `map_err`: names the local file that an operation failed on.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Error + '_ {
        move |error| Error::Io(format!("{}: {error}", path.display()))
    }

    /// Disks know only blocks, so the writer fills in which file did not fit.
    pub(crate) fn writing(mut self, file: &StorePath) -> Error {
        if let Error::DiskFull { path, .. } = &mut self {
            *path = file.to_string();
        }
        self
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        let kind = match error {
            Error::NotFound(_) => io::ErrorKind::NotFound,
            Error::Exists(_) => io::ErrorKind::AlreadyExists,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Error {
        Error::Io(format!("a store record cannot be decoded: {error}"))
    }
}

fn database_failed(error: redb::Error) -> Error {
    /// The least that the database grows by.
    const PAGE_BYTES: u64 = 4096;
    match error {
        redb::Error::Io(error) if error.kind() == io::ErrorKind::StorageFull => {
            let (path, place) = ("this change".into(), "the disk that holds the store's names".into());
            Error::DiskFull { path, place, needed: PAGE_BYTES, free: 0 }
        }
        error => Error::Io(format!("the name node's database failed: {error}")),
    }
}

macro_rules! from_redb {
    ($($kind:ident),*) => {$(
        impl From<redb::$kind> for Error {
            fn from(error: redb::$kind) -> Error {
                database_failed(error.into())
            }
        }
    )*};
}
from_redb!(StorageError, TableError, TransactionError, CommitError, DatabaseError, SetDurabilityError);
