//! The catalog, and tables kept as Parquet in the block store.
//!
//! ```text
//! Storage (a process) ─► Tables (a session) ─► Scope (a statement)
//!
//! read    Scope::relation ─► a snapshot ─► Scope::resolve: only the partitions wanted
//! write   a lease ─► each task's sink ─► receipts ─► one command that publishes them all
//! ```
//!
//! A statement sees one version of each table, and the store is opened only if it is needed.

mod copy;
mod define;
mod definition;
mod grants;
mod information;
mod mfs;
mod partitions;
mod resolve;
mod rows;
mod scope;
mod sink;
mod temporary;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use mapfold_files::{FileSystem, Files};
use mapfold_sql::{Query, Settings, SqlError, Statement};
use mapfold_storage::Store;
use mapfold_storage::names::User;
use mapfold_storage::net::lock;

pub(crate) use self::mfs::{Stored, is_in_store, upload};
pub use self::scope::Scope;
use self::temporary::Temporary;

type Result<T, E = SqlError> = std::result::Result<T, E>;

/// Compiles and runs a query. Given a table's name and a sink's order, its tasks write their rows
/// and give their receipts instead.
pub type Run<'a, E> = &'a mut dyn FnMut(Query, Option<(String, Vec<u8>)>) -> Result<Vec<RecordBatch>, E>;

/// The block store, as tasks and sessions use it.
pub struct Storage {
    store: LazyStore,
    files: Files,
}

#[derive(Clone)]
struct LazyStore {
    /// `None` for a cluster's store, which is open from the start.
    data_dir: Option<PathBuf>,
    opened: Arc<Mutex<Option<Store>>>,
    user: User,
}

/// Gives the rows of `system.NAME`.
pub type SystemTables = Arc<dyn Fn(&str) -> Option<RecordBatch> + Send + Sync>;

/// A session's tables: those of the store, and its own temporary ones.
pub struct Tables {
    storage: Arc<Storage>,
    temporary: Arc<Mutex<Temporary>>,
    system: SystemTables,
}

#[derive(Debug)]
pub enum Outcome {
    Done,
    /// So many rows were inserted, updated or deleted.
    Changed(u64),
    Rows(RecordBatch),
}

impl Storage {
    pub fn embedded(data_dir: PathBuf) -> Arc<Storage> {
        Storage::new(
            LazyStore { data_dir: Some(data_dir), opened: Arc::default(), user: User::admin() },
            Files::default(),
        )
    }

    /// On a cluster's store, with `local` for the paths that have no scheme.
    pub fn on(store: Store, local: Arc<dyn FileSystem>) -> Arc<Storage> {
        let store = LazyStore { data_dir: None, opened: Arc::new(Mutex::new(Some(store))), user: User::admin() };
        Storage::new(store, Files::default()).confined(local)
    }

    /// The same store, with `local` for the paths that have no scheme.
    pub fn confined(&self, local: Arc<dyn FileSystem>) -> Arc<Storage> {
        Storage::new(self.store.clone(), self.files().with_system("file", local))
    }

    /// The same store and files, with only the rights of `user` over tables and `mfs://`.
    pub fn acting_for(&self, user: User) -> Arc<Storage> {
        Storage::new(LazyStore { user, ..self.store.clone() }, self.files())
    }

    /// The same store and files, and the remote places that `permits` allow.
    pub(crate) fn reaching(&self, permits: &crate::Permits) -> Arc<Storage> {
        Storage::new(self.store.clone(), crate::remote::mount(self.files(), permits))
    }

    fn new(store: LazyStore, files: Files) -> Arc<Storage> {
        Arc::new(Storage { files: files.with_system(mfs::SCHEME, Arc::new(store.clone())), store })
    }

    pub(crate) fn store(&self) -> mapfold_storage::Result<Store> {
        self.store.get()
    }

    /// Local files and `mfs://`.
    pub fn files(&self) -> Files {
        self.files.clone()
    }
}

impl LazyStore {
    fn get(&self) -> mapfold_storage::Result<Store> {
        let mut opened = lock(&self.opened);
        if let (None, Some(data_dir)) = (&*opened, &self.data_dir) {
            *opened = Some(Store::embedded(data_dir)?);
        }
        Ok(opened.as_ref().expect("a cluster's store is open").acting_for(self.user.clone()))
    }

