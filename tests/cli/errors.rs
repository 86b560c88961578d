use super::*;

#[test]
fn a_bad_query_gets_its_place_and_a_hint() {
    let sandbox = Sandbox::new();
    sandbox.put(
        "report.sql",
        "SELECT 1 AS a;\n\nSELECT city,\n  '東', sum(fair)\nFROM 'trips.csv' GROUP BY city;\nSELECT 2;\n",
    );
    let place = " --> report.sql:4:12\n4 |   '東', sum(fair)\n  |             ^^^^\nhint: did you mean \"fare\"?\n";
    assert_eq!(sandbox.run(&["-f", "report.sql"]).fails(1, &["fair", place]).out, "a\n1\n");
    sandbox.run(&["-c", "SELECT 1; SELECT 1 + FROM"]).fails(1, &["line 1, column ", "^"]);
}

#[test]
fn a_statement_that_fails_as_it_runs_stops_the_script_and_is_located() {
    let script = "SELECT 1 AS a;\n\nSELECT 1 / (fare - 10) FROM 'trips.csv';\nSELECT 2;";
    let finished = Sandbox::new().feed(&[], script).fails(1, &["zero", "standard input:3"]);
    assert_eq!(finished.out, "a\n1\n");
}

#[test]
fn a_script_that_cannot_be_read_is_named() {
    let sandbox = Sandbox::new();
    sandbox.run(&["-f", "none.sql"]).fails(1, &["cannot read none.sql: No such file"]);
    sandbox.put("latin.sql", b"SELECT 1;\nSELECT 'Z\xfcrich';");
    sandbox.run(&["-f", "latin.sql"]).fails(1, &["not UTF-8", "latin.sql:2"]);
    sandbox.feed(&[], "x".repeat(mapfold_sql::MAX_STATEMENT_BYTES + 1)).fails(1, &["longer than the limit of"]);
}

#[test]
fn a_missing_or_damaged_file_is_named() {
    let sandbox = Sandbox::new();
    sandbox.sql("COPY (SELECT n % 100 AS k, n FROM range(5000) t(n)) TO 'sound.parquet'");
    let mut bytes = std::fs::read(sandbox.path("sound.parquet")).unwrap();
    sandbox.put("short.parquet", &bytes[..bytes.len() / 2]);
    bytes[4..2000].fill(0xff);
    sandbox.put("pages.parquet", bytes);
    sandbox.put("ragged.csv", "k,n\n1,2\n3\n");
    for (name, said) in [
        ("none.parquet", "No such file"),
        ("none/*.csv", "no files match"),
        ("short.parquet", "damaged"),
        ("pages.parquet", "damaged"),
        ("ragged.csv", "line 3"),
    ] {
        let finished =
            sandbox.run(&["-c", &format!("SELECT k, sum(n) FROM '{name}' GROUP BY k")]).fails(1, &[name, said]);
        assert_eq!(finished.out, "");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_named() {
    let sandbox = Sandbox::new();
    sandbox.run(&["-c", "COPY (SELECT 1) TO '/dev/full' (FORMAT parquet)"]).fails(1, &["/dev/full: No space left"]);
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    finish(sandbox.command(&["-c", "SELECT 1"]).stdout(full), b"").fails(1, &["standard output: No space left"]);
}
