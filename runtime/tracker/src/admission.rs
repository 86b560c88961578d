//! Whether a new job may be submitted.

use crate::{JobSpec, JobTracker};

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    TooManyJobs(usize),
    TooManyOfUser(usize),
    /// The pool or queue is for other users.
    Closed(std::sync::Arc<str>),
}

impl JobTracker {
    /// An administrator may use any pool.
    pub fn admit(&self, spec: &JobSpec, is_admin: bool) -> Result<(), Refusal> {
        let (all, each) = (self.settings.max_jobs, self.settings.max_jobs_per_user);
        let pool = self.scheduler.pool_for(spec).unwrap_or_else(|name| name);
        if !is_admin && self.pool_users.get(&*pool).is_some_and(|users| !users.iter().any(|user| **user == *spec.user))
        {
            Err(Refusal::Closed(pool))
        } else if self.jobs.values().filter(|job| job.spec.user == spec.user).count() >= each {
            Err(Refusal::TooManyOfUser(each))
        } else if self.jobs.len() >= all {
            Err(Refusal::TooManyJobs(all))
        } else {
            Ok(())
        }
    }
}
