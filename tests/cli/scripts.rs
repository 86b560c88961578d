use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use super::*;

const SCRIPT: &str = "-- a comment; with a semicolon\nSELECT 'a;b' AS x; /* ; */\nSELECT\n  2 AS y";

#[test]
fn statements_come_from_an_argument_a_file_or_standard_input() {
    let sandbox = Sandbox::new();
    sandbox.put("plain.sql", SCRIPT);
    let windows = format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n"));
    sandbox.put("windows.sql", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for finished in [
        sandbox.run(&["-c", SCRIPT]),
        sandbox.run(&["-f", "plain.sql"]),
        sandbox.run(&["-f", "windows.sql"]),
        sandbox.feed(&[], SCRIPT),
        sandbox.feed(&[], windows),
    ] {
        assert_eq!(finished.success(), "x\n\"a;b\"\ny\n2\n");
    }
    assert_eq!(sandbox.run(&[]).success(), "");
}

#[test]
fn the_tour_runs() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["-f", "examples/tour.sql"]);
    let out = finish(command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")), b"").success();
    for part in ["city,trips,fares,median_km\nOsaka,", "█", "country,started,fare\nBrazil,", "combine"] {
        assert!(out.contains(part), "no {part:?} in {out}");
    }
}

#[test]
fn a_variable_is_a_value_and_never_sql() {
    let sandbox = Sandbox::new();
    let sql = "SELECT count(*) AS n, :city AS city FROM 'trips.csv' WHERE city = :city AND fare > :least";
    let run = |city| sandbox.run(&["--var", city, "--var", "least=3", "-c", sql]).success();
    assert_eq!(run("city=Oslo"), "n,city\n1,Oslo\n");
    assert_eq!(run("city=x' OR 'a'='a"), "n,city\n0,x' OR 'a'='a\n");
    sandbox.run(&["-c", sql]).fails(1, &["city"]);
}

#[test]
fn timing_goes_to_standard_error() {
    let finished =
        Sandbox::new().run(&["--timing", "--memory", "64MB", "--slots", "1", "-c", "SELECT 1 AS a; SELECT 2 AS b"]);
    assert_eq!((finished.status, finished.out.as_str()), (Some(0), "a\n1\nb\n2\n"));
    let seconds = |line: &str| line.strip_prefix("Time: ")?.strip_suffix(" s")?.parse::<f64>().ok();
    assert_eq!(finished.err.lines().map(|line| seconds(line).is_some()).collect::<Vec<_>>(), [true, true]);
}

#[test]
fn tables_last_in_their_data_directory() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.sql("CREATE EXTERNAL TABLE trips STORED AS CSV LOCATION 'trips.csv'"), "");
    let count = "SELECT count(*) AS n FROM trips";
    assert_eq!(sandbox.sql(count), "n\n3\n");
    assert!(sandbox.sql("\\dt").contains("trips"));
    assert!(sandbox.sql("\\d trips").contains("fare,DOUBLE"));
    sandbox.run(&["--data-dir", "elsewhere", "-c", count]).fails(1, &["trips"]);
    assert_eq!(sandbox.sql("DROP TABLE trips"), "");
    sandbox.run(&["-c", count]).fails(1, &["trips"]);
}

#[test]
fn commands_work_in_scripts() {
    let sandbox = Sandbox::new();
    sandbox.put("inner.sql", "SELECT 1 AS a;\n");
    let script = "\\o out.jsonl\n\\i inner.sql\n\\o\n\\format tsv\nSELECT 2 AS b, '\n\\q' AS c;\n\\q\nSELECT 3;";
    assert_eq!(sandbox.feed(&[], script).success(), "b\tc\n2\t\"\n\\q\"\n");
    assert_eq!(sandbox.get("out.jsonl"), "{\"a\":1}\n");
    assert!(sandbox.sql("\\help").contains("\\chart"));

    sandbox.put("loop.sql", "\\i loop.sql\n");
    sandbox.run(&["-f", "loop.sql"]).fails(1, &["include each other", "loop.sql:1"]);
    sandbox.run(&["-c", "\\format xml"]).fails(1, &["\\format", "markdown"]);
    sandbox.run(&["-c", "\\nothing"]).fails(1, &["no command \\nothing", "\\help"]);
}

#[test]
fn a_statement_is_answered_before_the_next_is_written() {
    let sandbox = Sandbox::new();
    for signal in [Signal::INT, Signal::TERM] {
        let mut started = sandbox.start(&["--format", "jsonl"]);
        let mut lines = BufReader::new(started.0.stdout.take().unwrap()).lines();
        for n in 1..3 {
            writeln!(started.0.stdin.as_ref().unwrap(), "SELECT {n} AS n;").unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), format!("{{\"n\":{n}}}"));
        }
        // What has been read of a statement must not run when a signal ends the input.
        writeln!(started.0.stdin.as_ref().unwrap(), "COPY (SELECT 1) TO 'half.csv'").unwrap();
        started.signal(signal);
        assert_eq!(started.ended().signal(), Some(signal.as_raw()));
        assert!(!sandbox.path("half.csv").exists());
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let sandbox = Sandbox::new();
    for (arguments, said) in [
        (&["--frmat", "csv"][..], "--format"),
        (&["--format", "xml"], "markdown"),
        (&["--memory", "512"], "512MB"),
        (&["--slots", "0"], "--slots"),
        (&["--var", "city"], "NAME=VALUE"),
        (&["-c", "SELECT 1", "-f", "a.sql"], "cannot be used with"),
        (&["-c", "SELECT 1", "completions", "bash"], "do not go with a command"),
    ] {
        assert_eq!(sandbox.run(arguments).fails(2, &[said]).out, "");
    }
}

#[test]
fn help_has_examples_and_shells_get_completions() {
    let sandbox = Sandbox::new();
    assert!(sandbox.run(&["--help"]).success().contains("GROUP BY city"));
    assert_eq!(sandbox.run(&["--version"]).success(), concat!("mapfold ", env!("CARGO_PKG_VERSION"), "\n"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(sandbox.run(&["completions", shell]).success().contains("data-dir"));
    }
}
