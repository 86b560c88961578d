//! Statements with parameters: what can be told of one before it runs, and running it with values.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use mapfold_sql::{Prepared, Settings, Statement};

use crate::error::contain;
use crate::session::schema_of;
use crate::{Error, Once, Outcome, Result, Session, tables};

pub(crate) struct Description {
    /// Those of its result, if it has one. EXPLAIN's text counts as one column, `plan`.
    pub columns: Option<SchemaRef>,
    pub parameters: Vec<DataType>,
}

impl Session {
    /// Plans a statement without running it. One row of values makes its columns' types exact.
    pub(crate) fn prepare(&self, sql: &str, values: Option<&RecordBatch>) -> Result<Description> {
        let parameters = values.filter(|values| values.num_rows() == 1).cloned();
        let (scope, settings) = (self.tables.scope(&self.settings), Settings { parameters, ..self.settings.clone() });
        let Prepared { statement, parameters } =
            contain(|| Ok(mapfold_sql::prepare(sql, &scope, &settings)?), Error::new)?;
        let columns = match statement {
            Some(Statement::Query(query)) => Some(schema_of(&query)),
            Some(Statement::Explain { .. }) => {
                Some(Arc::new(Schema::new(vec![Field::new("plan", DataType::Utf8View, true)])))
            }
            Some(question @ (Statement::ShowTables | Statement::ShowGrants | Statement::Describe { .. })) => {
                match scope.execute(question, &mut |_, _| Ok::<_, Error>(Vec::new()))? {
                    tables::Outcome::Rows(batch) => Some(batch.schema()),
                    _ => None,
                }
            }
            _ => None,
        };
        Ok(Description { columns, parameters })
    }

    /// A plain INSERT takes all the rows of `values` in one commit. Any other change is made for
    /// each row in turn, as a statement of its own.
    pub(crate) fn execute_with(
        &mut self,
        sql: &str,
        values: Option<RecordBatch>,
        once: Option<Once>,
    ) -> Result<Outcome> {
        let many = match values {
            Some(many) if !mapfold_sql::takes_at_once(sql, &many)? => many,
            values => return self.execute_bound(sql, values, once),
        };
        if self.prepare(sql, None)?.columns.is_some() {
            return Err(Error::new(format!("a query takes one row of values, and {} are bound", many.num_rows())));
        }
        let mut changed = 0;
        for row in 0..many.num_rows() {
            let once = once.clone().map(|once| Once { id: once.id.wrapping_add(row as u128), ..once });
            match self.execute_bound(sql, Some(many.slice(row, 1)), once) {
                Ok(Outcome::Changed(rows)) => changed += rows,
                Ok(_) => {}
                Err(error) if row == 0 => return Err(error),
                Err(error) => {
                    let message =
                        format!("{}, in row {} of the values; those before it are committed", error.message, row + 1);
                    return Err(Error { message, ..error });
                }
            }
        }
        Ok(Outcome::Changed(changed))
    }

    /// For a statement with one parameter.
    pub(crate) fn execute_with_text(&mut self, sql: &str, text: &str) -> Result<Outcome> {
        let value: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
        self.execute_bound(sql, RecordBatch::try_from_iter([("$1", value)]).ok(), None)
    }

    fn execute_bound(&mut self, sql: &str, values: Option<RecordBatch>, once: Option<Once>) -> Result<Outcome> {
        self.settings.parameters = values;
        let outcome = match once {
            Some(once) => self.execute_once(sql, once),
            None => self.execute(sql),
        };
        self.settings.parameters = None;
        outcome
    }
}
