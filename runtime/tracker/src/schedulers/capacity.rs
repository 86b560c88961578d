//! The queue furthest below its fraction goes first, idle capacity is lent, and nothing is
//! preempted. Within a queue the highest priority goes first.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{DEFAULT_POOL, Demand, Group, PoolUse, Scheduler};
use crate::{JobId, JobSpec, Kind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// Of the cluster's slots.
    pub fraction: f64,
    /// The fraction that it never goes above, though it may always have one slot.
    pub ceiling: Option<f64>,
    pub max_user_slots: Option<usize>,
}

impl Queue {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        if !(self.fraction > 0.0 && self.ceiling.is_none_or(|ceiling| (self.fraction..=1.0).contains(&ceiling))) {
            return Err("fraction must be above zero, and ceiling between it and 1");
        }
        if self.max_user_slots == Some(0) { Err("max_user_slots must be above zero") } else { Ok(()) }
    }
}

pub(super) struct Capacity(pub BTreeMap<String, Queue>);

impl Scheduler for Capacity {
    fn pool_for(&self, spec: &JobSpec) -> Result<Arc<str>, Arc<str>> {
        let name = spec.pool.clone().unwrap_or_else(|| DEFAULT_POOL.into());
        if self.0.contains_key(&*name) { Ok(name) } else { Err(name) }
    }

    fn order(&self, jobs: &[Demand], slots: usize) -> Vec<(JobId, Kind)> {
        // A queue that a reload has removed finishes its jobs on what the others leave.
        let queue = |(name, group)| (self.0.get(name).copied().unwrap_or_default(), group);
        let mut queues: Vec<(Queue, Group)> = Group::of(jobs).into_iter().map(queue).collect();
        let most = |ceiling: f64| ((ceiling * slots as f64 + 1e-9) as usize).max(1);
        queues.retain(|(queue, group)| queue.ceiling.is_none_or(|ceiling| group.slots() < most(ceiling)));
        let usage = |(queue, group): &(Queue, Group)| {
            if queue.fraction > 0.0 { group.slots() as f64 / queue.fraction } else { f64::MAX }
        };
        queues.sort_by(|a, b| usage(a).total_cmp(&usage(b)).then(b.0.fraction.total_cmp(&a.0.fraction)));
        let mut offers = Vec::new();
        for (queue, mut group) in queues {
            group.jobs.sort_unstable_by_key(|job| job.seniority());
            let held_by = |user| group.jobs.iter().filter(|job| job.user == user).map(|job| job.slots()).sum::<usize>();
            let allowed =
                group.jobs.iter().filter(|job| queue.max_user_slots.is_none_or(|limit| held_by(job.user) < limit));
            offers.extend(allowed.flat_map(|job| job.wants()));
        }
        offers
    }

    fn pools(&self, jobs: &[Demand], slots: usize) -> Vec<PoolUse> {
        let mut groups = Group::of(jobs);
        self.0.keys().for_each(|name| _ = groups.entry(name).or_default());
        groups
            .iter()
            .map(|(name, group)| {
                group.shown(name, self.0.get(*name).map_or(0.0, |queue| queue.fraction) * slots as f64)
            })
            .collect()
    }
}
