//! One SELECT. All its clauses are bound first, and then laid out in the order they act:
//!
//! ```text
//! FROM ─► WHERE ─► GROUP BY ─► HAVING ─► windows ─► QUALIFY ─► unnest ─► DISTINCT ─► ORDER BY ─► LIMIT
//! ```

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::Column;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, SortExpr};
use sqlparser::ast::{
    self, Distinct, OrderByKind, SelectItem, SelectItemQualifiedWildcardKind, Spanned, Value, WildcardAdditionalOptions,
};
use sqlparser::tokenizer::Span;

use super::query::Tail;
use super::scope::{Frame, Source, reads_any};
use super::{Binder, Rows, Typed, same_name};
use crate::error::{Result, SqlError, refuse};
use crate::tree::exprs::{self, column};
use crate::tree::nodes::{self, NODE_SIZE, Named};

/// A column that is called by its expression shows this many characters of it.
const MAX_NAME_CHARS: usize = 200;

pub(super) struct Item<'q> {
    pub name: String,
    pub value: Typed,
    pub written: Option<&'q ast::Expr>,
}

impl Item<'_> {
    pub fn span(&self) -> Span {
        self.written.map_or(Span::empty(), Spanned::span)
    }
}

/// What is computed from the grouped rows.
#[derive(Default)]
pub(super) struct Outputs<'q> {
    pub items: Vec<Item<'q>>,
    pub having: Option<Expr>,
    pub qualify: Option<Expr>,
    pub distinct_on: Option<Vec<Expr>>,
    pub order: Vec<SortExpr>,
}

impl Outputs<'_> {
    /// Every expression but the items.
    pub fn clauses(&mut self) -> impl Iterator<Item = &mut Expr> {
        let keys = self.distinct_on.iter_mut().flatten().chain(self.order.iter_mut().map(|key| &mut key.expr));
        self.having.iter_mut().chain(&mut self.qualify).chain(keys)
    }
}

pub(super) fn shown(written: &ast::Expr) -> String {
    match written {
        ast::Expr::CompoundIdentifier(parts) => parts.last().map(|part| part.value.clone()).unwrap_or_default(),
        ast::Expr::Identifier(name) => name.value.clone(),
        ast::Expr::Nested(inner) if matches!(**inner, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_)) => {
            shown(inner)
        }
        other => other.to_string().chars().take(MAX_NAME_CHARS).collect(),
    }
}

