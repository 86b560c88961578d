//! Jobs that succeed, on the embedded engine.

use crate::harness::{Site, failed};
use crate::{book, clicks, notices, shipping};

#[test]
fn a_word_count_in_python_can_be_queried() {
    let (site, (text, counts)) = (Site::embedded(), book(20_000));
    site.put("/book", text);
    let arguments = format!("--input /book --output /counts --reducers 3{}", shipping(&["words.py", "sum.py"]));
    let said = notices(&mut site.job(&arguments, &["./words.py", "./sum.py", "./sum.py"]));
    assert_eq!(said, "counter words, lines: 20000\n");
    assert_eq!(site.sorted("/counts"), counts);
    assert_eq!(site.column("fs ls /counts", 0), ["/counts/part-00000", "/counts/part-00001", "/counts/part-00002"]);
    let most = "SELECT key || chr(9) || value FROM 'mfs:///counts' ORDER BY value::INT DESC LIMIT 1";
    assert_eq!(site.sql(most).trim_matches('"'), counts[0]);
    assert_eq!(std::fs::read_dir(site.path("tmp")).unwrap().count(), 0);
}

#[test]
fn sessions_in_awk_come_out_right_when_the_sorts_spill() {
    let (site, (log, sessions)) = (Site::embedded(), clicks(60_000));
    site.put("/log", log + "torn line\n");
    let arguments = format!("--memory 2MB --input /log --output /s{}", shipping(&["clicks.awk", "sessions.awk"]));
    let said = notices(&mut site.job(&arguments, &["awk -f clicks.awk", "awk -f sessions.awk"]));
    assert_eq!(said, "counter clicks, malformed: 1\n");
    assert_eq!(site.sorted("/s"), sessions);
    let table = "CREATE EXTERNAL TABLE s (who VARCHAR, start BIGINT, seconds INT, clicks INT) LOCATION 'mfs:///s'";
    assert_eq!(site.sql(&format!("{table}; SELECT count(*), sum(clicks) FROM s")), format!("{},60000", sessions.len()));
}

#[test]
fn a_reducer_gets_its_lines_unchanged_and_in_order_of_key() {
    let site = Site::embedded();
    site.put("/in", b"b\t2\r\na!\t1\na\t9\t9\n\n\xff\"\t\nb\t10\na");
    notices(&mut site.job("--input /in --output /out --reducers 1", &["cat"]));
    assert_eq!(site.cat("/out/part-00000"), b"\na\na\t9\t9\na!\t1\nb\t10\nb\t2\n\xff\"\t\n");
    notices(&mut site.job("--input /in --output /none --reducers 2", &["true", "wc -l"]));
    assert_eq!(site.parts("/none"), "0\n0\n");
}

#[test]
fn no_order_of_reading_and_writing_blocks() {
    let (site, text) = (Site::embedded(), "0123456789\n".repeat(200_000));
    site.put("/in", &text);
    let flood = "yes x | head -n 400000; yes y | head -n 400000 >&2; cat";
    notices(&mut site.job("--slots 1 --input /in --output /flood", &[flood]));
    assert!(site.parts("/flood") == "x\n".repeat(400_000) + &text);
    notices(&mut site.job("--slots 1 --input /in --output /early", &["head -n 1"]));
    assert_eq!(site.parts("/early"), "0123456789\n");
}

#[test]
fn a_mapper_knows_its_file_and_no_secret() {
    let site = Site::embedded();
    site.run("fs mkdir /in");
    site.put("/in/a", "1\n");
    site.sql("COPY (SELECT 2 AS n) TO 'mfs:///in/b.csv.gz' (header false); COPY (SELECT 7 AS n) TO 'mfs:///n.csv'");
    let mapper = "echo $mapreduce_map_input_file $(cat - n.csv) $GIVEN $(env | grep -c hush)";
    let mut job = site.job("--slots 1 --input /in --output /out --env GIVEN=yes --file mfs:///n.csv", &[mapper]);
    notices(job.env("AWS_SECRET_ACCESS_KEY", "hush").env("MAPFOLD_TOKEN", "hush").env("ANYTHING", "hush"));
    assert_eq!(site.parts("/out"), "mfs:///in/a 1 n 7 yes 0\nmfs:///in/b.csv.gz 2 n 7 yes 0\n");
}

#[test]
fn tables_go_in_as_fields_and_come_out_as_pairs() {
    let site = Site::embedded();
    site.sql(
        "CREATE TABLE t AS SELECT * FROM (VALUES ('a' || chr(9) || 'b', 1.5, DATE '2024-02-29'), (NULL, 2, NULL)) v",
    );
    notices(&mut site.job("--input /tables/t --output /text", &["cat"]));
    assert_eq!(site.parts("/text"), "a\\tb\t1.5\t2024-02-29\n\\N\t2.0\t\\N\n");
    site.put("/in.csv", "city;fare\n\"Oslo; S\";3\n");
    let arguments = "--input /in.csv --input-format csv --output /pairs --output-format parquet";
    notices(&mut site.job(arguments, &["cat; echo bare"]));
    assert_eq!(site.sql("SELECT value, key FROM 'mfs:///pairs/*.parquet'"), "3,Oslo; S ,bare");
}

#[test]
fn an_output_is_replaced_only_on_request_and_only_by_a_success() {
    let site = Site::embedded();
    site.put("/in", "a\n");
    notices(&mut site.job("--input /in --output /out --reducers 2", &["cat"]));
    failed(&mut site.job("--input /in --output /out", &["echo b"]), &["/out exists already", "--overwrite"]);
    failed(&mut site.job("--input /in --output /out --overwrite", &["echo b", "cat; false"]), &["the reducer"]);
    assert_eq!(site.parts("/out"), "a\n");
    notices(&mut site.job("--input /out --output /out --overwrite", &["tr a c"]));
    assert_eq!(site.parts("/out"), "c\n");
    failed(&mut site.job("--input /typo --output /new", &["cat"]), &["no files match mfs:///typo"]);
    failed(&mut site.job("--input /in --output /new --file typo", &["cat"]), &["cannot read typo"]);
    failed(&mut site.job("--input /in --output /new --reducers 0", &["cat", "cat"]), &["--reducers 0"]);
    failed(&mut site.job("--input /in --output file:///new", &["cat"]), &["a folder in the block store"]);
    failed(&mut site.job("--input /in --output /in --overwrite", &["cat"]), &["/in is a file"]);
    assert!(!site.succeeds("fs ls /new"));
}

#[test]
fn no_more_maps_run_at_once_than_the_cap() {
    let site = Site::embedded();
    site.put("/in", "0123456789\n".repeat(200_000));
    let lock = site.path("lock").display().to_string();
    let mapper = format!("mkdir {lock} || echo met; wc -l; sleep 0.1; rmdir {lock}");
    notices(&mut site.job("--slots 4 --max-maps 1 --input /in --output /out", &[&mapper]));
    let counts: Vec<u32> = site.parts("/out").lines().map(|count| count.parse().unwrap()).collect();
    assert_eq!((counts.len(), counts.iter().sum()), (4, 200_000));
}
