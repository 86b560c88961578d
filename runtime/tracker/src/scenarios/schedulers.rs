use super::Stage;
use crate::{Policy, Pool, Queue, SchedulerConfig, Settings};

fn fifo() -> SchedulerConfig {
    SchedulerConfig { policy: Policy::Fifo, ..SchedulerConfig::default() }
}

fn fair(pools: &[(&str, Pool)]) -> SchedulerConfig {
    SchedulerConfig {
        pools: pools.iter().map(|(name, pool)| (name.to_string(), *pool)).collect(),
        ..SchedulerConfig::default()
    }
}

fn capacity(queues: &[(&str, Queue)]) -> SchedulerConfig {
    let queues = queues.iter().map(|(name, queue)| (name.to_string(), *queue)).collect();
    SchedulerConfig { policy: Policy::Capacity, queues, ..SchedulerConfig::default() }
}

fn queue(fraction: f64) -> Queue {
    Queue { fraction, ..Queue::default() }
}

fn under(scheduler: SchedulerConfig, story: &str) -> Stage {
    let mut stage = Stage::default();
    stage.configure(Settings::default(), scheduler).tell(story);
    stage
}

/// How many attempts each job has been given, in order of job.
fn launched(stage: &Stage) -> Vec<usize> {
    stage.jobs.iter().map(|&job| stage.launched_on.keys().filter(|attempt| attempt.task.job == job).count()).collect()
}

#[test]
fn fifo_goes_by_priority_and_then_by_submission() {
    under(
        fifo(),
        "maps 1 2 priority=low
                   maps 2 2
                   maps 3 2
                   maps 4 1 priority=very_high
                   join w1 slots=3 => launch 4.0.0.1 on w1, launch 2.0.0.1 on w1, launch 2.0.1.1 on w1
                   prioritise 1 high
                   join w2 => launch 1.0.0.1 on w2",
    );
}

#[test]
fn fair_gives_a_small_job_the_next_free_slot_beside_a_long_one() {
    for user in ["a", "b"] {
        under(
            fair(&[]),
            &format!(
                "join w1 slots=2
                                   maps 1 100
                                   maps 2 1 user={user} =>
                                   succeed 1.0.0.1 => commit 1.0.0.1, launch 2.0.0.1 on w1"
            ),
        );
    }
}

#[test]
fn fair_gives_each_user_a_pool_and_shares_evenly_inside_it() {
    let stage = under(fair(&[]), "maps 1 99 user=a\n maps 2 99 user=a\n maps 3 99 user=b\n join w1 slots=12");
    assert_eq!(launched(&stage), [3, 3, 6]);
}

#[test]
fn fair_shares_by_weight_between_pools_and_by_priority_inside_one() {
    let pools = [("etl", Pool { weight: 3.0, ..Pool::default() })];
    let stage =
        under(fair(&pools), "maps 1 99 pool=etl\n maps 2 99 pool=etl priority=high\n maps 3 99\n join w1 slots=12");
    assert_eq!(launched(&stage), [3, 6, 3]);
    let shares: Vec<_> =
        stage.tracker.pools().into_iter().map(|pool| (pool.name, pool.share, pool.running[0])).collect();
    assert_eq!(shares, [("a".into(), 3.0, 3), ("etl".into(), 9.0, 9)]);
}

#[test]
fn fair_fills_each_minimum_first_and_only_with_its_own_kind() {
    let pools = [("m", Pool { min_maps: 5, ..Pool::default() }), ("r", Pool { min_reduces: 3, ..Pool::default() })];
    let story = |second| format!("maps 1 99\n maps 2 99 pool=m\n {second} 3 99 pool=r\n join w1 slots=8");
    assert_eq!(launched(&under(fair(&pools), &story("reduces"))), [0, 5, 3]);
    assert_eq!(launched(&under(fair(&pools), &story("maps"))), [2, 5, 1]);
}

#[test]
fn fair_holds_back_jobs_beyond_a_pools_limit() {
    under(
        fair(&[("a", Pool { max_jobs: Some(1), ..Pool::default() })]),
        "join w1 slots=4
           maps 1 1 => launch 1.0.0.1 on w1
           maps 2 1 =>
           maps 3 1 priority=high =>
           succeed 1.0.0.1 => commit 1.0.0.1, 1.0 done
           close 1 => launch 3.0.0.1 on w1",
    );
}

