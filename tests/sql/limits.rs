//! Statements far beyond real use run or are refused; none overflows a stack or runs away.

use crate::with_session;

fn nested(open: &str, core: &str, close: &str, depth: usize) -> String {
    format!("{}{core}{}", open.repeat(depth), close.repeat(depth))
}

fn listed(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// Each level of WITH reads the one before it as `body` says.
fn chain(levels: usize, hint: &str, body: &str) -> String {
    let level = |n: usize| format!("w{} AS {hint} ({})", n + 1, body.replace('$', &format!("w{n}")));
    format!(
        "WITH w0 AS (SELECT range AS x FROM range(1)), {} SELECT count(*) FROM w{levels}",
        listed(levels, ", ", level)
    )
}

#[test]
fn large_statements_run() {
    let cases = [
        (format!("SELECT {} FROM range(1)", nested("(1 + ", "range", ")", 300)), "300"),
        (format!("SELECT range{} FROM range(1)", " + 1".repeat(900)), "900"),
        (nested("SELECT x + 1 AS x FROM (", "SELECT range AS x FROM range(1)", ")", 300), "300"),
        (format!("SELECT {}", nested("(SELECT ", "1", ")", 100)), "1"),
        (format!("SELECT * FROM {}", nested("(", "SELECT 1", ")", 100)), "1"),
        (format!("SELECT 1 WHERE {}", nested("true IN (", "true", ")", 100)), "1"),
        (format!("SELECT {} FROM range(1)", nested("coalesce(abs(", "range", "), 1)", 8)), "0"),
        (format!("SELECT count(*) FROM range(9) WHERE {}", listed(5000, " OR ", |n| format!("range = {n}"))), "9"),
        (format!("SELECT count(*) FROM range(9) WHERE {}", listed(2000, " AND ", |n| format!("range > -{n}"))), "8"),
        (format!("SELECT count(*) FROM range(9) WHERE range IN ({})", listed(20_000, ",", |n| n.to_string())), "9"),
        (format!("SELECT count(*) FROM (VALUES {})", listed(20_000, ",", |n| format!("({n}, 'a')"))), "20000"),
        (format!("SELECT count(*) FROM ({})", listed(500, " UNION ALL ", |n| format!("SELECT {n}"))), "500"),
        (
            format!(
                "SELECT count(*) FROM range(3) t {}",
                listed(40, " ", |n| format!("JOIN range(3) t{n} USING (range)"))
            ),
            "3",
        ),
        (chain(300, "", "SELECT x + 1 AS x FROM $"), "1"),
        (chain(40, "", "SELECT a.x FROM $ a, $ b"), "1"),
    ];
    with_session(|session| {
        for (sql, answer) in cases {
            assert_eq!(session.text(&sql), answer, "{sql:.100}");
        }
    });
}

#[test]
fn statements_past_a_limit_are_refused() {
    let doubling = listed(60, ", ", |n| format!("a{n} + a{n} AS a{}", n + 1));
    let cases = [
        (format!("SELECT '{}'", "x".repeat(5 << 20)), "too long"),
        (format!("SELECT {}", nested("(", "1", ")", 100_000)), "nested too deeply"),
        (format!("SELECT {}", nested("abs(", "1", ")", 999)), "nested too deeply"),
        (format!("SELECT {} true", "NOT ".repeat(10_000)), "nested too deeply"),
        (format!("SELECT {}", nested("CASE WHEN true THEN ", "1", " END", 5000)), "nested too deeply"),
        (format!("SELECT 1{}", " + 1".repeat(20_000)), "nested too deeply"),
        (format!("SELECT 1{}", "::INT".repeat(20_000)), "nested too deeply"),
        (format!("SELECT NULL::INT{}", "[]".repeat(20_000)), "nested too deeply"),
        (format!("SELECT 1{}", " + 1".repeat(200_000)), "too long"),
        (nested("SELECT * FROM (", "SELECT 1", ")", 2000), "nested too deeply"),
        (listed(4000, " EXCEPT ", |_| "SELECT 1, 2".to_owned()), "nested too deeply"),
        (listed(10_000, " UNION ", |_| "SELECT 1, 2".to_owned()), "too many set operations"),
        (format!("SELECT 1 FROM {}", listed(1000, ", ", |n| format!("range(1) t{n}"))), "too many tables"),
        (format!("SELECT range AS a0, {doubling} FROM range(1)"), "too complex"),
        (format!("SELECT {} FROM range(1)", nested("nullif(", "range", ", 1)", 60)), "too complex"),
        (chain(60, "NOT MATERIALIZED", "SELECT a.x FROM $ a, $ b"), "too complex"),
        (
            format!("SELECT 1 FROM range(1) GROUP BY CUBE ({})", listed(30, ", ", |n| format!("range + {n}"))),
            "too many sets",
        ),
        (format!("SELECT * FROM {}", nested("(", "SELECT FROM FROM", ")", 60)), "syntax error"),
        (format!("SELECT {}", nested("CAST(ARRAY[", "1 +", "] AS INT)", 60)), "syntax error"),
        (format!("SELECT {}", nested("1 IN ((SELECT ", "1 +", "))", 60)), "syntax error"),
    ];
    with_session(|session| {
        for (sql, refusal) in cases {
            let error = session.error(&sql);
            assert!(error.message.contains(refusal), "{sql:.100}: {:.200}", error.message);
        }
    });
}
