//! Plan nodes, and questions about any plan.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema, DFSchemaRef, NullEquality, TableReference, UnnestOptions};
use datafusion_expr::{
    Aggregate, EmptyRelation, Expr, Filter, Join, JoinConstraint, JoinType, Limit, LogicalPlan, Operator, Projection,
    Sort, SortExpr, TableScan, TableSource, Union, Unnest, Window, lit,
};

use super::Context;
use super::exprs::{self, Names, column, joined, unaliased};
use crate::error::Result;
use crate::{Shared, WorkTable};

/// What a node counts for in the size of a plan, beside its columns.
pub const NODE_SIZE: usize = 50;

/// An expression and the column that holds its value.
pub type Named = (Expr, FieldRef);

pub fn fields(plan: &LogicalPlan) -> &[FieldRef] {
    plan.schema().fields()
}

pub fn field<'a>(plan: &'a LogicalPlan, name: &str) -> Option<&'a FieldRef> {
    fields(plan).iter().find(|field| field.name() == name)
}

pub fn has(plan: &LogicalPlan, name: &str) -> bool {
    field(plan, name).is_some()
}

/// Whether the plan provides every column that `expr` reads.
pub fn covers(plan: &LogicalPlan, expr: &Expr) -> bool {
    !exprs::reads(expr, |name| !has(plan, name))
}

pub fn schema(fields: impl IntoIterator<Item = FieldRef>) -> Result<DFSchemaRef> {
    Ok(Arc::new(DFSchema::try_from(Schema::new(fields.into_iter().collect::<Vec<_>>()))?))
}

pub fn kept(field: &FieldRef) -> Named {
    (column(field), Arc::clone(field))
}

/// Pairs a node's expressions with their columns.
pub fn named(exprs: &[Expr], fields: &[FieldRef]) -> Vec<Named> {
    exprs.iter().map(|expr| unaliased(expr).clone()).zip(fields.iter().cloned()).collect()
}

fn aliased(items: Vec<Named>) -> (Vec<Expr>, Vec<FieldRef>) {
    let alias = |(expr, field): Named| match expr.try_as_col() {
        Some(column) if column.name == *field.name() => (expr, field),
        _ => (expr.alias(field.name()), field),
    };
    items.into_iter().map(alias).unzip()
}

pub fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

pub fn no_rows(schema: DFSchemaRef) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema })
}

/// Reads all of a source's columns as `fields`.
pub fn scan(name: &str, source: Arc<dyn TableSource>, fields: Vec<FieldRef>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::TableScan(TableScan {
        table_name: TableReference::bare(name),
        source,
        projection: Some((0..fields.len()).collect()),
        projected_schema: schema(fields)?,
        filters: Vec::new(),
        fetch: None,
        skip: None,
        statistics_requests: Box::default(),
    }))
}

/// The source of a scan, if it is a `T`.
pub fn source<T: Any>(plan: &LogicalPlan) -> Option<&T> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    (scan.source.as_ref() as &dyn Any).downcast_ref()
}

pub fn project(input: LogicalPlan, items: Vec<Named>) -> Result<LogicalPlan> {
    let (exprs, outputs) = aliased(items);
    if outputs == fields(&input) && exprs.iter().all(|expr| expr.try_as_col().is_some()) {
        return Ok(input);
    }
    Ok(LogicalPlan::Projection(Projection::try_new_with_schema(exprs, Arc::new(input), schema(outputs)?)?))
}

pub fn select(input: LogicalPlan, fields: &[FieldRef]) -> Result<LogicalPlan> {
    project(input, fields.iter().map(kept).collect())
}

/// Adds columns to those of the input.
pub fn extend(input: LogicalPlan, items: Vec<Named>) -> Result<LogicalPlan> {
    if items.is_empty() {
        return Ok(input);
    }
    let items = fields(&input).iter().map(kept).chain(items).collect();
    project(input, items)
}

/// Gives the input's columns the names of `outputs`, by position.
pub fn rename(input: LogicalPlan, outputs: &[FieldRef]) -> Result<LogicalPlan> {
    let items = fields(&input).iter().map(column).zip(outputs.iter().cloned()).collect();
    project(input, items)
}

pub fn filter(input: LogicalPlan, tests: Vec<Expr>) -> LogicalPlan {
    match joined(tests, Operator::And) {
        Some(predicate) => LogicalPlan::Filter(Filter::new(predicate, Arc::new(input))),
        None => input,
    }
}

