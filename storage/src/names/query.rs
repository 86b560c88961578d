//! Questions about the durable state. Each is answered from one snapshot, with only what the
//! user may read.

use serde::{Deserialize, Serialize};

use super::accounts::{User, all_users};
use super::catalog::table_directory;
use super::command::TableFile;
use super::journal;
use super::kv::Records;
use super::quota::is_limited;
use super::records::{Content, Node, Quota, Table, TableKind, key};
use super::rights::{Grant, Right, Sight, check_table, grants_seen, hidden, sight};
use super::tree::{children, resolve};
use crate::error::{Error, Result};
use crate::ids::BlockId;
use crate::path::StorePath;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    /// `path` itself, then what lies up to `levels` below it, parents first and in name order.
    List {
        path: StorePath,
        levels: u32,
    },
    /// The same for every match of a pattern. A name that exists is not read as a pattern.
    Glob {
        pattern: StorePath,
        levels: u32,
    },
    IsLimited {
        path: StorePath,
    },
    Table {
        name: String,
    },
    /// Without its files.
    TableAlone {
        name: String,
    },
    Tables,
    /// The journal, which is for administrators only.
    Notes,
    Outcome {
        name: String,
    },
    /// For administrators only.
    Users,
    Grants,
    /// The directories that have one.
    Quotas,
    /// Who is asking.
    Caller,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Listing(Vec<Status>),
    Listings(Vec<Vec<Status>>),
    IsLimited(bool),
    Table(Option<TableSnapshot>),
    Tables(Vec<Table>),
    Notes(Vec<(String, bytes::Bytes)>),
    Outcome(Option<bytes::Bytes>),
    Users(Vec<User>),
    Grants(Vec<Grant>),
    Caller(User),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub path: StorePath,
    pub node: Node,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSnapshot {
    pub table: Table,
    pub files: Vec<TableFile>,
}

pub(super) fn answer(records: &impl Records, user: &User, query: &Query) -> Result<Answer> {
    if user.is_worker() {
        return Err(Error::Denied("a worker's token may read no names".into()));
    }
    if matches!(query, Query::Notes | Query::Outcome { .. } | Query::Users) {
        user.check_admin()?;
    }
    let viewer = Viewer { records, user };
    Ok(match query {
        Query::List { path, levels } => Answer::Listing(viewer.list(viewer.status(path)?, *levels, |_| true)?),
        Query::Glob { pattern, levels } => {
            let listings = viewer.glob(pattern)?.into_iter().map(|top| viewer.list(top, *levels, |_| true));
            Answer::Listings(listings.collect::<Result<_>>()?)
        }
        Query::IsLimited { path } => Answer::IsLimited(is_limited(records, path)?),
        Query::Table { name } => {
            let table = records.get(&key::table(name))?;
            Answer::Table(table.map(|table| viewer.snapshot(table)).transpose()?)
        }
        Query::TableAlone { name } => {
            let table = records.get(&key::table(name))?;
            table.iter().try_for_each(|table| check_table(records, user, table, Right::Read))?;
            Answer::Tables(Vec::from_iter(table))
        }
        Query::Tables => Answer::Tables(viewer.tables()?),
        Query::Notes => Answer::Notes(journal::all_notes(records)?),
        Query::Outcome { name } => Answer::Outcome(journal::outcome(records, name)?),
        Query::Caller => Answer::Caller(user.clone()),
        Query::Users => Answer::Users(all_users(records)?),
        Query::Grants => Answer::Grants(grants_seen(records, user)?),
        Query::Quotas => {
            let has_quota = |node: &Node| node.directory().is_some_and(|directory| directory.quota != Quota::default());
            Answer::Listing(viewer.list(viewer.status(&StorePath::root())?, u32::MAX, has_quota)?)
        }
    })
}

struct Viewer<'a, R> {
    records: &'a R,
    user: &'a User,
}

/// A node that is in sight, and how much of it is.
type Seen = (Status, Sight);

