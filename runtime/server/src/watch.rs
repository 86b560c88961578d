//! How other threads follow a session's running statement, and cancel it.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use mapfold_storage::net::lock;
use mapfold_tracker::JobId;

use crate::coordinator::{Cause, Coordinator, Ending};
use crate::journal::Record;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct StageProgress {
    pub name: String,
    /// Tasks.
    pub done: u64,
    pub total: u64,
}

/// Follows whichever of a session's statements is the latest.
#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<Arc<Statement>>>);

#[derive(Default)]
pub(crate) struct Statement {
    pub sql: String,
    /// Set if it may be sent again.
    pub record: OnceLock<Arc<Record>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    cancelled: bool,
    /// All that is left of it is to hand over rows.
    is_delivering: bool,
    jobs: Vec<(Weak<Coordinator>, JobId)>,
    listed_as: Option<JobId>,
    stages: Vec<StageProgress>,
    notices: Vec<String>,
}

impl Watch {
    pub(crate) fn latest(&self) -> Arc<Statement> {
        lock(&self.0).clone()
    }

    /// Makes the running statement fail. It has no effect on the next.
    pub fn cancel(&self) {
        self.latest().cancel();
    }

    /// Follows only the statement that is the latest now.
    pub(crate) fn pinned(&self) -> Self {
        Self(Arc::new(Mutex::new(self.latest())))
    }

    /// The stages that are running.
    pub fn stages(&self) -> Vec<StageProgress> {
        lock(&self.latest().state).stages.clone()
    }

    /// The statement's first job in `system.jobs`, once it has one.
    pub fn job(&self) -> Option<u64> {
        lock(&self.latest().state).listed_as.map(|job| job.0)
    }

    pub(crate) fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.latest().state).notices)
    }

    pub(crate) fn begin(&self, sql: &str) -> Arc<Statement> {
        let statement = Arc::new(Statement { sql: sql.into(), ..Statement::default() });
        *lock(&self.0) = statement.clone();
        statement
    }
}

impl Statement {
    fn each_job(&self, act: impl Fn(&Coordinator, JobId)) {
        let jobs = lock(&self.state).jobs.clone();
        jobs.into_iter().filter_map(|(on, job)| Some((on.upgrade()?, job))).for_each(|(on, job)| act(&on, job));
    }

    pub fn record(&self) -> Option<&Arc<Record>> {
        self.record.get()
    }

    /// That one, or else any.
    pub fn has_job(&self, job: Option<JobId>) -> bool {
        lock(&self.state).jobs.iter().any(|(_, own)| job.is_none_or(|job| job == *own))
    }

    pub fn cancel(&self) {
        lock(&self.state).cancelled = true;
        self.each_job(|coordinator, job| coordinator.interrupt(job, Cause::Cancelled.into()));
    }

    pub fn check(&self) -> Result<()> {
        if lock(&self.state).cancelled { Err(Cause::Cancelled.into()) } else { Ok(()) }
    }

    pub fn deliver(&self) {
        lock(&self.state).is_delivering = true;
    }

    /// Gives way to its retry. Rows can wait long for a connection that is dead, so a query ends
    /// at once. Anything else has to stop by itself, as it may be taking effect.
    pub fn supersede(&self) {
        self.cancel();
        if lock(&self.state).is_delivering {
            self.finish(&Ending::Killed);
        }
    }

    /// Any error may come of this master having lost the lead, which shows when it asks the store.
    pub fn explain(&self, error: Error) -> Error {
        self.record()
            .filter(|_| !error.is_retryable)
            .and_then(|record| record.outcome().err())
            .map_or(error, Error::retryable)
    }

    pub fn list_as(&self, job: JobId) {
        lock(&self.state).listed_as.get_or_insert(job);
    }

    pub fn add_job(&self, coordinator: &Arc<Coordinator>, job: JobId) -> Result<()> {
        lock(&self.state).jobs.push((Arc::downgrade(coordinator), job));
        self.check()
    }

    pub fn show(&self, stages: Vec<StageProgress>) {
        lock(&self.state).stages = stages;
    }

    pub fn notify(&self, notice: Option<String>) {
        lock(&self.state).notices.extend(notice);
    }

    /// Its jobs end with it, so that one shown as finished has had its effect.
    pub fn end(&self, error: Option<&Error>) {
        self.finish(&error.map_or(Ending::Finished, |error| Ending::Failed(error.message.clone())));
    }

    pub fn finish(&self, ending: &Ending) {
        self.record().into_iter().for_each(|record| record.close());
        self.each_job(|coordinator, job| coordinator.record(job, ending.clone()));
    }
}
