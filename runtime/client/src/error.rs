//! Why something failed, in words for a person, and how that travels as a gRPC status.

use serde::{Deserialize, Serialize};
use tonic::{Code, Status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

const HINT: &str = "\nhint: ";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    /// Where in the statement, if a part of it is at fault.
    pub position: Option<Position>,
    /// The server could not be reached or has stopped leading. The statement is not at fault.
    pub is_unavailable: bool,
}

/// Lines and columns count from 1, columns in characters, and the end is exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
}

/// What broke the connection, if the status is not the server's own.
pub(crate) fn broken_by(status: &Status) -> Option<&dyn std::error::Error> {
    std::iter::successors(std::error::Error::source(status), |error| error.source()).last()
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, position: None, is_unavailable: false }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub(crate) fn unavailable(message: String) -> Self {
        Self { is_unavailable: true, ..Self::new(message) }
    }

    pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Self {
        Self::new(format!("the server's answer cannot be read: {cause}"))
            .with_hint("use the same version of mapfold as the server")
    }

    pub(crate) fn from_status(url: &str, status: &Status) -> Self {
        if let Some(cause) = broken_by(status) {
            return Self::unavailable(format!("cannot reach {url}: {cause}"));
        }
        let error = match status.message().split_once(HINT) {
            _ if status.code() == Code::Unimplemented => Self::new(format!("{url} does not run SQL")),
            Some((message, hint)) => Self::new(message).with_hint(hint),
            None => Self::new(status.message()),
        };
        Self { is_unavailable: matches!(status.code(), Code::Unavailable | Code::Cancelled), ..error }
    }
}

/// The message says everything, for drivers that show only that.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        // A status travels in headers, of which drivers take 8 KiB, and is escaped on the way.
        const MAX_BYTES: usize = 1000;
        let short = |text: &str| text[..text.floor_char_boundary(MAX_BYTES)].to_owned();
        let place = error.position.map(|at| format!(" (line {}, column {})", at.line, at.column));
        let hint = error.hint.map(|hint| format!("{HINT}{}", short(&hint)));
        let code = if error.is_unavailable { Code::Unavailable } else { Code::InvalidArgument };
        Status::new(code, [Some(short(&error.message)), place, hint].into_iter().flatten().collect::<String>())
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(error.to_string())
    }
}
