//! Where Flight SQL and the trackers' calls enter a master. The leader answers them. A follower
//! passes Flight SQL on to the leader, frame by frame, so that a driver may connect to any master.
//! Either way a call ends with UNAVAILABLE when its leader is no longer the leader.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http_body::Frame;
use mapfold_storage::net::lock;
use mapfold_storage::protocol::{Role, Standing};
use mapfold_storage::{Error, Term, net};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tonic::codegen::Service;
use tonic::service::Routes;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::Engine;

const FLIGHT: &str = "/arrow.flight.protocol.FlightService/";
const LEADER_HEADER: &str = "mapfold-leader";
const MASTERS_HEADER: &str = "mapfold-masters";
/// A call is passed on only once, whatever masters believe of each other.
const FORWARDED_HEADER: &str = "mapfold-forwarded";
/// For an election, and for the new leader to take over.
const MAX_WAIT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// What a master has while it leads.
#[derive(Clone)]
pub(super) struct Office {
    pub term: Term,
    pub engine: Engine,
    pub routes: Routes,
}

pub(super) struct Door {
    url: String,
    standing: watch::Receiver<Standing>,
    office: Mutex<Option<Office>>,
    /// The connection to the last leader, with its URL.
    relay: Mutex<Option<(String, Channel)>>,
}

/// Gives the reason when a call must end.
type Cut = BoxFuture<'static, String>;

impl Door {
    pub fn new(url: &str, standing: watch::Receiver<Standing>) -> Arc<Door> {
        Arc::new(Door { url: url.into(), standing, office: Mutex::default(), relay: Mutex::default() })
    }

    /// It takes every call that `routes` has no place for.
    pub fn behind(self: &Arc<Self>, routes: Routes) -> Routes {
        routes.into_axum_router().fallback_service(axum::routing::any(enter).with_state(self.clone())).into()
    }

    pub fn office(&self) -> Option<Office> {
        lock(&self.office).clone()
    }

    /// Gives the last one.
    pub fn set_office(&self, office: Option<Office>) -> Option<Office> {
        std::mem::replace(&mut lock(&self.office), office)
    }

    async fn answer(&self, Office { term, mut routes, .. }: Office, call: Request) -> Response {
        let mut cut: Cut = async move { term.ended().await.to_string() }.boxed();
        tokio::select! {
            biased;
            reason = &mut cut => unavailable(reason),
            Ok(response) = routes.call(call) => self.dress(response.map(Body::new), &self.url, cut),
        }
    }

    /// Gives the call back if none of it has been sent.
    async fn forward(&self, leader: &str, call: Request) -> ControlFlow<Response, Request> {
        let (mut standing, followed) = (self.standing.clone(), leader.to_owned());
        let mut cut: Cut = Box::pin(async move {
            let has_gone = |now: &Standing| match &now.role {
                Role::Following(leader) => leader.url != followed,
                role => *role != Role::Electing,
            };
            standing.wait_for(has_gone).await.ok();
            format!("{followed} is no longer the leader")
        });
        let (head, body) = call.into_parts();
        let unsent = Arc::new(Mutex::new(Some(body)));
        let mut copy =
            axum::http::Request::from_parts(head.clone(), tonic::body::Body::new(Lent(unsent.clone(), None)));
        copy.headers_mut().insert(FORWARDED_HEADER, HeaderValue::from_static("1"));
        let send = async {
            let mut channel = self.channel(leader).ok()?;
            poll_fn(|context| channel.poll_ready(context)).await.ok()?;
            channel.call(copy).await.ok()
        };
        let reason = tokio::select! {
            reason = &mut cut => reason,
            response = send => match response {
                Some(response) => return Break(self.dress(response.map(Body::new), leader, cut)),
                None => format!("the leader, {leader}, has stopped answering"),
            },
        };
        let body = lock(&unsent).take();
        body.map_or_else(|| Break(unavailable(reason)), |body| Continue(Request::from_parts(head, body)))
    }

    fn channel(&self, leader: &str) -> mapfold_storage::Result<Channel> {
        let mut relay = lock(&self.relay);
        match &*relay {
            Some((url, channel)) if url == leader => Ok(channel.clone()),
            _ => Ok(relay.insert((leader.into(), net::relay(leader)?)).1.clone()),
        }
    }

    /// Tells all but strangers where the masters are.
    fn dress(&self, mut response: Response, leader: &str, cut: Cut) -> Response {
        let status = Status::from_header_map(response.headers());
        if status.as_ref().is_none_or(|status| status.code() != Code::Unauthenticated) {
            let masters = self.standing.borrow().masters.join(",");
            for (name, urls) in [(LEADER_HEADER, leader), (MASTERS_HEADER, &masters)] {
                response
                    .headers_mut()
                    .extend(HeaderValue::from_str(urls).map(|urls| (axum::http::HeaderName::from_static(name), urls)));
            }
        }
        // With its status among its headers, a response must end there.
        if status.is_some() { response } else { response.map(|body| Body::new(Guarded(Some((body, cut))))) }
    }
}

async fn enter(State(door): State<Arc<Door>>, mut call: Request) -> Response {
    let may_forward = call.uri().path().starts_with(FLIGHT) && !call.headers().contains_key(FORWARDED_HEADER);
    let deadline = Instant::now() + MAX_WAIT;
    while Instant::now() < deadline {
        let role = door.standing.borrow().role.clone();
        match (role, door.office()) {
            (Role::Leading(term), Some(office)) if office.term.number() == term => {
                return door.answer(office, call).await;
            }
            (Role::Following(leader), _) if may_forward => match door.forward(&leader.url, call).await {
                Break(response) => return response,
                Continue(unsent) => call = unsent,
            },
            (Role::Following(_) | Role::Outside, _) => return unavailable(Error::NotLeader.to_string()),
            (Role::Outvoted { masters }, _) => return unavailable(Error::NoMajority { masters }.to_string()),
            (Role::Leading(_) | Role::Electing, _) => {}
        }
        sleep(RETRY_PAUSE).await;
    }
    unavailable("no leader is ready".into())
}

fn unavailable(reason: String) -> Response {
    Status::unavailable(reason).into_http()
}

type Polled = Poll<Option<Result<Frame<Bytes>, axum::Error>>>;

/// A request's body that can be taken back until it is first read.
struct Lent(Arc<Mutex<Option<Body>>>, Option<Body>);

impl http_body::Body for Lent {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let Lent(lender, body) = self.get_mut();
        *body = body.take().or_else(|| lock(lender).take());
        match body {
            Some(body) => Pin::new(body).poll_frame(context),
            None => Poll::Ready(Some(Err(axum::Error::new("the call has gone to another master")))),
        }
    }
}

/// A response's body that ends with UNAVAILABLE if it is cut or breaks.
struct Guarded(Option<(Body, Cut)>);

impl http_body::Body for Guarded {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let Some((body, cut)) = &mut self.0 else { return Poll::Ready(None) };
        let reason = match cut.poll_unpin(context) {
            Poll::Ready(reason) => reason,
            Poll::Pending => match ready!(Pin::new(body).poll_frame(context)) {
                Some(Err(_)) => "the leader has stopped answering".into(),
                frame => return Poll::Ready(frame),
            },
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        let added = Status::unavailable(reason).add_header(&mut trailers);
        Poll::Ready(Some(added.map(|()| Frame::trailers(trailers)).map_err(axum::Error::new)))
    }
}
