//! The pages' numbers for Prometheus. They are read afresh for each scrape.

use std::sync::atomic::AtomicU64;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use mapfold_storage::names::User;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::store::Summary;
use super::worker::Worker;
use crate::Engine;

type Label = [(&'static str, String); 1];

struct Metrics(Registry);

fn label(name: &'static str, value: &str) -> Label {
    [(name, value.into())]
}

impl Metrics {
    fn new() -> Self {
        Self(Registry::with_prefix("mapfold"))
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn gauges<'a>(
        &mut self,
        name: &str,
        help: &str,
        by: &'static str,
        values: impl IntoIterator<Item = (&'a str, f64)>,
    ) {
        let family = Family::<Label, Gauge<f64, AtomicU64>>::default();
        values.into_iter().for_each(|(which, value)| _ = family.get_or_create(&label(by, which)).set(value));
        self.0.register(name, help, family);
    }

    fn by_state<'a>(&mut self, name: &str, help: &str, states: &[&str], all: impl Iterator<Item = &'a str> + Clone) {
        let count = |state| all.clone().filter(|own| *own == state).count() as f64;
        self.gauges(name, help, "state", states.iter().map(|state| (*state, count(*state))));
    }

    fn by_ending(&mut self, name: &str, help: &str, good: &str, counts: [u64; 3]) {
        let family = Family::<Label, Counter>::default();
        for (state, count) in [good, "failed", "killed"].into_iter().zip(counts) {
            family.get_or_create(&label("state", state)).inc_by(count);
        }
        self.0.register(name, help, family);
    }

    fn answer(self) -> Response {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0).expect("a string takes any text");
        ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
    }
}

/// A follower has no engine.
pub(super) fn of_master(engine: Option<Engine>, user: &User) -> Response {
    let mut metrics = Metrics::new();
    metrics.gauge("leader", "Whether this master leads", engine.is_some().into());
    let Some(engine) = engine else { return metrics.answer() };
    let coordinator = engine.coordinator();

    let (jobs, (totals, jobs_ended)) = (coordinator.job_views(user), coordinator.lifetime());
    metrics.by_state("jobs", "Jobs that have not ended", &["queued", "running"], jobs.iter().map(|job| job.state));
    metrics.by_ending("jobs_ended", "Jobs that have ended", "finished", jobs_ended);
    metrics.by_ending(
        "attempts_ended",
        "Attempts that have ended",
        "succeeded",
        [totals.succeeded, totals.failed, totals.killed],
    );
    metrics.counter("backup_attempts", "Attempts that were backups", totals.backups);
    metrics.counter("adopted_attempts", "Attempts taken over from an earlier leader", totals.adopted);
    metrics.counter("spilled_bytes", "Bytes that tasks have spilled", totals.bytes_spilled);

    let (workers, pools) = (coordinator.worker_views(), coordinator.pool_views());
    let states = ["ready", "slow", "blacklisted", "draining"];
    metrics.by_state("workers", "Workers", &states, workers.iter().map(|worker| worker.state));
    metrics.gauge("slots", "Slots of all workers", workers.iter().map(|worker| worker.slots).sum());
    metrics.gauge("busy_slots", "Slots that run a task", workers.iter().map(|worker| worker.running).sum());
    let mut by_pool = |name, help, value: fn(&crate::coordinator::PoolView) -> f64| {
        metrics.gauges(name, help, "pool", pools.iter().map(|pool| (pool.name.as_str(), value(pool))));
    };
    by_pool("pool_share_slots", "Slots that are a pool's due", |pool| pool.share);
    by_pool("pool_running_tasks", "A pool's running tasks", |pool| (pool.running_maps + pool.running_reduces) as f64);
    by_pool("pool_waiting_tasks", "A pool's waiting tasks", |pool| (pool.waiting_maps + pool.waiting_reduces) as f64);

    if let Ok(Summary { used_bytes, free_bytes, blocks, nodes, .. }) = Summary::of(&engine, user) {
        metrics.gauge("store_used_bytes", "Bytes of all replicas", used_bytes);
        metrics.gauge("store_free_bytes", "Room on live data nodes", free_bytes);
        metrics.by_state(
            "data_nodes",
            "Data nodes",
            &["live", "draining", "lost"],
            nodes.iter().map(|node| node.state),
        );
        metrics.gauge("blocks", "Blocks", blocks.blocks);
        metrics.gauge("under_replicated_blocks", "Blocks with too few replicas", blocks.under_replicated);
        metrics.gauge("missing_blocks", "Blocks with no sound replica", blocks.missing);
        metrics.gauge("corrupt_blocks", "Blocks with a damaged replica", blocks.corrupt);
    }
    metrics.answer()
}

pub(super) fn of_worker(worker: &Worker) -> Response {
    let mut metrics = Metrics::new();
    metrics.gauge("worker_attached", "Whether a master has this worker", worker.has_master.into());
    metrics.gauge("worker_slots", "Its slots", worker.slots);
    metrics.gauge("worker_busy_slots", "Its slots that run a task", worker.tasks.len() as u64);
    metrics.gauge("worker_blocks", "Its replicas", worker.block_count);
    metrics.gauge("worker_free_bytes", "Its room for replicas", worker.free_bytes);
    metrics.answer()
}
