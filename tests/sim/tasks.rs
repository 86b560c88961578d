//! Task trackers. Each talks to the master over a connection that keeps order and can be slow, cut
//! or closed. When it closes, the tracker connects anew, and offers its attempts and outputs.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use mapfold_storage::BlockId;
use mapfold_tracker::{AttemptId, Event, Failure, JobId, Load, Progress, RackId, Success, TaskId, Work, WorkerId};
use rand::RngExt;

use crate::world::World;

pub struct TaskTracker {
    pub slots: usize,
    /// Counts its connections.
    epoch: u64,
    /// Both by a name that is never used twice.
    running: BTreeMap<u64, Running>,
    outputs: BTreeMap<u64, Rc<Output>>,
    /// The names of those that no master has launched or adopted on this connection.
    orphans: BTreeMap<Work, u64>,
    /// When the latest message arrives, in each direction.
    busy_until: [Duration; 2],
}

struct Running {
    task: TaskId,
    /// Absent for an orphan.
    attempt: Option<AttemptId>,
    /// What to run instead if it has been adopted, and fails.
    instead: Option<Order>,
    order: Order,
    started: Duration,
    /// `None` if it hangs.
    takes: Option<Duration>,
}

/// What the master sends with a launch.
pub struct Order {
    pub work: Work,
    pub inputs: Vec<Rc<Output>>,
    pub block: Option<BlockId>,
    pub milliseconds: u64,
    /// Whether each attempt gives other rows.
    pub varies: bool,
    pub stays_on_worker: bool,
}

#[derive(Clone)]
pub struct Output {
    pub attempt: AttemptId,
    name: u64,
    work: Work,
    pub on: Option<usize>,
    pub fingerprint: u64,
    /// The version of every output that it was made from, at any remove, and its own.
    pub lineage: BTreeMap<TaskId, u64>,
}

impl TaskTracker {
    pub fn new(slots: usize) -> TaskTracker {
        TaskTracker {
            slots,
            epoch: 0,
            running: BTreeMap::new(),
            outputs: BTreeMap::new(),
            orphans: BTreeMap::new(),
            busy_until: Default::default(),
        }
    }

    fn forget(&mut self, jobs: &BTreeSet<JobId>) {
        for (_, name) in self.orphans.extract_if(.., |work, _| jobs.contains(&work.job)) {
            self.running.remove(&name);
            self.outputs.remove(&name);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.orphans.is_empty()
    }
}

impl World {
    fn send(&mut self, index: usize, is_to_master: bool, arrive: impl FnOnce(&mut World) + 'static) {
        let most = if self.is_unlucky(0.02) { 2000 } else { 5 };
        let (delay, machine) = (Duration::from_millis(self.random.random_range(1..most)), &mut self.machines[index]);
        let last = &mut machine.tracker.busy_until[usize::from(is_to_master)];
        *last = (self.now.max(machine.cut_until) + delay).max(*last);
        let time = *last;
        self.at(time, arrive);
    }

    fn report(&mut self, index: usize, arrive: impl FnOnce(&mut World) + 'static) {
        let epoch = self.machines[index].tracker.epoch;
        self.send(index, true, move |world| {
            if world.jobs.connections[index] == Some(epoch) {
                arrive(world);
            }
        });
    }

    pub fn order(&mut self, index: usize, epoch: u64, arrive: impl FnOnce(&mut World) + 'static) {
        self.send(index, false, move |world| {
            if world.machines[index].tracker.epoch == epoch {
                arrive(world);
            }
        });
    }

    pub fn connect(&mut self, index: usize) {
        let tracker = &mut self.machines[index].tracker;
        tracker.epoch += 1;
        tracker.running.values_mut().for_each(|running| (running.attempt, running.instead) = (None, None));
        let running = tracker.running.iter().map(|(name, running)| (running.order.work, *name));
        tracker.orphans = running.chain(tracker.outputs.values().map(|output| (output.work, output.name))).collect();
        let names = BTreeSet::from_iter(tracker.orphans.values());
        tracker.running.retain(|name, _| names.contains(name));
        let (epoch, holds) = (tracker.epoch, Vec::from_iter(tracker.orphans.keys().copied()));
        let machine = &self.machines[index];
        let (worker, rack, slots) = (WorkerId(index as u32), RackId(machine.rack), machine.tracker.slots);
        self.send(index, true, move |world| {
            world.forget_worker(index);
            world.jobs.connections[index] = Some(epoch);
            let holds = world.note_offers(index, holds);
            world.step(Event::WorkerJoined { worker, rack, slots, is_local: false, holds });
        });
        self.after(1000, move |world| world.heartbeat(index, epoch));
    }

    /// A killed process closes its connection; a machine that loses power does not.
    pub fn crash_tracker(&mut self, index: usize) {
        if self.random.random() {
            self.report(index, move |world| {
                world.forget_worker(index);
                world.step(Event::WorkerLost(WorkerId(index as u32)));
            });
        }
        let tracker = &mut self.machines[index].tracker;
        *tracker =
            TaskTracker { epoch: tracker.epoch + 1, busy_until: tracker.busy_until, ..TaskTracker::new(tracker.slots) };
    }

