//! `arg_min` and `arg_max`: a value from the row with the least or greatest key. Each group holds
//! its key and value in Arrow's row format, whose bytes compare as the values do.

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion_common::Result;

use super::{Aggregate, Rows, Setup, States};
use crate::scalars::Types;

pub(super) fn functions() -> Vec<Aggregate> {
    vec![Aggregate::new("arg_min", types, states), Aggregate::new("arg_max", types, states)]
}

fn types(given: &[DataType]) -> Types {
    (given.len() == 2).then(|| (given.to_vec(), given[0].clone()))
}

fn states(setup: &Setup) -> Result<Box<dyn States>> {
    let [value, key] = [0, 1].map(|index| setup.inputs[index].clone());
    let direction = SortOptions { descending: setup.name == "arg_max", nulls_first: false };
    let nulls = [new_null_array(&key, 1), new_null_array(&value, 1)];
    let converter = RowConverter::new(vec![SortField::new_with_options(key, direction), SortField::new(value)])?;
    let empty = converter.convert_columns(&nulls)?.row(0).as_ref().to_vec();
    Ok(Box::new(Best { converter, empty, rows: Vec::new(), held: 0 }))
}

/// Ties between keys go to the least value, so the answer does not depend on the order of rows.
struct Best {
    converter: RowConverter,
    /// A row of NULLs.
    empty: Vec<u8>,
    rows: Vec<Vec<u8>>,
    held: usize,
}

impl States for Best {
    fn resize(&mut self, groups: usize) {
        self.rows.resize(groups, Vec::new());
    }

    fn update(&mut self, args: &[ArrayRef], rows: Rows) -> Result<()> {
        let encoded = self.converter.convert_columns(&[args[1].clone(), args[0].clone()])?;
        rows.each(|row, group| {
            let (row, best) = (encoded.row(row).data(), &mut self.rows[group]);
            if best.is_empty() || row < best.as_slice() {
                self.held -= best.capacity();
                row.clone_into(best);
                self.held += best.capacity();
            }
        });
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], rows: Rows) -> Result<()> {
        self.update(states, rows)
    }

    fn save(&mut self, groups: usize) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        let rows = self.rows[..groups].iter().map(|row| parser.parse(if row.is_empty() { &self.empty } else { row }));
        let mut columns = self.converter.convert_rows(rows)?;
        columns.reverse();
        Ok(columns)
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        Ok(self.save(groups)?.swap_remove(0))
    }

    fn forget(&mut self, groups: usize) {
        self.held -= self.rows.drain(..groups).map(|row| row.capacity()).sum::<usize>();
    }

    fn bytes(&self) -> usize {
        self.held + self.rows.capacity() * size_of::<Vec<u8>>()
    }
}
