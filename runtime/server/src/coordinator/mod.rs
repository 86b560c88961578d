//! Carries out the job tracker's commands: hands attempts to workers, keeps what is committed,
//! and tells each job's owner. Which task runs when and where is the tracker's business alone.
//!
//! The embedded engine and a master differ only in their [`Worker`]s.

mod commands;
mod history;
mod jobs;
mod system;
mod views;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use mapfold_exec::{Counts, Output};
use mapfold_job::{StageId, Task};
use mapfold_storage::net::lock;

use mapfold_tracker::{
    AttemptId, Event, Failure, JobId, JobTracker, RackId, RunId, Standing, Success, Tick, Work, WorkerId,
};

pub(crate) use self::history::Ending;
use self::history::History;
pub(crate) use self::views::{AttemptView, JobView, PoolView, StageView, WorkerView};
use crate::cluster::Whereabouts;
use crate::{Error, Result};

pub(crate) type Cause = mapfold_exec::Error;

/// Where attempts run. No method may block: the coordinator's lock is held.
pub(crate) trait Worker: Send + Sync {
    fn launch(&self, launch: Launch);
    fn kill(&self, attempt: AttemptId);
    /// It counts as lost, and nothing more that it says will be heard.
    fn dismiss(&self) {}
}

/// A worker as it introduces itself.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Introduction {
    /// Absent for the threads of this process.
    pub url: Option<String>,
    pub rack: String,
    pub slots: usize,
    pub task_bytes: u64,
}

#[derive(Clone)]
pub(crate) enum Payload {
    Plain(Arc<Task>),
    Encoded(Bytes),
}

pub(crate) struct Launch {
    pub id: AttemptId,
    /// Set if the worker is to keep it for the next master, or has it from the last.
    pub work: Option<Work>,
    pub task: Payload,
    pub tasks_in_stage: usize,
    pub inputs: Vec<(StageId, Vec<Arc<Made>>)>,
    /// The job's owner, as it ends the job, waits until every copy of this is dropped.
    pub presence: Sender<News>,
}

/// What a successful attempt made. Dropping it frees the output, wherever that is.
pub(crate) struct Made {
    pub attempt: AttemptId,
    pub output: Arc<Output>,
    pub success: Success,
    pub counts: Counts,
    /// Absent if it was made in this process.
    pub whereabouts: Option<Whereabouts>,
}

/// What a job's owner hears. The channel closes when the job has been closed.
pub(crate) enum News {
    /// With a digest of the outputs that it was made from.
    Committed {
        made: Arc<Made>,
        differs: bool,
        inputs: u64,
    },
    StageDone(RunId),
    Redo(RunId),
    Failed(Error),
}

/// One run of a stage.
pub(crate) struct Run {
    pub stage: StageId,
    /// How many of the stage's tasks came before these, in earlier waves or rounds.
    pub earlier_tasks: u32,
    pub tasks: Vec<Payload>,
    /// For each stage that it reads, the runs whose outputs are that stage's.
    pub inputs: Vec<(StageId, Vec<RunId>)>,
    /// A place for each task's output, or none if only the job's owner reads them.
    pub outputs: Vec<Option<Arc<Made>>>,
}

pub(crate) struct Coordinator {
    state: Mutex<State>,
    /// Wakes the thread that keeps time.
    alarm: Condvar,
    has_joined: Condvar,
    started: Instant,
}

#[derive(Default)]
struct State {
    tracker: JobTracker,
    jobs: HashMap<JobId, Job>,
    /// Jobs of an earlier master that may yet be taken over.
    expected: BTreeSet<JobId>,
    workers: BTreeMap<WorkerId, (Introduction, Arc<dyn Worker>)>,
    joined: u32,
    racks: HashMap<String, RackId>,
    draining: Vec<String>,
    /// Where clients reach this process, if they can.
    url: Option<String>,
    history: History,
    alarm_at: Tick,
    stopping: bool,
}

struct Job {
    runs: HashMap<RunId, Run>,
    news: Sender<News>,
}

