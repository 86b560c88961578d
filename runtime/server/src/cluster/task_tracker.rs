//! A worker's task tracker: attaches to the master, runs what it is sent in warm child processes,
//! and keeps their outputs. When the stream to the master ends, so have all the jobs that it knew.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use mapfold_storage::net::{Frame, Peers};
use mapfold_tracker::{AttemptId, Load, Progress};
use serde::{Deserialize, Serialize};
use sysinfo::System;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming};

use super::child::{Child, Errand};
use super::protocol::generated::tracker_client::TrackerClient;
use super::protocol::{Failed, Finished, Order, Report};
use super::shuffle::Shelf;
use crate::coordinator::Introduction;
use crate::slots::Budget;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A machine with less than this share of its memory available is short of it.
const MIN_AVAILABLE_MEMORY: f64 = 0.05;

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskTrackerOptions {
    /// For outputs and spills. Whatever is in it is removed.
    pub dir: PathBuf,
    /// The directory of the data node beside it.
    pub data_dir: PathBuf,
    /// The same as that data node's.
    pub url: String,
    pub rack: String,
    pub masters: Vec<String>,
    pub token: String,
    pub memory: u64,
    pub slots: usize,
    /// The local folders that tasks may read.
    pub allow_paths: Vec<PathBuf>,
}

impl TaskTrackerOptions {
    pub(super) fn budget(&self) -> Budget {
        Budget::new(self.memory, self.slots)
    }
}

pub struct TaskTracker {
    options: TaskTrackerOptions,
    shelf: Shelf,
}

/// What lasts as long as one stream to a master.
struct Attachment<'a> {
    tracker: &'a TaskTracker,
    reports: mpsc::UnboundedSender<Frame>,
    /// The one that ran last is on top, as it has the warmest caches.
    idle: Vec<Child>,
    running: HashMap<AttemptId, (Option<oneshot::Sender<()>>, watch::Receiver<Progress>)>,
    attempts: JoinSet<(AttemptId, Child, Result<Finished, Failed>)>,
    system: System,
}

impl TaskTracker {
    pub fn new(options: TaskTrackerOptions) -> Self {
        Self { shelf: Shelf::new(options.dir.clone(), options.token.clone()), options }
    }

    /// To be served at the worker's URL.
    pub fn shuffle_service(&self) -> FlightServiceServer<Shelf> {
        FlightServiceServer::new(self.shelf.clone())
    }

