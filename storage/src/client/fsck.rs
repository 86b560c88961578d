//! Checks files against what is really on the disks, and quota usage against a recount.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use super::Store;
use crate::error::Result;
use crate::names::{Answer, Block, Content, Query, Status, Usage};
use crate::path::StorePath;
use crate::protocol::{Address, NodeStatus};

/// Located with one call, and then verified on all their nodes at once.
const BLOCKS_PER_ROUND: usize = 256;

#[derive(Debug, Default)]
pub struct Health {
    pub files: u64,
    pub blocks: u64,
    pub bytes: u64,
    pub live_nodes: usize,
    /// None means that every block has its replicas, or one on each live node, and all are sound.
    pub problems: Vec<String>,
}

/// One block of a file.
struct Part<'a> {
    path: &'a StorePath,
    number: usize,
    block: Block,
    replication: u8,
}

impl Store {
    /// Reads every replica under `pattern`. A data node reports what it finds corrupt, for repair.
    /// `progress` gets the bytes checked and the bytes in all.
    pub fn fsck(&self, pattern: &StorePath, progress: impl Fn(u64, u64)) -> Result<Health> {
        let _pin = self.pin()?;
        let listings = self.glob(pattern, u32::MAX)?;
        let mut nodes = self.nodes()?;
        nodes.retain(|node| node.is_live);
        let mut health = Health { live_nodes: nodes.len(), ..Health::default() };
        // Anyone else's listings may leave out some of what a directory's totals count.
        if matches!(self.ask(Query::Caller)?, Answer::Caller(user) if user.is_admin) {
            listings.iter().for_each(|listing| recount(listing, &mut health.problems));
        }

        let (mut parts, mut seen) = (Vec::new(), BTreeSet::new());
        for Status { path, node } in listings.iter().flatten() {
            let Some(file) = node.file().filter(|_| seen.insert(path)) else { continue };
            health.files += 1;
            health.bytes += file.size();
            let part = |(number, &block)| Part { path, number, block, replication: file.replication };
            parts.extend(file.blocks.iter().enumerate().map(part));
        }
        health.blocks = parts.len() as u64;
        let mut checked = 0;
        for round in parts.chunks(BLOCKS_PER_ROUND) {
            self.check(round, &nodes, &mut health.problems)?;
            checked += round.iter().map(|part| part.block.len).sum::<u64>();
            progress(checked, health.bytes);
        }
        Ok(health)
    }

    fn check(&self, parts: &[Part<'_>], live: &[NodeStatus], problems: &mut Vec<String>) -> Result<()> {
        let located = self.backend.locate(parts.iter().map(|part| part.block.id).collect())?;
        let mut by_node: BTreeMap<&Address, Vec<usize>> = BTreeMap::new();
        for (index, addresses) in located.iter().enumerate() {
            let is_live = |address: &&Address| live.iter().any(|node| node.address == **address);
            addresses.iter().filter(is_live).for_each(|a| by_node.entry(a).or_default().push(index));
        }
        let mut verdicts = vec![Vec::new(); parts.len()];
        thread::scope(|threads| {
            let verify = |(address, indexes): (_, Vec<usize>)| {
                let one = move |index: usize| (index, self.backend.verify(address, parts[index].block));
                threads.spawn(move || indexes.into_iter().map(one).collect::<Vec<_>>())
            };
            for node in by_node.into_iter().map(verify).collect::<Vec<_>>() {
                let outcomes = node.join().expect("verifying does not panic");
                outcomes.into_iter().for_each(|(index, outcome)| verdicts[index].push(outcome));
            }
        });
        let takers = live.iter().filter(|node| !node.draining).count();
        for (part, verdicts) in parts.iter().zip(verdicts) {
            let needed = usize::from(part.replication).min(takers).max(1);
            let sound = verdicts.iter().filter(|verdict| verdict.is_ok()).count();
            let faults = verdicts.iter().filter_map(|verdict| verdict.as_ref().err());
            let is_corrupt = faults.clone().any(|fault| matches!(fault, crate::Error::Corrupt(_)));
            if sound < needed || is_corrupt {
                let reasons: String = faults.map(|fault| format!("; {fault}")).collect();
                let Part { path, number, .. } = part;
                problems.push(format!("{path}: block {number} has {sound} of {needed} sound replicas{reasons}"));
            }
        }
        Ok(())
    }
}

/// `listing` is a whole subtree, parents first.
pub(crate) fn recount(listing: &[Status], problems: &mut Vec<String>) {
    // What has been counted so far for the open directory at each depth.
    let mut inside: BTreeMap<usize, Usage> = BTreeMap::new();
    for Status { path, node } in listing.iter().rev() {
        let mut counted = node.usage();
        if let Content::Directory(directory) = &node.content {
            let itself = Usage { directories: 1, tables: directory.is_table.into(), ..Usage::default() };
            counted = inside.remove(&(path.depth() + 1)).unwrap_or_default().exchange(Usage::default(), itself);
            if counted != directory.usage {
                problems.push(format!("{path}: records {:?} but holds {counted:?}", directory.usage));
            }
        }
        let siblings = inside.entry(path.depth()).or_default();
        *siblings = siblings.exchange(Usage::default(), counted);
    }
}
