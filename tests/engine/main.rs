//! The engine in one process: GROUP BY against a reference, and the paths that only large or
//! awkward inputs take.

mod group_by;
mod harness;
mod joins;
mod loads;
mod random_table;
mod replanning;
mod retries;
mod spills;
