//! Statements that run with no client waiting for them.

use crate::link::{action, decode, fate_unknown};
use crate::protocol::Request;
use crate::{Client, Error, Result};

/// A job, as `system.jobs` shows it.
#[derive(Clone, Debug)]
pub struct Job {
    pub state: JobState,
    /// Attempts that have succeeded.
    pub done: u64,
    /// Those of the stages that have started.
    pub tasks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    Queued,
    Running,
    Finished,
    /// Only the job's owner and administrators are told why.
    Failed(Option<String>),
    Killed,
}

impl Client {
    /// Leaves a statement running with this session's settings, and returns its job. A statement
    /// that needs no job is done when this returns. The temporary tables go with the statement.
    pub fn submit(&mut self, sql: &str) -> Result<Option<u64>> {
        self.link.watch.begin();
        let contact = self.link.live_contact()?;
        let answer = self.link.act(&contact, action(&Request::Submit { sql: sql.into() }));
        let job = answer.and_then(|answer| decode::<Result<Option<u64>>>(&answer)?);
        if job.is_ok() {
            self.link.leave(&contact);
        }
        job.map_err(|error| fate_unknown(error, "the statement"))
    }

    pub fn job(&mut self, id: u64) -> Result<Job> {
        let mut rows =
            self.query("SELECT state, error, succeeded, tasks FROM system.jobs WHERE id = ?", &[&id])?.typed();
        let row = rows.next().ok_or_else(|| Error::new(format!("there is no job {id}")))??;
        let state = match row.get::<String>("state")?.as_str() {
            "queued" => JobState::Queued,
            "running" => JobState::Running,
            "finished" => JobState::Finished,
            "failed" => JobState::Failed(row.get("error")?),
            "killed" => JobState::Killed,
            other => return Err(Error::unreadable(format!("a job is {other}"))),
        };
        Ok(Job { state, done: row.get("succeeded")?, tasks: row.get("tasks")? })
    }

    pub fn kill_job(&mut self, job: u64) -> Result<()> {
        self.link.ask(&Request::Kill { job })
    }

    pub fn set_job_priority(&mut self, job: u64, priority: &str) -> Result<()> {
        self.link.ask(&Request::SetPriority { job, priority: priority.into() })
    }
}
