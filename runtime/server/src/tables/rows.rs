//! INSERT, DELETE and UPDATE. Files are never changed: a statement adds some and removes others in
//! one command, which fails if another statement has been at the same files meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::{Expr, LogicalPlan, Sort};
use mapfold_sql::{Query, SqlError, TableName};
use mapfold_storage::names::{Command, RowChange, TableFile, escape_name, table_directory};
use mapfold_storage::{Error, Lease, LogIndex, StorePath};

use super::definition::{Layout, decode, encode, rows_of};
use super::scope::Entry;
use super::sink::{Order, Receipt};
use super::{Outcome, Result, Run, Scope, partitions, refused};

/// How a query's rows become files of a table.
pub(super) struct Write<'a> {
    pub table: &'a str,
    pub layout: &'a Layout,
    pub is_temporary: bool,
    /// The version that the statement saw. It orders the new files after those of that version.
    pub version: LogIndex,
    /// Whether files are to go too, whose space under a quota may then be used.
    pub replaces: bool,
    /// Whether the rows of a partition come together as they are.
    pub is_grouped: bool,
}

impl Entry {
    fn write(&self, replaces: bool, is_grouped: bool) -> Result<Write<'_>> {
        let (table, version, is_temporary) = (&self.table.name, self.table.version, self.is_temporary);
        Ok(Write { table, layout: self.layout()?, is_temporary, version, replaces, is_grouped })
    }
}

pub(super) fn count_rows(files: &[TableFile]) -> Result<u64> {
    files.iter().map(|(_, file)| rows_of(file)).sum()
}

impl Scope {
    pub(super) fn insert<E: From<SqlError>>(
        &self,
        table: &TableName,
        query: Query,
        overwrite: bool,
        clause: &[(usize, Option<ScalarValue>)],
        run: Run<E>,
    ) -> Result<Outcome, E> {
        let bound = self.for_adding(table)?;
        let entry = if overwrite { self.existing(table)? } else { bound.clone() };
        if entry.table.definition != bound.table.definition {
            return Err(refused(Error::Conflict(entry.table.name.clone())).into());
        }
        let fixed = fixed_directories(&entry, clause)?;
        let is_one_partition = fixed.iter().all(Option::is_some);
        let (lease, add) = self.write(&entry.write(overwrite, is_one_partition)?, self.resolve(query)?, run)?;
        let rows = count_rows(&add)?;

        let parent = |name: &str| partitions::directories(name).collect::<Vec<_>>().join("/");
        let replaced: BTreeSet<String> = match (overwrite, clause.is_empty()) {
            (false, _) => BTreeSet::new(),
            (true, true) => [String::new()].into(),
            (true, false) if is_one_partition => [fixed.into_iter().flatten().collect::<Vec<_>>().join("/")].into(),
            (true, false) => add.iter().map(|(name, _)| parent(name)).collect(),
        };
        let names = entry.files.iter().map(|(name, _)| name);
        let remove = names.filter(|name| replaced.contains("") || replaced.contains(&parent(name))).cloned().collect();
        self.change_files(&entry, (Some(lease), rows), remove, Vec::from_iter(replaced), add)?;
        Ok(Outcome::Changed(rows))
    }

    /// `touched` counts the matching rows of each file; `rewritten` gives what is to replace those files.
    pub(super) fn change<E: From<SqlError>>(
        &self,
        table: &TableName,
        touched: Query,
        rewritten: Query,
        assigned: &[usize],
        run: Run<E>,
    ) -> Result<Outcome, E> {
        let entry = self.existing(table)?;
        let (mut rows, mut remove, mut rewrite) = (0, Vec::new(), BTreeSet::new());
        for batch in run(self.resolve(touched)?, None)? {
            let column = |index: usize| batch.column(index).as_primitive::<Int64Type>().values();
            for (&number, &matches) in column(0).iter().zip(column(1)) {
                let (name, file) = &entry.files[number as usize];
                rows += matches as u64;
                remove.push(name.clone());
                if !assigned.is_empty() || (matches as u64) < rows_of(file)? {
                    rewrite.insert(number as usize);
                }
            }
        }
        if !rewrite.is_empty() {
            let stay_put = entry.layout()?.partitioned_by.iter().all(|key| !assigned.contains(key));
            let query = self.resolve_within(rewritten, Some(&rewrite))?;
            // A join with a subquery may shuffle the rows.
            let is_grouped = stay_put && is_pipeline(&query.plan);
            let (lease, add) = self.write(&entry.write(true, is_grouped)?, query, run)?;
            self.change_files(&entry, (Some(lease), rows), remove, Vec::new(), add)?;
        } else if !remove.is_empty() {
            self.change_files(&entry, (None, rows), remove, Vec::new(), Vec::new())?;
        }
        Ok(Outcome::Changed(rows))
    }

