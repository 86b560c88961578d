//! FROM clauses. A table may refer to the columns of those before it, with or without LATERAL.

use std::sync::Arc;

use datafusion_expr::{Expr, JoinType, Operator, lit};
use sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator, Spanned, TableWithJoins};

use super::scope::{Frame, Source, Visible, find};
use super::{Binder, Typed, same_name};
use crate::error::{Result, SqlError, refuse};
use crate::rewrite::decorrelate::dependent_join;
use crate::tree::exprs;
use crate::tree::nodes::{self, NODE_SIZE, has};

/// Choosing an order for more takes too long, and each adds a level to the plan.
const MAX_JOINED_TABLES: usize = 200;

impl Binder<'_> {
    pub(super) fn from(&mut self, written: &[TableWithJoins]) -> Result<Source> {
        if written.iter().map(|item| 1 + item.joins.len()).sum::<usize>() > MAX_JOINED_TABLES {
            return Err(SqlError::new(format!(
                "the FROM clause has too many tables: the limit is {MAX_JOINED_TABLES}"
            )));
        }
        let Some((first, rest)) = written.split_first() else {
            return Ok(Source { plan: nodes::one_row(), columns: Vec::new() });
        };
        let mut source = self.joins(first)?;
        for item in rest {
            let right = self.beside(&mut source, |binder| binder.joins(item))?;
            source = self.join(source, right, JoinType::Inner, &JoinConstraint::None)?;
        }
        Ok(source)
    }

    fn beside(&mut self, left: &mut Source, bind: impl FnOnce(&mut Self) -> Result<Source>) -> Result<Source> {
        let (right, frame) = self.within(Frame::of(std::mem::take(&mut left.columns)), bind)?;
        left.columns = frame.columns;
        Ok(right)
    }

    pub(super) fn joins(&mut self, written: &TableWithJoins) -> Result<Source> {
        let mut source = self.table(&written.relation)?;
        for join in &written.joins {
            let (kind, constraint) = join_kind(join).map_err(|error| error.at(join.relation.span()))?;
            let right = self.beside(&mut source, |binder| binder.table(&join.relation))?;
            source = self.join(source, right, kind, constraint).map_err(|error| error.at(join.span()))?;
        }
        Ok(source)
    }

    fn join(
        &mut self,
        mut left: Source,
        mut right: Source,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Source> {
        self.context.grow(NODE_SIZE + left.columns.len() / 10)?;
        let shared: Vec<Ident> = match constraint {
            JoinConstraint::Using(names) => names
                .iter()
                .map(|name| name.0.last().and_then(|part| part.as_ident()).cloned())
                .collect::<Option<_>>()
                .unwrap_or_default(),
            JoinConstraint::Natural => {
                let on_right =
                    |name: &str| right.columns.iter().any(|column| !column.merged && same_name(&column.name, name));
                let shared = left.columns.iter().filter(|column| !column.merged && on_right(&column.name));
                let shared: Vec<Ident> = shared.map(|column| Ident::new(&column.name)).collect();
                if shared.is_empty() {
                    return Err(SqlError::new("the sides of this NATURAL JOIN have no column in common")
                        .with_hint("use CROSS JOIN"));
                }
                shared
            }
            _ => Vec::new(),
        };
        let (mut tests, mut either) = (Vec::new(), Vec::new());
        for name in &shared {
            let [a, b] = [(&left, "left"), (&right, "right")].map(|(side, which)| {
                let missing =
                    || SqlError::new(format!("the {which} side of the join has no column {name}")).at(name.span);
                let field = &find(&side.columns, None, name)?.ok_or_else(missing)?.field;
                side.columns.iter().position(|column| !column.merged && column.field == *field).ok_or_else(missing)
            });
            let (a, b) = (a?, b?);
            let values = vec![left.columns[a].value(), right.columns[b].value()];
            tests.push(self.compare(values[0].clone(), Operator::Eq, values[1].clone())?);
            right.columns[b].merged = true;
            if matches!(kind, JoinType::Right | JoinType::Full) {
                let value: Typed = if kind == JoinType::Full { self.coalesce(values)? } else { values[1].clone() };
                let field = self.context.field(&name.value, &value.data_type);
                let name = left.columns[a].name.clone();
                left.columns[a].merged = true;
                left.columns.insert(a, Visible { table: None, name, field: Arc::clone(&field), merged: false });
                either.push((value.expr, field));
            }
        }
        let left_width = left.columns.len();
        let mut columns = [left.columns, right.columns].concat();
        if let JoinConstraint::On(written) = constraint {
            let (test, frame) = self.within(Frame::of(columns), |binder| {
                let test = binder.predicate(written)?;
                binder.plain(&test, "a join's condition").map(|()| test)
            })?;
            (tests, columns) = (exprs::conjuncts(test), frame.columns);
        }
        let (mut left, mut right) = (left.plan, right.plan);
        let waits = |test: &mut Expr| exprs::reads(test, |name| self.subqueries.contains_key(name));
        let later: Vec<Expr> = if kind == JoinType::Inner { tests.extract_if(.., waits).collect() } else { Vec::new() };
        for name in exprs::columns(&tests) {
            let Some(subquery) = self.subqueries.get(name) else { continue };
            let (read, result) =
                (subquery.outer_columns(), Expr::Column(datafusion_common::Column::new_unqualified(name)));
            match [&left, &right].map(|side| read.iter().any(|name| has(side, name))) {
                [true, true] => {
                    return Err(SqlError::unsupported(
                        "a subquery that reads both sides of an outer join in its condition",
                    ));
                }
                [_, false] => left = self.attach(left, [&result])?,
                [false, true] => right = self.attach(right, [&result])?,
            }
        }
        if matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) {
            columns.truncate(left_width);
        }
        let plan = dependent_join(self.context, left, right, kind, tests, None)?;
        let plan = match exprs::joined(later, Operator::And) {
            Some(test) if test != lit(true) => self.restrict(plan, test)?,
            _ => plan,
        };
        Ok(Source { plan: nodes::extend(plan, either)?, columns })
    }
}

fn join_kind(join: &ast::Join) -> Result<(JoinType, &JoinConstraint)> {
    use JoinOperator::*;
    refuse(&[(join.global, "GLOBAL JOIN")])?;
    let (kind, constraint) = match &join.join_operator {
        CrossJoin(constraint) => return Ok((JoinType::Inner, constraint)),
        CrossApply => return Ok((JoinType::Inner, &JoinConstraint::None)),
        OuterApply => return Ok((JoinType::Left, &JoinConstraint::None)),
        Join(constraint) | Inner(constraint) => (JoinType::Inner, constraint),
        Left(constraint) | LeftOuter(constraint) => (JoinType::Left, constraint),
        Right(constraint) | RightOuter(constraint) => (JoinType::Right, constraint),
        FullOuter(constraint) => (JoinType::Full, constraint),
        Semi(constraint) | LeftSemi(constraint) => (JoinType::LeftSemi, constraint),
        Anti(constraint) | LeftAnti(constraint) => (JoinType::LeftAnti, constraint),
        _ => return Err(SqlError::unsupported("this kind of join")),
    };
    if *constraint == JoinConstraint::None {
        return Err(
            SqlError::new("this join needs ON or USING").with_hint("CROSS JOIN pairs every row with every other")
        );
    }
    Ok((kind, constraint))
}
