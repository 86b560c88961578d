//! The statements that a session runs.

use arrow::datatypes::Field;
use datafusion_common::ScalarValue;
use datafusion_expr::LogicalPlan;

use crate::{Options, TableName};

/// A query ready for the stage compiler.
#[derive(Clone, Debug)]
pub struct Query {
    /// Typed and optimised. Its columns have unique internal names.
    pub plan: LogicalPlan,
    /// What the user calls each column. Names may repeat.
    pub names: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Query),
    Explain {
        analyze: bool,
        query: Query,
    },
    /// `options` holds `format` when the statement names one.
    Copy {
        query: Query,
        target: String,
        options: Options,
    },
    CreateExternalTable {
        name: TableName,
        /// Lower-case; `None` leaves it to the files.
        format: Option<String>,
        location: String,
        /// Empty leaves them to the files.
        columns: Vec<Field>,
        options: Options,
        if_not_exists: bool,
        or_replace: bool,
    },
    /// `sql` is a query that has been checked, with any column list folded into it.
    CreateView {
        name: TableName,
        sql: String,
        temporary: bool,
        if_not_exists: bool,
        or_replace: bool,
    },
    /// `columns` are those of `query`, if there is one. `partitioned_by` are places among them.
    CreateTable {
        name: TableName,
        columns: Vec<Field>,
        query: Option<Query>,
        partitioned_by: Vec<usize>,
        temporary: bool,
        if_not_exists: bool,
        or_replace: bool,
    },
    /// `query` gives every column of the table, in its order and type. `partition` holds the
    /// columns of the PARTITION clause, each with its constant if it has one.
    Insert {
        table: TableName,
        query: Query,
        overwrite: bool,
        partition: Vec<(usize, Option<ScalarValue>)>,
    },
    /// A DELETE, TRUNCATE or UPDATE. Both queries scan the table's [`target`](crate::Catalog::target).
    Change {
        table: TableName,
        /// Each file that has rows to change, and how many.
        touched: Query,
        /// The rows as they are to be.
        rewritten: Query,
        /// The columns that an UPDATE sets. A DELETE has none.
        assigned: Vec<usize>,
    },
    AddColumn {
        table: TableName,
        column: Field,
        if_not_exists: bool,
    },
    Rename {
        kind: RelationKind,
        from: TableName,
        to: TableName,
    },
    /// A GRANT or REVOKE. Who may write may read, and who may not read may not write.
    Grant {
        on: Granted,
        user: String,
        is_write: bool,
        is_revoked: bool,
    },
    ShowGrants,
    ShowTables,
    Describe {
        columns: Vec<Field>,
    },
    Drop {
        kind: RelationKind,
        names: Vec<TableName>,
        if_exists: bool,
    },
    /// `name` is lower-case. `value` is `None` for `RESET name` and `SET name = DEFAULT`.
    /// The value of `timezone` has been checked.
    Set {
        name: String,
        value: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    Table,
    View,
}

#[derive(Clone, Debug)]
pub enum Granted {
    /// Or a view.
    Table(TableName),
    Path(String),
}
