use super::tell;

#[test]
fn a_freed_slot_gets_the_next_task_at_once() {
    tell(
        "join w1 slots=2
          maps 1 3 => launch 1.0.0.1 on w1, launch 1.0.1.1 on w1
          succeed 1.0.1.1 => commit 1.0.1.1, launch 1.0.2.1 on w1
          succeed 1.0.1.1 =>
          succeed 1.0.0.1 => commit 1.0.0.1
          succeed 1.0.2.1 => commit 1.0.2.1, 1.0 done",
    );
}

#[test]
fn a_map_goes_to_its_node_then_its_rack_then_anywhere_within_the_time_to_move_its_block() {
    tell(
        "join w1 rack=1
          join w2 rack=2
          join w3 rack=1
          maps 1 3 near=w3 mb=100 => launch 1.0.0.1 on w3 node
          wait 0.49 =>
          wait 0.02 => launch 1.0.1.1 on w1 rack
          wait 0.48 =>
          wait 0.02 => launch 1.0.2.1 on w2 remote",
    );
}

#[test]
fn a_near_slot_that_frees_during_the_wait_is_taken() {
    tell(
        "join w1
          join w2
          maps 1 2 near=w2 => launch 1.0.0.1 on w2 node
          wait 0.2 =>
          succeed 1.0.0.1 => commit 1.0.0.1, launch 1.0.1.1 on w2 node",
    );
}

#[test]
fn a_map_does_not_wait_for_a_node_that_is_gone() {
    tell(
        "join w1
          maps 1 1 near=w7 => launch 1.0.0.1 on w1 remote",
    );
}

#[test]
fn a_busy_machine_or_one_short_of_memory_gets_less() {
    tell(
        "join w1 slots=4
          join w2 slots=4
          load w1 runnable=2
          load w2 short
          maps 1 9 => launch 1.0.0.1 on w2, launch 1.0.1.1 on w1, launch 1.0.2.1 on w1
          load w1 => launch 1.0.3.1 on w1, launch 1.0.4.1 on w1",
    );
}

#[test]
fn max_maps_caps_maps_and_not_reduces() {
    tell(
        "join w1 slots=3
          maps 1 2 max_maps=1 => launch 1.0.0.1 on w1
          succeed 1.0.0.1 => commit 1.0.0.1, launch 1.0.1.1 on w1
          succeed 1.0.1.1
          reduces 1 2 run=1 => launch 1.1.0.1 on w1, launch 1.1.1.1 on w1",
    );
}

#[test]
fn a_worker_that_joins_gets_work_and_one_that_drains_gets_no_more() {
    tell(
        "join w1
          maps 1 3 => launch 1.0.0.1 on w1
          join w2 => launch 1.0.1.1 on w2
          drain w1 =>
          succeed 1.0.0.1 => commit 1.0.0.1
          succeed 1.0.1.1 => commit 1.0.1.1, launch 1.0.2.1 on w2",
    );
}

#[test]
fn the_straggler_with_most_time_left_gets_the_spare_slot_and_the_first_to_finish_wins() {
    tell(
        "join w1
          join w2
          join w3
          maps 1 3
          wait 1 =>
          progress 1.0.0.1 0.3
          progress 1.0.1.1 0.1
          succeed 1.0.2.1 => commit 1.0.2.1
          wait 0.1 => back up 1.0.1.2 on w3
          succeed 1.0.1.2 => commit 1.0.1.2, kill 1.0.1.1 Beaten
          succeed 1.0.1.1 =>
          wait 0.1 => back up 1.0.0.2 on w3
          succeed 1.0.0.1 => commit 1.0.0.1, kill 1.0.0.2 Beaten, 1.0 done
          stopped 1.0.0.2 =>
          reduces 1 3 run=1 => launch 1.1.0.1 on w1, launch 1.1.1.1 on w3, launch 1.1.2.1 on w2",
    );
}

#[test]
fn a_task_that_keeps_pace_gets_no_backup() {
    tell(
        "join w1
          join w2
          maps 1 2
          wait 1 =>
          progress 1.0.0.1 0.8
          succeed 1.0.1.1
          wait 0.9 =>",
    );
}
