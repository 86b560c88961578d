//! UNION, INTERSECT and EXCEPT.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::ScalarValue;
use datafusion_expr::{JoinType, LogicalPlan};
use mapfold_functions::{common_type, type_name};
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier, Spanned};

use super::query::Tail;
use super::{Binder, Rows, Typed, same_name};
use crate::error::{Result, SqlError, refuse};
use crate::tree::exprs::{self, column, not_distinct};
use crate::tree::nodes::{self, fields};

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, body: &SetExpr) -> Result<Rows> {
        let SetExpr::SetOperation { left, op, set_quantifier, right } = body else {
            return self.body(body, Tail::default());
        };
        // A chain of like unions is one node, however long it is.
        let (mut written, mut rest) = (vec![right.as_ref()], left.as_ref());
        while let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier: inner, right } = rest
            && (*op, set_quantifier) == (SetOperator::Union, inner)
        {
            written.push(right);
            rest = left;
        }
        let mut operands: Vec<Rows> = Vec::new();
        let by_name =
            matches!(set_quantifier, SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName);
        refuse(&[(by_name && *op != SetOperator::Union, "BY NAME on INTERSECT or EXCEPT")])?;
        for operand in [rest].into_iter().chain(written.into_iter().rev()) {
            let rows = self.body(operand, Tail::default())?;
            if let Some(first) = operands.first().filter(|first| !by_name && first.names.len() != rows.names.len()) {
                let message = format!("the sides of {op} have {} and {} columns", first.names.len(), rows.names.len());
                return Err(SqlError::new(message).at(operand.span()));
            }
            operands.push(rows);
        }
        let all = matches!(set_quantifier, SetQuantifier::All | SetQuantifier::AllByName);
        self.combined(operands, *op, all, by_name)
    }

    pub(super) fn combined(
        &self,
        operands: Vec<Rows>,
        operator: SetOperator,
        all: bool,
        by_name: bool,
    ) -> Result<Rows> {
        let mut names = operands[0].names.clone();
        for name in operands.iter().flat_map(|rows| &rows.names).filter(|_| by_name) {
            if !names.iter().any(|known| same_name(known, name)) {
                names.push(name.clone());
            }
        }
        let values_of = |rows: &Rows| -> Vec<Typed> {
            let place = |at: usize| {
                if by_name { rows.names.iter().position(|own| same_name(own, &names[at])) } else { Some(at) }
            };
            let value =
                |at| place(at).map_or(Typed::constant(ScalarValue::Null), |at| Typed::column(&fields(&rows.plan)[at]));
            (0..names.len()).map(value).collect()
        };
        let values: Vec<Vec<Typed>> = operands.iter().map(values_of).collect();
        let mut outputs = Vec::new();
        for (place, name) in names.iter().enumerate() {
            let met = values.iter().map(|row| &row[place].data_type).try_fold(DataType::Null, |met, own| {
                let as_text = (met.is_string() || own.is_string()).then_some(DataType::Utf8View);
                common_type(&met, own).or(as_text).ok_or_else(|| {
                    SqlError::new(format!(
                        "{operator} cannot put {} and {} in the column \"{name}\"",
                        type_name(&met),
                        type_name(own)
                    ))
                })
            })?;
            outputs.push(self.context.field(name, if met.is_null() { &DataType::Int32 } else { &met }));
        }
        let plans = operands.into_iter().zip(values).map(|(rows, values)| self.converted(rows.plan, values, &outputs));
        let mut plans = plans.collect::<Result<Vec<_>>>()?;
        let plan = match operator {
            SetOperator::Union if all => nodes::union(plans, &outputs)?,
            SetOperator::Union => nodes::distinct(nodes::union(plans, &outputs)?)?,
            SetOperator::Intersect => self.matched(plans.remove(0), plans.remove(0), JoinType::LeftSemi, all)?,
            SetOperator::Except | SetOperator::Minus => {
                self.matched(plans.remove(0), plans.remove(0), JoinType::LeftAnti, all)?
            }
        };
        Ok(Rows { plan, names })
    }

    /// Projects the values as new columns like `wanted`.
    pub(super) fn converted(&self, plan: LogicalPlan, values: Vec<Typed>, wanted: &[FieldRef]) -> Result<LogicalPlan> {
        let items = values
            .into_iter()
            .zip(wanted)
            .map(|(value, field)| Ok((self.cast(value, field.data_type())?.expr, self.context.twin(field))));
        nodes::project(plan, items.collect::<Result<_>>()?)
    }

    /// With ALL, the copies of a row are numbered, so that the nth on one side meets the nth on the other.
    fn matched(&self, left: LogicalPlan, right: LogicalPlan, kind: JoinType, all: bool) -> Result<LogicalPlan> {
        let outputs: Vec<FieldRef> = fields(&left).iter().map(Arc::clone).collect();
        let [left, right] = [left, right].map(|side| {
            if !all {
                return nodes::distinct(side);
            }
            let number = exprs::ranking("row_number", fields(&side).iter().map(column).collect(), Vec::new());
            nodes::window(side, vec![(number, self.context.field("copy", &DataType::Int64))])
        });
        let (left, right) = (left?, right?);
        let tests = fields(&left).iter().zip(fields(&right)).map(|(a, b)| not_distinct(column(a), column(b))).collect();
        nodes::select(nodes::joined_on(left, right, kind, tests)?, &outputs)
    }
}
