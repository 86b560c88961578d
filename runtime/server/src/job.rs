//! A job's owner: carries out its schedule, keeps its stages' outputs, and hands over its rows.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use mapfold_exec::{Batch, Counters, Output};
use mapfold_job::{Job, StageId, Task};
use mapfold_stages::{Action, Schedule, StageReport, explain};
use mapfold_tracker::{JobId, RunId};

use crate::Result;
use crate::engine::Engine;
use crate::slots::{News, Run, Slots};
use crate::watch::{StageProgress, Watch};

/// Dropping it stops the job, and returns when its memory and files are free.
pub(crate) struct RunningJob {
    id: JobId,
    slots: Arc<Slots>,
    news: Receiver<News>,
    watch: Watch,
    schedule: Schedule,
    runs: HashMap<RunId, Running>,
    started_runs: u32,
    outputs: HashMap<StageId, Vec<Arc<Output>>>,
    reports: HashMap<StageId, StageReport>,
    /// The outputs of the result's tasks that have not been handed over, once those have started.
    result: Option<Vec<Option<Arc<Output>>>>,
    delivered: usize,
    current: mapfold_exec::Rows,
}

struct Running {
    stage: StageId,
    outputs: Vec<Option<Arc<Output>>>,
    done: usize,
    counters: Arc<Counters>,
    since: Instant,
}

impl RunningJob {
    pub fn start(engine: &Engine, job: Job, time_zone: &str, watch: &Watch) -> Result<Self> {
        let (id, news) = engine.slots.submit();
        let mut running = Self {
            id,
            slots: engine.slots.clone(),
            news,
            watch: watch.clone(),
            schedule: Schedule::new(job, engine.sizing.clone(), time_zone),
            runs: HashMap::new(),
            started_runs: 0,
            outputs: HashMap::new(),
            reports: HashMap::new(),
            result: None,
            delivered: 0,
            current: mapfold_exec::Rows::default(),
        };
        watch.follow(&engine.slots, id)?;
        let actions = running.schedule.start()?;
        running.carry_out(actions);
        Ok(running)
    }

    fn carry_out(&mut self, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Run { stage, tasks } => self.launch(stage, tasks),
                Action::Extend { stage, from } => {
                    let more = self.outputs[&from].clone();
                    self.outputs.entry(stage).or_default().extend(more);
                }
                Action::Free(stage) => drop(self.outputs.remove(&stage)),
            }
        }
        self.show_progress();
    }

    fn launch(&mut self, stage: StageId, tasks: Vec<Task>) {
        let read = self.schedule.job().stages[stage.0].pipelines.iter().flat_map(|pipeline| pipeline.inputs());
        let inputs = Arc::new(read.map(|input| (input, self.outputs[&input].as_slice().into())).collect());
        let (id, counters, outputs) = (RunId(self.started_runs), Arc::<Counters>::default(), vec![None; tasks.len()]);
        self.started_runs += 1;
        if stage == self.schedule.job().result {
            self.result = Some(outputs.clone());
        }
        self.runs.insert(id, Running { stage, outputs, done: 0, counters: counters.clone(), since: Instant::now() });
        self.slots.add_stage(self.id, id, Run { tasks, inputs, counters });
    }

    fn show_progress(&self) {
        let mut runs: Vec<&Running> = self.runs.values().collect();
        runs.sort_by_key(|run| run.stage);
        let progress = |run: &Running| StageProgress {
            name: run.stage.to_string(),
            done: run.done as u64,
            total: run.outputs.len() as u64,
        };
        self.watch.show(runs.into_iter().map(progress).collect());
    }

    fn wait_for_news(&mut self) -> Result<()> {
        match self.news.recv().map_err(|_| mapfold_exec::Error::Cancelled)? {
            News::Failed(cause) => return Err(cause.into()),
            News::Committed(task, output) => {
                let run = self.runs.get_mut(&task.run).expect("a task is committed before its stage is done");
                self.reports.entry(run.stage).or_default().rows_out += output.summary.rows();
                let place = self.result.as_mut().filter(|_| run.stage == self.schedule.job().result);
                place.unwrap_or(&mut run.outputs)[task.index as usize] = Some(output);
                run.done += 1;
                self.show_progress();
            }
            News::StageDone(id) => {
                let run = self.runs.remove(&id).expect("a stage is done once");
                run.add_to(self.reports.entry(run.stage).or_default());
                let outputs = self.outputs.entry(run.stage).insert_entry(run.outputs.into_iter().flatten().collect());
                let actions = self.schedule.finish(run.stage, outputs.get().iter().map(|output| &output.summary))?;
                self.carry_out(actions);
            }
        }
        Ok(())
    }

    /// The rows of each of the result's tasks in turn, as soon as it is committed.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            self.watch.check_cancelled()?;
            if let Some(batch) = self.current.next() {
                return Ok(Some(batch?));
            }
            match self.result.as_mut().map(|outputs| outputs.get_mut(self.delivered).map(Option::take)) {
                Some(Some(Some(output))) => (self.current, self.delivered) = (output.rows(), self.delivered + 1),
                Some(None) if !self.runs.values().any(|run| run.stage == self.schedule.job().result) => {
                    return Ok(None);
                }
                _ => self.wait_for_news()?,
            }
        }
    }

    /// Runs the job to its end, and tells what each stage did.
    pub fn analyze(mut self) -> Result<String> {
        while self.next_batch()?.is_some() {}
        Ok(explain(self.schedule.job(), &self.reports))
    }
}

impl Running {
    fn add_to(&self, report: &mut StageReport) {
        report.tasks += self.outputs.len() as u64;
        report.time += self.since.elapsed();
        report.rows_in += self.counters.rows_read.get();
        report.rows_sieved += self.counters.rows_sieved.get();
        report.rows_not_combined += self.counters.rows_not_combined.get();
        report.spills += self.counters.spills.get();
        report.bytes_spilled += self.counters.bytes_spilled.get();
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        self.slots.close(self.id);
        self.news.iter().for_each(drop);
        self.watch.show(Vec::new());
    }
}
