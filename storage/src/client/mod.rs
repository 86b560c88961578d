//! The client. Its calls block, and mean the same whether the store is embedded or a cluster.

mod embedded;
pub(crate) mod fsck;
mod journal;
mod objects;
mod read;
mod remote;
mod write;

use std::any::Any;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

pub use self::fsck::Health;
pub use self::read::FileReader;
pub use self::write::{Cut, FileWriter, Lease, Ticket};
use crate::access::Credential;
use crate::disk::Replica;
use crate::error::{Error, Result};
use crate::ids::{BlockId, LeaseId, LogIndex};
use crate::name_node::Reign;
use crate::names::{Answer, Block, Command, Grant, Names, Query, Status, Table, TableSnapshot, User};
use crate::path::StorePath;
use crate::protocol::{Address, Census, MasterStatus, NodeStatus, Request};
use crate::settings::Settings;

/// A handle on a store. Cheap to clone.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    /// On whose behalf commands are given, if not the token's owner.
    user: Option<User>,
}

/// While it lives, any file listed after it was taken stays readable, even if removed.
pub struct Pin {
    /// The last command before it was taken.
    pub at: LogIndex,
    _hold: Hold,
}

/// Shows that its process is alive, until it is dropped.
type Hold = Box<dyn Any + Send + Sync>;

/// What differs between calls within a process and calls over the network.
trait Backend: Send + Sync {
    fn settings(&self) -> &Settings;
    fn run(&self, user: Option<User>, command: Command) -> Result<()>;
    fn query(&self, user: Option<User>, query: Query) -> Result<Answer>;
    /// As of now, unless `at` says when.
    fn pin(self: Arc<Self>, at: Option<LogIndex>) -> Result<Pin>;
    /// Taken before the lease is opened and dropped after it has ended.
    fn hold_lease(self: Arc<Self>, lease: LeaseId) -> Result<Hold>;
    /// Gives up a lease, or leaves it to run out if that would take waiting.
    fn abandon(&self, lease: LeaseId);
    fn write_block(&self, id: BlockId, data: Bytes, replication: u8) -> Result<()>;
    /// The replica on this machine's disk.
    fn local(&self, block: Block) -> Result<Replica>;
    /// For each block, the data nodes that serve it.
    fn locate(&self, blocks: Vec<BlockId>) -> Result<Vec<Vec<Address>>>;
    fn fetch(&self, from: &Address, block: Block, range: std::ops::Range<u64>) -> Result<Bytes>;
    fn verify(&self, on: &Address, block: Block) -> Result<()>;
    fn nodes(&self) -> Result<Vec<NodeStatus>>;
    fn census(&self) -> Result<Census>;
    fn masters(&self) -> Result<Vec<MasterStatus>>;
    fn change_masters(&self, request: Request) -> Result<()>;
    /// If they are in this process.
    fn names(&self) -> Option<Arc<Names>>;
}

impl Store {
    /// The store in a data directory, made if there is none. Many processes may have it open.
    pub fn embedded(data_dir: &Path) -> Result<Store> {
        Ok(Store { backend: Arc::new(embedded::Embedded::open(&data_dir.join(embedded::FOLDER))?), user: None })
    }

    pub fn exists_in(data_dir: &Path) -> bool {
        data_dir.join(embedded::FOLDER).exists()
    }

    /// `beside` is the directory of a data node on this machine, whose blocks are then read
    /// straight from disk and which gets the first replica of what is written.
    pub fn connect(masters: &[String], token: &str, beside: Option<&Path>) -> Result<Store> {
        Store::connect_with(masters, &Credential::Token(token.into()), beside)
    }

    pub fn connect_with(masters: &[String], credential: &Credential, beside: Option<&Path>) -> Result<Store> {
        Ok(Store { backend: Arc::new(remote::Remote::connect(masters, credential, beside)?), user: None })
    }

    pub(crate) fn of_reign(reign: Arc<Reign>) -> Result<Store> {
        Ok(Store { backend: Arc::new(remote::Remote::within(reign)?), user: None })
    }

    pub(crate) fn names(&self) -> Option<Arc<Names>> {
        self.backend.names()
    }

    /// The same store with only the rights of `user`. Only an administrator may act for another.
    pub fn acting_for(&self, user: User) -> Store {
        Store { backend: self.backend.clone(), user: Some(user) }
    }

