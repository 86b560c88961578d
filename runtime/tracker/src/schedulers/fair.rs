//! Pools under their minimum go first. The rest is shared by weight, and inside a pool evenly,
//! scaled by priority.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Demand, Group, KINDS, PoolUse, Preemption, Scheduler};
use crate::settings::seconds;
use crate::{JobId, JobSpec, Kind, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pool {
    pub weight: f64,
    pub min_maps: usize,
    pub min_reduces: usize,
    /// Further jobs wait until one of these ends.
    pub max_jobs: Option<usize>,
    /// Kept under its minimum for this long, it takes slots from pools that are over their share.
    pub preempt_after_seconds: f64,
}

impl Default for Pool {
    fn default() -> Self {
        Self { weight: 1.0, min_maps: 0, min_reduces: 0, max_jobs: None, preempt_after_seconds: 30.0 }
    }
}

impl Pool {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        match (self.weight > 0.0 && self.weight.is_finite(), self.max_jobs) {
            (false, _) => Err("weight must be above zero"),
            (_, Some(0)) => Err("max_jobs must be above zero"),
            _ => Ok(()),
        }
    }
}

pub(super) struct Fair {
    pools: BTreeMap<String, Pool>,
    /// Since when each pool has been under its minimum.
    starved: BTreeMap<String, Tick>,
}

/// A pool and the jobs that it lets run.
struct Claim<'a> {
    name: &'a str,
    pool: Pool,
    group: Group<'a>,
    running: [usize; 2],
    /// Its minimum of each kind, as far as it has such tasks.
    floor: [usize; 2],
    demand: usize,
}

impl Claim<'_> {
    fn shortfall(&self) -> usize {
        KINDS.iter().map(|&kind| self.floor[kind as usize].saturating_sub(self.running[kind as usize])).sum()
    }
}

impl Fair {
    pub fn new(pools: BTreeMap<String, Pool>) -> Self {
        Self { pools, starved: BTreeMap::new() }
    }

    fn claims<'a>(&self, jobs: &'a [Demand<'a>]) -> Vec<Claim<'a>> {
        let claim = |(name, mut group): (&'a str, Group<'a>)| {
            let pool = self.pools.get(name).copied().unwrap_or_default();
            if let Some(limit) = pool.max_jobs {
                group.jobs.sort_unstable_by_key(|job| (!job.has_started, job.seniority()));
                group.jobs.truncate(limit.max(group.jobs.iter().filter(|job| job.has_started).count()));
            }
            let (running, waiting) = (group.count(|job| job.running), group.count(|job| job.waiting));
            let wanted = [running[0] + waiting[0], running[1] + waiting[1]];
            let floor =
                [pool.min_maps.min(wanted[Kind::Map as usize]), pool.min_reduces.min(wanted[Kind::Reduce as usize])];
            Claim { name, pool, group, running, floor, demand: wanted.iter().sum() }
        };
        Group::of(jobs).into_iter().map(claim).collect()
    }
}

/// Each pool's due: in proportion to its weight, but at least its minimum and at most its demand.
fn shares(claims: &[Claim], slots: usize) -> Vec<f64> {
    let share = |claim: &Claim, level: f64| {
        (claim.pool.weight * level).max(claim.floor.iter().sum::<usize>() as f64).min(claim.demand as f64)
    };
    let (mut low, mut high) =
        (0.0, claims.iter().map(|claim| claim.demand as f64 / claim.pool.weight).fold(0.0, f64::max));
    for _ in 0..60 {
        let level = f64::midpoint(low, high);
        if claims.iter().map(|claim| share(claim, level)).sum::<f64>() < slots as f64 {
            low = level
        } else {
            high = level
        }
    }
    claims.iter().map(|claim| (share(claim, high) * 1e3).round() / 1e3).collect()
}

impl Scheduler for Fair {
    fn pool_for(&self, spec: &JobSpec) -> Result<Arc<str>, Arc<str>> {
        Ok(spec.pool.clone().unwrap_or_else(|| spec.user.clone()))
    }

    fn order(&self, jobs: &[Demand], _: usize) -> Vec<(JobId, Kind)> {
        let mut claims = self.claims(jobs);
        for claim in &mut claims {
            // Each step of priority doubles a job's weight.
            claim.group.jobs.sort_unstable_by_key(|job| (job.slots() << (4 - job.priority as usize), job.seniority()));
        }
        let mut needy = Vec::new();
        for (claim, kind) in claims.iter().flat_map(|claim| KINDS.map(|kind| (claim, kind))) {
            let (running, floor) = (claim.running[kind as usize], claim.floor[kind as usize]);
            needy.extend((running < floor).then(|| (running as f64 / floor as f64, claim, kind)));
        }
        needy.sort_by(|a, b| a.0.total_cmp(&b.0));
        let wants = |claim: &Claim| claim.group.jobs.iter().flat_map(|job| job.wants()).collect::<Vec<_>>();
        let mut offers: Vec<_> = needy
            .into_iter()
            .flat_map(|(_, claim, kind)| wants(claim).into_iter().filter(move |own| own.1 == kind))
            .collect();
        let usage = |claim: &Claim| claim.group.slots() as f64 / claim.pool.weight;
        let oldest = |claim: &Claim| claim.group.jobs.iter().map(|job| job.job).min();
        claims.sort_by(|a, b| usage(a).total_cmp(&usage(b)).then_with(|| oldest(a).cmp(&oldest(b))));
        offers.extend(claims.iter().flat_map(|claim| &claim.group.jobs).flat_map(|job| job.wants()));
        offers
    }

    fn preempt(&mut self, now: Tick, jobs: &[Demand], slots: usize) -> Option<Preemption> {
        let claims = self.claims(jobs);
        let (before, mut wanted) = (std::mem::take(&mut self.starved), 0);
        for claim in claims.iter().filter(|claim| claim.shortfall() > 0) {
            let mut since = before.get(claim.name).copied().unwrap_or(now);
            if since + seconds(claim.pool.preempt_after_seconds) <= now {
                (wanted, since) = (wanted + claim.shortfall(), now);
            }
            self.starved.insert(claim.name.into(), since);
        }
        let spare = |(claim, share): (&Claim, f64)| {
            (claim.name.into(), claim.group.slots().saturating_sub(share.ceil() as usize))
        };
        (wanted > 0).then(|| Preemption {
            slots: wanted,
            spare: claims.iter().zip(shares(&claims, slots)).map(spare).collect(),
        })
    }

    fn pools(&self, jobs: &[Demand], slots: usize) -> Vec<PoolUse> {
        let (claims, mut groups) = (self.claims(jobs), Group::of(jobs));
        let shares: BTreeMap<&str, f64> = claims.iter().map(|claim| claim.name).zip(shares(&claims, slots)).collect();
        self.pools.keys().for_each(|name| _ = groups.entry(name).or_default());
        groups.iter().map(|(name, group)| group.shown(name, shares.get(name).copied().unwrap_or(0.0))).collect()
    }
}
