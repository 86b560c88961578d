//! A statement that is sent again under its id.

use std::time::Duration;

use mapfold_server::{Once, Outcome, Retry};

use crate::harness::{Bench, PLENTY};

fn send(bench: &mut Bench, sql: &str, id: u128, age: Option<u64>) -> Result<Option<u64>, String> {
    let retry = age.map(|seconds| Retry { cursor: None, age: Duration::from_secs(seconds) });
    match bench.session.execute_once(sql, Once { id, retry, is_detached: false }) {
        Ok(Outcome::Changed(rows)) => Ok(Some(rows)),
        outcome => outcome.map(|_| None).map_err(|error| error.message),
    }
}

#[test]
fn each_change_takes_effect_once_and_gives_its_first_answer_again() {
    let mut bench = Bench::new(PLENTY, None);
    let statements = [
        ("CREATE TABLE a AS SELECT 1 AS n", Some(1)),
        ("CREATE TABLE b (n INT)", None),
        ("CREATE VIEW v AS SELECT 1", None),
        ("INSERT INTO a VALUES (2), (3)", Some(2)),
        ("UPDATE a SET n = n * 10", Some(3)),
        ("DELETE FROM a WHERE n = (SELECT min(n) FROM a)", Some(1)),
        ("ALTER TABLE a ADD COLUMN m INT", None),
        ("ALTER TABLE a RENAME TO c", None),
        ("CREATE TABLE a (n INT)", None),
        ("DROP TABLE a, b", None),
        ("COPY (SELECT 0 AS n) TO 'mfs:///n.parquet'", Some(1)),
        ("COPY (SELECT n + 1 AS n FROM 'mfs:///n.parquet') TO 'mfs:///n.parquet'", Some(1)),
    ];
    for (id, (sql, rows)) in (0..).zip(statements) {
        assert_eq!([None, Some(1)].map(|age| send(&mut bench, sql, id, age)), [Ok(rows), Ok(rows)], "{sql}");
    }
    assert_eq!(bench.lines("SELECT count(*), sum(n) FROM c"), ["2 50"]);
    assert_eq!(bench.lines("FROM 'mfs:///n.parquet'"), ["1"]);
}

#[test]
fn a_retry_runs_if_the_first_try_never_came_unless_that_cannot_be_known() {
    let mut bench = Bench::new(PLENTY, None);
    bench.session.execute("CREATE TABLE t (n INT)").unwrap();
    let insert = "INSERT INTO t VALUES (1)";
    assert_eq!(send(&mut bench, insert, 1, Some(5)), Ok(Some(1)));
    assert!(send(&mut bench, insert, 1, None).unwrap_err().contains("already"));
    assert!(send(&mut bench, insert, 2, Some(3600)).unwrap_err().contains("too long ago"));
    assert_eq!(bench.lines("SELECT count(*) FROM t"), ["1"]);
}
