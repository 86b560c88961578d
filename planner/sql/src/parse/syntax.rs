//! Statements as they were written.

use sqlparser::ast::{DataType, Expr, Ident, ObjectName, Query, SetExpr, TableFactor};
use sqlparser::tokenizer::Span;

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
    Ready(Statement),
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
        sql: String,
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
        column: ColumnDefinition,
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
