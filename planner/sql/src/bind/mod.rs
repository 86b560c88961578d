//! Gives a syntax tree its meaning: finds what each name refers to, gives every expression a type,
//! makes every conversion explicit, and lays the clauses out as plan nodes.
//!
//! An aggregate, window function, `unnest` or subquery cannot be computed where it is written. It
//! is bound to a new column, and the node that provides the column is added when its clause's turn
//! comes.

mod aggregates;
mod calls;
mod changes;
mod coerce;
mod ctes;
mod expr;
mod grouping;
mod joins;
mod literals;
mod macros;
mod operators;
mod parameters;
mod query;
mod scope;
mod select;
mod sets;
mod statements;
mod subqueries;
mod tables;
mod type_names;
mod wildcards;
mod windows;

use std::collections::{BTreeMap, HashMap};

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, LogicalPlan};
use sqlparser::tokenizer::Span;

pub use self::parameters::Unbound;
use crate::error::{Result, SqlError};
use crate::tree::{Context, exprs};
use crate::{Catalog, MAX_DEPTH, Settings};

pub struct Binder<'a> {
    context: &'a Context,
    catalog: &'a dyn Catalog,
    settings: &'a Settings,
    /// The queries that the one being bound lies in, outermost first, and then that one.
    frames: Vec<scope::Frame>,
    ctes: Vec<ctes::Cte>,
    /// By the name of the column that stands for each.
    subqueries: HashMap<String, subqueries::Subquery>,
    /// The call whose definition is being bound.
    expansion: Option<macros::Expansion>,
    /// The views being bound, or defined, outermost first.
    views: Vec<String>,
    /// The paths in the view being defined, by where they start and end.
    view_paths: Option<BTreeMap<Span, String>>,
    /// Set while a statement is prepared.
    unbound: Option<&'a Unbound>,
    /// What the parameters are while many rows of them are inserted.
    parameter_columns: Vec<FieldRef>,
    depth: usize,
}

/// A bound expression.
#[derive(Clone, Debug)]
struct Typed {
    expr: Expr,
    data_type: DataType,
    /// A string or integer as it was written, which takes the type that its place calls for.
    loose: bool,
}

impl Typed {
    fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type, loose: false }
    }

    fn column(field: &FieldRef) -> Self {
        Self::new(exprs::column(field), field.data_type().clone())
    }

    fn constant(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        let data_type = value.data_type();
        Self::new(Expr::Literal(value, None), data_type)
    }

    fn text(value: impl Into<String>) -> Self {
        Self::new(exprs::text(value), DataType::Utf8View)
    }

    fn loosened(self) -> Self {
        Self { loose: self.data_type.is_integer() || self.data_type.is_string(), ..self }
    }

    fn as_text(&self) -> Option<&str> {
        self.expr.as_literal()?.try_as_str()?
    }

    fn as_integer(&self) -> Option<i64> {
        let value = self.expr.as_literal().filter(|_| self.data_type.is_integer())?;
        i64::try_from(value.cast_to(&DataType::Int64).ok()?).ok()
    }
}

/// A bound query, with what the user calls each of its columns.
#[derive(Clone)]
struct Rows {
    plan: LogicalPlan,
    names: Vec<String>,
}

impl<'a> Binder<'a> {
    pub fn new(
        context: &'a Context,
        catalog: &'a dyn Catalog,
        settings: &'a Settings,
        unbound: Option<&'a Unbound>,
    ) -> Self {
        Self {
            context,
            catalog,
            settings,
            frames: vec![scope::Frame::default()],
            ctes: Vec::new(),
            subqueries: HashMap::new(),
            expansion: None,
            views: Vec::new(),
            view_paths: None,
            unbound,
            parameter_columns: Vec::new(),
            depth: 0,
        }
    }

    fn deeper<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(SqlError::too_deep());
        }
        self.depth += 1;
        let bound = bind(self);
        self.depth -= 1;
        bound
    }

    fn folded(&self, expr: Expr, data_type: DataType) -> Typed {
        Typed::new(self.context.fold(expr), data_type)
    }

    fn test(&self, expr: Expr) -> Typed {
        self.folded(expr, DataType::Boolean)
    }

    fn copy(&self, value: &Typed) -> Result<Typed> {
        Ok(Typed { expr: self.context.copy(&value.expr)?, data_type: value.data_type.clone(), loose: value.loose })
    }
}

/// Names match in any letter case, quoted or not.
fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}
