//! The master's side: random jobs, their owners, and the rules that the tracker's commands must keep.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use mapfold_storage::BlockId;
use mapfold_tracker::*;
use rand::RngExt;

use crate::tasks::{Order, Output, merge};
use crate::world::{CALM, World};

type Why = &'static str;

pub struct Jobs {
    tracker: JobTracker,
    /// The epoch of each worker's connection.
    pub connections: Vec<Option<u64>>,
    draining: BTreeSet<usize>,
    /// The work that connected workers have offered.
    offered: BTreeMap<Work, usize>,
    /// The attempts that hold a slot on each worker.
    busy: BTreeMap<AttemptId, usize>,
    open: BTreeMap<JobId, Job>,
    submitted: u64,
    alarm: Option<Duration>,
}

struct Job {
    spec: JobSpec,
    /// Submitted after the faults, it has no excuse to fail.
    must_succeed: bool,
    stages: Vec<Stage>,
    /// Counts the trackers that it has had, and says whether the present one knows it.
    trackers: u32,
    is_submitted: bool,

    /// Launched, and neither ended nor killed, with their workers.
    running: BTreeMap<AttemptId, usize>,
    succeeded: BTreeMap<AttemptId, Rc<Output>>,
    committed: BTreeMap<TaskId, Rc<Output>>,
    /// Committed attempts whose outputs the tracker has been told are gone.
    lost: BTreeSet<AttemptId>,
}

struct Stage {
    reads: Vec<u32>,
    blocks: Vec<Option<BlockId>>,
    varies: bool,
    stays_on_worker: bool,
    is_added: bool,
    is_done: bool,
}

impl Jobs {
    pub fn new(workers: usize) -> Jobs {
        let (draining, offered, busy, open) = Default::default();
        Jobs {
            tracker: JobTracker::default(),
            connections: vec![None; workers],
            draining,
            offered,
            busy,
            open,
            submitted: 0,
            alarm: None,
        }
    }

    pub fn is_open(&self, job: JobId) -> bool {
        self.open.contains_key(&job)
    }
}

impl Job {
    fn new(spec: JobSpec, must_succeed: bool, stages: Vec<Stage>, trackers: u32) -> Job {
        let (running, succeeded, committed, lost) = Default::default();
        Job { spec, must_succeed, stages, trackers, is_submitted: false, running, succeeded, committed, lost }
    }

    /// `None` unless every task of the stage is committed.
    fn outputs(&self, job: JobId, stage: u32) -> Option<Vec<Rc<Output>>> {
        let tasks = 0..self.stages[stage as usize].blocks.len() as u32;
        tasks.map(|index| self.committed.get(&TaskId { job, run: RunId(stage), index }).cloned()).collect()
    }
}

impl World {
    pub fn start_jobs(&mut self) {
        self.configure();
        (0..self.machines.len()).for_each(|index| self.connect(index));
        self.repeat_in_storm(9000, World::submit);
        self.repeat_in_storm(60_000, World::configure);
        self.at(CALM, World::submit);
    }

    pub fn jobs_are_over(&self) -> bool {
        self.jobs.open.is_empty()
            && self.machines.iter().all(|machine| machine.tracker.is_idle())
            && self.jobs.tracker.workers().iter().all(|worker| worker.running == 0)
    }

    fn configure(&mut self) {
        let scheduler = [
            "policy = 'fifo'",
            "policy = 'fair'\npools.a = { weight = 2, min_maps = 2, preempt_after_seconds = 1 }\npools.b = { max_jobs = 1 }",
            "policy = 'capacity'\nqueues.a = { fraction = 0.7 }\nqueues.b = { fraction = 0.3, ceiling = 0.5 }",
        ][self.random.random_range(0..3)];
        self.tell("configure", scheduler);
        let settings = Settings { hung_task_seconds: 20.0, blacklist_failures: 2, ..Settings::default() };
        self.step(Event::Configured(Box::new((settings, toml::from_str(scheduler).unwrap()))));
    }

