//! Jobs on a cluster: recovery, and who may run programs as whom.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::harness::{BRISK, Site, failed, is_running, wait_until};
use crate::{book, clicks, noted, notices, shipping};

/// Kills a worker while every reducer is held back, so that finished maps and running reducers are lost.
fn survives_a_lost_worker(input: String, files: &[&str], [mapper, reducer]: [&str; 2]) -> (Vec<String>, String) {
    let mut site = Site::cluster(3, 1, BRISK);
    site.put("/in", input);
    let (pids, gate) = (site.path("pids").display().to_string(), site.path("gate").display().to_string());
    let held = format!("echo $$ >> {pids}; until [ -e {gate} ]; do sleep 0.05; done; {reducer}");
    let arguments = format!("--input /in --output /out --reducers 6{}", shipping(files));
    let job = site.job(&arguments, &[mapper, &held]).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("each worker runs a reducer", || noted(&site, "pids").len() >= 3);
    site.kill("worker", 2);
    wait_until("its reducer has died with it", || !noted(&site, "pids").into_iter().all(is_running));
    assert!(!site.succeeds("fs ls /out"));
    site.write("gate", "");
    let ended = job.wait_with_output().unwrap();
    let said = String::from_utf8(ended.stderr).unwrap();
    assert!(ended.status.success(), "{said}");
    assert_eq!(site.column("fs ls /out", 0).len(), 6);
    (site.sorted("/out"), said)
}

#[test]
fn a_word_count_survives_a_lost_worker() {
    let (text, counts) = book(50_000);
    let outcome = survives_a_lost_worker(text, &["words.py", "sum.py"], ["./words.py", "./sum.py"]);
    assert!(outcome.0 == counts);
    assert_eq!(outcome.1, "counter words, lines: 50000\n");
}

#[test]
fn sessionising_survives_a_lost_worker() {
    let (log, sessions) = clicks(60_000);
    let programs = ["awk -f clicks.awk", "awk -f sessions.awk"];
    assert!(survives_a_lost_worker(log, &["clicks.awk", "sessions.awk"], programs).0 == sessions);
}

#[test]
fn a_job_survives_the_loss_of_its_master() {
    let (mut site, (log, sessions)) = (Site::with_masters(3, 2, BRISK), clicks(20_000));
    site.put("/in", log);
    let (pids, gate) = (site.path("pids").display().to_string(), site.path("gate").display().to_string());
    let held = format!("echo $$ >> {pids}; until [ -e {gate} ]; do sleep 0.05; done; awk -f sessions.awk");
    let arguments = format!("--input /in --output /out --reducers 3{}", shipping(&["clicks.awk", "sessions.awk"]));
    let mut job = site.job(&arguments, &["awk -f clicks.awk", &held]).spawn().unwrap();
    wait_until("a reducer runs", || !noted(&site, "pids").is_empty());
    site.kill("master", site.leader());
    site.write("gate", "");
    assert!(job.wait().unwrap().success());
    assert!(site.sorted("/out") == sessions);
}

#[test]
fn a_program_that_fails_or_hangs_fails_its_job_and_one_that_reports_lives() {
    let site = Site::cluster(1, 1, "[tracker]\nheartbeat_seconds = 0.1\nhung_task_seconds = 2\nmax_task_failures = 1");
    site.put("/in", "a\n");
    let job = |mapper| site.job("--input /in --output /out", &[mapper]);
    failed(&mut job("seq 100000 >&2; exit 3"), &["status 3", "99999\n100000"]);
    failed(&mut job("sleep 600"), &["no progress"]);
    notices(&mut job("for n in $(seq 15); do echo reporter:status:$n >&2; sleep 0.2; done"));
}

fn as_alice(site: &mut Site) {
    site.endpoint["token"] = site.run("user add alice").trim().into();
    site.put("/mine", "a\n");
}

#[test]
fn programs_are_for_administrators_unless_a_system_user_is_named() {
    let mut site = Site::cluster(1, 1, "");
    site.put("/in", "a\n");

    let local = format!("--input file://{} --output /out", site.path("upload").display());
    failed(&mut site.job(&local, &["cat"]), &["outside the folders"]);
    notices(&mut site.job("--input /in --output /given --env PASSWORD=hush", &["echo $PASSWORD"]));
    let history = site.run("job list");
    assert!(site.parts("/given") == "hush\n" && history.contains("PASSWORD") && !history.contains("hush"));
    as_alice(&mut site);
    failed(&mut site.job("--input /mine --output /out", &["cat"]), &["only an administrator", "program_user"]);
}

#[test]
fn the_named_system_user_reads_neither_blocks_nor_credentials() {
    let mut site = Site::cluster(1, 1, "program_user = 'nobody'");
    std::fs::set_permissions(site.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    site.put("/secret", "hush\n");
    as_alice(&mut site);
    failed(&mut site.job("--input /secret --output /out", &["cat"]), &["/secret"]);
    let blocks = site.block_files("cluster");
    let private = [blocks[0].clone(), site.path("cluster/endpoint.json"), site.path("cluster/worker-1.toml")];
    let private = private.map(|path| path.display().to_string()).join(" ");
    site.write("own.sh", "cat; id -un; touch \"$HOME/scratch\"");
    let mapper =
        format!("sh \"$PWD/own.sh\" && for file in {private} /proc/$PPID/environ; do test -r $file || echo no; done");
    let mut job = site.job("--input /mine --output /out --file own.sh", &[&mapper]);
    if rustix::process::geteuid().is_root() {
        notices(&mut job);
        assert_eq!(site.parts("/out"), "a\nnobody\nno\nno\nno\nno\n");
        notices(&mut site.job("--input /mine --output /none --max-bad-records 1", &["! grep a"]));
        assert_eq!(site.sql("SELECT record FROM 'mfs:///bad-records-alice'"), "a");
    } else {
        failed(&mut job, &["cannot run it as nobody"]);
    }
}
