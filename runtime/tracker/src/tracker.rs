//! The state machine: events in, commands out.

use std::collections::BTreeMap;

use crate::adoption::Offers;
use crate::job::Job;
use crate::run::Choice;
use crate::schedulers::{Demand, Scheduler};
use crate::settings::seconds;
use crate::workers::Workers;
use crate::{
    AttemptId, Cause, Command, Event, Failure, JobId, KillReason, Kind, Locality, PoolUse, Reason, SchedulerConfig,
    Settings, Success, TaskId, Tick, WorkerId, WorkerUse,
};

pub struct JobTracker {
    pub(crate) settings: Settings,
    pub(crate) scheduler: Box<dyn Scheduler>,
    /// For the pools that are not open to all.
    pub(crate) pool_users: BTreeMap<String, Vec<String>>,
    pub(crate) workers: Workers,
    pub(crate) offers: Offers,
    pub(crate) jobs: BTreeMap<JobId, Job>,
    pub(crate) now: Tick,
    pub(crate) next_sweep: Tick,
    /// Every attempt has moved since, which spares most sweeps the search for hung ones.
    pub(crate) stillest: Tick,
    /// The last time at which some worker was seen to take tasks.
    pub(crate) had_workers: Tick,
    /// When the first wait for a near slot ends.
    wait_ends: Option<Tick>,
}

impl Default for JobTracker {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            scheduler: SchedulerConfig::default().scheduler(),
            pool_users: BTreeMap::new(),
            workers: Workers::default(),
            offers: Offers::default(),
            jobs: BTreeMap::new(),
            now: Tick::ZERO,
            next_sweep: Tick::ZERO,
            stillest: Tick::ZERO,
            had_workers: Tick::ZERO,
            wait_ends: None,
        }
    }
}

impl JobTracker {
    pub fn step<E>(&mut self, now: Tick, event: Event<E>) -> Vec<Command<E>> {
        let (mut commands, is_tick) = (Vec::new(), matches!(event, Event::Tick));
        self.now = now;
        if self.workers.taking > 0 {
            self.had_workers = now;
        }
        self.apply(event, &mut commands);
        let sweeps = is_tick && now >= self.next_sweep;
        if sweeps {
            self.sweep(&mut commands);
        }
        self.jobs.values_mut().for_each(Job::revive_needed);
        self.adopt(&mut commands);
        self.assign(&mut commands);
        if sweeps {
            self.back_up_stragglers(&mut commands);
        }
        commands
    }

    /// When the next [`Event::Tick`] is due.
    pub fn wake_at(&self) -> Tick {
        self.wait_ends.map_or(self.next_sweep, |ends| ends.min(self.next_sweep))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn workers(&self) -> Vec<WorkerUse> {
        self.workers.uses()
    }

    pub fn pools(&self) -> Vec<PoolUse> {
        self.scheduler.pools(&self.demands(), self.workers.slots)
    }

    /// The pool or queue that a running job is in.
    pub fn pool_of(&self, job: JobId) -> Option<&str> {
        self.jobs.get(&job).map(|job| &*job.pool)
    }

    pub(crate) fn demands(&self) -> Vec<Demand<'_>> {
        self.jobs.values().map(Job::demand).collect()
    }

