//! An engine: a job tracker, its workers and a block store. Embedded, all are in this process and
//! threads are the slots; on a master, workers attach over the network.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mapfold_files::FileSystem;
use mapfold_job::{Job, Source};
use mapfold_stages::Sizing;
use mapfold_storage::names::User;
use mapfold_tracker::{Event, SchedulerConfig, Settings};
use sysinfo::System;

use crate::coordinator::{Coordinator, Introduction};
use crate::journal::{Detached, Journal};
use crate::slots::{BATCH_ROWS, Budget, Slots};
use crate::spark::{Spark, SparkOptions};
use crate::tables::Storage;
use crate::{Error, Once, Outcome, Permits, Result, Retry, STACK_BYTES, Session};

/// A cluster's tasks are shorter than the embedded engine's, so that a failure or a straggler
/// costs less.
const MAX_CLUSTER_TASK_INPUT_BYTES: u64 = 64 << 20;
/// A job that is planned while there is no worker counts on one slot with this much memory.
const ASSUMED_TASK_BYTES: u64 = 128 << 20;

/// How long into its term a master waits for the workers that it knows of, before it plans without them.
const WAIT_FOR_WORKERS: Duration = Duration::from_secs(1);

/// Planning a job again opens its files, and a dead S3 or HDFS must not keep a master out of office.
const WAIT_FOR_JOBS: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct EngineConfig {
    /// For all running tasks and their outputs together.
    pub memory: u64,
    /// How many tasks run at once, if there is memory for that many.
    pub slots: usize,
    pub data_dir: PathBuf,
    /// The folder under which spill files go.
    pub spill_dir: PathBuf,
    pub scatter: Option<Scatter>,
}

/// For tests: makes small queries take the paths of large ones on a cluster. A stage gets up to
/// `tasks` tasks however few its rows, and each task is encoded and decoded before it runs.
#[derive(Clone, Copy, Debug)]
pub struct Scatter {
    pub tasks: usize,
    pub partitions: usize,
    pub batch_rows: usize,
}

impl EngineConfig {
    /// Three quarters of the machine's memory, all its cores, and the user's folders.
    /// `MAPFOLD_SCATTER=tasks,partitions,batch_rows` sets [`Scatter`].
    pub fn from_env() -> Result<Self> {
        let mut system = System::new().map_err(|error| Error::new(format!("cannot measure memory: {error}")))?;
        system.refresh_memory();
        let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        Ok(Self {
            memory: total / 4 * 3,
            slots: std::thread::available_parallelism().map_or(1, Into::into),
            data_dir: dirs::data_dir().unwrap_or_default().join("mapfold"),
            spill_dir: std::env::temp_dir(),
            scatter: std::env::var("MAPFOLD_SCATTER").ok().map(|text| Scatter::parse(&text)).transpose()?,
        })
    }
}

impl Scatter {
    fn parse(text: &str) -> Result<Self> {
        let numbers =
            text.split(',').map(|part| part.parse::<std::num::NonZeroU16>().map(|number| number.get().into()));
        match numbers.collect::<Result<Vec<usize>, _>>().as_deref() {
            Ok(&[tasks, partitions, batch_rows]) => Ok(Self { tasks, partitions, batch_rows }),
            _ => Err(Error::new(format!(
                "MAPFOLD_SCATTER is {text}, and should be like 5,7,3: tasks, partitions, batch rows"
            ))),
        }
    }
}

/// Clones share one engine, which stops when the last of them and of its sessions is dropped.
#[derive(Clone)]
pub struct Engine(Arc<Parts>);

struct Parts {
    coordinator: Arc<Coordinator>,
    storage: Arc<Storage>,
    journal: Arc<Journal>,
    is_cluster: bool,
    scatter: Option<Scatter>,
    threads: Vec<JoinHandle<()>>,
    aside: OnceLock<Result<Engine>>,
    permits: Permits,
    spark: Option<Arc<Spark>>,
}

