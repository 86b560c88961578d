//! Seeded tables of awkward values, the set-ups to run them in, and the reference to compare with.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int8Array, Int32Array, Int64Array,
};
use arrow::array::{RecordBatch, StringArray};
use datafusion::prelude::{SessionConfig, SessionContext};
use mapfold_server::Scatter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{Bench, PLENTY, cells};

#[derive(Clone, Debug)]
pub struct Table {
    rows: usize,
    /// About how many values each key column has.
    values: i64,
    null_share: f64,
    /// The share of rows that have one and the same key.
    hot_share: f64,
    row_group_rows: usize,
    /// A dictionary that outgrows this gives way to plain pages.
    dictionary_bytes: usize,
    statistics: bool,
    seed: u64,
}

pub fn tables(max_rows: usize) -> impl Strategy<Value = Table> {
    let one_of = prop::sample::select;
    let contents = (
        prop_oneof![1 => 0..3usize, 6 => 0..max_rows],
        1..max_rows as i64,
        one_of(vec![0.0, 0.1, 1.0, 0.0, 0.3]),
        one_of(vec![0.0, 0.5]),
    );
    let file = (16..max_rows, prop::sample::select(vec![1, 200, 1 << 20]), any::<bool>());
    (contents, file, any::<bool>(), any::<u64>()).prop_map(
        |((rows, values, null_share, hot_share), file, few, seed)| {
            let (row_group_rows, dictionary_bytes, statistics) = file;
            let values = if few { values % 7 + 1 } else { values };
            Table { rows, values, null_share, hot_share, row_group_rows, dictionary_bytes, statistics, seed }
        },
    )
}

/// Memory, and how finely work is divided.
pub fn set_ups() -> impl Strategy<Value = (u64, Scatter)> {
    let scatter = (1..6usize, 1..9usize, prop::sample::select(vec![7, 64, 1000]));
    let memory = prop::sample::select(vec![16 << 10, 128 << 10, PLENTY]);
    (memory, scatter.prop_map(|(tasks, partitions, batch_rows)| Scatter { tasks, partitions, batch_rows }))
}

/// Runs the same cases every time.
pub fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 100, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRunner::deterministic().new_rng());
    let outcome = runner.run(&strategy, |case| {
        test(case);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

impl Table {
    fn batch(&self) -> RecordBatch {
        let mut random = StdRng::seed_from_u64(self.seed);
        let mut draw = |values: i64, hot_share: f64| -> std::vec::IntoIter<Option<i64>> {
            let null_share = if random.random_bool(0.5) { self.null_share } else { 0.0 };
            let mut value =
                || if random.random_bool(hot_share) { 0 } else { random.random_range(0..values) - values / 2 };
            let values: Vec<i64> = (0..self.rows).map(|_| value()).collect();
            values
                .into_iter()
                .map(|value| (!random.random_bool(null_share)).then_some(value))
                .collect::<Vec<_>>()
                .into_iter()
        };
        macro_rules! column {
            ($array:ty, $values:expr, $hot:expr, $make:expr) => {
                <$array>::from_iter(draw($values, $hot).map(|value| value.map($make)))
            };
        }
        let (keys, hot) = (self.values, self.hot_share);
        let cents = |array: Decimal128Array, digits| array.with_precision_and_scale(digits, 2).unwrap();
        let columns: Vec<(&str, ArrayRef)> = vec![
            ("id", Arc::new(Int64Array::from_iter_values(0..self.rows as i64))),
            ("dense", Arc::new(column!(Int32Array, keys, hot, |n| n as i32))),
            ("tiny", Arc::new(column!(Int8Array, keys, hot, |n| n as i8))),
            ("sparse", Arc::new(column!(Int64Array, keys, hot, |n| n.wrapping_mul(0x5851_f42d_4c95_7f2d)))),
            (
                "short",
                Arc::new(column!(StringArray, keys, hot, |n| if n == 1 { String::new() } else { format!("k{n}") })),
            ),
            (
                "long",
                Arc::new(column!(StringArray, keys, hot, |n| format!(
                    "{}é{n}",
                    "same start ".repeat(n.rem_euclid(9) as usize)
                ))),
            ),
            ("money", Arc::new(cents(column!(Decimal128Array, keys, hot, |n| i128::from(n) * 37), 12))),
            ("huge", Arc::new(cents(column!(Decimal128Array, keys, hot, |n| i128::from(n) << 62), 30))),
            ("day", Arc::new(column!(Date32Array, keys, hot, |n| 19_000 + n as i32))),
            ("flag", Arc::new(column!(BooleanArray, 2, 0.0, |n| n == 0))),
            ("n", Arc::new(column!(Int64Array, 2000, 0.0, |n| n))),
            // Quarters add up exactly in any order.
            ("x", Arc::new(column!(Float64Array, 4000, 0.0, |n| n as f64 / 4.0))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    }

    /// Gives both engines the table under `name`.
    pub fn load(&self, name: &str, bench: &mut Bench, reference: &Reference) {
        let properties = WriterProperties::builder()
            .set_max_row_group_row_count(Some(self.row_group_rows))
            .set_write_batch_size(32)
            .set_dictionary_page_size_limit(self.dictionary_bytes)
            .set_statistics_enabled(if self.statistics { EnabledStatistics::Chunk } else { EnabledStatistics::None });
        let batch = self.batch();
        let path = bench.parquet(name, &batch, properties.build());
        bench.session.execute(&format!("CREATE TEMP VIEW {name} AS SELECT * FROM '{}'", path.display())).unwrap();
        reference.0.register_batch(name, batch).unwrap();
    }
}

/// Plain DataFusion, in one partition.
pub struct Reference(SessionContext);

impl Reference {
    pub fn new() -> Self {
        Self(SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1)))
    }

    pub fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let batches = runtime.block_on(async { self.0.sql(sql).await?.collect().await });
        cells(&batches.unwrap_or_else(|error| panic!("{sql}: {error}")))
    }
}