    fn apply<E>(&mut self, event: Event<E>, commands: &mut Vec<Command<E>>) {
        let now = self.now;
        match event {
            Event::WorkerJoined { worker, rack, slots, is_local, holds } => {
                self.lose(worker);
                self.offers.add(worker, holds);
                self.workers.join(worker, rack, slots, (!is_local).then_some(now));
            }
            Event::Heartbeat { worker, load, attempts } => {
                self.workers.change(worker, |worker| (worker.heard, worker.load) = (Some(now), load));
                for (id, progress) in attempts {
                    let attempt = self.jobs.get_mut(&id.task.job).and_then(|job| job.attempt(id));
                    if let Some(attempt) = attempt.filter(|attempt| attempt.progress != progress) {
                        (attempt.progress, attempt.moved) = (progress, now);
                    }
                }
            }
            Event::WorkerDraining { worker, draining } => {
                _ = self.workers.change(worker, |worker| worker.draining = draining);
            }
            Event::WorkerLost(worker) => self.lose(worker),
            Event::JobSubmitted { job, spec } => match self.scheduler.pool_for(&spec) {
                Ok(pool) => drop(self.jobs.entry(job).or_insert_with(|| Job::new(job, spec, pool, now))),
                Err(name) => commands.push(Command::JobFailed { job, cause: Cause::NoSuchQueue(name) }),
            },
            Event::StageAdded { job, run, spec } => {
                if let Some(state) = self.jobs.get_mut(&job) {
                    commands.extend(spec.tasks.is_empty().then_some(Command::StageDone { job, run }));
                    state.add_stage(run, spec, &self.workers);
                }
            }
            Event::PriorityChanged { job, priority } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.spec.priority = priority;
                }
            }
            Event::OutputLost { producer, cause } => {
                self.lose_output(producer, cause, commands);
                if let Some(job) = self.jobs.get_mut(&producer.task.job) {
                    job.want(producer.task);
                }
            }
            Event::JobClosed(job) => self.end_job(job, None, commands),
            Event::AttemptEnded { attempt, worker, outcome } => self.end_attempt(attempt, worker, outcome, commands),
            Event::Configured(both) => {
                self.pool_users.clone_from(&both.1.users);
                (self.settings, self.scheduler) = (both.0, both.1.scheduler());
            }
            Event::Tick => {}
        }
    }

    /// Its attempts wait again. That is not their fault, so it does not count against them.
    pub(crate) fn lose(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.remove(id) else { return };
        for attempt in worker.running {
            self.jobs.get_mut(&attempt.task.job).map(|job| job.withdraw(attempt));
        }
        self.jobs.values_mut().for_each(|job| job.lose_worker(id));
        self.offers.forget_worker(id);
    }

    pub(crate) fn end_job<E>(&mut self, id: JobId, cause: Option<Cause<E>>, commands: &mut Vec<Command<E>>) {
        self.offers.forget_job(id);
        let Some(job) = self.jobs.remove(&id) else { return };
        commands.extend(job.attempts().map(|(attempt, _, own)| Command::Kill {
            attempt,
            worker: own.worker,
            reason: KillReason::JobEnded,
        }));
        commands.extend(cause.map(|cause| Command::JobFailed { job: id, cause }));
    }

    fn end_attempt<E>(
        &mut self,
        attempt: AttemptId,
        worker: WorkerId,
        outcome: Result<Success, Failure<E>>,
        commands: &mut Vec<Command<E>>,
    ) {
        // A report may be repeated, or come from a worker that was given up on.
        let held =
            self.workers.change(worker, |worker| worker.running.extract_if(.., |other| *other == attempt).count());
        let Some(job) = self.jobs.get_mut(&attempt.task.job).filter(|_| held == Some(1)) else { return };
        match outcome {
            Ok(success) => {
                let until = self.now + seconds(self.settings.slow_worker_seconds);
                for beaten in job.commit(attempt, success, self.now, commands) {
                    self.workers.change(beaten, |worker| worker.slow_until = Some(until));
                }
                // A task that fails everywhere, as a program with a mistake does, says nothing of a worker.
                let failed_on = &job.runs[&attempt.task.run].tasks[attempt.task.index as usize].avoid;
                for at_fault in job.suspects.extract_if(.., |other| *other != worker && failed_on.contains(other)) {
                    self.workers.strike(at_fault, self.now, &self.settings);
                }
            }
            Err(_) if !job.withdraw(attempt) => {}
            Err(Failure::Query(cause)) => self.end_job(attempt.task.job, Some(Cause::Task(cause)), commands),
            Err(Failure::Machine(cause)) => self.count_failure(attempt.task, worker, Cause::Task(cause), commands),
            Err(Failure::InputLost { producer, cause }) => {
                // The fault may as well be the reader's link, so its worker shares the blame.
                if self.lose_output(producer, cause, commands) {
                    self.blame(attempt.task, worker);
                }
            }
        }
    }

    /// Returns whether that was news.
    fn lose_output<E>(&mut self, producer: AttemptId, cause: E, commands: &mut Vec<Command<E>>) -> bool {
        let holder = self.jobs.get_mut(&producer.task.job).and_then(|job| job.lose_output(producer));
        holder.map(|worker| self.count_failure(producer.task, worker, Cause::Task(cause), commands)).is_some()
    }

    pub(crate) fn count_failure<E>(
        &mut self,
        id: TaskId,
        worker: WorkerId,
        cause: Cause<E>,
        commands: &mut Vec<Command<E>>,
    ) {
        self.blame(id, worker);
        let Some(job) = self.jobs.get_mut(&id.job) else { return };
        let task = &mut job.run(id.run).tasks[id.index as usize];
        task.failures += 1;
        if task.failures >= self.settings.max_task_failures {
            self.end_job(id.job, Some(cause), commands);
        }
    }

    fn blame(&mut self, id: TaskId, worker: WorkerId) {
        let Some(job) = self.jobs.get_mut(&id.job) else { return };
        let avoid = &mut job.run(id.run).tasks[id.index as usize].avoid;
        avoid.extend((!avoid.contains(&worker)).then_some(worker));
        let failures = job.failures.entry(worker).or_default();
        *failures += 1;
        if *failures >= self.settings.blacklist_failures && !job.blacklist.contains(&worker) {
            job.blacklist.push(worker);
            job.suspects.push(worker);
        }
    }

    fn assign<E>(&mut self, commands: &mut Vec<Command<E>>) {
        for worker in std::mem::take(&mut self.workers.freed) {
            for Job { open, runs, .. } in self.jobs.values_mut() {
                open.iter().for_each(|id| runs.get_mut(id).into_iter().for_each(|run| run.note_freed(worker)));
            }
        }
        self.wait_ends = None;
        while self.workers.has_idle() {
            let offers = self.scheduler.order(&self.demands(), self.workers.slots);
            let Some((task, worker, locality)) = offers.into_iter().find_map(|(job, kind)| self.offer(job, kind))
            else {
                return;
            };
            self.launch(task, worker, locality, Reason::Turn, commands);
        }
    }

    fn offer(&mut self, id: JobId, kind: Kind) -> Option<(TaskId, WorkerId, Locality)> {
        let job = self.jobs.get_mut(&id)?;
        let is_ready = |run: &&_| {
            Some(&job.runs[*run]).is_some_and(|run| run.kind == kind && run.waiting > 0 && job.has_inputs(run))
        };
        for run in job.open.iter().filter(is_ready).copied().collect::<Vec<_>>() {
            match job.runs.get_mut(&run)?.choose(self.now, &self.workers, &job.blacklist, &self.settings) {
                Choice::Launch { index, worker, locality } => {
                    return Some((TaskId { job: id, run, index }, worker, locality));
                }
                Choice::WaitUntil(time) => self.wait_ends = Some(self.wait_ends.map_or(time, |other| other.min(time))),
                Choice::Nothing => {}
            }
        }
        None
    }

    pub(crate) fn launch<E>(
        &mut self,
        task: TaskId,
        worker: WorkerId,
        locality: Locality,
        reason: Reason,
        commands: &mut Vec<Command<E>>,
    ) {
        let job = self.jobs.get_mut(&task.job).expect("a chosen task has a job");
        let (attempt, work) = (job.start(task, worker, reason == Reason::Adoption, self.now), job.work(task));
        self.workers.change(worker, |worker| worker.running.push(attempt));
        commands.push(Command::Launch { attempt, worker, locality, reason, work });
    }
}
