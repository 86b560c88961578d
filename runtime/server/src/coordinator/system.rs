//! The tables `system.jobs`, `tasks`, `workers`, `pools` and `masters`.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use mapfold_storage::names::User;
use mapfold_tracker::{JobId, Kind, Locality, Standing, Tick};

use super::history::{AttemptRecord, Ending, JobRecord};
use super::{Coordinator, State};

/// Builds a table a column at a time.
struct Table<T> {
    rows: Vec<T>,
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<T> Table<T> {
    fn of(rows: impl IntoIterator<Item = T>) -> Self {
        Self { rows: rows.into_iter().collect(), columns: Vec::new() }
    }

    fn column<A: arrow::array::Array + FromIterator<Option<V>> + 'static, V>(
        mut self,
        name: &'static str,
        value: impl Fn(&T) -> Option<V>,
    ) -> Self {
        self.columns.push((name, Arc::new(self.rows.iter().map(value).collect::<A>()), true));
        self
    }

    fn count(self, name: &'static str, value: impl Fn(&T) -> u64) -> Self {
        self.column::<Int64Array, _>(name, |row| Some(value(row) as i64))
    }

    fn number(self, name: &'static str, value: impl Fn(&T) -> f64) -> Self {
        self.column::<Float64Array, _>(name, |row| Some((value(row) * 1e4).round() / 1e4))
    }

    fn flag(self, name: &'static str, value: impl Fn(&T) -> bool) -> Self {
        self.column::<BooleanArray, _>(name, |row| Some(value(row)))
    }

    fn text<S: AsRef<str>>(self, name: &'static str, value: impl Fn(&T) -> Option<S>) -> Self {
        self.column::<StringViewArray, _>(name, value)
    }

    fn finish(self) -> Option<RecordBatch> {
        RecordBatch::try_from_iter_with_nullable(self.columns).ok()
    }
}

impl Coordinator {
    /// Only administrators see the statements and errors of other users' jobs.
    pub fn system_table(&self, name: &str, user: &User) -> Option<RecordBatch> {
        let (state, now) = (self.lock(), self.started.elapsed());
        let is_open =
            |job: JobId| user.is_admin || state.history.jobs.get(&job).is_some_and(|record| *record.user == user.name);
        match name {
            "jobs" => jobs(&state, is_open, now),
            "tasks" => tasks(&state, is_open, now),
            "workers" => workers(&state),
            "pools" => pools(&state),
            "masters" => Table::of(&state.url).text("url", |url| Some(*url)).flag("leader", |_| true).finish(),
            _ => None,
        }
    }
}

fn jobs(state: &State, is_open: impl Fn(JobId) -> bool, now: Tick) -> Option<RecordBatch> {
    let standing = |job: &JobRecord| match &job.ended {
        None if job.totals.attempts == 0 => "queued",
        None => "running",
        Some((Ending::Finished, _)) => "finished",
        Some((Ending::Failed(_), _)) => "failed",
        Some((Ending::Killed, _)) => "killed",
    };
    let micros =
        |job: &JobRecord| job.submitted.0.duration_since(UNIX_EPOCH).unwrap_or(Duration::ZERO).as_micros() as i64;
    Table::of(&state.history.jobs)
        .count("id", |(id, _)| id.0)
        .text("user", |(_, job)| Some(&job.user))
        .text("pool", |(_, job)| job.pool.as_ref())
        .text("priority", |(_, job)| Some(job.priority.name()))
        .text("state", |(_, job)| Some(standing(job)))
        .text("sql", |(id, job)| is_open(**id).then_some(&job.sql))
        .column::<TimestampMicrosecondArray, _>("submitted", |(_, job)| Some(micros(job)))
        .number("seconds", |(_, job)| (job.ended.as_ref().map_or(now, |ended| ended.1) - job.submitted.1).as_secs_f64())
        .count("tasks", |(_, job)| job.totals.tasks)
        .count("attempts", |(_, job)| job.totals.attempts)
        .count("succeeded", |(_, job)| job.totals.succeeded)
        .count("failed", |(_, job)| job.totals.failed)
        .count("killed", |(_, job)| job.totals.killed)
        .count("backups", |(_, job)| job.totals.backups)
        .count("node_local", |(_, job)| job.totals.by_locality[Locality::Node as usize])
        .count("rack_local", |(_, job)| job.totals.by_locality[Locality::Rack as usize])
        .count("remote", |(_, job)| job.totals.by_locality[Locality::Remote as usize])
        .count("spills", |(_, job)| job.totals.spills)
        .count("bytes_spilled", |(_, job)| job.totals.bytes_spilled)
        .count("bad_records", |(_, job)| job.totals.bad_records)
        .text("error", |(id, job)| match &job.ended {
            Some((Ending::Failed(message), _)) if is_open(**id) => Some(message),
            _ => None,
        })
        .finish()
}

