//! Rewrites that change no answer, so only EXPLAIN shows them.

use crate::with_session;

/// Each case is a query, and words with how often its plan has them.
fn check(cases: &[(&str, &[(&str, usize)])]) {
    with_session(|session| {
        session
            .text("CREATE TEMP VIEW a AS FROM (VALUES (1, 2.50, DATE '2024-01-01'), (2, 1.25, NULL)) t(k, price, day)");
        session.text("CREATE TEMP VIEW b AS FROM (VALUES (1, 5), (3, 6)) t(j, n)");
        for (sql, expected) in cases {
            let plan = session.text(&format!("EXPLAIN {sql}"));
            for (words, count) in *expected {
                assert_eq!(plan.matches(words).count(), *count, "{words:?} in the plan of {sql}:\n{plan}");
            }
        }
    });
}

#[test]
fn a_column_is_compared_with_a_constant_of_its_own_type() {
    check(&[(
        "SELECT 1 FROM a WHERE k < 2.5 AND 0.055 < price AND day <= DATE '2024-03-01' - INTERVAL 1 DAY",
        &[("k < 3", 1), ("price >= 0.06", 1), ("day <= '2024-02-29'", 1), ("CAST", 0)],
    )]);
}

#[test]
fn tests_reach_the_scans() {
    check(&[
        ("SELECT 1 FROM a, b WHERE k = j AND k > 1", &[("where k > 1", 1), ("where j > 1", 1)]),
        ("SELECT 1 FROM a LEFT JOIN b ON k = j WHERE n + 1 = 6", &[("without a match", 0)]),
        ("SELECT 1 FROM a LEFT JOIN b ON k = j WHERE n IS NULL", &[("without a match", 1)]),
        (
            "SELECT 1 FROM a, b WHERE (k = j AND price = 1 AND n = 5) OR (k = j AND price = 2 AND n = 6)",
            &[
                ("where price = 1.00 OR price = 2.00", 1),
                ("where n = 5 OR n = 6", 1),
                ("k = j AND (price", 1),
                ("every row", 0),
            ],
        ),
        ("FROM (SELECT 'a' AS side, k FROM a UNION ALL SELECT 'b', j FROM b) WHERE side = 'b'", &[("given rows", 1)]),
    ]);
}

#[test]
fn work_is_done_once_or_not_at_all() {
    check(&[
        ("SELECT sum(j * n), max(j * n + 1) FROM b", &[("compute j * n\n", 1)]),
        ("SELECT k FROM (SELECT k, median(price), rank() OVER () FROM a GROUP BY k)", &[("median", 0), ("rank", 0)]),
        ("WITH c AS (FROM b WHERE n > 0) SELECT 1 FROM c x, c y WHERE x.j = y.n", &[("given rows", 1)]),
        ("SELECT coalesce((SELECT max(n) FROM b), 0) FROM range(3)", &[("given rows", 1)]),
        ("SELECT k, (SELECT sum(n) FROM b WHERE j = k) FROM a", &[("given rows", 2), ("every row", 0)]),
    ]);
}

#[test]
fn the_manual_lists_only_functions_that_exist() {
    let manual = include_str!("../../docs/sql.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("Functions")).unwrap();
    let listed =
        section.lines().filter(|line| line.starts_with('|')).flat_map(|line| line.split('`').skip(1).step_by(2));
    let names: Vec<&str> = listed.filter_map(|call| call.split('(').next()).collect();
    assert!(names.len() > 150);
    with_session(|session| {
        for name in names {
            let error = session.rows(&format!("SELECT \"{name}\"()")).err().map(|error| error.message);
            assert_ne!(error, Some(format!("there is no function {name}")));
        }
    });
}
