//! Keys of groups, joins and partitions.
//!
//! ```text
//! columns ─► lanes of integers ─► packed words ─► an array, or hash slots ─► dense ids
//!            (strings: interned)   (by their measured ranges)
//! ```
//!
//! Ranges are measured as rows arrive and never taken from a file's statistics, which may lie.

mod codec;
mod hash;
mod lanes;
mod layout;
mod slots;
mod strings;
mod table;

pub(crate) use hash::hash_rows;
pub(crate) use lanes::{from_ordered, is_ordered, normalise, ordered};
pub(crate) use slots::{MAX_KEYS, MISSING, rows_where};
pub(crate) use table::KeyTable;
