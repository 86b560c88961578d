//! A master's routes, and its pages on workers and pools.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use mapfold_storage::protocol::MasterStatus;
use serde::Serialize;
use serde_json::json;

use super::page::{self, Frame, Problem, Viewer};
use super::words::{Count, Measure};
use super::{jobs, metrics, store};
use crate::Engine;
use crate::coordinator::{PoolView, WorkerView};

pub(super) const FRAME: Frame = Frame {
    role: "master",
    tabs: &[("jobs", "Jobs"), ("pools", "Pools"), ("workers", "Workers"), ("store", "Store"), ("files", "Files")],
};

/// A master's part in its cluster at this moment.
pub enum Lead {
    Leading(Engine),
    Following { leader_web: Option<String> },
}

type Page = fn(&Engine, &Viewer) -> Result<Response, Problem>;
type Answer = Arc<dyn Fn(Lead, &Viewer) -> Result<Response, Problem> + Send + Sync>;

const PAGES: [(&str, Page); 6] = [
    ("/jobs", jobs::list),
    ("/jobs/{id}", jobs::one),
    ("/pools", pools),
    ("/workers", workers),
    ("/store", store::summary),
    ("/files", store::files),
];

impl Lead {
    fn engine(self) -> Result<Engine, Problem> {
        match self {
            Self::Leading(engine) => Ok(engine),
            Self::Following { leader_web } => {
                let why = if leader_web.is_some() { "another master leads" } else { "no master is known to lead" };
                let mut problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, why);
                problem.leader = leader_web;
                Err(problem)
            }
        }
    }
}

pub(super) fn routes(lead: Arc<dyn Fn() -> Lead + Send + Sync>) -> Router {
    let route = |answer: Answer| {
        let lead = lead.clone();
        get(move |viewer: Viewer| viewer.answer(move |viewer| answer(lead(), viewer)))
    };
    let of_leader = |page: Page| route(Arc::new(move |lead, viewer| page(&lead.engine()?, viewer)));
    let others = Router::new()
        .route("/", of_leader(jobs::list))
        .route("/health", route(Arc::new(|lead, _| health(lead))))
        .route("/metrics", route(Arc::new(|lead, viewer| Ok(metrics::of_master(lead.engine().ok(), &viewer.user)))));
    PAGES.into_iter().fold(others, |router, (path, page)| {
        router.route(path, of_leader(page)).route(&format!("/api{path}"), of_leader(page))
    })
}

/// A master is well while its cluster has a leader.
fn health(lead: Lead) -> Result<Response, Problem> {
    let role = match lead.engine() {
        Ok(_) => "leader",
        Err(problem) if problem.leader.is_some() => "follower",
        Err(problem) => return Err(problem),
    };
    Ok(page::json(&json!({"status": "ok", "role": role})))
}

#[derive(Template, Serialize)]
#[template(path = "pools.html")]
struct Pools {
    slots: u64,
    pools: Vec<PoolView>,
}

fn pools(engine: &Engine, viewer: &Viewer) -> Result<Response, Problem> {
    let slots = engine.coordinator().worker_views().iter().map(|worker| worker.slots).sum();
    Ok(viewer.show(&Pools { slots, pools: engine.coordinator().pool_views() }))
}

#[derive(Template, Serialize)]
#[template(path = "workers.html")]
struct Workers {
    workers: Vec<WorkerView>,
    masters: Vec<MasterStatus>,
}

fn workers(engine: &Engine, viewer: &Viewer) -> Result<Response, Problem> {
    let coordinator = engine.coordinator();
    Ok(viewer.show(&Workers { workers: coordinator.worker_views(), masters: coordinator.masters(engine.storage()) }))
}
