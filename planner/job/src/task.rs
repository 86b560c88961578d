//! One core's share of a stage, and what it reports when done.

use std::ops::Range;

use mapfold_files::BadRecord;
use serde::{Deserialize, Serialize};

use crate::{Pipeline, Shuffle, Table, Tallies};

/// All that a slot needs to run a task, apart from the outputs of the stages that it reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub pipeline: Pipeline,
    pub work: Work,
    pub shuffle: Shuffle,
    /// How many partitions a hash shuffle makes; the same throughout a job.
    pub hash_partitions: usize,
    pub settings: TaskSettings,
    pub input: Extent,
}

/// What of a session's settings a task has to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskSettings {
    pub time_zone: String,
    /// A map may skip this many records that it cannot read or evaluate.
    pub max_bad_records: u64,
}

impl Default for TaskSettings {
    fn default() -> Self {
        Self { time_zone: "UTC".into(), max_bad_records: 0 }
    }
}

/// About how much a task reads from its source, and which workers have that on their disks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    pub rows: u64,
    pub bytes: u64,
    pub near: Vec<u32>,
}

/// Which of its source's rows a task takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// Runs of partitions, each small enough to be worked on at once.
    pub units: Vec<Range<usize>>,
    pub portion: Portion,
}

/// The `index`th of `of` equal runs of rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Portion {
    pub index: usize,
    pub of: usize,
}

impl Portion {
    pub const ALL: Self = Self { index: 0, of: 1 };

    pub fn of_rows(self, rows: u64) -> Range<u64> {
        let edge = |index: usize| (u128::from(rows) * index as u128 / self.of as u128) as u64;
        edge(self.index)..edge(self.index + 1)
    }
}

/// The size of a task's output, from which later stages are planned.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub partition_rows: Vec<u64>,
    /// Of all partitions, in memory.
    pub bytes: u64,
    /// Evenly spaced sort keys, if the shuffle asked for them.
    pub sample: Option<Table>,
    pub bad_records: Vec<BadRecord>,
    pub tallies: Tallies,
}

impl Summary {
    pub fn rows(&self) -> u64 {
        self.partition_rows.iter().sum()
    }
}

impl Task {
    pub fn encode(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(self)
    }

    pub fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        postcard::from_bytes(bytes)
    }
}
