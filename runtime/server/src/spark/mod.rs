//! Spark as the embedded engine's one worker. It takes all of a stage's tasks at once, as a Spark job,
//! and Spark places them and retries those whose process or executor dies.
//!
//! ```text
//! Coordinator ─► Spark ─► driver.py ─► executor ─► mapfold spark-task ─► the shared location
//!                  └─► threads here, for tasks that are tiny or that use the block store
//! ```

mod driver;
mod inputs;
mod shuffle;
mod task;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use mapfold_exec::{Blocks, Counts, Fetch, Output, Resources};
use mapfold_job::{Shipped, Source, Step, Summary, Task};
use mapfold_storage::net::lock;
use mapfold_tracker::{AttemptId, WorkerId};

use self::driver::Driver;
use self::shuffle::{Folder, Place};
use self::task::{Finished, Order, from_line, to_line};
pub use self::task::{spark_clean, spark_task};
use crate::coordinator::{Cause, Coordinator, Introduction, Launch, Made, Payload, Worker};
use crate::slots::{BATCH_ROWS, Budget, Slots, Taken};
use crate::tables::{Storage, is_in_store};
use crate::{EngineConfig, Result, STACK_BYTES};

/// More than any stage has tasks, so that the waiting is in Spark's queue.
const SLOTS: usize = 1 << 20;
/// A task that reads no file and no more than this is done here sooner than Spark could start it.
const TINY_BYTES: u64 = 1 << 20;
/// A stage's outputs that travel with their reports stay within about this much together.
const INLINE_BYTES_PER_STAGE: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct SparkOptions {
    /// Where tasks leave their outputs: a URL, or a folder that all executors have mounted.
    pub shuffle: String,
    /// For `spark-submit`.
    pub arguments: Vec<String>,
    /// The memory of each task on an executor.
    pub task_memory: u64,
}

pub(crate) struct Spark {
    /// It stops before its tasks' folder goes.
    driver: Driver,
    folder: Folder,
    task_memory: u64,
    there: Slots,
    here: Slots,
    budget: Budget,
    resources: Arc<Resources>,
    outputs: Mutex<HashMap<AttemptId, Weak<Kept>>>,
}

/// A committed output. Dropping it removes its file.
struct Kept {
    place: Place,
    fetch: Arc<dyn Fetch>,
}

impl Fetch for Kept {
    fn fetch(&self, rows: Range<u64>) -> Result<Blocks, Cause> {
        self.fetch.fetch(rows)
    }

    fn lost(&self, cause: &str) -> Cause {
        self.fetch.lost(cause)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.place.discard();
    }
}

fn task_of(launch: &Launch) -> &Arc<Task> {
    match &launch.task {
        Payload::Plain(task) => task,
        Payload::Encoded(_) => unreachable!("an engine on Spark leaves the encoding to this worker"),
    }
}

/// The embedded block store is out of an executor's reach.
fn runs_here(launch: &Launch) -> bool {
    let task = task_of(launch);
    let uses_store = |step: &Step| match step {
        Step::Program(program) => program
            .setting
            .files
            .iter()
            .any(|(_, file)| matches!(file, Shipped::Stored(file) if is_in_store(&file.path))),
        other => matches!(other, Step::Write { .. } | Step::WritePart { .. }),
    };
    let inputs = launch.inputs.iter().flat_map(|(_, made)| made).map(|made| made.output.summary.bytes);
    task.pipeline.steps.iter().any(uses_store)
        || match &task.pipeline.source {
            Source::Scan(scan) => scan.splits.iter().any(|split| is_in_store(&split.file().path)),
            _ => inputs.sum::<u64>().max(task.input.bytes) <= TINY_BYTES,
        }
}

impl Worker for Spark {
    fn launch(&self, launch: Launch) {
        if runs_here(&launch) { &self.here } else { &self.there }.launch(launch);
    }

    fn kill(&self, attempt: AttemptId) {
        [&self.here, &self.there].iter().for_each(|slots| slots.kill(attempt));
    }

    fn dismiss(&self) {
        [&self.here, &self.there].iter().for_each(|slots| slots.dismiss());
    }
}

