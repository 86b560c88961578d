//! Applies one command. Reads no clock and draws no random number.

use super::command::{Command, Effect, Entry, Output};
use super::kv::{Edit, Records};
use super::quota::Growth;
use super::records::{Header, LeaseRecord, NodeRecord, Quota, key};
use super::rights::{Object, Sight, check_owned, not_theirs, sight};
use super::tree::{children, descend, find, resolve};
use crate::error::{Error, Result};
use crate::ids::{LeaseId, LogIndex};
use crate::path::StorePath;

/// A command being applied.
pub(super) struct Change<'a, 't> {
    pub edit: &'a mut Edit<'t>,
    pub header: &'a mut Header,
    pub entry: &'a Entry,
    pub effects: Vec<Effect>,
    pub growth: Growth,
    /// The lease being published.
    pub lease: Option<LeaseId>,
}

/// On an error the caller must take the edit back.
pub(super) fn apply(edit: &mut Edit<'_>, header: &mut Header, entry: &Entry) -> Result<Vec<Effect>> {
    let mut change = Change { edit, header, entry, effects: Vec::new(), growth: Growth::default(), lease: None };
    let published = match entry.command {
        Command::Publish { lease: Some(id), .. }
        | Command::CreateTable { lease: Some(id), .. }
        | Command::ChangeRows { lease: Some(id), .. } => Some(change.own_lease(id)?),
        _ => None,
    };
    change.lease = published.as_ref().map(|lease| lease.id);
    change.run()?;
    change.growth.check(published.as_ref().map(|lease| &lease.target))?;
    if let Some(lease) = published {
        change.end_lease(lease.id)?;
    }
    Ok(change.effects)
}

impl Change<'_, '_> {
    fn run(&mut self) -> Result<()> {
        let command = &self.entry.command;
        if self.entry.user.is_worker() && !matches!(command, Command::Reserve { .. }) {
            return Err(Error::Denied("a worker's token may change no names".into()));
        }
        if is_administrative(command) {
            self.entry.user.check_admin()?;
        }
        match command {
            Command::Found { .. } if self.header.cluster.is_some() => Ok(()),
            Command::Found { cluster } => {
                self.header.cluster = Some(*cluster);
                let root = self.new_directory(false, Quota::default());
                self.account_for(LeaseId(0))?;
                self.edit.put(&key::root(), &root)
            }
            Command::MakeDirectory { path } => match find(self.edit, path)? {
                Some(node)
                    if node.directory().is_some() && sight(self.edit, &self.entry.user, path)? != Sight::Nothing =>
                {
                    Ok(())
                }
                _ => self.publish(&Output { path: path.clone(), file: None, replace: false }),
            },
            Command::Rename { moves, replace_files } => {
                moves.iter().try_for_each(|(from, to)| self.rename(from, to, *replace_files))
            }
            Command::Remove { paths, recursive } => self.remove_all(paths, *recursive),
            Command::SetReplication { path, replication } => {
                check_owned(self.edit, &self.entry.user, &Object::Path(path.clone()))?;
                self.set_replication(path, *replication)
            }
            Command::SetQuota { path, quota } => {
                self.set_quota(path, |old| Quota { names: quota.names.or(old.names), space: quota.space.or(old.space) })
            }
            Command::ClearQuota { path } => self.set_quota(path, |_| Quota::default()),

            Command::OpenLease { lease, target, replaces } => self.open_lease(LeaseRecord {
                id: *lease,
                owner: self.entry.user.name.clone(),
                target: target.clone(),
                replaces: *replaces,
                reserved: 0,
            }),
            Command::Reserve { lease, bytes, replication } => self.reserve(*lease, *bytes, *replication),
            Command::Abandon { lease } => match self.own_lease(*lease) {
                Err(Error::LeaseLost) => Ok(()),
                found => self.end_lease(found?.id),
            },
            Command::Publish { outputs, .. } => outputs.iter().try_for_each(|out| self.publish(out)),
            Command::Purge { through } => self.purge(*through),

            Command::CreateTable { table, .. } => self.create_table(table),
            Command::ChangeRows { change, .. } => self.change_rows(change),
            Command::RedefineTable { name, version, definition } => self.redefine_table(name, *version, definition),
            Command::RenameTable { from, to } => self.rename_table(from, to),
            Command::DropTable { name, created } => self.drop_table(name, *created),

            Command::Journal(change) => self.change_journal(change),
            Command::Account(change) => self.change_account(change),
            Command::Grant { on, to, right } => self.grant(on, to, *right),
            Command::Revoke { on, from, right } => self.revoke(on, from, *right),
            Command::KeepStrays(keep) => {
                self.account_for(LeaseId::first_at(self.entry.at_ms))?;
                self.effects.push(Effect::KeepStrays(*keep));
                self.edit.put(&key::keeps_strays(), keep)
            }

            Command::RecordNode { node, url, rack } => {
                let draining = self.edit.get(&key::node(*node))?.is_some_and(|old| old.draining);
                self.put_node(NodeRecord { id: *node, url: url.clone(), rack: rack.clone(), draining })
            }
            Command::SetDraining { node, draining } => match self.edit.get(&key::node(*node))? {
                Some(record) => self.put_node(NodeRecord { draining: *draining, ..record }),
                None => Err(Error::Invalid(format!("there is no data node {node}"))),
            },
        }
    }

