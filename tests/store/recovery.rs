//! Queries on a cluster whose workers and task processes are killed, frozen, added and drained.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use rustix::process::Signal;

use crate::harness::{BRISK, Site, files_under, signal, wait_until};

pub const ROWS: u64 = 240_000;
pub const KEYS: u64 = 60_000;
/// Stage 1 maps and stage 2 reduces. The hashes make both last, and the groups are too many to travel inline.
pub const GROUPS: &str = "SELECT k, count(*) AS c, sum(n) AS s FROM t WHERE md5(n::TEXT) <> '' GROUP BY k HAVING md5(repeat(sum(n)::TEXT, 20)) <> ''";

pub fn with_table(config: &str) -> Site {
    let site = Site::cluster(
        3,
        1,
        &format!("{BRISK}[tracker]\nheartbeat_seconds = 0.1\nworker_timeout_seconds = 2\n{config}"),
    );
    site.sql(&format!("CREATE TABLE t AS SELECT range AS n, range % {KEYS} AS k FROM range({ROWS})"));
    site
}

pub fn totals_of(groups: &str) -> String {
    format!("SELECT count(*), count(DISTINCT k), sum(c), sum(s) FROM {groups}")
}

pub fn right_totals() -> String {
    format!("{KEYS},{KEYS},{ROWS},{}", ROWS * (ROWS - 1) / 2)
}

/// A statement under way.
pub struct Running {
    pub client: Child,
    pub job: String,
}

impl Site {
    pub fn begin(&self, sql: &str) -> Running {
        let newest = || self.sql("SELECT max(id) FROM system.jobs WHERE sql NOT LIKE '%system.%'");
        let (before, client) =
            (newest(), self.script(sql).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        wait_until("the job is there", || newest() != before);
        Running { client, job: newest() }
    }

    pub fn attempts(&self, job: &str, condition: &str) -> u32 {
        self.sql(&format!("SELECT count(*) FROM system.tasks WHERE job = {job} AND {condition}")).parse().unwrap()
    }

    fn worker_url(&self, number: usize) -> String {
        let id = std::fs::read_to_string(self.path(&format!("cluster/worker-{number}/data/NODE"))).unwrap();
        let nodes = self.run("cluster nodes");
        nodes.lines().find(|line| line.starts_with(id.trim())).unwrap().rsplit(' ').next().unwrap().into()
    }

    pub fn task_pids(&self, number: usize) -> Vec<u32> {
        let parent = format!("\nPPid:\t{}\n", self.pid("worker", number));
        let is_child = |pid: &u32| {
            std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| status.contains(&parent))
        };
        let pids =
            std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(is_child).collect()
    }

    fn task_files(&self, number: usize) -> usize {
        files_under(&self.path(&format!("cluster/worker-{number}/tasks"))).len()
    }

    fn await_workers(&self, count: usize) {
        wait_until("the workers are there", || self.sql("SELECT count(*) FROM system.workers") == count.to_string());
    }
}

impl Running {
    #[track_caller]
    pub fn rows(self) -> String {
        let ended = self.client.wait_with_output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        String::from_utf8(ended.stdout).unwrap().lines().skip(1).collect()
    }

    pub fn error(self) -> String {
        String::from_utf8(self.client.wait_with_output().unwrap().stderr).unwrap()
    }
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillWorker,
    KillTask,
    FreezeWorker,
}

/// Strikes worker 1 while it runs a task of `stage`, and checks the statement's rows. It tries again
/// if the blow came too late, which is when no attempt of the job fits `evidence`.
fn strike(site: &mut Site, fault: Fault, stage: u32, evidence: &str, sql: &str, check: impl Fn(&Site, String)) {
    for _ in 0..5 {
        let (url, tasks) = (site.worker_url(1), site.task_pids(1));
        let mut running = site.begin(sql);
        let is_at_it = format!("stage = {stage} AND state = 'running' AND worker = '{url}'");
        while site.attempts(&running.job, &is_at_it) == 0 && running.client.try_wait().unwrap().is_none() {}
        let frozen = [&tasks[..], &[site.pid("worker", 1)]].concat();
        match fault {
            Fault::KillWorker => site.kill("worker", 1),
            Fault::KillTask => tasks.iter().for_each(|pid| signal(*pid, Signal::KILL)),
            Fault::FreezeWorker => frozen.iter().for_each(|pid| signal(*pid, Signal::STOP)),
        }
        let job = running.job.clone();
        let rows = std::panic::catch_unwind(|| running.rows());
        match fault {
            Fault::KillWorker => site.restart("worker", 1),
            Fault::KillTask => {}
            Fault::FreezeWorker => frozen.iter().for_each(|pid| signal(*pid, Signal::CONT)),
        }
        check(site, rows.unwrap());
        site.await_workers(3);
        wait_until("the job's files are gone", || (1..=3).all(|number| site.task_files(number) == 0));
        if site.attempts(&job, evidence) > 0 {
            return;
        }
    }
    panic!("{fault:?} never hit stage {stage}");
}

/// Backups would hide what a fault costs, and make the evidence of one ambiguous.
pub const NO_BACKUPS: &str = "backup_after_seconds = 1000\n";

