//! The states of count, sum, avg, min and max, as one row of 64-bit cells for each group.
//!
//! Cell 0 counts the group's rows. What is rare lies apart and exists only once needed: how many
//! of those rows an argument skipped (NULL, or not passing FILTER), and the part of an exact sum
//! that outgrew 64 bits.
//!
//! As partial groups they are these columns, each in the narrowest type that holds it:
//! the rows (NULL means one), each argument's skipped rows (NULL means none), and each cell.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, NullArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Float64Type, Int64Type};
use mapfold_job::{AggregateCall, Expr};

use super::argument;
use super::kernel::{Add, AddFloats, Greatest, Least, Term, Update};
use crate::batch::conform;
use crate::expr::is_true;
use crate::keys::{from_ordered, is_ordered, ordered};
use crate::{Batch, Error, Result};

const WIDE: DataType = DataType::Decimal128(38, 0);

#[derive(Default)]
pub(super) struct Tallies {
    arguments: Vec<Argument>,
    /// Those after the count of rows.
    cells: Vec<Cell>,
    calls: Vec<Call>,
    states: Vec<i64>,
}

struct Argument {
    /// Absent for `count(*)`.
    value: Option<Expr>,
    filter: Option<usize>,
    skipped: Vec<i64>,
}

struct Cell {
    kind: Kind,
    argument: usize,
    excess: Vec<i128>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    ExactSum,
    FloatSum,
    Least,
    Greatest,
}

struct Call {
    /// Absent for a count of all rows.
    argument: Option<usize>,
    /// Absent for a count.
    cell: Option<usize>,
    /// For an average, what an exact sum is divided by to give its value.
    average_unit: Option<f64>,
    data_type: DataType,
}

impl Kind {
    /// The value that changes nothing, which is also what a cell is XORed with.
    fn neutral(self) -> i64 {
        match self {
            Self::ExactSum | Self::FloatSum => 0,
            Self::Least => i64::MAX,
            Self::Greatest => i64::MIN,
        }
    }
}

