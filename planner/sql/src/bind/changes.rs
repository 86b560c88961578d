//! INSERT, UPDATE and DELETE, as queries that give a table's new rows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use datafusion_expr::{TableSource, lit};
use sqlparser::ast::{self, Ident, Spanned};

use super::scope::{Frame, Source};
use super::{Binder, Typed, same_name};
use crate::error::{Result, SqlError};
use crate::parse::{Name, bare_values};
use crate::tree::exprs::{aggregate_call, not_distinct};
use crate::tree::nodes::{self, fields};
use crate::{Query, Statement};

/// Where each name is among the columns. None may come twice.
pub(super) fn places<'n>(columns: &[Field], names: impl IntoIterator<Item = &'n Ident>) -> Result<Vec<usize>> {
    let mut places = Vec::new();
    for name in names {
        match columns.iter().position(|column| same_name(column.name(), &name.value)) {
            Some(place) if !places.contains(&place) => places.push(place),
            Some(_) => return Err(SqlError::new(format!("the column {name} is named twice")).at(name.span)),
            None => {
                let error = SqlError::new(format!("the table has no column \"{}\"", name.value));
                return Err(error.suggest(&name.value, columns.iter().map(Field::name)).at(name.span));
            }
        }
    }
    Ok(places)
}

type Partition = Vec<(usize, Option<ScalarValue>)>;

/// Those of a table that is to be changed, without the one that tells a row's file.
fn own_columns(target: &dyn TableSource) -> Vec<Field> {
    let mut columns: Vec<Field> = target.schema().fields().iter().map(|field| field.as_ref().clone()).collect();
    columns.pop();
    columns
}

impl Binder<'_> {
    pub(super) fn insertion(
        &mut self,
        table: &Name,
        written: &[(Ident, Option<ast::Expr>)],
        mut named: Vec<Ident>,
        by_name: bool,
        query: &ast::Query,
    ) -> Result<(Query, Partition)> {
        let columns = own_columns(&*self.catalog.insert_target(&table.table).map_err(|error| error.at(table.span))?);
        let mut values = vec![Typed::constant(ScalarValue::Null); columns.len()];
        let (mut partition, mut fixed) = (Partition::new(), Vec::new());
        for (place, (name, value)) in places(&columns, written.iter().map(|(name, _)| name))?.into_iter().zip(written) {
            let value = value
                .as_ref()
                .map(|value| self.constant(value, columns[place].data_type(), "a partition's value"))
                .transpose()?;
            if let Some(value) = &value {
                values[place] = Typed::constant(value.clone());
                fixed.push(name);
            }
            partition.push((place, value));
        }
        let filled = |named: &[Ident]| -> Result<Vec<usize>> {
            let mut places = places(&columns, fixed.iter().copied().chain(named))?;
            let given = places.split_off(fixed.len());
            Ok(if named.is_empty() {
                (0..columns.len()).filter(|place| !places.contains(place)).collect()
            } else {
                given
            })
        };
        let rows = match bare_values(query).filter(|_| !by_name) {
            Some(rows) => {
                let wanted: Vec<_> =
                    filled(&named)?.into_iter().map(|place| Arc::new(columns[place].clone())).collect();
                match &self.settings.parameters {
                    Some(many) if many.num_rows() != 1 => self.values_for_each(many, rows, &wanted)?,
                    _ => self.values(rows, &wanted)?,
                }
            }
            None => self.query(query)?,
        };
        if by_name {
            named = rows.names.iter().map(Ident::new).collect();
        }
        let filled = filled(&named)?;
        if filled.len() != rows.names.len() {
            let message =
                format!("{} takes {} columns here, but {} are given", table.table, filled.len(), rows.names.len());
            return Err(SqlError::new(message)
                .with_hint("name the columns: INSERT INTO table (a, b) ...")
                .at(table.span));
        }
        for (place, field) in filled.into_iter().zip(fields(&rows.plan)) {
            values[place] = Typed::column(field);
        }
        Ok((self.ready(rows.plan, values, &columns)?, partition))
    }

    pub(super) fn change(
        &mut self,
        table: Name,
        alias: Option<Ident>,
        assignments: &[(Ident, ast::Expr)],
        condition: Option<&ast::Expr>,
    ) -> Result<Statement> {
        let source = self.catalog.target(&table.table).map_err(|error| error.at(table.span))?;
        let columns = own_columns(&*source);
        let assigned = places(&columns, assignments.iter().map(|(name, _)| name))?;
        let called = alias.map_or(table.table.name.clone(), |alias| alias.value);
        let Source { plan, columns: mut visible } =
            Source::new(self.scan(&table.table.to_string(), source)?, Some(&called));
        let file = visible.split_off(columns.len()).remove(0).field;
        let mut values: Vec<Typed> = visible.iter().map(|column| Typed::column(&column.field)).collect();
        let (test, _) = self.within(Frame::of(visible), |binder| {
            let test = condition.map_or(Ok(lit(true)), |condition| binder.predicate(condition))?;
            binder.plain(&test, "WHERE")?;
            // The rows are read once to count them and once to change them.
            if binder.is_volatile(&test) {
                return Err(SqlError::unsupported("random() in the condition of an UPDATE or DELETE"));
            }
            for (&place, (_, written)) in assigned.iter().zip(assignments) {
                let value = binder.expr(written)?;
                binder.plain(&value.expr, "SET")?;
                let value =
                    binder.coerce(value, columns[place].data_type()).map_err(|error| error.at(written.span()))?;
                values[place] = binder.choice(vec![binder.context.copy(&test)?], vec![value, values[place].clone()])?;
            }
            Ok(test)
        })?;

        let count = self.context.field("rows", &DataType::Int64);
        let counted = vec![Typed::column(&file), Typed::column(&count)];
        let touched = nodes::aggregate(
            self.restrict(plan.clone(), test.clone())?,
            &[file],
            vec![(aggregate_call("count", lit(1i64)), count)],
        )?;
        let touched =
            self.ready(touched, counted, &["file", "rows"].map(|name| Field::new(name, DataType::Int64, true)))?;
        let rows = match assigned.is_empty() {
            true => self.restrict(plan, !not_distinct(test, lit(true)))?,
            false => self.attach(plan, values.iter().map(|value| &value.expr))?,
        };
        Ok(Statement::Change { table: table.table, touched, rewritten: self.ready(rows, values, &columns)?, assigned })
    }
}
