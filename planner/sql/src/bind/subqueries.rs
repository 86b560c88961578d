//! Subqueries in expressions. A value that is the same for the whole statement stays a subquery;
//! every other becomes a join.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::Spans;
use datafusion_expr::{BinaryExpr, Expr, JoinType, LogicalPlan, Operator, lit};
use sqlparser::ast;

use super::{Binder, Typed};
use crate::error::{Result, SqlError};
use crate::rewrite::decorrelate::{dependent_join, dependent_total};
use crate::tree::exprs::{self, aggregate_call, case, column, conjuncts};
use crate::tree::nodes::{self, fields, has, owned};

#[derive(Clone)]
pub(super) struct Subquery {
    pub rows: LogicalPlan,
    pub kind: Kind,
    result: FieldRef,
}

#[derive(Clone)]
pub(super) enum Kind {
    /// The one value of the one row.
    Value,
    Exists,
    /// Whether any row passes this comparison, whose left side is from the outer query.
    Any(Expr),
}

impl Subquery {
    fn tests(&self) -> Vec<Expr> {
        match &self.kind {
            Kind::Any(test) => conjuncts(test.clone()),
            _ => Vec::new(),
        }
    }

    /// The columns that it reads from outside.
    pub fn outer_columns(&self) -> exprs::Names {
        let tests = self.tests();
        let tested = exprs::columns(&tests).into_iter().filter(|name| !has(&self.rows, name));
        tested.map(str::to_owned).chain(nodes::free_columns(&self.rows)).collect()
    }
}

fn at_most_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) => at_most_one_row(plan.inputs()[0]),
        LogicalPlan::Limit(limit) => {
            nodes::bounds(limit).1.is_some_and(|rows| rows <= 1) || at_most_one_row(&limit.input)
        }
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(_) => true,
        _ => false,
    }
}

/// Drops what cannot change whether there is a row.
fn bare(plan: LogicalPlan) -> LogicalPlan {
    match plan {
        LogicalPlan::Projection(projection) if matches!(*projection.input, LogicalPlan::Limit(_)) => {
            bare(owned(projection.input))
        }
        LogicalPlan::Limit(limit) if matches!(nodes::bounds(&limit), (0, Some(1..))) => match owned(limit.input) {
            LogicalPlan::Sort(sort) => owned(sort.input),
            other => other,
        },
        other => other,
    }
}

