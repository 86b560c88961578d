//! Puts files in place of a plan's stored tables. This waits until the plan is final, as only then
//! is it known which partitions and files are wanted; no others are opened.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion_common::DataFusionError;
use datafusion_common::tree_node::Transformed;
use datafusion_expr::{Expr, LogicalPlan, TableScan, TableSource};
use mapfold_files::{Dataset, Format};
use mapfold_sql::{Options, Query, Shared};
use mapfold_stages::{FileTable, MemoryTable};
use mapfold_storage::names::table_directory;

use super::definition::{Columns, FILE_COLUMN};
use super::information::Information;
use super::scope::Entry;
use super::{Result, Scope, mfs, partitions, refused, unreadable};

pub(super) struct StoredSource {
    pub entry: Arc<Entry>,
    pub schema: SchemaRef,
    /// Whether this scan is of the table that the statement changes, with [`FILE_COLUMN`].
    pub is_target: bool,
}

impl TableSource for StoredSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

struct Resolver<'a> {
    scope: &'a Scope,
    /// If set, the target has only the files of these numbers.
    target_files: Option<&'a BTreeSet<usize>>,
    /// Each is resolved once, however often it is read.
    shared: BTreeMap<u32, Arc<dyn TableSource>>,
}

impl Scope {
    /// Readies a query for the stage compiler.
    pub fn resolve(&self, query: Query) -> Result<Query> {
        self.resolve_within(query, None)
    }

    /// Files for a job that has no plan. With no `columns`, they have their own.
    pub(crate) fn open_as(&self, locations: &[String], options: &Options, columns: Vec<FieldRef>) -> Result<Dataset> {
        self.dataset(locations, options, &Columns(columns))
    }

    pub(super) fn resolve_within(&self, query: Query, target_files: Option<&BTreeSet<usize>>) -> Result<Query> {
        let plan = Resolver { scope: self, target_files, shared: BTreeMap::new() }.plan(query.plan)?;
        Ok(Query { plan, ..query })
    }
}

impl Resolver<'_> {
    fn plan(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut failure = None;
        let resolved = plan.transform_down_with_subqueries(|node| match self.node(&node) {
            Ok(replacement) => Ok(replacement.map_or(Transformed::no(node), Transformed::yes)),
            Err(error) => Err(DataFusionError::Plan(failure.insert(error).message.clone())),
        });
        Ok(resolved.map_err(|error| failure.unwrap_or_else(|| error.into()))?.data)
    }

    fn node(&mut self, node: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        match node {
            LogicalPlan::TableScan(scan) => self.scan(scan, None),
            LogicalPlan::Filter(filter) if let LogicalPlan::TableScan(scan) = filter.input.as_ref() => {
                Ok(self.scan(scan, Some(&filter.predicate))?.map(|scan| {
                    let mut filter = filter.clone();
                    filter.input = Arc::new(scan);
                    LogicalPlan::Filter(filter)
                }))
            }
            _ => Ok(None),
        }
    }

    fn scan(&mut self, scan: &TableScan, filter: Option<&Expr>) -> Result<Option<LogicalPlan>> {
        let any: &dyn Any = scan.source.as_ref();
        let source: Arc<dyn TableSource> = if let Some(stored) = any.downcast_ref() {
            Arc::new(self.files(stored, scan, filter)?)
        } else if let Some(information) = any.downcast_ref::<Information>() {
            Arc::new(MemoryTable(information.rows(self.scope)?))
        } else if let Some(shared) = any.downcast_ref::<Shared>() {
            if !self.shared.contains_key(&shared.id) {
                let plan = self.plan(shared.plan.clone())?;
                self.shared.insert(shared.id, Arc::new(Shared { plan, ..shared.clone() }));
            }
            self.shared[&shared.id].clone()
        } else {
            return Ok(None);
        };
        Ok(Some(LogicalPlan::TableScan(TableScan { source, ..scan.clone() })))
    }

    fn files(&self, source: &StoredSource, scan: &TableScan, filter: Option<&Expr>) -> Result<FileTable> {
        let StoredSource { entry, schema, is_target } = source;
        let names: Vec<&str> = entry.files.iter().map(|(name, _)| name.as_str()).collect();
        let (keys, time_zone) = (&entry.layout()?.partitioned_by, &self.scope.settings.time_zone);
        let wanted = filter.map(|filter| partitions::wanted(&names, keys, scan, filter, time_zone));
        let directory = table_directory(&entry.table.name).map_err(refused)?;
        let mut files = Vec::new();
        for (number, (name, file)) in entry.files.iter().enumerate() {
            if wanted.as_ref().is_some_and(|wanted| !wanted[number]) {
                continue;
            }
            if !is_target {
                files.push(mfs::file_info(&format!("{directory}/{name}"), file));
            } else if self.target_files.is_none_or(|only| only.contains(&number)) {
                // The reader takes the column from this folder, which exists only in the path.
                files.push(mfs::file_info(&format!("{directory}/{FILE_COLUMN}={number}/{name}"), file));
            }
        }
        self.scope.storage.files.open_files(files, Format::Parquet, schema.clone()).map(FileTable).map_err(unreadable)
    }
}
