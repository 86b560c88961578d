//! Stories told to the tracker. An attempt is written `job.task.number`.

use crate::{AttemptId, Command, Event, Failure, JobId, JobTracker, RunId, TaskId, WorkerId};

fn event(line: &str) -> Vec<Event<&'static str>> {
    let (verb, rest) = line.split_once(' ').unwrap();
    let n: Vec<u32> = rest.split([' ', '.']).map(|word| word.parse().unwrap()).collect();
    let (job, worker, run) = (JobId(n[0].into()), WorkerId(n[0]), RunId(0));
    let ended = |outcome| {
        let attempt = AttemptId { task: TaskId { job, run, index: n[1] }, number: n[2] };
        vec![Event::AttemptEnded { attempt, outcome }]
    };
    match verb {
        "join" => vec![Event::WorkerJoined { worker, slots: n[1] as usize }],
        "lose" => vec![Event::WorkerLost(worker)],
        "submit" => vec![Event::JobSubmitted(job), Event::StageAdded { job, run, tasks: n[1] }],
        "close" => vec![Event::JobClosed(job)],
        "succeed" => ended(Ok(())),
        "crash" => ended(Err(Failure::Machine("disk"))),
        "overflow" => ended(Err(Failure::Query("overflow"))),
        _ => panic!("no such verb: {verb}"),
    }
}

fn describe(command: Command<&str>) -> String {
    let name = |a: AttemptId| format!("{}.{}.{}", a.task.job.0, a.task.index, a.number);
    match command {
        Command::Launch { attempt, worker } => format!("launch {} on {}", name(attempt), worker.0),
        Command::Kill { attempt, worker } => format!("kill {} on {}", name(attempt), worker.0),
        Command::Commit(attempt) => format!("commit {}", name(attempt)),
        Command::StageDone { job, .. } => format!("stage of {} done", job.0),
        Command::JobFailed { job, cause } => format!("{} failed: {cause}", job.0),
    }
}

fn tell(story: &[(&str, &str)]) {
    let mut tracker = JobTracker::default();
    for (line, expected) in story {
        let commands = event(line).into_iter().flat_map(|event| tracker.step(event));
        assert_eq!(commands.map(describe).collect::<Vec<_>>().join(", "), *expected, "after `{line}`");
    }
}

#[test]
fn a_freed_slot_gets_the_next_task_at_once() {
    tell(&[
        ("join 1 2", ""),
        ("submit 1 3", "launch 1.0.1 on 1, launch 1.1.1 on 1"),
        ("succeed 1.1.1", "commit 1.1.1, launch 1.2.1 on 1"),
        ("succeed 1.1.1", ""),
        ("succeed 1.0.1", "commit 1.0.1"),
        ("succeed 1.2.1", "commit 1.2.1, stage of 1 done"),
        ("submit 2 0", "stage of 2 done"),
    ]);
}

#[test]
fn a_small_job_gets_the_next_slot_from_a_long_one() {
    tell(&[
        ("join 1 2", ""),
        ("submit 1 100", "launch 1.0.1 on 1, launch 1.1.1 on 1"),
        ("submit 2 1", ""),
        ("succeed 1.0.1", "commit 1.0.1, launch 2.0.1 on 1"),
    ]);
}

#[test]
fn a_failed_task_moves_elsewhere_and_four_failures_end_the_job() {
    tell(&[
        ("join 1 1", ""),
        ("join 2 1", ""),
        ("submit 1 1", "launch 1.0.1 on 1"),
        ("crash 1.0.1", "launch 1.0.2 on 2"),
        ("crash 1.0.2", "launch 1.0.3 on 1"),
        ("crash 1.0.3", "launch 1.0.4 on 1"),
        ("crash 1.0.4", "1 failed: disk"),
    ]);
}

#[test]
fn an_error_in_the_query_fails_at_once_and_a_killed_attempt_keeps_its_slot_until_it_stops() {
    tell(&[
        ("join 1 2", ""),
        ("submit 1 5", "launch 1.0.1 on 1, launch 1.1.1 on 1"),
        ("overflow 1.0.1", "kill 1.1.1 on 1, 1 failed: overflow"),
        ("submit 2 2", "launch 2.0.1 on 1"),
        ("succeed 1.1.1", "launch 2.1.1 on 1"),
        ("close 2", "kill 2.0.1 on 1, kill 2.1.1 on 1"),
    ]);
}

#[test]
fn a_lost_workers_attempt_runs_again_and_its_late_report_is_not_committed() {
    tell(&[
        ("join 1 1", ""),
        ("submit 1 1", "launch 1.0.1 on 1"),
        ("lose 1", ""),
        ("join 2 1", "launch 1.0.2 on 2"),
        ("succeed 1.0.1", ""),
        ("succeed 1.0.2", "commit 1.0.2, stage of 1 done"),
    ]);
}
