//! How other threads follow a session's running statement, and cancel it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use mapfold_tracker::JobId;

use crate::Result;
use crate::slots::Slots;

#[derive(Clone, Debug)]
pub struct StageProgress {
    pub name: String,
    /// Tasks.
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<Statement>>);

#[derive(Default)]
struct Statement {
    cancelled: bool,
    job: Option<(Weak<Slots>, JobId)>,
    stages: Vec<StageProgress>,
}

impl Watch {
    fn lock(&self) -> MutexGuard<'_, Statement> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the running statement fail. It has no effect on the next.
    pub fn cancel(&self) {
        let mut statement = self.lock();
        statement.cancelled = true;
        if let Some((slots, job)) = &statement.job
            && let Some(slots) = slots.upgrade()
        {
            slots.close(*job);
        }
    }

    /// The stages that are running.
    pub fn stages(&self) -> Vec<StageProgress> {
        self.lock().stages.clone()
    }

    pub(crate) fn begin_statement(&self) {
        *self.lock() = Statement::default();
    }

    pub(crate) fn follow(&self, slots: &Arc<Slots>, job: JobId) -> Result<()> {
        self.lock().job = Some((Arc::downgrade(slots), job));
        self.check_cancelled()
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.lock().cancelled { Err(mapfold_exec::Error::Cancelled.into()) } else { Ok(()) }
    }

    pub(crate) fn show(&self, stages: Vec<StageProgress>) {
        self.lock().stages = stages;
    }
}
