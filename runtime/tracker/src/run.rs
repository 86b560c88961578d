//! The tasks of one run of a stage, and which of them goes to which worker.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use crate::workers::Workers;
use crate::{Kind, Locality, Progress, RunId, Settings, StageSpec, TaskSpec, Tick, WorkerId};

/// A waiting task that no idle worker suits holds up only so many behind it.
const MAX_TASKS_TRIED: usize = 8;

pub(crate) struct Run {
    pub kind: Kind,
    /// Sorted.
    pub reads: Vec<RunId>,
    pub readers: Vec<RunId>,
    pub tasks: Vec<Task>,
    pub waiting: usize,
    pub running: BTreeSet<u32>,
    pub lost: BTreeSet<u32>,
    /// Whether its owner has been told that it is done.
    pub announced: bool,
    /// The time that finished tasks took, and their bytes.
    pub pace: (Duration, u64),
    /// Kept until an input changes.
    pub inputs_digest: Option<u64>,
    /// The edition of the workers' offers in which its tasks were last looked up.
    pub searched: u64,
    /// Waiting tasks, in all and by near worker. Those that have started are dropped when met.
    queue: VecDeque<u32>,
    local: HashMap<WorkerId, VecDeque<u32>>,
    /// Workers that may be idle and have a waiting task's input.
    hopeful: VecDeque<WorkerId>,
    /// Since when it has let idle slots go by, for want of a near one.
    passed_over: Option<Tick>,
}

pub(crate) struct Task {
    pub spec: TaskSpec,
    pub state: TaskState,
    pub attempts: u32,
    pub failures: u32,
    /// Where it has failed.
    pub avoid: Vec<WorkerId>,
    /// Of the output that its readers may have used.
    pub fingerprint: Option<u64>,
}

pub(crate) enum TaskState {
    Waiting,
    Running(Vec<Attempt>),
    Done {
        number: u32,
        on: Option<WorkerId>,
    },
    /// Its output is gone, and nothing needs it so far.
    Lost,
}

pub(crate) struct Attempt {
    pub number: u32,
    pub worker: WorkerId,
    pub started: Tick,
    /// If so, its time says nothing of how long a task takes.
    pub is_adopted: bool,
    pub progress: Progress,
    /// When its progress last changed.
    pub moved: Tick,
}

pub(crate) enum Choice {
    Launch {
        index: u32,
        worker: WorkerId,
        locality: Locality,
    },
    /// It would take a slot that is further from its input at this time.
    WaitUntil(Tick),
    Nothing,
}

impl Task {
    pub fn attempts_mut(&mut self) -> &mut [Attempt] {
        match &mut self.state {
            TaskState::Running(attempts) => attempts,
            _ => &mut [],
        }
    }

    /// Whether it may run on a worker: not where it has failed nor on one in its job's
    /// `blacklist`, unless that would leave none.
    pub fn suits(&self, worker: WorkerId, blacklist: &[WorkerId], workers: &Workers) -> bool {
        let leaves_none = |own: &[WorkerId]| {
            let barred = blacklist.iter().chain(own.iter().filter(|id| !blacklist.contains(id)));
            barred.filter(|&&id| workers.takes_tasks(id)).count() >= workers.taking
        };
        match (blacklist.contains(&worker), self.avoid.contains(&worker)) {
            (false, false) => true,
            (false, true) => leaves_none(&self.avoid),
            (true, _) => leaves_none(&[]),
        }
    }

    pub fn locality(&self, worker: WorkerId, workers: &Workers) -> Locality {
        let rack = |id| workers.get(id).map(|worker| worker.rack);
        match &self.spec.near[..] {
            [] => Locality::None,
            near if near.contains(&worker) => Locality::Node,
            near if near.iter().any(|&id| rack(id) == rack(worker)) => Locality::Rack,
            _ => Locality::Remote,
        }
    }
}

impl Run {
    pub fn new(StageSpec { kind, mut reads, tasks }: StageSpec, workers: &Workers) -> Self {
        reads.sort_unstable();
        reads.dedup();
        let task = |spec| Task {
            spec,
            state: TaskState::Waiting,
            attempts: 0,
            failures: 0,
            avoid: Vec::new(),
            fingerprint: None,
        };
        let tasks: Vec<Task> = tasks.into_iter().map(task).collect();
        let mut local: HashMap<WorkerId, VecDeque<u32>> = HashMap::new();
        for (index, task) in (0..).zip(&tasks) {
            task.spec.near.iter().for_each(|&worker| local.entry(worker).or_default().push_back(index));
        }
        let hopeful: BTreeSet<_> = local.keys().filter_map(|&worker| workers.rank(worker)).collect();
        Self {
            kind,
            reads,
            readers: Vec::new(),
            waiting: tasks.len(),
            running: BTreeSet::new(),
            lost: BTreeSet::new(),
            announced: false,
            pace: Default::default(),
            inputs_digest: None,
            searched: 0,
            queue: (0..tasks.len() as u32).collect(),
            tasks,
            local,
            hopeful: hopeful.into_iter().map(|rank| rank.2).collect(),
            passed_over: None,
        }
    }

