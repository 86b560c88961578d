//! The workers, and which of them can take a task, best first.

use std::collections::{BTreeMap, BTreeSet};

use crate::settings::seconds;
use crate::{AttemptId, Load, RackId, Settings, Tick, WorkerId};

/// Fast before slow, then the emptier first.
type Rank = (bool, u32, WorkerId);

pub(crate) struct Worker {
    pub rack: RackId,
    slots: usize,
    /// Attempts that hold a slot, which killed ones do until they have stopped.
    pub running: Vec<AttemptId>,
    /// Absent for a local worker.
    pub heard: Option<Tick>,
    pub load: Load,
    pub draining: bool,
    /// When jobs have blacklisted it, of late.
    strikes: Vec<Tick>,
    banned_until: Option<Tick>,
    pub slow_until: Option<Tick>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Ready,
    Slow,
    Blacklisted,
    Draining,
}

/// A worker as operators see it.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerUse {
    pub worker: WorkerId,
    pub standing: Standing,
    pub slots: usize,
    /// Fewer while its machine is overloaded or short of memory.
    pub usable_slots: usize,
    pub running: usize,
    pub load: Load,
}

impl Worker {
    fn takes_tasks(&self) -> bool {
        !self.draining && self.banned_until.is_none()
    }

    fn usable_slots(&self) -> usize {
        let overload = self.load.runnable_per_core.max(1.0);
        if self.load.is_short_of_memory { 1 } else { ((self.slots as f32 / overload).round() as usize).max(1) }
    }

    /// Absent unless it can take a task now.
    fn rank(&self, id: WorkerId) -> Option<Rank> {
        // Load counts in steps, or its noise would scatter a session's tasks and their warm caches.
        let fullness = 100 * self.running.len() / self.slots.max(1) + 50 * self.load.runnable_per_core as usize;
        let is_idle = self.takes_tasks() && self.running.len() < self.usable_slots().min(self.slots);
        is_idle.then_some((self.slow_until.is_some(), fullness as u32, id))
    }
}

#[derive(Default)]
pub(crate) struct Workers {
    all: Vec<Option<Worker>>,
    idle: BTreeSet<Rank>,
    idle_by_rack: BTreeMap<RackId, BTreeSet<Rank>>,
    /// The workers that take tasks, and their slots.
    pub taking: usize,
    pub slots: usize,
    /// Those that have become able to take a task since this was last emptied.
    pub freed: Vec<WorkerId>,
}

impl Workers {
    pub fn get(&self, id: WorkerId) -> Option<&Worker> {
        self.all.get(id.0 as usize)?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &Worker)> {
        (0..).map(WorkerId).zip(&self.all).filter_map(|(id, worker)| Some((id, worker.as_ref()?)))
    }

    pub fn takes_tasks(&self, id: WorkerId) -> bool {
        self.get(id).is_some_and(Worker::takes_tasks)
    }

    pub fn rank(&self, id: WorkerId) -> Option<Rank> {
        self.get(id)?.rank(id)
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    pub fn idle(&self) -> impl Iterator<Item = WorkerId> {
        self.idle.iter().map(|rank| rank.2)
    }

    pub fn idle_in(&self, rack: RackId) -> impl Iterator<Item = WorkerId> {
        self.idle_by_rack.get(&rack).into_iter().flatten().map(|rank| rank.2)
    }

    pub fn join(&mut self, id: WorkerId, rack: RackId, slots: usize, heard: Option<Tick>) {
        let (running, strikes, load) = (Vec::new(), Vec::new(), Load::default());
        let worker = Worker {
            rack,
            slots,
            running,
            heard,
            load,
            draining: false,
            strikes,
            banned_until: None,
            slow_until: None,
        };
        self.all.resize_with(self.all.len().max(id.0 as usize + 1), || None);
        self.put(id, worker, false);
    }

    pub fn remove(&mut self, id: WorkerId) -> Option<Worker> {
        let worker = self.all.get_mut(id.0 as usize)?.take()?;
        if let Some(rank) = worker.rank(id) {
            self.idle.remove(&rank);
            self.idle_by_rack.entry(worker.rack).or_default().remove(&rank);
        }
        if worker.takes_tasks() {
            (self.taking, self.slots) = (self.taking - 1, self.slots - worker.slots);
        }
        Some(worker)
    }

    fn put(&mut self, id: WorkerId, worker: Worker, was_idle: bool) {
        if let Some(rank) = worker.rank(id) {
            self.idle.insert(rank);
            self.idle_by_rack.entry(worker.rack).or_default().insert(rank);
            self.freed.extend((!was_idle).then_some(id));
        }
        if worker.takes_tasks() {
            (self.taking, self.slots) = (self.taking + 1, self.slots + worker.slots);
        }
        self.all[id.0 as usize] = Some(worker);
    }

    /// Every change goes through here, which keeps the indexes true.
    pub fn change<T>(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        let mut worker = self.remove(id)?;
        let was_idle = worker.rank(id).is_some();
        let result = change(&mut worker);
        self.put(id, worker, was_idle);
        Some(result)
    }

    /// Notes that one more job has blacklisted a worker.
    pub fn strike(&mut self, id: WorkerId, now: Tick, settings: &Settings) {
        let (span, has_others) = (seconds(settings.blacklist_seconds), self.taking > 1);
        self.change(id, |worker| {
            worker.strikes.retain(|&then| then + span > now);
            worker.strikes.push(now);
            if worker.strikes.len() >= settings.blacklist_jobs && has_others {
                worker.banned_until = Some(now + span);
            }
        });
    }

    /// Ends the bans and slow spells that have run out, and all bans if no other worker is left.
    pub fn forgive(&mut self, now: Tick) {
        let is_deserted = self.taking == 0;
        let is_over = |until: &mut Tick| *until <= now;
        let marked = self.iter().filter(|(_, worker)| worker.banned_until.or(worker.slow_until).is_some());
        for id in marked.map(|(id, _)| id).collect::<Vec<_>>() {
            self.change(id, |worker| {
                worker.banned_until.take_if(|until| is_deserted || is_over(until));
                worker.slow_until.take_if(is_over);
            });
        }
    }

    pub fn uses(&self) -> Vec<WorkerUse> {
        let each = |(id, worker): (WorkerId, &Worker)| WorkerUse {
            worker: id,
            standing: match (worker.draining, worker.banned_until, worker.slow_until) {
                (true, ..) => Standing::Draining,
                (_, Some(_), _) => Standing::Blacklisted,
                (.., Some(_)) => Standing::Slow,
                _ => Standing::Ready,
            },
            slots: worker.slots,
            usable_slots: worker.usable_slots(),
            running: worker.running.len(),
            load: worker.load,
        };
        self.iter().map(each).collect()
    }
}
