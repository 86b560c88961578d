//! What a user may see of jobs, workers and pools: the rows of the system tables and of the pages.
//!
//! Everyone sees that a job is there and how far it is. Only its owner and administrators see what
//! it is about: its statement, its stages' work and its errors.

use std::time::UNIX_EPOCH;

use mapfold_job::StageId;
use mapfold_storage::names::User;
use mapfold_tracker::{JobId, Kind, Standing, Tick};
use serde::Serialize;

use super::Coordinator;
use super::history::{AttemptRecord, Ending, JobRecord, StageRecord, Totals};

#[derive(Serialize)]
pub(crate) struct JobView {
    pub id: u64,
    pub user: String,
    pub pool: Option<String>,
    pub priority: &'static str,
    pub state: &'static str,
    pub sql: Option<String>,
    /// Since 1970.
    pub submitted_micros: u64,
    pub seconds: f64,
    /// From 0 to 1. Each stage that is needed counts the same.
    pub progress: f64,
    #[serde(flatten)]
    pub totals: Totals,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct StageView {
    /// From 1, as in EXPLAIN.
    pub stage: u64,
    pub inputs: Vec<u64>,
    pub work: Option<String>,
    pub skipped: bool,
    pub tasks: u64,
    pub done: u64,
    pub rows_in: u64,
    pub rows_out: u64,
    pub bytes_out: u64,
}

#[derive(Serialize)]
pub(crate) struct AttemptView {
    pub job: u64,
    pub stage: u64,
    pub task: u64,
    pub attempt: u64,
    pub state: &'static str,
    pub worker: Option<String>,
    pub locality: Option<&'static str>,
    pub backup: bool,
    pub adopted: bool,
    /// Seconds after its job was submitted.
    pub started: f64,
    pub seconds: f64,
    pub rows_in: u64,
    pub rows_out: u64,
    pub bytes_out: u64,
    pub spills: u64,
    pub bytes_spilled: u64,
    pub reason: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct WorkerView {
    pub url: Option<String>,
    pub rack: String,
    pub state: &'static str,
    pub slots: u64,
    pub usable_slots: u64,
    pub running: u64,
    pub task_memory: u64,
    /// Runnable threads for each core.
    pub load: f64,
    pub short_of_memory: bool,
}

#[derive(Serialize)]
pub(crate) struct PoolView {
    pub name: String,
    /// The slots that are its due now.
    pub share: f64,
    pub jobs: u64,
    pub running_maps: u64,
    pub running_reduces: u64,
    pub waiting_maps: u64,
    pub waiting_reduces: u64,
}

impl JobRecord {
    fn is_open_to(&self, user: &User) -> bool {
        user.is_admin || *self.user == user.name
    }

    /// Re-planning has done without a stage that has no tasks although its reader has.
    fn has_skipped(&self, place: usize) -> bool {
        let has_read = |reader: &StageRecord| reader.tasks > 0 && reader.inputs.contains(&StageId(place));
        self.stages[place].tasks == 0
            && (matches!(self.ended, Some((Ending::Finished, _))) || self.stages.iter().any(has_read))
    }

    fn view(&self, id: JobId, user: &User, now: Tick) -> JobView {
        let (state, error) = match &self.ended {
            None if self.totals.attempts == 0 => ("queued", None),
            None => ("running", None),
            Some((Ending::Finished, _)) => ("finished", None),
            Some((Ending::Failed(message), _)) => ("failed", Some(message)),
            Some((Ending::Killed, _)) => ("killed", None),
        };
        let needed = self.stages.iter().enumerate().filter(|(place, _)| !self.has_skipped(*place));
        let shares: Vec<_> =
            needed.map(|(_, stage)| stage.progress()).map(|(done, all)| done as f64 / all.max(1) as f64).collect();
        JobView {
            id: id.0,
            user: self.user.to_string(),
            pool: self.pool.clone(),
            priority: self.priority.name(),
            state,
            sql: self.is_open_to(user).then(|| self.sql.clone()),
            submitted_micros: self.submitted.0.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64,
            seconds: (self.ended.as_ref().map_or(now, |ended| ended.1) - self.submitted.1).as_secs_f64(),
            progress: if state == "finished" { 1.0 } else { shares.iter().sum::<f64>() / shares.len().max(1) as f64 },
            totals: self.totals.clone(),
            error: error.filter(|_| self.is_open_to(user)).cloned(),
        }
    }
}

impl StageRecord {
    /// Tasks done, and in all. One whose output was lost succeeds twice.
    fn progress(&self) -> (u64, u64) {
        (self.succeeded.min(self.tasks), self.tasks.max(self.planned))
    }
}

impl AttemptRecord {
    fn view(&self, job: &JobRecord, user: &User, now: Tick) -> AttemptView {
        AttemptView {
            job: self.id.task.job.0,
            stage: self.stage.0 as u64 + 1,
            task: self.task.into(),
            attempt: self.id.number.into(),
            state: self.state,
            worker: self.worker.1.clone(),
            locality: ["node", "rack", "remote"].get(self.locality as usize).copied(),
            backup: self.is_backup,
            adopted: self.is_adopted,
            started: self.started.saturating_sub(job.submitted.1).as_secs_f64(),
            seconds: (self.ended.unwrap_or(now) - self.started).as_secs_f64(),
            rows_in: self.counts.rows_read,
            rows_out: self.rows_out,
            bytes_out: self.bytes_out,
            spills: self.counts.spills,
            bytes_spilled: self.counts.bytes_spilled,
            reason: self.reason.clone().filter(|_| job.is_open_to(user)),
        }
    }
}

impl Coordinator {
    /// Oldest first.
    pub fn job_views(&self, user: &User) -> Vec<JobView> {
        let (state, now) = (self.lock(), self.started.elapsed());
        state.history.jobs.iter().map(|(id, job)| job.view(*id, user, now)).collect()
    }

