//! The embedded engine: a job tracker, threads for slots, and the block store, in one process.

use std::path::PathBuf;
use std::sync::Arc;

use mapfold_exec::{Pool, Resources, Scratch};
use mapfold_stages::Sizing;
use sysinfo::System;

use crate::slots::Slots;
use crate::tables::Storage;
use crate::{Error, Result, Session};

/// A slot with less than this would spend most of it on its fixed buffers.
const MIN_SLOT_BYTES: u64 = 16 << 20;
/// A batch's keys, ids and values together stay within the second-level cache.
const BATCH_ROWS: usize = 8192;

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
pub struct Engine {
    pub(crate) slots: Arc<Slots>,
    pub(crate) sizing: Sizing,
    pub(crate) storage: Arc<Storage>,
}

impl Engine {
    pub fn start(config: EngineConfig) -> Result<Self> {
        let slots = config.slots.min((config.memory / MIN_SLOT_BYTES) as usize).max(1);
        // The rest holds finished tasks' outputs, which go to disk when it is full.
        let task_bytes = config.memory / 10 * 7 / slots as u64;
        let storage = Storage::embedded(config.data_dir);
        let resources = Resources {
            files: storage.files(),
            scratch: Scratch::new(config.spill_dir),
            outputs: Pool::new((config.memory / 10 * 3) as usize),
            task_bytes: task_bytes as usize,
            batch_rows: config.scatter.map_or(BATCH_ROWS, |scatter| scatter.batch_rows),
            sinks: Some(storage.clone()),
        };
        let mut sizing = Sizing::new(slots, task_bytes);
        if let Some(Scatter { tasks, partitions, .. }) = config.scatter {
            sizing = sizing.scattered(tasks, partitions);
        }
        Ok(Self { slots: Arc::new(Slots::start(slots, resources, config.scatter.is_some())?), sizing, storage })
    }

    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }
}
