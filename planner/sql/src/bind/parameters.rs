//! `?`, `$1` and `:name`. A value is never written into the text: it becomes a constant of the plan
//! or, when an INSERT has many rows of them, a column.
//!
//! Before it has a value a parameter is a NULL that acts as a string literal does, and the first
//! type that it is converted to is the one that it is said to have.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::ScalarValue;
use datafusion_common::metadata::FieldMetadata;
use datafusion_expr::Expr;
use sqlparser::ast;

use super::{Binder, Rows, Typed};
use crate::MemoryTable;
use crate::error::{Result, SqlError};
use crate::tree::nodes::{self, fields};

/// The key under which a NULL that stands for a parameter carries its place.
const PLACE: &str = "parameter";

/// What binding learns of parameters that have no values yet.
#[derive(Default)]
pub struct Unbound {
    /// By place, from 0.
    pub types: RefCell<BTreeMap<usize, DataType>>,
    /// How often one has been met.
    uses: Cell<usize>,
    /// Whether one stands for a setting or an option, which is checked only later.
    is_setting: Cell<bool>,
    /// While an error is passed up: whether the innermost part that failed has one in it.
    is_in_failure: Cell<Option<bool>>,
}

impl Unbound {
    /// Whether a statement that could not be planned may yet be, once it has its values.
    pub fn may_be_the_cause(&self) -> bool {
        self.is_setting.get() || self.is_in_failure.get() == Some(true)
    }
}

fn unbound_place(value: &Typed) -> Option<usize> {
    let Expr::Literal(_, Some(metadata)) = &value.expr else { return None };
    metadata.inner().get(PLACE)?.parse().ok()
}

/// Text acts as a string literal does.
fn as_written(value: &ScalarValue) -> Typed {
    match value.try_as_str() {
        Some(Some(text)) => Typed::text(text).loosened(),
        _ if value.is_null() => Typed::constant(ScalarValue::Null),
        _ => Typed::constant(value.clone()).loosened(),
    }
}

impl Binder<'_> {
    pub(super) fn placeholder(&self, written: &str) -> Result<Typed> {
        let name = &written[1..];
        if let Some(expansion) = &self.expansion {
            return self.copy(expansion.argument(name));
        }
        if !self.views.is_empty() {
            return Err(SqlError::new(format!("a view cannot use the variable {written}")));
        }
        let place = name.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        match (place, &self.settings.parameters, self.settings.variables.get(name)) {
            (Some(place), ..) if let Some(column) = self.parameter_columns.get(place) => Ok(Typed::column(column)),
            (Some(place), Some(row), _) => Ok(as_written(&ScalarValue::try_from_array(row.column(place), 0)?)),
            (.., Some(value)) => Ok(as_written(value)),
            (Some(place), ..) if let Some(unbound) = self.unbound => {
                unbound.uses.update(|uses| uses + 1);
                let metadata = FieldMetadata::from(BTreeMap::from([(PLACE.to_owned(), place.to_string())]));
                let null = Expr::Literal(ScalarValue::Utf8View(None), Some(metadata));
                Ok(Typed::new(null, DataType::Utf8View).loosened())
            }
            _ => Err(SqlError::new(format!("{written} has no value"))
                .with_hint(format!("bind one to it or, in the shell, give it one with --var {name}=VALUE"))
                .suggest(name, self.settings.variables.keys())),
        }
    }

    /// Tells whether the value is a parameter that is yet to be bound.
    pub(super) fn note_conversion(&self, value: &Typed, to: &DataType) -> bool {
        let Some((unbound, place)) = self.unbound.zip(unbound_place(value)) else { return false };
        if !to.is_null() {
            unbound.types.borrow_mut().entry(place).or_insert_with(|| to.clone());
        }
        true
    }

    pub(super) fn note_setting(&self) {
        self.unbound.iter().for_each(|unbound| unbound.is_setting.set(true));
    }

    /// Binds an expression or a table. It may fail for want of a value, such as a file's path.
    pub(super) fn noting_failure<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let Some(unbound) = self.unbound else { return bind(self) };
        let (uses, bound) = (unbound.uses.get(), bind(self));
        unbound.is_in_failure.update(|inner| bound.is_err().then(|| inner.unwrap_or(unbound.uses.get() > uses)));
        bound
    }

    /// The VALUES of an INSERT, once for each row of `parameters`.
    pub(super) fn values_for_each(
        &mut self,
        parameters: &RecordBatch,
        written: &ast::Values,
        wanted: &[FieldRef],
    ) -> Result<Rows> {
        let source = Arc::new(MemoryTable(parameters.clone()));
        let mut parts = Vec::new();
        for row in &written.rows {
            if row.content.len() != wanted.len() {
                let message = format!("this row has {} values for {} columns", row.content.len(), wanted.len());
                return Err(SqlError::new(message).at(row.opening_token.0.span));
            }
            let scan = self.scan("parameters", source.clone())?.plan;
            self.parameter_columns = fields(&scan).to_vec();
            let item = |(written, field): (_, &FieldRef)| {
                Ok((self.listed_value(written, Some(field))?.expr, self.context.field(field.name(), field.data_type())))
            };
            let items = row.content.iter().zip(wanted).map(item).collect::<Result<_>>()?;
            parts.push(nodes::project(scan, items)?);
        }
        let outputs: Vec<_> = wanted.iter().map(|field| self.context.field(field.name(), field.data_type())).collect();
        let names = wanted.iter().map(|field| field.name().clone()).collect();
        Ok(Rows { plan: nodes::union(parts, &outputs)?, names })
    }
}
