//! The name node as a server. One thread applies commands, as many as are waiting in each
//! transaction, and only then answers them. It carries no file data.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Response, Status};

use crate::client::Store;
use crate::error::{Error, Result};
use crate::ids::{ClusterId, RequestId, wall_clock_ms};
use crate::names::{Command, Entry, Names, Sharing, User};
use crate::net::generated::name_node_server::{self, NameNodeServer};
use crate::net::{Frame, MAX_REQUEST_BYTES, Tokens, bearer, lock};
use crate::protocol::{Heartbeat, NodeStatus, Request, Welcome};
use crate::replicas::ReplicaMap;
use crate::settings::Settings;

/// Bounds how long one transaction keeps the commands behind it waiting.
const MAX_BATCH: usize = 4096;

/// Dropping it stops it.
pub struct NameNode {
    service: Service,
    committer: Option<JoinHandle<()>>,
}

#[derive(Clone)]
struct Service {
    state: Arc<State>,
    /// `None` stops the committer.
    queue: mpsc::Sender<Option<Waiting>>,
}

struct State {
    names: Names,
    welcome: Welcome,
    soft: Mutex<Soft>,
}

struct Soft {
    map: ReplicaMap,
    started: Instant,
}

type Waiting = (Entry, oneshot::Sender<Result<()>>);

impl NameNode {
    pub fn open(dir: &Path, settings: Settings) -> Result<NameNode> {
        settings.check()?;
        let names = Names::open(dir, Sharing::OneProcess)?;
        let soft = Mutex::new(Soft::recall(&names, &settings)?);
        let welcome = Welcome { cluster: names.cluster()?, settings };
        let state = Arc::new(State { names, welcome, soft });
        let (queue, waiting) = mpsc::channel();
        let service = Service { state: state.clone(), queue };
        Ok(NameNode { service, committer: Some(thread::spawn(move || state.commit(&waiting))) })
    }

    /// A client for its own process, which may be made before it is served at `url`.
    pub fn client(&self, url: &str, token: &str) -> Result<Store> {
        Store::of_master(url, token, self.service.state.welcome.settings.clone())
    }

    pub fn nodes(&self) -> Vec<NodeStatus> {
        self.service.state.with_map(|map, _| map.nodes())
    }

    /// A call without one of `tokens` is refused before its body is read.
    pub fn routes(&self, tokens: Tokens) -> Routes {
        let server = NameNodeServer::new(self.service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES);
        Routes::new(InterceptedService::new(server, move |mut call: tonic::Request<()>| {
            let user = tokens.user(bearer(call.metadata())?);
            call.extensions_mut().insert(user.map_err(|_| Status::unauthenticated("wrong token"))?);
            Ok(call)
        }))
    }
}

impl Drop for NameNode {
    fn drop(&mut self) {
        let _ = self.service.queue.send(None);
        self.committer.take().map(JoinHandle::join);
    }
}

impl Soft {
    fn recall(names: &Names, settings: &Settings) -> Result<Soft> {
        let mut map = ReplicaMap::new(settings.clone(), names.applied()?, rand::random());
        names.recall(|effect| map.note(Duration::ZERO, effect))?;
        Ok(Soft { map, started: Instant::now() })
    }
}

impl State {
    fn with_map<T>(&self, work: impl FnOnce(&mut ReplicaMap, Duration) -> T) -> T {
        let mut soft = lock(&self.soft);
        let now = soft.started.elapsed();
        work(&mut soft.map, now)
    }

    fn commit(&self, queue: &mpsc::Receiver<Option<Waiting>>) {
        let mut next_tick = Instant::now();
        // A failed commit may have been stored all the same, without the map having seen it.
        let mut map_is_stale = false;
        loop {
            let first = match queue.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let batch = first.into_iter().chain(queue.try_iter().take(MAX_BATCH));
            let Some((mut entries, callers)): Option<(Vec<_>, Vec<_>)> = batch.collect() else {
                return;
            };
            if Instant::now() >= next_tick {
                let due = self.with_map(|map, now| map.tick(now));
                entries.extend(due.into_iter().map(|command| entry(User::admin(), None, command)));
                next_tick = Instant::now() + self.welcome.settings.heartbeat / 2;
            }
            if entries.is_empty() {
                continue;
            }
            let outcomes = self.apply(&entries, map_is_stale);
            map_is_stale = outcomes.is_err();
            let outcomes = outcomes.unwrap_or_else(|error| {
                tracing::error!("{error}");
                vec![Err(error); callers.len()]
            });
            for (caller, outcome) in callers.into_iter().zip(outcomes) {
                let _ = caller.send(outcome);
            }
        }
    }

