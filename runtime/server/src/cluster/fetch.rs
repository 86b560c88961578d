//! Reads an output that another process made: over the network, or from its worker's own disk.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use mapfold_exec::{Blocks, Fetch, Output};
use mapfold_job::Summary;
use mapfold_storage::net::{Peers, block_on};
use tonic::Status;

use super::TaskTrackerOptions;
use super::protocol::{OutputName, Place, Ticket, decoded, encoded};
use super::shuffle::read;
use crate::coordinator::Cause;

/// A worker that sends nothing for this long is frozen or cut off.
const SILENCE: Duration = Duration::from_secs(10);

/// `input` is the number by which a failure to fetch it names it. `on` is the worker that reads it, if one does.
pub(super) fn open(
    summary: Summary,
    place: Place,
    input: usize,
    peers: &Arc<Peers>,
    on: Option<&TaskTrackerOptions>,
) -> Arc<Output> {
    let fetch: Arc<dyn Fetch> = match place {
        Place::Inline(packed) => Arc::new(packed),
        Place::Worker(url, name) => {
            let local = on.filter(|worker| worker.url == url).map(|worker| name.path_in(&worker.dir));
            Arc::new(FromWorker { url, name, local, input, peers: peers.clone() })
        }
    };
    Arc::new(Output::fetched(summary, fetch))
}

#[derive(Clone)]
struct FromWorker {
    url: String,
    name: OutputName,
    local: Option<PathBuf>,
    input: usize,
    peers: Arc<Peers>,
}

impl FromWorker {
    fn wait<T>(&self, reply: impl Future<Output = Result<T, Status>>) -> Result<T, Cause> {
        match block_on(async { tokio::time::timeout(SILENCE, reply).await }) {
            Ok(reply) => reply.map_err(|status| self.lost(status.message())),
            Err(_) => Err(self.lost(&format!("it sent nothing for {SILENCE:?}"))),
        }
    }
}

impl Fetch for FromWorker {
    fn fetch(&self, rows: Range<u64>) -> Result<Blocks, Cause> {
        let channel = self.peers.channel(&self.url).map_err(|error| self.lost(&error.to_string()))?;
        let mut client = FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX);
        let file = self.local.as_ref().map(File::open).transpose().map_err(|error| self.lost(&error.to_string()))?;
        let ticket = arrow_flight::Ticket::new(encoded(&Ticket { name: self.name, rows, is_local: file.is_some() }));
        let (mut stream, own) = (self.wait(client.do_get(self.peers.request(ticket)))?.into_inner(), self.clone());
        Ok(Box::new(std::iter::from_fn(move || {
            let data = own.wait(stream.message()).transpose()?;
            Some(data.and_then(|data| {
                let lost = |error: std::io::Error| own.lost(&error.to_string());
                let block = decoded(&data.app_metadata).map_err(lost)?;
                let from_disk = file.as_ref().map(|file| read(file, block)).transpose().map_err(lost)?;
                Ok((block, from_disk.map_or(data.data_body, Into::into)))
            }))
        })))
    }

    fn lost(&self, cause: &str) -> Cause {
        Cause::InputLost {
            input: self.input,
            message: format!("cannot fetch a task's output from {}: {cause}", self.url),
        }
    }
}