    pub fn check_owner(&self, owner: &str, what: &impl std::fmt::Display) -> Result<()> {
        let user = &self.entry.user;
        if user.is_admin || user.name == owner {
            return Ok(());
        }
        Err(not_theirs(what, owner))
    }

    /// Whether a file command may add, replace or remove `path`.
    fn check_changeable(&self, path: &StorePath) -> Result<()> {
        let chain = descend(self.edit, path)?;
        self.check_writable(path, &chain)?;
        let in_table = |link: &super::tree::Link| link.node.directory().is_some_and(|dir| dir.is_table);
        if let Some(depth) = chain.iter().position(in_table) {
            return Err(Error::TableFiles(path.prefix(depth)));
        }
        if chain.get(path.depth()).is_some_and(|link| link.node.usage().tables > 0) {
            return Err(Error::TableFiles(path.clone()));
        }
        Ok(())
    }

    fn publish(&mut self, Output { path, file, replace }: &Output) -> Result<()> {
        self.check_changeable(path)?;
        let old = if *replace { find(self.edit, path)? } else { None };
        match (file, old.as_ref().map(|old| old.directory().is_some())) {
            (Some(_), Some(true)) => Err(Error::IsADirectory(path.clone())),
            (None, Some(false)) => Err(Error::NotADirectory(path.clone())),
            (None, old) => self.put_directory(path, false, old.is_some()),
            (Some(file), old) => {
                if old.is_some() {
                    self.remove(path)?;
                }
                self.add_file(path, file)
            }
        }
    }

    /// Makes an empty directory. One that replaces another inherits its quota.
    pub fn put_directory(&mut self, path: &StorePath, is_table: bool, replace: bool) -> Result<()> {
        let old = if replace { find(self.edit, path)? } else { None };
        let quota = old.as_ref().and_then(|old| old.directory()).map(|old| old.quota);
        let node = self.new_directory(is_table, quota.unwrap_or_default());
        if let (Some(old), Some(new)) = (old, node.directory()) {
            self.remove(path)?;
            self.growth.note(|| path.clone(), old.usage(), new);
        }
        self.attach(path, node)
    }

    fn rename(&mut self, from: &StorePath, to: &StorePath, replace_file: bool) -> Result<()> {
        self.check_changeable(from)?;
        resolve(self.edit, from)?;
        if to.below(from).is_some() {
            return Err(Error::Invalid(format!("{from} cannot be moved into itself")));
        }
        self.check_changeable(to)?;
        let node = self.detach(from)?;
        if replace_file && find(self.edit, to)?.is_some_and(|old| old.file().is_some()) {
            self.remove(to)?;
        }
        if to.depth() > from.depth() {
            self.check_depth(to, &node)?;
        }
        self.move_grants(from, &Object::Path(to.clone()))?;
        self.attach(to, node)
    }

