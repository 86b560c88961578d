//! A session of the embedded engine or of a server. Nothing else in the shell can tell which.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use mapfold_client::{Client, IfExists, StageProgress};
use mapfold_server::{Load, Session};

use crate::failure::{Failure, Result};

pub enum Connection {
    Embedded(Box<Session>),
    Remote(Box<Client>),
}

pub enum Outcome {
    Rows(SchemaRef, Box<dyn Iterator<Item = Result<RecordBatch>>>),
    Text(String),
    Changed(u64),
    Done,
}

#[derive(Clone)]
pub enum Watch {
    Embedded(mapfold_server::Watch),
    Remote(mapfold_client::Watch),
}

impl Connection {
    pub fn execute(&mut self, sql: &str) -> Result<Outcome> {
        Ok(match self {
            Self::Embedded(session) => match session.execute(sql)? {
                mapfold_server::Outcome::Rows(rows) => {
                    Outcome::Rows(rows.schema(), Box::new(rows.map(|batch| Ok(batch?))))
                }
                mapfold_server::Outcome::Text(text) => Outcome::Text(text),
                mapfold_server::Outcome::Changed(rows) => Outcome::Changed(rows),
                mapfold_server::Outcome::Done => Outcome::Done,
            },
            Self::Remote(client) => match client.execute(sql)? {
                mapfold_client::Outcome::Rows(rows) => {
                    Outcome::Rows(rows.schema(), Box::new(rows.map(|batch| Ok(batch?))))
                }
                mapfold_client::Outcome::Text(text) => Outcome::Text(text),
                mapfold_client::Outcome::Changed(rows) => Outcome::Changed(rows),
                mapfold_client::Outcome::Done => Outcome::Done,
            },
        })
    }

    /// The session's, which is the one that its instants are labelled with.
    pub fn time_zone(&mut self) -> Result<std::sync::Arc<str>> {
        match self.columns("(SELECT now())")?.field(0).data_type() {
            arrow::datatypes::DataType::Timestamp(_, Some(zone)) => Ok(zone.clone()),
            _ => Err(Failure::new("the server does not tell its time zone")),
        }
    }

    /// The columns of a table or a file, which `source` names in SQL.
    pub fn columns(&mut self, source: &str) -> Result<SchemaRef> {
        match self.execute(&format!("SELECT * FROM {source} LIMIT 0"))? {
            Outcome::Rows(schema, _) => Ok(schema),
            _ => Err(Failure::new(format!("{source} has no columns"))),
        }
    }

    pub fn watch(&self) -> Watch {
        match self {
            Self::Embedded(session) => Watch::Embedded(session.watch()),
            Self::Remote(client) => Watch::Remote(client.watch()),
        }
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        match self {
            Self::Embedded(session) => session.take_notices(),
            Self::Remote(client) => client.take_notices(),
        }
    }

    pub fn set_variable(&mut self, name: &str, text: &str) -> Result {
        match self {
            Self::Embedded(session) => session.set_variable(name, text),
            Self::Remote(client) => client.set_variable(name, text)?,
        }
        Ok(())
    }

    pub fn relations(&mut self) -> Result<Vec<String>> {
        Ok(match self {
            Self::Embedded(session) => session.relations(),
            Self::Remote(client) => client.relations()?,
        })
    }

    pub fn kill_job(&mut self, job: u64) -> Result {
        match self {
            Self::Embedded(session) => Ok(session.kill_job(job)?),
            Self::Remote(client) => Ok(client.kill_job(job)?),
        }
    }

    pub fn set_job_priority(&mut self, job: u64, priority: &str) -> Result {
        match self {
            Self::Embedded(session) => Ok(session.set_job_priority(job, priority)?),
            Self::Remote(client) => Ok(client.set_job_priority(job, priority)?),
        }
    }

    /// Adds rows to a table, which is made if it is not there.
    pub fn append(
        &mut self,
        table: &str,
        schema: SchemaRef,
        batches: impl Iterator<Item = mapfold_server::Result<RecordBatch>>,
    ) -> Result<u64> {
        let if_exists = IfExists::Append;
        Ok(match self {
            Self::Embedded(session) => {
                session.load(&Load { table, if_exists, must_exist: false, is_temporary: false }, schema, batches)?
            }
            Self::Remote(client) => client.load(table, if_exists, &schema, batches.map(|batch| Ok(batch?)))?,
        })
    }
}

impl Watch {
    pub fn cancel(&self) {
        match self {
            Self::Embedded(watch) => watch.cancel(),
            Self::Remote(watch) => watch.cancel(),
        }
    }

    pub fn stages(&self) -> Vec<StageProgress> {
        match self {
            Self::Embedded(watch) => watch.stages().into_iter().map(Into::into).collect(),
            Self::Remote(watch) => watch.stages(),
        }
    }
}