    fn submit(&mut self) {
        let mut stages: Vec<Stage> = Vec::new();
        let count = self.random.random_range(1..6);
        for number in 0..count {
            let chance = if number + 1 == count { 1.0 } else { 0.6 };
            let reads: Vec<u32> = (0..number).filter(|_| self.random.random_bool(chance)).collect();
            let blocks =
                (0..self.random.random_range(0..9)).map(|_| self.any_block().filter(|_| reads.is_empty())).collect();
            let (varies, stays_on_worker) = (self.random.random_bool(0.4), self.random.random_bool(0.85));
            stages.push(Stage { reads, blocks, varies, stays_on_worker, is_added: false, is_done: false });
        }
        let spec = JobSpec {
            user: ["first", "second"][self.random.random_range(0..2)].into(),
            pool: Some(["a", "b"][self.random.random_range(0..2)].into()),
            priority: Priority::ALL[self.random.random_range(0..5)],
            max_maps: self.random.random_bool(0.2).then_some(2),
        };
        self.jobs.submitted += 1;
        let (job, must_succeed) = (JobId(self.jobs.submitted), self.now >= CALM);
        self.tell(
            "submit",
            (job, &spec, Vec::from_iter(stages.iter().map(|stage| (stage.blocks.len(), &stage.reads)))),
        );
        self.jobs.open.insert(job, Job::new(spec, must_succeed, stages, 0));
        self.pin_for(job);
        self.hand_in(job, 0);
        if self.is_unlucky(0.1) {
            self.within(5000, move |world| world.close(job, "job cancelled"));
        }
    }

    fn hand_in(&mut self, id: JobId, trackers: u32) {
        let Some(job) = self.jobs.open.get_mut(&id).filter(|job| job.trackers == trackers) else { return };
        job.is_submitted = true;
        let spec = job.spec.clone();
        self.step(Event::JobSubmitted { job: id, spec });
        self.advance(id);
    }

    /// Another master leads, and knows only each job's plan. Until they notice, workers obey the old one.
    pub fn change_job_tracker(&mut self) {
        self.tell("new job tracker", ());
        let (open, submitted) = (std::mem::take(&mut self.jobs.open), self.jobs.submitted);
        self.jobs = Jobs { submitted, ..Jobs::new(self.machines.len()) };
        self.configure();
        for (id, Job { spec, must_succeed, mut stages, trackers, .. }) in open {
            stages.iter_mut().for_each(|stage| (stage.is_added, stage.is_done) = (false, false));
            self.jobs.open.insert(id, Job::new(spec, must_succeed, stages, trackers + 1));
            self.within(3000, move |world| world.hand_in(id, trackers + 1));
        }
        for index in 0..self.machines.len() {
            self.within(2000, move |world| {
                if world.machines[index].is_up {
                    world.connect(index);
                }
            });
        }
    }

    /// Returns those that are of use.
    pub fn note_offers(&mut self, index: usize, mut holds: Vec<Work>) -> Vec<Work> {
        holds.retain(|work| self.jobs.is_open(work.job));
        self.jobs.offered.extend(holds.iter().map(|work| (*work, index)));
        holds
    }

    /// Adds the stages whose inputs are done.
    fn advance(&mut self, id: JobId) {
        while let Some(Job { stages, is_submitted: true, .. }) = self.jobs.open.get_mut(&id) {
            let is_ready =
                |stage: &Stage| !stage.is_added && stage.reads.iter().all(|read| stages[*read as usize].is_done);
            let Some(number) = stages.iter().position(is_ready) else { return };
            let stage = &mut stages[number];
            stage.is_added = true;
            let kind = if stage.reads.is_empty() { Kind::Map } else { Kind::Reduce };
            let (reads, blocks) = (stage.reads.iter().copied().map(RunId).collect(), stage.blocks.clone());
            let task = |(index, block): (u64, Option<_>)| TaskSpec {
                digest: Some((number as u64) << 32 | index),
                near: block.map(|id| self.near(id)).unwrap_or_default(),
                bytes: 64 << 20,
            };
            let spec = StageSpec { kind, reads, tasks: (0..).zip(blocks).map(task).collect() };
            self.step(Event::StageAdded { job: id, run: RunId(number as u32), spec });
        }
    }