impl Spark {
    pub fn start(options: &SparkOptions, config: &EngineConfig, storage: &Arc<Storage>) -> Result<Arc<Self>> {
        let budget = Budget::new(config.memory, config.slots);
        let resources = budget.resources(budget.slots, storage, config.spill_dir.clone(), BATCH_ROWS);
        let folder = Folder::create(&options.shuffle, &resources.files)?;
        let driver = Driver::start(&options.arguments, &folder.0)?;
        let (there, here, outputs) = Default::default();
        Ok(Arc::new(Self { driver, folder, task_memory: options.task_memory, there, here, budget, resources, outputs }))
    }

    pub fn introduction(&self) -> Introduction {
        let task_bytes = Budget::new(self.task_memory, 1).task_bytes.min(self.budget.task_bytes);
        Introduction { url: None, rack: "spark".into(), slots: SLOTS, task_bytes }
    }

    /// The slots to plan for.
    pub fn cores(&self) -> usize {
        self.driver.cores()
    }

    /// Returns when the engine stops.
    pub fn serve(&self, coordinator: &Coordinator, worker: WorkerId) {
        std::thread::scope(|scope| {
            let thread = || std::thread::Builder::new().name("spark".into()).stack_size(STACK_BYTES);
            let run_here = move || {
                while let Some(taken) = self.here.next() {
                    let finished = self.order(&taken.launch).carry_out(&self.resources, taken.cancelled.clone());
                    let made = finished.map(|finished| self.keep(taken.launch.id, finished));
                    self.here.end(taken, made, coordinator, worker);
                }
            };
            (0..self.budget.slots)
                .for_each(|_| drop(thread().spawn_scoped(scope, run_here).expect("threads can be started")));
            while let Some(first) = self.there.next() {
                // A stage's tasks are launched under the coordinator's lock, so after this all are queued.
                coordinator.heartbeat();
                let job: Vec<Taken> = [first].into_iter().chain(std::iter::from_fn(|| self.there.queued())).collect();
                let run = move || self.run_there(job, coordinator, worker);
                thread().spawn_scoped(scope, run).expect("threads can be started");
            }
        });
    }

    fn run_there(&self, job: Vec<Taken>, coordinator: &Coordinator, worker: WorkerId) {
        let is_unwanted = || job.iter().all(|taken| taken.cancelled.load(Ordering::Relaxed));
        let title = format!("mapfold's job {}", job[0].launch.id.task.job.0);
        let lines: Result<Vec<_>, _> = job.iter().map(|taken| to_line(&self.order(&taken.launch))).collect();
        let reports = lines.and_then(|lines| self.driver.run(&title, &lines, &is_unwanted));
        for (index, taken) in job.into_iter().enumerate() {
            let finished = reports.as_ref().map_err(Clone::clone).and_then(|reports| from_line(&reports[index])?);
            let made = finished.map(|finished| self.keep(taken.launch.id, finished));
            self.there.end(taken, made, coordinator, worker);
        }
    }

    fn order(&self, launch: &Launch) -> Order {
        let outputs = lock(&self.outputs);
        let input = |made: &Arc<Made>| {
            let Summary { partition_rows, bytes, .. } = &made.output.summary;
            let kept = outputs[&made.attempt].upgrade().expect("the launch holds on to it");
            (
                Summary { partition_rows: partition_rows.clone(), bytes: *bytes, ..Summary::default() },
                kept.place.clone(),
            )
        };
        Order {
            task: task_of(launch).clone(),
            inputs: launch.inputs.iter().map(|(stage, made)| (*stage, made.iter().map(input).collect())).collect(),
            folder: self.folder.0.clone(),
            inline_bytes: INLINE_BYTES_PER_STAGE / launch.tasks_in_stage,
            memory: self.task_memory,
        }
    }

    fn keep(&self, attempt: AttemptId, Finished { summary, counts, place }: Finished) -> (Output, Counts) {
        let kept = Arc::new(Kept { fetch: place.clone().open(&self.resources.files), place });
        let mut outputs = lock(&self.outputs);
        if outputs.len() == outputs.capacity() {
            outputs.retain(|_, kept| kept.strong_count() > 0);
        }
        outputs.insert(attempt, Arc::downgrade(&kept));
        (Output::fetched(summary, kept), counts)
    }
}
