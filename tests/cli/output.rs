use std::io::Read;

use arrow::ipc::reader::StreamReader;

use super::*;

const ROWS: &str = "SELECT * FROM (VALUES (1, 'a|b,東'), (20, ''), (300, NULL)) t(n, word) ORDER BY n";

#[test]
fn each_format_tells_null_from_empty_text() {
    let sandbox = Sandbox::new();
    let table = "\
┌─────┬────────┐
│   n │ word   │
├─────┼────────┤
│   1 │ a|b,東 │
│  20 │        │
│ 300 │ NULL   │
└─────┴────────┘
3 rows
";
    let objects = [r#"{"n":1,"word":"a|b,東"}"#, r#"{"n":20,"word":""}"#, r#"{"n":300,"word":null}"#];
    for (format, expected) in [
        ("csv", "n,word\n1,\"a|b,東\"\n20,\"\"\n300,\n"),
        ("tsv", "n\tword\n1\ta|b,東\n20\t\"\"\n300\t\n"),
        ("jsonl", &format!("{}\n", objects.join("\n"))),
        ("json", &format!("[\n{}\n]\n", objects.join(",\n"))),
        ("markdown", "| n | word |\n| ---: | --- |\n| 1 | a\\|b,東 |\n| 20 |  |\n| 300 | NULL |\n"),
        ("table", table),
    ] {
        assert_eq!(sandbox.run(&["--format", format, "-c", ROWS]).success(), expected, "{format}");
    }
}

#[test]
fn a_table_spells_an_interval_as_a_cast_does() {
    let sql = "SELECT TIMESTAMP '2024-01-02 01:30:59' - TIMESTAMP '2024-01-01' AS span, NULL::INTERVAL AS gap";
    let out = Sandbox::new().run(&["--format", "table", "-c", sql]).success();
    assert!(out.contains("│ 1 day 01:30:59 │ NULL │"), "{out}");
}

#[test]
fn an_empty_result_keeps_its_shape() {
    let sandbox = Sandbox::new();
    for (format, expected) in [("csv", "n\n"), ("json", "[]\n"), ("jsonl", ""), ("markdown", "| n |\n| ---: |\n")] {
        assert_eq!(sandbox.run(&["--format", format, "-c", "SELECT 1 AS n WHERE false"]).success(), expected);
    }
}

#[test]
fn arrow_is_one_stream_for_each_result() {
    let sandbox = Sandbox::new();
    let output = sandbox.command(&["--format", "arrow", "-c", &format!("{ROWS}; SELECT 7 AS m")]).output().unwrap();
    let mut bytes = &output.stdout[..];
    for (name, rows) in [("n", 3), ("m", 1)] {
        let stream = StreamReader::try_new(&mut bytes, None).unwrap();
        assert_eq!(stream.schema().field(0).name(), name);
        assert_eq!(stream.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), rows);
    }
    assert!(bytes.is_empty());
}

#[test]
fn a_table_off_the_screen_has_every_row_and_no_control_characters() {
    let sandbox = Sandbox::new();
    let out =
        sandbox.run(&["--format", "table", "-c", "SELECT n, chr(27) || '[2J' AS s FROM range(10050) t(n)"]).success();
    assert_eq!(out.matches("\\u{1b}[2J").count(), 10_050);
    assert!(!out.contains('\u{1b}') && out.ends_with("10050 rows\n"));
}

#[test]
fn rows_expand_and_results_are_charted() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.sql("\\x\nSELECT 1 AS a, 'NULL' AS bb"), "── row 1 ──\na  │ 1\nbb │ 'NULL'\n1 row\n");
    let out = sandbox.sql("SELECT * FROM (VALUES ('up', 3), ('down', -1)) t(way, n) ORDER BY n;\n\\chart");
    let bar = |length| "█".repeat(length);
    let expected = format!("n\ndown -1 {}│\nup    3 {}│{}▊\n", bar(17), " ".repeat(17), bar(51));
    assert_eq!(out.strip_prefix("way,n\ndown,-1\nup,3\n"), Some(expected.as_str()));
    sandbox.run(&["-c", "SELECT 'a';\n\\chart"]).fails(1, &["no column of numbers"]);
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let sandbox = Sandbox::new();
    for format in ["csv", "table", "arrow"] {
        let mut started = sandbox.start(&["--format", format, "-c", "SELECT * FROM range(1000000)"]);
        started.0.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
        assert_eq!(started.ended().code(), Some(0));
        assert_eq!(std::io::read_to_string(started.0.stderr.take().unwrap()).unwrap(), "");
    }
}
