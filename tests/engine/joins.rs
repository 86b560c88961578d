//! Joins, sorts and windows give what plain DataFusion gives, also when no table fits in memory.

use proptest::prelude::*;
use proptest::sample::select;

use crate::harness::Bench;
use crate::random_table::{Reference, check, set_ups, tables};

const KEYS: &[&str] = &["dense", "sparse", "short", "long", "money", "huge", "day"];

const CONDITIONS: &[&str] = &[
    "a.KEY = b.KEY",
    "a.KEY = b.KEY AND a.flag = b.flag",
    "a.KEY = b.KEY AND a.n < b.n",
    "(a.KEY IS NOT DISTINCT FROM b.KEY) AND a.id % 7 = b.id % 7",
    "a.n BETWEEN b.n AND b.n + 9",
];

const JOINS: &[&str] = &[
    "SELECT a.id, b.id, a.long, b.short FROM a JOIN b ON TEST WHERE b.x > 400",
    "SELECT a.id, b.id, b.long FROM a LEFT JOIN b ON TEST",
    "SELECT a.id, b.id, a.money FROM a RIGHT JOIN b ON TEST",
    "SELECT a.id, b.id FROM a FULL JOIN b ON TEST",
    "SELECT id, long FROM a WHERE EXISTS (SELECT 1 FROM b WHERE TEST)",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE TEST)",
    "SELECT id FROM a WHERE flag OR EXISTS (SELECT 1 FROM b WHERE TEST)",
    "SELECT id FROM a WHERE KEY NOT IN (SELECT KEY FROM b WHERE x > 400)",
];

#[test]
fn random_joins_match_the_reference() {
    let cases = (tables(200), tables(200), set_ups(), select(JOINS), select(CONDITIONS), select(KEYS));
    check(120, cases, |(a, b, (memory, scatter), join, condition, key)| {
        let (mut bench, reference) = (Bench::new(memory, Some(scatter)), Reference::new());
        a.load("a", &mut bench, &reference);
        b.load("b", &mut bench, &reference);
        let sql = join.replace("TEST", condition).replace("KEY", key);
        let (mut ours, mut theirs) = (bench.try_rows(&sql).unwrap(), reference.rows(&sql));
        ours.sort();
        theirs.sort();
        assert_eq!(ours, theirs, "{sql}");
    });
}

const ORDERED: &[&str] = &[
    "SELECT KEY, id FROM t ORDER BY KEY WAY, id",
    "SELECT KEY, long AS other FROM t ORDER BY KEY WAY, id LIMIT 20 OFFSET 3",
    "SELECT id, rank() OVER (PARTITION BY flag ORDER BY KEY WAY), dense_rank() OVER (ORDER BY KEY WAY) FROM t ORDER BY id",
    "SELECT id, lag(long) OVER (PARTITION BY KEY ORDER BY id), sum(n) OVER (PARTITION BY KEY) FROM t ORDER BY id",
    "SELECT id, sum(x) OVER (ORDER BY KEY WAY, id ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING) FROM t ORDER BY id",
    "SELECT id FROM (SELECT id, rank() OVER (PARTITION BY tiny % 4 ORDER BY KEY WAY) r FROM t) WHERE r <= 3 ORDER BY id",
];

#[test]
fn random_sorts_and_windows_match_the_reference() {
    let way = (select(&["ASC", "DESC"][..]), select(&["FIRST", "LAST"][..]))
        .prop_map(|(way, nulls)| format!("{way} NULLS {nulls}"));
    check(
        100,
        (tables(700), set_ups(), select(ORDERED), select(KEYS), way),
        |(table, (memory, scatter), query, key, way)| {
            let (mut bench, reference) = (Bench::new(memory, Some(scatter)), Reference::new());
            table.load("t", &mut bench, &reference);
            let sql = query.replace("KEY", key).replace("WAY", &way);
            assert_eq!(bench.try_rows(&sql).unwrap(), reference.rows(&sql), "{sql}");
        },
    );
}
