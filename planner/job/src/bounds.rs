//! The range of each column that a filter can let through, by which scans skip row groups.

use datafusion_common::ScalarValue;
use mapfold_files::Bound;

use crate::{Comparison, Expr};

type Ends<'a> = (Option<&'a ScalarValue>, Option<&'a ScalarValue>);

/// Bounds on a file's columns that every row passing `test` keeps. The test's column `i` is the
/// file's column `scanned[i]`.
pub fn bounds(test: &Expr, scanned: &[usize]) -> Vec<Bound> {
    let array = |end: Option<&ScalarValue>| end.and_then(|value| value.to_array().ok());
    let bound = |column: &crate::Column| {
        let (low, high) = ends(test, column.index);
        let fits = |end: &&ScalarValue| !end.is_null() && end.data_type() == column.data_type;
        let (low, high) = (array(low.filter(fits)), array(high.filter(fits)));
        (low.is_some() || high.is_some()).then(|| Bound { column: scanned[column.index], low, high })
    };
    test.columns().into_iter().filter_map(bound).collect()
}

fn ends(test: &Expr, index: usize) -> Ends<'_> {
    match test {
        Expr::And(left, right) => {
            let (left, right) = (ends(left, index), ends(right, index));
            (left.0.or(right.0), left.1.or(right.1))
        }
        Expr::Or(left, right) => cover(ends(left, index), ends(right, index)),
        Expr::In { value, list } if value.as_column() == Some(index) => (list.iter())
            .map(|item| match item {
                Expr::Literal(value) => (Some(&value.0), Some(&value.0)),
                _ => (None, None),
            })
            .reduce(cover)
            .unwrap_or_default(),
        _ => match test.as_column_test().filter(|(column, ..)| column.index == index) {
            Some((_, Comparison::Equal, value)) => (Some(value), Some(value)),
            Some((_, Comparison::Less | Comparison::LessOrEqual, value)) => (None, Some(value)),
            Some((_, Comparison::Greater | Comparison::GreaterOrEqual, value)) => (Some(value), None),
            _ => (None, None),
        },
    }
}

fn cover<'a>(left: Ends<'a>, right: Ends<'a>) -> Ends<'a> {
    let outer = |a: Option<&'a ScalarValue>, b: Option<&'a ScalarValue>, side| {
        let (a, b) = (a?, b?);
        Some(if a.partial_cmp(b)? == side { a } else { b })
    };
    (outer(left.0, right.0, std::cmp::Ordering::Less), outer(left.1, right.1, std::cmp::Ordering::Greater))
}
