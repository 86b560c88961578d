//! The common window functions on values of fixed width, at a constant cost for each row.
//!
//! Every row has a *position* that never falls: its number for ROWS, its peers' number for GROUPS,
//! its key for RANGE. A frame is then the rows whose positions lie within two offsets of the
//! current one, and both of its ends only move forwards.
//!
//! Nothing is ever subtracted from a total, since a float sum would keep the rounding of rows that
//! have left. The frame is an older part, for which we hold the total of each suffix, and a newer
//! part with one total. When the older part is used up, the newer becomes it.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit};
use datafusion_common::ScalarValue;
use mapfold_job::{Expr, FrameEdge, FrameUnit, SortKey, WindowCall};

use crate::batch::flat;
use crate::expr::is_true;
use crate::{Batch, Error, Result};

/// A row's partition, and its position there.
type Place = (i64, i128);

/// Beyond any key of 38 digits, in either direction.
const NULL_POSITION: i128 = i128::MAX;

/// The total of some rows. A float is held as its bits.
#[derive(Clone, Copy, Default)]
struct Total {
    value: i128,
    /// How many values it is of; [`A_NULL`] when the row that was picked has none.
    count: i64,
}

const A_NULL: i64 = -1;

#[derive(Clone, Copy, PartialEq)]
enum Fold {
    Count,
    Sum,
    FloatSum,
    Min,
    Max,
    First,
    Last,
}

impl Fold {
    #[inline(always)]
    fn of(self, a: Total, b: Total) -> Total {
        let value = match self {
            _ if a.count == 0 => return b,
            _ if b.count == 0 => return a,
            Self::First => return a,
            Self::Last => return b,
            Self::Count => 0,
            // Only a sum that was too large on the way can be at either end of the range.
            Self::Sum if a.value == i128::MAX || b.value == i128::MAX => i128::MAX,
            Self::Sum => a.value.checked_add(b.value).unwrap_or(i128::MAX),
            Self::FloatSum => bits(float(a.value) + float(b.value)),
            Self::Min => a.value.min(b.value),
            Self::Max => a.value.max(b.value),
        };
        Total { value, count: a.count + b.count }
    }
}

/// Flips the bits of negative floats, so that they order as integers. It is its own inverse.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

fn bits(value: f64) -> i128 {
    ordered(if value.is_nan() { f64::NAN } else { value }.to_bits() as i64).into()
}

fn float(bits: i128) -> f64 {
    f64::from_bits(ordered(bits as i64) as u64)
}

fn is_exact(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_signed_integer() || matches!(data_type, Boolean | Date32 | Timestamp(..) | Time64(_) | Decimal128(..))
}

fn numbers(array: &ArrayRef) -> Result<Vec<i128>> {
    Ok(match array.data_type() {
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().values().to_vec(),
        other if other.is_floating() => {
            cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().values().iter().map(|&v| bits(v)).collect()
        }
        _ => cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().iter().map(|&v| v.into()).collect(),
    })
}

/// What gives a row its position.
enum Measure {
    Rows,
    Peers,
    Key(SortKey),
}

/// One call, and the rows that it still needs.
pub(super) struct Framed {
    call: WindowCall,
    input: DataType,
    fold: Fold,
    measure: Measure,
    /// The frame's offsets. Without the first, it starts with its partition.
    from: Option<i128>,
    to: i128,
    /// Rows at one place are one entry, with how many they are, so peers take no memory.
    rows: Vec<(Place, Total, usize)>,
    /// Among `rows`: the frame's first, the first of its newer part, the one after its last, and
    /// the next to get a result.
    start: usize,
    middle: usize,
    end: usize,
    next: usize,
    /// The total of each suffix of the older part, longest last.
    older: Vec<Total>,
    /// The newer part's total, and the partition of its last row.
    newer: (Total, i64),
    results: VecDeque<(Total, usize)>,
    ready: usize,
}

