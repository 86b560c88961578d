//! The tracker's numbers, as in the `[tracker]` table of a master's configuration.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub heartbeat_seconds: f64,
    /// A worker that is silent for this long is lost.
    pub worker_timeout_seconds: f64,
    /// A job fails when there has been no worker for this long.
    pub no_worker_seconds: f64,
    /// An attempt that makes no progress for this long is killed, and has failed.
    pub hung_task_seconds: f64,
    /// A task that has failed this often fails its job.
    pub max_task_failures: u32,
    /// A job avoids a worker on which it has had this many failures.
    pub blacklist_failures: u32,
    /// All jobs avoid a worker that this many have blacklisted within `blacklist_seconds`, for that long.
    pub blacklist_jobs: usize,
    pub blacklist_seconds: f64,
    /// A map waits for a slot beside its input as long as moving that would take, up to this long.
    pub locality_wait_seconds: f64,
    pub network_megabytes_per_second: f64,
    /// An attempt younger than this gets no backup, unless its worker is known to be slow.
    pub backup_after_seconds: f64,
    /// How long a worker counts as slow after a backup has beaten it.
    pub slow_worker_seconds: f64,
    /// Running and queued together. A job past either limit is refused.
    pub max_jobs: usize,
    pub max_jobs_per_user: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            heartbeat_seconds: 1.0,
            worker_timeout_seconds: 10.0,
            no_worker_seconds: 60.0,
            hung_task_seconds: 600.0,
            max_task_failures: 4,
            blacklist_failures: 4,
            blacklist_jobs: 3,
            blacklist_seconds: 600.0,
            locality_wait_seconds: 3.0,
            network_megabytes_per_second: 100.0,
            backup_after_seconds: 0.25,
            slow_worker_seconds: 60.0,
            max_jobs: 1000,
            max_jobs_per_user: 256,
        }
    }
}

impl Settings {
    /// Says what is wrong with them, if anything.
    pub fn check(&self) -> Result<(), String> {
        let positive = [
            ("heartbeat_seconds", self.heartbeat_seconds),
            ("hung_task_seconds", self.hung_task_seconds),
            ("max_task_failures", self.max_task_failures.into()),
            ("blacklist_failures", self.blacklist_failures.into()),
            ("blacklist_jobs", self.blacklist_jobs as f64),
            ("max_jobs", self.max_jobs as f64),
            ("max_jobs_per_user", self.max_jobs_per_user as f64),
            ("network_megabytes_per_second", self.network_megabytes_per_second),
        ];
        if let Some((name, _)) = positive.iter().find(|(_, value)| value.is_nan() || *value <= 0.0) {
            return Err(format!("{name} must be above zero"));
        }
        match self.worker_timeout_seconds >= 2.0 * self.heartbeat_seconds {
            true => Ok(()),
            false => Err("worker_timeout_seconds must be at least twice heartbeat_seconds".into()),
        }
    }

    pub fn heartbeat(&self) -> Duration {
        seconds(self.heartbeat_seconds)
    }

    pub(crate) fn locality_wait(&self, bytes: u64) -> Duration {
        seconds((bytes as f64 / 1e6 / self.network_megabytes_per_second).min(self.locality_wait_seconds))
    }
}

/// Less than none is none, and more than a century is a century.
pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.clamp(0.0, 3e9)).unwrap_or_default()
}
