//! The embedded engine's worker: threads for slots, and outputs that stay in this process.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use mapfold_exec::{Attempt, Counters, Counts, Output, Pool, Resources, Scratch};
use mapfold_files::Files;
use mapfold_job::Task;
use mapfold_storage::net::lock;
use mapfold_tracker::{AttemptId, Failure, Success, WorkerId};

use crate::coordinator::{Cause, Coordinator, Launch, Made, Payload, Worker};
use crate::error::contain;
use crate::streaming::PartSinks;
use crate::tables::Storage;
use crate::{Permits, remote};

/// A batch's keys, ids and values together stay within the second-level cache.
pub(crate) const BATCH_ROWS: usize = 8192;

/// How some memory is divided among slots.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub slots: usize,
    pub task_bytes: u64,
    /// For each slot's finished outputs, which go to disk when it is full.
    output_bytes: u64,
}

impl Budget {
    pub fn new(memory: u64, slots: usize) -> Self {
        /// A slot with less than this would spend most of it on its fixed buffers.
        const MIN_SLOT_BYTES: u64 = 16 << 20;
        let slots = slots.min((memory / MIN_SLOT_BYTES) as usize).max(1);
        let each = memory / slots as u64;
        Self { slots, task_bytes: each / 10 * 7, output_bytes: each / 10 * 3 }
    }

    /// For a process that holds this many of the slots.
    pub fn resources(
        self,
        slots: usize,
        storage: &Arc<Storage>,
        spill_dir: PathBuf,
        batch_rows: usize,
    ) -> Arc<Resources> {
        Arc::new(Resources {
            files: remote::mount(storage.files(), &Permits::anywhere()),
            sinks: Some(storage.clone()),
            part_sinks: Some(Arc::new(PartSinks(storage.clone()))),
            ..self.without_store(slots, spill_dir, batch_rows)
        })
    }

    /// The same for a process that cannot reach the block store.
    pub fn without_store(self, slots: usize, spill_dir: PathBuf, batch_rows: usize) -> Resources {
        Resources {
            files: remote::mount(Files::default(), &Permits::anywhere()),
            scratch: Scratch::new(spill_dir),
            outputs: Pool::new(self.output_bytes as usize * slots),
            task_bytes: self.task_bytes as usize,
            batch_rows,
            sinks: None,
            part_sinks: None,
        }
    }
}

/// Runs an attempt on this thread.
pub(crate) fn run(task: &Payload, attempt: Attempt) -> Result<Output, Cause> {
    let run = || match task {
        Payload::Plain(task) => mapfold_exec::run(task, attempt),
        Payload::Encoded(bytes) => {
            let task = Task::decode(bytes).map_err(|error| Cause::query(format!("cannot decode a task: {error}")))?;
            mapfold_exec::run(&task, attempt)
        }
    };
    contain(run, Cause::query)
}

#[derive(Default)]
pub(crate) struct Slots {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    launched: VecDeque<Launch>,
    /// The flag that stops each attempt that has been launched and has not ended.
    switches: HashMap<AttemptId, Arc<AtomicBool>>,
    stopping: bool,
}

/// An attempt that has left the queue, to be given back to [`Slots::end`].
pub(crate) struct Taken {
    pub launch: Launch,
    pub cancelled: Arc<AtomicBool>,
}

impl State {
    fn take(&mut self) -> Option<Taken> {
        let launch = self.launched.pop_front()?;
        Some(Taken { cancelled: self.switches[&launch.id].clone(), launch })
    }
}

impl Worker for Slots {
    fn launch(&self, launch: Launch) {
        let mut state = self.lock();
        state.switches.insert(launch.id, Arc::default());
        state.launched.push_back(launch);
        self.has_work.notify_one();
    }

    fn kill(&self, attempt: AttemptId) {
        self.lock().switches.get(&attempt).into_iter().for_each(|switch| switch.store(true, Ordering::Relaxed));
    }

    fn dismiss(&self) {
        self.lock().stopping = true;
        self.has_work.notify_all();
    }
}

impl Slots {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits for an attempt. Nothing means that the engine is stopping.
    pub fn next(&self) -> Option<Taken> {
        let is_idle = |state: &mut State| state.launched.is_empty() && !state.stopping;
        self.has_work.wait_while(self.lock(), is_idle).unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn queued(&self) -> Option<Taken> {
        self.lock().take()
    }

    pub fn end(
        &self,
        taken: Taken,
        outcome: Result<(Output, Counts), Cause>,
        coordinator: &Coordinator,
        worker: WorkerId,
    ) {
        let Launch { id: attempt, inputs, presence, .. } = taken.launch;
        drop(inputs);
        let outcome = match outcome {
            Ok((output, counts)) => Ok(Arc::new(Made {
                attempt,
                output: output.into(),
                success: Success::default(),
                counts,
                whereabouts: None,
            })),
            Err(cause @ Cause::Machine { .. }) => Err(Failure::Machine(cause)),
            Err(cause) => Err(Failure::Query(cause)),
        };
        self.lock().switches.remove(&attempt);
        coordinator.attempt_ended(attempt, worker, outcome);
        drop(presence);
    }

    /// One slot's life.
    pub fn serve(&self, coordinator: &Coordinator, worker: WorkerId, resources: &Arc<Resources>) {
        while let Some(taken) = self.next() {
            let outputs = |made: &[Arc<Made>]| made.iter().map(|made| made.output.clone()).collect();
            let inputs = Arc::new(taken.launch.inputs.iter().map(|(stage, made)| (*stage, outputs(made))).collect());
            let (counters, cancelled) = (Arc::<Counters>::default(), taken.cancelled.clone());
            let attempt = Attempt { resources: resources.clone(), inputs, counters: counters.clone(), cancelled };
            let outcome = run(&taken.launch.task, attempt).map(|output| (output, counters.counts()));
            self.end(taken, outcome, coordinator, worker);
        }
    }
}
