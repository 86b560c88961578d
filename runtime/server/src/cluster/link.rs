//! The master's end of its stream with one worker. The worker is lost when the stream ends.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use mapfold_job::Summary;
use mapfold_storage::Authenticator;
use mapfold_storage::net::{Frame, Peers, bearer};
use mapfold_tracker::{AttemptId, Event, Failure, Success, Work, WorkerId};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming};

use super::fetch::open;
use super::protocol::generated::tracker_server::{Tracker, TrackerServer};
use super::protocol::{Assignment, Failed, Finished, Input, Order, OutputName, Place, Report, encoded};
use crate::Engine;
use crate::coordinator::{Cause, Coordinator, Launch, Made, Payload, Worker};

/// A stage's outputs that travel with their reports stay within about this much together, since
/// each of its readers is sent all of them. A receipt or an empty output always fits.
const INLINE_BYTES_PER_STAGE: usize = 1 << 20;
const INLINE_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=64 << 10;

/// The service to which workers attach, with the workers' token.
pub fn tracker_service(engine: &Engine, auth: Authenticator) -> mapfold_storage::Result<TrackerServer<Service>> {
    let service =
        Service { coordinator: engine.coordinator().clone(), peers: Peers::new(auth.worker_token())?.into(), auth };
    Ok(TrackerServer::new(service).max_decoding_message_size(usize::MAX))
}

pub struct Service {
    coordinator: Arc<Coordinator>,
    peers: Arc<Peers>,
    auth: Authenticator,
}

/// Where an output is. Dropping it has its worker delete it.
pub(crate) struct Whereabouts {
    place: Place,
    discard: Option<(Link, OutputName)>,
}

impl Drop for Whereabouts {
    fn drop(&mut self) {
        self.discard.iter().for_each(|(link, name)| link.send(Outgoing::Order(Order::Discard(*name))));
    }
}

#[derive(Clone)]
struct Link(mpsc::UnboundedSender<Outgoing>);

enum Outgoing {
    Order(Order),
    /// It is encoded away from the coordinator's lock.
    Launch {
        id: AttemptId,
        work: Option<Work>,
        task: Payload,
        tasks_in_stage: usize,
        inputs: Vec<(mapfold_job::StageId, Vec<Arc<Made>>)>,
    },
    HangUp,
}

impl Link {
    fn send(&self, outgoing: Outgoing) {
        // If the stream has ended, the worker has orphaned its attempts and outputs.
        self.0.send(outgoing).ok();
    }
}

impl Worker for Link {
    fn launch(&self, Launch { id, work, task, tasks_in_stage, inputs, .. }: Launch) {
        self.send(Outgoing::Launch { id, work, task, tasks_in_stage, inputs });
    }

    fn kill(&self, attempt: AttemptId) {
        self.send(Outgoing::Order(Order::Kill(attempt)));
    }

    fn dismiss(&self) {
        self.send(Outgoing::HangUp);
    }
}

struct Attached {
    id: WorkerId,
    url: String,
    link: Link,
    outgoing: mpsc::UnboundedReceiver<Outgoing>,
    reports: Streaming<Frame>,
    heartbeat: Duration,
    coordinator: Arc<Coordinator>,
    peers: Arc<Peers>,
}

#[tonic::async_trait]
impl Tracker for Service {
    type AttachStream = BoxStream<'static, Result<Frame, Status>>;

    async fn attach(&self, request: Request<Streaming<Frame>>) -> Result<Response<Self::AttachStream>, Status> {
        if !self.auth.is_worker(bearer(request.metadata())?) {
            return Err(Status::unauthenticated("the token is not that of this cluster's workers"));
        }
        let mut reports = request.into_inner();
        let Some(Ok(Report::Hello(about, holds))) = reports.message().await?.map(|frame| frame.message()) else {
            return Err(Status::invalid_argument("a worker must first say who it is"));
        };
        let url = about.url.clone().ok_or_else(|| Status::invalid_argument("a worker must have a URL"))?;
        let ((sender, outgoing), coordinator) = (mpsc::unbounded_channel(), self.coordinator.clone());
        let (link, heartbeat) = (Link(sender), coordinator.heartbeat());
        link.send(Outgoing::Order(Order::BeatEvery(heartbeat)));
        let id = coordinator.join(about, holds, Arc::new(link.clone()));
        let attached = Attached { id, url, link, outgoing, reports, heartbeat, coordinator, peers: self.peers.clone() };
        let orders = futures::stream::unfold(attached, |mut attached| async {
            Some((Ok(attached.next_frame().await?), attached))
        });
        Ok(Response::new(orders.boxed()))
    }
}

