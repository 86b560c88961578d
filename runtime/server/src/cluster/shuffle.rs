//! A worker's finished outputs, and the Arrow Flight service that sends their stored bytes as they
//! are: each message's body is one block, a whole Arrow IPC stream.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use mapfold_exec::{BlockInfo, Packed};
use mapfold_storage::net::{bearer, lock, same_token};

use tonic::{Request, Response, Status, Streaming};

use super::protocol::{OutputName, Ticket, decoded, encoded};

#[derive(Clone)]
pub struct Shelf {
    dir: PathBuf,
    token: String,
    indexes: Arc<Mutex<HashMap<OutputName, Packed>>>,
}

impl Shelf {
    pub(super) fn new(dir: PathBuf, token: String) -> Self {
        Self { dir, token, indexes: Arc::default() }
    }

    fn indexes(&self) -> MutexGuard<'_, HashMap<OutputName, Packed>> {
        lock(&self.indexes)
    }

    /// Also removes what an earlier run of the worker left.
    pub(super) fn clear(&self) -> io::Result<()> {
        self.indexes().clear();
        if self.dir.exists() {
            fs::remove_dir_all(&self.dir)?;
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)
    }

    pub(super) fn path(&self, name: OutputName) -> PathBuf {
        name.path_in(&self.dir)
    }

    pub(super) fn keep(&self, name: OutputName, index: Packed) {
        self.indexes().insert(name, index);
    }

    pub(super) fn discard(&self, name: OutputName) {
        self.indexes().remove(&name);
        // An attempt that failed may not have got as far as a file.
        fs::remove_file(self.path(name)).ok();
    }
}

pub(super) fn read(file: &File, block: BlockInfo) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; block.bytes as usize];
    file.read_exact_at(&mut bytes, block.offset)?;
    Ok(bytes)
}

/// Handing a read to another thread costs as much as copying a small block, so they go in groups.
fn next_group(blocks: &mut impl Iterator<Item = BlockInfo>) -> Option<Vec<BlockInfo>> {
    const GROUP_BYTES: u64 = 1 << 20;
    let mut bytes = 0;
    let group =
        std::iter::from_fn(|| (bytes < GROUP_BYTES).then(|| blocks.next())?.inspect(|block| bytes += block.bytes));
    Some(group.collect()).filter(|group: &Vec<_>| !group.is_empty())
}

type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Implements the service with `do_get` as given, and the listed calls refused.
macro_rules! flight_service {
    ($($call:ident($request:ty) -> $reply:ty;)*) => {
        #[tonic::async_trait]
        impl FlightService for Shelf {
            type HandshakeStream = Replies<HandshakeResponse>;
            type ListFlightsStream = Replies<FlightInfo>;
            type DoGetStream = Replies<FlightData>;
            type DoPutStream = Replies<PutResult>;
            type DoExchangeStream = Replies<FlightData>;
            type DoActionStream = Replies<arrow_flight::Result>;
            type ListActionsStream = Replies<ActionType>;

            async fn do_get(&self, request: Request<arrow_flight::Ticket>) -> Result<Response<Self::DoGetStream>, Status> {
                self.blocks(&request).map(Response::new)
            }

            $(async fn $call(&self, _: Request<$request>) -> Result<Response<$reply>, Status> {
                Err(Status::unimplemented("this is a worker, which only sends shuffle data: connect to a master"))
            })*
        }
    };
}

flight_service! {
    handshake(Streaming<HandshakeRequest>) -> Self::HandshakeStream;
    list_flights(Criteria) -> Self::ListFlightsStream;
    get_flight_info(FlightDescriptor) -> FlightInfo;
    poll_flight_info(FlightDescriptor) -> PollInfo;
    get_schema(FlightDescriptor) -> SchemaResult;
    do_put(Streaming<FlightData>) -> Self::DoPutStream;
    do_exchange(Streaming<FlightData>) -> Self::DoExchangeStream;
    do_action(Action) -> Self::DoActionStream;
    list_actions(Empty) -> Self::ListActionsStream;
}

impl Shelf {
    fn blocks(&self, request: &Request<arrow_flight::Ticket>) -> Result<Replies<FlightData>, Status> {
        if !same_token(bearer(request.metadata())?, &self.token) {
            return Err(Status::unauthenticated("the token is not this cluster's"));
        }
        let Ticket { name, rows, is_local } = decoded(&request.get_ref().ticket)?;
        let blocks = self.indexes().get(&name).map(|index| index.covering(&rows).to_vec());
        let blocks = blocks.ok_or_else(|| Status::not_found("the worker no longer has it"))?;
        let about = |block: &BlockInfo| FlightData::new().with_app_metadata(encoded(block));
        let mut blocks = blocks.into_iter();
        if is_local {
            return Ok(stream::iter(blocks).map(move |block| Ok(about(&block))).boxed());
        }
        let file = Arc::new(File::open(self.path(name))?);
        let reads = stream::iter(std::iter::from_fn(move || next_group(&mut blocks))).map(move |group| {
            let file = file.clone();
            let message = move |block| Ok(about(&block).with_data_body(read(&file, block)?));
            tokio::task::spawn_blocking(move || Vec::from_iter(group.into_iter().map(message)))
        });
        // One group is read while the one before is sent.
        let panicked = |panic: tokio::task::JoinError| vec![Err(Status::internal(panic.to_string()))];
        Ok(reads.buffered(2).flat_map(move |messages| stream::iter(messages.unwrap_or_else(panicked))).boxed())
    }
}
