//! gRPC: tokens, connections and frames. Callers block; one shared runtime drives their sockets.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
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
use crate::error::{Error, Result};
use crate::ids::NodeId;
use crate::names::{Block, User};
use crate::protocol::{Address, ReadRequest, Request, VerifyRequest, WriteHeader, Written};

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

/// Every lock in this crate guards state that is whole between statements.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn fresh_token() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Who may call.
#[derive(Clone)]
pub struct Tokens {
    pub admin: String,
    /// Each user's token, by name.
    pub users: BTreeMap<String, String>,
}

impl Tokens {
    pub fn user(&self, token: &str) -> Result<User> {
        if same_token(token, &self.admin) {
            return Ok(User::admin());
        }
        let user = self.users.iter().find(|(_, theirs)| same_token(token, theirs));
        user.map(|(name, _)| User { name: name.clone(), is_admin: false }).ok_or(Error::BadToken)
    }
}

/// Takes the same time wherever the two differ.
pub fn same_token(a: &str, b: &str) -> bool {
    let difference = a.bytes().zip(b.bytes()).fold(0, |sum, (a, b)| sum | (a ^ b));
    a.len() == b.len() && std::hint::black_box(difference) == 0
}

/// The token of a caller that speaks this version's protocol.
pub fn bearer(metadata: &MetadataMap) -> Result<&str, Status> {
    let text = |name| metadata.get(name).and_then(|value| value.to_str().ok());
    let token = text("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let token = token.ok_or_else(|| Status::unauthenticated("no token"))?;
    match text(VERSION_HEADER) {
        Some(VERSION) => Ok(token),
        theirs => Err(Status::failed_precondition(format!(
            "the cluster runs mapfold {VERSION} and this is {}\nhint: use the same version",
            theirs.unwrap_or("another program")
        ))),
    }
}

/// Answers calls on `listener` until the future is dropped.
pub async fn serve(listener: TcpListener, routes: Routes) -> Result<()> {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(16 * WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES as u32)
        .add_routes(routes)
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
        .map_err(|error| Error::Io(format!("the server stopped: {error}")))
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

    pub fn checked_data(&self) -> Result<Bytes> {
        if crc32fast::hash(&self.data) != self.checksum {
            return Err(Error::Unavailable("data was damaged on the network".into()));
        }
        Ok(self.data.clone())
    }
}

/// Connections to other processes, made on first use and again after a failure.
pub struct Peers {
    token: AsciiMetadataValue,
    channels: Mutex<HashMap<String, Channel>>,
}

impl Peers {
    pub fn new(token: &str) -> Result<Peers> {
        let token = format!("Bearer {token}").parse().map_err(|_| Error::BadToken)?;
        Ok(Peers { token, channels: Mutex::default() })
    }

    /// Tries each master once.
    pub(crate) fn ask<T: DeserializeOwned>(&self, masters: &[String], request: &Request) -> Result<T> {
        let frame = Frame::of(request);
        let mut outcome = Err(Error::Invalid("no master's URL is given".into()));
        for url in masters {
            let mut client = NameNodeClient::new(self.channel(url)?).max_decoding_message_size(usize::MAX);
            let reply = block_on(client.call(self.request(frame.clone())));
            outcome = received(url, reply).and_then(|frame| frame.message()?);
            if !matches!(outcome, Err(Error::Unavailable(_))) {
                break;
            }
        }
        outcome
    }

    pub(crate) fn read(&self, from: &Address, request: &ReadRequest) -> Result<Bytes> {
        let mut client = DataNodeClient::new(self.channel(&from.url)?);
        let frame = received(&from.url, block_on(client.read(self.request(Frame::of(request)))))?;
        frame.message::<Result<()>>()??;
        frame.checked_data()
    }

    pub fn verify(&self, on: &Address, block: Block) -> Result<()> {
        let mut client = DataNodeClient::new(self.channel(&on.url)?);
        let request = self.request(Frame::of(&VerifyRequest { node: on.node, block }));
        received(&on.url, block_on(client.verify(request)))?.message()?
    }

    /// Starts to send a block down a pipeline of at least one node.
    pub(crate) fn write(&self, block: Block, pipeline: &[Address]) -> Outlet {
        let Address { node, url } = pipeline[0].clone();
        let (frames, queued) = mpsc::channel(4);
        let (request, channel) = (self.request(ReceiverStream::new(queued)), self.channel(&url));
        let mut call = JoinSet::new();
        let written = async move { received(&url, DataNodeClient::new(channel?).write(request).await)?.message()? };
        call.spawn_on(written, RUNTIME.handle());
        let outlet = Outlet { node, frames, call };
        outlet.send(Frame::of(&WriteHeader { block, pipeline: pipeline.to_vec() }));
        outlet
    }

    pub fn request<T>(&self, body: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(body);
        request.metadata_mut().insert("authorization", self.token.clone());
        request.metadata_mut().insert(VERSION_HEADER, AsciiMetadataValue::from_static(VERSION));
        request
    }

    pub fn channel(&self, url: &str) -> Result<Channel> {
        let mut channels = lock(&self.channels);
        if let Some(channel) = channels.get(url) {
            return Ok(channel.clone());
        }
        let endpoint = url.strip_prefix("grpc://").map(|place| format!("http://{place}"));
        let Some(Ok(endpoint)) = endpoint.map(Endpoint::from_shared) else {
            return Err(Error::Invalid(format!("{url} is not a URL like grpc://HOST:PORT")));
        };
        let _inside = RUNTIME.enter();
        let channel = endpoint
            .connect_timeout(PING_TIMEOUT)
            .timeout(CALL_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(16 * WINDOW_BYTES)
            .connect_lazy();
        Ok(channels.entry(url.to_owned()).or_insert(channel).clone())
    }
}

fn received(url: &str, reply: Result<Response<Frame>, Status>) -> Result<Frame> {
    reply.map(Response::into_inner).map_err(|status| match status.code() {
        Code::Unauthenticated => Error::BadToken,
        Code::FailedPrecondition => Error::Incompatible(status.message().into()),
        Code::Unimplemented => Error::Incompatible(format!(
            "{url} is not a cluster's master\n\
             hint: for the files of a `mapfold serve`, leave out --connect and give its directory as --data-dir"
        )),
        Code::OutOfRange => Error::Invalid(status.message().into()),
        _ => {
            let first: &dyn std::error::Error = &status;
            let causes = std::iter::successors(first.source(), |error| error.source());
            let cause = causes.last().map_or(status.message().into(), ToString::to_string);
            Error::Unavailable(format!("cannot reach {url}: {cause}"))
        }
    })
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