impl<R: Records> Viewer<'_, R> {
    fn status(&self, path: &StorePath) -> Result<Seen> {
        match sight(self.records, self.user, path)? {
            Sight::Nothing => Err(hidden(self.records, self.user, path)?),
            sight => Ok((Status { path: path.clone(), node: resolve(self.records, path)?.1.node }, sight)),
        }
    }

    fn list(&self, top: Seen, levels: u32, is_wanted: impl Fn(&Node) -> bool) -> Result<Vec<Status>> {
        let mut listing = Vec::new();
        self.walk(top, levels, |(status, _)| listing.extend(is_wanted(&status.node).then_some(status)))?;
        Ok(listing)
    }

    fn walk(&self, top: Seen, levels: u32, mut visit: impl FnMut(Seen)) -> Result<()> {
        let mut stack = vec![(top, levels)];
        while let Some((seen, levels)) = stack.pop() {
            if levels > 0 {
                stack.extend(self.inside(&seen)?.into_iter().rev().map(|child| (child, levels - 1)));
            }
            visit(seen);
        }
        Ok(())
    }

    fn inside(&self, (parent, of_parent): &Seen) -> Result<Vec<Seen>> {
        let Some(directory) = parent.node.directory() else { return Ok(Vec::new()) };
        let mut inside = Vec::new();
        for (name, node) in children(self.records, directory.id)? {
            let path = parent.path.child(&name);
            let sight = if *of_parent == Sight::Whole { Sight::Whole } else { sight(self.records, self.user, &path)? };
            inside.extend((sight != Sight::Nothing).then_some((Status { path, node }, sight)));
        }
        Ok(inside)
    }

    /// A wildcard passes over what is out of sight. A plain name that is out of sight is refused.
    fn glob(&self, pattern: &StorePath) -> Result<Vec<Seen>> {
        let is_wild = |part: &str| part.contains(['*', '?', '[']);
        let plain = pattern.names().take_while(|part| !is_wild(part)).count();
        let mut matches = match self.status(&pattern.prefix(plain)) {
            Err(Error::NotFound(_)) => Vec::new(),
            start => vec![start?],
        };
        for part in pattern.names().skip(plain) {
            let mut next = Vec::new();
            for parent in matches.into_iter().filter(|(status, _)| status.node.directory().is_some()) {
                match self.status(&parent.0.path.child(part)) {
                    Ok(named) => next.push(named),
                    Err(failure @ Error::Io(_)) => return Err(failure),
                    Err(_) if part == "**" => self.walk(parent, u32::MAX, |seen| next.push(seen))?,
                    Err(_) if is_wild(part) => {
                        let wanted = glob::Pattern::new(part)
                            .map_err(|error| Error::BadPath { path: pattern.to_string(), reason: error.msg.into() })?;
                        let all = self.inside(&parent)?;
                        next.extend(all.into_iter().filter(|(child, _)| wanted.matches(child.path.name())));
                    }
                    Err(_) => {}
                }
            }
            next.sort_by(|a, b| a.0.path.cmp(&b.0.path));
            next.dedup_by(|a, b| a.0.path == b.0.path);
            matches = next;
        }
        Ok(matches)
    }

    fn tables(&self) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for table in self.records.all(&key::tables())? {
            match check_table(self.records, self.user, &table, Right::Read) {
                Err(Error::Denied(_)) => {}
                checked => tables.push(checked.map(|()| table)?),
            }
        }
        Ok(tables)
    }

    fn snapshot(&self, table: Table) -> Result<TableSnapshot> {
        check_table(self.records, self.user, &table, Right::Read)?;
        let mut files = Vec::new();
        if table.kind == TableKind::Stored {
            let directory = table_directory(&table.name)?;
            let top = Status { node: resolve(self.records, &directory)?.1.node, path: directory.clone() };
            self.walk((top, Sight::Whole), u32::MAX, |(Status { path, node }, _)| {
                if let (Content::File(file), Some(name)) = (node.content, path.below(&directory)) {
                    files.push((name.to_owned(), file));
                }
            })?;
        }
        Ok(TableSnapshot { table, files })
    }
}

impl Answer {
    /// Of the files that it lists.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = BlockId> {
        let (listings, table) = match self {
            Answer::Listing(listing) => (std::slice::from_ref(listing), None),
            Answer::Listings(listings) => (&listings[..], None),
            Answer::Table(table) => (&[][..], table.as_ref()),
            _ => (&[][..], None),
        };
        let listed = listings.iter().flatten().filter_map(|status| status.node.file());
        let files = listed.chain(table.into_iter().flat_map(|table| &table.files).map(|(_, file)| file));
        files.flat_map(|file| &file.blocks).map(|block| block.id)
    }
}
