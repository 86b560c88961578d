//! Stored tables across processes, and `mfs://` in SQL. tests/sql/tables.slt has the statements one by one.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};

use mapfold_storage::Store;
use parquet::file::metadata::ParquetMetaDataReader;

use crate::cluster::flip_a_byte;
use crate::harness::{Site, failed, wait_until};

/// Starts a script and returns once it has printed something. If it has much to print, it then waits for a reader.
fn stalled(site: &Site, sql: &str) -> (Child, BufReader<std::process::ChildStdout>) {
    let mut child = site.script(sql).stdout(Stdio::piped()).spawn().unwrap();
    let mut out = BufReader::new(child.stdout.take().unwrap());
    assert!(!out.fill_buf().unwrap().is_empty());
    (child, out)
}

const MUCH: &str = "SELECT * FROM range(1000000)";

#[test]
fn a_query_without_tables_makes_no_data_directory() {
    let site = Site::embedded();
    site.sql("CREATE TEMP VIEW v AS SELECT 1 AS n; SELECT * FROM v; SHOW TABLES");
    failed(&mut site.script("SELECT * FROM missing"), &["missing"]);
    assert!(!site.path("data").exists());
}

#[test]
fn tables_last_between_runs_and_only_sql_changes_their_files() {
    let site = Site::embedded();
    site.write("in/trips.csv", "city,km\nOslo,3\nLima,4\n");
    site.sql(
        "CREATE EXTERNAL TABLE trips STORED AS CSV LOCATION 'in/'; CREATE TABLE Daily AS SELECT * FROM trips;
         CREATE VIEW far AS SELECT city FROM 'in/trips.csv' WHERE km > 3; CREATE TEMP TABLE gone AS SELECT 1 AS n",
    );
    assert_eq!(site.sql("SHOW TABLES"), "Daily far trips");
    let mut elsewhere = site.script("SELECT city, (SELECT sum(km) FROM trips) FROM far");
    assert!(crate::harness::succeeded(elsewhere.current_dir("/")).ends_with(b"Lima,7\n"));
    assert_eq!(site.sql("SELECT sum(km) FROM 'mfs:///tables/daily'"), "7");
    for command in ["rm -r /tables", "rm /tables/daily/*", "mv /tables/daily /x", "put in/trips.csv /tables/daily"] {
        site.refuses(&format!("fs {command}"), &["only SQL"]);
    }
    failed(&mut site.script("COPY (SELECT 1) TO 'mfs:///tables/daily/x.parquet'"), &["only SQL"]);
    site.sql("DROP TABLE trips, daily");
    assert!(site.path("in/trips.csv").exists() && site.block_files("").is_empty());
}

#[test]
fn two_processes_share_a_directory_and_either_may_leave_first() {
    let site = Site::embedded();
    site.sql("CREATE TABLE t AS SELECT 1 AS n");
    let (mut first, mut first_out) =
        stalled(&site, &format!("INSERT INTO t VALUES (2); {MUCH}; INSERT INTO t VALUES (4)"));
    let (mut second, mut second_out) =
        stalled(&site, &format!("INSERT INTO t VALUES (3); {MUCH}; SELECT sum(n) FROM t"));
    first_out.read_to_end(&mut Vec::new()).unwrap();
    assert!(first.wait().unwrap().success());
    let mut printed = String::new();
    second_out.read_to_string(&mut printed).unwrap();
    assert!(second.wait().unwrap().success() && printed.ends_with("\n10\n"));
}

#[test]
fn racing_processes_found_one_store_and_lose_no_insert() {
    let site = Site::embedded();
    let start = |n| {
        let inserts = format!("INSERT INTO t VALUES ({n});").repeat(5);
        site.script(&format!("CREATE TABLE IF NOT EXISTS t (n INTEGER); {inserts}")).spawn().unwrap()
    };
    Vec::from_iter((1..=4).map(start)).iter_mut().for_each(|writer| assert!(writer.wait().unwrap().success()));
    assert_eq!(site.sql("SELECT count(*), sum(n) FROM t"), "20,50");
}

#[test]
fn racing_updates_happen_whole_or_fail_cleanly() {
    let site = Site::embedded();
    site.sql("CREATE TABLE t AS SELECT 0 AS n FROM range(50000)");
    let start = |_| site.script("UPDATE t SET n = n + 1").stderr(Stdio::piped()).spawn().unwrap();
    let mut done = 0;
    for writer in Vec::from_iter((0..6).map(start)) {
        let ended = writer.wait_with_output().unwrap();
        assert!(ended.status.success() || String::from_utf8_lossy(&ended.stderr).contains("changed nothing"));
        done += u32::from(ended.status.success());
    }
    assert_eq!(site.sql("SELECT count(*), min(n), max(n), max(n) > 0 FROM t"), format!("50000,{done},{done},true"));
}

