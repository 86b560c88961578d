//! A worker's attempts and their outputs, which outlast any one master.
//!
//! When the stream to a master ends, all that it had named by its [`Work`] becomes an orphan, and
//! the rest is dropped. The next master is offered the orphans, and adopts one by launching the same
//! work again.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use mapfold_tracker::{AttemptId, JobId, Progress, Work};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::TaskTrackerOptions;
use super::child::{Child, Errand};
use super::protocol::{Failed, Finished, OutputName, Report};
use super::shuffle::Shelf;

/// A running orphan that has not been adopted this long after a change of master gives way to a
/// task that needs its slot.
const ORPHAN_GRACE: Duration = Duration::from_secs(3);

type Outcome = Result<Finished, Failed>;

pub(super) struct Attempts<'a> {
    options: &'a TaskTrackerOptions,
    shelf: &'a Shelf,
    /// The one that ran last is on top, as it has the warmest caches.
    idle: Vec<Child>,
    /// A master counts only its own attempts, so these wait for the slots of orphans.
    queued: VecDeque<Launch>,
    running: HashMap<OutputName, Running>,
    ends: JoinSet<(OutputName, Child, Outcome)>,
    /// The outputs that the master has been told of, and has not discarded.
    reported: HashMap<OutputName, Option<(Work, Finished)>>,
    orphans: HashMap<Work, (OutputName, Finished)>,
    offered_at: Instant,
    /// For the master.
    pub reports: Vec<Report>,
}

pub(super) struct Launch {
    pub attempt: AttemptId,
    pub work: Option<Work>,
    pub assignment: Bytes,
}

struct Running {
    work: Option<Work>,
    owner: Owner,
    /// Dropping it stops the attempt.
    switch: Option<oneshot::Sender<()>>,
    progress: watch::Receiver<Progress>,
}

enum Owner {
    Launcher(AttemptId),
    Nobody,
    /// It reads its inputs where an earlier master had them, so if it fails this is run instead.
    Adopter(Launch),
}

impl Running {
    fn attempt(&self) -> Option<AttemptId> {
        match &self.owner {
            Owner::Launcher(attempt) | Owner::Adopter(Launch { attempt, .. }) => Some(*attempt),
            Owner::Nobody => None,
        }
    }

    /// Its work, if it is there to be adopted.
    fn orphaned(&self) -> Option<Work> {
        self.work.filter(|_| self.switch.is_some() && matches!(self.owner, Owner::Nobody))
    }
}

impl<'a> Attempts<'a> {
    pub fn new(options: &'a TaskTrackerOptions, shelf: &'a Shelf) -> Self {
        let (idle, queued, running, ends, reported, orphans, reports) = Default::default();
        Self { options, shelf, idle, queued, running, ends, reported, orphans, offered_at: Instant::now(), reports }
    }

    /// The master has gone.
    pub fn orphan_all(&mut self) {
        self.queued.clear();
        self.reports.clear();
        for running in self.running.values_mut() {
            running.owner = Owner::Nobody;
            running.switch.take_if(|_| running.work.is_none());
        }
        for (name, kept) in std::mem::take(&mut self.reported) {
            self.keep_orphan(name, kept);
        }
    }

    fn keep_orphan(&mut self, name: OutputName, kept: Option<(Work, Finished)>) {
        let needless = match kept {
            Some((work, finished)) => self.orphans.insert(work, (name, finished)).map(|(twin, _)| twin),
            None => Some(name),
        };
        needless.into_iter().for_each(|name| self.shelf.discard(name));
    }

    fn orphaned(&self) -> impl Iterator<Item = Work> {
        self.orphans.keys().copied().chain(self.running.values().filter_map(Running::orphaned))
    }

    /// For a new master.
    pub fn offer(&mut self) -> Vec<Work> {
        self.offered_at = Instant::now();
        self.orphaned().collect()
    }

    pub fn orphaned_jobs(&self) -> BTreeSet<JobId> {
        self.orphaned().map(|work| work.job).collect()
    }

    /// Drops the orphans of jobs that will not be taken over.
    pub fn forget(&mut self, jobs: &BTreeSet<JobId>) {
        let forgotten = self.orphans.extract_if(|work, _| jobs.contains(&work.job));
        forgotten.for_each(|(_, (name, _))| self.shelf.discard(name));
        for running in self.running.values_mut() {
            if running.orphaned().is_some_and(|work| jobs.contains(&work.job)) {
                running.switch = None;
            }
        }
    }

