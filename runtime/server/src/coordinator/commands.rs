//! What each of the tracker's commands comes to.

use std::sync::Arc;

use mapfold_tracker::{AttemptId, Command, JobId, RunId, Tick, Work, WorkerId};

use super::{Cause, Launch, Made, News, State};
use crate::Error;

impl State {
    /// `made` is the output of the attempt that the tracker has just been told of.
    pub(super) fn obey(&mut self, command: Command<Cause>, made: Option<&Arc<Made>>, now: Tick) {
        match command {
            Command::Launch { attempt, worker, locality, reason, work } => {
                let (launch, (about, link)) = (self.launch(attempt, work), &self.workers[&worker]);
                let run = &self.jobs[&attempt.task.job].runs[&attempt.task.run];
                let task = (run.stage, run.earlier_tasks + attempt.task.index);
                self.history.begin_attempt(attempt, task, (worker, about), (locality, reason), now);
                link.launch(launch);
            }
            Command::Kill { attempt, worker, reason } => {
                self.history.kill_attempt(attempt, reason, now);
                self.workers.get(&worker).into_iter().for_each(|(_, link)| link.kill(attempt));
            }
            Command::Commit { attempt: AttemptId { task, .. }, differs, inputs } => {
                let made = made.expect("only a success is committed");
                let run = self.jobs.get_mut(&task.job).and_then(|job| job.runs.get_mut(&task.run));
                if let Some(place) = run.and_then(|run| run.outputs.get_mut(task.index as usize)) {
                    *place = Some(made.clone());
                }
                self.inform(task.job, News::Committed { made: made.clone(), differs, inputs });
            }
            Command::StageDone { job, run } => self.inform(job, News::StageDone(run)),
            Command::Redo { job, run } => self.inform(job, News::Redo(run)),
            Command::JobFailed { job, cause } => self.inform(job, News::Failed(failure(cause))),
            Command::Dismiss(worker) => self.dismiss(worker, now),
        }
    }

    pub(super) fn inform(&self, job: JobId, news: News) {
        // An owner that has stopped listening is about to close its job.
        self.jobs.get(&job).map(|entry| entry.news.send(news));
    }

    pub(super) fn dismiss(&mut self, worker: WorkerId, now: Tick) {
        if let Some((about, link)) = self.workers.remove(&worker) {
            tracing::warn!("lost the worker at {}", about.url.unwrap_or_default());
            self.history.lose_worker(worker, now);
            link.dismiss();
        }
    }

    fn launch(&self, id: AttemptId, work: Option<Work>) -> Launch {
        let job = &self.jobs[&id.task.job];
        let run = &job.runs[&id.task.run];
        let outputs =
            |runs: &[RunId]| runs.iter().flat_map(|run| job.runs[run].outputs.iter().flatten().cloned()).collect();
        Launch {
            id,
            work,
            task: run.tasks[id.task.index as usize].clone(),
            tasks_in_stage: run.tasks.len(),
            inputs: run.inputs.iter().map(|(stage, runs)| (*stage, outputs(runs))).collect(),
            presence: job.news.clone(),
        }
    }
}

fn failure(cause: mapfold_tracker::Cause<Cause>) -> Error {
    use mapfold_tracker::Cause::{Hung, NoSuchQueue, NoWorker, Task};
    match cause {
        Task(cause) => cause.into(),
        Hung(time) => Error::new(format!("a task made no progress for {time:.0?}, and has failed too often")),
        NoWorker(time) => Error::new(format!("there has been no worker to run this job for {time:.0?}"))
            .with_hint("start one, and see SELECT * FROM system.workers"),
        NoSuchQueue(name) => Error::new(format!("there is no queue named {name}"))
            .with_hint("choose one from SELECT * FROM system.pools with SET pool = 'name'"),
    }
}
