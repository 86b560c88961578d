//! Turns a subquery that reads an outer row's columns into one plan for all outer rows.
//!
//! Tests that read outer columns are lifted to the top of the subquery, where they become the
//! condition of a join. An equality passes an aggregation, window or limit by becoming one of its
//! keys. Where nothing else works, the subquery is *grounded*: joined with the distinct values of
//! the outer columns, which it then reads in their place.
//!
//! ```text
//! SELECT max(v) FROM u WHERE u.k = t.k   ─►  u grouped by k           on u.k = t.k
//! SELECT max(v) FROM u WHERE u.k < t.k   ─►  (u ⋈ d) grouped by d.k   on d.k ≡ t.k
//! ```

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion_expr::{
    Aggregate, BinaryExpr, Expr, ExprSchemable, Join, JoinType, Limit, LogicalPlan, Operator, SortExpr, lit,
};

use crate::error::{Result, SqlError};
use crate::tree::Context;
use crate::tree::exprs::{self, Substitutes, column, conjuncts, not_distinct, reads, substituted};
use crate::tree::nodes::{self, Named, fields, has, owned};

/// For each outer row, the subquery gives the rows of `plan` that pass `tests`.
struct Lifted {
    plan: LogicalPlan,
    tests: Vec<Expr>,
}

/// Joins `left` with a `right` that may read its columns. Such a `right` may add columns of its own.
pub fn dependent_join(
    context: &Context,
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    mut tests: Vec<Expr>,
    mark: Option<FieldRef>,
) -> Result<LogicalPlan> {
    let mut lifter = Lifter::new(context, left, &right);
    if !lifter.outer.is_empty() {
        if matches!(kind, JoinType::Right | JoinType::Full) {
            return Err(SqlError::new("the right side of a RIGHT or FULL join cannot refer to its left side"));
        }
        if kind == JoinType::Inner
            && let Some(grafted) = grafted(&lifter.left, &right)?
        {
            return Ok(nodes::filter(grafted, tests));
        }
    }
    let lifted = lifter.lift(right)?;
    tests.splice(..0, lifted.tests);
    Ok(LogicalPlan::Join(nodes::join(lifter.left, lifted.plan, kind, tests, mark)?))
}

/// Adds to each row of `left` the results of an aggregation without keys that may read its columns.
pub fn dependent_total(context: &Context, left: LogicalPlan, total: Aggregate) -> Result<LogicalPlan> {
    let mut lifter = Lifter::new(context, left, &LogicalPlan::Aggregate(total.clone()));
    let (lifted, defaults) = lifter.grouped(total)?;
    nodes::extend(nodes::joined_on(lifter.left, lifted.plan, JoinType::Left, lifted.tests)?, defaults)
}

/// A subquery with no table, such as `unnest(t.list)`, is applied straight to the outer rows.
fn grafted(left: &LogicalPlan, node: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let below = match (node, node.inputs().as_slice()) {
        (LogicalPlan::EmptyRelation(empty), _) => return Ok(empty.produce_one_row.then(|| left.clone())),
        (LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Unnest(_), [input]) => {
            grafted(left, input)?
        }
        _ => None,
    };
    let graft = |below| match node {
        LogicalPlan::Projection(projection) => {
            let outer = fields(left).iter().map(nodes::kept);
            nodes::project(below, outer.chain(nodes::named(&projection.expr, fields(node))).collect())
        }
        LogicalPlan::Unnest(unnest) => nodes::unnest(below, unnest.exec_columns.clone()),
        _ => Ok(nodes::filter(below, node.expressions())),
    };
    below.map(graft).transpose()
}

struct Lifter<'a> {
    context: &'a Context,
    left: LogicalPlan,
    /// The columns of `left` that the subquery reads.
    outer: Vec<FieldRef>,
}

