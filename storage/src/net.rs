//! gRPC: connections and frames. Callers block; one shared runtime drives their sockets.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Response, Status};

pub use self::generated::Frame;
use self::generated::data_node_client::DataNodeClient;
use self::generated::name_node_client::NameNodeClient;
use crate::access::Credential;
pub use crate::access::same_token;
use crate::error::{Error, Result};
use crate::ids::NodeId;
use crate::names::{Block, Image};
use crate::protocol::{Address, ReadRequest, Request, VerifyRequest, WriteHeader, Written};
use crate::tls::{self, Tls};

pub(crate) mod generated {
    tonic::include_proto!("mapfold.store");
}

/// The most file data in one frame, well within gRPC's limit of 4 MiB a message.
pub(crate) const FRAME_BYTES: usize = 1 << 20;
/// Room for a report of ten million replicas, or a command that names a million files.
pub(crate) const MAX_REQUEST_BYTES: usize = 256 << 20;
/// Lets a whole frame, and the next, be under way without waiting for the peer.
const WINDOW_BYTES: u32 = 4 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// A peer that answers no ping for this long is frozen or cut off.
const PING_TIMEOUT: Duration = Duration::from_secs(8);
/// Ends a call to a peer that answers pings but whose disk hangs.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const VERSION_HEADER: &str = "mapfold-version";
const VERSION: &str = env!("CARGO_PKG_VERSION");

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
    builder.worker_threads(threads).enable_all().build().expect("threads can be started")
});

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

pub(crate) fn runtime() -> &'static Handle {
    RUNTIME.handle()
}

/// For a mutex whose state is whole between statements, and so still good after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The token of a caller that speaks this version's protocol.
pub fn bearer(metadata: &MetadataMap) -> Result<&str, Status> {
    let token = metadata.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let token = token.ok_or_else(|| Status::unauthenticated("no token"))?;
    check_version(metadata).map(|()| token)
}

pub(crate) fn check_version(metadata: &MetadataMap) -> Result<(), Status> {
    match metadata.get(VERSION_HEADER).and_then(|value| value.to_str().ok()) {
        Some(VERSION) => Ok(()),
        theirs => Err(Status::failed_precondition(format!(
            "the cluster runs mapfold {VERSION} and this is {}\nhint: use the same version",
            theirs.unwrap_or("another program")
        ))),
    }
}

/// Answers calls, or requests for pages, on `listener` until the future is dropped.
pub async fn serve(listener: TcpListener, routes: Routes, tls: Option<Tls>) -> Result<()> {
    let server = Server::builder()
        .accept_http1(true)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(16 * WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES as u32)
        .add_routes(routes);
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    let served = match tls {
        Some(tls) => server.serve_with_incoming(tls.secure(connections)).await,
        None => server.serve_with_incoming(connections).await,
    };
    served.map_err(|error| Error::Io(format!("the server stopped: {error}")))
}

pub(crate) fn reply<T: Serialize>(outcome: Result<T>) -> Frame {
    Frame::of(&outcome)
}

/// A frame for each page and then an empty one, read on another thread as they are taken.
pub(crate) fn page_frames(image: Image) -> impl Stream<Item = Frame> + Send + 'static {
    let (frames, queued) = mpsc::channel(1);
    let frame =
        |page: Result<Bytes>| page.map_or_else(|error| reply::<()>(Err(error)), |page| reply(Ok(())).carrying(page));
    std::thread::spawn(move || {
        image.chain([Ok(Bytes::new())]).try_for_each(|page| frames.blocking_send(frame(page)).ok())
    });
    ReceiverStream::new(queued)
}

impl Frame {
    pub fn of(message: &impl Serialize) -> Frame {
        let message = postcard::to_stdvec(message).expect("messages have known lengths").into();
        Frame { message, ..Frame::default() }
    }

    pub fn carrying(self, data: Bytes) -> Frame {
        Frame { checksum: crc32fast::hash(&data), data, ..self }
    }

    pub fn message<T: DeserializeOwned>(&self) -> Result<T> {
        postcard::from_bytes(&self.message)
            .map_err(|error| Error::Invalid(format!("a message cannot be decoded: {error}")))
    }

    /// The data of a reply that says that all went well.
    pub(crate) fn replied_data(&self) -> Result<Bytes> {
        self.message::<Result<()>>()??;
        self.checked_data()
    }

    pub fn checked_data(&self) -> Result<Bytes> {
        if crc32fast::hash(&self.data) != self.checksum {
            return Err(Error::Unavailable("data was damaged on the network".into()));
        }
        Ok(self.data.clone())
    }
}

/// Connections to other processes, made on first use and again after a failure.
pub struct Peers {
    authorization: AsciiMetadataValue,
    channels: Mutex<HashMap<String, Channel>>,
}

impl Peers {
    pub fn new(token: &str) -> Result<Peers> {
        Peers::with(&Credential::Token(token.into()))
    }

    pub fn with(credential: &Credential) -> Result<Peers> {
        Ok(Peers { authorization: authorization(credential)?, channels: Mutex::default() })
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, master: &str, request: &Request) -> Result<T> {
        let mut client = NameNodeClient::new(self.channel(master)?).max_decoding_message_size(usize::MAX);
        received(master, client.call(self.request(Frame::of(request))).await)?.message()?
    }

