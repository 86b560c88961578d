//! A new tracker meets the workers of an old one, and who is let in.

use super::{Stage, tell};
use crate::{JobSpec, Refusal, SchedulerConfig, Settings};

const BEFORE: &str = "
    join w1
    join w2
    maps 1 2
    succeed 1.0.0.1 print=5
    succeed 1.0.1.1 print=6
    reduces 1 2 run=1 => launch 1.1.0.1 on w1, launch 1.1.1.1 on w2
    restart
    join w1 holds=1.0.0.1,1.1.0.1
";

#[test]
fn finished_and_running_work_is_adopted_where_it_is() {
    Stage::default().tell(BEFORE).tell(
        "join w2 holds=1.0.1.1,1.1.1.1
        maps 1 2 => adopt 1.0.0.1 on w1, adopt 1.0.1.1 on w2
        succeed 1.0.0.1 print=5
        succeed 1.0.1.1 print=6
        reduces 1 2 run=1 => adopt 1.1.0.1 on w1, adopt 1.1.1.1 on w2",
    );
}

#[test]
fn what_was_made_from_an_output_that_now_differs_is_not_adopted() {
    for (print, reduces) in [(6, "adopt 1.1.0.1 on w1"), (7, "launch 1.1.0.1 on w1")] {
        Stage::default().tell(BEFORE).tell(&format!(
            "maps 1 2 => adopt 1.0.0.1 on w1
            succeed 1.0.0.1 print=5 => commit 1.0.0.1, launch 1.0.1.1 on w1
            succeed 1.0.1.1 print={print}
            reduces 1 2 run=1 => {reduces}"
        ));
    }
}

#[test]
fn work_of_another_plan_or_job_or_of_a_lost_worker_is_not_adopted() {
    Stage::default().tell(BEFORE).tell("maps 1 1 plan=9 => launch 1.0.0.1 on w1");
    Stage::default().tell(BEFORE).tell("maps 2 1 => launch 2.0.0.1 on w1");
    Stage::default().tell(BEFORE).tell("lose w1\njoin w1\nmaps 1 1 => launch 1.0.0.1 on w1");
}

#[test]
fn a_late_worker_gets_the_tasks_that_still_wait() {
    tell(
        "join w1 slots=2
        maps 1 2
        restart
        join w2
        maps 1 2 => launch 1.0.0.1 on w2
        join w1 holds=1.0.0.1,1.0.1.1 => adopt 1.0.1.1 on w1",
    );
}

#[test]
fn jobs_past_the_limits_or_in_others_pools_are_refused() {
    let mut stage = Stage::default();
    let scheduler = SchedulerConfig { users: [("etl".into(), vec!["a".into()])].into(), ..Default::default() };
    stage.configure(Settings { max_jobs: 2, max_jobs_per_user: 1, ..Settings::default() }, scheduler);
    let admit = |stage: &Stage, user: &str, is_admin| {
        stage.tracker.admit(&JobSpec { user: user.into(), pool: Some("etl".into()), ..JobSpec::default() }, is_admin)
    };
    assert_eq!(admit(&stage, "a", false), Ok(()));
    assert_eq!(admit(&stage, "b", false), Err(Refusal::Closed("etl".into())));
    assert_eq!(admit(stage.tell("maps 1 1"), "a", false), Err(Refusal::TooManyOfUser(1)));
    assert_eq!(admit(&stage, "b", true), Ok(()));
    assert_eq!(admit(stage.tell("maps 2 1 user=c"), "b", true), Err(Refusal::TooManyJobs(2)));
}
