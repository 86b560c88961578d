//! The runs of one job, and what follows when an attempt ends or an output is lost.
//!
//! A lost output is made again only when a task that reads it is waiting. If it then comes out
//! different, all that was made from the old one is void and runs again, so no result ever mixes
//! two versions of a task's output.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::run::{Attempt, Run, TaskState};
use crate::schedulers::Demand;
use crate::workers::Workers;
use crate::{
    AttemptId, Command, JobId, JobSpec, KillReason, Kind, Progress, RunId, StageSpec, Success, TaskId, Tick, WorkerId,
};

pub(crate) struct Job {
    pub id: JobId,
    pub spec: JobSpec,
    pub pool: Arc<str>,
    pub submitted: Tick,
    pub runs: BTreeMap<RunId, Run>,
    /// The runs with tasks waiting or running, and those with outputs lost.
    pub open: BTreeSet<RunId>,
    damaged: BTreeSet<RunId>,
    /// Attempts, by kind.
    running: [usize; 2],
    has_started: bool,
    /// The tasks whose outputs each worker has been given to keep.
    kept: HashMap<WorkerId, Vec<TaskId>>,
    pub failures: BTreeMap<WorkerId, u32>,
    pub blacklist: Vec<WorkerId>,
    /// Those of the blacklist on which no task has failed that then succeeded elsewhere.
    pub suspects: Vec<WorkerId>,
}

impl Job {
    pub fn new(id: JobId, spec: JobSpec, pool: Arc<str>, submitted: Tick) -> Self {
        Self {
            id,
            spec,
            pool,
            submitted,
            runs: BTreeMap::new(),
            open: BTreeSet::new(),
            damaged: BTreeSet::new(),
            running: [0; 2],
            has_started: false,
            kept: HashMap::new(),
            failures: BTreeMap::new(),
            blacklist: Vec::new(),
            suspects: Vec::new(),
        }
    }

    pub fn run(&mut self, id: RunId) -> &mut Run {
        self.runs.get_mut(&id).expect("a job keeps its runs")
    }

    pub fn add_stage(&mut self, id: RunId, spec: StageSpec, workers: &Workers) {
        let run = Run::new(spec, workers);
        run.reads.iter().for_each(|&read| self.run(read).readers.push(id));
        self.open.extend(run.is_open().then_some(id));
        self.runs.insert(id, run);
    }

    /// Whether all that a run reads is there.
    pub fn has_inputs(&self, run: &Run) -> bool {
        !self.open.iter().chain(&self.damaged).any(|other| run.reads.binary_search(other).is_ok())
    }

