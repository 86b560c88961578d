//! Says which stages can start, and plans each from the real sizes of those before it. Reads no
//! clock and does no I/O.

mod replan;
mod tasks;

use mapfold_job::{Job, Loop, Source, StageId, Summary, Task, TaskSettings};
use mapfold_sql::SqlError;

use crate::{Result, Sizing};

/// A recursive CTE that has not ended after this many rounds is taken to be endless.
pub const MAX_ROUNDS: u32 = 100_000;

/// What the job's owner is to do, in order.
pub enum Action {
    /// Run these tasks, and then call [`Schedule::finish`]. Their outputs are the stage's.
    Run { stage: StageId, tasks: Vec<Task> },
    /// Add the outputs of `from` to those of `stage`.
    Extend { stage: StageId, from: StageId },
    /// Drop a stage's outputs.
    Free(StageId),
}

pub struct Schedule {
    job: Job,
    states: Vec<State>,
    /// For each stage, those that it waits for.
    waits: Vec<Vec<StageId>>,
    /// For each loop: the stages that run in every round, and the rounds so far.
    loops: Vec<(Vec<StageId>, u32)>,
    sizing: Sizing,
    settings: TaskSettings,
    actions: Vec<Action>,
}

enum State {
    Waiting,
    Running,
    Done(Size),
    /// Its outputs are gone, or re-planning left it nothing to do.
    Spent,
}

/// A finished stage's outputs, together.
#[derive(Clone, Default)]
struct Size {
    partition_rows: Vec<u64>,
    rows: u64,
    bytes: u64,
    /// Each task's sample, and how many rows it stands for.
    samples: Vec<(mapfold_job::Table, u64)>,
}

impl Size {
    fn add(&mut self, partition_rows: &[u64], bytes: u64) {
        self.partition_rows.resize(self.partition_rows.len().max(partition_rows.len()), 0);
        self.partition_rows.iter_mut().zip(partition_rows).for_each(|(total, rows)| *total += rows);
        self.rows += partition_rows.iter().sum::<u64>();
        self.bytes += bytes;
    }
}

impl Schedule {
    pub fn new(job: Job, mut sizing: Sizing, settings: TaskSettings) -> Self {
        /// Rows may take this many times the room in memory that they take in their files.
        const EXPANSION: u64 = 8;
        const MAX_PARTITIONS: u64 = 4096;
        let scanned = job.stages.iter().flat_map(|stage| &stage.pipelines).map(|pipeline| match &pipeline.source {
            Source::Scan(scan) => scan.splits.iter().map(|split| split.bytes()).sum(),
            _ => 0,
        });
        let needed = (scanned.max().unwrap_or(0).saturating_mul(EXPANSION) / sizing.task_bytes.max(16 << 20))
            .min(MAX_PARTITIONS);
        sizing.hash_partitions = sizing.hash_partitions.max(needed as usize);
        for pipeline in job.stages.iter().flat_map(|stage| &stage.pipelines) {
            if let Source::Deal { tasks: Some(tasks), .. } = pipeline.source {
                sizing.hash_partitions = sizing.hash_partitions.next_multiple_of(tasks);
            }
        }
        let waits: Vec<Vec<StageId>> = job.stages.iter().map(|stage| stage.waits_for().collect()).collect();
        Self {
            states: job.stages.iter().map(|_| State::Waiting).collect(),
            loops: job.loops.iter().map(|each| (body(each, &job.loops, &waits), 0)).collect(),
            waits,
            job,
            sizing,
            settings,
            actions: Vec::new(),
        }
    }

    /// The job as it has been re-planned so far. A stage that was left out has no pipelines.
    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn start(&mut self) -> Result<Vec<Action>> {
        self.advance()
    }