    /// The owner fetches the last stage's outputs, until it has them all.
    fn collect(&mut self, id: JobId) {
        let Some(job) = self.jobs.open.get(&id).filter(|job| job.stages.last().unwrap().is_done) else { return };
        if let Some(outputs) = job.outputs(id, job.stages.len() as u32 - 1) {
            let Some(lost) = outputs.iter().find(|output| !self.can_fetch(None, output)) else {
                let mut lineage = BTreeMap::new();
                outputs.iter().for_each(|output| merge(&mut lineage, output));
                return self.close(id, "job finished");
            };
            self.jobs.open.entry(id).and_modify(|job| _ = job.lost.insert(lost.attempt));
            self.step(Event::OutputLost { producer: lost.attempt, cause: "fetch" });
        }
        self.after(500, move |world| world.collect(id));
    }

    fn close(&mut self, id: JobId, how: &'static str) {
        if self.jobs.open.remove(&id).is_some() {
            self.tell(how, id);
            self.unpin_for(id);
            self.step(Event::JobClosed(id));
        }
    }

    pub fn drain_tracker(&mut self, index: usize, draining: bool) {
        if draining {
            self.jobs.draining.insert(index)
        } else {
            self.jobs.draining.remove(&index)
        };
        self.step(Event::WorkerDraining { worker: WorkerId(index as u32), draining });
    }

    pub fn forget_worker(&mut self, index: usize) {
        self.jobs.connections[index] = None;
        self.jobs.offered.retain(|_, holder| *holder != index);
        self.jobs.busy.retain(|_, worker| *worker != index);
        self.jobs.draining.remove(&index);
        for Job { running, committed, lost, .. } in self.jobs.open.values_mut() {
            running.retain(|_, worker| *worker != index);
            lost.extend(committed.values().filter(|output| output.on == Some(index)).map(|output| output.attempt));
        }
    }

    pub fn note_end(&mut self, attempt: AttemptId, outcome: &Result<Rc<Output>, Failure<Why>>) {
        self.jobs.busy.remove(&attempt);
        let Some(job) = self.jobs.open.get_mut(&attempt.task.job) else { return };
        match (job.running.remove(&attempt), outcome) {
            (None, _) => {}
            (_, Ok(output)) => _ = job.succeeded.insert(attempt, output.clone()),
            (_, Err(Failure::InputLost { producer, .. })) => {
                job.lost.insert(*producer);
                self.tell("input lost", (attempt, producer));
            }
            (_, Err(_)) => self.tell("attempt failed", attempt),
        }
    }

    pub fn step(&mut self, event: Event<Why>) {
        self.jobs.tracker.step(self.now, event).into_iter().for_each(|command| self.obey(command));
        let wake = self.jobs.tracker.wake_at().max(self.now);
        if self.jobs.alarm.is_none_or(|alarm| wake < alarm) {
            self.jobs.alarm = Some(wake);
            self.at(wake, move |world| {
                if world.jobs.alarm.take_if(|alarm| *alarm == wake).is_some() {
                    world.step(Event::Tick);
                }
            });
        }
    }

