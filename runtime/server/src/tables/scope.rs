//! One statement's view of the tables, each of which is looked up once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_expr::TableSource;
use mapfold_files::Dataset;
use mapfold_sql::{Catalog, Options, Relation, Settings, SqlError, TableName};
use mapfold_stages::{FileTable, MemoryTable};
use mapfold_storage::names::{Command, Table, TableFile, TableSnapshot};
use mapfold_storage::net::lock;
use mapfold_storage::{Lease, LeaseId, Pin, Store, StorePath};

use super::definition::{Columns, Definition, FILE_COLUMN, Layout, decode};
use super::information::Information;
use super::resolve::StoredSource;
use super::temporary::{Kept, Temporary};
use super::{Result, Storage, SystemTables, Tables, mfs, refused, unreadable};
use crate::journal::Record;

/// Keep it until the statement's job has ended: it keeps the files that the job reads.
pub struct Scope {
    pub(super) storage: Arc<Storage>,
    temporary: Arc<Mutex<Temporary>>,
    system: SystemTables,
    pub(super) settings: Settings,
    pub(super) record: Option<Arc<Record>>,
    pin: Mutex<Option<Pin>>,
    /// By lower-case name.
    seen: Mutex<BTreeMap<String, Option<Arc<Entry>>>>,
    added_to: Mutex<Option<Arc<Entry>>>,
}

/// One version of a table or view.
pub(super) struct Entry {
    pub table: Table,
    pub definition: Definition,
    pub files: Vec<TableFile>,
    pub is_temporary: bool,
    _leases: Vec<Arc<Lease>>,
}

impl Entry {
    fn new(Kept { snapshot: TableSnapshot { table, files }, leases }: Kept, is_temporary: bool) -> Result<Arc<Entry>> {
        Ok(Arc::new(Entry { definition: decode(&table.definition)?, table, files, is_temporary, _leases: leases }))
    }

    pub fn layout(&self) -> Result<&Layout> {
        let (what, hint) = match &self.definition {
            Definition::Stored(layout) => return Ok(layout),
            Definition::External { .. } => ("an external table", "copy it with CREATE TABLE name AS SELECT ..."),
            Definition::View { .. } => ("a view", "change the tables that it reads"),
        };
        Err(SqlError::new(format!("{} is {what}, which cannot be changed", self.table.name)).with_hint(hint))
    }
}

/// There is one schema for users' tables.
pub(super) fn plain(name: &TableName) -> Result<&str> {
    match &name.schema {
        None => Ok(&name.name),
        Some(schema) => Err(SqlError::new(format!("tables cannot be made or changed in schema {schema}"))
            .with_hint(format!("write just {}", name.name))),
    }
}

impl Scope {
    pub(super) fn new(tables: &Tables, settings: Settings) -> Scope {
        let (storage, temporary, system) = (tables.storage.clone(), tables.temporary.clone(), tables.system.clone());
        Scope {
            storage,
            temporary,
            system,
            settings,
            record: None,
            pin: Mutex::default(),
            seen: Mutex::default(),
            added_to: Mutex::default(),
        }
    }

    /// For a statement that may run again, and must then see and write what it did before.
    pub(crate) fn keeping(self, record: Option<Arc<Record>>) -> Scope {
        Scope { record, ..self }
    }

    /// Whether a temporary table has this name, or had it.
    pub(super) fn hides(&self, name: &str) -> bool {
        lock(&self.temporary).names().contains(&name.to_lowercase())
    }

    /// Lets a lost temporary table's name be used again. Returns whether it was one's.
    pub(super) fn bury(&self, name: &str) -> bool {
        lock(&self.temporary).lost.remove(&name.to_lowercase())
    }

    /// A temporary table hides a stored one of the same name.
    pub(super) fn entry(&self, name: &str) -> Result<Option<Arc<Entry>>> {
        let mut seen = lock(&self.seen);
        if let Some(entry) = seen.get(&name.to_lowercase()) {
            return Ok(entry.clone());
        }
        let entry = match self.entry_in(true, name)? {
            None => self.entry_in(false, name)?,
            temporary => temporary,
        };
        seen.insert(name.to_lowercase(), entry.clone());
        Ok(entry)
    }

    pub(super) fn entry_in(&self, is_temporary: bool, name: &str) -> Result<Option<Arc<Entry>>> {
        let kept = if is_temporary {
            let temporary = lock(&self.temporary);
            if temporary.lost.contains(&name.to_lowercase()) {
                return Err(SqlError::new(format!(
                    "temporary table {name} was lost with the master that held this session"
                ))
                .with_hint("create it again, or drop it"));
            }
            temporary.get(name)
        } else if let Some(store) = self.storage.store.existing()? {
            self.take_pin(&store)?;
            let look = || store.table(name).map_err(refused);
            self.record
                .as_ref()
                .map_or_else(look, |record| record.table(name, look))?
                .map(|snapshot| Kept { snapshot, leases: Vec::new() })
        } else {
            None
        };
        kept.map(|kept| Entry::new(kept, is_temporary)).transpose()
    }

    /// A table that rows are to be added to. Unless the statement has read it, its files are not
    /// listed, or each INSERT would take longer than the last.
    pub(super) fn for_adding(&self, name: &TableName) -> Result<Arc<Entry>> {
        let key = plain(name)?.to_lowercase();
        if let Some(entry) = lock(&self.added_to).clone() {
            return Ok(entry);
        }
        let is_stored = !self.hides(&key) && !lock(&self.seen).contains_key(&key);
        let alone = match self.storage.store.existing()?.filter(|_| is_stored) {
            Some(store) => {
                let look = || {
                    store
                        .table_alone(&key)
                        .map(|table| table.map(|table| TableSnapshot { table, files: Vec::new() }))
                        .map_err(refused)
                };
                self.record.as_ref().map_or_else(look, |record| record.table_added_to(look))?
            }
            None => None,
        };
        let entry = alone
            .map_or_else(|| self.existing(name), |snapshot| Entry::new(Kept { snapshot, leases: Vec::new() }, false))?;
        Ok(lock(&self.added_to).insert(entry).clone())
    }