fn find_or_push<T>(items: &mut Vec<T>, item: T, same: impl Fn(&T, &T) -> bool) -> usize {
    items.iter().position(|other| same(other, &item)).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

impl Tallies {
    /// Takes on a call, if it is of a kind that fits in a cell.
    pub fn accept(&mut self, call: &AggregateCall) -> bool {
        let [value] = &call.args[..] else { return false };
        let of = match value {
            Expr::Column(column) => column.data_type.clone(),
            Expr::Literal(value) => value.0.data_type(),
            _ => return false,
        };
        let kind = match call.function.as_str() {
            "count" => None,
            "sum" | "avg" if of.is_integer() || matches!(of, DataType::Decimal128(..)) => Some(Kind::ExactSum),
            "sum" | "avg" if of.is_floating() => Some(Kind::FloatSum),
            "min" if is_ordered(&of) => Some(Kind::Least),
            "max" if is_ordered(&of) => Some(Kind::Greatest),
            _ => return false,
        };
        let counts_rows = kind.is_none() && matches!(value, Expr::Literal(value) if !value.0.is_null());
        let (value, filter) = ((!counts_rows).then(|| value.clone()), call.filter.as_ref().map(|test| test.index));
        let argument = (value.is_some() || filter.is_some()).then(|| {
            let argument = Argument { value, filter, skipped: Vec::new() };
            find_or_push(&mut self.arguments, argument, |a, b| a.value == b.value && a.filter == b.filter)
        });
        let cell = kind.zip(argument).map(|(kind, argument)| {
            let cell = Cell { kind, argument, excess: Vec::new() };
            find_or_push(&mut self.cells, cell, |a, b| a.kind == b.kind && a.argument == b.argument)
        });
        let scale = if let DataType::Decimal128(_, scale) = of { scale } else { 0 };
        let average_unit = (call.function == "avg").then(|| 10f64.powi(scale.into()));
        self.calls.push(Call { argument, cell, average_unit, data_type: call.data_type.clone() });
        true
    }

    fn stride(&self) -> usize {
        usize::from(!self.calls.is_empty()) + self.cells.len()
    }

    pub fn state_columns(&self) -> usize {
        self.stride() + self.arguments.len()
    }

    pub fn bytes(&self) -> usize {
        let skipped: usize = self.arguments.iter().map(|argument| argument.skipped.capacity()).sum();
        8 * (self.states.capacity() + skipped)
            + self.cells.iter().map(|cell| 16 * cell.excess.capacity()).sum::<usize>()
    }

    pub fn grow(&mut self, groups: usize) {
        self.states.resize(groups * self.stride(), 0);
    }

    /// Each row as the state of a group of its own. Plain 64-bit columns are not even copied.
    pub fn states_of(&self, batch: &Batch) -> Result<Vec<ArrayRef>> {
        if self.calls.is_empty() {
            return Ok(Vec::new());
        }
        let nothing: ArrayRef = Arc::new(NullArray::new(batch.rows));
        let (mut columns, mut inputs) = (vec![nothing.clone()], Vec::new());
        for Argument { value, filter, .. } in &self.arguments {
            let values = value.as_ref().map(|value| argument(value, batch)).transpose()?;
            let passing = filter.map(|index| is_true(&batch.columns[index]).map(NullBuffer::new)).transpose()?;
            let counted = NullBuffer::union(values.as_ref().and_then(Array::logical_nulls).as_ref(), passing.as_ref());
            let skipped = counted.filter(|counted| counted.null_count() > 0).map(|counted| !counted.inner());
            columns.push(skipped.as_ref().map_or_else(|| nothing.clone(), ones));
            inputs.push((values, skipped));
        }
        for cell in &self.cells {
            let (values, skipped) = &inputs[cell.argument];
            columns.push(cell.kind.column(values.as_ref().expect("a cell has values"), skipped.as_ref())?);
        }
        Ok(columns)
    }

    pub fn merge(&mut self, columns: &[ArrayRef], ids: &[u32], groups: usize) -> Result<()> {
        let Some((rows, columns)) = columns.split_first() else { return Ok(()) };
        self.grow(groups);
        let stride = self.stride();
        let (skipped, values) = columns.split_at(self.arguments.len());
        for (argument, skipped) in self.arguments.iter_mut().zip(skipped) {
            if let Some(skipped) = skipped.as_primitive_opt::<Int64Type>() {
                argument.skipped.resize(groups, 0);
                let mut add = |row: usize| argument.skipped[ids[row] as usize] += skipped.value(row);
                match skipped.nulls() {
                    Some(nulls) => nulls.valid_indices().for_each(add),
                    None => (0..ids.len()).for_each(&mut add),
                }
            }
        }
        let rows = counts(rows, 1);
        let mut terms: [Vec<Term>; 4] = Default::default();
        terms[Kind::ExactSum as usize].extend(rows.iter().map(|values| Term { cell: 0, values }));
        for (index, (cell, values)) in self.cells.iter_mut().zip(values).enumerate() {
            match values.as_primitive_opt::<Decimal128Type>() {
                None => {
                    let values = values.as_primitive::<Int64Type>().values();
                    terms[cell.kind as usize].push(Term { cell: index + 1, values });
                }
                Some(wide) => {
                    ids.iter()
                        .zip(wide.values())
                        .try_for_each(|(&id, &value)| cell.carry(id as usize, value, groups))?;
                }
            }
        }
        let mut update = Update::new(&mut self.states, stride, ids, i64::from(rows.is_none()));
        update.apply::<Add, AddFloats>(&terms[Kind::ExactSum as usize], &terms[Kind::FloatSum as usize]);
        update.apply::<Least, Greatest>(&terms[Kind::Least as usize], &terms[Kind::Greatest as usize]);
        update.finish();
        for (at, value) in update.refused {
            let whole = i128::from(std::mem::take(&mut self.states[at])) + i128::from(value);
            self.cells[at % stride - 1].carry(at / stride, whole, groups)?;
        }
        Ok(())
    }

    pub fn drain_states(&mut self) -> Result<Vec<ArrayRef>> {
        let (states, stride) = (std::mem::take(&mut self.states), self.stride());
        let Some(groups) = states.len().checked_div(stride) else { return Ok(Vec::new()) };
        let mut columns = vec![narrow(states.chunks_exact(stride).map(|cells| cells[0]).collect())];
        for argument in &mut self.arguments {
            let mut skipped = std::mem::take(&mut argument.skipped);
            columns.push(if skipped.is_empty() {
                Arc::new(NullArray::new(groups))
            } else {
                skipped.resize(groups, 0);
                narrow(skipped.into())
            });
        }
        for (index, cell) in self.cells.iter_mut().enumerate() {
            let neutral = cell.kind.neutral();
            let values = states.chunks_exact(stride).map(|cells| cells[index + 1] ^ neutral);
            let mut excess = std::mem::take(&mut cell.excess);
            columns.push(if excess.is_empty() {
                narrow(values.collect())
            } else {
                excess.resize(groups, 0);
                let whole = values.zip(excess).map(|(low, excess)| excess.checked_add(low.into()).ok_or_else(overflow));
                wide(whole.collect::<Result<Vec<_>>>()?.into())
            });
        }
        Ok(columns)
    }

    /// A column for each call that was accepted.
    pub fn drain_results(&mut self) -> Result<Vec<ArrayRef>> {
        let states = self.drain_states()?;
        let result = |call: &Call| {
            let mut counted = states[0].as_primitive::<Int64Type>().values().clone();
            if let Some(skipped) = call.argument.and_then(|index| counts(&states[1 + index], 0)) {
                counted = counted.iter().zip(&skipped).map(|(rows, skipped)| rows - skipped).collect();
            }
            match call.cell {
                None => Ok(narrow(counted)),
                Some(index) => call.result(self.cells[index].kind, &states[1 + self.arguments.len() + index], &counted),
            }
        };
        self.calls.iter().map(result).collect()
    }
}

impl Call {
    fn result(&self, kind: Kind, cell: &ArrayRef, counted: &[i64]) -> Result<ArrayRef> {
        let nulls = counted.contains(&0).then(|| counted.iter().map(|&count| count > 0).collect::<NullBuffer>());
        let narrow = || cell.as_primitive::<Int64Type>().values();
        let exact = || match cell.as_primitive_opt::<Decimal128Type>() {
            Some(wide) => wide.values().clone(),
            None => narrow().iter().map(|&sum| i128::from(sum)).collect(),
        };
        let floats: ScalarBuffer<f64> = match (kind, self.average_unit) {
            (Kind::Least | Kind::Greatest, _) => return from_ordered(narrow().to_vec(), nulls, &self.data_type),
            (Kind::ExactSum, None) => {
                let sums = exact();
                if !sums.iter().all(|&sum| Decimal128Type::is_valid_decimal_precision(sum, 38)) {
                    return Err(overflow());
                }
                return Ok(Arc::new(Decimal128Array::new(sums, nulls).with_data_type(self.data_type.clone())));
            }
            (Kind::ExactSum, Some(_)) if cell.data_type() == &WIDE => exact().iter().map(|&sum| sum as f64).collect(),
            (Kind::ExactSum, Some(_)) => narrow().iter().map(|&sum| sum as f64).collect(),
            (Kind::FloatSum, _) => narrow().inner().clone().into(),
        };
        let values = match self.average_unit {
            Some(unit) => floats.iter().zip(counted).map(|(sum, &count)| sum / (count as f64 * unit)).collect(),
            None => floats,
        };
        Ok(Arc::new(Float64Array::new(values, nulls)))
    }
}

impl Cell {
    fn carry(&mut self, group: usize, amount: i128, groups: usize) -> Result<()> {
        self.excess.resize(groups, 0);
        self.excess[group] = self.excess[group].checked_add(amount).ok_or_else(overflow)?;
        Ok(())
    }
}

impl Kind {
    /// An argument's values as a state column of this kind.
    fn column(self, values: &ArrayRef, skipped: Option<&BooleanBuffer>) -> Result<ArrayRef> {
        fn without<T: arrow::datatypes::ArrowNativeType>(
            values: ScalarBuffer<T>,
            skipped: Option<&BooleanBuffer>,
            neutral: T,
        ) -> ScalarBuffer<T> {
            // A Parquet file's NULLs come with zeros under them.
            let Some(skipped) = skipped.filter(|rows| rows.set_indices().any(|row| values[row] != neutral)) else {
                return values;
            };
            let mut values = values.to_vec();
            skipped.set_indices().for_each(|row| values[row] = neutral);
            values.into()
        }
        let values = match (self, values.data_type()) {
            (Self::Least | Self::Greatest, _) => ordered(values),
            (Self::FloatSum, _) => {
                conform(values, &DataType::Float64)?.as_primitive::<Float64Type>().values().inner().clone().into()
            }
            (Self::ExactSum, DataType::UInt64) => return self.column(&conform(values, &WIDE)?, skipped),
            (Self::ExactSum, DataType::Decimal128(..)) => {
                let values = without(values.as_primitive::<Decimal128Type>().values().clone(), skipped, 0);
                let mut lost = 0;
                let low = values.iter().map(|&value| {
                    lost |= (value >> 64) as i64 ^ (value as i64 >> 63);
                    value as i64
                });
                let low = low.collect();
                return Ok(if lost == 0 { narrow(low) } else { wide(values) });
            }
            (Self::ExactSum, of) if is_ordered(of) => ordered(values),
            (Self::ExactSum, _) => ordered(&conform(values, &DataType::Int64)?),
        };
        Ok(narrow(without(values, skipped, self.neutral())))
    }
}

/// A column of counts in which NULL means `usual`, or nothing if that is all it holds.
fn counts(column: &ArrayRef, usual: i64) -> Option<ScalarBuffer<i64>> {
    let column = column.as_primitive_opt::<Int64Type>()?;
    Some(match column.null_count() {
        0 => column.values().clone(),
        _ => column.iter().map(|count| count.unwrap_or(usual)).collect(),
    })
}

/// One in these rows, and NULL in the others.
fn ones(rows: &BooleanBuffer) -> ArrayRef {
    static USUAL: LazyLock<ScalarBuffer<i64>> = LazyLock::new(|| vec![1; 8192].into());
    let ones = if rows.len() <= USUAL.len() { USUAL.slice(0, rows.len()) } else { vec![1; rows.len()].into() };
    Arc::new(Int64Array::new(ones, Some(rows.clone().into())))
}

fn narrow(values: ScalarBuffer<i64>) -> ArrayRef {
    Arc::new(Int64Array::new(values, None))
}

fn wide(values: ScalarBuffer<i128>) -> ArrayRef {
    Arc::new(Decimal128Array::new(values, None).with_data_type(WIDE))
}

fn overflow() -> Error {
    Error::Query {
        message: "overflow: a sum needs more than 38 digits".into(),
        hint: Some("cast its argument to DOUBLE for an approximate sum".into()),
    }
}