    fn heartbeat(&mut self, index: usize, epoch: u64) {
        let tracker = &self.machines[index].tracker;
        if tracker.epoch != epoch {
            return;
        }
        let progress = |running: &Running| {
            let elapsed = self.now - running.started;
            let moving = |takes| Progress { done: elapsed.div_duration_f32(takes), pulse: elapsed.as_millis() as u64 };
            running.takes.map(moving).unwrap_or_default()
        };
        let attempts =
            tracker.running.values().filter_map(|running| Some((running.attempt?, progress(running)))).collect();
        let orphaned = BTreeSet::from_iter(tracker.orphans.keys().map(|work| work.job));
        let load = Load {
            runnable_per_core: if self.is_unlucky(0.05) { 3.0 } else { 0.5 },
            is_short_of_memory: self.is_unlucky(0.02),
        };
        self.report(index, move |world| {
            let unwanted = BTreeSet::from_iter(orphaned.into_iter().filter(|job| !world.jobs.is_open(*job)));
            if !unwanted.is_empty() {
                world.order(index, epoch, move |world| world.machines[index].tracker.forget(&unwanted));
            }
            world.step(Event::Heartbeat { worker: WorkerId(index as u32), load, attempts });
        });
        self.after(1000, move |world| world.heartbeat(index, epoch));
    }

    pub fn start_attempt(&mut self, index: usize, id: AttemptId, order: Order) {
        let tracker = &mut self.machines[index].tracker;
        if let Some(name) = tracker.orphans.remove(&order.work) {
            if let Some(running) = tracker.running.get_mut(&name) {
                (running.attempt, running.instead) = (Some(id), Some(order));
                return self.tell("running attempt adopted", id);
            }
            let output = Output { attempt: id, ..Output::clone(&tracker.outputs[&name]) };
            self.tell("output adopted", id);
            return self.end(index, id, Ok(output.into()));
        }
        let (name, takes) =
            (self.fresh_name(), Duration::from_millis(order.milliseconds) * self.machines[index].slowness);
        let takes = (!self.is_unlucky(0.01)).then_some(takes);
        if let Some(takes) = takes {
            self.at(self.now + takes, move |world| world.finish_attempt(index, name));
        }
        let running = Running { task: id.task, attempt: Some(id), instead: None, order, started: self.now, takes };
        self.machines[index].tracker.running.insert(name, running);
    }

    pub fn kill_attempt(&mut self, index: usize, id: AttemptId) {
        if self.machines[index].tracker.running.extract_if(.., |_, running| running.attempt == Some(id)).count() > 0 {
            self.end(index, id, Err(Failure::Machine("killed")));
        }
    }

    pub fn can_fetch(&self, reader: Option<usize>, output: &Output) -> bool {
        output.on.is_none_or(|holder| {
            let is_connected =
                reader == Some(holder) || (self.reaches(holder) && reader.is_none_or(|r| self.reaches(r)));
            is_connected && self.machines[holder].tracker.outputs.contains_key(&output.name)
        })
    }

    fn finish_attempt(&mut self, index: usize, name: u64) {
        let Some(running) = self.machines[index].tracker.running.remove(&name) else { return };
        let outcome = self.make(index, name, &running);
        let tracker = &mut self.machines[index].tracker;
        match &outcome {
            Ok(output) => _ = tracker.outputs.insert(name, output.clone()),
            Err(_) => tracker.orphans.retain(|_, orphan| *orphan != name),
        }
        match (running.attempt, running.instead) {
            (Some(id), Some(order)) if outcome.is_err() => self.start_attempt(index, id, order),
            (Some(id), _) => self.end(index, id, outcome),
            (None, _) => {}
        }
    }

    fn make(&mut self, index: usize, name: u64, running: &Running) -> Result<Rc<Output>, Failure<&'static str>> {
        let Running { task, attempt, order, .. } = running;
        if let Some(lost) = order.inputs.iter().find(|input| !self.can_fetch(Some(index), input)) {
            return Err(Failure::InputLost { producer: lost.attempt, cause: "fetch" });
        }
        if self.is_unlucky(0.03) || order.block.is_some_and(|block| !self.can_read(index, block)) {
            return Err(Failure::Machine("disk"));
        }
        let (mut hasher, mut lineage) = (DefaultHasher::new(), BTreeMap::new());
        (task, order.varies.then_some(name)).hash(&mut hasher);
        for input in &order.inputs {
            input.fingerprint.hash(&mut hasher);
            merge(&mut lineage, input);
        }
        lineage.insert(*task, hasher.finish());
        let (attempt, on) =
            (attempt.unwrap_or(AttemptId { task: *task, number: 0 }), order.stays_on_worker.then_some(index));
        Ok(Rc::new(Output { attempt, name, work: order.work, on, fingerprint: hasher.finish(), lineage }))
    }

    fn end(&mut self, index: usize, attempt: AttemptId, outcome: Result<Rc<Output>, Failure<&'static str>>) {
        for _ in 0..if self.is_unlucky(0.05) { 2 } else { 1 } {
            let outcome = outcome.clone();
            self.report(index, move |world| {
                world.note_end(attempt, &outcome);
                let success =
                    |output: Rc<Output>| Success { fingerprint: output.fingerprint, is_on_worker: output.on.is_some() };
                world.step(Event::AttemptEnded {
                    attempt,
                    worker: WorkerId(index as u32),
                    outcome: outcome.map(success),
                });
            });
        }
    }
}

pub fn merge(lineage: &mut BTreeMap<TaskId, u64>, output: &Output) {
    for (task, version) in &output.lineage {
        assert_eq!(lineage.entry(*task).or_insert(*version), version, "two versions of {task:?} are mixed");
    }
}