    pub(super) fn existing(&self, name: &TableName) -> Result<Arc<Entry>> {
        let missing = || SqlError::new(format!("table {name} does not exist")).with_hint("list them with SHOW TABLES");
        self.entry(plain(name)?)?.ok_or_else(missing)
    }

    /// Every table and view that can be named, in order.
    pub(super) fn visible(&self) -> Result<Vec<String>> {
        let stored = self.storage.store.existing()?.map(|store| store.tables()).transpose().map_err(refused)?;
        let temporary = lock(&self.temporary);
        let all = stored.iter().flatten().chain(temporary.tables());
        let by_key: BTreeMap<_, _> = all.map(|table| (table.name.to_lowercase(), table.name.clone())).collect();
        Ok(by_key.into_values().collect())
    }

    fn take_pin(&self, store: &Store) -> Result<()> {
        let mut pin = lock(&self.pin);
        if pin.is_none() {
            let pin = pin.insert(store.pin().map_err(refused)?);
            self.record.iter().for_each(|record| record.note_pin(pin));
        }
        Ok(())
    }

    pub(super) fn store(&self) -> Result<Store> {
        self.storage.store.get().map_err(refused)
    }

    /// For the statement's one write.
    pub(crate) fn lease(&self, target: &StorePath, replaces: bool) -> Result<Lease> {
        let open = || self.store()?.lease(target, replaces).map_err(refused);
        self.record.as_ref().map_or_else(open, |record| record.lease(open))
    }

    /// Makes a statement's one change, which also publishes what `lease` wrote. If the statement is
    /// sent again, it is told that it changed `rows`.
    pub(crate) fn commit(
        &self,
        is_temporary: bool,
        (lease, rows): (Option<Lease>, Option<u64>),
        command: impl FnOnce(Option<LeaseId>) -> Command,
    ) -> mapfold_storage::Result<()> {
        match lease {
            _ if is_temporary => lock(&self.temporary).apply(command(None), lease),
            Some(lease) => lease.finish_by(|_, lease| self.conclude(rows, vec![command(Some(lease))])),
            None => self.conclude(rows, vec![command(None)]),
        }
    }

    pub(super) fn conclude(&self, rows: Option<u64>, commands: Vec<Command>) -> mapfold_storage::Result<()> {
        let store = self.storage.store.get()?;
        match &self.record {
            Some(record) => record.conclude(&store, rows, &commands),
            None => commands.into_iter().try_for_each(|command| store.run(command)),
        }
    }

    pub(super) fn dataset(&self, locations: &[String], options: &Options, columns: &Columns) -> Result<Dataset> {
        if locations.iter().any(|location| mfs::strip_scheme(location).is_some()) {
            self.take_pin(&self.store()?)?;
        }
        let declared = (!columns.0.is_empty()).then(|| columns.schema());
        let look = |location: &str| self.storage.files.list(location);
        let list = |location: &str| {
            self.record.as_ref().map_or_else(|| look(location), |record| record.listing(location, || look(location)))
        };
        self.storage.files.open_all(locations, list, options, declared).map_err(unreadable)
    }
}

fn as_target(entry: Arc<Entry>) -> Result<Arc<dyn TableSource>> {
    let mut fields = entry.layout()?.columns.schema().fields().to_vec();
    fields.push(Arc::new(Field::new(FILE_COLUMN, DataType::Int64, true)));
    Ok(Arc::new(StoredSource { entry, schema: Arc::new(Schema::new(fields)), is_target: true }))
}

impl Catalog for Scope {
    fn relation(&self, name: &TableName) -> Result<Option<Relation>> {
        match name.schema.as_deref() {
            None => {}
            Some("information_schema") => {
                return Ok(Information::named(&name.name).map(|table| Relation::Table(Arc::new(table))));
            }
            Some("system") => {
                let rows = (self.system)(&name.name.to_lowercase());
                return Ok(rows.map(|rows| Relation::Table(Arc::new(MemoryTable(rows)))));
            }
            Some(_) => return Ok(None),
        }
        let Some(entry) = self.entry(&name.name)? else { return Ok(None) };
        Ok(Some(match &entry.definition {
            Definition::Stored(layout) => {
                let schema = layout.columns.schema();
                Relation::Table(Arc::new(StoredSource { entry, schema, is_target: false }))
            }
            Definition::External { location, columns, options } => {
                Relation::Table(Arc::new(FileTable(self.dataset(std::slice::from_ref(location), options, columns)?)))
            }
            Definition::View { sql } => Relation::View(sql.clone()),
        }))
    }

    fn target(&self, name: &TableName) -> Result<Arc<dyn TableSource>> {
        as_target(self.existing(name)?)
    }

    fn insert_target(&self, name: &TableName) -> Result<Arc<dyn TableSource>> {
        as_target(self.for_adding(name)?)
    }

    fn open(&self, paths: &[String], format: Option<&str>, options: &Options) -> Result<Arc<dyn TableSource>> {
        let mut options = options.clone();
        if let Some(format) = format {
            options.entry("format".into()).or_insert_with(|| format.into());
        }
        Ok(Arc::new(FileTable(self.dataset(paths, &options, &Columns(Vec::new()))?)))
    }

    fn absolute(&self, path: &str) -> Result<String> {
        self.storage.files.absolute(path).map_err(unreadable)
    }

    fn names(&self) -> Vec<String> {
        self.visible().unwrap_or_default()
    }
}
