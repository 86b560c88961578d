//! What planning asks of the session, and the table sources that planning makes itself.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_expr::{LogicalPlan, TableSource};

use crate::SqlError;

/// Options of a reader, writer or external table. Keys are lower-case.
pub type Options = BTreeMap<String, String>;

/// The tables, views and files that a statement can read. Errors reach the user as they are,
/// with the position of the name added.
pub trait Catalog {
    /// The table or view of this name, if there is one. Names match in any letter case.
    fn relation(&self, name: &TableName) -> Result<Option<Relation>, SqlError>;

    /// Opens files, globs or folders as one table. `format` is `csv`, `parquet`, `json` or `arrow`
    /// when a `read_*` function names it, and `None` for a quoted path. `paths` is never empty.
    fn open(&self, paths: &[String], format: Option<&str>, options: &Options)
    -> Result<Arc<dyn TableSource>, SqlError>;

    /// A stored table that a statement is to change. It has one more column after its own, a
    /// BIGINT that tells which file a row is in.
    fn target(&self, name: &TableName) -> Result<Arc<dyn TableSource>, SqlError>;

    /// The same for an INSERT, which uses only its columns.
    fn insert_target(&self, name: &TableName) -> Result<Arc<dyn TableSource>, SqlError>;

    /// A path as a view keeps it, so that it means the same from any working directory.
    fn absolute(&self, path: &str) -> Result<String, SqlError>;

    /// Every table and view, for hints.
    fn names(&self) -> Vec<String>;
}

pub enum Relation {
    Table(Arc<dyn TableSource>),
    /// The `sql` of a [`Statement::CreateView`](crate::Statement::CreateView).
    View(String),
}

/// The name of a table or view, in the letter case it was written in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    /// Lower-case. `None` for the default schema, also when it is spelled `main` or `public`.
    pub schema: Option<String>,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A few rows that travel inside the plan.
pub struct MemoryTable(pub RecordBatch);

impl TableSource for MemoryTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }
}

/// The rows of `generate_series` and `range`: `start + i * step` for each `i` below `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Series {
    pub start: i64,
    pub step: i64,
    pub count: u64,
}

impl TableSource for Series {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("value", DataType::Int64, false)]))
    }
}

/// The rows that the previous round of the `RecursiveQuery` called `name` produced.
#[derive(Clone, Debug)]
pub struct WorkTable {
    pub name: String,
    pub schema: SchemaRef,
}

impl TableSource for WorkTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}

/// Rows that a statement reads in several places. They are computed once for each `id`.
/// A scalar subquery is always a bare scan of one of these.
#[derive(Clone, Debug)]
pub struct Shared {
    pub id: u32,
    pub plan: LogicalPlan,
}

impl TableSource for Shared {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.plan.schema().inner())
    }
}
