//! A data node's calls. Each needs the workers' token or a permit, and runs on a thread of its own,
//! as it waits for the disk.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use tonic::service::Routes;
use tonic::{Response, Status, Streaming};

use super::DataNode;
use crate::access::{Act, Allowed, same_token};
use crate::error::{Error, Result};
use crate::ids::{NodeId, wall_clock_ms};
use crate::net::generated::data_node_server::{self, DataNodeServer};
use crate::net::{FRAME_BYTES, Frame, bearer, block_on, reply};
use crate::protocol::{ReadRequest, VerifyRequest, WriteHeader, Written};
use crate::settings::MAX_BLOCK_BYTES;
use tonic::service::interceptor::InterceptedService;

struct Service(Arc<DataNode>);

impl DataNode {
    /// A call that may do nothing is refused before its body is read.
    pub fn routes(self: &Arc<Self>) -> Routes {
        let node = self.clone();
        Routes::new(InterceptedService::new(
            DataNodeServer::new(Service(self.clone())),
            move |mut call: tonic::Request<()>| {
                let pass = bearer(call.metadata())?;
                let is_insider = same_token(pass, &node.options.token);
                let allowed =
                    if is_insider { Some(Allowed::Anything) } else { node.signer.verify(pass, wall_clock_ms()) };
                call.extensions_mut()
                    .insert(allowed.ok_or_else(|| Status::unauthenticated("no permit, or one that has run out"))?);
                Ok(call)
            },
        ))
    }

    /// Another node may have had this one's port before it.
    fn check_addressee(&self, node: Option<NodeId>) -> Result<()> {
        if node == Some(self.id) {
            return Ok(());
        }
        Err(Error::Unavailable(format!("{} is now another data node", self.options.url)))
    }

    fn receive(&self, allowed: &Allowed, mut frames: Streaming<Frame>) -> Result<Written> {
        let mut next = || {
            let lost = |status: Status| Error::Unavailable(status.message().into());
            block_on(frames.message()).map_err(lost)
        };
        let WriteHeader { block, pipeline } = next()?.unwrap_or_default().message()?;
        self.check_addressee(pipeline.first().map(|address| address.node))?;
        if block.len > MAX_BLOCK_BYTES {
            return Err(Error::Invalid("a block is over 1 GiB".into()));
        }
        allowed.check(Act::Write(block, &pipeline))?;
        let mut replica = self.disk.create(block, self.settings().checksum_chunk)?;
        let onward =
            (pipeline.len() > 1).then(|| self.masters.peers().write(&self.options.token, block, &pipeline[1..]));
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

    fn read(&self, allowed: &Allowed, ReadRequest { block, range }: ReadRequest) -> Result<Bytes> {
        allowed.check(Act::Read(block.id))?;
        if range.end.saturating_sub(range.start) > FRAME_BYTES as u64 {
            return Err(Error::Invalid("a read is over 1 MiB".into()));
        }
        self.watch(block.id, self.disk.replica(block).and_then(|replica| replica.read(range)))
    }

    fn verify(&self, allowed: &Allowed, VerifyRequest { node, block }: VerifyRequest) -> Result<()> {
        allowed.check(Act::Read(block.id))?;
        self.check_addressee(Some(node))?;
        self.watch(block.id, self.disk.replica(block).and_then(|replica| replica.verify()))
    }
}

impl Service {
    /// `work` gives the reply to a call that succeeds.
    async fn serve<T: Send + 'static>(
        &self,
        call: tonic::Request<T>,
        work: fn(&DataNode, &Allowed, T) -> Result<Frame>,
    ) -> Result<Response<Frame>, Status> {
        let (node, allowed) =
            (self.0.clone(), call.extensions().get::<Allowed>().expect("every call has been admitted").clone());
        let outcome = tokio::task::spawn_blocking(move || {
            node.transfers.fetch_add(1, Ordering::Relaxed);
            let outcome = work(&node, &allowed, call.into_inner());
            node.transfers.fetch_sub(1, Ordering::Relaxed);
            outcome
        });
        let outcome = outcome.await.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(outcome.unwrap_or_else(|error| reply::<()>(Err(error)))))
    }
}

#[tonic::async_trait]
impl data_node_server::DataNode for Service {
    async fn write(&self, call: tonic::Request<Streaming<Frame>>) -> Result<Response<Frame>, Status> {
        self.serve(call, |node, allowed, frames| Ok(reply(node.receive(allowed, frames)))).await
    }

    async fn read(&self, call: tonic::Request<Frame>) -> Result<Response<Frame>, Status> {
        self.serve(call, |node, allowed, frame| Ok(reply(Ok(())).carrying(node.read(allowed, frame.message()?)?))).await
    }

    async fn verify(&self, call: tonic::Request<Frame>) -> Result<Response<Frame>, Status> {
        self.serve(call, |node, allowed, frame| Ok(reply(node.verify(allowed, frame.message()?)))).await
    }
}
