//! A worker's task tracker: attaches to the master, runs what it is sent in warm child processes,
//! and keeps their outputs. It follows the lead from master to master, and obeys only the latest.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use mapfold_storage::net::{Frame, Peers};
use mapfold_storage::{Error, Leader, Masters};
use mapfold_tracker::{AttemptId, Load, Progress};
use serde::{Deserialize, Serialize};
use sysinfo::System;
use tokio::sync::{mpsc, watch};
use tokio::time::{Interval, MissedTickBehavior};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming};

use super::attempts::{Attempts, Launch};
use super::protocol::generated::tracker_client::TrackerClient;
use super::protocol::{Order, Report};
use super::shuffle::Shelf;
use crate::coordinator::Introduction;
use crate::slots::Budget;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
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
    activity: watch::Sender<Activity>,
}

/// A worker as its own page shows it.
#[derive(Clone)]
pub(crate) struct Activity {
    pub url: String,
    pub rack: String,
    pub slots: usize,
    pub task_bytes: u64,
    /// Absent while no master has it.
    pub attempts: Option<Vec<(AttemptId, Progress)>>,
}

impl TaskTracker {
    pub fn new(options: TaskTrackerOptions) -> Self {
        let (Budget { slots, task_bytes, .. }, url, rack) =
            (options.budget(), options.url.clone(), options.rack.clone());
        let activity = watch::Sender::new(Activity { url, rack, slots, task_bytes, attempts: None });
        Self { shelf: Shelf::new(options.dir.clone(), options.token.clone()), activity, options }
    }

    pub(crate) fn activity(&self) -> watch::Receiver<Activity> {
        self.activity.subscribe()
    }

    /// To be served at the worker's URL.
    pub fn shuffle_service(&self) -> FlightServiceServer<Shelf> {
        FlightServiceServer::new(self.shelf.clone())
    }

    /// Returns only if a master refuses this worker, or it cannot use its folder or start its
    /// processes. Dropping the future kills them. `joined` is called when a master first takes it.
    pub async fn run(&self, joined: impl FnOnce()) -> io::Result<()> {
        let (peers, budget) =
            (Arc::new(Peers::new(&self.options.token).map_err(io::Error::other)?), self.options.budget());
        let TaskTrackerOptions { url, rack, dir, .. } = &self.options;
        let about = Introduction {
            url: Some(url.clone()),
            rack: rack.clone(),
            slots: budget.slots,
            task_bytes: budget.task_bytes,
        };
        let mut joined = Some(joined);
        self.shelf.clear().map_err(|error| io::Error::other(format!("cannot empty {}: {error}", dir.display())))?;
        let mut attempts = Attempts::new(&self.options, &self.shelf);
        let masters = Masters::watch(&self.options.masters, peers.clone());
        loop {
            let Leader { term, url } = match masters.leader().await {
                Ok(leader) => leader,
                Err(Error::Unavailable(_) | Error::NoMajority { .. }) => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    continue;
                }
                Err(refusal) => return Err(io::Error::other(refusal)),
            };
            let (reports, queued) = mpsc::unbounded_channel();
            reports.send(Frame::of(&Report::Hello(about.clone(), attempts.offer()))).map_err(io::Error::other)?;
            let channel = peers.channel(&url).map_err(io::Error::other)?;
            let mut client = TrackerClient::new(channel).max_decoding_message_size(usize::MAX);
            let attached = async {
                match client.attach(peers.request(UnboundedReceiverStream::new(queued))).await {
                    Ok(orders) => {
                        joined.take().into_iter().for_each(|joined| joined());
                        serve(&mut attempts, orders.into_inner(), &reports, &self.activity).await?;
                        tracing::warn!("the master at {url} has gone, or has given this worker up; attaching anew");
                    }
                    Err(status) if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) => {
                        return Err(io::Error::other(format!("{url} refuses this worker: {}", status.message())));
                    }
                    Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
                }
                Ok(())
            };
            tokio::select! {
                biased;
                () = masters.superseded(term) => {}
                ended = attached => ended?,
            }
            self.activity.send_modify(|activity| activity.attempts = None);
            attempts.orphan_all();
        }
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

/// Obeys one master until its stream ends.
async fn serve(
    attempts: &mut Attempts<'_>,
    mut orders: Streaming<Frame>,
    reports: &mpsc::UnboundedSender<Frame>,
    activity: &watch::Sender<Activity>,
) -> io::Result<()> {
    let mut heartbeat = every(mapfold_tracker::Settings::default().heartbeat());
    let mut system = System::new().map_err(io::Error::other)?;
    loop {
        // If the stream has ended, the next order says so.
        attempts.reports.drain(..).for_each(|report| drop(reports.send(Frame::of(&report))));
        attempts.fill_slots().await?;
        activity.send_modify(|activity| activity.attempts = Some(attempts.progress()));
        tokio::select! {
            frame = orders.message() => {
                let Some((Ok(order), frame)) = frame.ok().flatten().map(|frame| (frame.message(), frame)) else { return Ok(()) };
                match order {
                    Order::BeatEvery(period) => heartbeat = every(period),
                    Order::Launch(attempt, work) => {
                        attempts.launch(Launch { attempt, work, assignment: frame.checked_data().map_err(io::Error::other)? });
                    }
                    Order::Kill(attempt) => attempts.kill(attempt),
                    Order::Discard(name) => attempts.discard(name),
                    Order::Forget(jobs) => attempts.forget(&jobs),
                }
            }
            ended = attempts.next_end() => ended?,
            _ = heartbeat.tick() => {
                let (load, orphaned) = (load(&mut system), attempts.orphaned_jobs());
                attempts.reports.push(Report::Heartbeat { load, attempts: attempts.progress(), orphaned });
            }
        }
    }
}

fn load(system: &mut System) -> Load {
    system.refresh_memory();
    let cores = std::thread::available_parallelism().map_or(1, Into::into);
    Load {
        runnable_per_core: System::load_average().map_or(0.0, |average| average.one / cores as f64) as f32,
        is_short_of_memory: (system.available_memory() as f64) < MIN_AVAILABLE_MEMORY * system.total_memory() as f64,
    }
}
