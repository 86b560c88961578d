//! A compiled query: a serialisable graph of stages. The planner writes these types and tasks read
//! them; nothing here plans or runs anything.
//!
//! ```text
//! Job ─► Stage ─► Pipeline: Source ─► Step ─► Step ─► Shuffle ─► (Source of a later stage)
//! ```

mod bounds;
mod expr;
mod program;
mod stage;
mod step;
mod tallies;
mod task;
mod wire;

pub use bounds::bounds;
pub use expr::{Column, Comparison, Expr, Literal};
pub use program::{Program, Role, Setting, Shipped};
pub use stage::{Job, Loop, Pipeline, Scan, Shuffle, Source, Stage, StageId};
pub use step::{
    AggregateCall, Aggregation, Condition, Filter, Frame, FrameEdge, FrameUnit, Join, JoinKind, Presence, Side, Sieve,
    Sort, SortKey, Step, Unnest, Window, WindowCall,
};
pub use tallies::Tallies;
pub use task::{Extent, Portion, Summary, Task, TaskSettings, Work};
pub use wire::Table;
