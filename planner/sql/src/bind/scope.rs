//! What names mean inside a query.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, LogicalPlan};
use sqlparser::ast::{Ident, NamedWindowDefinition, TableAlias};

use super::{Binder, Rows, Typed, same_name};
use crate::error::{Result, SqlError, refuse};
use crate::tree::exprs::{self, Names};
use crate::tree::nodes::{Named, fields};

/// A column of a FROM clause.
#[derive(Clone)]
pub(super) struct Visible {
    pub table: Option<Arc<str>>,
    pub name: String,
    pub field: FieldRef,
    /// Reached only through its table, because USING has merged it into another.
    pub merged: bool,
}

impl Visible {
    pub fn is_in(&self, table: &str) -> bool {
        self.table.as_ref().is_some_and(|own| same_name(own, table))
    }

    /// A column that is always an untyped NULL can take any type, as that constant can.
    pub fn value(&self) -> Typed {
        if self.field.data_type().is_null() { Typed::constant(ScalarValue::Null) } else { Typed::column(&self.field) }
    }
}

/// A FROM clause, or a part of one.
pub(super) struct Source {
    pub plan: LogicalPlan,
    pub columns: Vec<Visible>,
}

impl Source {
    pub fn new(rows: Rows, table: Option<&str>) -> Self {
        let table = table.map(Arc::from);
        let column = |(name, field): (String, &FieldRef)| Visible {
            table: table.clone(),
            name,
            field: Arc::clone(field),
            merged: false,
        };
        Self {
            columns: distinct_names(rows.names).into_iter().zip(fields(&rows.plan)).map(column).collect(),
            plan: rows.plan,
        }
    }

    pub fn aliased(mut self, alias: Option<&TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        self.columns.retain(|column| !column.merged);
        let names = renamed(self.columns.iter().map(|column| column.name.clone()).collect(), alias)?;
        let table: Arc<str> = alias.name.value.as_str().into();
        for (column, name) in self.columns.iter_mut().zip(distinct_names(names)) {
            (column.table, column.name) = (Some(Arc::clone(&table)), name);
        }
        Ok(self)
    }
}

/// The names with the first of them replaced by the alias's.
pub(super) fn renamed(mut names: Vec<String>, alias: &TableAlias) -> Result<Vec<String>> {
    let typed = alias.columns.iter().any(|column| column.data_type.is_some());
    refuse(&[(typed, "a type in a table alias"), (alias.at.is_some(), "AT in a table alias")])?;
    if alias.columns.len() > names.len() {
        let message = format!("{} has {} columns, but {} are named", alias.name, names.len(), alias.columns.len());
        return Err(SqlError::new(message).at(alias.name.span));
    }
    names.iter_mut().zip(&alias.columns).for_each(|(name, new)| name.clone_from(&new.name.value));
    Ok(names)
}

/// A second `a` becomes `a_1`.
pub(super) fn distinct_names(names: Vec<String>) -> Vec<String> {
    let mut taken = HashSet::new();
    let distinct = |stem: String| {
        let (mut name, mut copy) = (stem.clone(), 0);
        while !taken.insert(name.to_lowercase()) {
            copy += 1;
            name = format!("{stem}_{copy}");
        }
        name
    };
    names.into_iter().map(distinct).collect()
}

/// One SELECT: the names it can use, and the calls that wait for their node.
#[derive(Default)]
pub(super) struct Frame {
    pub columns: Vec<Visible>,
    pub aliases: Vec<(String, Typed)>,
    /// After GROUP BY, the columns that its keys read. An alias then hides any other column.
    pub grouped: Option<Names>,
    pub window_names: Vec<NamedWindowDefinition>,
    pub aggregates: Vec<Named>,
    /// The arguments of each `grouping()`.
    pub groupings: Vec<(Vec<Expr>, FieldRef)>,
    pub windows: Vec<Named>,
    pub unnests: Vec<Named>,
}

impl Frame {
    pub fn of(columns: Vec<Visible>) -> Self {
        Self { columns, ..Self::default() }
    }

    pub fn column(&self, table: Option<&Ident>, name: &Ident) -> Result<Option<&Visible>> {
        find(&self.columns, table, name)
    }

    fn lookup(&self, name: &Ident) -> Result<Option<Typed>> {
        let alias = self.aliases.iter().rev().find(|(alias, _)| same_name(alias, &name.value));
        Ok(match (self.column(None, name), alias) {
            (Ok(Some(column)), Some((_, value)))
                if self.grouped.as_ref().is_some_and(|keys| !keys.contains(column.field.name())) =>
            {
                Some(value.clone())
            }
            (Ok(Some(column)), _) => Some(column.value()),
            (Ok(None), Some((_, value))) => Some(value.clone()),
            // The alias of `range(3) AS i` names its one column too.
            (Ok(None), None) => {
                let is_generated =
                    |column: &&Visible| ["range", "generate_series", "unnest"].contains(&column.name.as_str());
                self.columns.iter().filter(is_generated).find(|column| column.is_in(&name.value)).map(Visible::value)
            }
            (Err(ambiguous), _) => return Err(ambiguous),
        })
    }