    pub fn job_view(&self, id: JobId, user: &User) -> Option<(JobView, Vec<StageView>)> {
        let (state, now) = (self.lock(), self.started.elapsed());
        let job = state.history.jobs.get(&id)?;
        let view = |(stage, record): (u64, &StageRecord)| StageView {
            stage,
            inputs: record.inputs.iter().map(|input| input.0 as u64 + 1).collect(),
            work: job.is_open_to(user).then(|| record.work.clone()),
            skipped: job.has_skipped(stage as usize - 1),
            tasks: record.progress().1,
            done: record.progress().0,
            rows_in: record.rows_in,
            rows_out: record.rows_out,
            bytes_out: record.bytes_out,
        };
        Some((job.view(id, user, now), (1..).zip(&job.stages).map(view).collect()))
    }

    /// Those of one job, or of all.
    pub fn attempt_views(&self, of: Option<JobId>, user: &User) -> Vec<AttemptView> {
        let (state, now) = (self.lock(), self.started.elapsed());
        let all = state.history.ended.iter().chain(state.history.running.values());
        let mut attempts: Vec<_> = all.filter(|attempt| of.is_none_or(|job| job == attempt.id.task.job)).collect();
        attempts.sort_by_key(|attempt| attempt.id);
        let view =
            |attempt: &AttemptRecord| Some(attempt.view(state.history.jobs.get(&attempt.id.task.job)?, user, now));
        attempts.into_iter().filter_map(view).collect()
    }

    pub fn worker_views(&self) -> Vec<WorkerView> {
        let state = self.lock();
        let workers = state.tracker.workers().into_iter();
        let workers = workers.filter_map(|seen| Some((&state.workers.get(&seen.worker)?.0, seen)));
        workers
            .map(|(about, seen)| WorkerView {
                url: about.url.clone(),
                rack: about.rack.clone(),
                state: match seen.standing {
                    Standing::Ready => "ready",
                    Standing::Slow => "slow",
                    Standing::Blacklisted => "blacklisted",
                    Standing::Draining => "draining",
                },
                slots: seen.slots as u64,
                usable_slots: seen.usable_slots as u64,
                running: seen.running as u64,
                task_memory: about.task_bytes,
                load: seen.load.runnable_per_core.into(),
                short_of_memory: seen.load.is_short_of_memory,
            })
            .collect()
    }

    pub fn pool_views(&self) -> Vec<PoolView> {
        let pools = self.lock().tracker.pools().into_iter();
        pools
            .map(|pool| PoolView {
                name: pool.name,
                share: pool.share,
                jobs: pool.jobs as u64,
                running_maps: pool.running[Kind::Map as usize] as u64,
                running_reduces: pool.running[Kind::Reduce as usize] as u64,
                waiting_maps: pool.waiting[Kind::Map as usize] as u64,
                waiting_reduces: pool.waiting[Kind::Reduce as usize] as u64,
            })
            .collect()
    }

    /// Since the engine started, with how many jobs have finished, failed and been killed.
    pub fn lifetime(&self) -> (Totals, [u64; 3]) {
        let state = self.lock();
        (state.history.lifetime.clone(), state.history.jobs_ended)
    }
}
