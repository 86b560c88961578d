//! What masters, task trackers and task processes say to each other, in postcard encoding. All are
//! of one version, so none of it is a stored format.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use mapfold_exec::{Counts, Packed};
use mapfold_job::{StageId, Summary};
use mapfold_tracker::{AttemptId, JobId, Load, Progress, Work};
use serde::{Deserialize, Serialize};

use crate::coordinator::{Cause, Introduction};

pub(super) mod generated {
    tonic::include_proto!("mapfold.tracker");
}

/// Chosen by the worker, so that it means the same under any master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct OutputName(u64);

impl OutputName {
    /// Also unlike those of the worker's earlier lives.
    pub fn fresh() -> Self {
        Self(rand::random())
    }

    pub fn path_in(self, dir: &Path) -> PathBuf {
        dir.join(format!("{:016x}.arrows", self.0))
    }
}

/// From a worker to its master. The first is `Hello`.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// With what it holds for earlier masters.
    Hello(Introduction, Vec<Work>),
    Heartbeat {
        load: Load,
        attempts: Vec<(AttemptId, Progress)>,
        orphaned: BTreeSet<JobId>,
    },
    /// The worker has `kept` the output until it is told to discard it, if it is large or names its work.
    Ended {
        attempt: AttemptId,
        kept: Option<OutputName>,
        outcome: Result<Finished, Failed>,
    },
}

/// From a master to a worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    BeatEvery(Duration),
    /// The frame's data is an [`Assignment`], which the worker passes on unread.
    Launch(AttemptId, Option<Work>),
    Kill(AttemptId),
    /// Nothing will read this output any more.
    Discard(OutputName),
    /// These jobs of earlier masters will not be taken over.
    Forget(BTreeSet<JobId>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub task: Bytes,
    pub inputs: Vec<(StageId, Vec<Input>)>,
    /// An output of up to this size goes back with the report.
    pub inline_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Input {
    pub producer: AttemptId,
    pub partition_rows: Vec<u64>,
    pub bytes: u64,
    pub place: Place,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Place {
    Inline(Packed),
    Worker(String, OutputName),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Finished {
    pub summary: Summary,
    pub counts: Counts,
    pub fingerprint: u64,
    /// The worker keeps the index of an output that is in a file.
    pub packed: Option<Packed>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Failed {
    pub cause: Cause,
    /// The attempt whose output could not be fetched.
    pub lost: Option<AttemptId>,
}

/// From a task tracker to a task process. The first is `Begin`.
#[derive(Serialize, Deserialize)]
pub(super) enum ToChild {
    Begin(Box<super::TaskTrackerOptions>),
    Run { assignment: Bytes, output: PathBuf },
    Cancel,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromChild {
    Progress(Progress),
    Ended(Box<Result<Finished, Failed>>),
}

/// Asks the shuffle service for the blocks that hold some of an output's rows.
#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    pub name: OutputName,
    pub rows: std::ops::Range<u64>,
    /// If so, it wants only to know where they are in the file.
    pub is_local: bool,
}

/// A message on a pipe: its length in eight bytes, and then itself.
pub(super) fn framed(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 8]).expect("messages have known lengths");
    let length = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&length.to_le_bytes());
    bytes
}

pub(super) fn encoded(message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(message).expect("messages have known lengths").into()
}

pub(super) fn decoded<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> std::io::Result<T> {
    postcard::from_bytes(bytes).map_err(std::io::Error::other)
}
