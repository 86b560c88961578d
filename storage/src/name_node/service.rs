//! The name node's calls. One without a sound credential is refused before its body is read.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::middleware::{Next, from_fn_with_state};
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::metadata::MetadataMap;
use tonic::service::Routes;
use tonic::{Response, Status};

use super::Core;
use super::reign::acting;
use crate::access::{Authenticator, Credential};
use crate::client::Store;
use crate::consensus::Proof;
use crate::error::{Error, Result};
use crate::names::{Command, Entry, Image, Query, User};
use crate::net::generated::consensus_server::ConsensusServer;
use crate::net::generated::name_node_server::{NameNode, NameNodeServer};
use crate::net::{Frame, MAX_REQUEST_BYTES, check_version, page_frames, reply};
use crate::protocol::{Request, Role, Standing, Welcome};

/// A watch that sees no change is answered all the same, well before its caller would give up.
const MAX_WATCH: Duration = Duration::from_secs(60);

type Frames = BoxStream<'static, Result<Frame, Status>>;

enum Service {
    Master(Arc<Core>),
    /// It takes only what concerns users and grants.
    Embedded(Store),
}

pub(super) fn routes(core: &Arc<Core>) -> Routes {
    let consensus = ConsensusServer::new(core.consensus.clone()).max_decoding_message_size(usize::MAX);
    guarded(Routes::new(consensus), Service::Master(core.clone()), core.auth.clone())
}

/// Lets `mapfold user` and `mapfold grant` reach an embedded store's server as they reach a master.
pub fn account_routes(store: Store, auth: Authenticator) -> Routes {
    guarded(Routes::default(), Service::Embedded(store), auth)
}

fn guarded(routes: Routes, service: Service, auth: Authenticator) -> Routes {
    let routes = routes.add_service(NameNodeServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES));
    routes.into_axum_router().route_layer(from_fn_with_state(auth, admit)).into()
}

async fn admit(
    State(auth): State<Authenticator>,
    mut call: axum::extract::Request,
    next: Next,
) -> axum::response::Response {
    match caller(&auth, MetadataMap::from_headers(call.headers().clone())).await {
        Ok(user) => {
            call.extensions_mut().insert(user);
            next.run(call).await
        }
        Err(refusal) => refusal.into_http(),
    }
}

async fn caller(auth: &Authenticator, metadata: MetadataMap) -> Result<User, Status> {
    let header = metadata.get("authorization").and_then(|value| value.to_str().ok());
    let user = match header.and_then(Credential::from_header) {
        None => Err(Error::BadToken),
        Some(Credential::Token(token)) if auth.is_worker(&token) => Ok(User::worker()),
        Some(credential) => auth.admit(&credential).await.map(|identity| identity.user),
    };
    let user = user.map_err(|error| match error {
        Error::BadToken => Status::unauthenticated("the token or password is missing or wrong"),
        error => Status::unavailable(error.to_string()),
    })?;
    check_version(&metadata).map(|()| user)
}

async fn blocking(work: impl FnOnce() -> Result<Frame> + Send + 'static) -> Result<Frame> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| Error::Io(panic.to_string()))?
}

impl Core {
    async fn answer(&self, caller: User, request: Request) -> Result<Frame> {
        match request {
            Request::Watch(known) => {
                let mut standing = self.standing.subscribe();
                let changed = async { standing.wait_for(|now| Some(now) != known.as_ref()).await.is_ok() };
                tokio::time::timeout(MAX_WATCH, changed).await.ok();
                Ok(reply(Ok(&*self.standing.borrow())))
            }
            // Commands wait without a thread.
            Request::Run(id, other, command) => {
                Ok(reply(self.reign()?.run(Entry::now(acting(&caller, other), Some(id), command)).await))
            }
            request => {
                let reign = self.reign()?;
                blocking(move || reign.answer(&caller, request)).await
            }
        }
    }

    async fn backup(&self, caller: &User) -> Result<Image> {
        caller.check_admin()?;
        self.reign()?.confirm(Proof::RoundTrip).await?;
        Ok(self.consensus.names.image()?.1)
    }
}

async fn answer_embedded(store: &Store, caller: User, request: Request) -> Result<Frame> {
    let store = store.acting_for(caller);
    match request {
        Request::Watch(known) => {
            if known.is_some() {
                tokio::time::sleep(MAX_WATCH).await;
            }
            Ok(reply(Ok(Standing { cluster: None, masters: Vec::new(), role: Role::Leading(0) })))
        }
        Request::Hello => Ok(reply(Ok(Welcome {
            cluster: Default::default(),
            settings: store.settings().clone(),
            worker_token: None,
        }))),
        Request::Run(_, None, command @ (Command::Account(_) | Command::Grant { .. } | Command::Revoke { .. })) => {
            blocking(move || Ok(reply(store.run(command)))).await
        }
        Request::Query(None, query @ (Query::Users | Query::Grants)) => {
            blocking(move || Ok(reply(store.ask(query).map(|answer| (answer, Vec::<()>::new()))))).await
        }
        _ => Err(no_cluster()),
    }
}

fn no_cluster() -> Error {
    Error::Incompatible(
        "the server is not a cluster's master\n\
         hint: for the files of a `mapfold serve`, leave out --connect and give its directory as --data-dir"
            .into(),
    )
}

fn admitted<T>(call: &tonic::Request<T>) -> User {
    call.extensions().get::<User>().expect("every call has been admitted").clone()
}

#[tonic::async_trait]
impl NameNode for Service {
    type BackupStream = Frames;

    async fn call(&self, call: tonic::Request<Frame>) -> Result<Response<Frame>, Status> {
        let outcome = match (self, call.get_ref().message()) {
            (Service::Master(core), Ok(request)) => core.answer(admitted(&call), request).await,
            (Service::Embedded(store), Ok(request)) => answer_embedded(store, admitted(&call), request).await,
            (_, Err(error)) => Err(error),
        };
        Ok(Response::new(outcome.unwrap_or_else(|error| reply::<()>(Err(error)))))
    }

    async fn backup(&self, call: tonic::Request<Frame>) -> Result<Response<Frames>, Status> {
        let image = match self {
            Service::Master(core) => core.backup(&admitted(&call)).await,
            Service::Embedded(_) => Err(no_cluster()),
        };
        let image = image.unwrap_or_else(|refusal| Box::new(std::iter::once(Err(refusal))));
        Ok(Response::new(page_frames(image).map(Ok).boxed()))
    }
}
