//! What EXPLAIN says, and the choices that are made from real sizes between stages.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use mapfold_server::Scatter;
use parquet::file::properties::WriterProperties;

use crate::harness::{Bench, PLENTY, figures};

#[test]
fn explain_reads_as_map_combine_shuffle_and_reduce() {
    let text = Bench::new(PLENTY, None)
        .explain("EXPLAIN SELECT k, sum(v) FROM (VALUES (1, 2), (3, 4)) t(k, v) WHERE v > 2 GROUP BY k");
    let expected = "\
stage 1
  map      start from 2 given rows
           keep rows where v > 2
  combine  sum(v) for each k
  shuffle  by the hash of k
stage 2
  reduce   merge the groups of stage 1: sum(v) for each k
  output   the result";
    assert_eq!(text, expected);
}

#[test]
fn the_number_of_reducers_follows_the_number_of_groups() {
    let mut bench = Bench::new(PLENTY, None);
    let mut reducers = |groups| {
        figures(&bench.analyze(&format!("SELECT count(*) FROM range(100000) t(i) GROUP BY i % {groups}")), " task")[1]
    };
    assert_eq!((reducers(10), reducers(100_000)), (1, 2));
}

#[test]
fn a_side_that_comes_out_small_is_broadcast_and_a_large_one_is_not() {
    let mut bench = Bench::new(PLENTY, None);
    let sql =
        |step| format!("SELECT count(*) FROM range(300000) a(i) JOIN range(250000) b(j) ON i = j WHERE j % {step} = 0");
    assert!(bench.analyze(&sql(1000)).contains("(broadcast)"));
    assert!(!bench.analyze(&sql(1)).contains("(broadcast)"));
    assert_eq!([bench.lines(&sql(1000)), bench.lines(&sql(1))], [["250"], ["250000"]]);
}

#[test]
fn a_skewed_partition_is_shared_among_tasks() {
    let mut bench = Bench::new(PLENTY, Some(Scatter { tasks: 4, partitions: 16, batch_rows: 1000 }));
    let sql = |key| {
        format!(
            "SELECT count(*), sum(j) FROM (SELECT {key} k FROM range(8000) t(i)) LEFT JOIN range(2000) b(j) ON k = j"
        )
    };
    let joining_tasks = |report: String| figures(&report, " task")[2];
    let skewed = sql("CASE WHEN i % 2 = 0 THEN 7 ELSE i END");
    assert_eq!(joining_tasks(bench.analyze(&sql("i + 0"))), 4);
    assert!(joining_tasks(bench.analyze(&skewed)) > 4);
    assert_eq!(bench.lines(&skewed), [format!("8000 {}", 4000 * 7 + 1000 * 1000)]);
}

#[test]
fn only_a_large_sort_is_divided_into_ranges() {
    let mut bench = Bench::new(PLENTY, None);
    let sql = |rows| format!("SELECT i FROM range({rows}) t(i) ORDER BY i DESC");
    assert!(!bench.analyze(&sql(1000)).contains("by ranges"));
    let report = bench.analyze(&sql(200_000));
    assert!(report.contains("by ranges of i DESC"), "{report}");
    assert_eq!(figures(&report, " task").last(), Some(&2));
    assert!(bench.lines(&sql(200_000)).iter().eq(&(0..200_000).rev().map(|i| i.to_string()).collect::<Vec<_>>()));
}

#[test]
fn filters_and_build_keys_skip_row_groups_and_drop_rows_early() {
    let mut bench = Bench::new(PLENTY, None);
    let batch =
        RecordBatch::try_from_iter([("k", Arc::new(Int64Array::from_iter_values(0..10_000)) as ArrayRef)]).unwrap();
    let path =
        bench.parquet("keys", &batch, WriterProperties::builder().set_max_row_group_row_count(Some(1000)).build());
    let path = path.display();
    assert_eq!(
        figures(&bench.analyze(&format!("SELECT k FROM '{path}' WHERE k BETWEEN 2500 AND 3500")), " rows in"),
        [2000]
    );

    let report = bench.analyze(&format!("SELECT k FROM '{path}' JOIN (VALUES (4001), (4999)) v(j) ON k = j"));
    assert_eq!(figures(&report, " rows in"), [2, 1000], "{report}");
    assert_eq!(figures(&report, " rows dropped early"), [998], "{report}");
}

#[test]
fn joins_are_ordered_by_cost_and_not_by_the_from_clause() {
    let sql = "SELECT count(*) FROM range(50000) a(i), range(50000) b(j), range(10) c(k) WHERE i = k AND j = k + 1";
    let mut bench = Bench::new(PLENTY, None);
    let report = bench.analyze(sql);
    assert!(figures(&report, " rows out").iter().all(|&rows| rows <= 10), "{report}");
    assert_eq!(bench.lines(sql), ["10"]);
}

#[test]
fn a_cte_that_is_read_twice_is_computed_once() {
    let mut bench = Bench::new(PLENTY, Some(Scatter { tasks: 3, partitions: 5, batch_rows: 16 }));
    let sql = "WITH r AS (SELECT i, random() x FROM range(100) t(i)) SELECT count(*) FROM r a JOIN r b ON a.i = b.i AND a.x = b.x";
    assert_eq!(bench.lines(sql), ["100"]);
    assert_eq!(bench.analyze(sql).matches("count 100 values").count(), 1);
}

#[test]
fn the_top_rows_of_each_group_are_found_without_sorting_all() {
    let sql = "SELECT * FROM range(100000) t(i) QUALIFY row_number() OVER (PARTITION BY i % 10 ORDER BY i DESC) <= 2";
    let report = Bench::new(PLENTY, None).analyze(sql);
    assert_eq!(figures(&report, " rows out"), [40, 20], "{report}");
}

#[test]
fn a_row_group_is_cut_so_that_two_tasks_are_even() {
    let mut bench = Bench::new(PLENTY, None);
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..2_250_000));
    let properties =
        WriterProperties::builder().set_max_row_group_row_count(Some(250_000)).set_dictionary_enabled(false);
    let file = bench.parquet("nine-groups", &RecordBatch::try_from_iter([("i", numbers)]).unwrap(), properties.build());
    assert_eq!(bench.lines(&format!("SELECT count(*), sum(i) FROM '{}'", file.display())), ["2250000 2531248875000"]);
    let rows = bench.lines("SELECT (rows_in + 500) // 1000 FROM system.tasks WHERE job = 1 AND rows_in > 2");
    assert_eq!(rows, ["1125"; 2]);
}

#[test]
fn a_column_that_only_a_filter_reads_is_not_shuffled() {
    let mut bench = Bench::new(PLENTY, None);
    bench
        .session
        .execute("CREATE TABLE t AS SELECT i, i % 9 AS k, repeat('x', 500) || i AS note FROM range(2000) r(i)")
        .unwrap();
    for sql in [
        "SELECT count(i) FROM range(9) r(n) LEFT JOIN t ON n = k AND note LIKE '%x%'",
        "SELECT i FROM t WHERE note LIKE '%x%' AND i NOT IN (SELECT k FROM t WHERE note LIKE '%1')",
        "SELECT i FROM t WHERE note LIKE '%x%' ORDER BY k",
        "SELECT rank() OVER (PARTITION BY k ORDER BY i) FROM t WHERE note LIKE '%x%'",
    ] {
        bench.lines(sql);
        assert_eq!(bench.lines("SELECT max(bytes_out) < 100000 FROM system.tasks"), ["true"], "{sql}");
    }
}
