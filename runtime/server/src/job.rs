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
use crate::delivery::{Delivery, not_repeatable};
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
    started_tasks: HashMap<StageId, u32>,
    /// The runs whose outputs are each stage's. A loop gives one run to several stages.
    runs: HashMap<StageId, Vec<Arc<RunId>>>,
    reports: HashMap<StageId, StageReport>,
    bad_records: Vec<BadRecord>,
    max_bad_records: u64,
    slots: usize,
    result: Option<Delivery>,
}

/// A run that has not been done yet.
struct Running {
    stage: StageId,
    made: Vec<Option<Arc<Made>>>,
    since: Instant,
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
            slots: sizing.slots,
            schedule: Schedule::new(job, sizing, settings.task.clone()),
            running: HashMap::new(),
            started_runs: 0,
            started_tasks: HashMap::new(),
            runs: HashMap::new(),
            reports: HashMap::new(),
            bad_records: Vec::new(),
            max_bad_records: settings.task.max_bad_records,
            result: None,
        };
        statement.add_job(engine.coordinator(), id)?;
        let actions = running.schedule.start()?;
        running.carry_out(actions)?;
        Ok(running)
    }

    pub fn id(&self) -> JobId {
        self.id
    }

    fn carry_out(&mut self, actions: Vec<Action>) -> Result<()> {
        for action in actions {
            match action {
                Action::Run { stage, tasks } if stage == self.schedule.job().result => {
                    self.result = Some(Delivery::new(tasks, self.slots));
                }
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
            outputs.clear();
        }
        let started = self.started_tasks.entry(stage).or_default();
        let earlier_tasks = std::mem::replace(started, *started + tasks.len() as u32);
        self.engine.coordinator().add_stage(self.id, run, Run { stage, earlier_tasks, tasks, inputs, outputs }, spec);
        Ok(())
    }

    fn show_progress(&self) {
        let result = self.schedule.job().result;
        let earlier = self.running.values().filter(|run| run.stage != result);
        let mut stages: Vec<_> =
            earlier.map(|run| (run.stage, (run.made.iter().flatten().count(), run.made.len()))).collect();
        stages.extend(self.result.as_ref().map(|delivery| (result, delivery.progress())));
        stages.sort_unstable();
        let progress = |(stage, (done, total)): (StageId, _)| StageProgress {
            name: stage.to_string(),
            done: done as u64,
            total: total as u64,
        };
        self.statement.show(stages.into_iter().map(progress).collect());
    }

    fn hear(&mut self, news: News) -> Result<()> {
        match news {
            News::Failed(error) => return Err(error),
            News::Committed { differs: true, .. } if !self.schedule.job().loops.is_empty() => {
                return Err(not_repeatable());
            }
            News::Committed { made, differs } => {
                let task = made.attempt.task;
                self.result.iter_mut().try_for_each(|result| result.commit(&made, differs))?;
                if let Some(run) = self.running.get_mut(&task.run) {
                    run.made[task.index as usize] = Some(made);
                }
                self.show_progress();
            }
            News::Redo(run) => self.result.iter_mut().try_for_each(|result| result.redo(run))?,
            News::StageDone(id) => {
                let Running { stage, made, since } = self.running.remove(&id).expect("a stage is done once");
                let summaries = || made.iter().flatten().map(|made| &made.output.summary);
                let report = self.reports.entry(stage).or_default();
                report.time += since.elapsed();
                made.iter().flatten().for_each(|made| add_to(report, made));
                self.bad_records.extend(summaries().flat_map(|summary| summary.bad_records.iter().cloned()));
                bad_records::check(&self.bad_records, self.max_bad_records)?;
                if stage != self.schedule.job().result {
                    self.runs.insert(stage, vec![id.into()]);
                    let actions = self.schedule.finish(stage, summaries())?;
                    self.carry_out(actions)?;
                }
            }
        }
        Ok(())
    }

    fn wait_for_news(&mut self) -> Result<()> {
        let news = self.news.recv().map_err(|_| Cause::Cancelled)?;
        self.hear(news)
    }

    /// Starts more of the result's tasks: all that are left, or as many as the client has room for.
    fn feed(&mut self, all: bool) -> Result<()> {
        while let Some(tasks) = self.result.as_mut().and_then(|result| result.next_wave(RunId(self.started_runs), all))
        {
            self.launch(self.schedule.job().result, tasks)?;
            self.show_progress();
        }
        Ok(())
    }

    /// Waits until the result's tasks have all been committed.
    pub fn run_to_end(&mut self) -> Result<()> {
        loop {
            self.feed(true)?;
            if self.result.is_some() && self.running.values().all(|run| run.stage != self.schedule.job().result) {
                return Ok(());
            }
            self.wait_for_news()?;
        }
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
            self.feed(false)?;
            let Some(result) = &mut self.result else {
                self.wait_for_news()?;
                continue;
            };
            match result.next_batch() {
                Ok(Some(batch)) => return Ok(Some(batch)),
                Ok(None) if result.is_waiting() => {
                    self.feed(false)?;
                    self.wait_for_news()?;
                }
                Ok(None) if !result.is_complete() => {}
                Ok(None) => {
                    self.run_to_end()?;
                    let skipped = std::mem::take(&mut self.bad_records);
                    self.statement.notify(bad_records::save(&skipped, self.id, &self.engine.storage().files())?);
                    return Ok(None);
                }
                Err(cause @ Cause::InputLost { .. }) => {
                    let producer = result.forget_current();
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