impl Attached {
    /// Takes in reports until there is something to send. Nothing means that it is over.
    async fn next_frame(&mut self) -> Option<Frame> {
        loop {
            let outgoing = tokio::select! {
                outgoing = self.outgoing.recv() => outgoing?,
                report = self.reports.message() => {
                    self.hear(report.ok()??.message().ok()?);
                    continue;
                }
            };
            return match outgoing {
                Outgoing::Order(order) => Some(Frame::of(&order)),
                Outgoing::Launch { id, work, task: Payload::Encoded(task), tasks_in_stage, inputs } => {
                    let inputs = inputs
                        .iter()
                        .map(|(stage, made)| (*stage, made.iter().map(|made| input(made)).collect()))
                        .collect();
                    let inline_bytes =
                        (INLINE_BYTES_PER_STAGE / tasks_in_stage).clamp(*INLINE_BYTES.start(), *INLINE_BYTES.end());
                    Some(Frame::of(&Order::Launch(id, work)).carrying(encoded(&Assignment {
                        task,
                        inputs,
                        inline_bytes,
                    })))
                }
                Outgoing::Launch { .. } => unreachable!("a master encodes its tasks"),
                Outgoing::HangUp => None,
            };
        }
    }

    fn hear(&mut self, report: Report) {
        match report {
            Report::Hello(..) => {}
            Report::Heartbeat { load, attempts, orphaned } => {
                if !orphaned.is_empty() {
                    self.link.send(Outgoing::Order(Order::Forget(self.coordinator.unwanted(orphaned))));
                }
                self.coordinator.tell(Event::Heartbeat { worker: self.id, load, attempts });
                let wanted = self.coordinator.heartbeat();
                if std::mem::replace(&mut self.heartbeat, wanted) != wanted {
                    self.link.send(Outgoing::Order(Order::BeatEvery(wanted)));
                }
            }
            Report::Ended { attempt, kept, outcome } => {
                let outcome = outcome.map(|finished| self.made(attempt, kept, finished)).map_err(
                    |Failed { cause, lost }| match (lost, &cause) {
                        (Some(producer), _) => Failure::InputLost { producer, cause },
                        (None, Cause::Machine { .. }) => Failure::Machine(cause),
                        (None, _) => Failure::Query(cause),
                    },
                );
                self.coordinator.attempt_ended(attempt, self.id, outcome);
            }
        }
    }

    fn made(&self, attempt: AttemptId, kept: Option<OutputName>, finished: Finished) -> Arc<Made> {
        let Finished { summary, counts, fingerprint, packed } = finished;
        let success = Success { fingerprint, is_on_worker: packed.is_none() };
        let on_worker = || Place::Worker(self.url.clone(), kept.expect("what is not sent is kept"));
        let place = packed.map_or_else(on_worker, Place::Inline);
        let output = open(summary, place.clone(), 0, &self.peers, None);
        let whereabouts = Whereabouts { place, discard: kept.map(|name| (self.link.clone(), name)) };
        Arc::new(Made { attempt, output, success, counts, whereabouts: Some(whereabouts) })
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.coordinator.lose(self.id);
    }
}

fn input(made: &Made) -> Input {
    let Summary { partition_rows, bytes, .. } = &made.output.summary;
    let place = made.whereabouts.as_ref().expect("a master's outputs are all made elsewhere").place.clone();
    Input { producer: made.attempt, partition_rows: partition_rows.clone(), bytes: *bytes, place }
}
