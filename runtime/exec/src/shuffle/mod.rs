//! A task's output, from the buffer that collects it to the readers in later stages.
//!
//! ```text
//! batches ─► chunks, each grouped by partition ─┬─ all fit ────────────────────► in memory
//!                                               └─ spills, in the background ─► merged file
//! ```

mod buffer;
mod output;
mod packed;
mod partition;
mod spiller;

pub(crate) use buffer::OutputBuffer;
pub use output::{Output, Rows};
pub(crate) use output::{read, read_all};
pub use packed::{BlockInfo, Blocks, Fetch, Packed};
