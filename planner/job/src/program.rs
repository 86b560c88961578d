//! A user's program, which a task feeds with lines and reads lines from.

use std::sync::Arc;

use bytes::Bytes;
use mapfold_files::FileInfo;
use serde::{Deserialize, Serialize};

/// Rows reach it as lines. Each line that it writes becomes a row of two binary columns: the key,
/// and the rest from the first tab on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub role: Role,
    /// For `sh -c`.
    pub command: String,
    pub setting: Arc<Setting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// It reads a scan, and starts anew for each file. A table's row comes as its escaped fields.
    Mapper {
        reads_table: bool,
    },
    Combiner,
    Reducer,
}

/// What all the programs of a job run in.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setting {
    /// The files of its working folder, by name.
    pub files: Vec<(String, Shipped)>,
    pub environment: Vec<(String, String)>,
    /// The system user to run as, if not the task's own.
    pub user: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Shipped {
    Inline(Bytes),
    Stored(FileInfo),
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mapper { .. } => "mapper",
            Self::Combiner => "combiner",
            Self::Reducer => "reducer",
        }
    }
}
