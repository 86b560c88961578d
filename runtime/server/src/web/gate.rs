//! Lets in a request with an `Authorization` header, or with the cookie that signing in gives.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use mapfold_storage::names::User;
use mapfold_storage::net::lock;
use mapfold_storage::{Authenticator, Credential, Error, Identity, fresh_token};
use serde::Deserialize;

use super::page::{Frame, Problem, Viewer};
use crate::cookie;

/// The link is printed, and so may stay in a log long after it is of use to the operator.
const LINK_LIFE: Duration = Duration::from_secs(3600);
const VISIT_LIFE: Duration = Duration::from_secs(12 * 3600);
/// Past this many, a user's oldest sign-in ends.
const MAX_VISITS_OF_USER: usize = 64;
const MAX_FORM_BYTES: usize = 8 << 10;

pub(super) struct Gate {
    url: String,
    /// Browsers send a host's cookies to all its ports, so each site has a name of its own.
    cookie: String,
    authenticator: Authenticator,
    pub frame: Frame,
    keys: Mutex<Keys>,
}

#[derive(Default)]
struct Keys {
    links: HashMap<String, Instant>,
    visits: HashMap<String, Visit>,
}

struct Visit {
    user: User,
    /// One who came by the link has none.
    identity: Option<Identity>,
    began: Instant,
}

#[derive(Deserialize)]
struct Link {
    key: String,
}

#[derive(Deserialize)]
struct Form {
    user: String,
    password: String,
}

fn refusal(error: Error) -> Problem {
    match error {
        Error::BadToken => {
            Problem::new(StatusCode::UNAUTHORIZED, "that token, or that user and password, is not known")
        }
        other => other.into(),
    }
}

impl Gate {
    pub fn new(url: &str, authenticator: Authenticator, frame: Frame) -> Arc<Self> {
        let cookie = format!("mapfold_{:x}", xxhash_rust::xxh3::xxh3_64(url.as_bytes()));
        Arc::new(Self { url: url.into(), cookie, authenticator, frame, keys: Mutex::default() })
    }

    fn keys(&self) -> MutexGuard<'_, Keys> {
        lock(&self.keys)
    }

    pub fn link(&self) -> String {
        let key = fresh_token();
        self.keys().links.insert(key.clone(), Instant::now());
        format!("{}/signin?key={key}", self.url)
    }

    async fn user(&self, headers: &HeaderMap) -> Result<User, Problem> {
        if let Some(value) = headers.get(header::AUTHORIZATION) {
            let credential = value.to_str().ok().and_then(Credential::from_header).ok_or(refusal(Error::BadToken))?;
            return Ok(self.authenticator.admit(&credential).await.map_err(refusal)?.user);
        }
        let keys = self.keys();
        let visit = cookie::find(headers, &self.cookie).and_then(|key| keys.visits.get(key));
        let visit = visit.filter(|visit| visit.began.elapsed() < VISIT_LIFE);
        let visit = visit.filter(|visit| visit.identity.iter().all(|known| self.authenticator.confirm(known).is_ok()));
        Ok(visit.ok_or(Problem::new(StatusCode::UNAUTHORIZED, "this needs a token or a password"))?.user.clone())
    }

    /// The redirection takes a link's key out of the address bar.
    fn begin_visit(&self, user: User, identity: Option<Identity>) -> Response {
        let (key, visits) = (fresh_token(), &mut self.keys().visits);
        visits.retain(|_, visit| visit.began.elapsed() < VISIT_LIFE);
        let theirs = visits.iter().filter(|(_, visit)| visit.user == user);
        if theirs.clone().count() >= MAX_VISITS_OF_USER {
            let oldest = theirs.min_by_key(|(_, visit)| visit.began).map(|(key, _)| key.clone());
            visits.remove(&oldest.unwrap_or_default());
        }
        visits.insert(key.clone(), Visit { user, identity, began: Instant::now() });
        self.go_home(&key, VISIT_LIFE)
    }

    fn go_home(&self, key: &str, life: Duration) -> Response {
        let secure = if self.url.starts_with("https:") { "; Secure" } else { "" };
        let cookie =
            format!("{}={key}; Max-Age={}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie, life.as_secs());
        ([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response()
    }
}

pub(super) async fn admit(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    match gate.user(request.headers()).await {
        Ok(user) => {
            let viewer = Viewer { user, frame: gate.frame, uri: request.uri().clone() };
            request.extensions_mut().insert(viewer);
            next.run(request).await
        }
        Err(problem) => gate.frame.refuse(None, request.uri(), problem),
    }
}

pub(super) async fn follow_link(State(gate): State<Arc<Gate>>, uri: Uri) -> Response {
    let given = Query::<Link>::try_from_uri(&uri).map(|link| link.0.key).unwrap_or_default();
    let used = gate.keys().links.remove(&given).filter(|made| made.elapsed() < LINK_LIFE);
    match used {
        Some(_) => gate.begin_visit(User::admin(), None),
        None => gate.frame.refuse(
            None,
            &uri,
            Problem::new(StatusCode::UNAUTHORIZED, "this link has been used, or is too old"),
        ),
    }
}

pub(super) async fn sign_in(State(gate): State<Arc<Gate>>, uri: Uri, body: Body) -> Response {
    let identity = async {
        let body = axum::body::to_bytes(body, MAX_FORM_BYTES).await.map_err(|_| Error::BadToken)?;
        // A form's body is written as a query is.
        let form =
            Uri::try_from([b"/?", &body[..]].concat()).ok().and_then(|uri| Query::<Form>::try_from_uri(&uri).ok());
        let Form { user: name, password } = form.ok_or(Error::BadToken)?.0;
        gate.authenticator.admit(&Credential::Password { name, password }).await
    };
    match identity.await {
        Ok(identity) => gate.begin_visit(identity.user.clone(), Some(identity)),
        Err(error) => gate.frame.refuse(None, &uri, refusal(error)),
    }
}

pub(super) async fn sign_out(State(gate): State<Arc<Gate>>, headers: HeaderMap) -> Response {
    gate.keys().visits.remove(cookie::find(&headers, &gate.cookie).unwrap_or_default());
    gate.go_home("", Duration::ZERO)
}
