//! Tasks on other machines.
//!
//! ```text
//! master                         worker                      one for each slot
//! Coordinator ─► link ══ one ══► TaskTracker ── pipes ─────► task process
//!                       stream        │                          │ writes
//! result ◄── fetch ◄════ Flight ═ shuffle service ◄── files ◄────┘ and fetches from other workers
//! ```
//!
//! An output outlives its task's process: a small one goes to the master with the report and on to
//! its readers with their tasks, and any other is a file that the task tracker serves.

mod attempts;
mod child;
mod fetch;
mod link;
mod protocol;
mod shuffle;
mod task_process;
mod task_tracker;

pub(crate) use link::Whereabouts;
pub use link::tracker_service;
pub use task_process::task_process;
pub(crate) use task_tracker::Activity;
pub use task_tracker::{TaskTracker, TaskTrackerOptions};
