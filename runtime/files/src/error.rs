//! The one error type: a message that names the file, and the fix when there is one.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

/// Errors sorted by their remedy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The file or an option is wrong. Trying again will not help.
    Invalid,
    /// The file system failed. Another machine or another moment may succeed.
    Io(io::ErrorKind),
}

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Invalid, message: message.into(), hint: None }
    }

    /// Reads as "cannot `verb` `path`", and then the cause.
    pub fn io(verb: &str, path: &str, error: &io::Error) -> Self {
        if let Some(ours) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let cause = error.to_string();
        let cause = cause.split(" (os error").next().unwrap_or_default();
        Self { kind: ErrorKind::Io(error.kind()), message: format!("cannot {verb} {path}: {cause}"), hint: None }
    }

    /// Reports a decoder's complaint about a file, unless a failed read lies beneath it.
    pub(crate) fn damaged(path: &str, format: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        Self::beneath(error).unwrap_or_else(|| Self::invalid(format!("{path} is damaged or is not {format}: {error}")))
    }

    /// Finds one of our errors that a library has wrapped in its own.
    pub(crate) fn beneath(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        if let Some(ours) = error.downcast_ref::<Self>() {
            return Some(ours.clone());
        }
        match error.downcast_ref::<io::Error>() {
            Some(io) => Self::beneath(io.get_ref()?),
            None => Self::beneath(error.source()?),
        }
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}

/// Runs a library's decoder, some of which assert on what they read instead of checking it.
pub(crate) fn contain<T>(path: &str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(Error::invalid(format!("{path} is damaged: it cannot be decoded"))))
}
