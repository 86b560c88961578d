//! Space and name quotas.
//!
//! The binding check runs at the end of every command, on what it did in all: usage may not grow
//! past a quota, while a directory that is already over one may still shrink. Writers also reserve
//! space block by block, so that a write which cannot fit stops early.

use std::collections::BTreeMap;

use super::apply::Change;
use super::kv::Records;
use super::records::{Content, Directory, DirectoryId, Quota, Usage, key};
use super::tree::{descend, resolve};
use crate::error::{Error, Result};
use crate::ids::LeaseId;
use crate::path::StorePath;

/// How one command changed the directories that have quotas.
#[derive(Default)]
pub(super) struct Growth {
    directories: BTreeMap<DirectoryId, Grown>,
    /// The last thing added, for the message.
    culprit: Option<(StorePath, u8)>,
}

struct Grown {
    path: StorePath,
    quota: Quota,
    before: Usage,
    after: Usage,
}

impl Growth {
    pub fn note(&mut self, path: impl FnOnce() -> StorePath, before: Usage, now: &Directory) {
        if now.quota != Quota::default() {
            let first = || Grown { path: path(), quota: now.quota, before, after: before };
            self.directories.entry(now.id).or_insert_with(first).after = now.usage;
        }
    }

    pub fn note_file(&mut self, path: &StorePath, replicas: u8) {
        self.culprit = Some((path.clone(), replicas));
    }

    /// `target` is what the command's lease set out to write.
    pub fn check(&self, target: Option<&StorePath>) -> Result<()> {
        let Some((culprit, replicas)) = &self.culprit else { return Ok(()) };
        let path = target.unwrap_or(culprit);
        for Grown { path: directory, quota, before, after } in self.directories.values() {
            if let Some(quota) = quota.names
                && after.names() > quota.max(before.names())
            {
                return Err(Error::NameQuota {
                    path: path.clone(),
                    directory: directory.clone(),
                    needed: after.names() - before.names(),
                    left: quota.saturating_sub(before.names()),
                    quota,
                });
            }
            if let Some(quota) = quota.space
                && after.space > quota.max(before.space)
            {
                return Err(Error::SpaceQuota {
                    path: path.clone(),
                    directory: directory.clone(),
                    needed: after.space - before.space,
                    replicas: *replicas,
                    left: quota.saturating_sub(before.space),
                    quota,
                });
            }
        }
        Ok(())
    }
}

/// Whether a write to `target` has to reserve its space.
pub(super) fn is_limited(records: &impl Records, target: &StorePath) -> Result<bool> {
    let chain = descend(records, target)?;
    Ok(chain.iter().filter_map(|link| link.node.directory()).any(|dir| dir.quota.space.is_some()))
}

impl Change<'_, '_> {
    pub fn set_quota(&mut self, path: &StorePath, new: impl FnOnce(Quota) -> Quota) -> Result<()> {
        let (_, mut link) = resolve(self.edit, path)?;
        let Content::Directory(directory) = &mut link.node.content else {
            return Err(Error::NotADirectory(path.clone()));
        };
        directory.quota = new(directory.quota);
        if directory.quota.names == Some(0) {
            let reason = "a name quota counts the directory itself, so it must be at least 1";
            return Err(Error::Invalid(reason.into()));
        }
        self.edit.put(&link.key, &link.node)
    }

    pub fn reserve(&mut self, id: LeaseId, bytes: u64, replicas: u8) -> Result<()> {
        let mut lease = self.own_lease(id)?;
        lease.reserved = lease.reserved.saturating_add(bytes.saturating_mul(replicas.into()));
        let chain = descend(self.edit, &lease.target)?;
        let replaced = chain.get(lease.target.depth()).filter(|_| lease.replaces);
        let freed = replaced.map_or(0, |link| link.node.usage().space);
        let leases = self.edit.all(&key::leases())?;
        for (depth, link) in chain.iter().enumerate() {
            let Some(quota) = link.node.directory().and_then(|dir| dir.quota.space) else { continue };
            let directory = lease.target.prefix(depth);
            let promised = leases
                .iter()
                .filter(|other| other.id != id && other.target.below(&directory).is_some())
                .fold(0, |sum: u64, other| sum.saturating_add(other.reserved));
            let left = quota.saturating_sub(link.node.usage().space).saturating_sub(promised) + freed;
            if lease.reserved > left {
                let (path, needed) = (lease.target, lease.reserved);
                return Err(Error::SpaceQuota { path, directory, needed, replicas, left, quota });
            }
        }
        self.edit.put(&key::lease(id), &lease)
    }
}