    fn apply(&self, entries: &[Entry], map_is_stale: bool) -> Result<Vec<Result<()>>> {
        if map_is_stale {
            *lock(&self.soft) = Soft::recall(&self.names, &self.welcome.settings)?;
        }
        let applied = self.names.apply(entries)?;
        self.with_map(|map, now| map.advance(now, applied.index, applied.effects));
        Ok(applied.outcomes)
    }
}

fn entry(user: User, request: Option<RequestId>, command: Command) -> Entry {
    Entry { at_ms: wall_clock_ms(), user, request, command }
}

fn stopping() -> Error {
    Error::Unavailable("the master is stopping".into())
}

fn reply<T: serde::Serialize>(outcome: Result<T>) -> Frame {
    Frame::of(&outcome)
}

impl Service {
    fn submit(&self, entry: Entry) -> oneshot::Receiver<Result<()>> {
        let (caller, outcome) = oneshot::channel();
        let _ = self.queue.send(Some((entry, caller)));
        outcome
    }

    /// May block.
    fn answer(&self, user: User, request: Request) -> Frame {
        let state = &self.state;
        match request {
            Request::Hello => reply(Ok(&state.welcome)),
            Request::Run(..) => unreachable!("commands wait without a thread"),
            Request::Query(query) => reply(state.names.query(&query)),
            Request::Pin(id) => reply(Ok(state.with_map(|map, now| map.pin(now, id)))),
            Request::Unpin(id) => state.with_map(|map, _| {
                map.unpin(id);
                reply(Ok(()))
            }),
            Request::Renew { leases, pins } => state.with_map(|map, now| {
                map.renew(now, &leases, &pins);
                reply(Ok(()))
            }),
            Request::MayWrite(lease) => reply(state.with_map(|map, _| map.may_write(&user, lease))),
            Request::Place(wanted) => reply(state.with_map(|map, now| map.place(now, &wanted))),
            Request::Locate(blocks) => reply(
                state.with_map(|map, now| blocks.into_iter().map(|id| map.locate(now, id)).collect::<Result<Vec<_>>>()),
            ),
            Request::Nodes => reply(Ok(state.with_map(|map, _| map.nodes()))),
            Request::Heartbeat(beat) => {
                reply(self.admit(user, &beat).map(|()| state.with_map(|map, now| map.heartbeat(now, &beat))))
            }
        }
    }

    fn admit(&self, user: User, beat: &Heartbeat) -> Result<()> {
        if !user.is_admin {
            return Err(Error::Denied("a worker needs the administrator's token".into()));
        }
        check_cluster(beat.cluster, self.state.welcome.cluster)?;
        if self.state.with_map(|map, _| map.knows(beat)) {
            return Ok(());
        }
        let (node, url, rack) = (beat.address.node, beat.address.url.clone(), beat.rack.clone());
        let recorded = self.submit(entry(user, None, Command::RecordNode { node, url, rack }));
        recorded.blocking_recv().map_err(|_| stopping())?
    }
}

pub(crate) fn check_cluster(of_node: ClusterId, of_master: ClusterId) -> Result<()> {
    if of_node == of_master {
        return Ok(());
    }
    Err(Error::Incompatible(format!(
        "this data node belongs to cluster {of_node} and the master to {of_master}; nothing was \
         changed\nhint: point it at its own master, or give it an empty directory"
    )))
}

#[tonic::async_trait]
impl name_node_server::NameNode for Service {
    async fn call(&self, mut call: tonic::Request<Frame>) -> Result<Response<Frame>, Status> {
        let user: User = call.extensions_mut().remove().expect("the interceptor names the user");
        Ok(Response::new(match call.get_ref().message() {
            Err(error) => reply::<()>(Err(error)),
            Ok(Request::Run(id, other, command)) => {
                let user = other.filter(|_| user.is_admin).unwrap_or(user);
                let outcome = self.submit(entry(user, Some(id), command)).await;
                reply(outcome.unwrap_or_else(|_| Err(stopping())))
            }
            Ok(request) => {
                let service = self.clone();
                let answer = tokio::task::spawn_blocking(move || service.answer(user, request));
                answer.await.map_err(|error| Status::internal(error.to_string()))?
            }
        }))
    }
}