#[test]
fn fair_preempts_the_newest_tasks_for_a_pool_kept_under_its_minimum() {
    let settings = Settings { max_task_failures: 1, ..Settings::default() };
    Stage::default()
        .configure(settings, fair(&[("live", Pool { min_maps: 2, preempt_after_seconds: 5.0, ..Pool::default() })]))
        .tell(
            "join w1 slots=2
         maps 1 9
         wait 1
         join w2 slots=2 => launch 1.0.2.1 on w2, launch 1.0.3.1 on w2
         maps 2 9 pool=live =>
         wait 4.9 =>
         wait 0.3 => kill 1.0.3.1 Preempted, kill 1.0.2.1 Preempted
         stopped 1.0.3.1 => launch 2.0.0.1 on w2
         stopped 1.0.2.1 => launch 2.0.1.1 on w2
         wait 60 =>",
        );
}

#[test]
fn fair_preempts_nothing_from_a_pool_within_its_share() {
    let pool = Pool { min_maps: 2, preempt_after_seconds: 1.0, ..Pool::default() };
    under(fair(&[("x", pool), ("y", pool)]), "join w1 slots=2\n maps 1 9 pool=x\n maps 2 9 pool=y\n wait 10 =>");
}

#[test]
fn capacity_serves_the_queue_furthest_below_its_fraction() {
    let queues = capacity(&[("default", queue(0.25)), ("etl", queue(0.75))]);
    assert_eq!(launched(&under(queues, "maps 1 99\n maps 2 99 pool=etl\n join w1 slots=8")), [2, 6]);
}

#[test]
fn capacity_lends_idle_slots_and_gets_them_back_without_preempting() {
    let stage = under(
        capacity(&[("default", queue(0.25)), ("etl", queue(0.75))]),
        "join w1 slots=4
                       maps 1 99
                       maps 2 99 pool=etl =>
                       wait 100 =>
                       succeed 1.0.0.1 => commit 1.0.0.1, launch 2.0.0.1 on w1",
    );
    assert_eq!(launched(&stage), [4, 1]);
}

#[test]
fn capacity_stops_at_a_ceiling() {
    let queues = capacity(&[("default", Queue { ceiling: Some(0.5), ..queue(0.25) })]);
    assert_eq!(launched(&under(queues, "maps 1 99\n join w1 slots=8")), [4]);
}

#[test]
fn capacity_goes_by_priority_within_a_queue_up_to_each_users_limit() {
    let queues = capacity(&[("default", Queue { max_user_slots: Some(3), ..queue(1.0) })]);
    let stage = under(queues, "maps 1 99 user=a\n maps 2 99 user=a priority=high\n maps 3 99 user=b\n join w1 slots=5");
    assert_eq!(launched(&stage), [0, 3, 2]);
}

#[test]
fn capacity_refuses_a_job_for_a_queue_that_does_not_exist() {
    under(capacity(&[("etl", queue(1.0))]), "join w1\n maps 1 1 pool=elt => 1 failed: NoSuchQueue(\"elt\")");
}

#[test]
fn a_reload_changes_the_scheduler_under_running_jobs() {
    let mut stage = under(
        fifo(),
        "join w1 slots=2
                                   maps 1 9
                                   maps 2 9
                                   succeed 1.0.0.1 => commit 1.0.0.1, launch 1.0.2.1 on w1",
    );
    stage.configure(Settings::default(), fair(&[])).tell("succeed 1.0.1.1 => commit 1.0.1.1, launch 2.0.0.1 on w1");
}

#[test]
fn a_configuration_that_cannot_be_obeyed_is_refused() {
    assert!(capacity(&[("a", queue(0.6)), ("b", queue(0.6))]).check().unwrap_err().contains("more than 1"));
    assert!(capacity(&[]).check().unwrap_err().contains("needs queues"));
    assert!(fair(&[("a", Pool { weight: 0.0, ..Pool::default() })]).check().unwrap_err().contains("pool a: weight"));
}
