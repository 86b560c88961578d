//! What a job's owner, and its user, can ask of the coordinator.

use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc::{Receiver, channel};

use mapfold_storage::names::User;
use mapfold_tracker::{Event, JobId, JobSpec, Priority, Refusal, RunId, StageSpec};

use super::{Coordinator, Ending, Job, News, Run, stopped};
use crate::{Error, Result};

fn refused(refusal: Refusal) -> Error {
    let wait = |setting| format!("wait for some to end, or raise {setting} under [tracker]");
    match refusal {
        Refusal::TooManyJobs(limit) => {
            Error::new(format!("there are {limit} jobs running or queued, which is the limit"))
                .with_hint(wait("max_jobs"))
        }
        Refusal::TooManyOfUser(limit) => {
            Error::new(format!("you have {limit} jobs running or queued, which is the limit"))
                .with_hint(wait("max_jobs_per_user"))
        }
        Refusal::Closed(pool) => Error::new(format!("pool {pool} is limited to other users"))
            .with_hint("choose another with SET pool = 'name'"),
    }
}

impl Coordinator {
    /// Workers are to keep what they have done for these jobs, which an earlier master ran.
    pub fn expect(&self, jobs: Vec<JobId>) {
        self.lock().expected.extend(jobs);
    }

    pub fn expect_no_more(&self, jobs: Vec<JobId>) {
        let state = &mut *self.lock();
        for job in jobs {
            if state.expected.remove(&job) && !state.jobs.contains_key(&job) {
                self.step(state, Event::JobClosed(job), None);
            }
        }
    }

    /// Those of `jobs` that are neither running nor expected.
    pub fn unwanted(&self, mut jobs: BTreeSet<JobId>) -> BTreeSet<JobId> {
        let state = self.lock();
        // After it has stopped, that is for the next master to say.
        jobs.retain(|job| !state.stopping && !state.has_use_for(*job));
        jobs
    }

    pub fn show_plan(&self, job: JobId, plan: &mapfold_job::Job) {
        let stages = super::history::StageRecord::all(plan);
        self.lock().history.set_stages(job, stages);
    }

    pub fn show_tasks(&self, job: JobId, stage: mapfold_job::StageId, tasks: usize) {
        self.lock().history.note_stage(job, stage, |stage| stage.planned = tasks as u64);
    }

    pub fn submit(&self, job: JobId, spec: JobSpec, is_admin: bool, sql: &str) -> Result<Receiver<News>> {
        let (state, (news, receiver)) = (&mut *self.lock(), channel());
        if state.stopping {
            return Err(stopped());
        }
        if !state.expected.contains(&job) {
            state.tracker.admit(&spec, is_admin).map_err(refused)?;
        }
        state.history.begin_job(job, &spec, sql, self.started.elapsed());
        state.jobs.insert(job, Job { runs: HashMap::new(), news });
        self.step(state, Event::JobSubmitted { job, spec }, None);
        state.history.set_pool(job, state.tracker.pool_of(job));
        Ok(receiver)
    }

    pub fn add_stage(&self, job: JobId, id: RunId, run: Run, spec: StageSpec) {
        let state = &mut *self.lock();
        if let Some(entry) = state.jobs.get_mut(&job) {
            state.history.add_stage(job, run.stage, &spec);
            entry.runs.insert(id, run);
            self.step(state, Event::StageAdded { job, run: id, spec }, None);
        }
    }

    /// Frees a run's outputs. Nothing can be made again from them afterwards.
    pub fn release(&self, job: JobId, run: RunId) {
        let freed = self.lock().jobs.get_mut(&job).and_then(|entry| entry.runs.remove(&run));
        drop(freed);
    }

    /// Stops whatever the job still has running, and returns what it had, for its owner to drop.
    pub fn close(&self, job: JobId) -> HashMap<RunId, Run> {
        let state = &mut *self.lock();
        let entry = state.jobs.remove(&job);
        self.step(state, Event::JobClosed(job), None);
        entry.map(|entry| entry.runs).unwrap_or_default()
    }

    /// Has the job's owner fail with `error`, and so close it.
    pub fn interrupt(&self, job: JobId, error: Error) {
        let state = &mut *self.lock();
        state.history.end_job(job, Ending::Killed, self.started.elapsed());
        state.inform(job, News::Failed(error));
        self.step(state, Event::JobClosed(job), None);
    }

    /// Notes how the job's statement ended, unless that is known already.
    pub fn record(&self, job: JobId, ending: Ending) {
        self.lock().history.end_job(job, ending, self.started.elapsed());
    }

    pub fn kill(&self, job: JobId, by: &User) -> Result<()> {
        self.lock().history.running_job_of(job, by)?;
        self.interrupt(job, Error::new(format!("job {} was killed by {}", job.0, by.name)));
        Ok(())
    }

    pub fn set_priority(&self, job: JobId, priority: Priority, by: &User) -> Result<()> {
        let state = &mut *self.lock();
        state.history.running_job_of(job, by)?.priority = priority;
        self.step(state, Event::PriorityChanged { job, priority }, None);
        Ok(())
    }
}
