//! What this client and the server add to Flight SQL. Other drivers need none of it.
//!
//! A statement's ticket is its text, so the client skips `GetFlightInfo` and takes one round trip.

use serde::{Deserialize, Serialize};

/// With this header, a result's stream also carries [`Event`]s.
pub const EVENTS_HEADER: &str = "mapfold-events";

/// The type of the Flight action whose body is a [`Request`].
pub const ACTION: &str = "mapfold";

/// A bulk load with this option counts only if its last message has this as its metadata. To a
/// server, an upload that was given up can look like one that has ended.
pub const END_OF_LOAD: &str = "mapfold-end";

/// Flight's own action that ends a session.
pub const CLOSE_SESSION: &str = "CloseSession";

/// Flight's own options for what a bulk load does with a table that is already there.
pub use arrow_flight::sql::TableExistsOption as IfExists;

/// A message holds at least one row, however long.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    /// Where in the statement, if a part of it is at fault.
    pub position: Option<Position>,
}

/// Lines and columns count from 1, columns in characters, and the end is exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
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
    Text(String),
    Changed(u64),
    Failed(Error),
}

/// JSON, as is its answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    SetVariable {
        name: String,
        text: String,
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

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, position: None }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// A status whose message says everything, for drivers that show only that.
    pub fn into_status(self, code: tonic::Code) -> tonic::Status {
        // A status travels in headers, of which drivers take 8 KiB, and is escaped on the way.
        const MAX_BYTES: usize = 1000;
        let short = |text: &str| text[..text.floor_char_boundary(MAX_BYTES)].to_owned();
        let place = self.position.map(|at| format!(" (line {}, column {})", at.line, at.column));
        let hint = self.hint.map(|hint| format!("{HINT}{}", short(&hint)));
        tonic::Status::new(code, [Some(short(&self.message)), place, hint].into_iter().flatten().collect::<String>())
    }

    pub(crate) fn from_status(url: &str, status: &tonic::Status) -> Self {
        let first: &dyn std::error::Error = status;
        if let Some(cause) = std::iter::successors(first.source(), |error| error.source()).last() {
            return Self::new(format!("cannot reach {url}: {cause}"));
        }
        match status.message().split_once(HINT) {
            _ if status.code() == tonic::Code::Unimplemented => Self::new(format!("{url} does not run SQL")),
            Some((message, hint)) => Self::new(message).with_hint(hint),
            None => Self::new(status.message()),
        }
    }
}

const HINT: &str = "\nhint: ";

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(error.to_string())
    }
}