/// `mark` is the column that a mark join adds.
pub fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    tests: Vec<Expr>,
    mark: Option<FieldRef>,
) -> Result<Join> {
    let pairs = matches!(kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full);
    let outputs = fields(&left).iter().chain(if pairs { fields(&right) } else { &[] }).cloned().chain(mark);
    Ok(Join {
        schema: schema(outputs)?,
        left: Arc::new(left),
        right: Arc::new(right),
        on: Vec::new(),
        filter: joined(tests, Operator::And),
        join_type: kind,
        join_constraint: JoinConstraint::On,
        null_equality: NullEquality::NullEqualsNothing,
        null_aware: false,
        null_aware_value_keys: 0,
    })
}

pub fn joined_on(left: LogicalPlan, right: LogicalPlan, kind: JoinType, tests: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Join(join(left, right, kind, tests, None)?))
}

pub fn mark_of(join: &Join) -> Option<FieldRef> {
    join.schema.fields().last().filter(|_| join.join_type == JoinType::LeftMark).cloned()
}

/// The same join of other inputs.
pub fn rejoin(old: &Join, left: LogicalPlan, right: LogicalPlan, tests: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Join(Join {
        on: old.on.clone(),
        null_equality: old.null_equality,

        ..join(left, right, old.join_type, tests, mark_of(old))?
    }))
}

pub fn aggregate(input: LogicalPlan, keys: &[FieldRef], calls: Vec<Named>) -> Result<LogicalPlan> {
    grouped(input, keys.iter().map(column).collect(), keys, calls)
}

/// `keys` are the columns that `groups` gives.
pub fn grouped(input: LogicalPlan, groups: Vec<Expr>, keys: &[FieldRef], calls: Vec<Named>) -> Result<LogicalPlan> {
    if keys.is_empty() && calls.is_empty() {
        return Ok(one_row());
    }
    let (calls, results) = aliased(calls);
    let outputs = schema(keys.iter().cloned().chain(results))?;
    Ok(LogicalPlan::Aggregate(Aggregate::try_new_with_schema(Arc::new(input), groups, calls, outputs)?))
}

/// The columns of an aggregate's keys, and its calls.
pub fn keys_and_calls(node: &Aggregate) -> (Vec<FieldRef>, Vec<Named>) {
    let (keys, results) = node.schema.fields().split_at(node.schema.fields().len() - node.aggr_expr.len());
    (keys.to_vec(), named(&node.aggr_expr, results))
}

pub fn distinct(input: LogicalPlan) -> Result<LogicalPlan> {
    let keys = fields(&input).to_vec();
    aggregate(input, &keys, Vec::new())
}

pub fn window(input: LogicalPlan, calls: Vec<Named>) -> Result<LogicalPlan> {
    if calls.is_empty() {
        return Ok(input);
    }
    let (calls, results) = aliased(calls);
    let outputs = schema(fields(&input).iter().cloned().chain(results))?;
    Ok(LogicalPlan::Window(Window::try_new_with_schema(calls, Arc::new(input), outputs)?))
}

pub fn window_calls(node: &Window) -> Vec<Named> {
    named(&node.window_expr, &node.schema.fields()[fields(&node.input).len()..])
}

/// Sorts if there are keys, then keeps `rows` rows after the first `skip`.
pub fn ordered(mut plan: LogicalPlan, keys: Vec<SortExpr>, skip: u64, rows: Option<u64>) -> LogicalPlan {
    if !keys.is_empty() {
        let fetch = rows.map(|rows| rows.saturating_add(skip) as usize);
        plan = LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(plan), fetch });
    }
    if skip == 0 && rows.is_none() {
        return plan;
    }
    let [skip, fetch] = [Some(skip), rows].map(|rows| rows.map(count).map(Box::new));
    LogicalPlan::Limit(Limit { skip, fetch, input: Arc::new(plan) })
}

fn count(rows: u64) -> Expr {
    lit(i64::try_from(rows).unwrap_or(i64::MAX))
}

/// The rows that a limit skips and keeps.
pub fn bounds(limit: &Limit) -> (u64, Option<u64>) {
    let count = |expr: &Option<Box<Expr>>| match expr.as_ref()?.as_literal()? {
        datafusion_common::ScalarValue::Int64(count) => count.map(i64::unsigned_abs),
        _ => None,
    };
    (count(&limit.skip).unwrap_or(0), count(&limit.fetch))
}

pub fn union(inputs: Vec<LogicalPlan>, outputs: &[FieldRef]) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter().map(|input| rename(input, outputs)).collect::<Result<Vec<_>>>()?;
    let schema = schema(outputs.iter().cloned())?;
    Ok(match inputs.len() {
        0 => no_rows(schema),
        1 => inputs.remove(0),
        _ => LogicalPlan::Union(Union { inputs: inputs.into_iter().map(Arc::new).collect(), schema }),
    })
}

