//! One user's statements, one after another, with their settings and temporary tables.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::ScalarValue;
use mapfold_job::{Job, Pipeline, Source, Step};
use mapfold_sql::{Catalog, Query, Settings, Statement};
use mapfold_stages::{Destination, Sizing, compile, explain};
use mapfold_storage::names::User;
use mapfold_tracker::JobId;

use crate::error::contain;
use crate::job::RunningJob;
use crate::journal::{Beginning, Detached};
use crate::settings::{JobSettings, priority};
use crate::tables::{self, Tables};
use crate::{Cursor, Engine, Error, Once, Result, Rows, SessionState, Watch, watch};

pub struct Session {
    pub(crate) engine: Engine,
    pub(crate) user: User,
    pub(crate) tables: Tables,
    pub(crate) settings: Settings,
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

impl Session {
    pub(crate) fn new(engine: Engine, user: User) -> Self {
        let (coordinator, storage, viewer) = (engine.coordinator().clone(), engine.storage().clone(), user.clone());
        let tables = Tables::new(engine.storage().acting_for(user.clone()).reaching(engine.permits()));
        let reads_system = Arc::<AtomicBool>::default();
        let has_read = reads_system.clone();
        let tables = tables.with_system(Arc::new(move |name| {
            has_read.store(true, Ordering::Relaxed);
            coordinator.system_table(name, &viewer, &storage)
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

    pub(crate) fn options(&self) -> Vec<(&'static str, Option<String>)> {
        self.jobs.all()
    }

    fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        self.jobs.set(name, value)?;
        self.settings.time_zone.clone_from(&self.jobs.task.time_zone);
        Ok(())
    }

    pub fn state(&self) -> SessionState {
        let text = |(name, value): (&String, &ScalarValue)| Some((name.clone(), value.try_as_str()??.to_owned()));
        SessionState {
            settings: self.options().into_iter().map(|(name, value)| (name.into(), value)).collect(),
            variables: self.settings.variables.iter().filter_map(text).collect(),
            temporary_tables: self.tables.temporary_names(),
        }
    }

    /// Carries on from a session that another master had.
    pub fn restore(&mut self, state: SessionState) -> Result<()> {
        state.settings.iter().try_for_each(|(name, value)| self.set(name, value.as_deref()))?;
        state.variables.iter().for_each(|(name, text)| self.set_variable(name, text));
        self.tables.mourn(state.temporary_tables);
        Ok(())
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
        self.engine.coordinator().kill(JobId(id), &self.user)?;
        self.engine.journal().await_end(JobId(id))
    }

    pub fn set_job_priority(&self, id: u64, level: &str) -> Result<()> {
        self.engine.coordinator().set_priority(JobId(id), priority(level)?, &self.user)
    }

    /// Runs one statement; a query, until its first rows. The thread needs a stack of
    /// [`STACK_BYTES`](crate::STACK_BYTES), also to read and to drop the rows.
    pub fn execute(&mut self, sql: &str) -> Result<Outcome> {
        self.run(sql, None)
    }

    /// The same for a statement that its client may send again, here or to the next leader.
    pub fn execute_once(&mut self, sql: &str, once: Once) -> Result<Outcome> {
        self.run(sql, Some(&once))
    }

    fn run(&mut self, sql: &str, once: Option<&Once>) -> Result<Outcome> {
        let statement = self.watch.begin(sql);
        self.reads_system.store(false, Ordering::Relaxed);
        let outcome = contain(|| self.begin(&statement, once), Error::new).map_err(|error| statement.explain(error));
        self.settings.now = None;
        match &outcome {
            Ok(Outcome::Rows(rows)) if rows.is_running() => statement.deliver(),
            outcome => statement.end(outcome.as_ref().err()),
        }
        outcome
    }

    fn begin(&mut self, statement: &Arc<watch::Statement>, once: Option<&Once>) -> Result<Outcome> {
        let Some(once) = once else { return self.plan_and_run(statement, None) };
        let record = match self.engine.journal().begin(&self.user, once, statement)? {
            Beginning::Concluded(rows) => return Ok(rows.map_or(Outcome::Done, Outcome::Changed)),
            Beginning::Run(record) => statement.record.get_or_init(|| record),
        };
        if once.is_detached {
            let (user, sql, session) = (self.user.name.clone(), statement.sql.clone(), self.state());
            record.detach(Detached { id: once.id, user, sql, session });
        }
        self.settings.now = Some(record.now());
        self.plan_and_run(statement, once.retry.as_ref().and_then(|retry| retry.cursor))
    }

    /// A result's rows are those after `from`.
    fn plan_and_run(&mut self, statement: &Arc<watch::Statement>, from: Option<Cursor>) -> Result<Outcome> {
        let scope = self.tables.scope(&self.settings).keeping(statement.record().cloned());
        if crate::streaming::is_job(&statement.sql) {
            return self.run_job(&scope, statement).map(|()| Outcome::Done);
        }
        let for_client = |query: &Query, from| self.start(statement, from, compiler(query, Destination::Client));
        let whole =
            |schema, batch| Outcome::Rows(Rows::whole(schema, Some(batch).filter(|_| from != Some(Cursor::End))));
        Ok(match mapfold_sql::plan(&statement.sql, &scope, &self.settings)? {
            Statement::Query(query) if from == Some(Cursor::End) => Outcome::Rows(Rows::whole(schema_of(&query), None)),
            Statement::Query(query) => {
                let query = scope.resolve(query)?;
                Outcome::Rows(Rows::of(schema_of(&query), for_client(&query, from)?, scope, statement)?)
            }
            Statement::Explain { analyze, query } => {
                let query = scope.resolve(query)?;
                Outcome::Text(match analyze {
                    true => for_client(&query, None)?.analyze()?,
                    false => {
                        explain(&compile(&query.plan, Destination::Client, &self.engine.sizing())?, &HashMap::new())
                    }
                })
            }
            Statement::Copy { query, target, options } => {
                let schema = schema_of(&query);
                Outcome::Changed(scope.copy(&target, &options, schema.clone(), |writer| {
                    let (mut job, mut rows) = (for_client(&scope.resolve(query)?, None)?, 0);
                    while let Some(batch) = job.next_batch()? {
                        writer.write(&batch.with_schema(&schema)?)?;
                        rows += batch.rows as u64;
                    }
                    Ok(rows)
                })?)
            }
            Statement::Set { name, value } => {
                self.set(&name, value.as_deref())?;
                Outcome::Done
            }
            other => match scope.execute(other, &mut |query, table| self.collect(&query, table, statement))? {
                tables::Outcome::Done => Outcome::Done,
                tables::Outcome::Changed(rows) => Outcome::Changed(rows),
                tables::Outcome::Rows(batch) => whole(batch.schema(), batch),
            },
        })
    }

    fn start(
        &self,
        statement: &Arc<watch::Statement>,
        from: Option<Cursor>,
        compile: impl Fn(&Sizing) -> Result<Job>,
    ) -> Result<RunningJob> {
        let owner = (&self.user, &self.jobs);
        if self.reads_system.load(Ordering::Relaxed) {
            let aside = self.engine.aside()?;
            let uses_files = |pipeline: &Pipeline| {
                matches!(pipeline.source, Source::Scan(_)) || matches!(pipeline.steps.last(), Some(Step::Write { .. }))
            };
            let job = compile(&aside.sizing())?;
            if !job.stages.iter().flat_map(|stage| &stage.pipelines).any(uses_files) {
                return RunningJob::start(&aside, owner, statement, from, |_| Ok(job));
            }
        }
        let running = RunningJob::start(&self.engine, owner, statement, from, compile)?;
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
        match table {
            None => self.start(statement, None, compiler(query, Destination::Client))?.collect(&schema_of(query)),
            Some((name, order)) => self.receipts(statement, compiler(query, Destination::Table { name, order })),
        }
    }

    /// Runs a job whose last tasks write files.
    pub(crate) fn receipts(
        &self,
        statement: &Arc<watch::Statement>,
        compile: impl Fn(&Sizing) -> Result<Job>,
    ) -> Result<Vec<RecordBatch>> {
        let receipt = Field::new("receipt", DataType::BinaryView, false);
        self.start(statement, None, compile)?.collect(&Arc::new(Schema::new(vec![receipt])))
    }
}

fn compiler(query: &Query, destination: Destination) -> impl Fn(&Sizing) -> Result<Job> {
    move |sizing| Ok(compile(&query.plan, destination.clone(), sizing)?)
}

pub(crate) fn schema_of(query: &Query) -> SchemaRef {
    let columns = query.names.iter().zip(query.plan.schema().fields());
    Arc::new(Schema::new(
        columns.map(|(name, field)| Field::new(name, field.data_type().clone(), true)).collect::<Vec<_>>(),
    ))
}