fn query_under(fault: Fault, blows: &[(u32, &str)]) {
    let mut site = with_table(NO_BACKUPS);
    for (stage, evidence) in blows {
        let check = |_: &Site, rows| assert_eq!(rows, right_totals(), "{fault:?} in stage {stage}");
        strike(&mut site, fault, *stage, evidence, &totals_of(&format!("({GROUPS})")), check);
    }
}

const MAP_AGAIN: &str = "stage = 1 AND attempt > 1";
const REDUCE_AGAIN: &str = "stage = 2 AND attempt > 1";

/// A worker that dies among the reduces takes map outputs with it, which the shuffle then misses.
#[test]
fn a_killed_worker_costs_only_work() {
    query_under(Fault::KillWorker, &[(1, MAP_AGAIN), (2, MAP_AGAIN)]);
}

#[test]
fn a_killed_task_process_costs_one_attempt() {
    let one = |stage| format!("stage = {stage} AND state = 'failed' AND reason LIKE '%process ended%'");
    query_under(Fault::KillTask, &[(1, &one(1)), (2, &one(2))]);
}

#[test]
fn a_frozen_worker_is_given_up_and_comes_back() {
    query_under(Fault::FreezeWorker, &[(2, REDUCE_AGAIN)]);
}

#[test]
fn an_insert_stores_each_row_once_whatever_is_killed() {
    let mut site = with_table(NO_BACKUPS);
    site.sql("CREATE TABLE u (k BIGINT, c BIGINT, s BIGINT)");
    let check = |site: &Site, _| assert_eq!(site.sql(&format!("{}; DELETE FROM u", totals_of("u"))), right_totals());
    for fault in [Fault::KillWorker, Fault::KillTask] {
        strike(&mut site, fault, 2, REDUCE_AGAIN, &format!("INSERT INTO u {GROUPS}"), check);
    }
    site.sql("DROP TABLE t");
    wait_until("no block is left", || site.block_files("").is_empty());
}

#[test]
fn a_backup_outruns_a_stuck_task() {
    let site = with_table("");
    let stuck = site.task_pids(1);
    stuck.iter().for_each(|pid| signal(*pid, Signal::STOP));
    let running = site.begin(&totals_of(&format!("({GROUPS})")));
    let job = running.job.clone();
    assert_eq!(running.rows(), right_totals());
    assert!(site.attempts(&job, "backup AND state = 'succeeded'") > 0);
    wait_until("the stuck process is replaced", || site.task_pids(1).iter().any(|pid| !stuck.contains(pid)));
}

#[test]
fn with_no_worker_a_job_waits_for_one_and_then_fails() {
    let mut site = with_table("no_worker_seconds = 2\n");
    (1..=3).for_each(|number| site.kill("worker", number));
    let sum = "SELECT sum(range) FROM range(101)";
    assert!(site.begin(sum).error().contains("no worker to run this job for 2s"));

    site.write("cluster.toml", "[tracker]\nno_worker_seconds = 600");
    wait_until("the master has the file", || {
        std::fs::read_to_string(site.path("cluster/master-1.toml")).unwrap().contains("no_worker_seconds = 600")
    });
    let waiting = site.begin(sum);
    site.write("cluster/worker-1/tasks/left-over", "");
    site.restart("worker", 1);
    assert_eq!((waiting.rows().as_str(), site.task_files(1)), ("5050", 0));
}

#[test]
fn a_worker_drains_while_a_job_runs_and_then_gets_no_task() {
    let mut site = with_table("");
    let (url, sql) = (site.worker_url(1), totals_of(&format!("({GROUPS})")));
    let running = site.begin(&sql);
    site.run(&format!("cluster drain {url}"));
    assert_eq!(site.sql(&format!("SELECT state, running FROM system.workers WHERE url = '{url}'")), "draining,0");
    assert_eq!(running.rows(), right_totals());
    let next = site.begin(&sql);
    let job = next.job.clone();
    assert_eq!(next.rows(), right_totals());
    assert_eq!(site.attempts(&job, &format!("worker = '{url}'")), 0);
    assert_eq!(site.attempts(&job, "stage = 1 AND locality <> 'node'"), 0);
    site.kill("worker", 1);
    site.run("fs fsck /");
}

#[test]
fn a_restarted_master_gets_its_workers_back() {
    let mut site = with_table("");
    site.kill("master", 1);
    site.restart("master", 1);
    assert_eq!(site.sql("SELECT count(*), max(n) FROM t"), format!("{ROWS},{}", ROWS - 1));
    site.await_workers(3);
}

#[test]
fn a_result_that_is_being_read_outlives_a_worker() {
    let mut site = with_table("");
    let mut client = site.script("SELECT n, repeat('x', 100) || k FROM t").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines().skip(1);
    let first = lines.next();
    (1..=2).for_each(|number| site.kill("worker", number));
    let numbers =
        first.into_iter().chain(lines).map(|line| line.unwrap().split(',').next().unwrap().parse::<u64>().unwrap());
    assert!(numbers.eq(0..ROWS) && client.wait().unwrap().success());
}