/// A row for each attempt.
fn tasks(state: &State, is_open: impl Fn(JobId) -> bool, now: Tick) -> Option<RecordBatch> {
    let submitted = |attempt: &AttemptRecord| state.history.jobs.get(&attempt.id.task.job).map(|job| job.submitted.1);
    let all = state.history.ended.iter().chain(state.history.running.values());
    let mut attempts: Vec<_> = all.filter_map(|attempt| Some((attempt, submitted(attempt)?))).collect();
    attempts.sort_by_key(|(attempt, _)| attempt.id);
    Table::of(attempts)
        .count("job", |(attempt, _)| attempt.id.task.job.0)
        .count("stage", |(attempt, _)| attempt.stage.0 as u64 + 1)
        .count("task", |(attempt, _)| attempt.task.into())
        .count("attempt", |(attempt, _)| attempt.id.number.into())
        .text("state", |(attempt, _)| Some(attempt.state))
        .text("worker", |(attempt, _)| attempt.worker.1.as_ref())
        .text("locality", |(attempt, _)| ["node", "rack", "remote"].get(attempt.locality as usize))
        .flag("backup", |(attempt, _)| attempt.is_backup)
        .number("started", |(attempt, submitted)| (attempt.started - *submitted).as_secs_f64())
        .number("seconds", |(attempt, _)| (attempt.ended.unwrap_or(now) - attempt.started).as_secs_f64())
        .count("rows_in", |(attempt, _)| attempt.counts.rows_read)
        .count("spills", |(attempt, _)| attempt.counts.spills)
        .count("bytes_spilled", |(attempt, _)| attempt.counts.bytes_spilled)
        .text("reason", |(attempt, _)| attempt.reason.as_ref().filter(|_| is_open(attempt.id.task.job)))
        .finish()
}

fn workers(state: &State) -> Option<RecordBatch> {
    let standing = |standing| match standing {
        Standing::Ready => "ready",
        Standing::Slow => "slow",
        Standing::Blacklisted => "blacklisted",
        Standing::Draining => "draining",
    };
    Table::of(state.tracker.workers().into_iter().filter_map(|seen| Some((&state.workers.get(&seen.worker)?.0, seen))))
        .text("url", |(about, _)| about.url.as_ref())
        .text("rack", |(about, _)| Some(&about.rack))
        .text("state", |(_, seen)| Some(standing(seen.standing)))
        .count("slots", |(_, seen)| seen.slots as u64)
        .count("usable_slots", |(_, seen)| seen.usable_slots as u64)
        .count("running", |(_, seen)| seen.running as u64)
        .count("task_memory", |(about, _)| about.task_bytes)
        .number("load", |(_, seen)| seen.load.runnable_per_core.into())
        .flag("short_of_memory", |(_, seen)| seen.load.is_short_of_memory)
        .finish()
}

fn pools(state: &State) -> Option<RecordBatch> {
    Table::of(state.tracker.pools())
        .text("name", |pool| Some(pool.name.clone()))
        .number("share", |pool| pool.share)
        .count("jobs", |pool| pool.jobs as u64)
        .count("running_maps", |pool| pool.running[Kind::Map as usize] as u64)
        .count("running_reduces", |pool| pool.running[Kind::Reduce as usize] as u64)
        .count("waiting_maps", |pool| pool.waiting[Kind::Map as usize] as u64)
        .count("waiting_reduces", |pool| pool.waiting[Kind::Reduce as usize] as u64)
        .finish()
}
