//! Statements whose master is killed, frozen or restarted while they run.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::{Site, files_under, signal, succeeded, wait_until};
use crate::recovery::{GROUPS, KEYS, NO_BACKUPS, ROWS, right_totals, totals_of};

/// The leases are the default ones, which outlast an election on a busy machine.
fn with_table(masters: usize) -> Site {
    let site = Site::with_masters(masters, 2, &format!("[tracker]\nheartbeat_seconds = 0.1\n{NO_BACKUPS}"));
    site.sql(&format!("CREATE TABLE t AS SELECT range AS n, range % {KEYS} AS k FROM range({ROWS})"));
    site
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Freeze,
}

impl Site {
    /// Does `meanwhile` with the leader out of action, and then brings it back. A lone master comes back first.
    fn without_leader<T>(&mut self, fault: Fault, meanwhile: impl FnOnce(&Site) -> T) -> T {
        let (leader, is_alone) = (self.leader(), self.master_urls().len() == 1);
        match fault {
            Fault::Kill => self.kill("master", leader),
            Fault::Freeze => signal(self.pid("master", leader), Signal::STOP),
        }
        if is_alone {
            self.restart("master", leader);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| meanwhile(self)));
        match fault {
            Fault::Kill if !is_alone => self.restart("master", leader),
            Fault::Kill => {}
            Fault::Freeze => signal(self.pid("master", leader), Signal::CONT),
        }
        outcome.unwrap()
    }

    fn task_processes(&self) -> Vec<u32> {
        (1..=2).flat_map(|worker| self.task_pids(worker)).collect()
    }

    /// Holds a job among its reduces, with its maps done, until the leader is out of action.
    fn strike_among_reduces<T>(&mut self, fault: Fault, job: &str, meanwhile: impl FnOnce(&Site) -> T) -> T {
        let tasks = self.task_processes();
        wait_until("the reduces run", || self.attempts(job, "stage = 2") > 0);
        tasks.iter().for_each(|pid| signal(*pid, Signal::STOP));
        let (maps, reducing) = (self.attempts(job, "stage = 1"), self.attempts(job, "stage = 2 AND state = 'running'"));
        let outcome = self.without_leader(fault, |site| {
            tasks.iter().for_each(|pid| signal(*pid, Signal::CONT));
            meanwhile(site)
        });
        assert!(maps > 0 && reducing > 0, "the blow came too late");
        assert_eq!(self.attempts(job, "stage = 1 AND adopted"), maps, "after {fault:?}");
        assert_eq!(self.attempts(job, "stage <= 2 AND NOT adopted"), 0, "a task ran again after {fault:?}");
        let has_files = |worker| !files_under(&self.path(&format!("cluster/worker-{worker}/tasks"))).is_empty();
        wait_until("the job's files are gone", || !(1..=2).any(has_files));
        outcome
    }
}

/// The same groups, with reduces that last until they are struck.
fn slow_groups() -> String {
    GROUPS.replace(", 20)", ", 400)")
}

#[test]
fn a_query_keeps_its_finished_and_running_tasks() {
    for (masters, faults) in [(1, &[Fault::Kill][..]), (3, &[Fault::Kill, Fault::Freeze])] {
        let mut site = with_table(masters);
        for fault in faults {
            let running = site.begin(&totals_of(&format!("({})", slow_groups())));
            let rows = site.strike_among_reduces(*fault, &running.job.clone(), |_| running.rows());
            assert_eq!(rows, right_totals(), "{fault:?} of one of {masters}");
        }
    }
}

#[test]
fn an_insert_keeps_its_tasks_and_stores_each_row_once() {
    let mut site = with_table(3);
    site.sql("CREATE TABLE u (k BIGINT, c BIGINT, s BIGINT)");
    for fault in [Fault::Kill, Fault::Freeze] {
        let running = site.begin(&format!("INSERT INTO u {}", slow_groups()));
        site.strike_among_reduces(fault, &running.job.clone(), |_| running.rows());
        assert_eq!(site.sql(&format!("{}; DELETE FROM u", totals_of("u"))), right_totals(), "{fault:?}");
    }
}