    pub fn reads_aggregate(&self, expr: &Expr) -> bool {
        reads_any(expr, &self.aggregates) || reads_any(expr, &self.groupings)
    }

    pub fn reads_window(&self, expr: &Expr) -> bool {
        reads_any(expr, &self.windows)
    }
}

pub(super) fn reads_any<T>(expr: &Expr, calls: &[(T, FieldRef)]) -> bool {
    !calls.is_empty() && exprs::reads(expr, |name| calls.iter().any(|(_, field)| field.name() == name))
}

pub(super) fn find<'a>(columns: &'a [Visible], table: Option<&Ident>, name: &Ident) -> Result<Option<&'a Visible>> {
    let in_reach = |column: &Visible| table.map_or(!column.merged, |table| column.is_in(&table.value));
    let mut found = columns.iter().filter(|column| same_name(&column.name, &name.value) && in_reach(column));
    let first = found.next();
    let Some(second) = found.next() else { return Ok(first) };
    let error = SqlError::new(format!("the column name \"{}\" is ambiguous", name.value)).at(name.span);
    Err(match (first.and_then(|first| first.table.as_ref()), &second.table) {
        (Some(a), Some(b)) if a != b => error.with_hint(format!("write {a}.{name} or {b}.{name}")),
        _ => error.with_hint("give each table its own alias"),
    })
}

impl Binder<'_> {
    pub(super) fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the outermost frame is never removed")
    }

    /// Binds with `frame` as the innermost query, and hands it back.
    pub(super) fn within<T>(&mut self, frame: Frame, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Frame)> {
        self.frames.push(frame);
        let bound = bind(self);
        let frame = self.frames.pop().unwrap_or_default();
        Ok((bound?, frame))
    }

    /// Refuses the calls that need a node of their own, in a clause that comes before it.
    pub(super) fn plain(&mut self, expr: &Expr, clause: &str) -> Result<()> {
        let frame = self.frame();
        let (what, hint) = if frame.reads_aggregate(expr) {
            ("an aggregate function", "filter groups with HAVING, or aggregate in a subquery")
        } else if frame.reads_window(expr) {
            ("a window function", "filter its results with QUALIFY, or compute it in a subquery")
        } else if reads_any(expr, &frame.unnests) {
            ("unnest", "move it to the FROM clause")
        } else {
            return Ok(());
        };
        Err(SqlError::new(format!("{clause} cannot contain {what}")).with_hint(hint))
    }

    /// A column, perhaps with its schema and table before it and the fields of a struct after it.
    pub(super) fn name(&mut self, parts: &[Ident]) -> Result<Typed> {
        let mut found = None;
        'frames: for frame in self.frames.iter().rev() {
            for at in 1..parts.len().min(3) {
                if let Some(column) = frame.column(Some(&parts[at - 1]), &parts[at])? {
                    found = Some((column.value(), at));
                    break 'frames;
                }
            }
            let has_fields = |value: &Typed| parts.len() == 1 || value.data_type.is_nested();
            if let Some(value) = frame.lookup(&parts[0])?.filter(has_fields) {
                found = Some((value, 0));
                break;
            }
        }
        let Some((value, at)) = found else { return self.not_a_column(parts) };
        self.context.grow(exprs::size(&value.expr) - 1)?;
        parts[at + 1..].iter().try_fold(Typed { loose: false, ..value }, |value, field| {
            self.member(value, &field.value).map_err(|error| error.at(field.span))
        })
    }

    fn not_a_column(&mut self, parts: &[Ident]) -> Result<Typed> {
        let columns = || self.frames.iter().flat_map(|frame| &frame.columns);
        let (name, table) = (&parts[parts.len() - 1], parts.iter().nth_back(1));
        if let Some(table) = table.filter(|table| !columns().any(|column| column.is_in(&table.value))) {
            let error = SqlError::new(format!("there is no table \"{}\" in the FROM clause", table.value));
            return Err(error
                .suggest(&table.value, columns().filter_map(|column| column.table.clone()))
                .at(table.span));
        }
        if table.is_none()
            && name.quote_style.is_none()
            && let Some(now) = self.clock(&name.value.to_lowercase())?
        {
            return Ok(now);
        }
        let near = columns().filter(|column| table.is_none_or(|table| column.is_in(&table.value)));
        let aliases = self.frames.iter().flat_map(|frame| &frame.aliases).map(|(alias, _)| alias.as_str());
        let near: Vec<&str> = near.map(|column| column.name.as_str()).chain(aliases).collect();
        let mut error = SqlError::new(format!("there is no column \"{}\"", name.value)).at(name.span);
        if name.quote_style == Some('"') {
            error = error.with_hint("double quotes are for names; text goes in single quotes");
        } else if !near.is_empty() {
            let more = if near.len() > 12 { ", ..." } else { "" };
            error = error.with_hint(format!("the columns are {}{more}", near[..near.len().min(12)].join(", ")));
        }
        Err(error.suggest(&name.value, near))
    }
}
