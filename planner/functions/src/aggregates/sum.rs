//! `sum` and `avg`. Integers and decimals add up exactly, in 128 bits.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, Float64Array, PrimitiveArray, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, UInt64Type};
use datafusion_common::Result;

use super::{Aggregate, Rows, Setup, States};
use crate::scalars::overflow;
use crate::types::{MAX_DIGITS, exact_digits};

pub(super) fn functions() -> Vec<Aggregate> {
    vec![
        Aggregate::new("sum", |t| input(t).map(|t| (vec![t.clone()], total_type(&t))), states),
        Aggregate::new("avg", |t| input(t).map(|t| (vec![t], DataType::Float64)), states),
    ]
}

fn input(given: &[DataType]) -> Option<DataType> {
    match given {
        [DataType::Null | DataType::Boolean] => Some(DataType::Int32),
        [DataType::Decimal256(..)] => Some(DataType::Float64),
        [number] if number.is_numeric() => Some(number.clone()),
        _ => None,
    }
}

fn total_type(input: &DataType) -> DataType {
    exact_digits(input).map_or(DataType::Float64, |(_, scale)| DataType::Decimal128(MAX_DIGITS, scale))
}

fn states(setup: &Setup) -> Result<Box<dyn States>> {
    let (total, mean) = (total_type(&setup.inputs[0]), setup.name == "avg");
    Ok(match total {
        DataType::Float64 => Box::new(Totals::<Float64Type> { sums: vec![], counts: vec![], total, mean }),
        _ => Box::new(Totals::<Decimal128Type> { sums: vec![], counts: vec![], total, mean }),
    })
}

struct Totals<T: ArrowPrimitiveType> {
    sums: Vec<T::Native>,
    counts: Vec<u64>,
    total: DataType,
    mean: bool,
}

impl<T: ArrowPrimitiveType> Totals<T> {
    fn add(&mut self, values: &ArrayRef, rows: Rows, count: impl Fn(usize) -> u64) -> Result<()> {
        let values = cast(values, &self.total)?;
        let (values, mut wrapped) = (values.as_primitive::<T>().values(), false);
        rows.each(|row, group| {
            match self.sums[group].add_checked(values[row]) {
                Ok(sum) => self.sums[group] = sum,
                Err(_) => wrapped = true,
            }
            self.counts[group] += count(row);
        });
        if wrapped { Err(overflow("sum", &self.total)) } else { Ok(()) }
    }

    fn sums(&self, groups: usize) -> ArrayRef {
        let nulls: NullBuffer = self.counts[..groups].iter().map(|&count| count > 0).collect();
        let sums = PrimitiveArray::<T>::new(self.sums[..groups].to_vec().into(), Some(nulls));
        Arc::new(sums.with_data_type(self.total.clone()))
    }
}

impl<T: ArrowPrimitiveType> States for Totals<T> {
    fn resize(&mut self, groups: usize) {
        self.sums.resize(groups, T::Native::ZERO);
        self.counts.resize(groups, 0);
    }

    fn update(&mut self, args: &[ArrayRef], rows: Rows) -> Result<()> {
        self.add(&args[0], rows, |_| 1)
    }

    fn merge(&mut self, states: &[ArrayRef], rows: Rows) -> Result<()> {
        let counts = states[1].as_primitive::<UInt64Type>().values();
        self.add(&states[0], rows, |row| counts[row])
    }

    fn save(&mut self, groups: usize) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.sums(groups), Arc::new(UInt64Array::from(self.counts[..groups].to_vec()))])
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        let sums = self.sums(groups);
        if let Some(exact) = sums.as_primitive_opt::<Decimal128Type>().filter(|_| !self.mean) {
            exact.validate_decimal_precision(MAX_DIGITS).map_err(|_| overflow("sum", &self.total))?;
            return Ok(sums);
        }
        let floats = cast(&sums, &DataType::Float64)?;
        let results = floats.as_primitive::<Float64Type>().iter().zip(&self.counts).map(|(sum, &count)| {
            let result = if self.mean { sum? / count as f64 } else { sum? };
            Some(if result.is_nan() { f64::NAN } else { result })
        });
        Ok(Arc::new(results.collect::<Float64Array>()))
    }

    fn forget(&mut self, groups: usize) {
        self.sums.drain(..groups);
        self.counts.drain(..groups);
    }

    fn bytes(&self) -> usize {
        self.sums.capacity() * size_of::<T::Native>() + self.counts.capacity() * size_of::<u64>()
    }
}
