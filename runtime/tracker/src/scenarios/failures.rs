use super::{Stage, tell};
use crate::{SchedulerConfig, Settings};

#[test]
fn a_retry_avoids_its_host_and_the_fourth_failure_fails_the_job() {
    tell(
        "join w1
          join w2
          maps 1 1 => launch 1.0.0.1 on w1
          crash 1.0.0.1 => launch 1.0.0.2 on w2
          crash 1.0.0.2 => launch 1.0.0.3 on w1
          crash 1.0.0.3 => launch 1.0.0.4 on w1
          crash 1.0.0.4 => 1 failed: Task(\"crash\")",
    );
}

#[test]
fn an_error_in_the_query_fails_the_job_at_once() {
    tell(
        "join w1 slots=2
          maps 1 3
          overflow 1.0.0.1 => kill 1.0.1.1 JobEnded, 1 failed: Task(\"overflow\")",
    );
}

#[test]
fn a_cancelled_job_holds_its_slot_only_until_its_attempt_stops() {
    tell(
        "join w1
          maps 1 2
          maps 2 1 =>
          close 1 => kill 1.0.0.1 JobEnded
          stopped 1.0.0.1 => launch 2.0.0.1 on w1",
    );
}

#[test]
fn a_lost_worker_costs_its_running_tasks_and_kept_outputs_and_counts_against_neither() {
    tell(
        "join w1
          maps 1 3
          succeed 1.0.0.1
          succeed 1.0.1.1 inline
          join w2 slots=3 =>
          lose w1 => launch 1.0.0.2 on w2, launch 1.0.2.2 on w2
          succeed 1.0.2.1 =>",
    );
}

#[test]
fn a_silent_worker_is_lost_after_ten_seconds() {
    tell(
        "join w1
          maps 1 1
          join w2
          silence w1
          wait 9.9 =>
          wait 0.2 => dismiss w1, launch 1.0.0.2 on w2",
    );
}

/// Two maps on w1, and one of two reduces finished on w2.
const HALF_REDUCED: &str = "join w1 slots=2
                            maps 1 2
                            succeed 1.0.0.1
                            succeed 1.0.1.1 inline
                            drain w1
                            join w2
                            reduces 1 2 run=1
                            succeed 1.1.0.1 => commit 1.1.0.1, launch 1.1.1.1 on w2";

#[test]
fn an_output_that_nothing_needs_is_not_made_again() {
    Stage::default().tell(HALF_REDUCED).tell(
        "lose w1 =>
                                              succeed 1.1.1.1 => commit 1.1.1.1, 1.1 done",
    );
}

#[test]
fn a_failed_fetch_runs_the_map_again_and_then_its_reader() {
    Stage::default().tell(HALF_REDUCED).tell(
        "miss 1.1.1.1 1.0.0.1 => launch 1.0.0.2 on w2
                                              succeed 1.0.0.2 => commit 1.0.0.2, launch 1.1.1.2 on w2
                                              succeed 1.1.1.2 => commit 1.1.1.2, 1.1 done",
    );
}

#[test]
fn an_output_that_comes_out_different_voids_what_was_made_from_the_old_one() {
    Stage::default().tell(HALF_REDUCED).tell("miss 1.1.1.1 1.0.0.1
                                              succeed 1.0.0.2 print=9 => commit 1.0.0.2 anew, redo 1.1, launch 1.1.0.2 on w2
                                              succeed 1.1.0.2 print=5 => commit 1.1.0.2, launch 1.1.1.2 on w2");
}

#[test]
fn a_lost_result_is_made_again_from_its_lost_inputs_when_its_owner_asks() {
    tell(
        "join w1
          maps 1 1
          succeed 1.0.0.1
          reduces 1 1 run=1
          succeed 1.1.0.1
          join w2
          lose w1 =>
          want 1.1.0.1 => launch 1.0.0.2 on w2
          succeed 1.0.0.2 => commit 1.0.0.2, launch 1.1.0.2 on w2
          succeed 1.1.0.2 => commit 1.1.0.2
          want 1.1.0.1 =>",
    );
}

#[test]
fn a_worker_is_blacklisted_for_the_job_then_the_cluster_for_a_while_but_never_the_last() {
    let settings =
        Settings { blacklist_failures: 2, blacklist_jobs: 2, blacklist_seconds: 30.0, ..Settings::default() };
    Stage::default().configure(settings, SchedulerConfig::default()).tell(
        "join w1
         join w2
         maps 1 3 => launch 1.0.0.1 on w1, launch 1.0.1.1 on w2
         crash 1.0.0.1 => launch 1.0.2.1 on w1
         crash 1.0.2.1 =>
         succeed 1.0.1.1 => commit 1.0.1.1, launch 1.0.2.2 on w2
         succeed 1.0.2.2 => commit 1.0.2.2, launch 1.0.0.2 on w2
         maps 2 2 => launch 2.0.0.1 on w1
         crash 2.0.0.1 => launch 2.0.1.1 on w1
         crash 2.0.1.1 =>
         succeed 1.0.0.2 => commit 1.0.0.2, 1.0 done, launch 2.0.1.2 on w2
         succeed 2.0.1.2 => commit 2.0.1.2, launch 2.0.0.2 on w2
         maps 3 1 =>
         wait 29 =>
         wait 2 => launch 3.0.0.1 on w1
         succeed 3.0.0.1 => commit 3.0.0.1, 3.0 done
         lose w2 => launch 2.0.1.3 on w1",
    );
}

#[test]
fn jobs_that_fail_everywhere_get_no_worker_blacklisted() {
    let settings = Settings { blacklist_failures: 1, blacklist_jobs: 1, max_task_failures: 2, ..Settings::default() };
    Stage::default().configure(settings, SchedulerConfig::default()).tell(
        "join w1
         join w2
         maps 1 1
         crash 1.0.0.1 => launch 1.0.0.2 on w2
         crash 1.0.0.2 => 1 failed: Task(\"crash\")
         maps 2 2 => launch 2.0.0.1 on w1, launch 2.0.1.1 on w2",
    );
}

#[test]
fn an_attempt_without_progress_is_killed_and_has_failed() {
    let settings = Settings { max_task_failures: 2, ..Settings::default() };
    Stage::default().configure(settings, SchedulerConfig::default()).tell(
        "join w1
         maps 1 1
         wait 500 =>
         progress 1.0.0.1 0.5
         wait 599 =>
         wait 2 => kill 1.0.0.1 Hung
         stopped 1.0.0.1 => launch 1.0.0.2 on w1
         wait 601 => kill 1.0.0.2 Hung, 1 failed: Hung(600s)",
    );
}

#[test]
fn with_no_worker_left_a_job_waits_a_minute_and_fails() {
    tell(
        "join w1
          maps 1 1
          wait 100
          lose w1
          wait 59 =>
          wait 2 => 1 failed: NoWorker(60s)",
    );
}
