//! What drivers ask about the server and its tables.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use arrow_flight::error::FlightError;
use arrow_flight::sql::{Command, CommandGetTables};
use mapfold_client::{Error, Result};

use super::{dialect, schemas};
use crate::{Outcome, Session};

pub(super) const CATALOG: &str = "mapfold";
pub(super) const SCHEMA: &str = "main";

/// Nothing if the command is no such question. Without a session, the answer has no tables.
pub(super) fn answer(command: &Command, session: Option<&mut Session>) -> Result<Option<RecordBatch>> {
    let built = match command {
        Command::CommandGetSqlInfo(question) => question.clone().into_builder(&dialect::FEATURES).build(),
        Command::CommandGetXdbcTypeInfo(question) => question.into_builder(&dialect::TYPES).build(),
        Command::CommandGetCatalogs(question) => {
            let mut answer = question.into_builder();
            answer.append(CATALOG);
            answer.build()
        }
        Command::CommandGetDbSchemas(question) => {
            let mut answer = question.clone().into_builder();
            answer.append(CATALOG, SCHEMA);
            answer.build()
        }
        Command::CommandGetTableTypes(question) => {
            let mut answer = question.into_builder();
            ["TABLE", "VIEW"].into_iter().for_each(|kind| answer.append(kind));
            answer.build()
        }
        Command::CommandGetTables(question) => return tables(question, session).map(Some),
        Command::CommandGetPrimaryKeys(_) => Ok(no_keys(&[""], &["key_name"], &[])),
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => {
            Ok(no_keys(&["pk_", "fk_"], &["fk_key_name", "pk_key_name"], &["update_rule", "delete_rule"]))
        }
        _ => return Ok(None),
    };
    built.map(Some).map_err(unanswerable)
}

fn unanswerable(error: FlightError) -> Error {
    Error::new(error.to_string())
}

/// No table has a key, so only the columns of these answers matter.
fn no_keys(sides: &[&str], names: &[&str], rules: &[&str]) -> RecordBatch {
    let place = [("catalog_name", true), ("db_schema_name", true), ("table_name", false), ("column_name", false)];
    let side = |side| place.map(|(name, is_nullable)| Field::new(format!("{side}{name}"), DataType::Utf8, is_nullable));
    let fields = (sides.iter().flat_map(side))
        .chain([Field::new("key_sequence", DataType::Int32, false)])
        .chain(names.iter().map(|name| Field::new(*name, DataType::Utf8, true)))
        .chain(rules.iter().map(|name| Field::new(*name, DataType::UInt8, false)));
    RecordBatch::new_empty(Arc::new(Schema::new(fields.collect::<Fields>())))
}

fn tables(question: &CommandGetTables, session: Option<&mut Session>) -> Result<RecordBatch> {
    const LIST: &str = "SELECT table_name, if(table_type = 'VIEW', 'VIEW', 'TABLE') FROM information_schema.tables \
                        WHERE table_name LIKE ? ESCAPE '\\'";
    let mut answer = question.clone().into_builder();
    let pattern = question.table_name_filter_pattern.as_deref().unwrap_or("%");
    if let Some(session) = session
        && let Outcome::Rows(rows) = session.execute_with_text(LIST, pattern)?
    {
        let scope = session.tables.scope(&session.settings);
        for batch in rows.collect::<crate::Result<Vec<_>>>()? {
            let [names, kinds] = [0, 1].map(|place| batch.column(place).as_string_view().iter().flatten());
            for (name, kind) in names.zip(kinds) {
                let columns = match answer.include_schema() {
                    true => schemas::of_table(&scope.columns_of(name).map_err(crate::Error::from)?),
                    false => Schema::empty(),
                };
                answer.append(CATALOG, SCHEMA, name, kind, &columns).map_err(unanswerable)?;
            }
        }
    }
    answer.build().map_err(unanswerable)
}