impl Parts {
    fn start(storage: Arc<Storage>, is_cluster: bool, scatter: Option<Scatter>) -> Result<Self> {
        let coordinator = Coordinator::new();
        let mut parts = Self {
            journal: Journal::new(storage.clone(), coordinator.clone(), is_cluster),
            coordinator,
            storage,
            is_cluster,
            scatter,
            threads: Vec::new(),
            aside: OnceLock::new(),
            permits: Permits::default(),
            spark: None,
        };
        parts.spawn("clock", Coordinator::keep_time)?;
        Ok(parts)
    }

    fn stop(&self) {
        self.journal.close();
        self.coordinator.stop();
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Coordinator) + Send + 'static) -> Result<()> {
        let coordinator = self.coordinator.clone();
        let thread =
            std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(move || work(&coordinator));
        self.threads.push(thread.map_err(|error| Error::new(format!("cannot start a {name} thread: {error}")))?);
        Ok(())
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.stop();
        for thread in self.threads.drain(..) {
            // Attempts contain their own panics, and there is nobody left to tell of any other.
            thread.join().ok();
        }
    }
}

impl Engine {
    /// The embedded engine.
    pub fn start(config: EngineConfig) -> Result<Self> {
        Self::embedded(Storage::embedded(config.data_dir.clone()), config)
            .inspect(|engine| engine.permits().allow_all())
    }

    /// The embedded engine, with Spark's executors for its slots.
    pub fn on_spark(config: EngineConfig, options: &SparkOptions) -> Result<Self> {
        let storage = Storage::embedded(config.data_dir.clone());
        let (spark, mut parts) = (Spark::start(options, &config, &storage)?, Parts::start(storage, false, None)?);
        let worker = parts.coordinator.join(spark.introduction(), Vec::new(), spark.clone());
        parts.permits.allow_all();
        parts.spark = Some(spark.clone());
        parts.spawn("spark", move |coordinator| spark.serve(coordinator, worker))?;
        Ok(Self(parts.into()))
    }

    pub fn permits(&self) -> &Permits {
        &self.0.permits
    }

    /// The embedded engine, with `local` for the paths that have no scheme.
    pub fn start_within(config: EngineConfig, local: Arc<dyn FileSystem>) -> Result<Self> {
        Self::embedded(Storage::embedded(config.data_dir.clone()).confined(local), config)
    }

    fn embedded(storage: Arc<Storage>, config: EngineConfig) -> Result<Self> {
        let (budget, batch_rows) =
            (Budget::new(config.memory, config.slots), config.scatter.map_or(BATCH_ROWS, |scatter| scatter.batch_rows));
        let resources = budget.resources(budget.slots, &storage, config.spill_dir, batch_rows);
        let (mut parts, slots) = (Parts::start(storage, false, config.scatter)?, Arc::new(Slots::default()));
        let about =
            Introduction { url: None, rack: "local".into(), slots: budget.slots, task_bytes: budget.task_bytes };
        let worker = parts.coordinator.join(about, Vec::new(), slots.clone());
        for _ in 0..budget.slots {
            let (slots, resources) = (slots.clone(), resources.clone());
            parts.spawn("slot", move |coordinator| slots.serve(coordinator, worker, &resources))?;
        }
        Ok(Self(parts.into()))
    }

    /// A master's engine. Workers attach through [`cluster::tracker_service`](crate::cluster::tracker_service).
    pub fn master(storage: Arc<Storage>, scatter: Option<Scatter>) -> Result<Self> {
        let mut parts = Parts::start(storage, true, scatter)?;
        let journal = parts.journal.clone();
        parts.spawn("journal", move |_| journal.sweep())?;
        Ok(Self(parts.into()))
    }

