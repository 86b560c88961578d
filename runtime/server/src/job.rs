//! A job's owner: carries out its schedule, and hands over its rows, each exactly once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use mapfold_exec::Batch;
use mapfold_files::BadRecord;
use mapfold_job::{Job, StageId, Task};
use mapfold_stages::{Action, Schedule, StageReport, explain};
use mapfold_tracker::{Event, JobId, Kind, RunId, StageSpec, TaskSpec, WorkerId};

use crate::coordinator::{Cause, Made, News, Payload, Run};
use crate::settings::JobSettings;
use crate::watch::{StageProgress, Statement};
use crate::{Engine, Error, Result, bad_records};

/// Dropping it stops the job, and returns when its memory and files in this process are free.
pub(crate) struct RunningJob {
    id: JobId,
    engine: Engine,
    news: Receiver<News>,
    statement: Arc<Statement>,
    schedule: Schedule,
    running: HashMap<RunId, Running>,
    started_runs: u32,
    /// The runs whose outputs are each stage's. A loop gives one run to several stages.
    runs: HashMap<StageId, Vec<Arc<RunId>>>,
    reports: HashMap<StageId, StageReport>,
    bad_records: Vec<BadRecord>,
    max_bad_records: u64,
    result: Option<Delivery>,
}

/// A run that has not been done yet.
struct Running {
    stage: StageId,
    made: Vec<Option<Arc<Made>>>,
    since: Instant,
}

/// The outputs of the result's tasks, and how far they have been handed over.
struct Delivery {
    run: RunId,
    made: Vec<Option<Arc<Made>>>,
    task: usize,
    rows_of_task: u64,
    any_rows: bool,
    reading: Option<mapfold_exec::Rows>,
}

impl RunningJob {
    pub fn start(
        engine: &Engine,
        job: Job,
        sizing: mapfold_stages::Sizing,
        settings: &JobSettings,
        statement: &Arc<Statement>,
    ) -> Result<Self> {
        let (id, news) = engine.coordinator().submit(settings.spec.clone(), &statement.sql);
        let mut running = Self {
            id,
            engine: engine.clone(),
            news,
            statement: statement.clone(),
            schedule: Schedule::new(job, sizing, settings.task.clone()),
            running: HashMap::new(),
            started_runs: 0,
            runs: HashMap::new(),
            reports: HashMap::new(),
            bad_records: Vec::new(),
            max_bad_records: settings.task.max_bad_records,
            result: None,
        };
        statement.add_job(id)?;
        let actions = running.schedule.start()?;
        running.carry_out(actions)?;
        Ok(running)
    }

    fn carry_out(&mut self, actions: Vec<Action>) -> Result<()> {
        for action in actions {
            match action {
                Action::Run { stage, tasks } => self.launch(stage, tasks)?,
                Action::Extend { stage, from } => {
                    let more = self.runs[&from].clone();
                    self.runs.entry(stage).or_default().extend(more);
                }
                // On a cluster they may be needed to make a lost output again.
                Action::Free(stage) => {
                    let unnamed = self.runs.remove(&stage).into_iter().flatten().filter_map(Arc::into_inner);
                    unnamed
                        .filter(|_| !self.engine.is_cluster())
                        .for_each(|run| self.engine.coordinator().release(self.id, run));
                }
            }
        }
        self.show_progress();
        Ok(())
    }

    fn launch(&mut self, stage: StageId, tasks: Vec<Task>) -> Result<()> {
        let mut read: Vec<StageId> =
            self.schedule.job().stages[stage.0].pipelines.iter().flat_map(|pipeline| pipeline.inputs()).collect();
        read.sort_unstable();
        read.dedup();
        let runs_of = |stage| self.runs[&stage].iter().map(|run| **run).collect();
        let inputs: Vec<(StageId, Vec<RunId>)> = read.into_iter().map(|stage| (stage, runs_of(stage))).collect();
        let about = |task: &Task| TaskSpec {
            near: task.input.near.iter().copied().map(WorkerId).collect(),
            bytes: task.input.bytes,
        };
        let spec = StageSpec {
            kind: if tasks.iter().any(|task| task.pipeline.source.stage().is_some()) {
                Kind::Reduce
            } else {
                Kind::Map
            },
            reads: inputs.iter().filter(|_| self.engine.is_cluster()).flat_map(|(_, runs)| runs).copied().collect(),
            tasks: tasks.iter().map(about).collect(),
        };
        let payload = |task: Task| match self.engine.encodes_tasks() {
            true => task.encode().map(|bytes| Payload::Encoded(bytes.into())),
            false => Ok(Payload::Plain(task.into())),
        };
        let tasks = tasks.into_iter().map(payload).collect::<Result<Vec<_>, _>>();
        let tasks = tasks.map_err(|error| Error::new(format!("cannot encode a task: {error}")))?;

        let (run, mut outputs) = (RunId(self.started_runs), vec![None; tasks.len()]);
        self.started_runs += 1;
        self.running.insert(run, Running { stage, made: outputs.clone(), since: Instant::now() });
        if stage == self.schedule.job().result {
            let made = std::mem::take(&mut outputs);
            self.result = Some(Delivery { run, made, task: 0, rows_of_task: 0, any_rows: false, reading: None });
        }
        self.engine.coordinator().add_stage(self.id, run, Run { stage, tasks, inputs, outputs }, spec);
        Ok(())
    }

