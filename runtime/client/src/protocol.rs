//! What this client and the server add to Flight SQL. Other drivers need none of it.
//!
//! The client writes a statement's ticket itself, so it skips `GetFlightInfo` and takes one round trip.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The type of the Flight action whose body is a [`Request`].
pub const ACTION: &str = "mapfold";

/// A bulk load with this option counts only if its last message has this as its metadata. To a
/// server, an upload that was given up can look like one that has ended.
pub const END_OF_LOAD: &str = "mapfold-end";

/// Flight's own actions.
pub const PREPARE: &str = "CreatePreparedStatement";
pub const CLOSE_SESSION: &str = "CloseSession";

/// Flight's own options for what a bulk load does with a table that is already there.
pub use arrow_flight::sql::TableExistsOption as IfExists;

/// A message holds at least one row, however long.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// A statement's values travel inside its plan, and are held in memory until it ends.
pub const MAX_BOUND_BYTES: usize = 64 << 20;

/// What a ticket or a prepared statement's handle holds. It is all that running the statement
/// takes, so the server keeps nothing for either.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Handle {
    #[prost(string, tag = "1")]
    pub sql: String,
    /// An Arrow stream with a column for each parameter, or nothing.
    #[prost(bytes = "bytes", tag = "2")]
    values: Bytes,
    /// With this, the answer also carries [`Event`]s, and each batch a cursor as its metadata.
    #[prost(message, optional, tag = "3")]
    pub once: Option<Once>,
}

/// Makes a statement safe to send again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Once {
    /// 16 random bytes, the same each time that the statement is sent.
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    /// How long ago it was first sent, unless this is the first time.
    #[prost(uint64, optional, tag = "2")]
    pub age_millis: Option<u64>,
    /// That of the last batch that arrived.
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub cursor: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageProgress {
    pub name: String,
    /// Tasks.
    pub done: u64,
    pub total: u64,
}

/// JSON in the `app_metadata` of a message that has no Arrow data.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Progress(Vec<StageProgress>),
    Notices(Vec<String>),
    /// What a [`Request::Restore`] needs, whenever that has changed.
    State(String),
    Text(String),
    Changed(u64),
    Failed(Error),
    /// An answer that stops without this was cut short.
    End,
}

/// JSON, as is its answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Gives the session's new state.
    SetVariable {
        name: String,
        text: String,
    },
    /// Makes a new session like one that was lost.
    Restore {
        state: String,
    },
    /// Gives the names of tables and views.
    Relations,
    /// Leaves the session to one last statement, and gives its job if it has one.
    Submit {
        sql: String,
    },
    Kill {
        job: u64,
    },
    SetPriority {
        job: u64,
        priority: String,
    },
}

pub fn too_many_values() -> Error {
    Error::new(format!("too much is bound to the statement: the limit is {} MiB", MAX_BOUND_BYTES >> 20))
        .with_hint("bind fewer rows at a time, or load them in bulk")
}

impl Handle {
    pub fn of(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), ..Self::default() }
    }

    pub fn bind(&mut self, values: &RecordBatch) -> Result<()> {
        let mut writer = StreamWriter::try_new(Vec::new(), &values.schema())?;
        writer.write(values)?;
        self.values = writer.into_inner()?.into();
        if self.values.len() > MAX_BOUND_BYTES { Err(too_many_values()) } else { Ok(()) }
    }

    pub fn values(&self) -> Result<Option<RecordBatch>> {
        if self.values.is_empty() {
            return Ok(None);
        }
        if self.values.len() > MAX_BOUND_BYTES {
            return Err(too_many_values());
        }
        let reader = StreamReader::try_new(&self.values[..], None)?;
        Ok(Some(concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>()?)?))
    }
}