    /// Takes over the statements that earlier leaders were running. It comes before any session or worker.
    /// Those that need no client have their jobs by the time it returns.
    pub fn lead(&self) -> Result<()> {
        let (detached, mut started) = (self.journal().inherit()?, Vec::new());
        let mut users = self.storage().store()?.users()?;
        users.push(User::admin());
        for statement in detached {
            // It runs with the rights that its user has now.
            let Some(user) = users.iter().find(|user| user.name == statement.user) else { continue };
            let session = Session::new(self.clone(), user.clone());
            let (watch, thread) = (session.watch(), std::thread::Builder::new().name("statement".into()));
            // It ends with its job, which is ended by `depose` at the latest.
            let run = move || {
                run_on(session, statement)
                    .unwrap_or_else(|error| tracing::warn!("a job that was taken over failed: {error}"));
            };
            let thread = thread.stack_size(STACK_BYTES).spawn(run);
            started.push((watch, thread.map_err(|error| Error::new(format!("cannot start a thread: {error}")))?));
        }
        let deadline = Instant::now() + WAIT_FOR_JOBS;
        while Instant::now() < deadline
            && !started.iter().all(|(watch, thread)| thread.is_finished() || watch.latest().has_job(None))
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Ends its part in every job, and leaves all else for the next leader. Its store must be fenced
    /// first, or the statements would give up their leases as they fail.
    pub fn depose(&self) {
        self.0.stop();
    }

    /// An administrator's session.
    pub fn session(&self) -> Session {
        Session::new(self.clone(), User::admin())
    }

    pub fn session_as(&self, user: &str, is_admin: bool) -> Session {
        Session::new(self.clone(), User { name: user.into(), is_admin })
    }

    /// Takes effect at once, for running jobs too. Both must have been checked.
    pub fn configure(&self, settings: Settings, scheduler: SchedulerConfig) {
        self.coordinator().tell(Event::Configured(Box::new((settings, scheduler))));
    }

    /// The workers at these URLs, and no others, get no new tasks.
    pub fn set_draining(&self, urls: Vec<String>) {
        self.coordinator().set_draining(urls);
    }

    /// A small embedded engine for questions about this one, which must be answered even when
    /// every slot is busy or there is no worker.
    pub(crate) fn aside(&self) -> Result<Self> {
        const MEMORY: u64 = 256 << 20;
        let config = EngineConfig {
            memory: MEMORY,
            slots: 1,
            data_dir: PathBuf::new(),
            spill_dir: std::env::temp_dir(),
            scatter: None,
        };
        self.0.aside.get_or_init(|| Self::embedded(self.storage().clone(), config)).clone()
    }

    pub(crate) fn coordinator(&self) -> &Arc<Coordinator> {
        &self.0.coordinator
    }

    pub(crate) fn journal(&self) -> &Arc<Journal> {
        &self.0.journal
    }

    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.0.storage
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.0.is_cluster
    }

    pub(crate) fn encodes_tasks(&self) -> bool {
        self.0.is_cluster || self.0.scatter.is_some()
    }

    /// For the workers that there are now.
    pub(crate) fn sizing(&self) -> Sizing {
        if self.is_cluster() {
            let nodes = || self.storage().store().and_then(|store| store.nodes()).into_iter().flatten();
            self.coordinator().await_workers(|| nodes().map(|node| node.address.url).collect(), WAIT_FOR_WORKERS);
        }
        let (slots, task_bytes) = self.coordinator().capacity().unwrap_or((1, ASSUMED_TASK_BYTES));
        let mut sizing = Sizing::new(self.0.spark.as_ref().map_or(slots, |spark| spark.cores()), task_bytes);
        if self.is_cluster() {
            sizing.max_task_input_bytes = MAX_CLUSTER_TASK_INPUT_BYTES;
        }
        self.0.scatter.into_iter().fold(sizing, |sizing, scatter| sizing.scattered(scatter.tasks, scatter.partitions))
    }

    /// Asks the name node which workers have each split's block.
    pub(crate) fn locate(&self, job: &mut Job, numbers: &HashMap<String, u32>) {
        for pipeline in job.stages.iter_mut().flat_map(|stage| &mut stage.pipelines).filter(|_| self.is_cluster()) {
            if let Source::Scan(scan) = &mut pipeline.source {
                let known = |urls: Vec<String>| urls.iter().filter_map(|url| numbers.get(url).copied()).collect();
                scan.near = self.storage().locate(&scan.splits).into_iter().map(known).collect();
            }
        }
    }
}

fn run_on(mut session: Session, Detached { id, sql, session: state, .. }: Detached) -> Result<()> {
    session.restore(state)?;
    let retry = Some(Retry { cursor: None, age: Duration::ZERO });
    match session.execute_once(&sql, Once { id, retry, is_detached: true })? {
        Outcome::Rows(mut rows) => rows.try_for_each(|batch| batch.map(drop)),
        _ => Ok(()),
    }
}