    pub fn demand(&self) -> Demand<'_> {
        let mut waiting = [0; 2];
        for run in self.open.iter().map(|id| &self.runs[id]).filter(|run| run.waiting > 0 && self.has_inputs(run)) {
            waiting[run.kind as usize] += run.waiting;
        }
        waiting[Kind::Map as usize] = waiting[Kind::Map as usize].min(self.room_for(Kind::Map));
        let JobSpec { user, priority, .. } = &self.spec;
        Demand {
            job: self.id,
            user,
            pool: &self.pool,
            priority: *priority,
            has_started: self.has_started,
            running: self.running,
            waiting,
        }
    }

    /// How many more attempts of a kind its own cap allows.
    pub fn room_for(&self, kind: Kind) -> usize {
        let cap = self.spec.max_maps.filter(|_| kind == Kind::Map);
        cap.map_or(usize::MAX, |cap| cap.saturating_sub(self.running[kind as usize]))
    }

    /// Returns the attempts that the task had running.
    fn set_state(&mut self, task: TaskId, state: TaskState) -> Vec<Attempt> {
        let added = if let TaskState::Running(attempts) = &state { attempts.len() } else { 0 };
        let run = self.run(task.run);
        let removed =
            if let TaskState::Running(attempts) = run.set_state(task.index, state) { attempts } else { Vec::new() };
        let (kind, marks) = (run.kind, [run.is_open(), !run.lost.is_empty()]);
        for (set, is_in) in [&mut self.open, &mut self.damaged].into_iter().zip(marks) {
            if is_in {
                set.insert(task.run)
            } else {
                set.remove(&task.run)
            };
        }
        self.running[kind as usize] = self.running[kind as usize] + added - removed.len();
        removed
    }

    pub fn start(&mut self, id: TaskId, worker: WorkerId, is_adopted: bool, now: Tick) -> AttemptId {
        self.has_started = true;
        let mut attempts = self.set_state(id, TaskState::Lost);
        let task = &mut self.run(id.run).tasks[id.index as usize];
        task.attempts += 1;
        let number = task.attempts;
        attempts.push(Attempt { number, worker, started: now, is_adopted, progress: Progress::default(), moved: now });
        self.set_state(id, TaskState::Running(attempts));
        AttemptId { task: id, number }
    }

    pub fn attempt(&mut self, id: AttemptId) -> Option<&mut Attempt> {
        let task = self.runs.get_mut(&id.task.run)?.tasks.get_mut(id.task.index as usize)?;
        task.attempts_mut().iter_mut().find(|attempt| attempt.number == id.number)
    }

    /// Takes an attempt off its task, which waits again if that was its last. Returns whether it
    /// still counted: one that was killed does not.
    pub fn withdraw(&mut self, id: AttemptId) -> bool {
        if self.attempt(id).is_none() {
            return false;
        }
        let mut attempts = self.set_state(id.task, TaskState::Lost);
        attempts.retain(|attempt| attempt.number != id.number);
        self.set_state(id.task, if attempts.is_empty() { TaskState::Waiting } else { TaskState::Running(attempts) });
        true
    }

    /// Commits a running attempt. Returns the workers of older attempts that it has beaten.
    pub fn commit<E>(
        &mut self,
        id: AttemptId,
        success: Success,
        now: Tick,
        commands: &mut Vec<Command<E>>,
    ) -> Vec<WorkerId> {
        let Some(&mut Attempt { worker, started, is_adopted, .. }) = self.attempt(id) else { return Vec::new() };
        let on = success.is_on_worker.then_some(worker);
        let mut others = self.set_state(id.task, TaskState::Done { number: id.number, on });
        others.retain(|attempt| attempt.number != id.number);
        if let Some(worker) = on {
            self.kept.entry(worker).or_default().push(id.task);
        }
        let inputs = self.inputs_digest(id.task.run);
        let run = self.run(id.task.run);
        let task = &mut run.tasks[id.task.index as usize];
        if !is_adopted {
            run.pace = (run.pace.0 + (now - started), run.pace.1 + task.spec.bytes.max(1));
        }
        let differs = task.fingerprint.replace(success.fingerprint).is_some_and(|old| old != success.fingerprint);
        let is_news = !run.is_open() && !std::mem::replace(&mut run.announced, true);
        commands.push(Command::Commit { attempt: id, differs, inputs });
        commands.extend(kills(id.task, &others, KillReason::Beaten));
        if differs {
            self.redo_readers(id.task.run, commands);
        }
        commands.extend(is_news.then_some(Command::StageDone { job: self.id, run: id.task.run }));
        others.into_iter().filter(|other| other.number < id.number).map(|other| other.worker).collect()
    }

    fn redo_readers<E>(&mut self, changed: RunId, commands: &mut Vec<Command<E>>) {
        let mut readers: BTreeSet<RunId> = self.runs[&changed].readers.iter().copied().collect();
        while let Some(run) = readers.pop_first() {
            readers.extend(&self.runs[&run].readers);
            let Run { tasks, inputs_digest, searched, .. } = self.run(run);
            (*inputs_digest, *searched) = (None, 0);
            if tasks.iter().all(|task| matches!(task.state, TaskState::Waiting) && task.fingerprint.is_none()) {
                continue;
            }
            tasks.iter_mut().for_each(|task| task.fingerprint = None);
            for index in (0..tasks.len() as u32).rev() {
                let task = TaskId { job: self.id, run, index };
                commands.extend(kills(task, &self.set_state(task, TaskState::Waiting), KillReason::InputChanged));
            }
            commands.push(Command::Redo { job: self.id, run });
        }
    }

    /// Returns where the output was, if it is this attempt's and was not known to be lost.
    pub fn lose_output(&mut self, id: AttemptId) -> Option<WorkerId> {
        let run = self.runs.get(&id.task.run)?;
        let TaskState::Done { number, on: Some(worker) } = run.tasks.get(id.task.index as usize)?.state else {
            return None;
        };
        let next = if run.announced { TaskState::Lost } else { TaskState::Waiting };
        (number == id.number).then(|| self.set_state(id.task, next)).map(|_| worker)
    }

    pub fn lose_worker(&mut self, worker: WorkerId) {
        for task in self.kept.remove(&worker).unwrap_or_default() {
            if let TaskState::Done { number, on } = self.runs[&task.run].tasks[task.index as usize].state
                && on == Some(worker)
            {
                self.lose_output(AttemptId { task, number });
            }
        }
    }

    /// Has a task's output made again, if it is lost.
    pub fn want(&mut self, task: TaskId) {
        if self.runs.get(&task.run).is_some_and(|run| run.lost.contains(&task.index)) {
            self.set_state(task, TaskState::Waiting);
        }
    }

    /// Has the lost outputs made again that waiting tasks read, and those that these read in turn.
    pub fn revive_needed(&mut self) {
        let mut next = self.damaged.last().copied();
        while let Some(run) = next {
            if self.runs[&run].readers.iter().any(|reader| self.runs[reader].waiting > 0) {
                let (job, lost) = (self.id, self.runs[&run].lost.clone());
                lost.into_iter().rev().for_each(|index| self.want(TaskId { job, run, index }));
            }
            next = self.damaged.range(..run).next_back().copied();
        }
    }

    pub fn attempts(&self) -> impl Iterator<Item = (AttemptId, &Run, &Attempt)> {
        self.open.iter().map(|id| (*id, &self.runs[id])).flat_map(move |(id, run)| {
            run.running.iter().flat_map(move |&index| {
                let attempts = if let TaskState::Running(attempts) = &run.tasks[index as usize].state {
                    &attempts[..]
                } else {
                    &[]
                };
                let task = TaskId { job: self.id, run: id, index };
                attempts.iter().map(move |attempt| (AttemptId { task, number: attempt.number }, run, attempt))
            })
        })
    }
}

fn kills<E>(task: TaskId, attempts: &[Attempt], reason: KillReason) -> impl Iterator<Item = Command<E>> {
    attempts.iter().map(move |each| Command::Kill {
        attempt: AttemptId { task, number: each.number },
        worker: each.worker,
        reason,
    })
}
