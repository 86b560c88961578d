//! Statements as they were written.

use sqlparser::ast::{DataType, Expr, Ident, ObjectName, Query, SetExpr, TableFactor, Values};
use sqlparser::tokenizer::{Location, Span};

use super::{Node, walk};
use crate::error::Result;
use crate::{Options, Statement, TableName};

pub struct Name {
    pub table: TableName,
    pub span: Span,
}

pub struct ColumnDefinition {
    pub name: Ident,
    /// PARTITIONED BY may name a column without one.
    pub data_type: Option<DataType>,
    pub not_null: bool,
}

pub enum Syntax {
    /// A statement with nothing in it to bind.
    Ready(Box<Statement>),
    Query(Box<Query>),
    Explain {
        analyze: bool,
        query: Box<Query>,
    },
    Describe(Box<Query>),
    Copy {
        query: Box<Query>,
        target: Box<Expr>,
        options: Options,
    },
    Set {
        name: String,
        value: Option<Box<Expr>>,
    },
    CreateExternalTable {
        name: TableName,
        columns: Vec<ColumnDefinition>,
        format: Option<String>,
        location: Box<Expr>,
        options: Options,
        if_not_exists: bool,
        or_replace: bool,
    },
    CreateView {
        name: TableName,
        columns: Vec<Ident>,
        query: Box<Query>,
        sql: Excerpt,
        temporary: bool,
        if_not_exists: bool,
        or_replace: bool,
    },
    CreateTable {
        name: TableName,
        columns: Vec<ColumnDefinition>,
        partitioned_by: Vec<ColumnDefinition>,
        query: Option<Box<Query>>,
        temporary: bool,
        if_not_exists: bool,
        or_replace: bool,
    },
    AddColumn {
        table: TableName,
        column: Box<ColumnDefinition>,
        if_not_exists: bool,
    },
    Insert {
        table: Name,
        overwrite: bool,
        partition: Vec<(Ident, Option<Expr>)>,
        columns: Vec<Ident>,
        by_name: bool,
        query: Box<Query>,
    },
    /// A DELETE has no assignments.
    Change {
        table: Name,
        alias: Option<Ident>,
        assignments: Vec<(Ident, Expr)>,
        condition: Option<Box<Expr>>,
    },
}

impl Syntax {
    /// Whether doing it once for many rows of parameters is the same as doing it for each in turn.
    pub fn takes_many_rows(&self) -> bool {
        let Self::Insert { overwrite: false, by_name: false, partition, query, .. } = self else { return false };
        let Some(rows) = bare_values(query).filter(|_| partition.is_empty()) else { return false };
        let mut has_subquery = false;
        walk(&mut rows.clone(), &mut |node| has_subquery |= matches!(node, Node::Query));
        !has_subquery
    }
}

/// A query that is VALUES and nothing more.
pub fn bare_values(query: &Query) -> Option<&Values> {
    let SetExpr::Values(rows) = query.body.as_ref() else { return None };
    let is_limited = query.limit_clause.is_some() || query.fetch.is_some();
    (query.with.is_none() && query.order_by.is_none() && !is_limited && query.locks.is_empty()).then_some(rows)
}

impl From<Statement> for Syntax {
    fn from(statement: Statement) -> Self {
        Self::Ready(Box::new(statement))
    }
}

/// `SELECT columns FROM table`, with the table's name still at its place in the statement.
pub(super) fn select(columns: &str, table: ObjectName) -> Result<Box<Query>> {
    let mut query = super::query(&format!("SELECT {columns} FROM t"))?;
    if let SetExpr::Select(select) = query.body.as_mut()
        && let TableFactor::Table { name, .. } = &mut select.from[0].relation
    {
        *name = table;
    }
    Ok(query)
}

/// A stretch of a statement's text.
pub struct Excerpt {
    pub text: String,
    pub start: Location,
}

impl Excerpt {
    /// The text with some of its tokens, in the order they are written, replaced.
    pub fn with(mut self, replacements: Vec<(Span, String)>) -> String {
        for (span, new) in replacements.into_iter().rev() {
            let [from, to] = [span.start, span.end].map(|at| {
                let column = if at.line == self.start.line { at.column + 1 - self.start.column } else { at.column };
                offset(&self.text, Location::new(at.line + 1 - self.start.line, column))
            });
            self.text.replace_range(from..to, &new);
        }
        self.text
    }
}

/// The byte at a line and column. The end of the text has no line.
pub(super) fn offset(text: &str, at: Location) -> usize {
    let Some(lines) = (at.line as usize).checked_sub(1) else { return text.len() };
    let line: usize = text.split_inclusive('\n').take(lines).map(str::len).sum();
    line + text[line..].chars().take(at.column as usize - 1).map(char::len_utf8).sum::<usize>()
}
