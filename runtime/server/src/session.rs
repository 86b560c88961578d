//! One user's statements, one after another, with their settings and temporary tables.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::ScalarValue;
use mapfold_job::{Pipeline, Source, Step};
use mapfold_sql::{Catalog, Query, Settings, Statement};
use mapfold_stages::{Destination, compile, explain};
use mapfold_storage::names::User;
use mapfold_tracker::JobId;

use crate::coordinator::Ending;
use crate::error::contain;
use crate::job::RunningJob;
use crate::settings::{JobSettings, priority};
use crate::tables::{self, Scope, Tables};
use crate::{Engine, Error, Result, Watch, watch};

pub struct Session {
    engine: Engine,
    user: User,
    tables: Tables,
    settings: Settings,
    jobs: JobSettings,
    watch: Watch,
    /// Whether the running statement has named a system table.
    reads_system: Arc<AtomicBool>,
}

pub enum Outcome {
    Rows(Rows),
    /// The words of EXPLAIN.
    Text(String),
    /// So many rows were inserted, updated, deleted or copied.
    Changed(u64),
    Done,
}

/// A query's result, as its tasks finish. Dropping it cancels what is left.
pub struct Rows {
    schema: SchemaRef,
    first: Option<RecordBatch>,
    /// The job, and the tables that it reads, until the last batch or an error.
    job: Option<Box<(RunningJob, Scope, Arc<watch::Statement>)>>,
}

impl Session {
    pub(crate) fn new(engine: Engine, user: User) -> Self {
        let (coordinator, viewer) = (engine.coordinator().clone(), user.clone());
        let tables = Tables::new(engine.storage().acting_for(user.clone()));
        let reads_system = Arc::<AtomicBool>::default();
        let has_read = reads_system.clone();
        let tables = tables.with_system(Arc::new(move |name| {
            has_read.store(true, Ordering::Relaxed);
            coordinator.system_table(name, &viewer)
        }));
        Self {
            engine,
            tables,
            settings: Settings::default(),
            jobs: JobSettings::new(&user.name),
            user,
            watch: Watch::default(),
            reads_system,
        }
    }

    /// Gives `:name` a value, which acts as a string literal would.
    pub fn set_variable(&mut self, name: &str, text: &str) {
        self.settings.variables.insert(name.into(), ScalarValue::Utf8View(Some(text.into())));
    }

    pub(crate) fn tables(&self) -> &Tables {
        &self.tables
    }

    pub fn watch(&self) -> Watch {
        self.watch.clone()
    }

    /// What the latest statement has to tell besides its result, once that has been read.
    pub fn take_notices(&self) -> Vec<String> {
        self.watch.take_notices()
    }

    /// The names of all tables and views.
    pub fn relations(&self) -> Vec<String> {
        self.tables.scope(&self.settings).names()
    }

    pub fn kill_job(&self, id: u64) -> Result<()> {
        self.engine.coordinator().kill(JobId(id), &self.user)
    }

    pub fn set_job_priority(&self, id: u64, level: &str) -> Result<()> {
        self.engine.coordinator().set_priority(JobId(id), priority(level)?, &self.user)
    }

    /// The columns that a statement would give, if any, without running it. EXPLAIN's text counts
    /// as one column, `plan`.
    pub fn describe(&self, sql: &str) -> Result<Option<SchemaRef>> {
        let scope = self.tables.scope(&self.settings);
        Ok(match contain(|| Ok(mapfold_sql::plan(sql, &scope, &self.settings)?), Error::new)? {
            Statement::Query(query) => Some(schema_of(&query)),
            Statement::Explain { .. } => {
                Some(Arc::new(Schema::new(vec![Field::new("plan", DataType::Utf8View, true)])))
            }
            question @ (Statement::ShowTables | Statement::Describe { .. }) => {
                match scope.execute(question, &mut |_, _| Ok::<_, Error>(Vec::new()))? {
                    tables::Outcome::Rows(batch) => Some(batch.schema()),
                    _ => None,
                }
            }
            _ => None,
        })
    }

    /// Runs one statement; a query, until its first rows. The thread needs a stack of
    /// [`STACK_BYTES`](crate::STACK_BYTES), also to read and to drop the rows.
    pub fn execute(&mut self, sql: &str) -> Result<Outcome> {
        let statement = self.watch.begin(sql);
        self.reads_system.store(false, Ordering::Relaxed);
        let outcome = contain(|| self.plan_and_run(&statement), Error::new);
        if !matches!(outcome, Ok(Outcome::Rows(_))) {
            statement.end(outcome.as_ref().err());
        }
        outcome
    }

