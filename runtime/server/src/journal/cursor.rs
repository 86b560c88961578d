//! A place in a result, with proof of which rows came before it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cursor {
    At(Mark),
    /// All the rows have come.
    End,
    /// Nothing could show that another try has the same rows up to here.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// Digests of the result's tasks, and of the outputs that they read.
    pub(crate) plan: u64,
    pub(crate) inputs: u64,
    pub(crate) task: usize,
    /// Of that task's output.
    pub(crate) fingerprint: u64,
    pub(crate) rows_sent: u64,
    pub(crate) rows: u64,
}

impl Cursor {
    /// So many rows earlier, within the batch that it follows.
    pub fn before(self, rows: u64) -> Self {
        match self {
            _ if rows == 0 => self,
            Self::At(mark) if rows <= mark.rows_sent => Self::At(Mark { rows_sent: mark.rows_sent - rows, ..mark }),
            _ => Self::Unknown,
        }
    }
}