impl Binder<'_> {
    /// The rows are shared, so that every copy of the expression has the same value.
    fn standalone(&self, rows: LogicalPlan) -> Result<Expr> {
        let subquery = Arc::new(self.context.shared("subquery", rows)?);
        Ok(Expr::ScalarSubquery(datafusion_expr::Subquery {
            subquery,
            outer_ref_columns: Vec::new(),
            spans: Spans::new(),
        }))
    }

    fn deferred(&mut self, name: &str, rows: LogicalPlan, kind: Kind, data_type: &DataType) -> Expr {
        let result = self.context.field(name, data_type);
        let expr = column(&result);
        self.subqueries.insert(result.name().clone(), Subquery { rows, kind, result });
        expr
    }

    /// Binding copies expressions, for an alias or a BETWEEN. A value that differs at each call
    /// becomes a column, so that all its copies agree.
    pub(super) fn once_a_row(&mut self, name: &str, value: Typed) -> Result<Typed> {
        let rows = nodes::project(nodes::one_row(), vec![(value.expr, self.context.field(name, &value.data_type))])?;
        Ok(Typed::new(self.deferred(name, rows, Kind::Value, &value.data_type), value.data_type))
    }

    pub(super) fn is_volatile(&self, expr: &Expr) -> bool {
        let differs = |subquery: &Subquery| nodes::any(&subquery.rows, |node| nodes::any_expr(node, Expr::is_volatile));
        exprs::reads(expr, |name| self.subqueries.get(name).is_some_and(differs))
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let mut rows = self.query(query)?.plan;
        let [value] = fields(&rows) else {
            return Err(SqlError::new(format!(
                "a subquery that is used as a value must give one column, not {}",
                fields(&rows).len()
            )));
        };
        let (value, data_type) = (Arc::clone(value), value.data_type().clone());
        if data_type.is_null() {
            return Ok(Typed::constant(datafusion_common::ScalarValue::Null));
        }
        if !at_most_one_row(&rows) {
            let (count, only) = (self.context.field("rows", &DataType::Int64), self.context.twin(&value));
            let pick = if data_type.is_nested() { "first_value" } else { "max" };
            let calls = vec![
                (aggregate_call("count", lit(1i64)), Arc::clone(&count)),
                (aggregate_call(pick, column(&value)), Arc::clone(&only)),
            ];
            let failure = exprs::call(
                "error",
                vec![exprs::text("a subquery that is used as a value returned more than one row")],
            );
            let failed = case(vec![(column(&count).gt(lit(1i64)), failure)], lit(false));
            let checked = case(vec![(failed, exprs::null(&data_type)?)], column(&only));
            rows = nodes::project(nodes::aggregate(rows, &[], calls)?, vec![(checked, self.context.twin(&value))])?;
        }
        let expr = if nodes::stands_alone(&rows) {
            self.standalone(rows)?
        } else {
            self.deferred("subquery", rows, Kind::Value, &data_type)
        };
        Ok(Typed::new(expr, data_type))
    }

    pub(super) fn exists(&mut self, query: &ast::Query) -> Result<Expr> {
        let rows = self.context.refreshed(bare(self.query(query)?.plan))?;
        if !nodes::stands_alone(&rows) {
            return Ok(self.deferred("subquery", rows, Kind::Exists, &DataType::Boolean));
        }
        let found = vec![(lit(true), self.context.field("found", &DataType::Boolean))];
        Ok(self.standalone(nodes::project(nodes::ordered(rows, Vec::new(), 0, Some(1)), found)?)?.is_not_null())
    }

    pub(super) fn any(&mut self, left: &ast::Expr, operator: Operator, query: &ast::Query) -> Result<Expr> {
        let left = match left {
            ast::Expr::Tuple(values) => self.exprs(values)?,
            value => self.exprs([value])?,
        };
        let rows = self.context.refreshed(self.query(query)?.plan)?;
        let test = self.compare_rows(left, operator, fields(&rows).iter().map(Typed::column).collect())?;
        Ok(self.deferred("subquery", rows, Kind::Any(test), &DataType::Boolean))
    }

    /// The subquery that `expr` stands for, if the plan does not have its result yet.
    fn waiting(&self, plan: &LogicalPlan, expr: &Expr) -> Option<&Subquery> {
        self.subqueries.get(&expr.try_as_col()?.name).filter(|subquery| !has(plan, subquery.result.name()))
    }

    /// Adds the results of the subqueries that the expressions read.
    pub(super) fn attach<'e>(
        &self,
        mut plan: LogicalPlan,
        read: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<LogicalPlan> {
        if self.subqueries.is_empty() {
            return Ok(plan);
        }
        for name in exprs::columns(read) {
            let Some(subquery) = self.subqueries.get(name).filter(|_| !has(&plan, name)) else { continue };
            let result = Arc::clone(&subquery.result);
            plan = match &subquery.kind {
                Kind::Value => self.with_value(plan, subquery)?,
                Kind::Exists => self.join_subquery(plan, subquery, JoinType::LeftMark, Vec::new(), Some(result))?,
                Kind::Any(test) => self.with_any(plan, subquery, test)?,
            };
        }
        Ok(plan)
    }

    fn join_subquery(
        &self,
        plan: LogicalPlan,
        subquery: &Subquery,
        kind: JoinType,
        tests: Vec<Expr>,
        mark: Option<FieldRef>,
    ) -> Result<LogicalPlan> {
        let plan = self.attach(plan, &tests)?;
        dependent_join(self.context, plan, self.context.copy_plan(&subquery.rows)?, kind, tests, mark)
    }

    fn with_value(&self, plan: LogicalPlan, subquery: &Subquery) -> Result<LogicalPlan> {
        let outputs: Vec<_> = fields(&plan).iter().map(nodes::kept).collect();
        let (mut value, mut below) = (column(&fields(&subquery.rows)[0]), &subquery.rows);
        if let LogicalPlan::Projection(projection) = below {
            (value, below) = (exprs::unaliased(&projection.expr[0]).clone(), &projection.input);
        }
        let joined = match below {
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => plan,
            LogicalPlan::Aggregate(total) if total.group_expr.is_empty() => {
                dependent_total(self.context, plan, total.clone())?
            }
            _ => {
                let rows = self.context.refreshed(self.context.copy_plan(&subquery.rows)?)?;
                value = column(&fields(&rows)[0]);
                dependent_join(self.context, plan, rows, JoinType::Left, Vec::new(), None)?
            }
        };
        nodes::project(joined, [outputs, vec![(value, Arc::clone(&subquery.result))]].concat())
    }

    /// True if a row passes; otherwise NULL if the test is NULL for a row; otherwise false.
    fn with_any(&self, plan: LogicalPlan, subquery: &Subquery, test: &Expr) -> Result<LogicalPlan> {
        let mut subquery = subquery.clone();
        if nodes::stands_alone(&subquery.rows) {
            subquery.rows = self.context.shared("subquery", subquery.rows)?;
        }
        let [passed, doubt] = ["passed", "doubt"].map(|name| self.context.field(name, &DataType::Boolean));
        let plan =
            self.join_subquery(plan, &subquery, JoinType::LeftMark, subquery.tests(), Some(Arc::clone(&passed)))?;
        let (plan, unknown) = match test {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if !op.is_logic_operator() => {
                // `doubt` is whether a value is NULL, and is NULL itself if there are no rows.
                let calls = vec![(aggregate_call("bool_or", right.as_ref().clone().is_null()), Arc::clone(&doubt))];
                let LogicalPlan::Aggregate(total) = nodes::aggregate(subquery.rows, &[], calls)? else {
                    unreachable!("an aggregation with a call is an aggregate node");
                };
                let unknown = column(&doubt).is_not_null().and(column(&doubt).or(left.as_ref().clone().is_null()));
                (dependent_total(self.context, plan, total)?, unknown)
            }
            _ => {
                let (tests, unknown) = (vec![test.clone().is_null()], column(&doubt));
                (self.join_subquery(plan, &subquery, JoinType::LeftMark, tests, Some(doubt))?, unknown)
            }
        };
        let value = case(vec![(column(&passed), lit(true)), (unknown, exprs::null(&DataType::Boolean)?)], lit(false));
        nodes::extend(plan, vec![(value, subquery.result)])
    }

    /// The rows that pass a test, which may hold subqueries.
    pub(super) fn restrict(&self, plan: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
        let waits = |test: &Expr| exprs::reads(test, |name| self.subqueries.contains_key(name));
        let (later, plain): (Vec<Expr>, Vec<Expr>) = conjuncts(predicate).into_iter().partition(waits);
        let mut plan = nodes::filter(plan, plain);
        for test in later {
            let denied = match &test {
                Expr::Not(inner) => self.waiting(&plan, inner),
                _ => None,
            };
            plan = match (self.waiting(&plan, &test), denied) {
                (Some(subquery @ Subquery { kind: Kind::Exists | Kind::Any(_), .. }), _) => {
                    self.semi_join(plan, subquery)?
                }
                (_, Some(subquery @ Subquery { kind: Kind::Exists, .. })) => {
                    self.join_subquery(plan, subquery, JoinType::LeftAnti, Vec::new(), None)?
                }
                (_, Some(subquery @ Subquery { kind: Kind::Any(test), .. })) => {
                    self.none_may_pass(plan, subquery, test)?
                }
                _ => {
                    let test = self.marked(&mut plan, test)?;
                    nodes::filter(self.attach(plan, [&test])?, vec![test])
                }
            };
        }
        Ok(plan)
    }

    /// Under AND and OR alone, NULL drops a row just as false does, so one mark is enough.
    fn marked(&self, plan: &mut LogicalPlan, test: Expr) -> Result<Expr> {
        if let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) = test {
            return Ok(datafusion_expr::binary_expr(self.marked(plan, *left)?, op, self.marked(plan, *right)?));
        }
        let Some(subquery @ Subquery { kind: Kind::Any(_), .. }) = self.waiting(plan, &test) else { return Ok(test) };
        let mark = self.context.twin(&subquery.result);
        *plan = self.join_subquery(
            std::mem::take(plan),
            subquery,
            JoinType::LeftMark,
            subquery.tests(),
            Some(Arc::clone(&mark)),
        )?;
        Ok(column(&mark))
    }

    /// `x IN (uncorrelated)` is a filter on the table that has `x`, so it goes below inner joins.
    fn semi_join(&self, plan: LogicalPlan, subquery: &Subquery) -> Result<LogicalPlan> {
        let (tests, read) = (subquery.tests(), subquery.outer_columns());
        let sinks = !read.is_empty() && nodes::free_columns(&subquery.rows).is_empty();
        let holds = |plan: &LogicalPlan| sinks && read.iter().all(|name| has(plan, name));
        let passes = match &plan {
            LogicalPlan::Filter(filter) => holds(&filter.input) && matches!(*filter.input, LogicalPlan::Join(_)),
            LogicalPlan::Join(join) => join.join_type == JoinType::Inner && (holds(&join.left) || holds(&join.right)),
            _ => false,
        };
        if !passes {
            return self.join_subquery(plan, subquery, JoinType::LeftSemi, tests, None);
        }
        nodes::map_inputs(plan, |input| if holds(&input) { self.semi_join(input, subquery) } else { Ok(input) })
    }

    /// `NOT IN`, and `ALL`: keeps a row only if the test is false for every row of the subquery.
    fn none_may_pass(&self, plan: LogicalPlan, subquery: &Subquery, test: &Expr) -> Result<LogicalPlan> {
        let is_key = matches!(test, Expr::BinaryExpr(binary) if binary.op == Operator::Eq);
        if is_key && nodes::stands_alone(&subquery.rows) {
            let plan = self.attach(plan, [test])?;
            let Expr::BinaryExpr(BinaryExpr { left, right, .. }) = test else { return Ok(plan) };
            let rows = self.context.shared("subquery", subquery.rows.clone())?;
            // No row, or no NULL on either side: what is left is a plain anti join.
            let doubt = self.context.field("has_null", &DataType::Boolean);
            let calls = vec![(aggregate_call("bool_or", right.as_ref().clone().is_null()), doubt)];
            let doubt = self.standalone(nodes::aggregate(rows.clone(), &[], calls)?)?;
            let sure = case(
                vec![(left.as_ref().clone().is_null(), doubt.clone().is_null())],
                !exprs::not_distinct(doubt, lit(true)),
            );
            return nodes::joined_on(nodes::filter(plan, vec![sure]), rows, JoinType::LeftAnti, vec![test.clone()]);
        }
        let not_false = datafusion_expr::binary_expr(test.clone(), Operator::IsDistinctFrom, lit(false));
        self.join_subquery(plan, subquery, JoinType::LeftAnti, vec![not_false], None)
    }
}
