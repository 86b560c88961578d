//! What one task does, on one core and within its memory. It never knows who scheduled it.
//!
//! ```text
//! source ─► steps ─► combiner ─► output buffer ─► memory, or spills merged into one file
//! ```
//!
//! Batches are pushed from the source through the steps, with no threads or futures between them.

mod batch;
mod context;
mod error;
mod expr;
mod group;
mod join;
mod keys;
mod memory;
mod program;
mod shuffle;
mod sort;
mod source;
mod spill;
mod steps;
mod task;
mod vector;

pub use batch::Batch;
pub use context::{Attempt, Counter, Counters, Counts, Inputs, Resources, Sink, Sinks};
pub use error::{Error, Result};
pub use memory::Pool;
pub use program::{await_hangup, keep, own_command};
pub use shuffle::{BlockInfo, Blocks, Fetch, Output, Packed, Rows};
pub use spill::Scratch;
pub use task::run;
