//! Chooses nodes for new replicas: the writer's, then one in another rack, then a second of that
//! rack. The block then survives the loss of a rack and crosses between racks only once.

use std::time::Duration;

use rand::seq::IndexedRandom;

use super::{Member, ReplicaMap, starting};
use crate::error::{Error, Result};
use crate::ids::NodeId;
use crate::protocol::{Address, Placement};

impl ReplicaMap {
    /// The pipeline for a block's missing replicas. It is short only if there are too few nodes.
    pub fn place(&mut self, now: Duration, wanted: &Placement) -> Result<Vec<Address>> {
        let mut holders = wanted.stored.clone();
        holders.retain(|node| self.nodes.contains_key(node));
        let already = holders.len();
        while holders.len() < wanted.replication.into() {
            let Some(node) = self.choose(&holders, &wanted.failed, wanted.len, wanted.writer) else {
                self.excuse_shortfall(now, &holders, wanted)?;
                break;
            };
            holders.push(node);
        }
        Ok(holders[already..].iter().map(|node| self.nodes[node].address()).collect())
    }

    fn excuse_shortfall(&self, now: Duration, holders: &[NodeId], wanted: &Placement) -> Result<()> {
        if self.is_starting(now) {
            return Err(starting());
        }
        match self.unused(holders, &wanted.failed).max_by_key(|member| member.free) {
            Some(full) => Err(Error::DiskFull {
                path: "a block".into(),
                place: format!("data node {}", full.record.url),
                needed: wanted.len,
                free: full.free,
            }),
            None => Ok(()),
        }
    }

    fn unused(&self, holders: &[NodeId], barred: &[NodeId]) -> impl Iterator<Item = &Member> {
        self.nodes.values().filter(|member| {
            let id = &member.record.id;
            member.takes_blocks() && !holders.contains(id) && !barred.contains(id)
        })
    }

    /// The node for the replica that follows those on `holders`.
    pub(super) fn choose(
        &mut self,
        holders: &[NodeId],
        barred: &[NodeId],
        len: u64,
        writer: Option<NodeId>,
    ) -> Option<NodeId> {
        let mut fit: Vec<&Member> = self.unused(holders, barred).filter(|m| m.free >= len).collect();
        let rack = |index: usize| &self.nodes[&holders[index]].record.rack;
        if !holders.is_empty() && self.rack_count(holders) == 1 {
            prefer(&mut fit, |member| member.record.rack != *rack(0));
        } else if holders.len() == 2 {
            prefer(&mut fit, |member| member.record.rack == *rack(1));
        }
        let usual = fit.iter().map(|member| member.transfers).sum::<usize>() / fit.len().max(1);
        prefer(&mut fit, |member| member.transfers <= 2 * usual + 2);
        if holders.is_empty() {
            prefer(&mut fit, |member| Some(member.record.id) == writer);
        }
        // The emptier of two at random evens disks out without sending every writer to one node.
        let fit: Vec<(NodeId, f64)> = fit.iter().map(|m| (m.record.id, m.fullness(0))).collect();
        let (a, b) = (fit.choose(&mut self.random)?, fit.choose(&mut self.random)?);
        Some(if a.1 <= b.1 { a.0 } else { b.0 })
    }

    pub(super) fn rack_count(&self, holders: &[NodeId]) -> usize {
        let rack = |node: &NodeId| &self.nodes[node].record.rack;
        let is_first = |index: &usize| !holders[..*index].iter().any(|n| rack(n) == rack(&holders[*index]));
        (0..holders.len()).filter(is_first).count()
    }
}

impl Member {
    /// The share of its room that the node would use with `more` bytes.
    pub(super) fn fullness(&self, more: i64) -> f64 {
        (self.bytes as f64 + more as f64) / (self.bytes + self.free).max(1) as f64
    }
}

/// Narrows the choice, unless that would leave none.
fn prefer(members: &mut Vec<&Member>, is_better: impl Fn(&Member) -> bool) {
    if members.iter().any(|member| is_better(member)) {
        members.retain(|member| is_better(member));
    }
}
