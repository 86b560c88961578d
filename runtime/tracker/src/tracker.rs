//! The state machine: events in, commands out.

use std::collections::{BTreeMap, BTreeSet};

use crate::job::Job;
use crate::{AttemptId, Command, Event, Failure, JobId, WorkerId};

/// A task that has failed this often is not going to succeed.
const MAX_FAILURES: usize = 4;

#[derive(Default)]
pub struct JobTracker {
    free_slots: BTreeMap<WorkerId, usize>,
    /// Workers with a free slot, so that assigning does not look at the busy ones.
    idle: BTreeSet<WorkerId>,
    jobs: BTreeMap<JobId, Job>,
    /// Attempts that hold a slot, which those of an ended job do until they have stopped.
    running: BTreeMap<AttemptId, WorkerId>,
}

impl JobTracker {
    pub fn step<E>(&mut self, event: Event<E>) -> Vec<Command<E>> {
        let mut commands = Vec::new();
        match event {
            Event::WorkerJoined { worker, slots } => self.add_slots(worker, slots),
            Event::WorkerLost(worker) => self.lose(worker),
            Event::JobSubmitted(job) => {
                self.jobs.entry(job).or_default();
            }
            Event::StageAdded { job, run, tasks } => match self.jobs.get_mut(&job) {
                Some(_) if tasks == 0 => commands.push(Command::StageDone { job, run }),
                Some(state) => state.add_stage(job, run, tasks),
                None => {}
            },
            Event::JobClosed(job) => self.end_job(job, &mut commands),
            Event::AttemptEnded { attempt, outcome } => self.end_attempt(attempt, outcome, &mut commands),
        }
        self.assign(&mut commands);
        commands
    }

    fn add_slots(&mut self, worker: WorkerId, slots: usize) {
        *self.free_slots.entry(worker).or_default() += slots;
        if slots > 0 {
            self.idle.insert(worker);
        }
    }

    /// Its attempts wait again. That is not their fault, so it does not count against them.
    fn lose(&mut self, worker: WorkerId) {
        self.free_slots.remove(&worker);
        self.idle.remove(&worker);
        for (attempt, _) in self.running.extract_if(.., |_, on| *on == worker) {
            if let Some(job) = self.jobs.get_mut(&attempt.task.job) {
                job.retry(attempt.task, None);
            }
        }
    }

    fn end_job<E>(&mut self, job: JobId, commands: &mut Vec<Command<E>>) {
        if self.jobs.remove(&job).is_some_and(|state| state.running > 0) {
            let own = self.running.iter().filter(|(attempt, _)| attempt.task.job == job);
            commands.extend(own.map(|(&attempt, &worker)| Command::Kill { attempt, worker }));
        }
    }

    fn end_attempt<E>(&mut self, attempt: AttemptId, outcome: Result<(), Failure<E>>, commands: &mut Vec<Command<E>>) {
        // A report may be repeated, or come from a worker that was given up on.
        let Some(worker) = self.running.remove(&attempt) else { return };
        self.add_slots(worker, 1);
        let (task, job) = (attempt.task, attempt.task.job);
        let Some(state) = self.jobs.get_mut(&job) else { return };
        let cause = match outcome {
            Ok(()) => {
                commands.push(Command::Commit(attempt));
                if state.finish(task) {
                    commands.push(Command::StageDone { job, run: task.run });
                }
                return;
            }
            Err(Failure::Machine(cause)) => match state.retry(task, Some(worker)) {
                ..MAX_FAILURES => return,
                _ => cause,
            },
            Err(Failure::Query(cause)) => cause,
        };
        self.end_job(job, commands);
        commands.push(Command::JobFailed { job, cause });
    }

    /// Gives each free slot to the job that holds the fewest, the oldest among equals.
    fn assign<E>(&mut self, commands: &mut Vec<Command<E>>) {
        let mut next = self.idle.first().copied();
        while let Some(worker) = next {
            let mut wanting: Vec<_> = self.jobs.values_mut().filter(|job| job.has_waiting()).collect();
            if wanting.is_empty() {
                return;
            }
            wanting.sort_by_key(|job| job.running);
            let suits = |failed_on: &[WorkerId]| {
                !failed_on.contains(&worker) || self.free_slots.keys().all(|other| failed_on.contains(other))
            };
            let Some(attempt) = wanting.into_iter().find_map(|job| job.start(suits)) else {
                next = self.idle.range(worker..).nth(1).copied();
                continue;
            };
            self.running.insert(attempt, worker);
            commands.push(Command::Launch { attempt, worker });
            let free = self.free_slots.get_mut(&worker).expect("an idle worker has slots");
            *free -= 1;
            if *free == 0 {
                self.idle.remove(&worker);
                next = self.idle.range(worker..).next().copied();
            }
        }
    }
}
