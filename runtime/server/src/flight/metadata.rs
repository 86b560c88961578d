//! What drivers ask about the server and its tables.

use std::sync::LazyLock;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Schema;
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::{Command, CommandGetTables, SqlInfo, SqlSupportedTransaction};
use mapfold_client::frames::plain_schema;
use mapfold_client::{Error, Result};

use crate::{Outcome, Session, quoted};

pub(super) const CATALOG: &str = "mapfold";
pub(super) const SCHEMA: &str = "main";

static INFO: LazyLock<SqlInfoData> = LazyLock::new(|| {
    let words = |words: &[&str]| words.iter().map(ToString::to_string).collect::<Vec<_>>();
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "mapfold");
    info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    info.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    info.append(SqlInfo::FlightSqlServerReadOnly, false);
    info.append(SqlInfo::FlightSqlServerSql, true);
    info.append(SqlInfo::FlightSqlServerSubstrait, false);
    info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    info.append(SqlInfo::FlightSqlServerBulkIngestion, true);
    info.append(SqlInfo::SqlTransactionsSupported, false);
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    info.append(SqlInfo::SqlSearchStringEscape, "\\");
    // Those beyond standard SQL's.
    info.append(SqlInfo::SqlKeywords, words(&["COPY", "EXPLAIN", "ILIKE", "LIMIT", "OFFSET", "OVERWRITE", "QUALIFY"]));
    info.build().expect("the values have Flight SQL's types")
});

pub(super) fn is_question(command: &Command) -> bool {
    use Command::*;
    matches!(
        command,
        CommandGetSqlInfo(_)
            | CommandGetCatalogs(_)
            | CommandGetDbSchemas(_)
            | CommandGetTableTypes(_)
            | CommandGetTables(_)
    )
}

/// Answers a command that [`is_question`]. Without a session, the answer has no tables.
pub(super) fn answer(command: Command, session: Option<&mut Session>) -> Result<RecordBatch> {
    let built = match command {
        Command::CommandGetSqlInfo(question) => question.into_builder(&INFO).build(),
        Command::CommandGetCatalogs(question) => {
            let mut answer = question.into_builder();
            answer.append(CATALOG);
            answer.build()
        }
        Command::CommandGetDbSchemas(question) => {
            let mut answer = question.into_builder();
            answer.append(CATALOG, SCHEMA);
            answer.build()
        }
        Command::CommandGetTableTypes(question) => {
            let mut answer = question.into_builder();
            ["TABLE", "VIEW"].into_iter().for_each(|kind| answer.append(kind));
            answer.build()
        }
        Command::CommandGetTables(question) => return tables(question, session),
        other => unreachable!("{} is not a question", other.type_url()),
    };
    built.map_err(unanswerable)
}

fn unanswerable(error: FlightError) -> Error {
    Error::new(error.to_string())
}

fn tables(question: CommandGetTables, session: Option<&mut Session>) -> Result<RecordBatch> {
    const LIST: &str = "SELECT table_name, if(table_type = 'VIEW', 'VIEW', 'TABLE') FROM information_schema.tables";
    let mut answer = question.into_builder();
    if let Some(session) = session
        && let Outcome::Rows(rows) = session.execute(LIST)?
    {
        for batch in rows.collect::<crate::Result<Vec<_>>>()? {
            let (names, kinds) = (batch.column(0).as_string_view(), batch.column(1).as_string_view());
            for row in 0..names.len() {
                // A view or an external table whose sources have gone has no columns.
                let describe = || session.describe(&format!("SELECT * FROM {}", quoted(names.value(row)))).ok()?;
                let schema = answer
                    .include_schema()
                    .then(describe)
                    .flatten()
                    .map_or_else(Schema::empty, |schema| plain_schema(&schema));
                answer.append(CATALOG, SCHEMA, names.value(row), kinds.value(row), &schema).map_err(unanswerable)?;
            }
        }
    }
    answer.build().map_err(unanswerable)
}
