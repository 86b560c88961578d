//! Cuts a logical plan into stages, and plans each stage's tasks once its inputs are known. It
//! never runs a task or knows a worker.
//!
//! ```text
//! LogicalPlan ─► compile ─► Job ─► Schedule ─► Tasks
//!                            │         ▲
//!                         explain   real sizes
//! ```

mod compile;
mod explain;
mod programs;
mod schedule;
mod sizing;
mod tables;

pub use compile::{Destination, compile};
pub use explain::{StageReport, explain};
pub use mapfold_sql::MemoryTable;
pub use programs::Dataflow;
pub use schedule::{Action, MAX_ROUNDS, Schedule};
pub use sizing::Sizing;
pub use tables::FileTable;

/// What planning returns.
pub type Result<T> = std::result::Result<T, mapfold_sql::SqlError>;
