//! Runs any aggregate of the function library on the same group ids as the tallies.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::DataType;
use datafusion_expr::{EmitTo, GroupsAccumulator};
use datafusion_physical_expr::GroupsAccumulatorAdapter;
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use mapfold_job::{AggregateCall, Column, Expr, SortKey};

use super::argument;
use crate::batch::{conform, numbered};
use crate::expr::{is_true, unknown};
use crate::steps::{physical_argument, physical_order};
use crate::{Batch, Result};

pub(super) struct Library {
    function: Arc<AggregateFunctionExpr>,
    /// The arguments, and then the ORDER BY keys if the function minds them.
    inputs: Vec<Expr>,
    /// The types of the aggregation's input, as far as this call reads it.
    types: Vec<DataType>,
    filter: Option<usize>,
    state_columns: usize,
    data_type: DataType,
    states: Box<dyn GroupsAccumulator>,
}

fn accumulator(function: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if function.groups_accumulator_supported() {
        return Ok(function.create_groups_accumulator()?);
    }
    let function = function.clone();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
}

impl Library {
    pub fn new(call: &AggregateCall) -> Result<Self> {
        let mut inputs = call.args.clone();
        // The library drops a key that repeats an earlier one.
        let is_new =
            |&(place, key): &(usize, &SortKey)| call.order[..place].iter().all(|other| other.column != key.column);
        inputs.extend(call.order.iter().enumerate().filter(is_new).map(|(_, key)| Expr::Column(key.column.clone())));
        let mut types = Vec::new();
        for Column { index, data_type, .. } in inputs.iter().flat_map(Expr::columns) {
            types.resize(types.len().max(index + 1), DataType::Null);
            types[*index] = data_type.clone();
        }
        let definition = mapfold_functions::aggregate(&call.function).ok_or_else(|| unknown(&call.function))?;
        let function = AggregateExprBuilder::new(definition, call.args.iter().map(physical_argument).collect())
            .order_by(physical_order(&call.order))
            .with_ignore_nulls(call.ignore_nulls)
            .schema(numbered(&types))
            .alias(&call.function)
            .build()
            .map(Arc::new)?;
        inputs.truncate(call.args.len() + function.order_bys().len());
        Ok(Self {
            inputs,
            types,
            filter: call.filter.as_ref().map(|test| test.index),
            state_columns: function.state_fields()?.len(),
            data_type: call.data_type.clone(),
            states: accumulator(&function)?,
            function,
        })
    }

    pub fn bytes(&self) -> usize {
        self.states.size()
    }

    fn read(&self, batch: &Batch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let values = self.inputs.iter().map(|input| argument(input, batch)).collect::<Result<_>>()?;
        Ok((values, self.filter.map(|index| is_true(&batch.columns[index])).transpose()?.map(BooleanArray::from)))
    }

    pub fn add(&mut self, batch: &Batch, ids: &[usize], groups: usize) -> Result<()> {
        let (values, filter) = self.read(batch)?;
        Ok(self.states.update_batch(&values, ids, filter.as_ref(), groups)?)
    }

    pub fn grow(&mut self, groups: usize) -> Result<()> {
        let values = self.inputs.iter().map(|input| argument(input, &Batch::empty(&self.types)));
        Ok(self.states.update_batch(&values.collect::<Result<Vec<_>>>()?, &[], None, groups)?)
    }

    pub fn states_of(&self, batch: &Batch) -> Result<Vec<ArrayRef>> {
        let (values, filter) = self.read(batch)?;
        Ok(self.states.convert_to_state(&values, filter.as_ref())?)
    }

    /// Takes its own columns from the front of `columns`, and returns the rest.
    pub fn merge<'a>(&mut self, columns: &'a [ArrayRef], ids: &[usize], groups: usize) -> Result<&'a [ArrayRef]> {
        let (own, rest) = columns.split_at(self.state_columns);
        self.states.merge_batch(own, ids, groups)?;
        Ok(rest)
    }

    fn take_states(&mut self) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(std::mem::replace(&mut self.states, accumulator(&self.function)?))
    }

    pub fn drain_states(&mut self) -> Result<Vec<ArrayRef>> {
        Ok(self.take_states()?.state(EmitTo::All)?)
    }

    pub fn drain_results(&mut self) -> Result<ArrayRef> {
        conform(&self.take_states()?.evaluate(EmitTo::All)?, &self.data_type)
    }
}
