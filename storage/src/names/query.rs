//! Questions about the durable state. Each is answered from one snapshot.

use serde::{Deserialize, Serialize};

use super::catalog::table_directory;
use super::command::TableFile;
use super::journal;
use super::kv::Records;
use super::quota::is_limited;
use super::records::{Content, Node, Table, TableKind, key};
use super::tree::{children, find, resolve};
use crate::error::{Error, Result};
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
    Tables,
    /// The journal, which is for administrators only.
    Notes,
    Outcome {
        name: String,
    },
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

pub(super) fn answer(records: &impl Records, query: &Query) -> Result<Answer> {
    Ok(match query {
        Query::List { path, levels } => {
            let node = resolve(records, path)?.1.node;
            Answer::Listing(list(records, Status { path: path.clone(), node }, *levels)?)
        }
        Query::Glob { pattern, levels } => {
            let listings = glob(records, pattern)?.into_iter().map(|top| list(records, top, *levels));
            Answer::Listings(listings.collect::<Result<_>>()?)
        }
        Query::IsLimited { path } => Answer::IsLimited(is_limited(records, path)?),
        Query::Table { name } => {
            let table = records.get(&key::table(name))?;
            Answer::Table(table.map(|table| snapshot(records, table)).transpose()?)
        }
        Query::Tables => Answer::Tables(records.all(&key::tables())?),
        Query::Notes => Answer::Notes(journal::all_notes(records)?),
        Query::Outcome { name } => Answer::Outcome(journal::outcome(records, name)?),
    })
}

fn list(records: &impl Records, top: Status, levels: u32) -> Result<Vec<Status>> {
    let mut listing = Vec::new();
    let mut stack = vec![(top, levels)];
    while let Some((status, levels)) = stack.pop() {
        if levels > 0 {
            stack.extend(inside(records, &status)?.into_iter().rev().map(|child| (child, levels - 1)));
        }
        listing.push(status);
    }
    Ok(listing)
}

fn inside(records: &impl Records, parent: &Status) -> Result<Vec<Status>> {
    let Some(directory) = parent.node.directory() else { return Ok(Vec::new()) };
    let status = |(name, node): (String, Node)| Status { path: parent.path.child(&name), node };
    Ok(children(records, directory.id)?.into_iter().map(status).collect())
}

fn glob(records: &impl Records, pattern: &StorePath) -> Result<Vec<Status>> {
    let root = resolve(records, &StorePath::root())?.1.node;
    let mut matches = vec![Status { path: StorePath::root(), node: root }];
    for part in pattern.names() {
        let mut next = Vec::new();
        for parent in matches.into_iter().filter(|status| status.node.directory().is_some()) {
            let path = parent.path.child(part);
            if let Some(node) = find(records, &path)? {
                next.push(Status { path, node });
            } else if part == "**" {
                next.extend(list(records, parent, u32::MAX)?);
            } else if part.contains(['*', '?', '[']) {
                let wanted = glob::Pattern::new(part)
                    .map_err(|error| Error::BadPath { path: pattern.to_string(), reason: error.msg.into() })?;
                let all = inside(records, &parent)?;
                next.extend(all.into_iter().filter(|child| wanted.matches(child.path.name())));
            }
        }
        next.sort_by(|a, b| a.path.cmp(&b.path));
        next.dedup_by(|a, b| a.path == b.path);
        matches = next;
    }
    Ok(matches)
}

fn snapshot(records: &impl Records, table: Table) -> Result<TableSnapshot> {
    let mut files = Vec::new();
    if table.kind == TableKind::Stored {
        let directory = table_directory(&table.name)?;
        let top = Status { node: resolve(records, &directory)?.1.node, path: directory.clone() };
        for Status { path, node } in list(records, top, u32::MAX)? {
            if let (Content::File(file), Some(name)) = (node.content, path.below(&directory)) {
                files.push((name.to_owned(), file));
            }
        }
    }
    Ok(TableSnapshot { table, files })
}
