//! Aggregates that need all of a group's values: medians, quantiles, the mode and ordered lists.
//!
//! Values are appended in the order they arrive, beside their group's number, and put in order of
//! group by one counting sort when they are asked for. That is far quicker than a list for each.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, LargeListArray, ListArray, UInt64Array, make_comparator,
    new_empty_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, cast, concat, take};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use datafusion_common::{Result, ScalarValue, exec_err};

use super::keyed::Keyed;
use super::{Aggregate, Rows, Setup, States};
use crate::scalars::Types;
use crate::types::element_type;

pub(super) fn functions() -> Vec<Aggregate> {
    vec![
        Aggregate::new("median", |t| quantile_types(t, 1, true), states),
        Aggregate::new("quantile_cont", |t| quantile_types(t, 2, true), states),
        Aggregate::new("quantile_disc", |t| quantile_types(t, 2, false), states),
        Aggregate::new("list_in_order", list_types, list_states).ordered(),
        Aggregate::new("mode", |t| quantile_types(t, 1, false), states),
    ]
}

/// Numbers are interpolated as doubles. Of other values the lower neighbour is taken.
fn quantile_types(given: &[DataType], arguments: usize, interpolated: bool) -> Types {
    let value = given.first().filter(|_| given.len() == arguments)?;
    let value = if interpolated && (value.is_numeric() || value.is_null()) { &DataType::Float64 } else { value };
    let list = |t: &DataType| DataType::new_list(t.clone(), true);
    Some(match given.get(1) {
        None => (vec![value.clone()], value.clone()),
        Some(fraction) if fraction.is_numeric() => (vec![value.clone(), DataType::Float64], value.clone()),
        Some(fractions) if element_type(fractions)?.is_numeric() => {
            (vec![value.clone(), list(&DataType::Float64)], list(value))
        }
        Some(_) => return None,
    })
}

fn list_types(given: &[DataType]) -> Types {
    let [value] = given else { return None };
    Some((given.to_vec(), DataType::new_list(value.clone(), true)))
}

fn states(setup: &Setup) -> Result<Box<dyn States>> {
    Ok(Box::new(Values { setup: setup.clone(), keyed: None, chunks: Vec::new(), owners: Vec::new(), bytes: 0 }))
}

fn list_states(setup: &Setup) -> Result<Box<dyn States>> {
    let keyed = Some(Keyed::new(&setup.inputs[0], setup.order.iter().cloned())?);
    let setup = Setup { inputs: vec![DataType::BinaryView], ..setup.clone() };
    Ok(Box::new(Values { setup, keyed, chunks: Vec::new(), owners: Vec::new(), bytes: 0 }))
}

struct Values {
    setup: Setup,
    /// For a list, what makes the values that are kept.
    keyed: Option<Keyed>,
    chunks: Vec<ArrayRef>,
    /// The group of each value in the chunks, or [`UNWANTED`].
    owners: Vec<u32>,
    bytes: usize,
}

const UNWANTED: u32 = u32::MAX;

/// Values in order of group, and where each group's begin.
struct Sorted<T> {
    values: T,
    offsets: Vec<usize>,
}

impl Values {
    /// Keeps only what the values use of the buffers they came in.
    fn keep(&mut self, values: ArrayRef) {
        let values: ArrayRef = match values.data_type() {
            DataType::Utf8View => Arc::new(values.as_string_view().gc()),
            DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
            _ => values,
        };
        let width = values.data_type().primitive_width();
        self.bytes += width.map_or_else(|| values.get_array_memory_size(), |width| width * values.len());
        self.chunks.push(values);
    }

    fn scatter<'a, T: Copy + Default + 'a>(
        &self,
        groups: usize,
        chunks: impl Iterator<Item = &'a [T]>,
    ) -> Sorted<Vec<T>> {
        let mut offsets = vec![0; groups + 1];
        for &owner in self.owners.iter().filter(|&&owner| (owner as usize) < groups) {
            offsets[owner as usize + 1] += 1;
        }
        for group in 0..groups {
            offsets[group + 1] += offsets[group];
        }
        let (mut next, mut values) = (offsets[..groups].to_vec(), vec![T::default(); offsets[groups]]);
        let mut owners = self.owners.iter();
        for chunk in chunks {
            for (value, &owner) in chunk.iter().zip(&mut owners) {
                if let Some(place) = next.get_mut(owner as usize) {
                    values[*place] = *value;
                    *place += 1;
                }
            }
        }
        Sorted { values, offsets }
    }

