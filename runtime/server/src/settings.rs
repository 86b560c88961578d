//! What `SET` changes about a session's jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use mapfold_job::TaskSettings;
use mapfold_tracker::{JobSpec, Priority};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Skipped records are kept in memory until their job ends.
const MAX_BAD_RECORDS: u64 = 1_000_000;
const MAX_POOL_BYTES: usize = 128;

/// What a client keeps of its session, to have it again from another master. It could have set all
/// of this by itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionState {
    pub(crate) settings: BTreeMap<String, Option<String>>,
    pub(crate) variables: BTreeMap<String, String>,
    /// Only their names, which must not come to mean the stored tables that they hid.
    pub(crate) temporary_tables: BTreeSet<String>,
}

pub(crate) struct JobSettings {
    pub spec: JobSpec,
    pub task: TaskSettings,
}

impl JobSettings {
    pub fn new(user: &str) -> Self {
        Self { spec: JobSpec { user: user.into(), ..JobSpec::default() }, task: TaskSettings::default() }
    }

    pub fn all(&self) -> Vec<(&'static str, Option<String>)> {
        vec![
            ("timezone", Some(self.task.time_zone.clone())),
            ("priority", Some(self.spec.priority.name().into())),
            ("pool", self.spec.pool.as_deref().map(Into::into)),
            ("max_maps", self.spec.max_maps.map(|cap| cap.to_string())),
            ("max_bad_records", Some(self.task.max_bad_records.to_string())),
        ]
    }

    /// No value means the default.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let refuse = |rule: &str| Error::new(format!("{name} must be {rule}, not {}", value.unwrap_or_default()));
        match name {
            "timezone" => self.task.time_zone = value.map_or_else(|| TaskSettings::default().time_zone, Into::into),
            "priority" => self.spec.priority = value.map(priority).transpose()?.unwrap_or_default(),
            "pool" if value.is_some_and(|pool| pool.is_empty() || pool.len() > MAX_POOL_BYTES) => {
                return Err(refuse(&format!("a name of 1 to {MAX_POOL_BYTES} bytes")));
            }
            "pool" => self.spec.pool = value.map(Into::into),
            "max_maps" => {
                let cap = value
                    .map(str::parse::<NonZeroUsize>)
                    .transpose()
                    .map_err(|_| refuse("a whole number above zero"))?;
                self.spec.max_maps = cap.map(Into::into);
            }
            "max_bad_records" => {
                let limit = value.unwrap_or("0").parse().ok().filter(|&limit| limit <= MAX_BAD_RECORDS);
                self.task.max_bad_records =
                    limit.ok_or_else(|| refuse(&format!("a whole number from 0 to {MAX_BAD_RECORDS}")))?;
            }
            _ => {
                let error = Error::new(format!("there is no setting named {name}"));
                return Err(error.with_hint("the settings are timezone, priority, pool, max_maps and max_bad_records"));
            }
        }
        Ok(())
    }
}

pub(crate) fn priority(name: &str) -> Result<Priority> {
    Priority::ALL.into_iter().find(|priority| priority.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
        Error::new(format!("{name} is not a priority"))
            .with_hint(format!("use one of {}", Priority::ALL.map(Priority::name).join(", ")))
    })
}
