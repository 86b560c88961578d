//! Steering jobs on a running cluster. The schedulers' rules are tested in runtime/tracker.

use crate::harness::{Site, failed, wait_until};

const ENDLESS: &str = "SELECT sum(range % 7) FROM range(100000000000000)";

fn busy_slots(site: &Site) -> String {
    site.sql("SELECT sum(running) FROM system.workers")
}

#[test]
fn killing_a_job_or_its_client_frees_its_slots() {
    let site = Site::cluster(2, 1, "");
    let running = site.begin(&format!("SET max_maps = 1; {ENDLESS}"));
    wait_until("one map runs", || busy_slots(&site) == "1");
    site.run(&format!("job kill {}", running.job));
    assert!(running.error().contains("killed by admin"));
    wait_until("the slot is free", || busy_slots(&site) == "0");

    let mut running = site.begin(ENDLESS);
    wait_until("maps run", || busy_slots(&site) != "0");
    running.client.kill().unwrap();
    running.client.wait().unwrap();
    wait_until("the slots are free", || busy_slots(&site) == "0");
}

#[test]
fn the_scheduler_changes_without_a_restart() {
    let site = Site::cluster(1, 1, "");
    let in_pool = |pool| site.script(&format!("SET pool = '{pool}'; SELECT sum(range) FROM range(10)"));
    site.write(
        "cluster.toml",
        "[scheduler]\npolicy = 'capacity'\nqueues.default.fraction = 0.5\nqueues.etl.fraction = 0.5",
    );
    wait_until("there are queues", || !in_pool("other").output().unwrap().status.success());
    failed(&mut in_pool("other"), &["no queue named other"]);

    let endless = site.begin(ENDLESS);
    site.write("cluster.toml", "[scheduler.pools.urgent]\nmin_maps = 1\nmin_reduces = 1\npreempt_after_seconds = 0.1");
    wait_until("a pool takes its minimum by force", || in_pool("urgent").output().unwrap().status.success());
    site.run(&format!("job kill {}", endless.job));
    assert!(endless.error().contains("killed"));
}

#[test]
fn clients_reach_only_the_allowed_local_folders() {
    let site = Site::cluster(1, 1, "");
    site.write("allowed/a.csv", "n\n1\n2\n");
    site.write("private/a.csv", "n\n3\n");
    assert_eq!(site.sql("SELECT sum(n) FROM 'allowed/a.csv'"), "3");
    for sql in ["FROM 'private/a.csv'", "FROM 'allowed/../private/a.csv'", "COPY (SELECT 1) TO 'private/b.csv'"] {
        failed(&mut site.script(sql), &["--allow-path"]);
    }
}