/// Opens lists side by side. Each list's column then holds its elements.
pub fn unnest(input: LogicalPlan, lists: Vec<Column>) -> Result<LogicalPlan> {
    let options = UnnestOptions::new().with_preserve_nulls(false);
    Ok(LogicalPlan::Unnest(Unnest::try_new(Arc::new(input), lists, options)?))
}

pub fn owned(plan: Arc<LogicalPlan>) -> LogicalPlan {
    Arc::unwrap_or_clone(plan)
}

/// Whether `test` holds for the node or any below it, in its subqueries too.
pub fn any(plan: &LogicalPlan, mut test: impl FnMut(&LogicalPlan) -> bool) -> bool {
    let visit = |node: &LogicalPlan| Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    matches!(plan.apply_with_subqueries(visit), Ok(TreeNodeRecursion::Stop))
}

/// Whether `test` holds for one of the node's own expressions.
pub fn any_expr(node: &LogicalPlan, mut test: impl FnMut(&Expr) -> bool) -> bool {
    let visit = |expr: &Expr| Ok(if test(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    !matches!(node, LogicalPlan::Unnest(_)) && matches!(node.apply_expressions(visit), Ok(TreeNodeRecursion::Stop))
}

/// The columns that the plan reads from outside itself.
pub fn free_columns(plan: &LogicalPlan) -> Names {
    let mut free = Names::new();
    any(plan, |node| {
        let inputs = node.inputs();
        any_expr(node, |expr| {
            exprs::reads(expr, |name| {
                if !inputs.iter().any(|input| has(input, name)) {
                    free.insert(name.to_owned());
                }
                false
            })
        })
    });
    free
}

/// Whether the plan has one answer for the whole statement, so that it can be computed apart.
pub fn stands_alone(plan: &LogicalPlan) -> bool {
    let mut own_rounds = Vec::new();
    let reads_a_round = any(plan, |node| {
        if let LogicalPlan::RecursiveQuery(query) = node {
            own_rounds.push(query.name.clone());
        }
        source::<WorkTable>(node).is_some_and(|table| !own_rounds.contains(&table.name))
    });
    !reads_a_round && free_columns(plan).is_empty()
}

/// Applies `change` to the plan of each subquery in the node's own expressions.
pub fn map_subqueries(
    node: LogicalPlan,
    change: &mut impl FnMut(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    if !any_expr(&node, exprs::has_subquery) {
        return Ok(node);
    }
    let changed = node.map_expressions(|expr| {
        expr.transform_down(|expr| {
            let Expr::ScalarSubquery(mut subquery) = expr else { return Ok(Transformed::no(expr)) };
            subquery.subquery = Arc::new(change(owned(subquery.subquery))?);
            Ok(Transformed::yes(Expr::ScalarSubquery(subquery)))
        })
    })?;
    Ok(changed.data)
}

/// Applies `change`, which must keep a plan's columns, to each of the node's inputs.
pub fn map_inputs(
    node: LogicalPlan,
    mut change: impl FnMut(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    Ok(node.map_children(|input| Ok(Transformed::yes(change(input)?)))?.data)
}

impl Context {
    /// The same rows under new column names.
    pub fn refreshed(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let outputs: Vec<FieldRef> = fields(&plan).iter().map(|field| self.twin(field)).collect();
        rename(plan, &outputs)
    }

    /// A scan of the plan's rows. However often it is copied, they are computed once.
    pub fn shared(&self, name: &str, plan: LogicalPlan) -> Result<LogicalPlan> {
        let outputs = fields(&plan).to_vec();
        scan(name, Arc::new(Shared { id: self.number(), plan }), outputs)
    }

    /// Keeps the rows of each group whose `function`, `row_number` or `rank`, is in a range.
    pub fn ranked(
        &self,
        input: LogicalPlan,
        function: &str,
        (groups, order): (Vec<Expr>, Vec<SortExpr>),
        (skip, rows): (u64, Option<u64>),
    ) -> Result<LogicalPlan> {
        let place = self.field(function, &DataType::Int64);
        let after = (skip > 0).then(|| column(&place).gt(count(skip)));
        let within = rows.map(|rows| column(&place).lt_eq(count(skip.saturating_add(rows))));
        let numbered = window(input, vec![(exprs::ranking(function, groups, order), place)])?;
        Ok(filter(numbered, within.into_iter().chain(after).collect()))
    }
}