    /// Data nodes are shown a `pass`, which is a permit or the workers' token, and never a user's credential.
    pub(crate) fn read(&self, pass: &str, from: &Address, request: &ReadRequest) -> Result<Bytes> {
        let mut client = DataNodeClient::new(self.channel(&from.url)?);
        received(&from.url, block_on(client.read(presenting(pass, Frame::of(request))?)))?.replied_data()
    }

    pub(crate) fn verify(&self, pass: &str, on: &Address, block: Block) -> Result<()> {
        let mut client = DataNodeClient::new(self.channel(&on.url)?);
        let request = presenting(pass, Frame::of(&VerifyRequest { node: on.node, block }))?;
        received(&on.url, block_on(client.verify(request)))?.message()?
    }

    /// Starts to send a block down a pipeline of at least one node.
    pub(crate) fn write(&self, pass: &str, block: Block, pipeline: &[Address]) -> Outlet {
        let Address { node, url } = pipeline[0].clone();
        let (frames, queued) = mpsc::channel(4);
        let (request, channel) = (presenting(pass, ReceiverStream::new(queued)), self.channel(&url));
        let mut call = JoinSet::new();
        let written = async move { received(&url, DataNodeClient::new(channel?).write(request?).await)?.message()? };
        call.spawn_on(written, runtime());
        let outlet = Outlet { node, frames, call };
        outlet.send(Frame::of(&WriteHeader { block, pipeline: pipeline.to_vec() }));
        outlet
    }

    pub fn request<T>(&self, body: T) -> tonic::Request<T> {
        request(self.authorization.clone(), body)
    }

    pub fn channel(&self, url: &str) -> Result<Channel> {
        let mut channels = lock(&self.channels);
        if let Some(channel) = channels.get(url) {
            return Ok(channel.clone());
        }
        let endpoint = endpoint(url)?;
        let _inside = RUNTIME.enter();
        let channel = pinging(endpoint, WINDOW_BYTES, 16 * WINDOW_BYTES).timeout(CALL_TIMEOUT).connect_lazy();
        Ok(channels.entry(url.to_owned()).or_insert(channel).clone())
    }
}

/// A connection for others' calls. They may take any time, and some that are not read must not stop the rest.
pub fn relay(url: &str) -> Result<Channel> {
    Ok(pinging(endpoint(url)?, WINDOW_BYTES / 8, i32::MAX as u32).connect_lazy())
}

fn pinging(endpoint: Endpoint, stream_window: u32, connection_window: u32) -> Endpoint {
    endpoint
        .connect_timeout(PING_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(stream_window)
        .initial_connection_window_size(connection_window)
}

fn endpoint(url: &str) -> Result<Endpoint> {
    let malformed = || Error::Invalid(format!("{url} is not a URL like grpc://HOST:PORT or grpc+tls://HOST:PORT"));
    match url.split_once("://") {
        Some(("grpc", place)) => Endpoint::from_shared(format!("http://{place}")).map_err(|_| malformed()),
        Some(("grpc+tls", place)) => {
            let endpoint = Endpoint::from_shared(format!("https://{place}")).map_err(|_| malformed())?;
            let failed = |error| Error::Invalid(format!("cannot use TLS with {url}: {}", root_cause(&error)));
            endpoint.tls_config(tls::client()?).map_err(failed)
        }
        _ => Err(malformed()),
    }
}

fn authorization(credential: &Credential) -> Result<AsciiMetadataValue> {
    let mut value: AsciiMetadataValue = credential.header().parse().map_err(|_| Error::BadToken)?;
    value.set_sensitive(true);
    Ok(value)
}

fn presenting<T>(pass: &str, body: T) -> Result<tonic::Request<T>> {
    Ok(request(authorization(&Credential::Token(pass.into()))?, body))
}

fn request<T>(authorization: AsciiMetadataValue, body: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(body);
    request.metadata_mut().insert("authorization", authorization);
    request.metadata_mut().insert(VERSION_HEADER, AsciiMetadataValue::from_static(VERSION));
    request
}

pub(crate) fn received<T>(url: &str, reply: Result<Response<T>, Status>) -> Result<T> {
    reply.map(Response::into_inner).map_err(|status| unreached(url, &status))
}

pub(crate) fn unreached(url: &str, status: &Status) -> Error {
    match status.code() {
        Code::Unauthenticated => Error::BadToken,
        Code::FailedPrecondition => Error::Incompatible(status.message().into()),
        Code::Unimplemented => Error::Incompatible(format!("{url} is not a cluster's master")),
        Code::OutOfRange => Error::Invalid(status.message().into()),
        _ => {
            let cause = std::error::Error::source(status).map_or(status.message().into(), root_cause);
            Error::Unavailable(format!("cannot reach {url}: {cause}"))
        }
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The sending end of a write pipeline.
pub(crate) struct Outlet {
    node: NodeId,
    frames: mpsc::Sender<Frame>,
    call: JoinSet<Result<Written>>,
}

impl Outlet {
    /// False once the receiver has gone; `finish` tells why.
    pub fn send(&self, frame: Frame) -> bool {
        self.frames.blocking_send(frame).is_ok()
    }

    pub fn finish(self) -> Written {
        let Outlet { node, frames, mut call } = self;
        drop(frames);
        match block_on(call.join_next()) {
            Some(Ok(Ok(written))) => written,
            Some(Ok(Err(error))) => vec![(node, Err(error))],
            _ => vec![(node, Err(Error::Unavailable("the write was interrupted".into())))],
        }
    }
}
