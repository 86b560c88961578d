//! Guesses how many rows pass a test, from ranges and distinct counts. Only speed depends on it.

use datafusion_common::ScalarValue;
use mapfold_job::{Comparison, Expr};

use super::flow::Attribute;

/// The share of rows taken to pass a test of which nothing is known, and a pattern.
const UNKNOWN: f64 = 0.33;
const PATTERN: f64 = 0.1;

/// EXPLAIN calls a computed column by its expression, unless that is longer than this.
const MAX_NAME_BYTES: usize = 60;

/// A value on the scale of a column's range.
fn number(value: &ScalarValue) -> Option<f64> {
    use ScalarValue::*;
    match *value {
        Date32(days) => days.map(f64::from),
        TimestampSecond(time, _) | TimestampMillisecond(time, _) => time.map(|time| time as f64),
        TimestampMicrosecond(time, _) | TimestampNanosecond(time, _) => time.map(|time| time as f64),
        _ if value.data_type().is_numeric() => match value.cast_to(&arrow::datatypes::DataType::Float64) {
            Ok(Float64(number)) => number,
            _ => None,
        },
        _ => None,
    }
}

/// The share of rows that pass all the tests. The columns' estimates become those of such rows.
pub(super) fn narrow(tests: &[Expr], columns: &mut [Attribute]) -> f64 {
    let mut all = 1.0;
    for test in tests {
        let passing = share(test, columns);
        all *= passing;
        if let [only] = test.columns()[..] {
            let column = &mut columns[only.index];
            column.distinct = (column.distinct * passing).max(1.0);
            if let Some((_, narrowed)) = ranges(test, column) {
                column.range = Some(narrowed);
            }
        }
    }
    all
}

/// For `column < value` and the like: the column's range before and after.
fn ranges(test: &Expr, column: &Attribute) -> Option<((f64, f64), (f64, f64))> {
    let (_, comparison, value) = test.as_column_test()?;
    let (low, high) = column.range?;
    let value = number(value)?.max(low).min(high);
    match comparison {
        Comparison::Less | Comparison::LessOrEqual => Some(((low, high), (low, value))),
        Comparison::Greater | Comparison::GreaterOrEqual => Some(((low, high), (value, high))),
        _ => None,
    }
}

fn distinct(expr: &Expr, columns: &[Attribute]) -> f64 {
    expr.columns().iter().map(|column| columns[column.index].distinct).product()
}

pub(super) fn share(test: &Expr, columns: &[Attribute]) -> f64 {
    let one_in = |expr: &Expr| match expr {
        Expr::Column(_) => 1.0 / distinct(expr, columns),
        _ => (1.0 / distinct(expr, columns)).max(PATTERN / 4.0),
    };
    let share = match test {
        Expr::And(..) => {
            let mut columns = columns.to_vec();
            narrow(&test.clone().conjuncts(), &mut columns)
        }
        Expr::Or(left, right) => 1.0 - (1.0 - share(left, columns)) * (1.0 - share(right, columns)),
        Expr::Not(inner) => (1.0 - share(inner, columns)).max(PATTERN),
        Expr::IsNull(_) => PATTERN / 2.0,
        Expr::Like { .. } => PATTERN,
        Expr::In { value, list } => list.len() as f64 * one_in(value),
        Expr::Compare(left, Comparison::Equal | Comparison::NotDistinct, right) => one_in(left).min(one_in(right)),
        Expr::Compare(_, Comparison::NotEqual | Comparison::Distinct, _) => 1.0 - PATTERN,
        _ => {
            let column = test.as_column_test().map(|(column, ..)| &columns[column.index]);
            match column.and_then(|column| Some((column, ranges(test, column)?))) {
                Some((column, (before, after))) if before.1 > before.0 => {
                    ((after.1 - after.0) / (before.1 - before.0)).max(1.0 / column.distinct)
                }
                _ => UNKNOWN,
            }
        }
    };
    if share.is_nan() { UNKNOWN } else { share.clamp(1e-12, 1.0) }
}

/// What is known of an expression's values. `own` gives its type, and a name to fall back on.
pub(super) fn derived(expr: &Expr, own: Attribute, columns: &[Attribute]) -> Attribute {
    if let Some(index) = expr.as_column() {
        return columns[index].clone();
    }
    let read = || expr.columns().into_iter().map(|column| &columns[column.index]);
    let table_rows = read().map(|column| column.table_rows).fold(1.0, f64::max);
    let domain = read().map(|column| column.domain).product::<f64>().min(table_rows);
    let name =
        Some(crate::explain::words(expr)).filter(|words| words.len() <= MAX_NAME_BYTES).map_or(own.name, Into::into);
    Attribute { name, distinct: distinct(expr, columns).min(own.distinct).min(domain), domain, table_rows, ..own }
}

/// How many groups these columns make of so many rows.
pub(super) fn groups<'a>(keys: impl Iterator<Item = &'a Attribute>, rows: f64) -> f64 {
    keys.map(|key| key.distinct).product::<f64>().min(rows)
}