/// The item that a number stands for.
pub(super) fn numbered<'i>(written: &ast::Expr, items: &'i [Item], clause: &str) -> Result<Option<&'i Typed>> {
    let ast::Expr::Value(value) = written else { return Ok(None) };
    let Value::Number(digits, _) = &value.value else { return Ok(None) };
    match digits.parse::<usize>().ok().and_then(|place| items.get(place.checked_sub(1)?)) {
        Some(item) => Ok(Some(&item.value)),
        None => Err(SqlError::new(format!("{clause} {digits} is not a column: they go from 1 to {}", items.len()))
            .at(value.span)),
    }
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, tail: Tail) -> Result<Rows> {
        refuse(&[
            (select.top.is_some(), "TOP"),
            (select.into.is_some(), "SELECT INTO"),
            (
                select.exclude.is_some() || select.select_modifiers.is_some() || select.value_table_mode.is_some(),
                "this form of SELECT",
            ),
            (!select.lateral_views.is_empty(), "LATERAL VIEW"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (!select.cluster_by.is_empty() || !select.distribute_by.is_empty(), "CLUSTER BY or DISTRIBUTE BY"),
            (!select.sort_by.is_empty(), "SORT BY"),
        ])
        .map_err(|error| error.at(select.select_token.0.span))?;
        self.context.grow(NODE_SIZE)?;
        let Source { plan, columns } = self.from(&select.from)?;
        let frame = Frame { window_names: select.named_window.clone(), ..Frame::of(columns) };
        Ok(self.within(frame, |binder| binder.clauses(select, plan, tail))?.0)
    }

    fn clauses(&mut self, select: &ast::Select, mut plan: LogicalPlan, tail: Tail) -> Result<Rows> {
        let mut outputs = Outputs { items: self.items(&select.projection)?, ..Outputs::default() };
        if let Some(written) = &select.selection {
            let test = self.predicate(written)?;
            self.plain(&test, "WHERE").map_err(|error| error.at(written.span()))?;
            plan = self.restrict(plan, test)?;
        }
        let grouping = self.grouping(&select.group_by, &outputs.items)?;
        if grouping.is_some() || select.having.is_some() || !self.frame().aggregates.is_empty() {
            let keys = grouping.iter().flat_map(|grouping| &grouping.keys).map(|key| &key.expr);
            self.frame().grouped = Some(exprs::columns(keys).into_iter().map(str::to_owned).collect());
        }
        if let Some(written) = &select.having {
            let test = self.predicate(written)?;
            if self.frame().reads_window(&test) {
                return Err(SqlError::new("HAVING cannot contain a window function")
                    .with_hint("use QUALIFY")
                    .at(written.span()));
            }
            outputs.having = Some(test);
        }
        outputs.qualify = select.qualify.as_ref().map(|written| self.predicate(written)).transpose()?;
        if let Some(Distinct::On(keys)) = &select.distinct {
            let keys = keys
                .iter()
                .map(|key| self.output_key(key, &outputs.items, "DISTINCT ON").and_then(|key| self.concrete(key)));
            outputs.distinct_on = Some(keys.map(|key| Ok(key?.expr)).collect::<Result<_>>()?);
        }
        outputs.order = self.order(tail, &outputs.items)?;

        let frame = self.frame();
        if grouping.is_some() || outputs.having.is_some() || !frame.aggregates.is_empty() || !frame.groupings.is_empty()
        {
            plan = self.group(plan, grouping.unwrap_or_default(), &mut outputs)?;
        }
        if let Some(test) = outputs.having.take() {
            plan = self.restrict(plan, test)?;
        }
        let windows = std::mem::take(&mut self.frame().windows);
        plan = nodes::window(self.attach(plan, windows.iter().map(|call| &call.0))?, windows)?;
        if let Some(test) = outputs.qualify.take() {
            plan = self.restrict(plan, test)?;
        }
        let unnests = std::mem::take(&mut self.frame().unnests);
        self.finish(self.unnest(plan, unnests)?, outputs, select.distinct == Some(Distinct::Distinct), tail)
    }

    fn items<'q>(&mut self, written: &'q [SelectItem]) -> Result<Vec<Item<'q>>> {
        let mut items = Vec::new();
        let unwritten = |(name, value)| Item { name, value, written: None };
        if written.is_empty() {
            items.extend(self.wildcard(None, &WildcardAdditionalOptions::default())?.into_iter().map(unwritten));
        }
        for item in written {
            match item {
                SelectItem::UnnamedExpr(written) => {
                    let value = self.expr(written)?;
                    let is_value = |own: &&super::scope::Visible| {
                        value.expr.try_as_col().is_some_and(|c| c.name == *own.field.name())
                    };
                    let name = self.frame().columns.iter().find(is_value).map(|own| own.name.clone());
                    let text = shown(written);
                    items.push(Item {
                        name: name.filter(|name| same_name(name, &text)).unwrap_or(text),
                        value,
                        written: Some(written),
                    });
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    let value = self.expr(expr)?;
                    self.frame().aliases.push((alias.value.clone(), value.clone()));
                    items.push(Item { name: alias.value.clone(), value, written: Some(expr) });
                }
                SelectItem::Wildcard(options) => items.extend(self.wildcard(None, options)?.into_iter().map(unwritten)),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    let table = name.0.last().and_then(|part| part.as_ident());
                    items.extend(self.wildcard(table, options)?.into_iter().map(unwritten));
                }
                _ => return Err(SqlError::unsupported("this form in a select list").at(item.span())),
            }
        }
        if items.is_empty() {
            return Err(SqlError::new("the select list has no columns"));
        }
        self.context.grow(items.len())?;
        Ok(items)
    }

    /// A key of ORDER BY or DISTINCT ON: an output's number or name, or else any expression.
    fn output_key(&mut self, written: &ast::Expr, items: &[Item], clause: &str) -> Result<Typed> {
        let named = match written {
            ast::Expr::Identifier(name) => items.iter().find(|item| same_name(&item.name, &name.value)),
            _ => None,
        };
        match numbered(written, items, clause)?.or(named.map(|item| &item.value)) {
            Some(value) => self.copy(value),
            None => self.expr(written),
        }
    }

    fn order(&mut self, tail: Tail, items: &[Item]) -> Result<Vec<SortExpr>> {
        match tail.order.map(|order| &order.kind) {
            None => Ok(Vec::new()),
            Some(OrderByKind::All(options)) => {
                items.iter().map(|item| self.sort_key(item.value.clone(), options)).collect()
            }
            Some(OrderByKind::Expressions(keys)) => {
                refuse(&[(keys.iter().any(|key| key.with_fill.is_some()), "WITH FILL")])?;
                let key = |key: &ast::OrderByExpr| {
                    let value = self.output_key(&key.expr, items, "ORDER BY")?;
                    self.sort_key(value, &key.options)
                };
                keys.iter().map(key).collect()
            }
        }
    }

    /// Orders and limits the rows of something other than a SELECT.
    pub(super) fn reordered(&mut self, source: Source, names: Vec<String>, tail: Tail) -> Result<Rows> {
        let item = |(name, own): (String, &super::scope::Visible)| Item { name, value: own.value(), written: None };
        let items: Vec<Item> = names.into_iter().zip(&source.columns).map(item).collect();
        let bind = |binder: &mut Self| {
            let order = binder.order(tail, &items)?;
            order.iter().try_for_each(|key| binder.plain(&key.expr, "the ORDER BY of a set operation"))?;
            binder.finish(source.plan, Outputs { items, order, ..Outputs::default() }, false, tail)
        };
        Ok(self.within(Frame::of(source.columns), bind)?.0)
    }

    /// Opens lists side by side. A list that is made from another's elements waits for them.
    pub(super) fn unnest(&self, mut plan: LogicalPlan, mut lists: Vec<Named>) -> Result<LogicalPlan> {
        while !lists.is_empty() {
            let (later, ready): (Vec<Named>, Vec<Named>) =
                lists.iter().cloned().partition(|(list, _)| reads_any(list, &lists));
            plan = self.attach(plan, ready.iter().map(|(list, _)| list))?;
            let names = ready.iter().map(|(_, element)| Column::new_unqualified(element.name())).collect();
            let as_list = |(list, element): Named| {
                (
                    list,
                    Arc::new(
                        element.as_ref().clone().with_data_type(DataType::new_list(element.data_type().clone(), true)),
                    ),
                )
            };
            plan = nodes::unnest(nodes::extend(plan, ready.into_iter().map(as_list).collect())?, names)?;
            lists = later;
        }
        Ok(plan)
    }

    /// Computes the outputs, and any keys that are not among them, then sorts and limits.
    fn finish(&self, plan: LogicalPlan, mut outputs: Outputs, distinct: bool, tail: Tail) -> Result<Rows> {
        outputs.order.retain(|key| key.expr.as_literal().is_none());
        let keys: Vec<Expr> = outputs.clauses().map(|key| key.clone()).collect();
        let plan = self.attach(plan, outputs.items.iter().map(|item| &item.value.expr).chain(&keys))?;
        let (mut computed, mut names, mut taken) = (Vec::<Named>::new(), Vec::new(), exprs::Names::new());
        for Item { name, value, .. } in std::mem::take(&mut outputs.items) {
            let value = if distinct { self.concrete(value)? } else { value };
            let own = value.expr.try_as_col().and_then(|own| nodes::field(&plan, &own.name));
            let own = own.filter(|own| crate::display_name(own.name()) == name && taken.insert(own.name().clone()));
            let field = own.cloned().unwrap_or_else(|| self.context.field(&name, &value.data_type));
            computed.push((value.expr, field));
            names.push(name);
        }
        let shown: Vec<FieldRef> = computed.iter().map(|(_, field)| Arc::clone(field)).collect();
        for key in outputs.clauses() {
            if !computed.iter().any(|(known, _)| known == key) {
                let name = key.try_as_col().map_or("key", |own| crate::display_name(&own.name));
                computed.push((key.clone(), self.context.field(name, &self.type_of(key, &plan)?)));
            }
            *key = computed.iter().find(|(known, _)| known == key).map_or(key.clone(), |(_, field)| column(field));
        }
        let only_shown = computed.len() == shown.len();
        let mut plan = nodes::project(plan, computed)?;
        if distinct && only_shown {
            plan = nodes::distinct(plan)?;
        } else if let Some(groups) = outputs.distinct_on.or(distinct.then(|| shown.iter().map(column).collect())) {
            let order = outputs.order.iter().filter(|key| !groups.contains(&key.expr)).cloned().collect();
            plan = self.context.ranked(plan, "row_number", (groups, order), (0, Some(1)))?;
        }
        let mut rows = tail.rows;
        if tail.with_ties {
            let through = rows.take().map(|rows| rows.saturating_add(tail.skip));
            plan = self.context.ranked(plan, "rank", (Vec::new(), outputs.order.clone()), (0, through))?;
        }
        Ok(Rows { plan: nodes::select(nodes::ordered(plan, outputs.order, tail.skip, rows), &shown)?, names })
    }

    /// The type of an expression of the plan's columns and those of outer queries.
    fn type_of(&self, expr: &Expr, plan: &LogicalPlan) -> Result<DataType> {
        let outer = self.frames.iter().flat_map(|frame| {
            frame.columns.iter().map(|own| &own.field).chain(frame.aggregates.iter().map(|call| &call.1))
        });
        let known: Vec<&FieldRef> = nodes::fields(plan).iter().chain(outer).collect();
        let read =
            exprs::columns([expr]).into_iter().filter_map(|name| known.iter().find(|field| field.name() == name));
        Ok(expr.get_type(nodes::schema(read.map(|&field| Arc::clone(field)))?.as_ref())?)
    }
}
