//! One user's statements, one after another, with their settings and temporary tables.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion_common::ScalarValue;
use mapfold_sql::{Catalog, Query, Settings, Statement};
use mapfold_stages::{Destination, compile, explain};

use crate::error::contain;
use crate::job::RunningJob;
use crate::tables::{self, Scope, Tables};
use crate::{Engine, Error, Result, Watch};

pub struct Session {
    engine: Engine,
    tables: Tables,
    settings: Settings,
    watch: Watch,
}

pub enum Outcome {
    Rows(Rows),
    /// The words of EXPLAIN.
    Text(String),
    Done,
}

/// A query's result, as its tasks finish. Dropping it cancels what is left.
pub struct Rows {
    schema: SchemaRef,
    first: Option<RecordBatch>,
    /// The job, and the tables that it reads, until the last batch or an error.
    job: Option<Box<(RunningJob, Scope)>>,
}

impl Session {
    pub(crate) fn new(engine: Engine) -> Self {
        Self {
            tables: Tables::new(engine.storage.clone()),
            engine,
            settings: Settings::default(),
            watch: Watch::default(),
        }
    }

    /// Gives `:name` a value, which acts as a string literal would.
    pub fn set_variable(&mut self, name: &str, text: &str) {
        self.settings.variables.insert(name.into(), ScalarValue::Utf8View(Some(text.into())));
    }

    pub fn watch(&self) -> Watch {
        self.watch.clone()
    }

    /// The names of all tables and views.
    pub fn relations(&self) -> Vec<String> {
        self.tables.scope(&self.settings).names()
    }

    /// Runs one statement; a query, until its first rows. The thread needs a stack of
    /// [`STACK_BYTES`](crate::STACK_BYTES), also to read and to drop the rows.
    pub fn execute(&mut self, sql: &str) -> Result<Outcome> {
        self.watch.begin_statement();
        contain(|| self.plan_and_run(sql), Error::new)
    }

    fn plan_and_run(&mut self, sql: &str) -> Result<Outcome> {
        let scope = self.tables.scope(&self.settings);
        Ok(match mapfold_sql::plan(sql, &scope, &self.settings)? {
            Statement::Query(query) => Outcome::Rows(self.query(query, scope)?),
            Statement::Explain { analyze, query } => {
                let query = scope.resolve(query)?;
                Outcome::Text(match analyze {
                    true => self.start(&query, Destination::Client)?.analyze()?,
                    false => explain(&compile(&query.plan, Destination::Client, &self.engine.sizing)?, &HashMap::new()),
                })
            }
            Statement::Copy { query, target, options } => {
                let mut writer = self.engine.storage.files().create(&target, &options, schema_of(&query))?;
                for batch in self.query(query, scope)? {
                    writer.write(&batch?)?;
                }
                writer.finish()?;
                Outcome::Done
            }
            Statement::Set { name, value } if name == "timezone" => {
                self.settings.time_zone = value.unwrap_or_else(|| Settings::default().time_zone);
                Outcome::Done
            }
            Statement::Set { name, .. } => {
                return Err(Error {
                    hint: Some("the one setting is timezone".into()),
                    ..Error::new(format!("there is no setting named {name}"))
                });
            }
            other => match scope.execute(other, &mut |query, table| self.collect(&query, table))? {
                tables::Outcome::Done | tables::Outcome::Changed(_) => Outcome::Done,
                tables::Outcome::Rows(batch) => {
                    Outcome::Rows(Rows { schema: batch.schema(), first: Some(batch), job: None })
                }
            },
        })
    }

    fn start(&self, query: &Query, destination: Destination) -> Result<RunningJob> {
        let job = compile(&query.plan, destination, &self.engine.sizing)?;
        RunningJob::start(&self.engine, job, &self.settings.time_zone, &self.watch)
    }

    fn query(&self, query: Query, scope: Scope) -> Result<Rows> {
        let query = scope.resolve(query)?;
        let job = self.start(&query, Destination::Client)?;
        let mut rows = Rows { schema: schema_of(&query), first: None, job: Some(Box::new((job, scope))) };
        rows.first = rows.next().transpose()?;
        Ok(rows)
    }

    /// A query's rows or, with a table to write them to, its tasks' receipts.
    fn collect(&self, query: &Query, table: Option<(String, Vec<u8>)>) -> Result<Vec<RecordBatch>> {
        let (destination, schema) = match table {
            None => (Destination::Client, schema_of(query)),
            Some((name, order)) => {
                let receipt = Field::new("receipt", arrow::datatypes::DataType::BinaryView, false);
                (Destination::Table { name, order }, Arc::new(Schema::new(vec![receipt])))
            }
        };
        let (mut job, mut batches) = (self.start(query, destination)?, Vec::new());
        while let Some(batch) = job.next_batch()? {
            batches.push(batch.with_schema(&schema)?);
        }
        Ok(batches)
    }
}

fn schema_of(query: &Query) -> SchemaRef {
    let columns = query.names.iter().zip(query.plan.schema().fields());
    Arc::new(Schema::new(
        columns.map(|(name, field)| Field::new(name, field.data_type().clone(), true)).collect::<Vec<_>>(),
    ))
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(first) = self.first.take() {
            return Some(Ok(first));
        }
        let next = self.job.as_mut()?.0.next_batch().transpose().map(|batch| Ok(batch?.with_schema(&self.schema)?));
        if !matches!(next, Some(Ok(_))) {
            self.job = None;
        }
        next
    }
}