    fn show_progress(&self) {
        let mut runs: Vec<&Running> = self.running.values().collect();
        runs.sort_by_key(|run| run.stage);
        let progress = |run: &Running| StageProgress {
            name: run.stage.to_string(),
            done: run.made.iter().flatten().count() as u64,
            total: run.made.len() as u64,
        };
        self.statement.show(runs.into_iter().map(progress).collect());
    }

    fn hear(&mut self, news: News) -> Result<()> {
        match news {
            News::Failed(error) => return Err(error),
            News::Committed { differs: true, .. } if !self.schedule.job().loops.is_empty() => {
                return Err(not_repeatable());
            }
            News::Committed { made, differs } => {
                let task = made.attempt.task;
                if let Some(result) = self.result.as_mut().filter(|result| result.run == task.run) {
                    result.commit(&made, differs)?;
                }
                if let Some(run) = self.running.get_mut(&task.run) {
                    run.made[task.index as usize] = Some(made);
                }
                self.show_progress();
            }
            News::Redo(run) => {
                self.result.as_mut().filter(|result| result.run == run).map_or(Ok(()), Delivery::start_over)?
            }
            News::StageDone(id) => {
                let Running { stage, made, since } = self.running.remove(&id).expect("a stage is done once");
                let summaries = || made.iter().flatten().map(|made| &made.output.summary);
                let report = self.reports.entry(stage).or_default();
                report.time += since.elapsed();
                made.iter().flatten().for_each(|made| add_to(report, made));
                self.bad_records.extend(summaries().flat_map(|summary| summary.bad_records.iter().cloned()));
                bad_records::check(&self.bad_records, self.max_bad_records)?;
                self.runs.insert(stage, vec![id.into()]);
                let actions = self.schedule.finish(stage, summaries())?;
                self.carry_out(actions)?;
            }
        }
        Ok(())
    }

    fn wait_for_news(&mut self) -> Result<()> {
        let news = self.news.recv().map_err(|_| Cause::Cancelled)?;
        self.hear(news)
    }

    /// Waits until the result's tasks have all been committed.
    pub fn run_to_end(&mut self) -> Result<()> {
        while self.result.as_ref().is_none_or(|result| self.running.contains_key(&result.run)) {
            self.wait_for_news()?;
        }
        Ok(())
    }

    /// The rows of each of the result's tasks in turn, as soon as it is committed.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        // Whether too many records are bad is known only at the end.
        if self.max_bad_records > 0 {
            self.run_to_end()?;
        }
        loop {
            while let Ok(news) = self.news.try_recv() {
                self.hear(news)?;
            }
            let Some(result) = &mut self.result else {
                self.wait_for_news()?;
                continue;
            };
            match result.next_batch() {
                Ok(Some(batch)) => return Ok(Some(batch)),
                Ok(None) if result.task < result.made.len() => self.wait_for_news()?,
                Ok(None) => {
                    self.run_to_end()?;
                    let skipped = std::mem::take(&mut self.bad_records);
                    self.statement.notify(bad_records::save(&skipped, self.id, &self.engine.storage().files())?);
                    return Ok(None);
                }
                Err(cause @ Cause::InputLost { .. }) => {
                    let producer = result.made[result.task].take().expect("it was being read").attempt;
                    self.engine.coordinator().tell(Event::OutputLost { producer, cause });
                }
                Err(cause) => return Err(cause.into()),
            }
        }
    }

    /// Runs the job to its end, and tells what each stage did.
    pub fn analyze(mut self) -> Result<String> {
        self.run_to_end()?;
        Ok(explain(self.schedule.job(), &self.reports))
    }
}

impl Delivery {
    fn commit(&mut self, made: &Arc<Made>, differs: bool) -> Result<()> {
        let task = made.attempt.task.index as usize;
        if task == self.task && differs && self.rows_of_task > 0 {
            return Err(not_repeatable());
        }
        if task == self.task {
            self.reading = None;
        }
        self.made[task] = (task >= self.task).then(|| made.clone());
        Ok(())
    }

    fn start_over(&mut self) -> Result<()> {
        self.made.fill(None);
        (self.task, self.reading) = (0, None);
        if self.any_rows { Err(not_repeatable()) } else { Ok(()) }
    }

    /// Nothing means that the next task is not committed, or that there is none.
    fn next_batch(&mut self) -> Result<Option<Batch>, Cause> {
        while let Some(Some(made)) = self.made.get(self.task) {
            let mut rows = self.reading.take().unwrap_or_else(|| made.output.rows_from(self.rows_of_task));
            if let Some(batch) = rows.next().transpose()? {
                (self.reading, self.rows_of_task, self.any_rows) =
                    (Some(rows), self.rows_of_task + batch.rows as u64, true);
                return Ok(Some(batch));
            }
            self.made[self.task] = None;
            (self.task, self.rows_of_task) = (self.task + 1, 0);
        }
        Ok(None)
    }
}

fn not_repeatable() -> Error {
    Error::new("a worker was lost, and the rows that it held came out different when they were made again").with_hint(
        "run the query again; to make a result that uses random() or the like safe, store it with CREATE TABLE AS",
    )
}

fn add_to(report: &mut StageReport, made: &Made) {
    report.tasks += 1;
    report.rows_in += made.counts.rows_read;
    report.rows_out += made.output.summary.rows();
    report.rows_sieved += made.counts.rows_sieved;
    report.rows_not_combined += made.counts.rows_not_combined;
    report.spills += made.counts.spills;
    report.bytes_spilled += made.counts.bytes_spilled;
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        drop(self.engine.coordinator().close(self.id));
        self.news.iter().for_each(drop);
        self.statement.show(Vec::new());
    }
}
