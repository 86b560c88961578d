//! Decides which task a free slot gets, and what a failure means. Reads no clock and does no I/O,
//! so any schedule can be replayed from its events.
//!
//! The tracker knows tasks only by number. A job's owner adds each stage when its inputs are done,
//! which is what lets it plan that stage from real sizes.

mod job;
mod messages;
#[cfg(test)]
mod scenarios;
mod tracker;

pub use messages::{AttemptId, Command, Event, Failure, JobId, RunId, TaskId, WorkerId};
pub use tracker::JobTracker;
