//! A job's owner: carries out its schedule, and hands over its rows, each exactly once.

mod delivery;
mod order;
mod prepare;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::task::Poll;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use mapfold_exec::Batch;
use mapfold_files::BadRecord;
use mapfold_job::{Job, StageId};
use mapfold_stages::{Action, Schedule, Sizing, StageReport, explain};
use mapfold_storage::names::User;
use mapfold_tracker::{Event, JobId, Kind, RunId, StageSpec};

use self::delivery::{Delivery, not_repeatable};
use self::order::Order;
use self::prepare::{Prepared, Preparer};
use crate::coordinator::{Cause, Made, News, Run};
use crate::journal::{Mark, Plan, Record};
use crate::settings::JobSettings;
use crate::watch::{StageProgress, Statement};
use crate::{Cursor, Engine, Result, bad_records};

/// Dropping it stops the job, and returns when its memory and files in this process are free.
pub(crate) struct RunningJob {
    id: JobId,
    engine: Engine,
    news: Receiver<News>,
    statement: Arc<Statement>,
    /// Present if another master could take the job over.
    record: Option<Arc<Record>>,
    schedule: Schedule,
    preparer: Preparer,
    order: Order,
    running: HashMap<RunId, Running>,
    /// Those of them that have finished, and wait their turn in `order`.
    done: Vec<RunId>,
    started_runs: u32,
    started_tasks: HashMap<StageId, u32>,
    /// The runs whose outputs are each stage's. A loop gives one run to several stages.
    runs: HashMap<StageId, Vec<Arc<RunId>>>,
    reports: HashMap<StageId, StageReport>,
    bad_records: Vec<BadRecord>,
    tallies: mapfold_job::Tallies,
    owner: Arc<str>,
    max_bad_records: u64,
    slots: usize,
    result: Option<Delivery>,
    /// Where in the result the client is already.
    resume_at: Option<Mark>,
}

/// A run that has not been done yet.
struct Running {
    stage: StageId,
    made: Vec<Option<Arc<Made>>>,
    since: Instant,
}

impl RunningJob {
    /// `compile` is not called if the statement has the job from an earlier try. Its rows are those
    /// after `from`, which cannot be the end.
    pub fn start(
        engine: &Engine,
        (user, settings): (&User, &JobSettings),
        statement: &Arc<Statement>,
        from: Option<Cursor>,
        compile: impl FnOnce(&Sizing) -> Result<Job>,
    ) -> Result<Self> {
        let resume_at = match from {
            Some(Cursor::At(mark)) => Some(mark),
            Some(_) => return Err(not_repeatable()),
            None => None,
        };
        let record = statement.record().filter(|_| engine.is_cluster()).cloned();
        let (plan, preparer) = prepare::plan(engine, record.as_deref(), compile)?;
        let id = plan.id.map_or_else(|| engine.journal().next_job(), Ok)?;
        record.iter().try_for_each(|record| record.add_plan(Plan { id: Some(id), ..plan.clone() }))?;
        let Plan { job, sizing, finished, .. } = plan;
        let news = engine.coordinator().submit(id, settings.spec.clone(), user.is_admin, &statement.sql)?;
        engine.coordinator().show_plan(id, &job);
        let mut running = Self {
            id,
            engine: engine.clone(),
            news,
            statement: statement.clone(),
            record,
            slots: sizing.slots,
            schedule: Schedule::new(job, sizing, settings.task.clone()),
            preparer,
            order: Order::new(finished),
            done: Vec::new(),
            resume_at,
            running: HashMap::new(),
            started_runs: 0,
            started_tasks: HashMap::new(),
            runs: HashMap::new(),
            reports: HashMap::new(),
            bad_records: Vec::new(),
            tallies: Default::default(),
            owner: settings.spec.user.clone(),
            max_bad_records: settings.task.max_bad_records,
            result: None,
        };
        statement.add_job(engine.coordinator(), id)?;
        running.preparer.meet_workers(engine);
        let actions = running.schedule.start()?;
        running.carry_out(actions)?;
        Ok(running)
    }