    /// For questions, which are no reason to make a store.
    fn existing(&self) -> Result<Option<Store>> {
        self.data_dir.as_deref().is_none_or(Store::exists_in).then(|| self.get()).transpose().map_err(refused)
    }
}

impl Tables {
    pub fn new(storage: Arc<Storage>) -> Tables {
        Tables { storage, temporary: Arc::default(), system: Arc::new(|_| None) }
    }

    pub fn with_system(self, system: SystemTables) -> Tables {
        Tables { system, ..self }
    }

    /// As the session's user may use them.
    pub fn files(&self) -> Files {
        self.storage.files()
    }

    pub fn temporary_names(&self) -> BTreeSet<String> {
        lock(&self.temporary).names()
    }

    /// These temporary tables went with another master.
    pub fn mourn(&self, names: BTreeSet<String>) {
        lock(&self.temporary).lost.extend(names);
    }

    pub fn scope(&self, settings: &Settings) -> Scope {
        Scope::new(self, settings.clone())
    }
}

impl Scope {
    /// Runs a statement that changes or describes tables.
    pub fn execute<E: From<SqlError>>(&self, statement: Statement, run: Run<E>) -> Result<Outcome, E> {
        Ok(match statement {
            Statement::CreateTable { name, columns, query, partitioned_by, temporary, if_not_exists, or_replace } => {
                let layout = definition::Layout::new(columns, partitioned_by)?;
                let new = define::New { name, temporary, if_not_exists, or_replace };
                self.create_table(&new, layout, query, run)?
            }
            Statement::CreateExternalTable {
                name,
                format,
                location,
                columns,
                mut options,
                if_not_exists,
                or_replace,
            } => {
                options.extend(format.map(|format| ("format".into(), format)));
                let new = define::New { name, temporary: false, if_not_exists, or_replace };
                self.create_external_table(&new, &location, columns, options)?
            }
            Statement::CreateView { name, sql, temporary, if_not_exists, or_replace } => {
                self.create_view(&define::New { name, temporary, if_not_exists, or_replace }, sql)?
            }
            Statement::Drop { kind, names, if_exists } => self.drop_all(kind, &names, if_exists)?,
            Statement::AddColumn { table, column, if_not_exists } => self.add_column(&table, column, if_not_exists)?,
            Statement::Rename { kind, from, to } => self.rename(kind, &from, &to)?,
            Statement::Insert { table, query, overwrite, partition } => {
                self.insert(&table, query, overwrite, &partition, run)?
            }
            Statement::Change { table, touched, rewritten, assigned } => {
                self.change(&table, touched, rewritten, &assigned, run)?
            }
            Statement::Grant { on, user, is_write, is_revoked } => self.grant(&on, user, is_write, is_revoked)?,
            Statement::ShowGrants => Outcome::Rows(self.show_grants()?),
            Statement::ShowTables => Outcome::Rows(self.show_tables()?),
            Statement::Describe { columns } => Outcome::Rows(information::describe(&columns)),
            Statement::Query(_) | Statement::Explain { .. } | Statement::Copy { .. } | Statement::Set { .. } => {
                unreachable!("the session runs these itself")
            }
        })
    }
}

/// Sorts a store's error by its remedy, and parts its hint from its message.
fn file_error(error: mapfold_storage::Error) -> mapfold_files::Error {
    use mapfold_files::ErrorKind;
    use mapfold_storage::Error::{Io, NotFound, Unavailable, Unreadable};
    let kind = match error {
        NotFound(_) => ErrorKind::Io(std::io::ErrorKind::NotFound),
        Io(_) | Unavailable(_) | Unreadable { .. } => ErrorKind::Io(std::io::ErrorKind::Other),
        _ => ErrorKind::Invalid,
    };
    let text = error.to_string();
    let (message, hint) =
        text.split_once("\nhint: ").map_or((&text[..], None), |(message, hint)| (message, Some(hint)));
    mapfold_files::Error { kind, message: message.into(), hint: hint.map(Into::into) }
}

fn unreadable(mapfold_files::Error { message, hint, .. }: mapfold_files::Error) -> SqlError {
    SqlError { message, hint, position: None }
}

pub(crate) fn refused(error: mapfold_storage::Error) -> SqlError {
    unreadable(file_error(error))
}
