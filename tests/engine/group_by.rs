//! GROUP BY gives what plain DataFusion gives, however it is divided and however little memory
//! it has. Where DataFusion is wrong, the right values are spelled out.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use mapfold_server::Scatter;
use parquet::file::properties::WriterProperties;
use proptest::sample::subsequence;

use crate::harness::{Bench, PLENTY};
use crate::random_table::{Reference, check, set_ups, tables};

const KEYS: &[&str] = &[
    "dense",
    "tiny",
    "sparse",
    "short",
    "long",
    "money",
    "huge",
    "day",
    "flag",
    "x",
    "n % 5",
    "upper(short)",
    "coalesce(long, 'none')",
    "short IS NULL",
];

/// `{value}` marks an argument that the reference has to be given as a DOUBLE, since it would cut
/// off a decimal average and an integer median.
const AGGREGATES: &[&str] = &[
    "count(*)",
    "count(long)",
    "count(*) FILTER (WHERE flag)",
    "sum(n)",
    "sum(tiny)",
    "sum(x)",
    "sum(money)",
    "sum(huge)",
    "sum(n) FILTER (WHERE x > 0)",
    "avg(n)",
    "avg(x)",
    "avg({money})",
    "min(x)",
    "max(x)",
    "min(sparse)",
    "max(sparse) FILTER (WHERE flag)",
    "max(day)",
    "min(money)",
    "max(huge)",
    "min(long)",
    "max(short)",
    "count(DISTINCT dense)",
    "count(DISTINCT long)",
    "sum(DISTINCT n) FILTER (WHERE flag)",
    "median(x)",
    "median({n})",
    "stddev(x)",
    "var_pop({n})",
    "covar_pop(x, {n})",
    "bool_and(flag)",
    "bit_xor(sparse)",
    "first_value(long ORDER BY id)",
    "string_agg(short, '|' ORDER BY id DESC)",
];

fn is_close(ours: &str, theirs: &str) -> bool {
    let is_float = |text: &str| text.contains('.') && text.rsplit('.').next().is_some_and(|digits| digits.len() != 2);
    match (ours.parse::<f64>(), theirs.parse::<f64>()) {
        (Ok(a), Ok(b)) if is_float(ours) || is_float(theirs) => (a - b).abs() <= 1e-9 * a.abs().max(1.0),
        _ => ours == theirs,
    }
}

#[test]
fn random_aggregates_of_random_tables_match_the_reference() {
    let cases = (tables(900), set_ups(), subsequence(KEYS, 0..4), subsequence(AGGREGATES, 1..6));
    check(150, cases, |(table, (memory, scatter), keys, aggregates)| {
        let (mut bench, reference) = (Bench::new(memory, Some(scatter)), Reference::new());
        table.load("t", &mut bench, &reference);
        let columns = keys.iter().chain(&aggregates).enumerate().map(|(index, column)| format!("{column} AS c{index}"));
        let group_by = if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
        let sql = format!("SELECT {} FROM t {group_by}", columns.collect::<Vec<_>>().join(", "));

        let mut ours = bench.try_rows(&sql.replace(['{', '}'], "")).unwrap();
        let mut theirs = reference.rows(&sql.replace('{', "CAST(").replace('}', " AS DOUBLE)"));
        ours.sort();
        theirs.sort();
        assert_eq!(ours.len(), theirs.len(), "{sql}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert!(ours.iter().zip(theirs).all(|(a, b)| is_close(a, b)), "{sql}: {ours:?} is not {theirs:?}");
        }
        assert!(!bench.has_spill_files());
    });
}

fn each_set_up() -> [Bench; 3] {
    let scatter = Some(Scatter { tasks: 4, partitions: 3, batch_rows: 5 });
    [Bench::new(PLENTY, None), Bench::new(PLENTY, scatter), Bench::new(8 << 10, scatter)]
}

#[test]
fn sums_outgrow_64_bits_without_wrapping() {
    for mut bench in each_set_up() {
        let sql = "SELECT i % 2, sum(CASE WHEN i % 2 = 0 THEN 9223372036854775807 ELSE -9223372036854775807 END)
                   FROM range(200) t(i) GROUP BY 1 ORDER BY 1";
        assert_eq!(bench.lines(sql), ["0 922337203685477580700", "1 -922337203685477580700"]);
    }
}

#[test]
fn a_sum_past_38_digits_is_an_error() {
    for mut bench in each_set_up() {
        for rows in [2, 40] {
            let nines = "9".repeat(38);
            let sql =
                format!("SELECT sum(CAST('{nines}' AS DECIMAL(38, 0))) FROM range({}) t(i) GROUP BY i % 2", 2 * rows);
            assert!(bench.try_rows(&sql).unwrap_err().message.contains("overflow"));
        }
    }
}

#[test]
fn a_decimal_average_is_not_cut_off() {
    for mut bench in each_set_up() {
        let sql = "SELECT round(avg(CAST(least(i % 3, 1) AS DECIMAL(10, 2))), 8) FROM range(300) t(i) GROUP BY i % 2";
        assert_eq!(bench.lines(sql), ["0.66666667", "0.66666667"]);
    }
}

#[test]
fn a_nan_of_either_sign_is_above_every_number() {
    let mut bench = Bench::new(PLENTY, None);
    let values = Float64Array::from(vec![-f64::NAN, f64::NAN, 1.0, f64::INFINITY, f64::NEG_INFINITY]);
    let batch = RecordBatch::try_from_iter([("x", Arc::new(values) as ArrayRef)]).unwrap();
    let file = format!("'{}'", bench.parquet("nan", &batch, WriterProperties::default()).display());
    assert_eq!(bench.lines(&format!("SELECT count_if(x > 5), count_if(x < 0), median(x) FROM {file}")), ["3 1 inf"]);
    let sums = format!(
        "SELECT sum(x) > 5, max(w) > 5, bool_and(w > 5) FROM (SELECT x, sum(x) OVER (ORDER BY x ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) w FROM {file} WHERE abs(x) = 'inf')"
    );
    assert_eq!(bench.lines(&sums), ["true true true"]);
}

#[test]
fn statistics_that_lie_change_no_group() {
    let (low, high) = (0x0102_0304_0506i64, 0x0102_0304_0606);
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values((low..=high).cycle().take(257 * 4)));
    for mut bench in each_set_up() {
        let batch = RecordBatch::try_from_iter([("k", keys.clone())]).unwrap();
        let path = bench.parquet("lies", &batch, WriterProperties::default());
        let mut bytes = std::fs::read(&path).unwrap();
        let footer_bytes = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) as usize;
        let places = bytes.len() - 8 - footer_bytes..bytes.len() - 8;
        let maxima: Vec<usize> = places.filter(|&at| bytes[at..].starts_with(&high.to_le_bytes())).collect();
        assert!(!maxima.is_empty());
        maxima.into_iter().for_each(|at| bytes[at..][..8].copy_from_slice(&(low + 1).to_le_bytes()));
        std::fs::write(&path, bytes).unwrap();

        let sql = format!(
            "SELECT count(*), min(n), max(n), max(k) FROM (SELECT k, count(*) n FROM '{}' GROUP BY k)",
            path.display()
        );
        assert_eq!(bench.lines(&sql), [format!("257 4 4 {high}")]);
    }
}
