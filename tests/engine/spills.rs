//! When rows go to disk, when the combiner steps aside, and that no file is left behind.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use mapfold_server::{Outcome, Scatter};

use crate::harness::{Bench, PLENTY, figures};

const MANY_GROUPS: &str =
    "SELECT count(*), sum(n), max(n) FROM (SELECT count(*) n FROM range(300000) t(i) GROUP BY i % 100000)";

#[test]
fn output_that_fits_in_memory_never_touches_the_disk() {
    let report = Bench::new(PLENTY, None).analyze(MANY_GROUPS);
    assert!(
        report.lines().filter(|line| line.contains("spilled")).all(|line| line.contains(" 0 B spilled")),
        "{report}"
    );
}

#[test]
fn groups_that_do_not_fit_are_spilled_and_combined_at_the_merge() {
    let mut bench = Bench::new(2 << 20, None);
    assert_eq!(bench.lines(MANY_GROUPS), ["100000 300000 3"]);
    let report = bench.analyze(MANY_GROUPS);
    assert!(figures(&report, " spills")[0] > 2, "{report}");
    assert!(!bench.has_spill_files());

    // Each key comes twice in a row and again much later, so only the merge can finish the job.
    let report = bench.analyze("SELECT count(*) FROM range(400000) t(i) GROUP BY i // 2 % 50000");
    assert!(figures(&report, " spills")[0] > 1, "{report}");
    assert_eq!(figures(&report, " rows out")[0], 50_000, "{report}");
}

#[test]
fn the_combiner_steps_aside_only_while_it_shrinks_nothing() {
    let mut bench = Bench::new(PLENTY, None);
    let let_by = |bench: &mut Bench, key| {
        let report = bench.analyze(&format!("SELECT count(*) FROM range(1000000) t(i) GROUP BY {key}"));
        figures(&report, " rows let by").iter().sum::<u64>()
    };
    assert!(let_by(&mut bench, "i") > 400_000);
    assert_eq!(let_by(&mut bench, "i // 4"), 0);
}

#[test]
fn a_failure_or_an_abandoned_result_leaves_no_file() {
    let mut bench = Bench::new(1 << 20, None);
    let error = bench.try_rows("SELECT i, sum(1 // (i - 199999)) FROM range(200000) t(i) GROUP BY i").unwrap_err();
    assert!(error.message.contains("zero"), "{error}");
    assert!(!bench.has_spill_files());

    let Outcome::Rows(rows) = bench.session.execute("SELECT i FROM range(200000) t(i)").unwrap() else { panic!() };
    assert!(bench.has_spill_files());
    drop(rows);
    assert!(!bench.has_spill_files());
}

#[test]
fn bad_records_are_skipped_counted_and_saved_up_to_the_limit() {
    let mut bench = Bench::new(PLENTY, None);
    let text =
        StringArray::from_iter_values((0..1000).map(|n| if n % 400 == 7 { format!("x{n}") } else { "1".into() }));
    let batch = RecordBatch::try_from_iter([("v", Arc::new(text) as ArrayRef)]).unwrap();
    let sql = format!("SELECT sum(CAST(v AS INT)) FROM '{}'", bench.parquet("t", &batch, Default::default()).display());
    for limit in [0, 2] {
        bench.session.execute(&format!("SET max_bad_records = {limit}")).unwrap();
        assert!(bench.try_rows(&sql).unwrap_err().message.contains("'x"));
    }
    bench.session.execute("SET max_bad_records = 3").unwrap();
    assert_eq!(bench.lines(&sql), ["997"]);
    let notice = bench.session.take_notices().concat();
    assert!(notice.starts_with("skipped 3 bad records, saved in mfs:///bad-records/"), "{notice}");
    assert_eq!(bench.lines("SELECT max(bad_records) FROM system.jobs"), ["3"]);
    assert_eq!(bench.lines("SELECT record FROM 'mfs:///bad-records/*.jsonl'"), ["x7", "x407", "x807"]);
}

#[test]
fn cancelling_stops_an_endless_query_and_not_the_next() {
    let mut bench = Bench::new(PLENTY, None);
    let watch = bench.session.watch();
    let canceller = std::thread::spawn(move || {
        while watch.stages().is_empty() {
            std::thread::yield_now();
        }
        watch.cancel();
    });
    let error = bench.try_rows("SELECT sum(i) FROM range(1000000000000000) t(i)").unwrap_err();
    canceller.join().unwrap();
    assert!(error.message.contains("cancelled"), "{error}");
    assert_eq!(bench.lines("SELECT 1"), ["1"]);
}

