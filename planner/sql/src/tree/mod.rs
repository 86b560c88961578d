//! Builds and inspects the library's expression and plan trees.
//!
//! Every column has a name of its own, `name#number`, and no qualifier. A subquery refers to an
//! outer column just as to any other, so a plan is *correlated* while it has free columns: ones
//! that a node reads and its inputs do not provide. The library's constructors would refuse such
//! plans, so schemas are built here.

pub mod exprs;
mod fold;
pub mod nodes;

use std::cell::Cell;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::{Expr, LogicalPlan};

use crate::error::{Result, SqlError};
use crate::{MAX_PLAN_SIZE, Settings, display_name};

/// What all the planning of one statement shares.
pub struct Context {
    pub config: Arc<ConfigOptions>,
    props: ExecutionProps,
    last_number: Cell<u32>,
    size: Cell<usize>,
}

impl Context {
    pub fn new(settings: &Settings) -> Self {
        let config = mapfold_functions::config(&settings.time_zone);
        let mut props = ExecutionProps::new();
        props.mark_start_execution(Arc::clone(&config));
        props.query_execution_start_time = settings.now.map(Into::into).or(props.query_execution_start_time);
        Self { config, props, last_number: Cell::new(0), size: Cell::new(0) }
    }

    /// When planning began, in microseconds since 1970.
    pub fn now(&self) -> Option<i64> {
        self.props.query_execution_start_time.map(|time| time.timestamp_micros())
    }

    pub fn number(&self) -> u32 {
        self.last_number.set(self.last_number.get() + 1);
        self.last_number.get()
    }

    /// A new column.
    pub fn field(&self, name: &str, data_type: &DataType) -> FieldRef {
        Arc::new(Field::new(format!("{name}#{}", self.number()), data_type.clone(), true))
    }

    /// A new column of the same type and shown name.
    pub fn twin(&self, field: &FieldRef) -> FieldRef {
        self.field(display_name(field.name()), field.data_type())
    }

    /// Counts towards [`MAX_PLAN_SIZE`]. A short statement can double its plan at every level.
    pub fn grow(&self, parts: usize) -> Result<()> {
        self.size.set(self.size.get() + parts);
        if self.size.get() > MAX_PLAN_SIZE {
            let message = format!("the statement is too complex: it expands to over {MAX_PLAN_SIZE} parts");
            return Err(SqlError::new(message).with_hint("store a part of it with CREATE TABLE ... AS"));
        }
        Ok(())
    }

    pub fn copy(&self, expr: &Expr) -> Result<Expr> {
        self.grow(exprs::size(expr) - 1)?;
        Ok(expr.clone())
    }

    pub fn copy_plan(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let mut parts = 0;
        plan.apply(|node| {
            parts += nodes::NODE_SIZE + node.schema().fields().len();
            Ok(TreeNodeRecursion::Continue)
        })?;
        self.grow(parts)?;
        Ok(plan.clone())
    }
}