impl Coordinator {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            alarm: Condvar::new(),
            has_joined: Condvar::new(),
            started: Instant::now(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn step(&self, state: &mut State, event: Event<Cause>, made: Option<&Arc<Made>>) {
        let now = self.started.elapsed();
        for command in state.tracker.step(now, event) {
            state.obey(command, made, now);
        }
        if state.tracker.wake_at() < state.alarm_at {
            self.alarm.notify_one();
        }
    }

    pub fn tell(&self, event: Event<Cause>) {
        self.step(&mut self.lock(), event, None);
    }

    /// Tells the tracker of the passing of time, until [`Self::stop`].
    pub fn keep_time(&self) {
        let mut state = self.lock();
        while !state.stopping {
            state.alarm_at = state.tracker.wake_at();
            match state.alarm_at.checked_sub(self.started.elapsed()) {
                Some(wait) => state = self.alarm.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0,
                None => self.step(&mut state, Event::Tick, None),
            }
        }
    }

    /// Lets go of the workers, which hold on to it in turn, and only then fails the jobs: what
    /// those free must stay for the next master.
    pub fn stop(&self) {
        let mut state = self.lock();
        (state.stopping, state.tracker) = (true, JobTracker::default());
        std::mem::take(&mut state.workers).values().for_each(|(_, worker)| worker.dismiss());
        state.jobs.keys().for_each(|job| state.inform(*job, News::Failed(stopped())));
        self.alarm.notify_one();
    }

    pub fn heartbeat(&self) -> Duration {
        self.lock().tracker.settings().heartbeat()
    }

    /// An earlier worker at the same URL must be gone.
    pub fn join(&self, about: Introduction, mut holds: Vec<Work>, worker: Arc<dyn Worker>) -> WorkerId {
        let state = &mut *self.lock();
        if state.stopping {
            worker.dismiss();
            return WorkerId(state.joined);
        }
        holds.retain(|work| state.has_use_for(work.job));
        if let Some(earlier) = about.url.as_deref().and_then(|url| state.worker_at(url)) {
            self.lose_worker(state, earlier);
        }
        let (id, racks) = (WorkerId(state.joined), state.racks.len() as u32);
        state.joined += 1;
        let rack = *state.racks.entry(about.rack.clone()).or_insert(RackId(racks));
        let joined = Event::WorkerJoined { worker: id, rack, slots: about.slots, is_local: about.url.is_none(), holds };
        state.workers.insert(id, (about, worker));
        self.step(state, joined, None);
        self.tell_draining(state);
        self.has_joined.notify_all();
        id
    }

    /// Waits until the workers at some URLs are there, but only in the first `span` of its life.
    pub fn await_workers(&self, urls: impl FnOnce() -> Vec<String>, span: Duration) {
        if let Some(left) = span.checked_sub(self.started.elapsed()) {
            let mut missing = urls();
            let any_missing = |state: &mut State| {
                missing.retain(|url| state.worker_at(url).is_none());
                !missing.is_empty()
            };
            drop(self.has_joined.wait_timeout_while(self.lock(), left, any_missing));
        }
    }

    pub fn lose(&self, worker: WorkerId) {
        self.lose_worker(&mut self.lock(), worker);
    }

    fn lose_worker(&self, state: &mut State, worker: WorkerId) {
        state.dismiss(worker, self.started.elapsed());
        self.step(state, Event::WorkerLost(worker), None);
    }

    pub fn set_url(&self, url: &str) {
        self.lock().url = Some(url.into());
    }

    pub fn set_draining(&self, urls: Vec<String>) {
        let state = &mut *self.lock();
        if std::mem::replace(&mut state.draining, urls) != state.draining {
            self.tell_draining(state);
        }
    }

    fn tell_draining(&self, state: &mut State) {
        for seen in state.tracker.workers() {
            let draining = state.workers[&seen.worker].0.url.as_ref().is_some_and(|url| state.draining.contains(url));
            if draining != (seen.standing == Standing::Draining) {
                self.step(state, Event::WorkerDraining { worker: seen.worker, draining }, None);
            }
        }
    }

    /// The number of each worker that has a URL.
    pub fn worker_numbers(&self) -> HashMap<String, u32> {
        self.lock().workers.iter().filter_map(|(id, (about, _))| Some((about.url.clone()?, id.0))).collect()
    }

    /// The slots to plan for, and the least memory that a task may get, if there is a worker. A
    /// slow or draining worker's slots are left out, or each stage would wait for a backup.
    pub fn capacity(&self) -> Option<(usize, u64)> {
        let state = self.lock();
        let task_bytes = state.workers.values().map(|(about, _)| about.task_bytes).min()?;
        let ready = state.tracker.workers().into_iter().filter(|seen| seen.standing == Standing::Ready);
        Some((ready.map(|seen| seen.slots).sum::<usize>().max(1), task_bytes))
    }

    pub fn attempt_ended(&self, attempt: AttemptId, worker: WorkerId, outcome: Result<Arc<Made>, Failure<Cause>>) {
        let state = &mut *self.lock();
        state.history.end_attempt(attempt, &outcome, self.started.elapsed());
        let event = Event::AttemptEnded {
            attempt,
            worker,
            outcome: outcome.as_ref().map(|made| made.success).map_err(Clone::clone),
        };
        self.step(state, event, outcome.as_ref().ok());
    }
}

fn stopped() -> Error {
    Error::new("this master no longer leads").retryable()
}

impl State {
    fn has_use_for(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job) || self.expected.contains(&job)
    }

    fn worker_at(&self, url: &str) -> Option<WorkerId> {
        self.workers.iter().find(|(_, (about, _))| about.url.as_deref() == Some(url)).map(|(id, _)| *id)
    }
}
