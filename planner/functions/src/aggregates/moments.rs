//! Variances, covariances and correlation. Each group adds up its values' distances from the first
//! value it saw. That needs no division for a row, loses no digits to a large mean, and gives
//! exactly zero for constant input.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion_common::Result;

use super::{Aggregate, Rows, States};
use crate::scalars::takes;

pub(super) fn functions() -> Vec<Aggregate> {
    use DataType::Float64;
    let one = |t: &[DataType]| takes(t, &[Float64], 0, Float64);
    let two = |t: &[DataType]| takes(t, &[Float64, Float64], 0, Float64);
    vec![
        Aggregate::new("var_samp", one, |_| states::<1>(|m| m.spread(0, 1.0))),
        Aggregate::new("var_pop", one, |_| states::<1>(|m| m.spread(0, 0.0))),
        Aggregate::new("stddev", one, |_| states::<1>(|m| m.spread(0, 1.0).map(f64::sqrt))),
        Aggregate::new("stddev_pop", one, |_| states::<1>(|m| m.spread(0, 0.0).map(f64::sqrt))),
        Aggregate::new("covar_samp", two, |_| states::<2>(|m| m.covariance(1.0))),
        Aggregate::new("covar_pop", two, |_| states::<2>(|m| m.covariance(0.0))),
        Aggregate::new("regr_slope", two, |_| states::<2>(|m| Some(m.covariance(0.0)? / m.spread(1, 0.0)?))),
        Aggregate::new("corr", two, |_| {
            states::<2>(|m| Some(m.covariance(0.0)? / (m.spread(0, 0.0)?.sqrt() * m.spread(1, 0.0)?.sqrt())))
        }),
    ]
}

fn states<const N: usize>(result: fn(&Moments<N>) -> Option<f64>) -> Result<Box<dyn States>> {
    Ok(Box::new(Groups { groups: Vec::new(), result }))
}

/// Sums over `N` variables, each measured from its origin.
#[derive(Clone, Copy)]
struct Moments<const N: usize> {
    count: f64,
    /// Of the products of the first and last variable.
    products: f64,
    origins: [f64; N],
    sums: [f64; N],
    squares: [f64; N],
}

impl<const N: usize> Moments<N> {
    const EMPTY: Self = Self { count: 0.0, products: 0.0, origins: [0.0; N], sums: [0.0; N], squares: [0.0; N] };

    #[inline]
    fn add(&mut self, values: [f64; N]) {
        if self.count == 0.0 {
            self.origins = values;
        }
        let distances: [f64; N] = std::array::from_fn(|i| values[i] - self.origins[i]);
        self.count += 1.0;
        for (i, distance) in distances.iter().enumerate() {
            self.sums[i] += distance;
            self.squares[i] += distance * distance;
        }
        if N > 1 {
            self.products += distances[0] * distances[N - 1];
        }
    }

    fn merge(&mut self, other: &Self) {
        if self.count == 0.0 {
            *self = *other;
        } else if other.count > 0.0 {
            let shifts: [f64; N] = std::array::from_fn(|i| other.origins[i] - self.origins[i]);
            let moved = |sum: f64, i: usize, j: usize| {
                sum + shifts[i] * other.sums[j] + shifts[j] * other.sums[i] + other.count * shifts[i] * shifts[j]
            };
            self.products += moved(other.products, 0, N - 1);
            for (i, shift) in shifts.iter().enumerate() {
                self.squares[i] += moved(other.squares[i], i, i);
                self.sums[i] += other.sums[i] + other.count * shift;
            }
            self.count += other.count;
        }
    }

    /// `lost` is one for a sample and zero for a population.
    fn spread(&self, i: usize, lost: f64) -> Option<f64> {
        let centred = self.squares[i] - self.sums[i] * self.sums[i] / self.count;
        (self.count > lost).then(|| if centred < 0.0 { 0.0 } else { centred / (self.count - lost) })
    }

    fn covariance(&self, lost: f64) -> Option<f64> {
        let centred = self.products - self.sums[0] * self.sums[N - 1] / self.count;
        (self.count > lost).then(|| centred / (self.count - lost))
    }

    /// The numbers in a fixed order, one for each column of the state.
    fn number(&mut self, column: usize) -> &mut f64 {
        match column {
            0 => &mut self.count,
            1 => &mut self.products,
            _ if column < 2 + N => &mut self.origins[column - 2],
            _ if column < 2 + 2 * N => &mut self.sums[column - 2 - N],
            _ => &mut self.squares[column - 2 - 2 * N],
        }
    }
}

struct Groups<const N: usize> {
    groups: Vec<Moments<N>>,
    result: fn(&Moments<N>) -> Option<f64>,
}

fn floats(column: &ArrayRef) -> &[f64] {
    column.as_primitive::<Float64Type>().values()
}

impl<const N: usize> States for Groups<N> {
    fn resize(&mut self, groups: usize) {
        self.groups.resize(groups, Moments::EMPTY);
    }

    fn update(&mut self, args: &[ArrayRef], rows: Rows) -> Result<()> {
        let columns: [&[f64]; N] = std::array::from_fn(|i| floats(&args[i]));
        let groups = self.groups.as_mut_slice();
        rows.each(|row, group| groups[group].add(std::array::from_fn(|i| columns[i][row])));
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], rows: Rows) -> Result<()> {
        let columns: Vec<&[f64]> = states.iter().map(floats).collect();
        rows.each(|row, group| {
            let mut other = Moments::EMPTY;
            for (index, column) in columns.iter().enumerate() {
                *other.number(index) = column[row];
            }
            self.groups[group].merge(&other);
        });
        Ok(())
    }

    fn save(&mut self, groups: usize) -> Result<Vec<ArrayRef>> {
        let column = |index| -> ArrayRef {
            Arc::new(Float64Array::from_iter_values(self.groups[..groups].iter_mut().map(|m| *m.number(index))))
        };
        Ok((0..2 + 3 * N).map(column).collect())
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        let settled = |value: f64| if value.is_nan() { f64::NAN } else { value };
        let results = self.groups[..groups].iter().map(|moments| (self.result)(moments).map(settled));
        Ok(Arc::new(results.collect::<Float64Array>()))
    }

    fn forget(&mut self, groups: usize) {
        self.groups.drain(..groups);
    }

    fn bytes(&self) -> usize {
        self.groups.capacity() * size_of::<Moments<N>>()
    }
}