impl Framed {
    /// `None` leaves the call to the library.
    pub fn new(call: &WindowCall, order: &[SortKey]) -> Option<Self> {
        let input = match call.args.first().filter(|_| !call.distinct)? {
            Expr::Column(column) => column.data_type.clone(),
            Expr::Literal(value) => value.0.data_type(),
            _ => return None,
        };
        let fold = match call.function.as_str() {
            "count" => Fold::Count,
            _ if !is_exact(&input) && !input.is_floating() => return None,
            "sum" | "avg" if input.is_floating() => Fold::FloatSum,
            "sum" | "avg" => Fold::Sum,
            "min" => Fold::Min,
            "max" => Fold::Max,
            "first_value" => Fold::First,
            "last_value" | "lag" | "lead" => Fold::Last,
            _ => return None,
        };
        let (measure, from, to) = if matches!(call.function.as_str(), "lag" | "lead") {
            let rows = match &call.args[1..] {
                [] => 1,
                [Expr::Literal(rows)] => distance(&rows.0, &DataType::Int64)?,
                _ => return None,
            };
            match (if call.function == "lag" { -rows } else { rows }, call.ignore_nulls) {
                (offset, false) => (Measure::Rows, Some(offset), offset),
                (-1, true) => (Measure::Rows, None, -1),
                _ => return None,
            }
        } else {
            frame(call, order)?
        };
        Some(Self {
            call: call.clone(),
            input,
            fold,
            measure,
            from,
            to,
            rows: Vec::new(),
            start: 0,
            middle: 0,
            end: 0,
            next: 0,
            older: Vec::new(),
            newer: Default::default(),
            results: VecDeque::new(),
            ready: 0,
        })
    }

    /// `counts` has each row's number, rank, dense rank and partition.
    pub fn add(&mut self, batch: &Batch, [numbers_in_group, _, peers, groups]: &[Vec<i64>; 4]) -> Result<()> {
        let positions = match &self.measure {
            Measure::Rows => numbers_in_group.iter().map(|&row| row.into()).collect(),
            Measure::Peers => peers.iter().map(|&peer| peer.into()).collect(),
            Measure::Key(key) => {
                let keys = flat(&batch.columns[key.column.index])?;
                let null = if key.nulls_first { -NULL_POSITION } else { NULL_POSITION };
                let position = |(row, value): (usize, i128)| match (keys.is_null(row), key.descending) {
                    (true, _) => null,
                    (_, descending) => {
                        if descending {
                            -value
                        } else {
                            value
                        }
                    }
                };
                numbers(&keys)?.into_iter().enumerate().map(position).collect::<Vec<i128>>()
            }
        };
        let input = crate::group::argument(&self.call.args[0], batch)?;
        let values = if self.fold == Fold::Count { vec![0; batch.rows] } else { numbers(&input)? };
        let passing = self.call.filter.as_ref().map(|test| is_true(&batch.columns[test.index])).transpose()?;
        let picks_nulls = matches!(self.fold, Fold::First | Fold::Last) && !self.call.ignore_nulls;
        let (nulls, null_count) = (input.logical_nulls(), if picks_nulls { A_NULL } else { 0 });
        for row in 0..batch.rows {
            let count = if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { null_count } else { 1 };
            let count = if passing.as_ref().is_none_or(|passing| passing.value(row)) { count } else { 0 };
            let (place, value) = ((groups[row], positions[row]), Total { value: values[row], count });
            match self.rows.last_mut() {
                Some(peers) if peers.0 == place => *peers = (place, self.fold.of(peers.1, value), peers.2 + 1),
                _ => self.rows.push((place, value, 1)),
            }
        }
        self.advance(false);
        Ok(())
    }

    /// Works out the results whose frames are complete, and drops the rows that none needs.
    pub fn advance(&mut self, is_last: bool) {
        while let Some(&((group, position), _, peers)) = self.rows.get(self.next) {
            // A NULL key is at no distance from other NULLs, and out of reach of all else.
            let at = |offset: i128| match position.abs() == NULL_POSITION {
                true => (group, position),
                false => (group, position.saturating_add(offset).clamp(1 - NULL_POSITION, NULL_POSITION - 1)),
            };
            let last = at(self.to);
            if !is_last && self.rows.last().is_some_and(|newest| newest.0 <= last.max((group, position))) {
                break;
            }
            while let Some(&(place, value, _)) = self.rows.get(self.end).filter(|row| row.0 <= last) {
                let restarts = self.from.is_none() && place.0 != self.newer.1;
                self.newer = (if restarts { value } else { self.fold.of(self.newer.0, value) }, place.0);
                self.end += 1;
            }

            let total = match self.from {
                None if self.newer.1 == group => self.newer.0,
                None => Total::default(),
                Some(from) => self.slide(at(from)),
            };
            self.results.push_back((total, peers));
            self.ready += peers;
            self.next += 1;
        }
        if self.from.is_none() {
            (self.start, self.middle) = (self.end, self.end);
        }
        let unused = self.start.min(self.next);
        if unused >= self.rows.len() / 2 {
            self.rows.drain(..unused);
            for cursor in [&mut self.start, &mut self.middle, &mut self.end, &mut self.next] {
                *cursor -= unused;
            }
        }
    }

