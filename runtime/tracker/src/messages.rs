//! What the tracker is told, and what it answers.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{SchedulerConfig, Settings};

/// The time since any fixed moment. It never goes back.
pub type Tick = Duration;

/// Workers are numbered from zero. One that comes back may get its old number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkerId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RackId(pub u32);

/// Later jobs have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// One run of a stage within its job. A recursive query runs its stages many times. Later runs
/// have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId {
    pub job: JobId,
    pub run: RunId,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId {
    pub task: TaskId,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    VeryLow,
    Low,
    #[default]
    Normal,
    High,
    VeryHigh,
}

impl Priority {
    pub const ALL: [Self; 5] = [Self::VeryLow, Self::Low, Self::Normal, Self::High, Self::VeryHigh];

    pub fn name(self) -> &'static str {
        ["very_low", "low", "normal", "high", "very_high"][self as usize]
    }
}

/// A task that reads a shuffle is a reduce, and any other is a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Map,
    Reduce,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobSpec {
    pub user: Arc<str>,
    /// Its pool or queue, if not the scheduler's choice.
    pub pool: Option<Arc<str>>,
    pub priority: Priority,
    pub max_maps: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StageSpec {
    pub kind: Kind,
    /// The finished runs whose outputs its tasks read.
    pub reads: Vec<RunId>,
    pub tasks: Vec<TaskSpec>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskSpec {
    /// The workers that have its input on their disks.
    pub near: Vec<WorkerId>,
    /// The size of its input.
    pub bytes: u64,
    /// Of all that says what it does and where it stands in its job, if it is to outlive this tracker.
    pub digest: Option<u64>,
}

/// Names what an attempt does, alike for every tracker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Work {
    pub job: JobId,
    pub digest: u64,
}

/// Of a worker's whole machine, whatever is running on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub runnable_per_core: f32,
    pub is_short_of_memory: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The share of its input that an attempt has read.
    pub done: f32,
    /// Changes whenever it does anything.
    pub pulse: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Success {
    /// Equal for two attempts of a task only if their outputs are the same, row for row.
    pub fingerprint: u64,
    /// Whether the output stays on its worker, and is lost with it.
    pub is_on_worker: bool,
}

/// Why an attempt failed, sorted by the remedy. `E` is the cause, which is only passed on.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure<E> {
    /// It could not fetch this attempt's output: make that again.
    InputLost { producer: AttemptId, cause: E },
    /// A disk or a process let it down: try again, elsewhere if there is an elsewhere.
    Machine(E),
    /// The query or its data is at fault, and would be anywhere: fail the job.
    Query(E),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event<E> {
    /// A worker that `is_local` shares the tracker's process, and sends no heartbeats.
    WorkerJoined {
        worker: WorkerId,
        rack: RackId,
        slots: usize,
        is_local: bool,
        /// What it has done or is doing for an earlier tracker. That of a job which is never submitted
        /// is forgotten at [`Event::JobClosed`].
        holds: Vec<Work>,
    },
    Heartbeat {
        worker: WorkerId,
        load: Load,
        attempts: Vec<(AttemptId, Progress)>,
    },
    /// A draining worker finishes its tasks and gets no more.
    WorkerDraining {
        worker: WorkerId,
        draining: bool,
    },
    WorkerLost(WorkerId),
    JobSubmitted {
        job: JobId,
        spec: JobSpec,
    },
    StageAdded {
        job: JobId,
        run: RunId,
        spec: StageSpec,
    },
    PriorityChanged {
        job: JobId,
        priority: Priority,
    },
    /// The job's owner wants this attempt's output, and cannot fetch it.
    OutputLost {
        producer: AttemptId,
        cause: E,
    },
    /// Its owner has all it wanted, or has cancelled it.
    JobClosed(JobId),
    /// Every launched attempt ends with one of these, a killed one too, unless its worker is lost.
    AttemptEnded {
        attempt: AttemptId,
        worker: WorkerId,
        outcome: Result<Success, Failure<E>>,
    },
    Configured(Box<(Settings, SchedulerConfig)>),
    /// Is due at [`JobTracker::wake_at`](crate::JobTracker::wake_at).
    Tick,
}

/// How near an attempt runs to its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    Node,
    Rack,
    Remote,
    /// Its input is on no worker's disk.
    None,
}

/// Why an attempt is launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Its task was waiting.
    Turn,
    Backup,
    /// Its worker holds the work already.
    Adoption,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KillReason {
    JobEnded,
    /// Another attempt of its task finished first.
    Beaten,
    Preempted,
    Hung,
    /// An output that it reads was made again and came out different.
    InputChanged,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause<E> {
    Task(E),
    /// The last of a task's failures was to make no progress for this long.
    Hung(Duration),
    /// There has been no worker for this long.
    NoWorker(Duration),
    NoSuchQueue(Arc<str>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command<E> {
    /// It is to read the outputs that are committed now.
    Launch {
        attempt: AttemptId,
        worker: WorkerId,
        locality: Locality,
        reason: Reason,
        work: Option<Work>,
    },
    Kill {
        attempt: AttemptId,
        worker: WorkerId,
        reason: KillReason,
    },
    /// This attempt's output is now its task's output. If it `differs`, the task had another.
    Commit {
        attempt: AttemptId,
        differs: bool,
        /// A digest of the outputs that it was made from.
        inputs: u64,
    },
    /// Comes once for each run, when all its tasks have first been committed.
    StageDone {
        job: JobId,
        run: RunId,
    },
    /// An output that this run was made from has changed, so its own are void until committed again.
    Redo {
        job: JobId,
        run: RunId,
    },
    /// The job is over, as if it had been closed.
    JobFailed {
        job: JobId,
        cause: Cause<E>,
    },
    /// The worker has been silent too long and counts as lost: hang up on it.
    Dismiss(WorkerId),
}