    fn obey(&mut self, command: Command<Why>) {
        let what = match &command {
            Command::Launch { reason: Reason::Backup, .. } => "backup",
            Command::Kill { reason: KillReason::Hung, .. } => "hung",
            Command::Kill { reason: KillReason::Preempted, .. } => "preempted",
            Command::Redo { .. } => "redo",
            Command::Dismiss(_) => "dismissed",
            Command::JobFailed { .. } => "job failed",
            _ => "command",
        };
        self.tell(what, &command);
        match command {
            Command::Launch { attempt, worker, reason, work, .. } => {
                self.launch(attempt, worker.0 as usize, reason, work.unwrap())
            }
            Command::Kill { attempt, worker, .. } => {
                self.jobs.open.entry(attempt.task.job).and_modify(|job| _ = job.running.remove(&attempt));
                let index = worker.0 as usize;
                let epoch = self.jobs.connections[index].expect("a kill for a lost worker");
                self.order(index, epoch, move |world| world.kill_attempt(index, attempt));
            }
            Command::Commit { attempt, differs, .. } => self.commit(attempt, differs),
            Command::StageDone { job: id, run } => {
                let job = self.jobs.open.get_mut(&id).unwrap();
                assert!(job.outputs(id, run.0).is_some(), "a stage is done before its tasks are");
                assert!(!std::mem::replace(&mut job.stages[run.0 as usize].is_done, true), "a stage is done twice");
                let next = if run.0 as usize + 1 == job.stages.len() { World::collect } else { World::advance };
                self.within(300, move |world| next(world, id));
            }
            Command::Redo { job, run } => {
                self.jobs.open.get_mut(&job).unwrap().committed.retain(|task, _| task.run != run)
            }
            Command::JobFailed { job, .. } => {
                assert!(!self.jobs.open.remove(&job).unwrap().must_succeed, "a job failed without a fault");
                self.unpin_for(job);
            }
            Command::Dismiss(worker) => {
                let index = worker.0 as usize;
                let epoch = self.jobs.connections[index].expect("a lost worker is dismissed");
                self.forget_worker(index);
                self.order(index, epoch, move |world| world.connect(index));
            }
        }
    }

    fn launch(&mut self, attempt: AttemptId, index: usize, reason: Reason, work: Work) {
        let epoch = self.jobs.connections[index].expect("a launch on a lost worker");
        let (id, job) = (attempt.task.job, self.jobs.open.get_mut(&attempt.task.job).unwrap());
        assert!(job.running.insert(attempt, index).is_none(), "an attempt is launched twice");
        self.jobs.busy.insert(attempt, index);
        if reason == Reason::Adoption {
            assert_eq!(self.jobs.offered.remove(&work), Some(index), "an adoption of work that was not offered");
        } else {
            assert!(attempt.number > 1 || !self.jobs.offered.contains_key(&work), "work on offer is done again");
            assert!(!self.jobs.draining.contains(&index), "a launch on a draining worker");
            let busy = self.jobs.busy.values().filter(|worker| **worker == index).count();
            assert!(busy <= self.machines[index].tracker.slots, "worker {index} has more attempts than slots");
            let is_map = |attempt: &&AttemptId| job.stages[attempt.task.run.0 as usize].reads.is_empty();
            let maps = job.running.keys().filter(is_map).count();
            assert!(!is_map(&&attempt) || maps <= job.spec.max_maps.unwrap_or(usize::MAX), "more maps than max_maps");
        }
        let stage = &job.stages[attempt.task.run.0 as usize];
        let inputs = stage.reads.iter().flat_map(|read| job.outputs(id, *read).expect("a launch before its inputs"));
        let order = Order {
            work,
            inputs: inputs.collect(),
            block: stage.blocks[attempt.task.index as usize],
            milliseconds: self.random.random_range(100..1500),
            varies: stage.varies,
            stays_on_worker: stage.stays_on_worker,
        };
        self.order(index, epoch, move |world| world.start_attempt(index, attempt, order));
    }

    fn commit(&mut self, attempt: AttemptId, differs: bool) {
        let job = self.jobs.open.get_mut(&attempt.task.job).unwrap();
        let output =
            job.succeeded.remove(&attempt).expect("a commit of an attempt that was killed or has not succeeded");
        let old = job.committed.insert(attempt.task, output.clone());
        assert!(old.as_ref().is_none_or(|old| job.lost.contains(&old.attempt)), "a task has two committed attempts");
        assert_eq!(differs, old.is_some_and(|old| old.fingerprint != output.fingerprint));
        for (task, version) in &output.lineage {
            let current = job.committed.get(task).map(|output| output.fingerprint);
            assert_eq!(current, Some(*version), "a commit made from a void output of {task:?}");
        }
    }
}
