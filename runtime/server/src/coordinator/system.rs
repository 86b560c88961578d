//! The tables `system.jobs`, `tasks`, `workers`, `pools` and `masters`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use mapfold_storage::MasterId;
use mapfold_storage::names::User;
use mapfold_storage::protocol::MasterStatus;

use super::Coordinator;
use super::views::{AttemptView, JobView, PoolView, WorkerView};
use crate::tables::Storage;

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

    fn text(mut self, name: &'static str, value: impl Fn(&T) -> Option<&str>) -> Self {
        self.columns.push((name, Arc::new(self.rows.iter().map(value).collect::<StringViewArray>()), true));
        self
    }

    fn finish(self) -> Option<RecordBatch> {
        RecordBatch::try_from_iter_with_nullable(self.columns).ok()
    }
}

impl Coordinator {
    pub fn system_table(&self, name: &str, user: &User, storage: &Storage) -> Option<RecordBatch> {
        match name {
            "jobs" => jobs(self.job_views(user)),
            "tasks" => tasks(self.attempt_views(None, user)),
            "workers" => workers(self.worker_views()),
            "pools" => pools(self.pool_views()),
            "masters" => masters(self.masters(storage)),
            _ => None,
        }
    }

    /// A `serve` is its own only master, and the embedded engine has none.
    pub fn masters(&self, storage: &Storage) -> Vec<MasterStatus> {
        let Some(url) = self.lock().url.clone() else { return Vec::new() };
        let known = storage.store().and_then(|store| store.masters()).ok().filter(|all| !all.is_empty());
        let alone =
            MasterStatus { id: MasterId(0), url, web: None, is_leader: true, is_voter: true, is_live: true, behind: 0 };
        known.unwrap_or(vec![alone])
    }
}

fn jobs(jobs: Vec<JobView>) -> Option<RecordBatch> {
    Table::of(jobs)
        .count("id", |job| job.id)
        .text("user", |job| Some(&job.user))
        .text("pool", |job| job.pool.as_deref())
        .text("priority", |job| Some(job.priority))
        .text("state", |job| Some(job.state))
        .text("sql", |job| job.sql.as_deref())
        .column::<TimestampMicrosecondArray, _>("submitted", |job| Some(job.submitted_micros as i64))
        .number("seconds", |job| job.seconds)
        .number("progress", |job| job.progress)
        .count("tasks", |job| job.totals.tasks)
        .count("attempts", |job| job.totals.attempts)
        .count("succeeded", |job| job.totals.succeeded)
        .count("failed", |job| job.totals.failed)
        .count("killed", |job| job.totals.killed)
        .count("backups", |job| job.totals.backups)
        .count("adopted", |job| job.totals.adopted)
        .count("node_local", |job| job.totals.node_local)
        .count("rack_local", |job| job.totals.rack_local)
        .count("remote", |job| job.totals.remote)
        .count("spills", |job| job.totals.spills)
        .count("bytes_spilled", |job| job.totals.bytes_spilled)
        .count("bad_records", |job| job.totals.bad_records)
        .text("error", |job| job.error.as_deref())
        .finish()
}

/// A row for each attempt.
fn tasks(attempts: Vec<AttemptView>) -> Option<RecordBatch> {
    Table::of(attempts)
        .count("job", |attempt| attempt.job)
        .count("stage", |attempt| attempt.stage)
        .count("task", |attempt| attempt.task)
        .count("attempt", |attempt| attempt.attempt)
        .text("state", |attempt| Some(attempt.state))
        .text("worker", |attempt| attempt.worker.as_deref())
        .text("locality", |attempt| attempt.locality)
        .flag("backup", |attempt| attempt.backup)
        .flag("adopted", |attempt| attempt.adopted)
        .number("started", |attempt| attempt.started)
        .number("seconds", |attempt| attempt.seconds)
        .count("rows_in", |attempt| attempt.rows_in)
        .count("rows_out", |attempt| attempt.rows_out)
        .count("bytes_out", |attempt| attempt.bytes_out)
        .count("spills", |attempt| attempt.spills)
        .count("bytes_spilled", |attempt| attempt.bytes_spilled)
        .text("reason", |attempt| attempt.reason.as_deref())
        .finish()
}

fn workers(workers: Vec<WorkerView>) -> Option<RecordBatch> {
    Table::of(workers)
        .text("url", |worker| worker.url.as_deref())
        .text("rack", |worker| Some(&worker.rack))
        .text("state", |worker| Some(worker.state))
        .count("slots", |worker| worker.slots)
        .count("usable_slots", |worker| worker.usable_slots)
        .count("running", |worker| worker.running)
        .count("task_memory", |worker| worker.task_memory)
        .number("load", |worker| worker.load)
        .flag("short_of_memory", |worker| worker.short_of_memory)
        .finish()
}

fn pools(pools: Vec<PoolView>) -> Option<RecordBatch> {
    Table::of(pools)
        .text("name", |pool| Some(&pool.name))
        .number("share", |pool| pool.share)
        .count("jobs", |pool| pool.jobs)
        .count("running_maps", |pool| pool.running_maps)
        .count("running_reduces", |pool| pool.running_reduces)
        .count("waiting_maps", |pool| pool.waiting_maps)
        .count("waiting_reduces", |pool| pool.waiting_reduces)
        .finish()
}

fn masters(masters: Vec<MasterStatus>) -> Option<RecordBatch> {
    Table::of(masters)
        .text("url", |master| Some(&master.url))
        .flag("leader", |master| master.is_leader)
        .flag("voter", |master| master.is_voter)
        .flag("live", |master| master.is_live)
        .count("behind", |master| master.behind)
        .text("web", |master| master.web.as_deref())
        .finish()
}