    /// Returns only if a master refuses this worker, or it cannot use its folder or start its
    /// processes. Dropping the future kills them. `joined` is called when a master first takes it.
    pub async fn run(&self, joined: impl FnOnce()) -> io::Result<()> {
        let (peers, budget) = (Peers::new(&self.options.token).map_err(io::Error::other)?, self.options.budget());
        let TaskTrackerOptions { url, rack, dir, .. } = &self.options;
        let about = Introduction {
            url: Some(url.clone()),
            rack: rack.clone(),
            slots: budget.slots,
            task_bytes: budget.task_bytes,
        };
        let mut joined = Some(joined);
        for master in self.options.masters.iter().cycle() {
            self.shelf.clear().map_err(|error| io::Error::other(format!("cannot empty {}: {error}", dir.display())))?;
            let (reports, queued) = mpsc::unbounded_channel();
            reports.send(Frame::of(&Report::Hello(about.clone()))).map_err(io::Error::other)?;
            let mut client = TrackerClient::new(peers.channel(master).map_err(io::Error::other)?)
                .max_decoding_message_size(usize::MAX);
            match client.attach(peers.request(UnboundedReceiverStream::new(queued))).await {
                Ok(orders) => {
                    joined.take().into_iter().for_each(|joined| joined());
                    Attachment::new(self, reports)?.serve(orders.into_inner()).await?;
                }
                Err(status) if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) => {
                    return Err(io::Error::other(format!("{master} refuses this worker: {}", status.message())));
                }
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
        Err(io::Error::other("no master's URL is given"))
    }
}

impl Drop for TaskTracker {
    fn drop(&mut self) {
        // If this fails, the next start tries again and says so.
        self.shelf.clear().ok();
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = tokio::time::interval(period.max(Duration::from_millis(1)));
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

impl<'a> Attachment<'a> {
    fn new(tracker: &'a TaskTracker, reports: mpsc::UnboundedSender<Frame>) -> io::Result<Self> {
        let system = System::new().map_err(io::Error::other)?;
        Ok(Self { tracker, reports, idle: Vec::new(), running: HashMap::new(), attempts: JoinSet::new(), system })
    }

    async fn serve(mut self, mut orders: Streaming<Frame>) -> io::Result<()> {
        let mut heartbeat = every(mapfold_tracker::Settings::default().heartbeat());
        loop {
            self.replace_dead_children().await?;
            tokio::select! {
                frame = orders.message() => {
                    let Some((Ok(order), frame)) = frame.ok().flatten().map(|frame| (frame.message(), frame)) else { break };
                    match order {
                        Order::BeatEvery(period) => heartbeat = every(period),
                        Order::Launch(attempt) => self.launch(attempt, frame.checked_data().map_err(io::Error::other)?).await?,
                        Order::Kill(attempt) => drop(self.running.get_mut(&attempt).map(|(switch, _)| switch.take())),
                        Order::Discard(attempt) => self.tracker.shelf.discard(attempt),
                    }
                }
                Some(ended) = self.attempts.join_next() => {
                    let (attempt, child, outcome) = ended?;
                    self.idle.push(child);
                    self.report_end(attempt, outcome);
                }
                _ = heartbeat.tick() => self.beat(),
            }
        }
        tracing::warn!("the master has gone, or has given this worker up; attaching anew");
        self.attempts.shutdown().await;
        Ok(())
    }

    async fn replace_dead_children(&mut self) -> io::Result<()> {
        self.idle.retain_mut(Child::is_alive);
        while self.idle.len() + self.running.len() < self.tracker.options.budget().slots {
            self.idle.insert(0, Child::start(&self.tracker.options).await?);
        }
        Ok(())
    }

    async fn launch(&mut self, attempt: AttemptId, assignment: bytes::Bytes) -> io::Result<()> {
        self.replace_dead_children().await?;
        let mut child =
            self.idle.pop().ok_or_else(|| io::Error::other("the master sent more tasks than there are slots"))?;
        let ((switch, cancelled), (progress, seen)) = (oneshot::channel(), watch::channel(Progress::default()));
        self.running.insert(attempt, (Some(switch), seen));
        let errand = Errand { assignment, output: self.tracker.shelf.path(attempt), progress, cancelled };
        self.attempts.spawn(async move {
            let outcome = child.run(errand).await;
            (attempt, child, outcome)
        });
        Ok(())
    }

    fn report_end(&mut self, attempt: AttemptId, mut outcome: Result<Finished, Failed>) {
        self.running.remove(&attempt);
        match &mut outcome {
            Ok(finished) => finished
                .packed
                .take_if(|packed| !packed.is_inline())
                .into_iter()
                .for_each(|index| self.tracker.shelf.keep(attempt, index)),
            Err(_) => self.tracker.shelf.discard(attempt),
        }
        self.report(&Report::Ended { attempt, outcome });
    }

    fn beat(&mut self) {
        self.system.refresh_memory();
        let cores = std::thread::available_parallelism().map_or(1, Into::into);
        let load = Load {
            runnable_per_core: System::load_average().map_or(0.0, |average| average.one / cores as f64) as f32,
            is_short_of_memory: (self.system.available_memory() as f64)
                < MIN_AVAILABLE_MEMORY * self.system.total_memory() as f64,
        };
        self.report(&Report::Heartbeat {
            load,
            attempts: self.running.iter().map(|(id, (_, seen))| (*id, *seen.borrow())).collect(),
        });
    }

    fn report(&self, report: &Report) {
        // If the stream has ended, the next order says so.
        self.reports.send(Frame::of(report)).ok();
    }
}
