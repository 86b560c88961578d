//! Why a task stopped, sorted by the remedy.

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// The query or its data is at fault, and would be on any machine.
    #[error("{message}")]
    Query { message: String, hint: Option<String> },
    /// A disk let the task down. Another attempt may succeed.
    #[error("{message}")]
    Machine { message: String, hint: Option<String> },
    /// Another task's output cannot be fetched. Whoever supplied the inputs numbered them.
    #[error("{message}")]
    InputLost { input: usize, message: String },
    #[error("the query was cancelled")]
    Cancelled,
    /// A LIMIT has its rows, so the steps before it can stop. It never leaves a task.
    #[error("no more rows are wanted")]
    Enough,
}

impl Error {
    pub fn query(message: impl Into<String>) -> Self {
        Self::Query { message: message.into(), hint: None }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::query(mapfold_functions::message(&error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<mapfold_files::Error> for Error {
    fn from(mapfold_files::Error { kind, message, hint }: mapfold_files::Error) -> Self {
        match kind {
            mapfold_files::ErrorKind::Invalid => Self::Query { message, hint },
            mapfold_files::ErrorKind::Io(_) => Self::Machine { message, hint },
        }
    }
}
