//! What this client and the server add to Flight SQL. Other drivers need none of it.
//!
//! The client writes a statement's ticket itself, so it skips `GetFlightInfo` and takes one round trip.

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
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
const MAX_BOUND_BYTES: usize = 64 << 20;
/// A column of NULLs takes no bytes until it is given a type.
const MAX_BOUND_ROWS: usize = 10_000_000;

/// What a ticket or a prepared statement's handle holds. It is all that running the statement
/// takes, so the server keeps nothing for either.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Handle {
    #[prost(string, tag = "1")]
    pub sql: String,
    /// An Arrow stream of one batch with a column for each parameter, or nothing.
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

/// Refuses values that are past the limits.
pub fn check_bound(bytes: usize, rows: usize) -> Result<()> {
    if bytes <= MAX_BOUND_BYTES && rows <= MAX_BOUND_ROWS {
        return Ok(());
    }
    let limit = format!("{} MiB and {MAX_BOUND_ROWS} rows", MAX_BOUND_BYTES >> 20);
    Err(Error::new(format!("too much is bound to the statement: the limit is {limit}"))
        .with_hint("bind fewer rows at a time, or load them in bulk"))
}

impl Handle {
    pub fn of(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), ..Self::default() }
    }

    pub fn bind(&mut self, values: &RecordBatch) -> Result<()> {
        let mut writer = StreamWriter::try_new(Vec::new(), &values.schema())?;
        writer.write(values)?;
        self.values = writer.into_inner()?.into();
        check_bound(self.values.len(), values.num_rows())
    }

    pub fn values(&self) -> Result<Option<RecordBatch>> {
        let values = StreamDecoder::new().decode(&mut Buffer::from(self.values.clone()))?;
        check_bound(self.values.len(), values.as_ref().map_or(0, RecordBatch::num_rows)).map(|()| values)
    }
}