#[test]
fn quantiles_of_more_values_than_fit_are_found_by_sorting() {
    let (mut bench, mut roomy) = (Bench::new(64 << 10, None), Bench::new(PLENTY, None));
    let over = |calls: &str| format!("SELECT {calls} FROM range(4000) t(i)");
    assert_eq!(bench.lines(&over("median(i), median(i) FILTER (WHERE i > 0)")), ["1999.5 2000.0"]);
    for call in [
        "median(nullif(i % 3 * i, 0))",
        "median(i::VARCHAR)",
        "median(i) FILTER (WHERE i < 0)",
        "quantile_cont(i / 7, 0.9)",
        "quantile_cont(i // 1000 / 3, 0.3)",
        "quantile_cont(i, 1)",
        "quantile_disc(i / 7, 0.25)",
        "quantile_disc(i, 0)",
    ] {
        assert!(bench.explain(&format!("EXPLAIN {}", over(call))).contains("row_number"), "{call}");
        assert_eq!(bench.lines(&over(call)), roomy.lines(&over(call)), "{call}");
    }
}

#[test]
fn wide_computed_values_come_in_small_batches() {
    let mut bench = Bench::new(16 << 20, None);
    let sql = "SELECT repeat('x', 10000) || i FROM range(2000) t(i)";
    let Outcome::Rows(rows) = bench.session.execute(sql).unwrap() else { panic!() };
    let sizes: Vec<usize> = rows.map(|batch| batch.unwrap().num_rows()).collect();
    assert_eq!(sizes.iter().sum::<usize>(), 2000);
    assert!(sizes.iter().all(|&rows| rows < 200), "{sizes:?}");
}

#[test]
fn a_large_result_runs_only_a_little_ahead_of_its_reader() {
    let mut bench = Bench::new(PLENTY, None);
    let Outcome::Rows(mut rows) = bench.session.execute("SELECT * FROM range(1000000000)").unwrap() else { panic!() };
    assert!(rows.next().unwrap().unwrap().num_rows() > 0);
    assert_eq!(bench.lines("SELECT tasks, state FROM system.jobs WHERE id = 1"), ["4 running"]);
    drop(rows);
    assert_eq!(bench.lines("SELECT state FROM system.jobs WHERE id = 1"), ["killed"]);
}

/// Reducers then pass most groups by their table. Here one key in 50 comes twice, in two maps.
#[test]
fn groups_that_are_nearly_all_of_one_row_are_still_merged() {
    let key = "CASE WHEN i % 25 = 0 THEN i % 300000 ELSE i END";
    let sql = format!(
        "SELECT count(*), sum(n), max(n), sum(total), sum(middle * n)::BIGINT, count(name) FROM (
            SELECT ({key})::DOUBLE AS k, nullif('a name of some length ' || ({key}) % 7, 'a name of some length 0') AS name,
                count(*) AS n, sum(i) AS total, median(i) AS middle
            FROM range(600000) t(i) GROUP BY k, name)"
    );
    let named = (0..600_000).filter(|i| (*i < 300_000 || i % 25 != 0) && i % 7 != 0).count();
    assert_eq!(Bench::new(PLENTY, None).lines(&sql), [format!("588000 600000 2 179999700000 179999700000 {named}")]);
}

#[test]
fn a_reducer_whose_table_was_too_small_takes_the_next_units_in_passes() {
    const PARTITIONS: usize = 16;
    let mut bench = Bench::new(4 << 20, Some(Scatter { tasks: 1, partitions: PARTITIONS, batch_rows: 1024 }));
    let groups = "SELECT count(*) AS n, sum(i) AS total FROM range(960000) t(i) GROUP BY i % 480000";
    let sql = format!("SELECT count(*), min(n), max(n), sum(total) FROM ({groups})");
    assert_eq!(bench.lines(&sql), ["480000 2 2 460799520000"]);
    let report = bench.analyze(&sql);
    assert!((1..PARTITIONS as u64).contains(&figures(&report, " spills")[1]), "{report}");
    assert_eq!(figures(&report, " rows in")[1], figures(&report, " rows out")[0], "{report}");
}
