//! The block store's health, and its files. The store itself decides what a viewer may see.

use askama::Template;
use axum::response::Response;
use mapfold_storage::names::{Content, Status, User};
use mapfold_storage::protocol::{Census, NodeStatus};
use mapfold_storage::{Store, StorePath};
use serde::Serialize;

use super::page::{PAGE_ROWS, Problem, Viewer, next_skip};
use super::words::Count;
use crate::Engine;

#[derive(Template, Serialize)]
#[template(path = "store.html")]
pub(super) struct Summary {
    pub used_bytes: u64,
    pub free_bytes: u64,
    pub blocks: Census,
    pub nodes: Vec<Node>,
    quotas: Vec<Entry>,
}

#[derive(Serialize)]
pub(super) struct Node {
    url: String,
    rack: String,
    pub state: &'static str,
    blocks: u64,
    used_bytes: u64,
    free_bytes: u64,
}

/// A file, or a directory with all that is under it.
#[derive(Serialize)]
struct Entry {
    path: StorePath,
    kind: &'static str,
    owner: String,
    modified_micros: u64,
    bytes: u64,
    /// Bytes times replicas.
    space: u64,
    names: u64,
    replication: Option<u8>,
    space_quota: Option<u64>,
    name_quota: Option<u64>,
}

#[derive(Template, Serialize)]
#[template(path = "files.html")]
struct Files {
    #[serde(flatten)]
    own: Entry,
    entries: Vec<Entry>,
    blocks: Vec<Block>,
    next_skip: Option<usize>,
}

#[derive(Serialize)]
struct Block {
    id: String,
    bytes: u64,
    replicas: Vec<String>,
}

impl From<Status> for Entry {
    fn from(Status { path, node }: Status) -> Self {
        let (kind, bytes, space, names, replication, quota) = match node.content {
            Content::File(file) => (
                "file",
                file.size(),
                file.size() * u64::from(file.replication),
                1,
                Some(file.replication),
                Default::default(),
            ),
            Content::Directory(own) => {
                let (kind, usage) = (if own.is_table { "table" } else { "directory" }, own.usage);
                (kind, usage.bytes, usage.space, usage.files + usage.directories, None, own.quota)
            }
        };
        let (owner, modified_micros) = (node.owner, node.modified_ms * 1000);
        Self {
            path,
            kind,
            owner,
            modified_micros,
            bytes,
            space,
            names,
            replication,
            space_quota: quota.space,
            name_quota: quota.names,
        }
    }
}

impl From<NodeStatus> for Node {
    fn from(node: NodeStatus) -> Self {
        let state = match (node.is_live, node.draining) {
            (false, _) => "lost",
            (true, true) => "draining",
            (true, false) => "live",
        };
        Self {
            url: node.address.url,
            rack: node.rack,
            state,
            blocks: node.blocks,
            used_bytes: node.bytes,
            free_bytes: node.free,
        }
    }
}

impl Files {
    /// The directories down to this one, without the root.
    fn trail(&self) -> Vec<StorePath> {
        (1..=self.own.path.depth()).map(|depth| self.own.path.prefix(depth)).collect()
    }
}

fn store(engine: &Engine, user: &User) -> Result<Store, Problem> {
    Ok(engine.storage().store()?.acting_for(user.clone()))
}

impl Summary {
    pub fn of(engine: &Engine, user: &User) -> Result<Self, Problem> {
        let store = store(engine, user)?;
        let nodes: Vec<Node> = store.nodes()?.into_iter().map(Into::into).collect();
        let live = || nodes.iter().filter(|node| node.state != "lost");
        Ok(Self {
            used_bytes: live().map(|node| node.used_bytes).sum(),
            free_bytes: live().map(|node| node.free_bytes).sum(),
            blocks: store.census()?,
            quotas: store.quotas()?.into_iter().map(Into::into).collect(),
            nodes,
        })
    }
}

pub(super) fn summary(engine: &Engine, viewer: &Viewer) -> Result<Response, Problem> {
    Ok(viewer.show(&Summary::of(engine, &viewer.user)?))
}

pub(super) fn files(engine: &Engine, viewer: &Viewer) -> Result<Response, Problem> {
    let (store, skip) = (store(engine, &viewer.user)?, viewer.skip());
    let path = StorePath::parse(viewer.parameter("path").as_deref().unwrap_or("/"))?;
    let mut listing = store.list(&path, 1)?.into_iter();
    let own = listing.next().ok_or(mapfold_storage::Error::NotFound(path))?;
    let all_blocks = if let Content::File(file) = &own.node.content { &file.blocks[..] } else { &[] };
    let shown = || all_blocks.iter().skip(skip).take(PAGE_ROWS);
    let blocks = shown().zip(store.locate(shown().map(|block| block.id).collect())?).map(|(block, places)| Block {
        id: block.id.to_string(),
        bytes: block.len,
        replicas: places.into_iter().map(|place| place.url).collect(),
    });
    Ok(viewer.show(&Files {
        blocks: blocks.collect(),
        next_skip: next_skip(skip, listing.len().max(all_blocks.len())),
        entries: listing.skip(skip).take(PAGE_ROWS).map(Into::into).collect(),
        own: own.into(),
    }))
}
