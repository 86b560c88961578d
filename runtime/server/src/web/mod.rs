//! A master's and a worker's web pages, the same data as JSON, metrics and a health check. They
//! change nothing, every one needs a credential, and each shows only what its viewer may see.
//!
//! A page is a struct that is both a template, which escapes all that it writes, and its own JSON.

mod charts;
mod gate;
mod jobs;
mod master;
mod metrics;
mod page;
mod store;
mod words;
mod worker;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{get, post};
use mapfold_storage::{Authenticator, DataNode};

use self::gate::Gate;
pub use self::master::Lead;
use self::page::{Problem, Viewer};
use crate::cluster::TaskTracker;

pub struct Site {
    gate: Arc<Gate>,
    pages: Router,
}

impl Site {
    /// For a master or a `serve`, whose pages are at `url`.
    pub fn master(url: &str, authenticator: Authenticator, lead: impl Fn() -> Lead + Send + Sync + 'static) -> Self {
        Self { gate: Gate::new(url, authenticator, master::FRAME), pages: master::routes(Arc::new(lead)) }
    }

    pub fn worker(url: &str, authenticator: Authenticator, node: Arc<DataNode>, tracker: &TaskTracker) -> Self {
        Self { gate: Gate::new(url, authenticator, worker::FRAME), pages: worker::routes(node, tracker.activity()) }
    }

    /// Also logs a link that signs its visitor in as an administrator: once, and within an hour.
    pub fn open(self) -> Router {
        tracing::info!("{} pages: {}", self.gate.frame.role, self.gate.link());
        let script = ([(header::CONTENT_TYPE, "text/javascript")], include_str!("../../templates/live.js"));
        let nowhere =
            async |viewer: Viewer| viewer.refuse(Problem::new(StatusCode::NOT_FOUND, "there is no such page"));
        let guarded = (self.pages.route("/live.js", get(script)))
            .route("/signout", post(gate::sign_out).with_state(self.gate.clone()))
            .fallback(nowhere)
            .layer(from_fn_with_state(self.gate.clone(), gate::admit));
        let signing_in = get(gate::follow_link).post(gate::sign_in).with_state(self.gate.clone());
        guarded.route("/signin", signing_in).layer(map_response(confine))
    }
}

/// No page loads anything from elsewhere, runs a script that is written into it, or is kept.
async fn confine(mut response: Response) -> Response {
    const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'; \
                          img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
