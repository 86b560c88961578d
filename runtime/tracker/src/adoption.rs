//! Takes over what workers did for an earlier job tracker, finished or not.
//!
//! An attempt is known by its [`Work`]: a digest of its task and of every output that it read. Equal
//! work makes it as good as a new attempt, and anything else is ignored. So no fault and no change
//! of plan can make a job adopt the wrong rows: at worst a task runs again.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::job::Job;
use crate::run::TaskState;
use crate::{Command, JobId, JobTracker, Reason, RunId, TaskId, Work, WorkerId};

/// What workers have offered, and no task has taken yet.
#[derive(Default)]
pub(crate) struct Offers {
    by_job: BTreeMap<JobId, HashMap<u64, WorkerId>>,
    /// Counts the times that offers were added, so that a run is searched once for each.
    edition: u64,
}

impl Offers {
    pub fn add(&mut self, worker: WorkerId, holds: Vec<Work>) {
        self.edition += 1;
        holds.into_iter().for_each(|work| _ = self.by_job.entry(work.job).or_default().insert(work.digest, worker));
    }

    pub fn forget_worker(&mut self, worker: WorkerId) {
        self.by_job.values_mut().for_each(|offers| offers.retain(|_, holder| *holder != worker));
    }

    pub fn forget_job(&mut self, job: JobId) {
        self.by_job.remove(&job);
    }
}

/// The same in every process of one build.
fn digest(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

impl Job {
    /// Of the outputs that a run reads, which must all have been committed. Runs are numbered as
    /// they happen to start, so their order must not count.
    pub fn inputs_digest(&mut self, id: RunId) -> u64 {
        let run = &self.runs[&id];
        let inputs = run.reads.iter().flat_map(|read| &self.runs[read].tasks);
        let sum = || inputs.map(|task| digest((task.spec.digest, task.fingerprint))).fold(0, u64::wrapping_add);
        let known = run.inputs_digest.unwrap_or_else(sum);
        *self.run(id).inputs_digest.insert(known)
    }

    pub fn work(&mut self, task: TaskId) -> Option<Work> {
        let own = self.runs[&task.run].tasks[task.index as usize].spec.digest?;
        Some(Work { job: self.id, digest: digest((own, self.inputs_digest(task.run))) })
    }
}

impl JobTracker {
    /// Gives each waiting task whose work is on offer to the worker that has it, free slot or none.
    pub(crate) fn adopt<E>(&mut self, commands: &mut Vec<Command<E>>) {
        let mut adopted = Vec::new();
        for (id, offers) in &mut self.offers.by_job {
            let Some(job) = self.jobs.get_mut(id) else { continue };
            for run in job.open.clone() {
                if job.runs[&run].searched == self.offers.edition || !job.has_inputs(&job.runs[&run]) {
                    continue;
                }
                job.run(run).searched = self.offers.edition;
                for index in 0..job.runs[&run].tasks.len() as u32 {
                    let task = TaskId { job: *id, run, index };
                    if matches!(job.runs[&run].tasks[index as usize].state, TaskState::Waiting) {
                        let holder = job.work(task).and_then(|work| offers.remove(&work.digest));
                        adopted.extend(holder.map(|worker| (task, worker)));
                    }
                }
            }
        }
        for (id, worker) in adopted {
            let locality = self.jobs[&id.job].runs[&id.run].tasks[id.index as usize].locality(worker, &self.workers);
            self.launch(id, worker, locality, Reason::Adoption, commands);
        }
    }
}
