//! mapfold's own aggregate functions. Each is written once, for many groups; a window or a lone
//! group runs it as group zero.

mod best;
mod keyed;
mod moments;
mod single;
mod sum;
mod values;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, ScalarValue, plan_datafusion_err};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::utils::AggregateOrderSensitivity;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};
use datafusion_physical_expr::expressions::Literal;

use self::single::{Single, Sliding};
use crate::scalars::Types;

pub(crate) fn all() -> impl Iterator<Item = Arc<AggregateUDF>> {
    let lists = [best::functions(), moments::functions(), sum::functions(), values::functions()];
    lists.into_iter().flatten().map(|function| Arc::new(AggregateUDF::new_from_impl(function)))
}

/// The states of many groups, which are numbered from zero.
trait States: Send + Sync {
    fn resize(&mut self, groups: usize);
    /// Takes in the rows that `rows` lists.
    fn update(&mut self, args: &[ArrayRef], rows: Rows) -> Result<()>;
    fn merge(&mut self, states: &[ArrayRef], rows: Rows) -> Result<()>;
    /// The states of the first `groups` groups, in columns whose types do not depend on the rows.
    fn save(&mut self, groups: usize) -> Result<Vec<ArrayRef>>;
    /// The results of the first `groups` groups.
    fn results(&mut self, groups: usize) -> Result<ArrayRef>;
    /// Drops the first `groups` groups and renumbers the rest.
    fn forget(&mut self, groups: usize);
    fn bytes(&self) -> usize;
}

/// Each row's group, and which rows count.
#[derive(Clone, Copy)]
struct Rows<'a> {
    groups: &'a [usize],
    wanted: Option<&'a NullBuffer>,
}

impl Rows<'_> {
    /// Calls `visit` with the row and its group.
    #[inline]
    fn each(self, mut visit: impl FnMut(usize, usize)) {
        match self.wanted {
            None => self.groups.iter().enumerate().for_each(|(row, &group)| visit(row, group)),
            Some(wanted) => wanted.valid_indices().for_each(|row| visit(row, self.groups[row])),
        }
    }
}

/// What a call is known by before it sees a row.
#[derive(Clone)]
struct Setup {
    name: &'static str,
    inputs: Vec<DataType>,
    /// The last argument, if it is a constant.
    constant: Option<ScalarValue>,
    /// The keys of its ORDER BY, whose columns follow the arguments'.
    order: Vec<(DataType, SortOptions)>,
    /// Whether a row whose value is NULL counts.
    keeps_nulls: bool,
}

#[derive(Debug)]
struct Aggregate {
    name: &'static str,
    types: fn(&[DataType]) -> Types,
    states: fn(&Setup) -> Result<Box<dyn States>>,
    signature: Signature,
    /// Whether it takes an ORDER BY, and then NULL as a value like any other.
    ordered: bool,
}

impl Aggregate {
    fn new(name: &'static str, types: fn(&[DataType]) -> Types, states: fn(&Setup) -> Result<Box<dyn States>>) -> Self {
        Self { name, types, states, signature: Signature::user_defined(Volatility::Immutable), ordered: false }
    }

    fn ordered(self) -> Self {
        Self { ordered: true, ..self }
    }

    fn resolve(&self, given: &[DataType]) -> Result<(Vec<DataType>, DataType)> {
        (self.types)(given).ok_or_else(|| plan_datafusion_err!("wrong types for {}", self.name))
    }

    fn setup(&self, inputs: &[FieldRef]) -> Setup {
        let inputs = inputs.iter().map(|field| field.data_type().clone()).collect();

        Setup { name: self.name, inputs, constant: None, order: Vec::new(), keeps_nulls: false }
    }

    fn grouped(&self, args: &AccumulatorArgs) -> Result<Grouped> {
        let order = args.order_bys.iter().map(|key| Ok((key.expr.data_type(args.schema)?, key.options)));
        let constant = args.exprs.last().and_then(|expr| expr.downcast_ref::<Literal>());
        let setup = Setup {
            constant: constant.map(|literal| literal.value().clone()),
            order: order.collect::<Result<_>>()?,
            keeps_nulls: self.ordered && !args.ignore_nulls,
            ..self.setup(args.expr_fields)
        };
        Ok(Grouped { states: (self.states)(&setup)?, groups: 0, make: self.states, setup })
    }
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Aggregate {}

impl Hash for Aggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.resolve(given)?.0)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(self.resolve(given)?.1)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        if self.ordered { AggregateOrderSensitivity::HardRequirement } else { AggregateOrderSensitivity::Insensitive }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let columns = (self.states)(&self.setup(args.input_fields))?.save(0)?;
        let field = |(index, column): (usize, &ArrayRef)| {
            Arc::new(Field::new(format!("{}[{index}]", args.name), column.data_type().clone(), true))
        };
        Ok(columns.iter().enumerate().map(field).collect())
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.grouped(&args)?))
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Single::new(self.grouped(&args)?, args.is_distinct)))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sliding::new(Single::new(self.grouped(&args)?, args.is_distinct))))
    }
}

struct Grouped {
    states: Box<dyn States>,
    groups: usize,
    setup: Setup,
    make: fn(&Setup) -> Result<Box<dyn States>>,
}

impl Grouped {
    fn fresh(&self) -> Result<Self> {
        Ok(Self { states: (self.make)(&self.setup)?, groups: 0, setup: self.setup.clone(), make: self.make })
    }

    fn grow(&mut self, groups: usize) {
        self.groups = self.groups.max(groups);
        self.states.resize(self.groups);
    }

    fn emit<T>(&mut self, emit_to: EmitTo, read: fn(&mut dyn States, usize) -> Result<T>) -> Result<T> {
        let groups = match emit_to {
            EmitTo::All => self.groups,
            EmitTo::First(groups) => groups,
        };
        self.grow(groups);
        let output = read(self.states.as_mut(), groups)?;
        if groups == self.groups {
            *self = self.fresh()?;
        } else {
            self.states.forget(groups);
            self.groups -= groups;
        }
        Ok(output)
    }
}

impl GroupsAccumulator for Grouped {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.grow(total);
        let passed = filter.and_then(|f| NullBuffer::union(Some(&f.values().clone().into()), f.nulls()));
        let values = if self.setup.keeps_nulls { &[] } else { &args[..self.setup.inputs.len()] };
        let wanted =
            values.iter().fold(passed, |wanted, arg| NullBuffer::union(wanted.as_ref(), arg.logical_nulls().as_ref()));
        let wanted = wanted.as_ref().filter(|wanted| wanted.null_count() > 0);
        self.states.update(args, Rows { groups, wanted })
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.grow(total);
        self.states.merge(states, Rows { groups, wanted: states[0].logical_nulls().as_ref() })
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.emit(emit_to, |states, groups| states.results(groups))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.emit(emit_to, |states, groups| states.save(groups))
    }

    fn convert_to_state(&self, args: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let groups: Vec<usize> = (0..args[0].len()).collect();
        let mut each_row = self.fresh()?;
        each_row.update_batch(args, &groups, filter, groups.len())?;
        each_row.states.save(groups.len())
    }

    fn size(&self) -> usize {
        self.states.bytes()
    }
}
