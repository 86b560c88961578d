//! What only the passing of time brings: silent workers, hung attempts, preemption and backups.

use std::time::Duration;

use crate::run::{Attempt, Run, TaskState};
use crate::settings::seconds;
use crate::{AttemptId, Cause, Command, JobTracker, KillReason, Kind, Reason, WorkerId};

/// A sweep looks at every worker and running attempt, so it is not done on each event.
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

impl JobTracker {
    pub(crate) fn sweep<E>(&mut self, commands: &mut Vec<Command<E>>) {
        self.next_sweep = self.now + if self.jobs.is_empty() { IDLE_INTERVAL } else { BUSY_INTERVAL };
        self.dismiss_silent_workers(commands);
        self.workers.forgive(self.now);
        self.fail_deserted_jobs(commands);
        self.kill_hung_attempts(commands);
        self.preempt(commands);
    }

    fn dismiss_silent_workers<E>(&mut self, commands: &mut Vec<Command<E>>) {
        let timeout = seconds(self.settings.worker_timeout_seconds);
        let silent =
            self.workers.iter().filter(|(_, worker)| worker.heard.is_some_and(|heard| heard + timeout <= self.now));
        for id in silent.map(|(id, _)| id).collect::<Vec<_>>() {
            self.lose(id);
            commands.push(Command::Dismiss(id));
        }
    }

    fn fail_deserted_jobs<E>(&mut self, commands: &mut Vec<Command<E>>) {
        let wait = seconds(self.settings.no_worker_seconds);
        let is_stuck = |job: &&crate::job::Job| job.open.iter().any(|run| job.runs[run].waiting > 0);
        let deserted = self
            .jobs
            .values()
            .filter(|job| self.workers.taking == 0 && job.submitted.max(self.had_workers) + wait <= self.now);
        for job in deserted.filter(is_stuck).map(|job| job.id).collect::<Vec<_>>() {
            self.end_job(job, Some(Cause::NoWorker(wait)), commands);
        }
    }

    fn attempts(&self) -> impl Iterator<Item = (AttemptId, &Run, &Attempt)> {
        self.jobs.values().flat_map(|job| job.attempts())
    }

    fn kill<E>(&mut self, attempt: AttemptId, worker: WorkerId, reason: KillReason, commands: &mut Vec<Command<E>>) {
        if self.jobs.get_mut(&attempt.task.job).is_some_and(|job| job.withdraw(attempt)) {
            commands.push(Command::Kill { attempt, worker, reason });
        }
    }

    fn kill_hung_attempts<E>(&mut self, commands: &mut Vec<Command<E>>) {
        let limit = seconds(self.settings.hung_task_seconds);
        if self.now < self.stillest + limit {
            return;
        }
        let reports = |worker| self.workers.get(worker).is_some_and(|worker| worker.heard.is_some());
        let hung = self.attempts().filter(|(.., attempt)| attempt.moved + limit <= self.now && reports(attempt.worker));
        for (id, worker) in hung.map(|(id, _, attempt)| (id, attempt.worker)).collect::<Vec<_>>() {
            self.kill(id, worker, KillReason::Hung, commands);
            self.count_failure(id.task, worker, Cause::Hung(limit), commands);
        }
        self.stillest = self.attempts().map(|(.., attempt)| attempt.moved).fold(self.now, Ord::min);
    }

    /// Takes the newest attempts, which have the least work to lose.
    fn preempt<E>(&mut self, commands: &mut Vec<Command<E>>) {
        let demands: Vec<_> = self.jobs.values().map(|job| job.demand()).collect();
        let Some(mut order) = self.scheduler.preempt(self.now, &demands, self.workers.slots) else { return };
        let mut newest: Vec<_> =
            self.attempts().map(|(id, _, attempt)| (attempt.started, id, attempt.worker)).collect();
        newest.sort_unstable();
        for (_, id, worker) in newest.into_iter().rev() {
            let spare = order.spare.get_mut(&self.jobs[&id.task.job].pool);
            if let Some(spare) = spare.filter(|spare| **spare > 0 && order.slots > 0) {
                (*spare, order.slots) = (*spare - 1, order.slots - 1);
                self.kill(id, worker, KillReason::Preempted, commands);
            }
        }
    }

    fn is_slow(&self, worker: WorkerId) -> bool {
        self.workers.get(worker).is_some_and(|worker| worker.slow_until.is_some())
    }

    /// The seconds that a task's only attempt has left, if a new one would finish before it.
    fn lateness(&self, id: AttemptId, run: &Run, attempt: &Attempt) -> Option<f64> {
        let task = &run.tasks[id.task.index as usize];
        if run.waiting > 0 || !matches!(&task.state, TaskState::Running(attempts) if attempts.len() == 1) {
            return None;
        }
        let elapsed = (self.now - attempt.started).as_secs_f64();
        let usual =
            (run.pace.1 > 0).then(|| run.pace.0.as_secs_f64() * task.spec.bytes.max(1) as f64 / run.pace.1 as f64);
        let done = f64::from(attempt.progress.done);
        let by_progress =
            if done > 0.0 { (attempt.moved - attempt.started).as_secs_f64() / done - elapsed } else { 0.0 };
        // What is overdue is taken to need as long again, whatever its progress says.
        let left = by_progress.max(elapsed - usual.unwrap_or(0.0));
        let is_late = elapsed >= self.settings.backup_after_seconds && usual.is_some_and(|usual| left > usual);
        (is_late || self.is_slow(attempt.worker)).then_some(left)
    }

    /// Gives slots that no waiting task took to the attempts with the most time left.
    pub(crate) fn back_up_stragglers<E>(&mut self, commands: &mut Vec<Command<E>>) {
        if !self.workers.has_idle() || self.workers.taking < 2 {
            return;
        }
        let late = self.attempts().filter_map(|(id, run, attempt)| {
            Some((self.lateness(id, run, attempt)?, id.task, attempt.worker, run.kind))
        });
        let mut late: Vec<_> = late.collect();
        late.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, id, first, kind) in late {
            let job = &self.jobs[&id.job];
            let (run, workers) = (&job.runs[&id.run], &self.workers);
            let task = &run.tasks[id.index as usize];
            let suits = |&worker: &WorkerId| {
                worker != first && !self.is_slow(worker) && task.suits(worker, &job.blacklist, workers)
            };
            let near = task.spec.near.iter().copied().filter(|&worker| workers.rank(worker).is_some());
            let worker = near.chain(workers.idle().take_while(|&worker| !self.is_slow(worker))).find(suits);
            if let Some(worker) =
                worker.filter(|_| job.has_inputs(run) && job.room_for(kind) > 0 && self.may_grow(id.job, kind))
            {
                self.launch(id, worker, task.locality(worker, workers), Reason::Backup, commands);
            }
        }
    }

    /// Whether the scheduler would let a job have one more slot.
    fn may_grow(&self, job: crate::JobId, kind: Kind) -> bool {
        let mut demands = self.demands();
        demands.iter_mut().filter(|demand| demand.job == job).for_each(|demand| demand.waiting[kind as usize] += 1);
        self.scheduler.order(&demands, self.workers.slots).contains(&(job, kind))
    }
}
