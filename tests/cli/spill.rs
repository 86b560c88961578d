//! Spill files are private, and outlive neither their query nor, for long, their process.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};

use rustix::process::Signal;

use super::*;

/// Every key is new, so little memory is soon full.
fn grouping(rows: u64, value: &str) -> String {
    format!(
        "SELECT count(*) AS n, sum({value}) AS total FROM (SELECT n * 1000003 AS k, count(*) AS c FROM range({rows}) t(n) GROUP BY k)"
    )
}

impl Sandbox {
    /// Everything in the temporary directory, folders first.
    fn temporary(&self) -> Vec<PathBuf> {
        let pattern = format!("{}/**/*", self.path("tmp").display());
        glob::glob(&pattern).unwrap().flatten().collect()
    }

    fn start_spilling(&self) -> Started {
        let started = self.start(&["--memory", "8MB", "--slots", "1", "-c", &grouping(1_000_000_000_000, "c")]);
        let has_data = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.len() > 1000);
        wait_for("a spill file", || self.temporary().into_iter().find(has_data));
        started
    }
}

#[test]
fn they_are_private_and_go_when_a_signal_stops_the_program() {
    for signal in [Signal::INT, Signal::TERM] {
        let sandbox = Sandbox::new();
        let mut started = sandbox.start_spilling();
        let folder = &sandbox.temporary()[0];
        assert!(folder.file_name().unwrap().to_str().unwrap().starts_with("mapfold-spill-"));
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o077, 0);
        started.signal(signal);
        assert_eq!(started.ended().signal(), Some(signal.as_raw()));
        assert_eq!(sandbox.temporary(), [] as [PathBuf; 0]);
    }
}

#[test]
fn they_go_after_success_and_after_an_error() {
    let sandbox = Sandbox::new();
    let run = |value| sandbox.run(&["--memory", "8MB", "-c", &grouping(600_000, value)]);
    assert_eq!(run("c").success(), "n,total\n600000,600000\n");
    assert_eq!(sandbox.temporary(), [] as [PathBuf; 0]);
    run("1 / (c - 1)").fails(1, &["zero"]);
    assert_eq!(sandbox.temporary(), [] as [PathBuf; 0]);
}

#[test]
fn those_of_a_killed_process_go_at_the_next_start() {
    let sandbox = Sandbox::new();
    let mut started = sandbox.start_spilling();
    let folder = sandbox.temporary()[0].clone();
    sandbox.run(&["--data-dir", "other", "-c", "SELECT 1"]).success();
    assert!(folder.exists(), "those of a live process stay");
    started.signal(Signal::KILL);
    started.ended();
    assert!(folder.exists());
    sandbox.sql("SELECT 1");
    assert_eq!(sandbox.temporary(), [] as [PathBuf; 0]);
}

/// A limit on the size of files fails a write as a full disk does, and needs no privileges.
#[test]
fn a_disk_that_takes_no_more_is_named() {
    let sandbox = Sandbox::new();
    sandbox.put("out.csv", "old\n");
    let copy = "COPY (SELECT * FROM range(100000)) TO 'out.csv'".to_owned();
    for (sql, named) in [(grouping(600_000, "c"), "mapfold-spill-"), (copy, "out.csv")] {
        let mut command = sandbox.command(&["--memory", "8MB", "-c", &sql]);
        let limit = rustix::process::Rlimit { current: Some(100_000), maximum: Some(100_000) };
        // SAFETY: setting a limit is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(rustix::process::setrlimit(rustix::process::Resource::Fsize, limit)?)) };
        finish(&mut command, b"").fails(1, &[named, "File too large"]);
        assert_eq!(sandbox.temporary(), [] as [PathBuf; 0]);
    }
    assert_eq!(sandbox.get("out.csv"), "old\n");
}

#[test]
fn an_idle_process_gives_back_what_its_query_took() {
    const MB: u64 = 1000;
    let sandbox = Sandbox::new();
    let mut started = sandbox.start(&["--memory", "4GB"]);
    let sql = "SELECT count(*) FROM (SELECT DISTINCT repeat('x', 20000) || n FROM range(15000) t(n));";
    writeln!(started.0.stdin.as_mut().unwrap(), "{sql}").unwrap();
    let kilobytes = |field: &str| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", started.0.id())).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    wait_for("the query to take memory", || (kilobytes("VmHWM:") > 400 * MB).then_some(()));
    wait_for("it to be given back", || (kilobytes("RssAnon:") < 150 * MB).then_some(()));
}
