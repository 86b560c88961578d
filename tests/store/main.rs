//! The block store and stored tables, through the `mapfold` binary and real processes.

mod cluster;
mod crashes;
mod files;
mod format;
mod harness;
mod tables;
