//! Threads that stand in for a task tracker. They run what the job tracker launches, and tell each
//! job's owner what it commits. Which task runs when is the tracker's business alone.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use mapfold_exec::{Attempt, Counters, Inputs, Output, Resources};
use mapfold_job::Task;
use mapfold_tracker::{AttemptId, Command, Event, Failure, JobId, JobTracker, RunId, TaskId, WorkerId};

use crate::error::contain;
use crate::{Error, Result, STACK_BYTES};

type Cause = mapfold_exec::Error;

/// What a job's owner hears. The channel closes when the job has ended and its attempts have too.
pub(crate) enum News {
    Committed(TaskId, Arc<Output>),
    StageDone(RunId),
    Failed(Cause),
}

/// One run of a stage.
pub(crate) struct Run {
    pub tasks: Vec<Task>,
    pub inputs: Arc<Inputs>,
    pub counters: Arc<Counters>,
}

pub(crate) struct Slots {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
    resources: Arc<Resources>,
    encodes_tasks: bool,
}

#[derive(Default)]
struct State {
    tracker: JobTracker,
    jobs: HashMap<JobId, Job>,
    submitted: u64,
    launched: VecDeque<Launch>,
    /// The flag that stops each attempt that has been launched and has not ended.
    switches: HashMap<AttemptId, Arc<AtomicBool>>,
    stopping: bool,
}

struct Job {
    runs: HashMap<RunId, Arc<Run>>,
    news: Sender<News>,
}

struct Launch {
    id: AttemptId,
    run: Arc<Run>,
    cancelled: Arc<AtomicBool>,
    /// Keeps the job's channel open until the attempt has let go of all that it holds.
    news: Sender<News>,
}

impl Slots {
    pub fn start(count: usize, resources: Resources, encodes_tasks: bool) -> Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            has_work: Condvar::new(),
            resources: resources.into(),
            encodes_tasks,
        });
        let mut slots = Self { shared, threads: Vec::new() };
        for _ in 0..count {
            let shared = slots.shared.clone();
            let thread =
                std::thread::Builder::new().name("slot".into()).stack_size(STACK_BYTES).spawn(move || shared.serve());
            slots.threads.push(thread.map_err(|error| Error::new(format!("cannot start {count} slots: {error}")))?);
        }
        slots.shared.tell(&mut slots.shared.lock(), Event::WorkerJoined { worker: WorkerId(0), slots: count }, None);
        Ok(slots)
    }

    pub fn submit(&self) -> (JobId, Receiver<News>) {
        let (mut state, (news, receiver)) = (self.shared.lock(), channel());
        state.submitted += 1;
        let job = JobId(state.submitted);
        state.jobs.insert(job, Job { runs: HashMap::new(), news });
        self.shared.tell(&mut state, Event::JobSubmitted(job), None);
        (job, receiver)
    }

    pub fn add_stage(&self, job: JobId, id: RunId, run: Run) {
        let (mut state, tasks) = (self.shared.lock(), run.tasks.len() as u32);
        if let Some(entry) = state.jobs.get_mut(&job) {
            entry.runs.insert(id, Arc::new(run));
            self.shared.tell(&mut state, Event::StageAdded { job, run: id, tasks }, None);
        }
    }

    /// Stops whatever the job still has running.
    pub fn close(&self, job: JobId) {
        let mut state = self.shared.lock();
        state.jobs.remove(&job);
        self.shared.tell(&mut state, Event::JobClosed(job), None);
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.shared.lock().stopping = true;
        self.shared.has_work.notify_all();
        for thread in self.threads.drain(..) {
            // Attempts contain their own panics, and there is nobody left to tell of any other.
            thread.join().ok();
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the tracker an event, with the output of the attempt that it is about, and obeys.
    fn tell(&self, state: &mut State, event: Event<Cause>, output: Option<&Arc<Output>>) {
        for command in state.tracker.step(event) {
            let (job, news) = match command {
                Command::Launch { attempt: id, .. } => {
                    let (job, cancelled) = (&state.jobs[&id.task.job], Arc::<AtomicBool>::default());
                    state.switches.insert(id, cancelled.clone());
                    state.launched.push_back(Launch {
                        id,
                        run: job.runs[&id.task.run].clone(),
                        cancelled,
                        news: job.news.clone(),
                    });
                    self.has_work.notify_one();
                    continue;
                }
                Command::Kill { attempt, .. } => {
                    state.switches[&attempt].store(true, Ordering::Relaxed);
                    continue;
                }
                Command::Commit(AttemptId { task, .. }) => {
                    (task.job, News::Committed(task, output.expect("only a success is committed").clone()))
                }
                Command::StageDone { job, run } => {
                    state.jobs.get_mut(&job).map(|entry| entry.runs.remove(&run));
                    (job, News::StageDone(run))
                }
                Command::JobFailed { job, cause } => (job, News::Failed(cause)),
            };
            // An owner that has stopped listening is about to close its job.
            state.jobs.get(&job).map(|entry| entry.news.send(news));
        }
    }

    fn serve(&self) {
        loop {
            let idle = |state: &mut State| state.launched.is_empty() && !state.stopping;
            let next = self
                .has_work
                .wait_while(self.lock(), idle)
                .unwrap_or_else(PoisonError::into_inner)
                .launched
                .pop_front();
            let Some(Launch { id, run, cancelled, news }) = next else { return };
            let (resources, inputs, counters) = (self.resources.clone(), run.inputs.clone(), run.counters.clone());
            let attempt = Attempt { resources, inputs, counters, cancelled };
            let result = contain(|| self.run(&run.tasks[id.task.index as usize], attempt), Cause::query).map(Arc::new);
            let outcome = match &result {
                Ok(_) => Ok(()),
                Err(cause @ Cause::Machine { .. }) => Err(Failure::Machine(cause.clone())),
                Err(cause) => Err(Failure::Query(cause.clone())),
            };
            let mut state = self.lock();
            state.switches.remove(&id);
            self.tell(&mut state, Event::AttemptEnded { attempt: id, outcome }, result.as_ref().ok());
            drop((state, result, run, news));
        }
    }

    fn run(&self, task: &Task, attempt: Attempt) -> Result<Output, Cause> {
        if !self.encodes_tasks {
            return mapfold_exec::run(task, attempt);
        }
        let decoded = task.encode().and_then(|bytes| Task::decode(&bytes));
        mapfold_exec::run(&decoded.map_err(|error| Cause::query(format!("cannot encode a task: {error}")))?, attempt)
    }
}