    pub fn id(&self) -> JobId {
        self.id
    }

    pub fn record(&self) -> Option<&Arc<Record>> {
        self.record.as_ref()
    }

    /// The place after the latest batch.
    pub fn cursor(&self) -> Cursor {
        self.result.as_ref().map_or(Cursor::Unknown, Delivery::cursor)
    }

    fn carry_out(&mut self, actions: Vec<Action>) -> Result<()> {
        for action in actions {
            match action {
                Action::Run { stage, tasks } => {
                    let tasks =
                        tasks.into_iter().map(|task| self.preparer.prepare(stage, task)).collect::<Result<_>>()?;
                    match stage == self.schedule.job().result {
                        true => self.begin_result(stage, tasks)?,
                        false => self.launch(stage, tasks),
                    }
                }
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

    fn begin_result(&mut self, stage: StageId, tasks: Vec<Prepared>) -> Result<()> {
        self.engine.coordinator().show_tasks(self.id, stage, tasks.len());
        let result = self.result.insert(Delivery::new(tasks, self.slots));
        if let Some(mark) = self.resume_at {
            // Bad records are counted and saved for the whole result.
            self.started_tasks.insert(stage, result.resume(mark, self.max_bad_records == 0)? as u32);
        }
        Ok(())
    }

    fn launch(&mut self, stage: StageId, tasks: Vec<Prepared>) {
        let mut read: Vec<StageId> =
            self.schedule.job().stages[stage.0].pipelines.iter().flat_map(|pipeline| pipeline.inputs()).collect();
        read.sort_unstable();
        read.dedup();
        let runs_of = |stage| self.runs[&stage].iter().map(|run| **run).collect();
        let inputs: Vec<(StageId, Vec<RunId>)> = read.into_iter().map(|stage| (stage, runs_of(stage))).collect();
        let kind = if tasks.iter().any(|task| task.reads_shuffle) { Kind::Reduce } else { Kind::Map };
        let reads = inputs.iter().filter(|_| self.engine.is_cluster()).flat_map(|(_, runs)| runs).copied().collect();
        let (tasks, specs): (Vec<_>, _) = tasks.into_iter().map(|task| (task.payload, task.spec)).unzip();
        let spec = StageSpec { kind, reads, tasks: specs };

        let (run, mut outputs) = (RunId(self.started_runs), vec![None; tasks.len()]);
        self.started_runs += 1;
        self.running.insert(run, Running { stage, made: outputs.clone(), since: Instant::now() });
        if stage == self.schedule.job().result {
            outputs.clear();
        }
        let started = self.started_tasks.entry(stage).or_default();
        let earlier_tasks = std::mem::replace(started, *started + tasks.len() as u32);
        self.engine.coordinator().add_stage(self.id, run, Run { stage, earlier_tasks, tasks, inputs, outputs }, spec);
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
            News::Committed { made, differs, inputs } => {
                let task = made.attempt.task;
                self.result.iter_mut().try_for_each(|result| result.commit(&made, differs, inputs))?;
                if let Some(run) = self.running.get_mut(&task.run) {
                    run.made[task.index as usize] = Some(made);
                }
                self.show_progress();
            }
            News::Redo(run) => self.result.iter_mut().try_for_each(|result| result.redo(run))?,
            News::StageDone(run) if self.running[&run].stage == self.schedule.job().result => self.finish(run)?,
            News::StageDone(run) => {
                self.done.push(run);
                while let Some(run) = self.next_done() {
                    self.finish(run)?;
                }
            }
        }
        Ok(())
    }

    fn next_done(&mut self) -> Option<RunId> {
        let done: Vec<_> = self.done.iter().map(|run| self.running[run].stage).collect();
        let (next, choices) = self.order.next(&done, &Vec::from_iter(self.running.values().map(|run| run.stage)))?;
        self.record.iter().zip(choices).for_each(|(record, choices)| record.note_finished(choices));
        done.iter().position(|stage| *stage == next).map(|place| self.done.remove(place))
    }

    fn finish(&mut self, id: RunId) -> Result<()> {
        let Running { stage, made, since } = self.running.remove(&id).expect("a stage is done once");
        let summaries = || made.iter().flatten().map(|made| &made.output.summary);
        let report = self.reports.entry(stage).or_default();
        report.time += since.elapsed();
        made.iter().flatten().for_each(|made| add_to(report, made));
        self.bad_records.extend(summaries().flat_map(|summary| summary.bad_records.iter().cloned()));
        summaries().try_for_each(|summary| self.tallies.add(&summary.tallies)).map_err(crate::Error::new)?;
        bad_records::check(&self.bad_records, self.max_bad_records)?;
        if stage != self.schedule.job().result {
            self.runs.insert(stage, vec![id.into()]);
            let actions = self.schedule.finish(stage, summaries())?;
            self.carry_out(actions)?;
        }
        Ok(())
    }

    /// It also returns when the job has been put in the log, or is due to be.
    fn wait_for_news(&mut self) -> Result<()> {
        let patience = self.record.as_ref().map_or(Ok(Duration::MAX), |record| record.save_in_time())?;
        match self.news.recv_timeout(patience) {
            Ok(news) => self.hear(news),
            Err(RecvTimeoutError::Timeout) => Ok(()),
            Err(RecvTimeoutError::Disconnected) => Err(Cause::Cancelled.into()),
        }
    }

    /// Starts more of the result's tasks: all that are left, or as many as the client has room for.
    fn feed(&mut self, all: bool) {
        while let Some(tasks) = self.result.as_mut().and_then(|result| result.next_wave(RunId(self.started_runs), all))
        {
            self.launch(self.schedule.job().result, tasks);
            self.show_progress();
        }
    }

    /// Waits until the result's tasks have all been committed.
    pub fn run_to_end(&mut self) -> Result<()> {
        loop {
            self.feed(true);
            if self.result.is_some() && self.running.values().all(|run| run.stage != self.schedule.job().result) {
                return Ok(());
            }
            self.wait_for_news()?;
        }
    }

    /// The rows of each of the result's tasks in turn, as soon as it is committed.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Poll::Ready(next) = self.advance()? {
                return Ok(next);
            }
        }
    }

    /// One step towards the next batch, which waits for one piece of news at most.
    pub fn advance(&mut self) -> Result<Poll<Option<Batch>>> {
        // Whether too many records are bad is known only at the end.
        if self.max_bad_records > 0 {
            self.run_to_end()?;
        }
        while let Ok(news) = self.news.try_recv() {
            self.hear(news)?;
        }
        self.feed(false);
        let Some(result) = &mut self.result else { return self.wait_for_news().map(|()| Poll::Pending) };
        match result.next_batch() {
            Ok(Some(batch)) => return Ok(Poll::Ready(Some(batch))),
            Ok(None) if result.is_waiting() => {
                self.feed(false);
                self.wait_for_news()?;
            }
            Ok(None) if !result.is_complete() => {}
            Ok(None) => {
                self.run_to_end()?;
                let skipped = std::mem::take(&mut self.bad_records);
                self.statement.notify(bad_records::save(&skipped, self.id, self.engine.storage(), &self.owner)?);
                self.statement.notify(std::mem::take(&mut self.tallies).report());
                return Ok(Poll::Ready(None));
            }
            Err(cause @ Cause::InputLost { .. }) => {
                let producer = result.forget_current();
                self.engine.coordinator().tell(Event::OutputLost { producer, cause });
            }
            Err(cause) => return Err(cause.into()),
        }
        Ok(Poll::Pending)
    }

    /// All its rows, once no task can run again and so make its earlier rows void.
    pub fn collect(mut self, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.run_to_end()?;
        std::iter::from_fn(|| self.next_batch().transpose()).map(|batch| Ok(batch?.with_schema(schema)?)).collect()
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
