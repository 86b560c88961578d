//! A whole query: its WITH clause, its body, and the ordering and limit that follow.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion_expr::{LogicalPlan, Values};
use sqlparser::ast::{self, LimitClause, SetExpr, Spanned};

use super::scope::{Frame, Source};
use super::{Binder, Rows, Typed};
use crate::error::{Result, SqlError, refuse};
use crate::tree::nodes::{self, NODE_SIZE};

/// ORDER BY and what limits the rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Tail<'q> {
    pub order: Option<&'q ast::OrderBy>,
    pub skip: u64,
    pub rows: Option<u64>,
    pub with_ties: bool,
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> Result<Rows> {
        self.context.grow(NODE_SIZE)?;
        let outer_ctes = self.ctes.len();
        let rows = self.deeper(|binder| {
            query.with.iter().try_for_each(|with| binder.with(with))?;
            let tail = binder.tail(query)?;
            binder.body(&query.body, tail)
        });
        self.ctes.truncate(outer_ctes);
        rows
    }

    fn tail<'q>(&mut self, query: &'q ast::Query) -> Result<Tail<'q>> {
        let ast::Query {
            with: _,
            body: _,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse(&[
            (!locks.is_empty() || for_clause.is_some(), "FOR after a query"),
            (settings.is_some() || format_clause.is_some(), "SETTINGS or FORMAT"),
            (!pipe_operators.is_empty(), "the pipe operator"),
            (order_by.as_ref().is_some_and(|order| order.interpolate.is_some()), "INTERPOLATE"),
            (fetch.as_ref().is_some_and(|fetch| fetch.percent), "FETCH ... PERCENT"),
        ])?;
        let (skip, rows) = match limit_clause {
            None => (None, None),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse(&[
                    (!limit_by.is_empty(), "LIMIT BY"),
                    (limit.is_some() && fetch.is_some(), "LIMIT together with FETCH"),
                ])?;
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
        };
        let mut tail = Tail { order: order_by.as_ref(), ..Tail::default() };
        if let Some(skip) = skip {
            tail.skip = self.count(skip, "OFFSET")?.unwrap_or(0);
        }
        if let Some(fetch) = fetch {
            (tail.rows, tail.with_ties) = (Some(1), fetch.with_ties);
            refuse(&[(fetch.with_ties && order_by.is_none(), "WITH TIES without ORDER BY")])?;
        }
        if let Some(rows) = rows.or(fetch.as_ref().and_then(|fetch| fetch.quantity.as_ref())) {
            tail.rows = self.count(rows, "LIMIT")?;
        }
        Ok(tail)
    }

    pub(super) fn body(&mut self, body: &SetExpr, tail: Tail) -> Result<Rows> {
        let rows = match body {
            SetExpr::Select(select) => return self.select(select, tail),
            SetExpr::Query(query) => self.query(query)?,
            SetExpr::SetOperation { .. } => self.deeper(|binder| binder.set_operation(body))?,
            SetExpr::Values(values) => self.values(values, &[])?,
            _ => return Err(SqlError::unsupported("this statement inside a query").at(body.span())),
        };
        if tail.order.is_none() {
            return Ok(Rows { plan: nodes::ordered(rows.plan, Vec::new(), tail.skip, tail.rows), ..rows });
        }
        let names = rows.names.clone();
        self.reordered(Source::new(rows, None), names, tail)
    }

    /// One of the values of VALUES, and the column that it is to go into.
    pub(super) fn listed_value(&mut self, written: &ast::Expr, column: Option<&FieldRef>) -> Result<Typed> {
        let (value, _) = self.within(Frame::default(), |binder| {
            let value = binder.expr(written)?;
            binder.plain(&value.expr, "VALUES")?;
            match column {
                Some(field) => binder.coerce(value, field.data_type()).map_err(|error| error.at(written.span())),
                None => Ok(value),
            }
        })?;
        Ok(value)
    }

    /// `wanted` are the types of the first columns, when they are to go into a table.
    pub(super) fn values(&mut self, written: &ast::Values, wanted: &[FieldRef]) -> Result<Rows> {
        let width = written.rows.first().map_or(0, |row| row.content.len());
        let mut columns: Vec<Vec<Typed>> = vec![Vec::new(); width];
        for row in &written.rows {
            if row.content.len() != width || width == 0 {
                let message = format!("this row of VALUES has {} values, and the first has {width}", row.content.len());
                return Err(SqlError::new(message).at(row.opening_token.0.span));
            }
            for (place, written) in row.content.iter().enumerate() {
                columns[place].push(self.listed_value(written, wanted.get(place))?);
            }
        }
        let names: Vec<String> = (0..width).map(|place| format!("col{place}")).collect();
        let (mut outputs, mut rows) = (Vec::new(), vec![Vec::new(); written.rows.len()]);
        for (name, values) in names.iter().zip(columns) {
            let data_type = self.meeting_type(values.iter(), "list in one column")?;
            for (row, value) in rows.iter_mut().zip(values) {
                row.push(self.coerce(value, &data_type)?.expr);
            }
            outputs.push(self.context.field(name, &data_type));
        }
        // Runs of constant rows are one node each, and every other row is computed on its own.
        let is_constant = |row: &Vec<datafusion_expr::Expr>| row.iter().all(|value| value.as_literal().is_some());
        let mut parts = Vec::new();
        for run in rows.chunk_by(|a, b| is_constant(a) && is_constant(b)) {
            self.context.grow(NODE_SIZE)?;
            parts.push(if is_constant(&run[0]) {
                LogicalPlan::Values(Values { schema: nodes::schema(outputs.iter().cloned())?, values: run.to_vec() })
            } else {
                let items = run[0].iter().cloned().zip(outputs.iter().map(Arc::clone)).collect();
                nodes::project(self.attach(nodes::one_row(), &run[0])?, items)?
            });
        }
        Ok(Rows { plan: nodes::union(parts, &outputs)?, names })
    }
}
