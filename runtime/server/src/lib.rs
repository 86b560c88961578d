//! Sessions, the embedded engine and the daemons. It joins the planner, the job tracker, tasks and
//! the store, and holds no scheduling or query logic of its own.
//!
//! ```text
//! Session ─► plan ─► RunningJob ─► Coordinator: job tracker ─► slots, or a cluster's workers
//!                        ▲               │
//!                        └── committed outputs
//! ```

mod bad_records;
pub mod cluster;
mod cookie;
mod coordinator;
pub mod daemon;

mod engine;
mod error;
pub mod flight;
mod job;
mod journal;
mod load;
mod permits;
mod prepared;
mod remote;
mod rows;
mod session;
mod settings;
mod slots;
pub mod spark;
pub mod streaming;
pub mod tables;
mod watch;
mod web;

pub use engine::{Engine, EngineConfig, Scatter};
pub use error::{Error, Result};
pub use journal::{Cursor, Once, Retry};
pub use load::{Load, quoted};
pub use permits::Permits;
pub use rows::Rows;
pub use session::{Outcome, Session};
pub use settings::SessionState;
pub use watch::{StageProgress, Watch};

/// The stack of any thread that plans or runs a query, enough for the deepest statement that the
/// limits allow. Only the part that is touched takes memory.
pub const STACK_BYTES: usize = 256 << 20;
