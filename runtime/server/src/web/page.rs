//! Answers with a page in its frame or, under `/api`, with its data.

use askama::Template;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use mapfold_storage::Error;
use mapfold_storage::names::User;
use serde::Serialize;

/// What all of a site's pages have around them.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub role: &'static str,
    /// The first name of each one's path, and its title. The first is also at `/`.
    pub tabs: &'static [(&'static str, &'static str)],
}

/// Who has been let in, and to see what.
#[derive(Clone)]
pub(super) struct Viewer {
    pub user: User,
    pub frame: Frame,
    pub uri: Uri,
}

#[derive(Template, Serialize)]
#[template(path = "problem.html")]
pub(super) struct Problem {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    /// The pages of the master that leads, if this one does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Framed<'a> {
    frame: Frame,
    tab: &'a str,
    user: Option<&'a User>,
    /// Where the same data is, as JSON.
    data: Option<String>,
    content: String,
}

impl Problem {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), leader: None }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NotFound(_) | Error::NotADirectory(_) => StatusCode::NOT_FOUND,
            Error::BadPath { .. } => StatusCode::BAD_REQUEST,
            Error::Denied(_) => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

pub(super) fn json(data: &impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(data).expect("a page is plain data"))
        .into_response()
}

impl Frame {
    fn answer(self, user: Option<&User>, uri: &Uri, page: &(impl Template + Serialize), has_data: bool) -> Response {
        let tab = uri.path().split('/').nth(1).filter(|name| !name.is_empty()).unwrap_or(self.tabs[0].0);
        if ["api", "health", "metrics"].contains(&tab) {
            return json(page);
        }
        let path = uri.path_and_query().map_or("", |whole| whole.as_str());
        let data = has_data.then(|| if uri.path() == "/" { format!("/api/{tab}") } else { format!("/api{path}") });
        let whole = page.render().and_then(|content| Framed { frame: self, tab, user, data, content }.render());
        Html(whole.expect("a page's values can all be written")).into_response()
    }

    pub fn refuse(self, user: Option<&User>, uri: &Uri, problem: Problem) -> Response {
        let challenge = (problem.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (problem.status, challenge, self.answer(user, uri, &problem, false)).into_response()
    }
}

impl Viewer {
    pub fn refuse(&self, problem: Problem) -> Response {
        self.frame.refuse(Some(&self.user), &self.uri, problem)
    }

    /// `make` runs on a thread that may wait for the store.
    pub async fn answer(self, make: impl FnOnce(&Self) -> Result<Response, Problem> + Send + 'static) -> Response {
        let answer = tokio::task::spawn_blocking(move || make(&self).unwrap_or_else(|problem| self.refuse(problem)));
        answer.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }

    pub fn show(&self, page: &(impl Template + Serialize)) -> Response {
        self.frame.answer(Some(&self.user), &self.uri, page, true)
    }

    /// One of the address's `name=value` pairs.
    pub fn parameter(&self, name: &str) -> Option<String> {
        axum::extract::Query::<std::collections::HashMap<String, String>>::try_from_uri(&self.uri).ok()?.remove(name)
    }

    /// How many rows of a long list earlier pages have shown.
    pub fn skip(&self) -> usize {
        self.parameter("skip").and_then(|text| text.parse::<u32>().ok()).unwrap_or(0) as usize
    }
}

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        parts.extensions.remove().ok_or(StatusCode::UNAUTHORIZED)
    }
}

/// Rows of a long list on one page.
pub(super) const PAGE_ROWS: usize = 100;

/// Where the next page of a list starts, if there is one.
pub(super) fn next_skip(skip: usize, total: usize) -> Option<usize> {
    Some(skip + PAGE_ROWS).filter(|next| *next < total)
}
