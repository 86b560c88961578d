//! CREATE, ALTER and DROP.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use mapfold_exec::Sinks;
use mapfold_sql::{Catalog, Options, Query, RelationKind, Settings, SqlError, TableName};
use mapfold_storage::names::{Command, NewTable, TableFile, TableKind, table_directory};
use mapfold_storage::{Error, Lease};

use super::definition::{Columns, Definition, Layout, encode};
use super::rows::{Write, count_rows};
use super::scope::{Entry, plain};
use super::{Outcome, Result, Run, Scope, Tables, refused};

/// What every CREATE says.
pub(super) struct New {
    pub name: TableName,
    pub temporary: bool,
    pub if_not_exists: bool,
    pub or_replace: bool,
}

/// What a CREATE finds under its name.
enum Place {
    Free,
    Replacing(Arc<Entry>),
    /// It has nothing to do.
    Taken,
}

fn check_kind(entry: &Entry, kind: RelationKind) -> Result<()> {
    let name = &entry.table.name;
    match (entry.table.kind == TableKind::View, kind) {
        (true, RelationKind::Table) => Err(SqlError::new(format!("{name} is a view, not a table"))),
        (false, RelationKind::View) => Err(SqlError::new(format!("{name} is a table, not a view"))),
        _ => Ok(()),
    }
}

impl Tables {
    /// Writes `batches`, which have `schema`, on this thread, as the temporary table `name`.
    /// An error leaves nothing behind.
    pub fn stage(
        &self,
        name: &str,
        schema: SchemaRef,
        batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        let scope = self.scope(&Settings::default());
        let layout = Layout::new(schema.fields().iter().map(|field| Field::clone(field)).collect(), Vec::new())?;
        let new = New {
            name: TableName { schema: None, name: name.into() },
            temporary: true,
            if_not_exists: false,
            or_replace: false,
        };
        let place = scope.place(&new, RelationKind::Table)?;
        let write = Write {
            table: name,
            layout: &layout,
            is_temporary: true,
            version: Default::default(),
            replaces: false,
            is_grouped: true,
        };
        let (lease, order) = scope.begin(&write)?;
        let failed = |error: mapfold_exec::Error| SqlError::new(error.to_string());
        let mut sink = self.storage.open(&order, usize::MAX).map_err(failed)?;
        for batch in batches {
            sink.write(batch?.into()).map_err(failed)?;
        }
        let files = write.name_files(&lease, [&sink.finish().map_err(failed)?[..]])?;
        scope.create(&new, &place, &Definition::Stored(layout), Some(lease), files).map(drop)
    }
}

impl Scope {
    pub(super) fn create_table<E: From<SqlError>>(
        &self,
        new: &New,
        layout: Layout,
        query: Option<Query>,
        run: Run<E>,
    ) -> Result<Outcome, E> {
        let place = self.place(new, RelationKind::Table)?;
        let Some(query) = query.filter(|_| !matches!(place, Place::Taken)) else {
            return Ok(self.create(new, &place, &Definition::Stored(layout), None, Vec::new())?);
        };
        let write = Write {
            table: &new.name.name,
            layout: &layout,
            is_temporary: new.temporary,
            version: Default::default(),
            replaces: new.or_replace,
            is_grouped: false,
        };
        let (lease, files) = self.write(&write, self.resolve(query)?, run)?;
        let rows = count_rows(&files)?;
        self.create(new, &place, &Definition::Stored(layout), Some(lease), files)?;
        Ok(Outcome::Changed(rows))
    }

    pub(super) fn create_external_table(
        &self,
        new: &New,
        location: &str,
        columns: Vec<Field>,
        options: Options,
    ) -> Result<Outcome> {
        let place = self.place(new, RelationKind::Table)?;
        let (location, columns) = (self.absolute(location)?, Columns::from(columns));
        if !matches!(place, Place::Taken) {
            self.dataset(std::slice::from_ref(&location), &options, &columns)?;
        }
        self.create(new, &place, &Definition::External { location, columns, options }, None, Vec::new())
    }

    pub(super) fn create_view(&self, new: &New, sql: String) -> Result<Outcome> {
        self.create(new, &self.place(new, RelationKind::View)?, &Definition::View { sql }, None, Vec::new())
    }