    pub fn finish<'a>(&mut self, stage: StageId, outputs: impl Iterator<Item = &'a Summary>) -> Result<Vec<Action>> {
        let mut size = Size::default();
        for summary in outputs {
            size.add(&summary.partition_rows, summary.bytes);
            size.samples.extend(summary.sample.clone().map(|sample| (sample, summary.rows())));
        }
        self.states[stage.0] = State::Done(size);
        self.replan_readers(stage);
        for index in 0..self.job.loops.len() {
            self.turn_loop(index, stage)?;
        }
        self.advance()
    }

    fn size(&self, stage: StageId) -> Option<&Size> {
        match &self.states[stage.0] {
            State::Done(size) => Some(size),
            _ => None,
        }
    }

    fn has_run(&self, stage: StageId) -> bool {
        matches!(self.states[stage.0], State::Done(_) | State::Spent)
    }

    fn advance(&mut self) -> Result<Vec<Action>> {
        for stage in (0..self.states.len()).map(StageId) {
            let is_ready = matches!(self.states[stage.0], State::Waiting)
                && self.waits[stage.0].iter().all(|&input| self.has_run(input));
            if is_ready && !self.job.stages[stage.0].pipelines.is_empty() {
                let tasks = self.tasks(stage)?;
                self.states[stage.0] = State::Running;
                self.actions.push(Action::Run { stage, tasks });
            }
        }
        let mut needed: Vec<bool> = self.states.iter().map(|_| false).collect();
        let unfinished = (0..self.states.len()).map(StageId).filter(|&stage| !self.has_run(stage));
        let open_loops = || self.job.loops.iter().zip(&self.loops).filter(|(each, _)| !self.has_run(each.result));
        for stage in unfinished.chain(open_loops().flat_map(|(_, (body, _))| body.iter().copied())) {
            self.waits[stage.0].iter().for_each(|input| needed[input.0] = true);
        }
        for stage in open_loops().map(|(each, _)| each.seen).chain([self.job.result]) {
            needed[stage.0] = true;
        }
        for stage in (0..self.states.len()).map(StageId).filter(|stage| !needed[stage.0]) {
            self.reset(stage, State::Spent);
        }
        Ok(std::mem::take(&mut self.actions))
    }

    /// Frees a finished stage's outputs.
    fn reset(&mut self, stage: StageId, to: State) {
        if self.size(stage).is_some() {
            self.actions.push(Action::Free(stage));
            self.states[stage.0] = to;
        }
    }

    fn extend(&mut self, stage: StageId, from: StageId) {
        let (mut size, more) =
            (self.size(stage).cloned().unwrap_or_default(), self.size(from).expect("it has finished"));
        size.add(&more.partition_rows, more.bytes);
        self.states[stage.0] = State::Done(size);
        self.actions.push(Action::Extend { stage, from });
    }

    /// Starts a loop's next round, or ends it, if `finished` is its seed or its step.
    fn turn_loop(&mut self, index: usize, finished: StageId) -> Result<()> {
        let Loop { ref name, seed, latest, seen, step, result } = self.job.loops[index];
        if finished != seed && finished != step || self.size(finished).is_none() {
            return Ok(());
        }
        let (body, rounds) = &mut self.loops[index];
        *rounds = if finished == seed { 0 } else { *rounds + 1 };
        let (body, rounds) = (body.clone(), *rounds);
        if finished == step && self.size(step).is_some_and(|size| size.rows == 0) {
            self.extend(result, seen);
            return Ok(());
        }
        if rounds >= MAX_ROUNDS {
            let error = SqlError::new(format!("recursive CTE {name} has not ended after {MAX_ROUNDS} rounds"));
            return Err(
                error.with_hint("give its recursive part a condition that ends it, or use UNION to drop repeated rows")
            );
        }
        self.reset(latest, State::Waiting);
        self.extend(latest, finished);
        self.extend(seen, finished);
        for stage in body {
            self.reset(stage, State::Waiting);
            self.states[stage.0] = State::Waiting;
        }
        Ok(())
    }
}

/// The stages whose rows depend on the round, those of loops inside this one included.
fn body(of: &Loop, loops: &[Loop], waits: &[Vec<StageId>]) -> Vec<StageId> {
    let mut body = vec![of.latest, of.seen, of.step];
    loop {
        let before = body.len();
        for stage in (of.seen.0 + 1..of.step.0).map(StageId) {
            let in_inner = |inner: &Loop| {
                [inner.seed, inner.latest, inner.seen, inner.result].contains(&stage)
                    && (body.contains(&inner.seed) || body.contains(&inner.step))
            };
            if !body.contains(&stage)
                && (waits[stage.0].iter().any(|input| body.contains(input)) || loops.iter().any(in_inner))
            {
                body.push(stage);
            }
        }
        if body.len() == before {
            return body.split_off(2);
        }
    }
}
