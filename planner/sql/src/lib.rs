//! SQL text to a logical plan that is ready to be cut into stages.
//!
//! ```text
//! text ─► parse ─► bind: names, types, subqueries as joins ─► rewrite: filters, columns, sharing
//! ```

mod bind;
mod catalog;
mod error;
mod parse;
mod rewrite;
mod script;
mod statement;
mod tree;

use std::collections::BTreeMap;

use datafusion_common::ScalarValue;

pub use catalog::{Catalog, Options, Relation, Series, Shared, TableName, WorkTable};
pub use error::{Position, SqlError};
pub use mapfold_functions::type_name;
pub use script::{ScriptStatement, Splitter, is_complete, split};
pub use statement::{Query, RelationKind, Statement};

/// A syntax tree takes up to 200 times the room of its text, so this keeps one under 1 GiB.
pub const MAX_STATEMENT_BYTES: usize = 4 << 20;
/// Levels of expressions, queries and views inside one another. This many fit a thread's stack.
const MAX_DEPTH: usize = 1000;
/// Parts of a plan, once its views, aliases and subqueries are written out. More would take
/// seconds to plan.
const MAX_PLAN_SIZE: usize = 500_000;

/// What a session has set that changes the meaning of a statement.
#[derive(Clone, Debug)]
pub struct Settings {
    pub time_zone: String,
    /// The values of `:name`, and of `$1` or the first `?` under the key `1`. Text acts as a
    /// string literal does: it takes the type that its place calls for.
    pub variables: BTreeMap<String, ScalarValue>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { time_zone: "UTC".to_owned(), variables: BTreeMap::new() }
    }
}

/// Plans one statement. The deepest that is allowed needs a stack of 256 MiB.
pub fn plan(sql: &str, catalog: &dyn Catalog, settings: &Settings) -> Result<Statement, SqlError> {
    let context = tree::Context::new(&settings.time_zone);
    bind::Binder::new(&context, catalog, settings).statement(parse::statement(sql)?)
}

/// A plan's column name without the `#number` that makes it unique.
pub fn display_name(column: &str) -> &str {
    match column.rsplit_once('#') {
        Some((name, number)) if number.parse::<u32>().is_ok() => name,
        _ => column,
    }
}
