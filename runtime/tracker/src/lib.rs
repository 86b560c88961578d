//! Decides which task a free slot gets, and what a failure means. Reads no clock and does no I/O,
//! so any schedule can be replayed from its events.
//!
//! ```text
//! Event ─► JobTracker ─► Commands
//!           ├─ Scheduler: which job gets the next slot
//!           ├─ Job, Run:  which of its tasks, and on which worker
//!           └─ Workers:   who has a free slot, and who is to be avoided
//! ```
//!
//! The tracker knows tasks only by number. A job's owner adds each stage when its inputs are done,
//! which is what lets it plan that stage from real sizes.

mod admission;
mod adoption;
mod job;
mod messages;
mod run;
#[cfg(test)]
mod scenarios;
mod schedulers;
mod settings;
mod sweep;
mod tracker;
mod workers;

pub use admission::Refusal;
pub use messages::{
    AttemptId, Cause, Command, Event, Failure, JobId, JobSpec, KillReason, Kind, Load, Locality, Priority, Progress,
    RackId, Reason, RunId, StageSpec, Success, TaskId, TaskSpec, Tick, Work, WorkerId,
};
pub use schedulers::{Policy, Pool, PoolUse, Queue, SchedulerConfig};
pub use settings::Settings;
pub use tracker::JobTracker;
pub use workers::{Standing, WorkerUse};
