//! Who may read and change what. Owning a directory, or having a grant on it, reaches all that is
//! under it. A grant on a table is kept as one on its directory, whether or not it has one.

use serde::{Deserialize, Serialize};

use super::accounts::{PUBLIC, User};
use super::apply::Change;
use super::catalog::{TABLES, table_directory};
use super::kv::{Key, Records};
use super::quota::is_limited;
use super::records::{Table, key};
use super::tree::{Link, descend, resolve};
use crate::error::{Error, Result};
use crate::path::StorePath;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Object {
    /// Or a view.
    Table(String),
    Path(StorePath),
}

/// The right to write includes the right to read.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Right {
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub on: Object,
    /// A user's name, or [`PUBLIC`].
    pub to: String,
    pub right: Right,
}

/// How much of a path a user may read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sight {
    Nothing,
    /// A directory on the way to what the user may read, which shows only that.
    Through,
    Whole,
}

impl Object {
    fn path(&self) -> Result<StorePath> {
        match self {
            Object::Table(name) => table_directory(name),
            Object::Path(path) => Ok(path.clone()),
        }
    }
}

/// The grants on `path` and on all that is under it.
fn grants_under(path: &StorePath) -> Key<Grant> {
    Key::new(b'G').and(path.as_str().trim_end_matches('/')).and("/")
}

/// No name has a NUL in it.
fn grants_to(path: &StorePath, name: &str) -> Key<Grant> {
    grants_under(path).and("\0").and(name).and("\0")
}

impl Grant {
    fn key(&self) -> Result<Key<Grant>> {
        Ok(grants_to(&self.on.path()?, &self.to).and([self.right as u8]))
    }

    fn is_for(&self, user: &User) -> bool {
        self.to == user.name || self.to == PUBLIC
    }
}

fn is_among_tables(path: &StorePath) -> bool {
    path.names().next() == Some(TABLES)
}

/// `/` and `/tables` are everybody's, whoever made them.
fn is_shared(path: &StorePath) -> bool {
    path.depth() == usize::from(is_among_tables(path))
}

/// `chain` leads from the root towards `path`. What a user has made in another's directory is theirs
/// only while they may write there, and all of a table's files are its owner's.
fn owns(records: &impl Records, user: &User, path: &StorePath, chain: &[Link]) -> Result<bool> {
    let mut is_theirs =
        chain.iter().skip(1 + usize::from(is_among_tables(path))).map(|link| link.node.owner == user.name);
    if user.is_admin || is_theirs.next() == Some(true) {
        return Ok(true);
    }
    Ok(!is_among_tables(path) && is_theirs.any(|is_theirs| is_theirs) && is_granted(records, user, path, Right::Write)?)
}

