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

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;

pub use catalog::{Catalog, MemoryTable, Options, Relation, Series, Shared, TableName, WorkTable};
pub use error::{Position, SqlError};
pub use mapfold_functions::type_name;
pub use script::{ScriptStatement, Splitter, is_complete, split};
pub use statement::{Granted, Query, RelationKind, Statement};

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
    /// The values of `:name`. Text acts as a string literal does: it takes the type that its place
    /// calls for.
    pub variables: BTreeMap<String, ScalarValue>,
    /// A column for each `?` or `$1`. The statement must be able to take it [at once](takes_at_once).
    /// Without it, a variable named `1` is the first parameter. A statement that has none ignores it.
    pub parameters: Option<RecordBatch>,
    /// What `now()` is, in place of the clock, for a statement that is planned a second time.
    pub now: Option<std::time::SystemTime>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { time_zone: "UTC".to_owned(), variables: BTreeMap::new(), parameters: None, now: None }
    }
}

/// Plans one statement. The deepest that is allowed needs a stack of 256 MiB.
pub fn plan(sql: &str, catalog: &dyn Catalog, settings: &Settings) -> Result<Statement, SqlError> {
    bind(parse::statement(sql)?, catalog, settings, None)
}

/// What is known of a statement before its parameters have values.
pub struct Prepared {
    /// To look at, not to run. There is none if a value decides the plan, as a file's path does.
    pub statement: Option<Statement>,
    /// The type that each one's place calls for, or else text.
    pub parameters: Vec<DataType>,
}

pub fn prepare(sql: &str, catalog: &dyn Catalog, settings: &Settings) -> Result<Prepared, SqlError> {
    let ((syntax, count), unbound) = (parse::statement(sql)?, bind::Unbound::default());
    let statement = match bind((syntax, count), catalog, settings, Some(&unbound)) {
        Err(_) if unbound.may_be_the_cause() => None,
        planned => Some(planned?),
    };
    let mut types = unbound.types.take();
    let parameters = (0..count).map(|place| types.remove(&place).unwrap_or(DataType::Utf8View)).collect();
    Ok(Prepared { statement, parameters })
}

/// Checks that a statement takes a value for each column of `values`, and tells whether one plan
/// can serve all their rows. For any number but one, only a plain INSERT ... VALUES can.
pub fn takes_at_once(sql: &str, values: &RecordBatch) -> Result<bool, SqlError> {
    let (syntax, wanted) = parse::statement(sql)?;
    fits(&syntax, wanted, values)
}

fn fits(syntax: &parse::Syntax, wanted: usize, values: &RecordBatch) -> Result<bool, SqlError> {
    match values.num_columns() {
        given if given == wanted => Ok(values.num_rows() == 1 || syntax.takes_many_rows()),
        given => Err(SqlError::new(format!("the number of parameters is {wanted}, and the number of values {given}"))),
    }
}

fn bind(
    (syntax, wanted): (parse::Syntax, usize),
    catalog: &dyn Catalog,
    settings: &Settings,
    unbound: Option<&bind::Unbound>,
) -> Result<Statement, SqlError> {
    if let Some(values) = settings.parameters.as_ref().filter(|_| wanted > 0)
        && !fits(&syntax, wanted, values)?
    {
        return Err(SqlError::new(format!(
            "this statement takes one row of values, and {} are bound",
            values.num_rows()
        )));
    }
    bind::Binder::new(&tree::Context::new(settings), catalog, settings, unbound).statement(syntax)
}

/// A plan's column name without the `#number` that makes it unique.
pub fn display_name(column: &str) -> &str {
    match column.rsplit_once('#') {
        Some((name, number)) if number.parse::<u32>().is_ok() => name,
        _ => column,
    }
}