    /// Drops the rows before `first` from the frame, and returns its total.
    #[inline]
    fn slide(&mut self, first: Place) -> Total {
        while self.start < self.end && self.rows[self.start].0 < first {
            if self.start == self.middle {
                let mut suffix = Total::default();
                self.older.extend(self.rows[self.middle..self.end].iter().rev().map(|row| {
                    suffix = self.fold.of(row.1, suffix);
                    suffix
                }));
                (self.middle, self.newer.0) = (self.end, Total::default());
            }
            self.older.pop();
            self.start += 1;
        }
        self.fold.of(self.older.last().copied().unwrap_or_default(), self.newer.0)
    }

    pub fn ready(&self) -> usize {
        self.ready
    }

    /// The next results.
    pub fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        let mut totals = Vec::with_capacity(rows);
        while let Some((total, peers)) = self.results.front_mut().filter(|_| totals.len() < rows) {
            let taken = (*peers).min(rows - totals.len());
            totals.extend(std::iter::repeat_n(*total, taken));
            *peers -= taken;
            self.results.pop_front_if(|(_, peers)| *peers == 0);
        }
        self.ready -= rows;
        let nulls = Some(totals.iter().map(|total| total.count > 0).collect());
        let output = &self.call.data_type;
        let too_large = |total: &Total| total.value.unsigned_abs() >= 10u128.pow(38);
        if self.fold == Fold::Sum && totals.iter().any(|total| total.count > 0 && too_large(total)) {
            return Err(Error::query("overflow in sum: the result has more than 38 digits"));
        }
        let array: ArrayRef = match (self.call.function.as_str(), output) {
            ("count", _) => Arc::new(Int64Array::from_iter_values(totals.iter().map(|total| total.count))),
            ("avg", _) => {
                let unit = if let DataType::Decimal128(_, scale) = self.input { 10f64.powi(scale.into()) } else { 1.0 };
                let sum = |value: i128| if self.fold == Fold::Sum { value as f64 / unit } else { float(value) };
                Arc::new(Float64Array::new(
                    totals.iter().map(|total| sum(total.value) / total.count as f64).collect(),
                    nulls,
                ))
            }
            (_, DataType::Decimal128(..)) => Arc::new(
                Decimal128Array::new(totals.iter().map(|total| total.value).collect(), nulls)
                    .with_data_type(output.clone()),
            ),
            _ if output.is_floating() => {
                Arc::new(Float64Array::new(totals.iter().map(|total| float(total.value)).collect(), nulls))
            }
            _ => Arc::new(Int64Array::new(totals.iter().map(|total| total.value as i64).collect(), nulls)),
        };
        Ok(cast(&array, output)?)
    }
}

fn frame(call: &WindowCall, order: &[SortKey]) -> Option<(Measure, Option<i128>, i128)> {
    let (start, end) = (&call.frame.start, &call.frame.end);
    let has_distance = |edge: &FrameEdge| *edge != FrameEdge::Current && !edge.is_unbounded();
    let (measure, scale) = match call.frame.unit {
        FrameUnit::Rows => (Measure::Rows, &DataType::Int64),
        FrameUnit::Range if has_distance(start) || has_distance(end) => {
            (Measure::Key(order.first()?.clone()), &order[0].column.data_type)
        }
        _ => (Measure::Peers, &DataType::Int64),
    };
    let offset = |edge: &FrameEdge| match edge {
        FrameEdge::Preceding(length) => distance(&length.0, scale).map(|length| -length),
        FrameEdge::Current => Some(0),
        FrameEdge::Following(length) => distance(&length.0, scale),
    };
    Some((measure, if start.is_unbounded() { None } else { Some(offset(start)?) }, offset(end)?))
}

/// A distance in the units of `scale`, if it is the same from every row.
fn distance(length: &ScalarValue, scale: &DataType) -> Option<i128> {
    match (length, scale) {
        (ScalarValue::UInt64(length), _) => length.map(i128::from),
        (ScalarValue::Int64(length), _) => length.map(i128::from),
        (ScalarValue::Decimal128(length, ..), _) => *length,
        (ScalarValue::IntervalMonthDayNano(Some(span)), DataType::Timestamp(TimeUnit::Microsecond, None))
            if span.months == 0 =>
        {
            Some(i128::from(span.days) * 86_400_000_000 + i128::from(span.nanoseconds / 1000))
        }
        _ => None,
    }
}