    fn plan_and_run(&mut self, statement: &Arc<watch::Statement>) -> Result<Outcome> {
        let scope = self.tables.scope(&self.settings);
        Ok(match mapfold_sql::plan(&statement.sql, &scope, &self.settings)? {
            Statement::Query(query) => {
                let query = scope.resolve(query)?;
                let job = Box::new((self.start(&query, Destination::Client, statement)?, scope, statement.clone()));
                let mut rows = Rows { schema: schema_of(&query), first: None, job: Some(job) };
                rows.first = rows.next().transpose()?;
                Outcome::Rows(rows)
            }
            Statement::Explain { analyze, query } => {
                let query = scope.resolve(query)?;
                Outcome::Text(match analyze {
                    true => self.start(&query, Destination::Client, statement)?.analyze()?,
                    false => {
                        explain(&compile(&query.plan, Destination::Client, &self.engine.sizing())?, &HashMap::new())
                    }
                })
            }
            Statement::Copy { query, target, options } => {
                let (schema, mut rows) = (schema_of(&query), 0);
                let mut writer = self.tables.files().create(&target, &options, schema.clone())?;
                let mut job = self.start(&scope.resolve(query)?, Destination::Client, statement)?;
                while let Some(batch) = job.next_batch()? {
                    writer.write(&batch.with_schema(&schema)?)?;
                    rows += batch.rows as u64;
                }
                writer.finish()?;
                Outcome::Changed(rows)
            }
            Statement::Set { name, value } => {
                self.jobs.set(&name, value.as_deref())?;
                self.settings.time_zone.clone_from(&self.jobs.task.time_zone);
                Outcome::Done
            }
            other => match scope.execute(other, &mut |query, table| self.collect(&query, table, statement))? {
                tables::Outcome::Done => Outcome::Done,
                tables::Outcome::Changed(rows) => Outcome::Changed(rows),
                tables::Outcome::Rows(batch) => {
                    Outcome::Rows(Rows { schema: batch.schema(), first: Some(batch), job: None })
                }
            },
        })
    }

    fn start(&self, query: &Query, destination: Destination, statement: &Arc<watch::Statement>) -> Result<RunningJob> {
        let sizing = self.engine.sizing();
        let mut job = compile(&query.plan, destination, &sizing)?;
        self.engine.locate(&mut job);
        let uses_files = |pipeline: &Pipeline| {
            matches!(pipeline.source, Source::Scan(_)) || matches!(pipeline.steps.last(), Some(Step::Write { .. }))
        };
        if self.reads_system.load(Ordering::Relaxed)
            && !job.stages.iter().flat_map(|stage| &stage.pipelines).any(uses_files)
        {
            let aside = self.engine.aside()?;
            return RunningJob::start(&aside, job, aside.sizing(), &self.jobs, statement);
        }
        let running = RunningJob::start(&self.engine, job, sizing, &self.jobs, statement)?;
        statement.list_as(running.id());
        Ok(running)
    }

    /// A query's rows or, with a table to write them to, its tasks' receipts.
    fn collect(
        &self,
        query: &Query,
        table: Option<(String, Vec<u8>)>,
        statement: &Arc<watch::Statement>,
    ) -> Result<Vec<RecordBatch>> {
        let (destination, schema) = match table {
            None => (Destination::Client, schema_of(query)),
            Some((name, order)) => {
                let receipt = Field::new("receipt", DataType::BinaryView, false);
                (Destination::Table { name, order }, Arc::new(Schema::new(vec![receipt])))
            }
        };
        let (mut job, mut batches) = (self.start(query, destination, statement)?, Vec::new());
        // Until then a task may be run again, and its earlier receipt be void.
        job.run_to_end()?;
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
        let (job, _, statement) = &mut **self.job.as_mut()?;
        let next = job.next_batch().transpose().map(|batch| Ok(batch?.with_schema(&self.schema)?));
        if !matches!(next, Some(Ok(_))) {
            statement.end(next.as_ref().and_then(|result| result.as_ref().err()));
            self.job = None;
        }
        next
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.job.iter().for_each(|job| job.2.record(&Ending::Killed));
    }
}
