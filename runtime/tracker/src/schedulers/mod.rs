//! Which job gets the next slot. A scheduler sees only counts, and never a task or a worker.

mod capacity;
mod fair;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::capacity::Queue;
pub use self::fair::Pool;
use crate::{JobId, JobSpec, Kind, Priority, Tick};

const DEFAULT_POOL: &str = "default";
/// Within a job, a reduce goes first: it is nearer to the result.
const KINDS: [Kind; 2] = [Kind::Reduce, Kind::Map];

pub(crate) trait Scheduler: Send {
    /// The pool or queue that a new job goes in, or the name of one that does not exist.
    fn pool_for(&self, spec: &JobSpec) -> Result<Arc<str>, Arc<str>>;

    /// Who is offered the next of the cluster's `slots`, in turn. A job may pass, to wait for a
    /// slot nearer to its input.
    fn order(&self, jobs: &[Demand], slots: usize) -> Vec<(JobId, Kind)>;

    fn preempt(&mut self, _now: Tick, _jobs: &[Demand], _slots: usize) -> Option<Preemption> {
        None
    }

    fn pools(&self, jobs: &[Demand], slots: usize) -> Vec<PoolUse>;
}

/// What a job has and wants. Counts are by kind.
pub(crate) struct Demand<'a> {
    pub job: JobId,
    pub user: &'a str,
    pub pool: &'a Arc<str>,
    pub priority: Priority,
    pub has_started: bool,
    pub running: [usize; 2],
    pub waiting: [usize; 2],
}

/// Free this many slots, taking from each pool no more than it has to spare.
pub(crate) struct Preemption {
    pub slots: usize,
    pub spare: BTreeMap<Arc<str>, usize>,
}

/// A pool or queue as operators see it.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolUse {
    pub name: String,
    /// The slots that are its due now.
    pub share: f64,
    pub jobs: usize,
    /// Tasks, by kind.
    pub running: [usize; 2],
    pub waiting: [usize; 2],
}

/// The `[scheduler]` table of a master's configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchedulerConfig {
    pub policy: Policy,
    /// For the fair scheduler. A pool that is not listed has the defaults.
    pub pools: BTreeMap<String, Pool>,
    /// For the capacity scheduler.
    pub queues: BTreeMap<String, Queue>,
    /// Who may use each pool or queue, beside administrators. One that is not listed is open to all.
    pub users: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    Fifo,
    #[default]
    Fair,
    Capacity,
}

impl SchedulerConfig {
    /// Says what is wrong with it, if anything.
    pub fn check(&self) -> Result<(), String> {
        if (!self.pools.is_empty() && self.policy != Policy::Fair)
            || (self.queues.is_empty() == (self.policy == Policy::Capacity))
        {
            return Err("pools go with policy = \"fair\", and policy = \"capacity\" needs queues".into());
        }
        self.pools.iter().try_for_each(|(name, pool)| pool.check().map_err(|rule| format!("pool {name}: {rule}")))?;
        self.queues
            .iter()
            .try_for_each(|(name, queue)| queue.check().map_err(|rule| format!("queue {name}: {rule}")))?;
        match self.queues.values().map(|queue| queue.fraction).sum::<f64>() > 1.0 + 1e-9 {
            true => Err("the queues' fractions add up to more than 1".into()),
            false => Ok(()),
        }
    }

    pub(crate) fn scheduler(self) -> Box<dyn Scheduler> {
        match self.policy {
            Policy::Fifo => Box::new(Fifo),
            Policy::Fair => Box::new(fair::Fair::new(self.pools)),
            Policy::Capacity => Box::new(capacity::Capacity(self.queues)),
        }
    }
}

impl Demand<'_> {
    fn slots(&self) -> usize {
        self.running.iter().sum()
    }

    /// Higher priority first, and then the order of submission.
    fn seniority(&self) -> (Reverse<Priority>, JobId) {
        (Reverse(self.priority), self.job)
    }

    fn wants(&self) -> impl Iterator<Item = (JobId, Kind)> {
        KINDS.into_iter().filter(|&kind| self.waiting[kind as usize] > 0).map(|kind| (self.job, kind))
    }
}

/// The jobs of one pool or queue.
#[derive(Default)]
struct Group<'a> {
    jobs: Vec<&'a Demand<'a>>,
}

impl<'a> Group<'a> {
    fn of(jobs: &'a [Demand<'a>]) -> BTreeMap<&'a str, Self> {
        let mut groups = BTreeMap::<&str, Self>::new();
        jobs.iter().for_each(|job| groups.entry(job.pool).or_default().jobs.push(job));
        groups
    }

    fn count(&self, of: impl Fn(&Demand) -> [usize; 2]) -> [usize; 2] {
        self.jobs.iter().map(|job| of(job)).fold([0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]])
    }

    fn slots(&self) -> usize {
        self.jobs.iter().map(|job| job.slots()).sum()
    }

    fn shown(&self, name: &str, share: f64) -> PoolUse {
        let (running, waiting) = (self.count(|job| job.running), self.count(|job| job.waiting));
        PoolUse { name: name.into(), share, jobs: self.jobs.len(), running, waiting }
    }
}

struct Fifo;

impl Scheduler for Fifo {
    fn pool_for(&self, spec: &JobSpec) -> Result<Arc<str>, Arc<str>> {
        Ok(spec.pool.clone().unwrap_or_else(|| DEFAULT_POOL.into()))
    }

    fn order(&self, jobs: &[Demand], _: usize) -> Vec<(JobId, Kind)> {
        let mut jobs: Vec<&Demand> = jobs.iter().collect();
        jobs.sort_unstable_by_key(|job| job.seniority());
        jobs.into_iter().flat_map(Demand::wants).collect()
    }

    fn pools(&self, jobs: &[Demand], slots: usize) -> Vec<PoolUse> {
        vec![Group { jobs: jobs.iter().collect() }.shown(DEFAULT_POOL, slots as f64)]
    }
}
