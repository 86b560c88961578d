//! From a statement's plan to what the coordinator takes: a numbered job, and tasks ready to send.

use std::collections::HashMap;
use std::time::Duration;

use mapfold_job::{Job, StageId, Task};
use mapfold_stages::Sizing;
use mapfold_tracker::{TaskSpec, WorkerId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::coordinator::Payload;
use crate::journal::{Plan, Record};
use crate::{Engine, Error, Result};

/// How long into its term a master waits for the workers of a job that it takes over. Their work
/// would be done again without them, but one of them may have died with the last master.
const WAIT_TO_TAKE_OVER: Duration = Duration::from_millis(2500);

pub(super) struct Prepared {
    pub payload: Payload,
    pub spec: TaskSpec,
    pub reads_shuffle: bool,
}

pub(super) struct Preparer {
    encodes: bool,
    is_resumable: bool,
    /// The workers of a plan that an earlier try made.
    earlier_workers: Option<HashMap<String, u32>>,
    /// The present number of each worker, by its number in the plan, if those may differ.
    renumbered: Option<HashMap<u32, u32>>,
    /// How many tasks each stage has had.
    counts: HashMap<StageId, u64>,
}

/// The plan that `record` has from an earlier try, or else a new one.
pub(super) fn plan(
    engine: &Engine,
    record: Option<&Record>,
    compile: impl FnOnce(&Sizing) -> Result<Job>,
) -> Result<(Plan, Preparer)> {
    let (encodes, is_resumable) = (engine.encodes_tasks(), record.is_some());
    let mut preparer =
        Preparer { encodes, is_resumable, earlier_workers: None, renumbered: None, counts: HashMap::new() };
    if let Some(plan) = record.and_then(Record::earlier_plan) {
        preparer.earlier_workers = Some(plan.workers.clone());
        return Ok((plan, preparer));
    }
    let sizing = engine.sizing();
    let (mut job, workers) = (compile(&sizing)?, engine.coordinator().worker_numbers());
    engine.locate(&mut job, &workers);
    Ok((Plan { id: None, job, sizing, workers, finished: Vec::new() }, preparer))
}

impl Preparer {
    /// Comes before the first task.
    pub fn meet_workers(&mut self, engine: &Engine) {
        let Some(earlier) = self.earlier_workers.take() else { return };
        engine.coordinator().await_workers(|| earlier.keys().cloned().collect(), WAIT_TO_TAKE_OVER);
        let now = engine.coordinator().worker_numbers();
        self.renumbered = Some(earlier.iter().filter_map(|(url, then)| Some((*then, *now.get(url)?))).collect());
    }

    pub fn prepare(&mut self, stage: StageId, task: Task) -> Result<Prepared> {
        let present = |then: &u32| self.renumbered.as_ref().map_or(Some(*then), |now| now.get(then).copied());
        let near = task.input.near.iter().filter_map(present).map(WorkerId).collect();
        let (mut spec, reads_shuffle) =
            (TaskSpec { near, bytes: task.input.bytes, digest: None }, task.pipeline.source.stage().is_some());
        if !self.encodes {
            return Ok(Prepared { payload: Payload::Plain(task.into()), spec, reads_shuffle });
        }
        let bytes = task.encode().map_err(|error| Error::new(format!("cannot encode a task: {error}")))?;
        let count = self.counts.entry(stage).or_default();
        *count += 1;
        spec.digest = self.is_resumable.then(|| xxh3_64_with_seed(&bytes, (stage.0 as u64) << 40 | *count));
        Ok(Prepared { payload: Payload::Encoded(bytes.into()), spec, reads_shuffle })
    }
}