impl<'a> Lifter<'a> {
    fn new(context: &'a Context, left: LogicalPlan, right: &LogicalPlan) -> Self {
        let free = nodes::free_columns(right);
        let outer = fields(&left).iter().filter(|field| free.contains(field.name())).cloned().collect();
        Self { context, left, outer }
    }

    fn is_outer(&self, expr: &Expr) -> bool {
        reads(expr, |name| self.outer.iter().any(|field| field.name() == name))
    }

    fn is_correlated(&self, plan: &LogicalPlan) -> bool {
        !self.outer.is_empty() && {
            let free = nodes::free_columns(plan);
            self.outer.iter().any(|field| free.contains(field.name()))
        }
    }

    /// The distinct values of the outer columns, under new names.
    fn domain(&mut self) -> Result<LogicalPlan> {
        // Computed twice, a float sum or a LIMIT could differ, and then rows would find no match.
        let may_differ = nodes::any(&self.left, |node| match node {
            LogicalPlan::Join(join) if join.join_type != JoinType::Inner => true,
            LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Limit(_) => true,
            _ => nodes::any_expr(node, Expr::is_volatile),
        });
        if may_differ && nodes::stands_alone(&self.left) {
            self.left = self.context.shared("outer rows", self.left.clone())?;
        }
        let mut source = &self.left;
        while let LogicalPlan::Join(Join { left, right, filter: None, join_type: JoinType::Inner, .. }) = source
            && let Some(side) = [left, right].into_iter().find(|side| self.outer.iter().all(|f| has(side, f.name())))
        {
            source = side;
        }
        nodes::distinct(self.context.refreshed(nodes::select(self.context.copy_plan(source)?, &self.outer)?)?)
    }

    /// Also returns the columns that stand for the outer ones.
    fn ground(&mut self, lifted: Lifted, kind: JoinType) -> Result<(Lifted, Vec<FieldRef>)> {
        let domain = self.domain()?;
        let copies = fields(&domain).to_vec();
        let tests = all_substituted(lifted.tests, &self.reading(&copies))?;
        let plan = nodes::joined_on(domain, lifted.plan, kind, tests)?;
        Ok((Lifted { plan, tests: self.matching(&copies) }, copies))
    }

    fn reading(&self, copies: &[FieldRef]) -> Substitutes {
        exprs::renaming(&self.outer, copies)
    }

    fn matching(&self, copies: &[FieldRef]) -> Vec<Expr> {
        copies.iter().zip(&self.outer).map(|(copy, outer)| not_distinct(column(copy), column(outer))).collect()
    }

    /// Lifts the input of a node that computes `items`, and frees those of outer columns.
    fn lift_under(&mut self, input: Arc<LogicalPlan>, items: Vec<Named>) -> Result<(Lifted, Vec<Named>)> {
        let lifted = self.lift(owned(input))?;
        if !items.iter().any(|(expr, _)| self.is_outer(expr)) {
            return Ok((lifted, items));
        }
        let (lifted, copies) = self.ground(lifted, JoinType::Inner)?;
        let reading = self.reading(&copies);
        let items = items.into_iter().map(|(expr, field)| Ok((substituted(expr, &reading)?, field)));
        Ok((lifted, items.collect::<Result<_>>()?))
    }