#[test]
fn readers_see_whole_versions_while_a_table_is_overwritten() {
    let site = Site::embedded();
    let version = |n| format!("SELECT {n} AS version, range % 4 AS part FROM range(4000)");
    site.sql(&format!("CREATE TABLE t PARTITIONED BY (part) AS {}", version(0)));
    let script: String = (1..=15).map(|n| format!("INSERT OVERWRITE t {};", version(n))).collect();
    let mut writer = site.script(&script).spawn().unwrap();
    while writer.try_wait().unwrap().is_none() {
        let seen = site.sql(&"SELECT count(*) AS n, count(DISTINCT version) AS v FROM t;".repeat(5));
        assert_eq!(seen, ["4000,1"; 5].join(" n,v "));
    }
    assert!(writer.wait().unwrap().success());
    assert_eq!((site.sql("SELECT max(version) FROM t").as_str(), site.block_files("").len()), ("15", 4));
}

#[test]
fn a_killed_session_leaves_no_temporary_blocks() {
    let site = Site::embedded();
    let (mut session, _out) = stalled(&site, &format!("CREATE TEMP TABLE t AS SELECT 1 AS n; {MUCH}"));
    assert_eq!((site.sql("SHOW TABLES").as_str(), site.block_files("").len()), ("", 1));
    session.kill().unwrap();
    session.wait().unwrap();
    wait_until("another process has collected them", || site.succeeds("fs ls") && site.block_files("").is_empty());
}

#[test]
fn partitions_that_are_not_wanted_are_not_opened() {
    let site = Site::embedded();
    site.sql("CREATE TABLE t (n INTEGER, city TEXT) PARTITIONED BY (city); INSERT INTO t VALUES (1, 'Oslo')");
    flip_a_byte(&site.block_files("")[0]);
    site.sql("INSERT INTO t VALUES (2, 'Lima'), (3, 'Rome')");
    assert_eq!(site.sql("SELECT sum(n) FROM t WHERE upper(city) <> 'OSLO' AND n > 0"), "5");
    site.sql("UPDATE t SET n = 9 WHERE city = 'Rome'");
    failed(&mut site.script("SELECT sum(n) FROM t"), &["city=Oslo", "checksum"]);
    site.sql("INSERT OVERWRITE t PARTITION (city = 'Oslo') VALUES (4)");
    assert_eq!(site.sql("SELECT sum(n) FROM t"), "15");
}

#[test]
fn an_insert_over_quota_changes_nothing() {
    let site = Site::embedded();
    site.sql("CREATE TABLE t AS SELECT 0.5::DOUBLE AS x");
    site.run("quota set /tables --space 20KB");
    let before = (site.count("/tables"), site.block_files(""));
    let words = ["/tables/t is over its space quota", "needs", "left", "mapfold quota set /tables"];
    failed(&mut site.script("INSERT INTO t SELECT random() FROM range(10000)"), &words);
    assert_eq!((site.count("/tables"), site.block_files("")), before);
}

#[test]
fn records_that_cross_blocks_are_counted_once() {
    let site = Site::embedded();
    let (mut csv, mut json) = (b"n,text\n".to_vec(), Vec::new());
    for n in 1..=400 {
        // Some records are longer than a block.
        let text = "x".repeat(if n % 50 == 0 { 3000 } else { n % 37 });
        writeln!(csv, "{n},\"{text}\n0,{text}\"").unwrap();
        writeln!(json, "{{\"n\": {n}, \"text\": \"{text}\\n0,{text}\"}}").unwrap();
    }
    site.write("in/a.csv", csv);
    site.write("in/a.jsonl", json);
    site.write("in/_SUCCESS", "");
    site.run("fs put in /raw --block-size 1KiB");
    site.sql("COPY (SELECT * FROM 'mfs:///raw/*.jsonl') TO 'mfs:///copy/a.csv'");
    let totals = |from| site.sql(&format!("SELECT count(*), sum(n), sum(length(text)) FROM '{from}'"));
    assert!(totals("in/a.csv").starts_with("400,80200,"));
    for from in ["mfs:///raw/a.csv", "mfs:///raw/a.jsonl", "mfs:///copy"] {
        assert_eq!(totals(from), totals("in/a.csv"), "{from}");
    }
}

#[test]
fn no_row_group_of_stored_parquet_crosses_a_block() {
    let site = Site::embedded();
    site.sql("COPY (SELECT random() AS x FROM range(20000)) TO 'a.parquet' (ROW_GROUP_SIZE 1000)");
    site.run("fs put a.parquet /a.parquet --block-size 25KB");
    let status = Store::embedded(&site.path("data")).unwrap().status(&"/a.parquet".parse().unwrap()).unwrap().unwrap();
    let blocks = &status.node.file().unwrap().blocks;
    let ends: Vec<u64> = (1..=blocks.len()).map(|count| blocks[..count].iter().map(|block| block.len).sum()).collect();
    let footer =
        ParquetMetaDataReader::new().parse_and_finish(&fs::File::open(site.path("a.parquet")).unwrap()).unwrap();
    assert!(blocks.len() > 5 && footer.num_row_groups() == 20);
    for (start, len) in footer.row_groups().iter().map(|group| group.column(0).byte_range()) {
        assert!(!ends.iter().any(|end| (start + 1..start + len).contains(end)));
    }
    assert_eq!(site.sql("SELECT count(x) FROM 'mfs:///a.parquet'"), "20000");
}
