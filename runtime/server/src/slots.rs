//! The embedded engine's worker: threads for slots, and outputs that stay in this process.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use mapfold_exec::{Attempt, Counters, Output, Pool, Resources, Scratch};
use mapfold_job::Task;
use mapfold_tracker::{AttemptId, Failure, Success, WorkerId};

use crate::coordinator::{Cause, Coordinator, Launch, Made, Payload, Worker};
use crate::error::contain;
use crate::tables::Storage;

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
            files: storage.files(),
            scratch: Scratch::new(spill_dir),
            outputs: Pool::new(self.output_bytes as usize * slots),
            task_bytes: self.task_bytes as usize,
            batch_rows,
            sinks: Some(storage.clone()),
            part_sinks: None,
        })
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
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next(&self) -> Option<(Launch, Arc<AtomicBool>)> {
        let is_idle = |state: &mut State| state.launched.is_empty() && !state.stopping;
        let mut state = self.has_work.wait_while(self.lock(), is_idle).unwrap_or_else(PoisonError::into_inner);
        let launch = state.launched.pop_front()?;
        let switch = state.switches[&launch.id].clone();
        Some((launch, switch))
    }

    /// One slot's life.
    pub fn serve(&self, coordinator: &Coordinator, worker: WorkerId, resources: &Arc<Resources>) {
        while let Some((Launch { id, task, inputs, presence, .. }, cancelled)) = self.next() {
            let outputs = |made: Vec<Arc<Made>>| made.iter().map(|made| made.output.clone()).collect();
            let inputs = Arc::new(inputs.into_iter().map(|(stage, made)| (stage, outputs(made))).collect());
            let counters = Arc::<Counters>::default();
            let outcome = match run(
                &task,
                Attempt { resources: resources.clone(), inputs, counters: counters.clone(), cancelled },
            ) {
                Ok(output) => {
                    let (success, counts) = (Success::default(), counters.counts());
                    Ok(Arc::new(Made { attempt: id, output: output.into(), success, counts, whereabouts: None }))
                }
                Err(cause @ Cause::Machine { .. }) => Err(Failure::Machine(cause)),
                Err(cause) => Err(Failure::Query(cause)),
            };
            self.lock().switches.remove(&id);
            coordinator.attempt_ended(id, worker, outcome);
            drop(presence);
        }
    }
}
