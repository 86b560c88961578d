//! One attempt whose inputs and output are in the shared location, and the process that runs one on
//! an executor.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use mapfold_exec::{Attempt, Counts, Resources};
use mapfold_job::{StageId, Summary, Task};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::inputs;
use super::shuffle::{Place, remove_folder};
use crate::STACK_BYTES;
use crate::coordinator::{Cause, Payload};
use crate::slots::{BATCH_ROWS, Budget, run};

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub task: Arc<Task>,
    /// The summaries have only their sizes.
    pub inputs: Vec<(StageId, Vec<(Summary, Place)>)>,
    pub folder: String,
    pub inline_bytes: usize,
    /// On an executor.
    pub memory: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Finished {
    pub summary: Summary,
    pub counts: Counts,
    pub place: Place,
}

/// Spark pipes lines of text. The version comes first, as executors may have a mapfold of their own.
pub(super) fn to_line(message: &impl Serialize) -> Result<String, Cause> {
    let bytes = postcard::to_stdvec(message).map_err(|error| Cause::query(format!("cannot encode a task: {error}")))?;
    Ok(format!("{} {}", env!("CARGO_PKG_VERSION"), STANDARD.encode(bytes)))
}

pub(super) fn from_line<T: DeserializeOwned>(line: &str) -> Result<T, Cause> {
    let encoded = line.trim_end().strip_prefix(concat!(env!("CARGO_PKG_VERSION"), " "));
    let message = encoded.and_then(|text| postcard::from_bytes(&STANDARD.decode(text).ok()?).ok());
    message.ok_or_else(|| Cause::query("the executors' mapfold is not of this version"))
}

impl Order {
    pub fn carry_out(self, resources: &Arc<Resources>, cancelled: Arc<AtomicBool>) -> Result<Finished, Cause> {
        let (inputs, counters) = (inputs::open(&self.task, self.inputs, resources).into(), Arc::default());
        let attempt = Attempt { resources: resources.clone(), inputs, counters, cancelled };
        let output = run(&Payload::Plain(self.task), attempt.clone())?;
        let counts = attempt.counters.counts();
        let place = Place::keep(&output, &attempt, &self.folder, self.inline_bytes)?;
        Ok(Finished { summary: output.summary, counts, place })
    }
}

/// The whole of `mapfold spark-task`: an order on standard input, and its report on standard output.
/// A crash is for Spark to retry, and any other failure is in the report.
pub fn spark_task() -> io::Result<()> {
    std::thread::spawn(|| {
        // The executor has died or has killed this task.
        mapfold_exec::await_hangup(1);
        std::process::exit(1)
    });
    let work = || {
        let outcome = from_line(&io::read_to_string(io::stdin())?).and_then(|order: Order| {
            let resources = Budget::new(order.memory, 1).without_store(1, spill_dir(), BATCH_ROWS);
            order.carry_out(&Arc::new(resources), Arc::default())
        });
        writeln!(io::stdout(), "{}", to_line(&outcome).map_err(io::Error::other)?)
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work)?;
    thread.join().unwrap_or_else(|_| Err(io::Error::other("internal error")))
}

/// The disks that YARN, or else Spark, gives an executor.
fn spill_dir() -> PathBuf {
    let named = ["LOCAL_DIRS", "SPARK_LOCAL_DIRS"].into_iter().find_map(|name| std::env::var(name).ok());
    named.and_then(|folders| folders.split(',').next().map(Into::into)).unwrap_or_else(std::env::temp_dir)
}

/// The whole of `mapfold spark-clean`, which the driver script runs if the engine has been killed.
pub fn spark_clean(folders: &[String]) -> io::Result<()> {
    let is_ours = |folder: &&String| folder.rsplit('/').next().is_some_and(|name| name.starts_with("mapfold-"));
    folders.iter().filter(is_ours).try_for_each(|folder| remove_folder(folder))
}
