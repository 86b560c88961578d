//! The block store, stored tables and the cluster, through the `mapfold` binary and real processes.

mod cluster;
mod crashes;
mod files;
mod format;
mod harness;
mod masters;
mod recovery;
mod scheduling;
mod security;
mod tables;
mod takeover;
