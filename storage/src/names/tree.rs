//! Reads and changes the tree of names. Every change keeps the usage of the directories above it
//! exact, and every block of a file that goes is retired, never forgotten at once.

use super::apply::Change;
use super::command::Effect;
use super::kv::{Key, Records};
use super::records::{Block, BlockRecord, Content, Directory, DirectoryId, FileData, Node, Quota, Usage, key};
use crate::error::{Error, Result};
use crate::path::StorePath;

/// A node and where it is stored.
pub(super) struct Link {
    pub key: Key<Node>,
    pub node: Node,
}

/// The nodes from the root down to `path`, as far as they exist.
pub(super) fn descend(records: &impl Records, path: &StorePath) -> Result<Vec<Link>> {
    let mut chain = Vec::new();
    let mut names = path.names();
    let mut next = Some(key::root());
    while let Some(key) = next {
        let Some(node) = records.get(&key)? else { break };
        next = node.directory().zip(names.next()).map(|(dir, name)| key::children(dir.id).and(name));
        chain.push(Link { key, node });
    }
    Ok(chain)
}

/// The nodes above `path`, and its own.
pub(super) fn resolve(records: &impl Records, path: &StorePath) -> Result<(Vec<Link>, Link)> {
    let mut chain = descend(records, path)?;
    match chain.pop() {
        Some(last) if chain.len() == path.depth() => Ok((chain, last)),
        _ => Err(Error::NotFound(path.clone())),
    }
}

pub(super) fn find(records: &impl Records, path: &StorePath) -> Result<Option<Node>> {
    Ok(descend(records, path)?.into_iter().nth(path.depth()).map(|link| link.node))
}

pub(super) fn children(records: &impl Records, of: DirectoryId) -> Result<Vec<(String, Node)>> {
    let mut found = Vec::new();
    records.scan(&key::children(of), |name, node| {
        found.push((String::from_utf8_lossy(name).into_owned(), node));
        true
    })?;
    Ok(found)
}

impl Change<'_, '_> {
    pub fn node(&self, content: Content) -> Node {
        Node { owner: self.entry.user.name.clone(), modified_ms: self.entry.at_ms, content }
    }

    pub fn new_directory(&mut self, is_table: bool, quota: Quota) -> Node {
        self.header.directories_made += 1;
        let usage = Usage { directories: 1, tables: is_table.into(), ..Usage::default() };
        let id = DirectoryId(self.header.directories_made);
        self.node(Content::Directory(Directory { id, usage, quota, is_table }))
    }

    /// Puts `node`, with all that is under it, at a free `path`, making the directories on the way.
    pub fn attach(&mut self, path: &StorePath, node: Node) -> Result<()> {
        let chain = descend(self.edit, path)?;
        let last = chain.last().filter(|_| chain.len() <= path.depth());
        let Some(last) = last else { return Err(Error::Exists(path.clone())) };
        let Some(parent) = last.node.directory() else {
            return Err(Error::NotADirectory(path.prefix(chain.len() - 1)));
        };
        if chain.len() < path.depth() {
            let directory = self.new_directory(false, Quota::default());
            self.attach(&path.prefix(chain.len()), directory)?;
            return self.attach(path, node);
        }
        self.edit.put(&key::children(parent.id).and(path.name()), &node)?;
        self.charge(path, chain, Usage::default(), &node)
    }

    /// Takes the node at `path` out of the tree, with all that is under it.
    pub fn detach(&mut self, path: &StorePath) -> Result<Node> {
        let (above, link) = resolve(self.edit, path)?;
        if above.is_empty() {
            return Err(Error::Invalid("the root cannot be removed or moved".into()));
        }
        self.edit.delete(&link.key)?;
        self.recharge(path, above, link.node.usage(), Usage::default())?;
        Ok(link.node)
    }

    pub fn remove(&mut self, path: &StorePath) -> Result<()> {
        let mut doomed = vec![self.detach(path)?];
        while let Some(node) = doomed.pop() {
            match node.content {
                Content::File(file) => self.retire(&file.blocks)?,
                Content::Directory(directory) => {
                    for (name, child) in children(self.edit, directory.id)? {
                        self.edit.delete(&key::children(directory.id).and(name))?;
                        doomed.push(child);
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds a file whose blocks were written under `self.lease`.
    pub fn add_file(&mut self, path: &StorePath, file: &FileData) -> Result<()> {
        crate::settings::check_replication(file.replication)?;
        for block in &file.blocks {
            if Some(block.id.lease) != self.lease
                || !(1..=crate::settings::MAX_BLOCK_BYTES).contains(&block.len)
                || self.edit.get(&key::block(block.id))?.is_some()
            {
                return Err(Error::Invalid(format!("{path}: block {} is not this write's", block.id)));
            }
            self.keep(*block, file.replication)?;
        }
        self.attach(path, self.node(Content::File(file.clone())))
    }

    pub fn set_replication(&mut self, path: &StorePath, replication: u8) -> Result<()> {
        crate::settings::check_replication(replication)?;
        let (above, Link { key, mut node }) = resolve(self.edit, path)?;
        let old = node.usage();
        self.replicate(path, &key, &mut node, replication)?;
        self.growth.note_file(path, replication);
        self.recharge(path, above, old, node.usage())
    }

    fn replicate(&mut self, path: &StorePath, at: &Key<Node>, node: &mut Node, to: u8) -> Result<()> {
        match &mut node.content {
            Content::File(file) => {
                file.replication = to;
                file.blocks.iter().try_for_each(|block| self.keep(*block, to))?;
            }
            Content::Directory(directory) => {
                for (name, mut child) in children(self.edit, directory.id)? {
                    let child_key = key::children(directory.id).and(&name);
                    self.replicate(&path.child(&name), &child_key, &mut child, to)?;
                }
                let before = directory.usage;
                directory.usage.space = before.bytes * u64::from(to);
                self.growth.note(|| path.clone(), before, directory);
            }
        }
        self.edit.put(at, node)
    }

    fn keep(&mut self, block: Block, replication: u8) -> Result<()> {
        let record = BlockRecord { block, replication };
        self.effects.push(Effect::Keep(record));
        self.edit.put(&key::block(block.id), &record)
    }

    fn retire(&mut self, blocks: &[Block]) -> Result<()> {
        let now = self.header.applied;
        for block in blocks {
            self.keep(*block, 0)?;
            self.edit.put(&key::retirement(now, block.id), &(now, block.id))?;
        }
        if !blocks.is_empty() {
            self.effects.push(Effect::Retired(now));
        }
        Ok(())
    }

    fn charge(&mut self, path: &StorePath, above: Vec<Link>, old: Usage, node: &Node) -> Result<()> {
        let Usage { bytes, space, .. } = node.usage();
        self.growth.note_file(path, space.checked_div(bytes).unwrap_or(1) as u8);
        self.recharge(path, above, old, node.usage())
    }

    fn recharge(&mut self, path: &StorePath, above: Vec<Link>, old: Usage, new: Usage) -> Result<()> {
        let parent = above.len().saturating_sub(1);
        for (depth, Link { key, mut node }) in above.into_iter().enumerate() {
            if let Content::Directory(directory) = &mut node.content {
                let before = directory.usage;
                directory.usage = before.exchange(old, new);
                self.growth.note(|| path.prefix(depth), before, directory);
            }
            if depth == parent {
                node.modified_ms = self.entry.at_ms;
            }
            self.edit.put(&key, &node)?;
        }
        Ok(())
    }
}
