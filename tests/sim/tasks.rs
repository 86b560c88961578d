//! Task trackers. Each talks to the master over a connection that keeps order and can be slow, cut
//! or closed. When it closes, the tracker drops its attempts and outputs, and connects anew.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use mapfold_storage::BlockId;
use mapfold_tracker::{AttemptId, Event, Failure, Load, Progress, RackId, Success, TaskId, WorkerId};
use rand::RngExt;

use crate::world::World;

pub struct TaskTracker {
    pub slots: usize,
    /// Counts its connections.
    epoch: u64,
    running: BTreeMap<AttemptId, Running>,
    outputs: BTreeMap<AttemptId, Rc<Output>>,
    /// When the latest message arrives, in each direction.
    busy_until: [Duration; 2],
}

struct Running {
    order: Order,
    started: Duration,
    /// `None` if it hangs.
    takes: Option<Duration>,
}

/// What the master sends with a launch.
pub struct Order {
    pub inputs: Vec<Rc<Output>>,
    pub block: Option<BlockId>,
    pub milliseconds: u64,
    /// Whether each attempt gives other rows.
    pub varies: bool,
    pub stays_on_worker: bool,
}

pub struct Output {
    pub attempt: AttemptId,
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
            busy_until: Default::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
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

    fn forget_connection(&mut self, index: usize) -> u64 {
        let tracker = &mut self.machines[index].tracker;
        tracker.running.clear();
        tracker.outputs.clear();
        tracker.epoch += 1;
        tracker.epoch
    }

    pub fn connect(&mut self, index: usize) {
        let (epoch, machine) = (self.forget_connection(index), &self.machines[index]);
        let (worker, rack, slots) = (WorkerId(index as u32), RackId(machine.rack), machine.tracker.slots);
        self.send(index, true, move |world| {
            world.forget_worker(index);
            world.jobs.connections[index] = Some(epoch);
            world.step(Event::WorkerJoined { worker, rack, slots, is_local: false });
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
        self.forget_connection(index);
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
        let attempts = tracker.running.iter().map(|(id, running)| (*id, progress(running))).collect();
        let load = Load {
            runnable_per_core: if self.is_unlucky(0.05) { 3.0 } else { 0.5 },
            is_short_of_memory: self.is_unlucky(0.02),
        };
        self.report(index, move |world| {
            world.step(Event::Heartbeat { worker: WorkerId(index as u32), load, attempts })
        });
        self.after(1000, move |world| world.heartbeat(index, epoch));
    }

    pub fn start_attempt(&mut self, index: usize, id: AttemptId, order: Order) {
        let takes = Duration::from_millis(order.milliseconds) * self.machines[index].slowness;
        let running = Running { order, started: self.now, takes: (!self.is_unlucky(0.01)).then_some(takes) };
        if running.takes.is_some() {
            self.at(self.now + takes, move |world| world.finish_attempt(index, id));
        }
        let tracker = &mut self.machines[index].tracker;
        tracker.running.insert(id, running);
        assert!(tracker.running.len() <= tracker.slots, "worker {index} has more attempts than slots");
    }

    pub fn kill_attempt(&mut self, index: usize, id: AttemptId) {
        if self.machines[index].tracker.running.remove(&id).is_some() {
            self.end(index, id, Err(Failure::Machine("killed")));
        }
    }

    pub fn can_fetch(&self, reader: Option<usize>, output: &Output) -> bool {
        output.on.is_none_or(|holder| {
            let is_connected =
                reader == Some(holder) || (self.reaches(holder) && reader.is_none_or(|r| self.reaches(r)));
            is_connected && self.machines[holder].tracker.outputs.contains_key(&output.attempt)
        })
    }

    fn finish_attempt(&mut self, index: usize, id: AttemptId) {
        let Some(Running { order, .. }) = self.machines[index].tracker.running.remove(&id) else { return };
        if let Some(lost) = order.inputs.iter().find(|input| !self.can_fetch(Some(index), input)) {
            return self.end(index, id, Err(Failure::InputLost { producer: lost.attempt, cause: "fetch" }));
        }
        if self.is_unlucky(0.03) || order.block.is_some_and(|block| !self.can_read(index, block)) {
            return self.end(index, id, Err(Failure::Machine("disk")));
        }
        let (mut hasher, mut lineage) = (DefaultHasher::new(), BTreeMap::new());
        (id.task, order.varies.then_some(id.number)).hash(&mut hasher);
        for input in &order.inputs {
            input.fingerprint.hash(&mut hasher);
            merge(&mut lineage, input);
        }
        lineage.insert(id.task, hasher.finish());
        let on = order.stays_on_worker.then_some(index);
        let output = Rc::new(Output { attempt: id, on, fingerprint: hasher.finish(), lineage });
        self.machines[index].tracker.outputs.insert(id, output.clone());
        self.end(index, id, Ok(output));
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
