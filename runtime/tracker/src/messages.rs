//! What the tracker is told, and what it answers.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkerId(pub u32);

/// Later jobs have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct JobId(pub u64);

/// One run of a stage within its job. A recursive query runs its stages many times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId {
    pub job: JobId,
    pub run: RunId,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AttemptId {
    pub task: TaskId,
    pub number: u32,
}

/// Why an attempt failed, sorted by the remedy. `E` is the cause, which is only passed on.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure<E> {
    /// A disk or a process let it down: try again, elsewhere if there is an elsewhere.
    Machine(E),
    /// The query or its data is at fault, and would be anywhere: fail the job.
    Query(E),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event<E> {
    WorkerJoined {
        worker: WorkerId,
        slots: usize,
    },
    WorkerLost(WorkerId),
    JobSubmitted(JobId),
    StageAdded {
        job: JobId,
        run: RunId,
        tasks: u32,
    },
    /// Its owner has all it wanted, or has cancelled it.
    JobClosed(JobId),
    /// Every launched attempt ends with one of these, a killed one too, unless its worker is lost.
    AttemptEnded {
        attempt: AttemptId,
        outcome: Result<(), Failure<E>>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command<E> {
    Launch {
        attempt: AttemptId,
        worker: WorkerId,
    },
    Kill {
        attempt: AttemptId,
        worker: WorkerId,
    },
    /// This attempt's output is its task's output. No other attempt's will be.
    Commit(AttemptId),
    StageDone {
        job: JobId,
        run: RunId,
    },
    JobFailed {
        job: JobId,
        cause: E,
    },
}
