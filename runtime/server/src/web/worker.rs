//! A worker's one page: its slots, tasks and blocks.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use mapfold_storage::DataNode;
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;

use super::metrics;
use super::page::{self, Frame, PAGE_ROWS, Problem, Viewer, next_skip};
use super::words::{Count, Measure};
use crate::cluster::Activity;

pub(super) const FRAME: Frame = Frame { role: "worker", tabs: &[("worker", "Worker")] };

#[derive(Template, Serialize)]
#[template(path = "worker.html")]
pub(super) struct Worker {
    url: String,
    rack: String,
    pub has_master: bool,
    pub slots: u64,
    task_memory: u64,
    pub tasks: Vec<Task>,
    pub free_bytes: u64,
    pub block_count: u64,
    blocks: Vec<Block>,
    next_skip: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct Task {
    job: u64,
    task: u32,
    attempt: u32,
    progress: f64,
}

#[derive(Serialize)]
struct Block {
    id: String,
    bytes: u64,
}

impl Worker {
    fn of(node: &DataNode, activity: Activity, skip: usize) -> Result<Self, Problem> {
        let (Activity { url, rack, slots, task_bytes, attempts }, (total, blocks)) =
            (activity, node.blocks(skip, PAGE_ROWS)?);
        let has_master = attempts.is_some();
        let mut attempts = attempts.unwrap_or_default();
        attempts.sort_by_key(|(id, _)| *id);
        let tasks = attempts.into_iter().map(|(id, progress)| Task {
            job: id.task.job.0,
            task: id.task.index,
            attempt: id.number,
            progress: progress.done.into(),
        });
        Ok(Self {
            url,
            rack,
            has_master,
            slots: slots as u64,
            task_memory: task_bytes,
            tasks: tasks.collect(),
            free_bytes: node.free()?,
            block_count: total as u64,
            blocks: blocks.into_iter().map(|block| Block { id: block.id.to_string(), bytes: block.len }).collect(),
            next_skip: next_skip(skip, total),
        })
    }
}

/// A worker is well while a master has it.
fn health(worker: &Worker, viewer: &Viewer) -> Response {
    match worker.has_master {
        true => page::json(&json!({"status": "ok", "role": "worker"})),
        false => viewer.refuse(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "no master has this worker")),
    }
}

pub(super) fn routes(node: Arc<DataNode>, activity: watch::Receiver<Activity>) -> Router {
    let route = |answer: fn(&Worker, &Viewer) -> Response| {
        let (node, activity) = (node.clone(), activity.clone());
        get(move |viewer: Viewer| {
            let activity = activity.borrow().clone();
            viewer.answer(move |viewer| Ok(answer(&Worker::of(&node, activity, viewer.skip())?, viewer)))
        })
    };
    let page = route(|worker, viewer| viewer.show(worker));
    Router::new()
        .route("/", page.clone())
        .route("/worker", page.clone())
        .route("/api/worker", page)
        .route("/health", route(health))
        .route("/metrics", route(|worker, _| metrics::of_worker(worker)))
}
