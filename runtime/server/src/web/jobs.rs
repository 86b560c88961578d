//! The list of jobs, and one job's page.

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;
use mapfold_tracker::JobId;
use serde::Serialize;

use super::charts::{Graph, Timeline};
use super::page::{PAGE_ROWS, Problem, Viewer, next_skip};
use super::words::{Count, Measure};
use crate::Engine;
use crate::coordinator::{AttemptView, JobView, StageView};

/// More would be thinner than a pixel, and slow to draw each second.
const MAX_ATTEMPTS: usize = 2000;

#[derive(Template, Serialize)]
#[template(path = "jobs.html")]
struct Jobs {
    running: u64,
    queued: u64,
    failed: u64,
    slots: u64,
    busy_slots: u64,
    /// Those that have not ended, and then the latest.
    jobs: Vec<JobView>,
    next_skip: Option<usize>,
}

pub(super) fn list(engine: &Engine, viewer: &Viewer) -> Result<Response, Problem> {
    let (mut jobs, workers) = (engine.coordinator().job_views(&viewer.user), engine.coordinator().worker_views());
    jobs.sort_by_key(|job| (!["running", "queued"].contains(&job.state), std::cmp::Reverse(job.id)));
    let count = |state| jobs.iter().filter(|job| job.state == state).count() as u64;
    Ok(viewer.show(&Jobs {
        running: count("running"),
        queued: count("queued"),
        failed: count("failed"),
        slots: workers.iter().map(|worker| worker.slots).sum(),
        busy_slots: workers.iter().map(|worker| worker.running).sum(),
        next_skip: next_skip(viewer.skip(), jobs.len()),
        jobs: jobs.into_iter().skip(viewer.skip()).take(PAGE_ROWS).collect(),
    }))
}

#[derive(Template, Serialize)]
#[template(path = "job.html")]
struct Job {
    job: JobView,
    stages: Vec<StageView>,
    /// All that are out of the ordinary, and then the latest.
    attempts: Vec<AttemptView>,
}

impl Job {
    fn graph(&self) -> Graph<'_> {
        Graph::of(&self.stages)
    }

    fn timeline(&self) -> Timeline<'_> {
        Timeline::of(&self.attempts, self.job.seconds)
    }

    fn troubles(&self) -> Vec<&AttemptView> {
        self.attempts.iter().filter(|attempt| is_unusual(attempt)).take(PAGE_ROWS).collect()
    }
}

fn is_unusual(attempt: &AttemptView) -> bool {
    attempt.backup || ["failed", "killed"].contains(&attempt.state)
}

pub(super) fn one(engine: &Engine, viewer: &Viewer) -> Result<Response, Problem> {
    let id = viewer.uri.path().rsplit('/').next().and_then(|id| id.parse().ok()).map(JobId);
    let found = id.and_then(|id| engine.coordinator().job_view(id, &viewer.user));
    let (job, stages) =
        found.ok_or(Problem::new(StatusCode::NOT_FOUND, "there is no such job among the recent ones"))?;
    let mut attempts = engine.coordinator().attempt_views(id, &viewer.user);
    attempts.sort_by(|a, b| is_unusual(b).cmp(&is_unusual(a)).then(b.started.total_cmp(&a.started)));
    attempts.truncate(MAX_ATTEMPTS);
    attempts.sort_by(|a, b| a.started.total_cmp(&b.started));
    Ok(viewer.show(&Job { job, stages, attempts }))
}
