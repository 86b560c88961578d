//! Decides from a lowest and a highest value whether some rows can be left unread.
//! Whatever is in doubt is read.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type};

/// Says that rows whose `column` is NULL or outside `low..=high` are not wanted. Some are
/// returned all the same.
#[derive(Debug, Clone)]
pub struct Bound {
    /// An index into the dataset's schema.
    pub column: usize,
    /// One value of the column's type.
    pub low: Option<ArrayRef>,
    pub high: Option<ArrayRef>,
}

impl Bound {
    /// Whether no value in `min..=max` is wanted. Float statistics leave NaN out, and NaN is
    /// greater than any number, so `max` counts only when NaN is known to be absent or unwanted.
    pub(crate) fn excludes(&self, min: &dyn Array, max: &dyn Array, may_hold_nan: bool) -> bool {
        let is = |value: &dyn Array, order, end: &Option<ArrayRef>| {
            end.as_ref().is_some_and(|end| compare(value, end) == Some(order))
        };
        if may_hold_nan && self.high.as_deref().and_then(float).is_none_or(f64::is_nan) {
            return false;
        }
        is(max, Ordering::Less, &self.low) || is(min, Ordering::Greater, &self.high)
    }
}

fn compare(a: &dyn Array, b: &dyn Array) -> Option<Ordering> {
    if a.data_type() != b.data_type() || [a, b].iter().any(|x| x.is_empty() || x.is_null(0)) {
        return None;
    }
    if a.data_type().is_floating() {
        // Unlike Arrow's total order, this has -0.0 equal to 0.0 and no answer for NaN.
        return float(a)?.partial_cmp(&float(b)?);
    }
    Some(make_comparator(a, b, SortOptions::default()).ok()?(0, 0))
}

fn float(value: &dyn Array) -> Option<f64> {
    cast(value, &DataType::Float64).ok()?.as_primitive::<Float64Type>().iter().next()?
}