    /// A move must not push anything deeper than a path can name.
    fn check_depth(&self, path: &StorePath, node: &super::Node) -> Result<()> {
        let Some(directory) = node.directory() else { return Ok(()) };
        if (path.depth() as u64 + directory.usage.directories) <= crate::path::MAX_DEPTH as u64 {
            return Ok(());
        }
        children(self.edit, directory.id)?
            .iter()
            .try_for_each(|(name, child)| self.check_depth(&path.join(name)?, child))
    }

    fn remove_all(&mut self, paths: &[StorePath], recursive: bool) -> Result<()> {
        // Deepest first, as a glob may name both a directory and what it holds.
        let paths: std::collections::BTreeSet<_> = paths.iter().collect();
        for path in paths.into_iter().rev() {
            self.check_changeable(path)?;
            let (_, link) = resolve(self.edit, path)?;
            if !recursive && link.node.usage().names() > 1 {
                return Err(Error::NotEmpty(path.clone()));
            }
            self.drop_grants(path)?;
            self.remove(path)?;
        }
        Ok(())
    }

    fn open_lease(&mut self, lease: LeaseRecord) -> Result<()> {
        // The id of an ended write would be a permit to write over its blocks.
        let mut has_blocks = false;
        self.edit.scan(&key::blocks().and(lease.id.0.to_be_bytes()), |_, _| {
            has_blocks = true;
            false
        })?;
        if has_blocks || self.edit.get(&key::lease(lease.id))?.is_some() {
            return Err(Error::Exists(lease.target));
        }
        self.check_target(&lease.target)?;
        self.effects.push(Effect::LeaseOpened(lease.id, lease.owner.clone()));
        self.account_for(lease.id)?;
        self.edit.put(&key::lease(lease.id), &lease)
    }

    fn account_for(&mut self, lease: LeaseId) -> Result<()> {
        let latest = self.edit.get(&key::latest_lease())?.map_or(lease, |latest| latest.max(lease));
        self.edit.put(&key::latest_lease(), &latest)
    }

    pub fn own_lease(&self, id: LeaseId) -> Result<LeaseRecord> {
        let lease = self.edit.get(&key::lease(id))?.ok_or(Error::LeaseLost)?;
        if !self.entry.user.is_worker() {
            self.check_owner(&lease.owner, &format_args!("the write to {}", lease.target))?;
        }
        Ok(lease)
    }

    fn end_lease(&mut self, id: LeaseId) -> Result<()> {
        self.effects.push(Effect::LeaseEnded(id));
        self.edit.delete(&key::lease(id))
    }

    fn purge(&mut self, through: LogIndex) -> Result<()> {
        let mut due = Vec::new();
        self.edit.scan(&key::retirements(), |_, (at, block)| {
            due.extend((at <= through).then_some((at, block)));
            at <= through
        })?;
        for (at, block) in &due {
            self.edit.delete(&key::retirement(*at, *block))?;
            self.edit.delete(&key::block(*block))?;
        }
        let blocks = due.into_iter().map(|(_, block)| block).collect();
        self.effects.push(Effect::Purged { through, blocks });
        Ok(())
    }

    fn put_node(&mut self, record: NodeRecord) -> Result<()> {
        self.edit.put(&key::node(record.id), &record)?;
        self.effects.push(Effect::Node(record));
        Ok(())
    }
}

fn is_administrative(command: &Command) -> bool {
    matches!(
        command,
        Command::Found { .. }
            | Command::SetQuota { .. }
            | Command::ClearQuota { .. }
            | Command::Purge { .. }
            | Command::RecordNode { .. }
            | Command::SetDraining { .. }
            | Command::Journal(_)
            | Command::KeepStrays(_)
    )
}