    pub fn settings(&self) -> &Settings {
        self.backend.settings()
    }

    /// Returns once the command is durable.
    pub fn run(&self, command: Command) -> Result<()> {
        self.backend.run(self.user.clone(), command)
    }

    pub fn pin(&self) -> Result<Pin> {
        self.backend.clone().pin(None)
    }

    /// Takes over from a pin that another process held until a moment ago.
    pub fn pin_at(&self, at: LogIndex) -> Result<Pin> {
        self.backend.clone().pin(Some(at))
    }

    pub(crate) fn ask(&self, query: Query) -> Result<Answer> {
        self.backend.query(self.user.clone(), query)
    }

    /// `path` itself, then what lies up to `levels` below it, parents first and in name order.
    pub fn list(&self, path: &StorePath, levels: u32) -> Result<Vec<Status>> {
        match self.ask(Query::List { path: path.clone(), levels })? {
            Answer::Listing(listing) => Ok(listing),
            _ => Err(wrong_answer()),
        }
    }

    pub fn status(&self, path: &StorePath) -> Result<Option<Status>> {
        match self.list(path, 0) {
            Err(Error::NotFound(_)) => Ok(None),
            listing => Ok(listing?.pop()),
        }
    }

    /// A listing for each match. Having none is an error.
    pub fn glob(&self, pattern: &StorePath, levels: u32) -> Result<Vec<Vec<Status>>> {
        match self.ask(Query::Glob { pattern: pattern.clone(), levels })? {
            Answer::Listings(all) if all.is_empty() => Err(Error::NotFound(pattern.clone())),
            Answer::Listings(all) => Ok(all),
            _ => Err(wrong_answer()),
        }
    }

    pub fn table(&self, name: &str) -> Result<Option<TableSnapshot>> {
        match self.ask(Query::Table { name: name.into() })? {
            Answer::Table(table) => Ok(table),
            _ => Err(wrong_answer()),
        }
    }

    /// Without its files, of which there may be many.
    pub fn table_alone(&self, name: &str) -> Result<Option<Table>> {
        match self.ask(Query::TableAlone { name: name.into() })? {
            Answer::Tables(mut found) => Ok(found.pop()),
            _ => Err(wrong_answer()),
        }
    }

    pub fn tables(&self) -> Result<Vec<Table>> {
        match self.ask(Query::Tables)? {
            Answer::Tables(tables) => Ok(tables),
            _ => Err(wrong_answer()),
        }
    }

    /// The directories that have a quota. It walks the whole tree.
    pub fn quotas(&self) -> Result<Vec<Status>> {
        match self.ask(Query::Quotas)? {
            Answer::Listing(listing) => Ok(listing),
            _ => Err(wrong_answer()),
        }
    }

    pub fn users(&self) -> Result<Vec<User>> {
        match self.ask(Query::Users)? {
            Answer::Users(users) => Ok(users),
            _ => Err(wrong_answer()),
        }
    }

    /// Those that the user has, and those on what the user owns.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        match self.ask(Query::Grants)? {
            Answer::Grants(grants) => Ok(grants),
            _ => Err(wrong_answer()),
        }
    }

    /// For each block, the data nodes that have it, best first.
    pub fn locate(&self, blocks: Vec<BlockId>) -> Result<Vec<Vec<Address>>> {
        self.backend.locate(blocks)
    }

    pub fn nodes(&self) -> Result<Vec<NodeStatus>> {
        self.backend.nodes()
    }

    pub fn census(&self) -> Result<Census> {
        self.backend.census()
    }

    /// An embedded store has none.
    pub fn masters(&self) -> Result<Vec<MasterStatus>> {
        self.backend.masters()
    }

    /// Returns once the master that runs at `url` has the log and a vote.
    pub fn add_master(&self, url: &str) -> Result<()> {
        self.backend.change_masters(Request::AddMaster(url.into()))
    }

    /// `name` is its id or URL.
    pub fn remove_master(&self, name: &str) -> Result<()> {
        self.backend.change_masters(Request::RemoveMaster(name.into()))
    }
}

fn wrong_answer() -> Error {
    Error::Incompatible("the master answered another question".into())
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Store")
    }
}
