//! One statement's view of the tables. Each is looked up once, and its files are opened only when
//! the plan shows which of them are wanted.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::DataFusionError;
use datafusion_common::tree_node::Transformed;
use datafusion_expr::{Expr, LogicalPlan, TableScan, TableSource};
use mapfold_files::{Dataset, Format};
use mapfold_sql::{Catalog, Options, Query, Relation, Settings, SqlError, TableName};
use mapfold_stages::{FileTable, MemoryTable};
use mapfold_storage::names::{Command, Table, TableFile, TableSnapshot, table_directory};
use mapfold_storage::{Lease, LeaseId, Pin, Store};

use super::definition::{Columns, Definition, FILE_COLUMN, Layout, decode};
use super::information::Information;
use super::temporary::{Kept, Temporary};
use super::{Result, Storage, lock, mfs, partitions, refused, unreadable};

/// Keep it until the statement's job has ended: it keeps the files that the job reads.
pub struct Scope {
    storage: Arc<Storage>,
    temporary: Arc<Mutex<Temporary>>,
    pub(super) settings: Settings,
    pin: Mutex<Option<Pin>>,
    /// By lower-case name.
    seen: Mutex<BTreeMap<String, Option<Arc<Entry>>>>,
}

/// One version of a table or view.
pub(super) struct Entry {
    pub table: Table,
    pub definition: Definition,
    pub files: Vec<TableFile>,
    pub is_temporary: bool,
    _leases: Vec<Arc<Lease>>,
}

/// A stored table in a plan that has not been resolved.
struct StoredSource {
    entry: Arc<Entry>,
    schema: SchemaRef,
    /// Whether this scan is of the table that the statement changes, with [`FILE_COLUMN`].
    is_target: bool,
}

impl TableSource for StoredSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Entry {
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
    pub(super) fn new(storage: Arc<Storage>, temporary: Arc<Mutex<Temporary>>, settings: Settings) -> Scope {
        Scope { storage, temporary, settings, pin: Mutex::default(), seen: Mutex::default() }
    }

    /// Puts files in place of the stored tables that a query reads.
    pub fn resolve(&self, query: Query) -> Result<Query> {
        self.resolve_within(query, None)
    }

    /// With `files`, the statement's target has only the files of those numbers.
    pub(super) fn resolve_within(&self, query: Query, files: Option<&BTreeSet<usize>>) -> Result<Query> {
        let mut failure = None;
        let mut resolve = |scan: &TableScan, filter: Option<&Expr>| match self.source(scan, filter, files) {
            Ok(source) => Ok(source.map(|source| LogicalPlan::TableScan(TableScan { source, ..scan.clone() }))),
            Err(error) => Err(DataFusionError::Plan(failure.insert(error).message.clone())),
        };
        let resolved = query.plan.transform_down_with_subqueries(|node| {
            let replacement = match &node {
                LogicalPlan::TableScan(scan) => resolve(scan, None)?,
                LogicalPlan::Filter(filter) if let LogicalPlan::TableScan(scan) = filter.input.as_ref() => {
                    resolve(scan, Some(&filter.predicate))?.map(|scan| {
                        let mut filter = filter.clone();
                        filter.input = Arc::new(scan);
                        LogicalPlan::Filter(filter)
                    })
                }
                _ => None,
            };
            Ok(replacement.map_or(Transformed::no(node), Transformed::yes))
        });
        let plan = resolved.map_err(|error| failure.unwrap_or_else(|| error.into()))?.data;
        Ok(Query { plan, ..query })
    }

    fn source(
        &self,
        scan: &TableScan,
        filter: Option<&Expr>,
        only: Option<&BTreeSet<usize>>,
    ) -> Result<Option<Arc<dyn TableSource>>> {
        let source: &dyn Any = scan.source.as_ref();
        if let Some(information) = source.downcast_ref::<Information>() {
            return Ok(Some(Arc::new(MemoryTable(information.rows(self)?))));
        }
        let Some(StoredSource { entry, schema, is_target }) = source.downcast_ref() else { return Ok(None) };
        let names: Vec<&str> = entry.files.iter().map(|(name, _)| name.as_str()).collect();
        let keys = &entry.layout()?.partitioned_by;
        let wanted = filter.map(|filter| partitions::wanted(&names, keys, scan, filter, &self.settings.time_zone));
        let directory = table_directory(&entry.table.name).map_err(refused)?;
        let mut files = Vec::new();
        for (number, (name, file)) in entry.files.iter().enumerate() {
            if wanted.as_ref().is_some_and(|wanted| !wanted[number]) {
                continue;
            }
            // The reader takes a column from a folder's name.
            match is_target {
                true if only.is_some_and(|only| !only.contains(&number)) => {}
                true => files.push(mfs::file_info(&format!("{directory}/{FILE_COLUMN}={number}/{name}"), file)),
                false => files.push(mfs::file_info(&format!("{directory}/{name}"), file)),
            }
        }
        let dataset = self.storage.files.open_files(files, Format::Parquet, schema.clone()).map_err(unreadable)?;
        Ok(Some(Arc::new(FileTable(dataset))))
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
            lock(&self.temporary).get(name)
        } else if let Some(store) = self.storage.store.existing()? {
            self.take_pin(&store)?;
            store.table(name).map_err(refused)?.map(|snapshot| Kept { snapshot, leases: Vec::new() })
        } else {
            None
        };
        let Some(Kept { snapshot: TableSnapshot { table, files }, leases }) = kept else { return Ok(None) };
        Ok(Some(Arc::new(Entry {
            definition: decode(&table.definition)?,
            table,
            files,
            is_temporary,
            _leases: leases,
        })))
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
            *pin = Some(store.pin().map_err(refused)?);
        }
        Ok(())
    }

    pub(super) fn store(&self) -> Result<Store> {
        self.storage.store.get().map_err(refused)
    }

    /// Makes a statement's one change, which also publishes what `lease` wrote.
    pub(super) fn commit(
        &self,
        is_temporary: bool,
        lease: Option<Lease>,
        command: impl FnOnce(Option<LeaseId>) -> Command,
    ) -> mapfold_storage::Result<()> {
        match lease {
            _ if is_temporary => lock(&self.temporary).apply(command(None), lease),
            Some(lease) => lease.finish(command),
            None => self.storage.store.get()?.run(command(None)),
        }
    }

    pub(super) fn dataset(&self, locations: &[String], options: &Options, columns: &Columns) -> Result<Dataset> {
        if locations.iter().any(|location| mfs::strip_scheme(location).is_some()) {
            self.take_pin(&self.store()?)?;
        }
        let declared = (!columns.0.is_empty()).then(|| columns.schema());
        self.storage.files.open_all(locations, options, declared).map_err(unreadable)
    }
}

impl Catalog for Scope {
    fn relation(&self, name: &TableName) -> Result<Option<Relation>> {
        match name.schema.as_deref() {
            None => {}
            Some("information_schema") => {
                return Ok(Information::named(&name.name).map(|table| Relation::Table(Arc::new(table))));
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
        let entry = self.existing(name)?;
        let mut fields = entry.layout()?.columns.schema().fields().to_vec();
        fields.push(Arc::new(Field::new(FILE_COLUMN, DataType::Int64, true)));
        Ok(Arc::new(StoredSource { entry, schema: Arc::new(Schema::new(fields)), is_target: true }))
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
