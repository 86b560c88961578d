//! Why a statement failed, in words for the person who wrote it.

use mapfold_sql::{Position, SqlError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    /// Where in the statement, if a part of it is at fault.
    pub position: Option<Position>,
    /// This master no longer leads, so the statement may be sent again to one that does.
    pub is_retryable: bool,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, position: None, is_retryable: false }
    }

    pub(crate) fn retryable(self) -> Self {
        Self { is_retryable: true, ..self }
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl From<SqlError> for Error {
    fn from(SqlError { message, position, hint }: SqlError) -> Self {
        Self { hint, position, ..Self::new(message) }
    }
}

impl From<mapfold_exec::Error> for Error {
    fn from(error: mapfold_exec::Error) -> Self {
        use mapfold_exec::Error::{Machine, Query};
        match error {
            Query { message, hint } | Machine { message, hint } => Self { hint, ..Self::new(message) },
            other => Self::new(other.to_string()),
        }
    }
}

impl From<mapfold_storage::Error> for Error {
    fn from(error: mapfold_storage::Error) -> Self {
        crate::tables::refused(error).into()
    }
}

impl From<mapfold_files::Error> for Error {
    fn from(error: mapfold_files::Error) -> Self {
        mapfold_exec::Error::from(error).into()
    }
}

/// Runs `work`, so that a fault in it costs one statement and not the process.
pub(crate) fn contain<T, E>(work: impl FnOnce() -> Result<T, E>, error: impl FnOnce(String) -> E) -> Result<T, E> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause =
            panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Err(error(format!("internal error: {}", cause.unwrap_or("no cause was given"))))
    })
}
