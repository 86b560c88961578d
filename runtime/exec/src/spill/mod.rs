//! Rows on disk: runs of checksummed Arrow IPC blocks in private files, and their merging.

mod merge;
mod run;
mod scratch;

pub(crate) use merge::{Order, merge};
pub(crate) use run::{Block, BlockReader, Run, RunWriter, decode, encode};
pub(crate) use scratch::Folder;
pub use scratch::Scratch;