    fn change_files(
        &self,
        entry: &Entry,
        (lease, rows): (Option<Lease>, u64),
        remove: Vec<String>,
        overwrite: Vec<String>,
        add: Vec<TableFile>,
    ) -> Result<()> {
        let change = RowChange { name: entry.table.name.clone(), created: entry.table.created, remove, overwrite, add };
        self.commit(entry.is_temporary, (lease, Some(rows)), |lease| Command::ChangeRows { lease, change })
            .map_err(refused)
    }

    /// Has the query's tasks write its rows.
    pub(super) fn write<E: From<SqlError>>(
        &self,
        write: &Write,
        mut query: Query,
        run: Run<E>,
    ) -> Result<(Lease, Vec<TableFile>), E> {
        let (lease, order) = self.begin(write)?;
        if !write.is_grouped && !write.layout.partitioned_by.is_empty() {
            query.plan = sorted_by(query.plan, &write.layout.partitioned_by);
        }
        let batches = run(query, Some((write.table.into(), order)))?;
        let receipts = batches.iter().flat_map(|batch| batch.column(0).as_binary_view().iter().flatten());
        let files = write.name_files(&lease, receipts)?;
        Ok((lease, files))
    }

    /// Gives the write's lease, and the order for its sinks.
    pub(super) fn begin(&self, write: &Write) -> Result<(Lease, Vec<u8>)> {
        let target = match write.is_temporary {
            true => StorePath::root().join(&format!(".temporary/{}", escape_name(write.table))),
            false => table_directory(write.table),
        };
        let lease = self.lease(&target.map_err(refused)?, write.replaces)?;
        let order = encode(&Order { table: write.table.into(), layout: write.layout.clone(), ticket: lease.ticket() })?;
        Ok((lease, order))
    }
}

impl Write<'_> {
    /// The names sort as the receipts do.
    pub fn name_files<'a>(
        &self,
        lease: &Lease,
        receipts: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<TableFile>> {
        let mut files = Vec::new();
        for receipt in receipts {
            for (directory, file) in decode::<Receipt>(receipt)? {
                let name = format!("{directory}/{:010}-{}-{:06}.parquet", self.version.0, lease.id(), files.len());
                files.push((name.trim_start_matches('/').to_owned(), file));
            }
        }
        Ok(files)
    }
}

/// For each partition column, the directory that a PARTITION clause fixes it to.
fn fixed_directories(entry: &Entry, clause: &[(usize, Option<ScalarValue>)]) -> Result<Vec<Option<String>>> {
    let Layout { columns, partitioned_by } = entry.layout()?;
    let schema = columns.schema();
    if let Some((stray, _)) = clause.iter().find(|(column, _)| !partitioned_by.contains(column)) {
        return Err(SqlError::new(format!(
            "{} is not partitioned by {}",
            entry.table.name,
            schema.field(*stray).name()
        )));
    }
    let fixed = |key: &usize| {
        let Some((_, Some(value))) = clause.iter().find(|(column, _)| column == key) else { return Ok(None) };
        Ok::<_, DataFusionError>(Some(partitions::directory(schema.field(*key), &value.to_array()?)?))
    };
    Ok(partitioned_by.iter().map(fixed).collect::<Result<_, _>>()?)
}

fn is_pipeline(plan: &LogicalPlan) -> bool {
    match plan.inputs()[..] {
        [] => true,
        [input] => is_pipeline(input),
        _ => false,
    }
}

/// The query's own order, if it has one, holds within each partition.
fn sorted_by(plan: LogicalPlan, keys: &[usize]) -> LogicalPlan {
    let columns = plan.schema().columns();
    let mut expr: Vec<_> = keys.iter().map(|key| Expr::Column(columns[*key].clone()).sort(true, false)).collect();
    let input = match plan {
        LogicalPlan::Sort(Sort { expr: own, input, fetch: None }) => {
            expr.extend(own);
            input
        }
        plan => Arc::new(plan),
    };
    LogicalPlan::Sort(Sort { expr, input, fetch: None })
}
