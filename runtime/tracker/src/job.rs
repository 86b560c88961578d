//! The tasks of one job.

use std::collections::{BTreeMap, VecDeque};

use crate::{AttemptId, JobId, RunId, TaskId, WorkerId};

#[derive(Default)]
struct Task {
    attempts: u32,
    /// The worker of each attempt that failed.
    failed_on: Vec<WorkerId>,
}

struct Run {
    tasks: Vec<Task>,
    unfinished: usize,
}

#[derive(Default)]
pub(crate) struct Job {
    runs: BTreeMap<RunId, Run>,
    waiting: VecDeque<TaskId>,
    pub running: usize,
}

impl Job {
    pub fn add_stage(&mut self, job: JobId, run: RunId, count: u32) {
        let tasks = (0..count).map(|_| Task::default()).collect();
        self.runs.insert(run, Run { tasks, unfinished: count as usize });
        self.waiting.extend((0..count).map(|index| TaskId { job, run, index }));
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Starts the first waiting task that `suits` accepts, given the workers where it has failed.
    pub fn start(&mut self, suits: impl Fn(&[WorkerId]) -> bool) -> Option<AttemptId> {
        let failed_on = |id: &TaskId| &self.runs[&id.run].tasks[id.index as usize].failed_on;
        let position = self.waiting.iter().position(|id| suits(failed_on(id)))?;
        let id = self.waiting.remove(position)?;
        self.running += 1;
        let task = self.task(id);
        task.attempts += 1;
        Some(AttemptId { task: id, number: task.attempts })
    }

    /// Returns whether that was the last task of its stage.
    pub fn finish(&mut self, id: TaskId) -> bool {
        self.running -= 1;
        let run = self.runs.get_mut(&id.run).expect("a running task has a stage");
        run.unfinished -= 1;
        run.unfinished == 0 && self.runs.remove(&id.run).is_some()
    }

    /// Puts a task back at the head of the queue, and returns how often it has failed.
    pub fn retry(&mut self, id: TaskId, failed_on: Option<WorkerId>) -> usize {
        self.running -= 1;
        self.waiting.push_front(id);
        let task = self.task(id);
        task.failed_on.extend(failed_on);
        task.failed_on.len()
    }

    fn task(&mut self, id: TaskId) -> &mut Task {
        let run = self.runs.get_mut(&id.run).expect("an unfinished task has a stage");
        &mut run.tasks[id.index as usize]
    }
}