    /// Whether any task is waiting or running.
    pub fn is_open(&self) -> bool {
        self.waiting > 0 || !self.running.is_empty()
    }

    /// Every change of state goes through here. A task that waits again goes first.
    pub fn set_state(&mut self, index: u32, state: TaskState) -> TaskState {
        let task = &mut self.tasks[index as usize];
        let old = std::mem::replace(&mut task.state, state);
        match old {
            TaskState::Waiting => self.waiting -= 1,
            TaskState::Running(_) => drop(self.running.remove(&index)),
            TaskState::Lost => drop(self.lost.remove(&index)),
            TaskState::Done { .. } => {}
        }
        match task.state {
            TaskState::Waiting => {
                self.waiting += 1;
                self.queue.push_front(index);
                for &worker in &task.spec.near {
                    self.local.entry(worker).or_default().push_front(index);
                    self.hopeful.push_back(worker);
                }
            }
            TaskState::Running(_) => drop(self.running.insert(index)),
            TaskState::Lost => drop(self.lost.insert(index)),
            TaskState::Done { .. } => {}
        }
        old
    }

    pub fn note_freed(&mut self, worker: WorkerId) {
        // A lookup for every open run is the dearest part of an event, so it is left to `choose`
        // while the list is no longer than it could be anyway.
        if self.waiting > 0 && (self.hopeful.len() < self.local.len() || self.local.contains_key(&worker)) {
            self.hopeful.push_back(worker);
        }
    }

    /// A waiting task and an idle worker: beside the input if it can, and after a wait that is no
    /// longer than moving the input would take, in its rack and then anywhere.
    pub fn choose(&mut self, now: Tick, workers: &Workers, blacklist: &[WorkerId], settings: &Settings) -> Choice {
        let tasks = &self.tasks;
        while let Some(worker) = self.hopeful.pop_front() {
            let Some(queue) = workers.rank(worker).and_then(|_| self.local.get_mut(&worker)) else { continue };
            let suited =
                candidates(queue, tasks).find(|&index| tasks[index as usize].suits(worker, blacklist, workers));
            if let Some(index) = suited {
                self.hopeful.push_back(worker);
                self.passed_over = None;
                return Choice::Launch { index, worker, locality: Locality::Node };
            }
        }
        let mut choice = Choice::Nothing;
        for index in candidates(&mut self.queue, tasks) {
            let task = &tasks[index as usize];
            let suits = |worker: &WorkerId| task.suits(*worker, blacklist, workers);
            let near = || task.spec.near.iter().copied().filter(|&worker| workers.takes_tasks(worker));
            let wait = if near().any(|worker| suits(&worker)) {
                settings.locality_wait(task.spec.bytes)
            } else {
                Duration::ZERO
            };
            let since = *self.passed_over.get_or_insert(now);
            let racks = task.spec.near.iter().filter_map(|&worker| workers.get(worker)).map(|worker| worker.rack);
            let in_rack =
                racks.filter_map(|rack| workers.idle_in(rack).find(suits)).min_by_key(|&worker| workers.rank(worker));
            let (worker, from) =
                match in_rack.map(|worker| (worker, wait / 2)).or_else(|| Some((workers.idle().find(suits)?, wait))) {
                    Some((worker, wait)) => (worker, since + wait),
                    None => continue,
                };
            if from <= now {
                return Choice::Launch { index, worker, locality: task.locality(worker, workers) };
            }
            choice = Choice::WaitUntil(if let Choice::WaitUntil(earlier) = choice { from.min(earlier) } else { from });
        }
        choice
    }
}

/// The first tasks of a queue that still wait. Each is a cache miss, so none is looked at unasked.
fn candidates(queue: &mut VecDeque<u32>, tasks: &[Task]) -> impl Iterator<Item = u32> {
    let is_waiting = |index: &u32| matches!(tasks[*index as usize].state, TaskState::Waiting);
    while queue.pop_front_if(|index| !is_waiting(index)).is_some() {}
    queue.iter().copied().take(8 * MAX_TASKS_TRIED).filter(is_waiting).take(MAX_TASKS_TRIED)
}