fn is_granted(records: &impl Records, user: &User, path: &StorePath, right: Right) -> Result<bool> {
    for above in (0..=path.depth()).map(|depth| path.prefix(depth)) {
        for name in [&user.name, PUBLIC] {
            if records.all(&grants_to(&above, name))?.iter().any(|grant| grant.right >= right) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

pub(super) fn sight(records: &impl Records, user: &User, path: &StorePath) -> Result<Sight> {
    if user.is_admin
        || owns(records, user, path, &descend(records, path)?)?
        || is_granted(records, user, path, Right::Read)?
    {
        return Ok(Sight::Whole);
    }
    let leads_on = is_shared(path) || records.all(&grants_under(path))?.iter().any(|grant| grant.is_for(user));
    Ok(if leads_on { Sight::Through } else { Sight::Nothing })
}

/// Why `path` is out of reach. It tells nothing of what is in a directory that is out of sight.
pub(super) fn hidden(records: &impl Records, user: &User, path: &StorePath) -> Result<Error> {
    for (depth, link) in descend(records, path)?.iter().enumerate() {
        if sight(records, user, &path.prefix(depth))? == Sight::Nothing {
            return Ok(not_theirs(&path.prefix(depth), &link.node.owner));
        }
    }
    Ok(Error::NotFound(path.clone()))
}

pub(super) fn check_table(records: &impl Records, user: &User, table: &Table, right: Right) -> Result<()> {
    if user.is_admin || user.name == table.owner || is_granted(records, user, &table_directory(&table.name)?, right)? {
        return Ok(());
    }
    Err(not_theirs(&table.name, &table.owner))
}

pub(super) fn not_theirs(what: &impl std::fmt::Display, owner: &str) -> Error {
    Error::Denied(format!("{what} belongs to {owner}"))
}

/// Those that `user` has, and those on what the user owns.
pub(super) fn grants_seen(records: &impl Records, user: &User) -> Result<Vec<Grant>> {
    let mut seen = Vec::new();
    for grant in records.all(&grants_under(&StorePath::root()))? {
        match check_owned(records, user, &grant.on) {
            Err(failure @ Error::Io(_)) => return Err(failure),
            Err(_) if !user.is_admin && !grant.is_for(user) => {}
            _ => seen.push(grant),
        }
    }
    Ok(seen)
}

/// Gives the object as it was named when it was made.
pub(super) fn check_owned(records: &impl Records, user: &User, object: &Object) -> Result<Object> {
    match object {
        Object::Table(name) => match records.get(&key::table(name))? {
            Some(table) if user.is_admin || user.name == table.owner => Ok(Object::Table(table.name)),
            Some(table) => Err(not_theirs(&table.name, &table.owner)),
            None => Err(Error::NoTable(name.clone())),
        },
        Object::Path(path) if sight(records, user, path)? == Sight::Nothing => Err(hidden(records, user, path)?),
        Object::Path(path) => {
            let (mut chain, last) = resolve(records, path)?;
            let refusal = not_theirs(path, if is_shared(path) { "the administrators" } else { &last.node.owner });
            chain.push(last);
            if owns(records, user, path, &chain)? { Ok(object.clone()) } else { Err(refusal) }
        }
    }
}

impl Change<'_, '_> {
    /// Whether the user may add, replace or remove `path`, to which `chain` leads. Anyone may add
    /// to the root. A grant on a directory is for what is in it.
    pub fn check_writable(&self, path: &StorePath, chain: &[Link]) -> Result<()> {
        let user = &self.entry.user;
        let is_directory = chain.get(path.depth()).is_some_and(|link| link.node.directory().is_some());
        let within = || path.parent().filter(|_| is_directory).unwrap_or_else(|| path.clone());
        if owns(self.edit, user, path, chain)? || is_granted(self.edit, user, &within(), Right::Write)? {
            return Ok(());
        }
        let top = 1 + usize::from(is_among_tables(path));
        match chain.get(top) {
            Some(link) => Err(not_theirs(&path.prefix(top), &link.node.owner)),
            None if is_among_tables(path) => Err(Error::TableFiles(path.prefix(1))),
            None => Ok(()),
        }
    }

    /// A write takes up its quotas as it goes, so under one it may begin only if it could end.
    pub fn check_target(&self, target: &StorePath) -> Result<()> {
        let chain = descend(self.edit, target)?;
        let is_new_table = is_among_tables(target) && chain.get(2).is_none_or(|link| link.node.usage().tables == 0);
        if is_new_table
            || !is_limited(self.edit, target)?
            || is_granted(self.edit, &self.entry.user, target, Right::Write)?
        {
            return Ok(());
        }
        self.check_writable(target, &chain)
    }

    pub fn grant(&mut self, on: &Object, to: &str, right: Right) -> Result<()> {
        let grant = Grant { on: check_owned(self.edit, &self.entry.user, on)?, to: self.grantee(to)?, right };
        self.edit.put(&grant.key()?, &grant)
    }

    /// Who may no longer read may no longer write.
    pub fn revoke(&mut self, on: &Object, from: &str, right: Right) -> Result<()> {
        let path = check_owned(self.edit, &self.entry.user, on)?.path()?;
        self.take_grants(&grants_to(&path, &self.grantee(from)?), |grant| grant.right >= right).map(drop)
    }

    pub fn revoke_all_from(&mut self, name: &str) -> Result<()> {
        self.take_grants(&grants_under(&StorePath::root()), |grant| grant.to == name).map(drop)
    }

    /// Whatever takes the name next must not inherit them.
    pub fn drop_grants(&mut self, on: &StorePath) -> Result<()> {
        self.take_grants(&grants_under(on), |_| true).map(drop)
    }

    pub fn move_grants(&mut self, from: &StorePath, to: &Object) -> Result<()> {
        for mut grant in self.take_grants(&grants_under(from), |_| true)? {
            grant.on = match &grant.on {
                Object::Table(_) => to.clone(),
                Object::Path(path) => Object::Path(to.path()?.join(path.below(from).unwrap_or_default())?),
            };
            self.edit.put(&grant.key()?, &grant)?;
        }
        Ok(())
    }

    fn take_grants(&mut self, prefix: &Key<Grant>, is_taken: impl Fn(&Grant) -> bool) -> Result<Vec<Grant>> {
        let mut grants = self.edit.all(prefix)?;
        grants.retain(is_taken);
        grants.iter().try_for_each(|grant| self.edit.delete(&grant.key()?))?;
        Ok(grants)
    }

    fn grantee(&self, name: &str) -> Result<String> {
        if name.eq_ignore_ascii_case(PUBLIC) { Ok(PUBLIC.into()) } else { Ok(self.account(name)?.user.name) }
    }
}
