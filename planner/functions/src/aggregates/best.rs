//! The value from the row that comes first by some keys: `arg_min` and `arg_max`, and `first` and
//! `last` with an ORDER BY.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion_common::Result;

use super::keyed::Keyed;
use super::{Aggregate, Rows, Setup, States};
use crate::scalars::Types;

pub(super) fn functions() -> Vec<Aggregate> {
    vec![
        Aggregate::new("arg_min", |t| types(t, 2), |setup| states(setup, false)),
        Aggregate::new("arg_max", |t| types(t, 2), |setup| states(setup, true)),
        Aggregate::new("first_in_order", |t| types(t, 1), |setup| states(setup, false)).ordered(),
        Aggregate::new("last_in_order", |t| types(t, 1), |setup| states(setup, true)).ordered(),
    ]
}

fn types(given: &[DataType], arguments: usize) -> Types {
    (given.len() == arguments).then(|| (given.to_vec(), given[0].clone()))
}

fn states(setup: &Setup, reversed: bool) -> Result<Box<dyn States>> {
    let keys = setup.inputs[1..].iter().map(|key| (key.clone(), SortOptions::default())).chain(setup.order.clone());
    let keys = keys.map(|(key, options)| (key, if reversed { !options } else { options }));
    Ok(Box::new(Best { keyed: Keyed::new(&setup.inputs[0], keys)?, rows: Vec::new(), held: 0 }))
}

struct Best {
    keyed: Keyed,
    /// Empty for a group without rows.
    rows: Vec<Vec<u8>>,
    held: usize,
}

impl States for Best {
    fn resize(&mut self, groups: usize) {
        self.rows.resize(groups, Vec::new());
    }

    fn update(&mut self, args: &[ArrayRef], rows: Rows) -> Result<()> {
        self.merge(&[Arc::new(self.keyed.encode(args)?)], rows)
    }

    fn merge(&mut self, states: &[ArrayRef], rows: Rows) -> Result<()> {
        let encoded = states[0].as_binary_view();
        rows.each(|row, group| {
            let (row, best) = (encoded.value(row), &mut self.rows[group]);
            if best.is_empty() || row < best.as_slice() {
                self.held -= best.capacity();
                row.clone_into(best);
                self.held += best.capacity();
            }
        });
        Ok(())
    }

    fn save(&mut self, groups: usize) -> Result<Vec<ArrayRef>> {
        let rows = self.rows[..groups].iter().map(|row| Some(row).filter(|row| !row.is_empty()));
        Ok(vec![Arc::new(rows.collect::<BinaryViewArray>())])
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        self.keyed.decode(self.rows[..groups].iter().map(Vec::as_slice))
    }

    fn forget(&mut self, groups: usize) {
        self.held -= self.rows.drain(..groups).map(|row| row.capacity()).sum::<usize>();
    }

    fn bytes(&self) -> usize {
        self.held + self.rows.capacity() * size_of::<Vec<u8>>()
    }
}
