//! A data node's calls. Each runs on a thread of its own, as it waits for the disk.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use tonic::service::Routes;
use tonic::{Response, Status, Streaming};

use super::DataNode;
use crate::error::{Error, Result};
use crate::ids::NodeId;
use crate::net::generated::data_node_server::{self, DataNodeServer};
use crate::net::{FRAME_BYTES, Frame, Peers, bearer, block_on, lock, same_token};
use crate::protocol::{ReadRequest, Request, VerifyRequest, Welcome, WriteHeader, Written};
use crate::settings::MAX_BLOCK_BYTES;

struct Service(Arc<DataNode>);

impl DataNode {
    pub fn routes(self: &Arc<Self>) -> Routes {
        Routes::new(DataNodeServer::new(Service(self.clone())))
    }

    /// Only the master knows the users, so it is asked about each new token.
    fn admit(&self, token: &str) -> Result<()> {
        let is_guest = lock(&self.guests).iter().any(|guest| same_token(guest, token));
        if !is_guest && !same_token(token, &self.options.token) {
            Peers::new(token)?.ask::<Welcome>(&self.options.masters, &Request::Hello)?;
            lock(&self.guests).push(token.to_owned());
        }
        Ok(())
    }

    /// Another node may have had this one's port before it.
    fn check_addressee(&self, node: Option<NodeId>) -> Result<()> {
        if node == Some(self.id) {
            return Ok(());
        }
        Err(Error::Unavailable(format!("{} is now another data node", self.options.url)))
    }

    fn receive(&self, token: &str, mut frames: Streaming<Frame>) -> Result<Written> {
        let mut next = || {
            let lost = |status: Status| Error::Unavailable(status.message().into());
            block_on(frames.message()).map_err(lost)
        };
        let WriteHeader { block, pipeline } = next()?.unwrap_or_default().message()?;
        self.check_addressee(pipeline.first().map(|address| address.node))?;
        if block.len > MAX_BLOCK_BYTES {
            return Err(Error::Invalid("a block is over 1 GiB".into()));
        }
        if !same_token(token, &self.options.token) {
            let request = Request::MayWrite(block.id.lease);
            Peers::new(token)?.ask::<()>(&self.options.masters, &request)?;
        }
        let mut replica = self.disk.create(block, self.settings().checksum_chunk)?;
        let onward = (pipeline.len() > 1).then(|| self.peers.write(block, &pipeline[1..]));
        while let Some(frame) = next()? {
            let data = frame.checked_data()?;
            if let Some(outlet) = &onward {
                outlet.send(frame);
            }
            replica.append(&data)?;
        }
        // The nodes of a pipeline sync at the same time.
        let mut written = std::thread::scope(|threads| {
            let rest = onward.map(|outlet| threads.spawn(|| outlet.finish()));
            replica.commit()?;
            self.announce(block.id);
            Ok::<_, Error>(rest.and_then(|rest| rest.join().ok()).unwrap_or_default())
        })?;
        written.insert(0, (self.id, Ok(())));
        Ok(written)
    }

    fn read(&self, ReadRequest { block, range }: ReadRequest) -> Result<Bytes> {
        if range.end.saturating_sub(range.start) > FRAME_BYTES as u64 {
            return Err(Error::Invalid("a read is over 1 MiB".into()));
        }
        self.watch(block.id, self.disk.replica(block).and_then(|replica| replica.read(range)))
    }

    fn verify(&self, VerifyRequest { node, block }: VerifyRequest) -> Result<()> {
        self.check_addressee(Some(node))?;
        self.watch(block.id, self.disk.replica(block).and_then(|replica| replica.verify()))
    }
}

impl Service {
    /// `work` gives the reply to a call that succeeds.
    async fn serve<T: Send + 'static>(
        &self,
        call: tonic::Request<T>,
        work: fn(&DataNode, &str, T) -> Result<Frame>,
    ) -> Result<Response<Frame>, Status> {
        let (node, token) = (self.0.clone(), bearer(call.metadata())?.to_owned());
        let outcome = tokio::task::spawn_blocking(move || {
            node.admit(&token)?;
            node.transfers.fetch_add(1, Ordering::Relaxed);
            let outcome = work(&node, &token, call.into_inner());
            node.transfers.fetch_sub(1, Ordering::Relaxed);
            outcome
        });
        match outcome.await.map_err(|error| Status::internal(error.to_string()))? {
            Ok(frame) => Ok(Response::new(frame)),
            Err(Error::BadToken) => Err(Status::unauthenticated("wrong token")),
            Err(error) => Ok(Response::new(Frame::of(&Err::<(), _>(error)))),
        }
    }
}

fn success(value: impl serde::Serialize) -> Frame {
    Frame::of(&Ok::<_, Error>(value))
}

#[tonic::async_trait]
impl data_node_server::DataNode for Service {
    async fn write(&self, call: tonic::Request<Streaming<Frame>>) -> Result<Response<Frame>, Status> {
        self.serve(call, |node, token, frames| node.receive(token, frames).map(success)).await
    }

    async fn read(&self, call: tonic::Request<Frame>) -> Result<Response<Frame>, Status> {
        self.serve(call, |node, _, frame| Ok(success(()).carrying(node.read(frame.message()?)?))).await
    }

    async fn verify(&self, call: tonic::Request<Frame>) -> Result<Response<Frame>, Status> {
        self.serve(call, |node, _, frame| node.verify(frame.message()?).map(success)).await
    }
}
