//! Programs that fail, and jobs that are stopped.

use rustix::process::Signal;

use crate::harness::{Site, failed, is_running, signal, wait_until};
use crate::{noted, notices};

#[test]
fn a_failing_programs_last_words_reach_the_user() {
    let site = Site::embedded();
    site.put("/in", "a\n");
    let job = |programs| site.job("--input /in --output /out", programs);
    failed(
        &mut job(&["seq 100000 >&2; echo 'it broke' >&2; exit 3"]),
        &["mapper", "mfs:///in", "status 3", "100000\nit broke"],
    );
    failed(&mut job(&["cat", "kill -SEGV $$"]), &["the reducer", "signal 11"]);
    failed(&mut job(&["cat", "cat", "./typo.py"]), &["the combiner", "not found", "--file"]);
    failed(&mut job(&["seq 2000 | sed 's/.*/reporter:counter:g,&,1/' >&2"]), &["at most 1000 different counters"]);
    assert!(!site.succeeds("fs ls /out"));
    assert_eq!(site.block_files("data").len(), 1);
}

#[test]
fn a_failed_attempt_leaves_neither_lines_nor_counts() {
    let site = Site::embedded();
    site.put("/in", "a\n");
    let mapper =
        format!("cat; echo reporter:counter:g,runs,1 >&2; ! mkdir {} 2>/dev/null", site.path("once").display());
    assert_eq!(notices(&mut site.job("--input /in --output /out", &[&mapper])), "counter g, runs: 1\n");
    assert_eq!(site.parts("/out"), "a\n");
}

#[test]
fn records_that_crash_the_mapper_are_found_skipped_and_saved() {
    let (site, is_bad) = (Site::embedded(), |n: &u32| [0, 31_337, 49_999].contains(n));
    site.put("/in", (0..50_000).map(|n| format!("{n}{}\n", if is_bad(&n) { " bad" } else { "" })).collect::<String>());
    let mapper = r#"awk '/bad/ { print "no " $1 > "/dev/stderr"; exit 2 } { print }
        END { print "reporter:counter:g,seen," NR > "/dev/stderr" }'"#;
    let job = |limit, mapper| site.job(&format!("--input /in --output /out --max-bad-records {limit}"), &[mapper]);
    failed(&mut job(0, mapper), &["status 2"]);
    failed(&mut job(2, mapper), &["more than 2 records are bad"]);
    failed(&mut job(100_000, "./typo"), &["not found"]);
    let said = notices(&mut job(3, mapper));
    assert!(said.contains("skipped 3 bad records") && said.contains("counter g, seen: 49997"), "{said}");
    assert!(site.parts("/out") == (0..50_000).filter(|n| !is_bad(n)).map(|n| format!("{n}\n")).collect::<String>());
    assert_eq!(
        site.sql("SELECT source, record, cause FROM 'mfs:///bad-records' WHERE record LIKE '3%'"),
        "mfs:///in,31337 bad,the mapper exited with status 2: no 31337"
    );
}

#[test]
fn nothing_that_a_program_starts_outlives_its_attempt() {
    for stop in [None, Some(Signal::INT), Some(Signal::KILL)] {
        let site = Site::embedded();
        site.put("/in", "a\n");
        let pids = site.path("pids").display().to_string();
        let escapee = if cfg!(target_os = "linux") { "setsid" } else { "" };
        let end = if stop.is_some() { "wait" } else { "cat" };
        let mapper = format!("trap '' INT TERM; sleep 600 & a=$!; {escapee} sleep 600 & echo $$ $a $! > {pids}; {end}");
        let mut job =
            site.job("--input /in --output /out", &[&mapper]).stderr(std::process::Stdio::null()).spawn().unwrap();
        wait_until("the mapper has started", || noted(&site, "pids").len() == 3);
        stop.into_iter().for_each(|stop| signal(job.id(), stop));
        assert_eq!(job.wait().unwrap().success(), stop.is_none());
        wait_until("its processes are gone", || !noted(&site, "pids").into_iter().any(is_running));
        assert_eq!(site.succeeds("fs ls /out"), stop.is_none());
    }
}

#[test]
fn a_failure_inside_a_pipeline_is_shown_and_input_that_cannot_be_decoded_is_refused() {
    let site = Site::embedded();
    ["/in.txt", "/in.bz2"].into_iter().for_each(|path| site.put(path, "a\n"));
    let ended = site.job("--input /in.txt --output /out", &["no-such-program | cat"]).output().unwrap();
    assert!(ended.status.success() && String::from_utf8_lossy(&ended.stderr).contains("no-such-program"), "{ended:?}");
    crate::harness::failed(&mut site.job("--input /in.bz2 --output /raw", &["cat"]), &["in.bz2", "gzip or zstd"]);
}

#[test]
fn a_program_inherits_no_open_file() {
    let site = Site::embedded();
    site.put("/in.txt", "a secret\n");
    let job = site.job("--input /in.txt --output /out", &["cat /dev/fd/7 || echo closed"]);
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#"exec "$@" 7<upload"#, "sh"]).arg(job.get_program()).args(job.get_args());
    crate::harness::succeeded(
        shell.current_dir(&site.dir).env("MAPFOLD_DATA_DIR", site.path("data")).env_remove("MAPFOLD_URL"),
    );
    assert_eq!(site.cat("/out/part-00000"), b"closed\n");
}