#[test]
fn a_submitted_job_runs_on_under_its_number_without_a_client() {
    let mut site = with_table(1);
    let printed = succeeded(site.command("job submit").arg(format!("CREATE TABLE u AS {}", slow_groups())));
    let job = String::from_utf8(printed).unwrap().trim().to_owned();
    let state = format!("SELECT state FROM system.jobs WHERE id = {job}");
    site.strike_among_reduces(Fault::Kill, &job, |site| {
        wait_until("it has finished", || site.sql(&state) == "finished")
    });
    assert_eq!(site.sql(&totals_of("u")), right_totals());
    let later: u64 = site.sql("SELECT max(id) FROM system.jobs").parse().unwrap();
    assert!(later > job.parse().unwrap());
}

#[test]
fn a_result_goes_on_where_it_stopped_though_its_table_has_changed() {
    let mut site = with_table(3);
    let sql = "SELECT n, repeat('x', 400) || k FROM t ORDER BY n DESC";
    let mut client = site.script(sql).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(client.stdout.take().unwrap()).lines().skip(1);
    let mut numbers = lines.map(|line| line.unwrap().split(',').next().unwrap().parse::<u64>().unwrap());
    let mut read: Vec<u64> = numbers.by_ref().take(10).collect();
    site.sql("DELETE FROM t WHERE n % 2 = 0");
    site.without_leader(Fault::Kill, |_| read.extend(numbers.by_ref().take(ROWS as usize / 2)));
    site.without_leader(Fault::Freeze, |_| read.extend(numbers));
    assert!(read.into_iter().eq((0..ROWS).rev()) && client.wait().unwrap().success());
}

#[test]
fn a_session_keeps_its_settings_and_never_mistakes_a_lost_temporary_table() {
    let mut site = with_table(1);
    let mut shell =
        site.command("").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (shell.stdin.take().unwrap(), BufReader::new(shell.stdout.take().unwrap()).lines());
    let hour = "SELECT hour(TIMESTAMPTZ '2020-01-01 00:00:00+00');";
    writeln!(input, "SET timezone = 'Asia/Tokyo'; CREATE TEMPORARY TABLE t AS SELECT 1 AS n; {hour}").unwrap();
    assert_eq!(output.nth(1).unwrap().unwrap(), "9");
    site.without_leader(Fault::Kill, |_| writeln!(input, "{hour} SELECT count(*) FROM t;").unwrap());
    drop(input);
    assert_eq!(output.map(Result::unwrap).last().unwrap(), "9");
    let error = String::from_utf8(shell.wait_with_output().unwrap().stderr).unwrap();
    assert!(error.contains("temporary table t was lost"), "{error}");
}

#[test]
fn a_copy_keeps_the_file_that_it_reads() {
    let mut site = with_table(1);
    site.sql("COPY t TO 'mfs:///t.parquet'");
    let groups = slow_groups().replace("FROM t", "FROM 'mfs:///t.parquet'");
    let running = site.begin(&format!("COPY ({groups}) TO 'mfs:///groups.parquet'"));
    site.run("fs rm /t.parquet");
    site.strike_among_reduces(Fault::Kill, &running.job.clone(), |_| running.rows());
    assert_eq!(site.sql(&totals_of("'mfs:///groups.parquet'")), right_totals());
}

#[test]
fn a_submitted_job_can_be_killed_at_once_and_stays_killed() {
    let mut site = with_table(1);
    let submit = |site: &Site| {
        let printed = succeeded(site.command("job submit").arg("SELECT sum(range % 7) FROM range(1000000000000)"));
        String::from_utf8(printed).unwrap().trim().to_owned()
    };
    let (first, second) = (submit(&site), submit(&site));
    site.run(&format!("job kill {first}"));
    site.without_leader(Fault::Kill, |site| site.run(&format!("job kill {second}")));
    assert_eq!(
        site.sql(&format!("SELECT id, state FROM system.jobs WHERE id IN ({first}, {second})")),
        format!("{second},killed")
    );
}
