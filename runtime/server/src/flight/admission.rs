//! Sees every call before its body is read, and lets it through only with a credential.
//!
//! A call with a user's credential starts a session, and its answer carries the session's own
//! token, both as `authorization` and as a cookie. Each driver sends back one or the other.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::future::BoxFuture;
use mapfold_storage::Credential;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::header::{AUTHORIZATION, SET_COOKIE};
use tonic::codegen::http::{HeaderMap, Request, Response};
use tonic::server::NamedService;

use super::sessions::{SESSION_PREFIX, Sessions};
use crate::cookie;

const SESSION_COOKIE: &str = "arrow_flight_session_id";

/// Clients that wait on a silent leader ask this of the other masters again and again.
const STARTS_NO_SESSION: &str = "/ListActions";

type Inner = FlightServiceServer<super::Service>;

#[derive(Clone)]
pub(super) struct Admitting {
    pub sessions: Arc<Sessions>,
    pub inner: Inner,
}

impl NamedService for Admitting {
    const NAME: &'static str = Inner::NAME;
}

impl Service<Request<Body>> for Admitting {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let this = self.clone();
        Box::pin(async move { Ok(this.admit(request).await.unwrap_or_else(Status::into_http)) })
    }
}

impl Admitting {
    async fn admit(mut self, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        let mut started = None;
        let held = match credential(request.headers())? {
            Credential::Token(token) if token.starts_with(SESSION_PREFIX) => {
                Some(self.sessions.find(&token, None).ok_or_else(ended)?)
            }
            credential => {
                let identity = self.sessions.authenticator.admit(&credential).await.map_err(refused)?;
                match cookie::find(request.headers(), SESSION_COOKIE) {
                    Some(token) => Some(self.sessions.find(token, Some(&identity.user)).ok_or_else(ended)?),
                    None if request.uri().path().ends_with(STARTS_NO_SESSION) => None,
                    None => Some(started.insert(self.sessions.start(identity)?).clone()),
                }
            }
        };
        held.map(|held| request.extensions_mut().insert(held));
        let Ok(mut response) = self.inner.call(request).await;
        if let Some(token) = started.as_ref().map(|held| &held.token) {
            for (name, value) in
                [(AUTHORIZATION, format!("Bearer {token}")), (SET_COOKIE, format!("{SESSION_COOKIE}={token}"))]
            {
                response.headers_mut().insert(name, value.parse().expect("a token is hexadecimal"));
            }
        }
        Ok(response)
    }
}

fn credential(headers: &HeaderMap) -> Result<Credential, Status> {
    let credential = headers.get(AUTHORIZATION).and_then(|value| Credential::from_header(value.to_str().ok()?));
    credential.ok_or_else(|| {
        Status::unauthenticated(
            "no token or password was given\nhint: set MAPFOLD_TOKEN, or give a driver a user and a password",
        )
    })
}

fn refused(error: mapfold_storage::Error) -> Status {
    match error {
        mapfold_storage::Error::BadToken => Status::unauthenticated(
            "the server does not know this token, or this user and password\n\
             hint: check MAPFOLD_TOKEN, or MAPFOLD_USER and MAPFOLD_PASSWORD",
        ),
        other => Status::unavailable(other.to_string()),
    }
}

fn ended() -> Status {
    let mut status = Status::unauthenticated(
        "the session has ended, and its settings and temporary tables with it\n\
         hint: it was idle too long, its user was changed, or the server restarted or has a new leader; connect again",
    );
    status.metadata_mut().insert("set-cookie", format!("{SESSION_COOKIE}=; Max-Age=0").parse().expect("this is ASCII"));
    status
}