    /// Makes the tests read only key columns, each outer row matching one value of the keys.
    fn keyed(&mut self, lifted: Lifted) -> Result<(Lifted, Vec<FieldRef>)> {
        let is_inner = |expr: &Expr| reads(expr, |name| has(&lifted.plan, name));
        let (mut tests, mut keys) = (Vec::new(), Vec::<Named>::new());
        for test in &lifted.tests {
            let equality = match test {
                Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) => {
                    let fits = |(inner, outer): &(&Expr, &Expr)| nodes::covers(&lifted.plan, inner) && !is_inner(outer);
                    [(&**left, &**right), (&**right, &**left)].into_iter().find(fits).map(|sides| (sides, *op))
                }
                _ => None,
            };
            match equality {
                _ if !is_inner(test) => tests.push(test.clone()),
                Some(((inner, outer), op)) => {
                    let name = inner.try_as_col().map_or("key", |column| crate::display_name(&column.name));
                    let key = self.context.field(name, &inner.get_type(lifted.plan.schema())?);
                    tests.push(datafusion_expr::binary_expr(column(&key), op, outer.clone()));
                    keys.push((inner.clone(), key));
                }
                None => return self.ground(lifted, JoinType::Inner),
            }
        }
        let columns = keys.iter().map(|(_, key)| Arc::clone(key)).collect();
        Ok((Lifted { plan: nodes::extend(lifted.plan, keys)?, tests }, columns))
    }

    fn lift(&mut self, plan: LogicalPlan) -> Result<Lifted> {
        if !self.is_correlated(&plan) {
            return Ok(Lifted { plan, tests: Vec::new() });
        }
        Ok(match plan {
            LogicalPlan::Filter(filter) => {
                let Lifted { plan, mut tests } = self.lift(owned(filter.input))?;
                let mut own = self.context.conditions(filter.predicate)?;
                tests.extend(own.extract_if(.., |test| self.is_outer(test)));
                Lifted { plan: nodes::filter(plan, own), tests }
            }
            LogicalPlan::Projection(projection) => {
                let items = nodes::named(&projection.expr, projection.schema.fields());
                let (Lifted { plan, tests }, mut items) = self.lift_under(projection.input, items)?;
                // New names, since this projection may be all that keeps two copies of a plan apart.
                let read: Vec<FieldRef> =
                    exprs::columns(&tests).iter().filter_map(|name| nodes::field(&plan, name)).cloned().collect();
                let passed: Vec<FieldRef> = read.iter().map(|field| self.context.twin(field)).collect();
                let tests = all_substituted(tests, &exprs::renaming(&read, &passed))?;
                items.extend(read.iter().map(column).zip(passed));
                Lifted { plan: nodes::project(plan, items)?, tests }
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                let (lifted, defaults) = self.grouped(aggregate)?;
                let (Lifted { plan, tests }, _) = self.ground(lifted, JoinType::Left)?;
                Lifted { plan: nodes::extend(plan, defaults)?, tests }
            }
            LogicalPlan::Aggregate(aggregate) => self.grouped(aggregate)?.0,
            LogicalPlan::Window(window) => {
                let calls = nodes::window_calls(&window);
                let (lifted, mut calls) = self.lift_under(window.input, calls)?;
                let (Lifted { plan, tests }, keys) = self.keyed(lifted)?;
                for (call, _) in &mut calls {
                    if let Expr::WindowFunction(call) = call {
                        call.params.partition_by.extend(keys.iter().map(column));
                    }
                }
                Lifted { plan: nodes::window(plan, calls)?, tests }
            }
            LogicalPlan::Sort(sort) => self.lift(owned(sort.input))?,
            LogicalPlan::Limit(limit) => self.limit(limit)?,
            LogicalPlan::Join(join) => self.join(join)?,
            LogicalPlan::Union(union) => {
                let copies: Vec<FieldRef> = self.outer.iter().map(|field| self.context.twin(field)).collect();
                let mut branches = Vec::new();
                for input in union.inputs {
                    let own = fields(&input).to_vec();
                    let lifted = self.lift(owned(input))?;
                    let (grounded, copies) = self.ground(lifted, JoinType::Inner)?;
                    branches.push(nodes::select(grounded.plan, &[own, copies].concat())?);
                }
                let outputs = [union.schema.fields().as_ref(), &copies].concat();
                Lifted { plan: nodes::union(branches, &outputs)?, tests: self.matching(&copies) }
            }
            LogicalPlan::Unnest(unnest) => {
                let Lifted { plan, tests } = self.lift(owned(unnest.input))?;
                Lifted { plan: nodes::unnest(plan, unnest.exec_columns)?, tests }
            }
            _ => return Err(SqlError::unsupported("a recursive query that refers to an outer query")),
        })
    }

    /// An aggregation without keys gives a row even for no input, and the lifted one does not.
    /// Its counts are then under other names, and the second result computes them after a join.
    fn grouped(&mut self, aggregate: Aggregate) -> Result<(Lifted, Vec<Named>)> {
        if matches!(aggregate.group_expr.first(), Some(Expr::GroupingSet(_))) {
            return Err(SqlError::unsupported("GROUPING SETS, ROLLUP or CUBE over rows that depend on an outer query"));
        }
        let (mut keys, calls) = nodes::keys_and_calls(&aggregate);
        let (lifted, mut calls) = self.lift_under(aggregate.input, calls)?;
        let (Lifted { plan, tests }, added) = self.keyed(lifted)?;
        let mut defaults = Vec::new();
        for (call, result) in calls.iter_mut().filter(|_| keys.is_empty()) {
            let Expr::AggregateFunction(call) = call else { continue };
            let when_empty = call.func.default_value(result.data_type())?;
            if !when_empty.is_null() {
                let found = self.context.twin(result);
                defaults.push((exprs::or_else(&found, lit(when_empty)), std::mem::replace(result, found)));
            }
        }
        keys.extend(added);
        Ok((Lifted { plan: nodes::aggregate(plan, &keys, calls)?, tests }, defaults))
    }

    fn limit(&mut self, limit: Limit) -> Result<Lifted> {
        let bounds = nodes::bounds(&limit);
        let (input, order): (LogicalPlan, Vec<SortExpr>) = match owned(limit.input) {
            LogicalPlan::Sort(sort) => (owned(sort.input), sort.expr),
            other => (other, Vec::new()),
        };
        let lifted = self.lift(input)?;
        let (Lifted { plan, tests }, keys) = self.keyed(lifted)?;
        let groups = keys.iter().map(column).collect();
        Ok(Lifted { plan: self.context.ranked(plan, "row_number", (groups, order), bounds)?, tests })
    }

    fn join(&mut self, mut join: Join) -> Result<Lifted> {
        if join.join_type == JoinType::Right {
            std::mem::swap(&mut join.left, &mut join.right);
            join.join_type = JoinType::Left;
        }
        let (mut left, right) = (self.lift(join.left.as_ref().clone())?, self.lift(join.right.as_ref().clone())?);
        let mut own = conjuncts(join.filter.take());
        if join.join_type == JoinType::Full {
            let (left, left_copies) = self.ground(left, JoinType::Inner)?;
            let (right, right_copies) = self.ground(right, JoinType::Inner)?;
            let mut own = all_substituted(own, &self.reading(&left_copies))?;
            let pairs = || left_copies.iter().zip(&right_copies);
            own.extend(pairs().map(|(a, b)| not_distinct(column(a), column(b))));
            let either: Vec<Named> =
                pairs().map(|(a, b)| (exprs::or_else(a, column(b)), self.context.twin(a))).collect();
            let tests = self.matching(&either.iter().map(|(_, field)| Arc::clone(field)).collect::<Vec<_>>());
            return Ok(Lifted {
                plan: nodes::extend(nodes::rejoin(&join, left.plan, right.plan, own)?, either)?,
                tests,
            });
        }
        own.splice(..0, right.tests);
        if join.join_type == JoinType::Inner {
            left.tests.extend(own.extract_if(.., |test| self.is_outer(test)));
        } else if own.iter().any(|test| self.is_outer(test)) {
            let copies;
            (left, copies) = self.ground(left, JoinType::Inner)?;
            own = all_substituted(own, &self.reading(&copies))?;
        }
        Ok(Lifted { plan: nodes::rejoin(&join, left.plan, right.plan, own)?, tests: left.tests })
    }
}

fn all_substituted(tests: Vec<Expr>, substitutes: &Substitutes) -> Result<Vec<Expr>> {
    tests.into_iter().map(|test| substituted(test, substitutes)).collect()
}