    fn place(&self, new: &New, kind: RelationKind) -> Result<Place> {
        let name = plain(&new.name)?;
        table_directory(name).map_err(refused)?;
        if new.temporary {
            self.bury(name);
        }
        // The version that the statement's own query has read, if it read this table.
        let old = match new.temporary {
            true => self.entry_in(true, name)?,
            false if self.hides(name) => self.entry_in(false, name)?,
            false => self.entry(name)?,
        };
        match old {
            None => Ok(Place::Free),
            Some(_) if new.if_not_exists => Ok(Place::Taken),
            Some(old) if new.or_replace => check_kind(&old, kind).map(|()| Place::Replacing(old)),
            Some(old) => Err(refused(Error::TableExists(old.table.name.clone()))
                .with_hint("replace it with CREATE OR REPLACE, or keep it with IF NOT EXISTS")),
        }
    }

    fn create(
        &self,
        new: &New,
        place: &Place,
        definition: &Definition,
        lease: Option<Lease>,
        files: Vec<TableFile>,
    ) -> Result<Outcome> {
        let replaces = match place {
            Place::Free => None,
            Place::Replacing(old) => Some(old.table.version),
            Place::Taken => return Ok(Outcome::Done),
        };
        let rows = lease.is_some().then(|| count_rows(&files)).transpose()?;
        let (name, kind, definition) = (new.name.name.clone(), definition.kind(), encode(definition)?);
        let table = NewTable { name, kind, definition, replaces, files };
        match self.commit(new.temporary, (lease, rows), |lease| Command::CreateTable { lease, table }) {
            Err(Error::TableExists(_)) if new.if_not_exists => Ok(Outcome::Done),
            created => created.map(|()| Outcome::Done).map_err(refused),
        }
    }

    /// Drops nothing unless every name is right.
    pub(super) fn drop_all(&self, kind: RelationKind, names: &[TableName], if_exists: bool) -> Result<Outcome> {
        let mut doomed = Vec::new();
        for name in names.iter().filter(|name| !plain(name).is_ok_and(|name| self.bury(name))) {
            doomed.extend(if if_exists { self.entry(plain(name)?)? } else { Some(self.existing(name)?) });
        }
        doomed.iter().try_for_each(|entry| check_kind(entry, kind))?;
        let command =
            |entry: &Entry| Command::DropTable { name: entry.table.name.clone(), created: entry.table.created };
        doomed.sort_by_key(|entry| entry.table.name.to_lowercase());
        doomed.dedup_by_key(|entry| entry.table.name.to_lowercase());
        for entry in doomed.extract_if(.., |entry| entry.is_temporary) {
            self.commit(true, (None, None), |_| command(&entry)).map_err(refused)?;
        }
        while !doomed.is_empty() {
            match self.conclude(None, doomed.iter().map(|entry| command(entry)).collect()) {
                Err(Error::NoTable(gone)) => doomed.retain(|entry| entry.table.name != gone),
                dropped => return dropped.map(|()| Outcome::Done).map_err(refused),
            }
        }
        Ok(Outcome::Done)
    }

    /// No file changes: a column that a file lacks reads as NULL.
    pub(super) fn add_column(&self, table: &TableName, column: Field, if_not_exists: bool) -> Result<Outcome> {
        let entry = self.existing(table)?;
        let Layout { columns, partitioned_by } = entry.layout()?.clone();
        let name = column.name();
        if columns.0.iter().any(|other| other.name().to_lowercase() == name.to_lowercase()) {
            let exists = SqlError::new(format!("{table} already has a column named {name}"));
            return if if_not_exists { Ok(Outcome::Done) } else { Err(exists) };
        }
        if !column.is_nullable() {
            return Err(SqlError::new(format!(
                "{name} cannot be NOT NULL, as it is NULL in the rows written before it"
            )));
        }
        let columns = columns.0.iter().map(|field| Field::clone(field)).chain([column]).collect();
        let definition = encode(&Definition::Stored(Layout::new(columns, partitioned_by)?))?;
        let (name, version) = (entry.table.name.clone(), entry.table.version);
        self.commit(entry.is_temporary, (None, None), |_| Command::RedefineTable { name, version, definition })
            .map_err(refused)?;
        Ok(Outcome::Done)
    }

    pub(super) fn rename(&self, kind: RelationKind, from: &TableName, to: &TableName) -> Result<Outcome> {
        let entry = self.existing(from)?;
        check_kind(&entry, kind)?;
        let (from, to) = (entry.table.name.clone(), plain(to)?.to_owned());
        if from.to_lowercase() != to.to_lowercase() && self.entry_in(entry.is_temporary, &to)?.is_some() {
            return Err(refused(Error::TableExists(to)));
        }
        self.commit(entry.is_temporary, (None, None), |_| Command::RenameTable { from, to }).map_err(refused)?;
        Ok(Outcome::Done)
    }
}