    pub fn progress(&self) -> Vec<(AttemptId, Progress)> {
        self.running.values().filter_map(|running| Some((running.attempt()?, *running.progress.borrow()))).collect()
    }

    pub fn launch(&mut self, launch: Launch) {
        let Some(work) = launch.work else { return self.queued.push_back(launch) };
        if let Some((name, finished)) = self.orphans.remove(&work) {
            self.report(launch.attempt, name, Some(work), Ok(finished));
        } else if let Some(running) = self.running.values_mut().find(|running| running.orphaned() == Some(work)) {
            running.owner = Owner::Adopter(launch);
        } else {
            self.queued.push_back(launch);
        }
    }

    pub fn kill(&mut self, attempt: AttemptId) {
        if let Some(running) = self.running.values_mut().find(|running| running.attempt() == Some(attempt)) {
            running.switch = None;
        } else if let Some(place) = self.queued.iter().position(|launch| launch.attempt == attempt) {
            self.queued.remove(place);
            let outcome = Err(Failed { cause: mapfold_exec::Error::Cancelled, lost: None });
            self.reports.push(Report::Ended { attempt, kept: None, outcome });
        }
    }

    pub fn discard(&mut self, name: OutputName) {
        self.reported.remove(&name);
        self.shelf.discard(name);
    }

    /// Gives each slot a live process, and each of those a task if one is queued.
    pub async fn fill_slots(&mut self) -> io::Result<()> {
        self.idle.retain_mut(Child::is_alive);
        while self.idle.len() + self.running.len() < self.options.budget().slots {
            self.idle.insert(0, Child::start(self.options).await?);
        }
        while !self.idle.is_empty()
            && let Some(Launch { attempt, work, assignment }) = self.queued.pop_front()
        {
            let (mut child, name) = (self.idle.pop().expect("there is one"), OutputName::fresh());
            let ((switch, cancelled), (progress, seen)) = (oneshot::channel(), watch::channel(Progress::default()));
            let running = Running { work, owner: Owner::Launcher(attempt), switch: Some(switch), progress: seen };
            self.running.insert(name, running);
            let errand = Errand { assignment, output: self.shelf.path(name), progress, cancelled };
            self.ends.spawn(async move {
                let outcome = child.run(errand).await;
                (name, child, outcome)
            });
        }
        if !self.queued.is_empty() && self.offered_at.elapsed() > ORPHAN_GRACE {
            let orphans = self.running.values_mut().filter(|running| running.attempt().is_none());
            orphans.take(self.queued.len()).for_each(|running| running.switch = None);
        }
        Ok(())
    }

    /// Waits until an attempt has ended. Dropping the future loses nothing.
    pub async fn next_end(&mut self) -> io::Result<()> {
        let Some(ended) = self.ends.join_next().await else { return std::future::pending().await };
        let (name, child, mut outcome) = ended?;
        self.idle.push(child);
        match &mut outcome {
            Ok(Finished { packed, .. }) => {
                packed.take_if(|packed| !packed.is_inline()).into_iter().for_each(|index| self.shelf.keep(name, index));
            }
            Err(_) => self.shelf.discard(name),
        }
        let Running { work, owner, switch, .. } = self.running.remove(&name).expect("it was running");
        match owner {
            Owner::Nobody => self.keep_orphan(name, work.filter(|_| switch.is_some()).zip(outcome.ok())),
            Owner::Adopter(launch) if outcome.is_err() && switch.is_some() => self.queued.push_front(launch),
            Owner::Launcher(attempt) | Owner::Adopter(Launch { attempt, .. }) => {
                self.report(attempt, name, work, outcome);
            }
        }
        Ok(())
    }

    fn report(&mut self, attempt: AttemptId, name: OutputName, work: Option<Work>, outcome: Outcome) {
        let finished = outcome.as_ref().ok().filter(|finished| finished.packed.is_none() || work.is_some());
        self.reported.extend(finished.map(|finished| (name, work.map(|work| (work, finished.clone())))));
        self.reports.push(Report::Ended { attempt, kept: finished.map(|_| name), outcome });
    }
}