    fn floats(&self, groups: usize) -> Sorted<Vec<f64>> {
        self.scatter(groups, self.chunks.iter().map(|chunk| chunk.as_primitive::<Float64Type>().values().as_ref()))
    }

    fn sorted(&self, groups: usize) -> Result<Sorted<ArrayRef>> {
        if self.setup.inputs[0] == DataType::Float64 {
            let Sorted { values, offsets } = self.floats(groups);
            return Ok(Sorted { values: Arc::new(Float64Array::from(values)), offsets });
        }
        let positions: Vec<u64> = (0..self.owners.len() as u64).collect();
        let Sorted { values: positions, offsets } = self.scatter(groups, [positions.as_slice()].into_iter());
        let all = match self.chunks.as_slice() {
            [] => new_empty_array(&self.setup.inputs[0]),
            chunks => concat(&chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        };
        Ok(Sorted { values: take(&all, &UInt64Array::from(positions), None)?, offsets })
    }

    fn fractions(&self) -> Result<Vec<f64>> {
        let given = match &self.setup.constant {
            _ if self.setup.inputs.len() == 1 => return Ok(vec![0.5]),
            Some(ScalarValue::List(list)) if list.is_valid(0) => list.value(0),
            Some(value @ ScalarValue::Float64(_)) => value.to_array()?,
            _ => return exec_err!("the fraction of {} must be a constant", self.setup.name),
        };
        let given = cast(&given, &DataType::Float64)?;
        let checked = given.as_primitive::<Float64Type>().iter().map(|fraction| match fraction {
            Some(fraction @ 0.0..=1.0) => Ok(fraction),
            _ => exec_err!("the fraction of {} must be between 0 and 1", self.setup.name),
        });
        checked.collect()
    }

    fn interpolated(&self, groups: usize, fractions: &[f64]) -> Sorted<ArrayRef> {
        let Sorted { mut values, offsets } = self.floats(groups);
        let mut results = Vec::with_capacity(groups * fractions.len());
        for bounds in offsets.windows(2) {
            let group = &mut values[bounds[0]..bounds[1]];
            results.extend(fractions.iter().map(|fraction| {
                let place = (group.len().checked_sub(1)?) as f64 * fraction;
                let (_, &mut low, above) = group.select_nth_unstable_by(place as usize, f64::total_cmp);
                let high =
                    above.iter().copied().min_by(f64::total_cmp).filter(|&high| place.fract() > 0.0 && high != low);
                Some(high.map_or(low, |high| low * (1.0 - place.fract()) + high * place.fract()))
            }));
        }
        Sorted { values: Arc::new(Float64Array::from(results)), offsets }
    }

    fn chosen(&self, groups: usize, fractions: &[f64]) -> Result<Sorted<ArrayRef>> {
        let Sorted { values, offsets } = self.sorted(groups)?;
        let compare = make_comparator(&values, &values, SortOptions::default())?;
        let picks = if values.data_type().is_signed_integer() || *values.data_type() == DataType::Date32 {
            let numbers = cast(&values, &DataType::Int64)?;
            let numbers = numbers.as_primitive::<Int64Type>().values().to_vec();
            let picked = Int64Array::from(self.pick(numbers, &offsets, fractions, i64::cmp));
            cast(&picked, values.data_type())?
        } else {
            let places = (0..values.len() as u64).collect();
            let picked = self.pick(places, &offsets, fractions, |&a, &b| compare(a as usize, b as usize));
            take(&values, &UInt64Array::from(picked), None)?
        };
        Ok(Sorted { values: picks, offsets })
    }

    /// Of values that are equally common, the mode is the least.
    fn pick<T: Copy>(
        &self,
        mut all: Vec<T>,
        offsets: &[usize],
        fractions: &[f64],
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> Vec<Option<T>> {
        let mut picks = Vec::with_capacity(offsets.len() * fractions.len());
        for bounds in offsets.windows(2) {
            let group = &mut all[bounds[0]..bounds[1]];
            if self.setup.name == "mode" {
                group.sort_unstable_by(&compare);
                let runs = group.chunk_by(|a, b| compare(a, b).is_eq());
                picks.push(runs.rev().max_by_key(|run| run.len()).map(|run| run[0]));
                continue;
            }
            let count = group.len() as f64;
            picks.extend(fractions.iter().map(|fraction| {
                let place = ((count - (count - count * fraction).floor()) as usize).saturating_sub(1);
                (!group.is_empty()).then(|| *group.select_nth_unstable_by(place, &compare).1)
            }));
        }
        picks
    }

    fn lists(&self, groups: usize, keyed: &Keyed) -> Result<ArrayRef> {
        let Sorted { values, offsets } = self.sorted(groups)?;
        let mut encoded: Vec<&[u8]> = values.as_binary_view().iter().map(Option::unwrap_or_default).collect();
        offsets.windows(2).for_each(|bounds| encoded[bounds[0]..bounds[1]].sort_unstable());
        let lengths = offsets.windows(2).map(|bounds| bounds[1] - bounds[0]);
        listed(keyed.decode(encoded.into_iter())?, OffsetBuffer::from_lengths(lengths), &offsets)
    }
}

impl States for Values {
    fn resize(&mut self, _: usize) {}

    fn update(&mut self, args: &[ArrayRef], rows: Rows) -> Result<()> {
        let start = self.owners.len();
        self.owners.resize(start + rows.groups.len(), UNWANTED);
        let owners = &mut self.owners[start..];
        rows.each(|row, group| owners[row] = group as u32);
        let values = match &self.keyed {
            Some(keyed) => Arc::new(keyed.encode(args)?),
            None => Arc::clone(&args[0]),
        };
        self.keep(values);
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], rows: Rows) -> Result<()> {
        let lists = states[0].as_list::<i64>();
        let offsets = lists.value_offsets();
        let (first, last) = (offsets[0] as usize, offsets[lists.len()] as usize);
        let start = self.owners.len();
        self.owners.resize(start + last - first, UNWANTED);
        let owners = &mut self.owners[start..];
        rows.each(|row, group| {
            owners[offsets[row] as usize - first..offsets[row + 1] as usize - first].fill(group as u32)
        });
        self.keep(lists.values().slice(first, last - first));
        Ok(())
    }

    fn save(&mut self, groups: usize) -> Result<Vec<ArrayRef>> {
        let Sorted { values, offsets } = self.sorted(groups)?;
        let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        let offsets = OffsetBuffer::new(offsets.iter().map(|&offset| offset as i64).collect());
        Ok(vec![Arc::new(LargeListArray::try_new(item, offsets, values, None)?)])
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        if let Some(keyed) = &self.keyed {
            return self.lists(groups, keyed);
        }
        let fractions = self.fractions()?;
        let Sorted { values, offsets } = match (self.setup.name, &self.setup.inputs[0]) {
            ("median" | "quantile_cont", DataType::Float64) => self.interpolated(groups, &fractions),
            _ => self.chosen(groups, &fractions)?,
        };
        match self.setup.inputs.get(1) {
            Some(DataType::List(_)) => {
                listed(values, OffsetBuffer::from_repeated_length(fractions.len(), groups), &offsets)
            }
            _ => Ok(values),
        }
    }

    fn forget(&mut self, groups: usize) {
        for owner in self.owners.iter_mut().filter(|owner| **owner != UNWANTED) {
            *owner = owner.checked_sub(groups as u32).unwrap_or(UNWANTED);
        }
    }

    /// Sorting the values by group takes as much room again.
    fn bytes(&self) -> usize {
        2 * self.bytes + self.owners.capacity() * size_of::<u32>()
    }
}

/// A group without values has NULL for its list.
fn listed(items: ArrayRef, lengths: OffsetBuffer<i32>, offsets: &[usize]) -> Result<ArrayRef> {
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let filled: NullBuffer = offsets.windows(2).map(|bounds| bounds[0] < bounds[1]).collect();
    Ok(Arc::new(ListArray::try_new(item, lengths, items, Some(filled))?))
}
