//! When rows go to disk, when the combiner steps aside, and that no file is left behind.

use mapfold_server::Outcome;

use crate::harness::{Bench, PLENTY, figures};

const MANY_GROUPS: &str = "SELECT count(*), sum(n), max(n) FROM (SELECT count(*) n FROM range(300000) t(i) GROUP BY i % 100000)";

#[test]
fn output_that_fits_in_memory_never_touches_the_disk() {
    let report = Bench::new(PLENTY, None).analyze(MANY_GROUPS);
    assert!(report.lines().filter(|line| line.contains("spilled")).all(|line| line.contains(" 0 B spilled")), "{report}");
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
