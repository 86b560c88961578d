//! Typed records in one redb table, and edits that can be taken back.
//!
//! Many commands share one transaction, to share its sync. A command that fails half-way is undone
//! here, so none has to check everything before it changes anything.

use std::marker::PhantomData;

use redb::{ReadOnlyTable, ReadableTable, TableDefinition};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;

type Raw = &'static [u8];

pub(super) const RECORDS: TableDefinition<Raw, Raw> = TableDefinition::new("records");

/// The key of a record of type `V`, or a prefix of such keys.
pub(super) struct Key<V>(Vec<u8>, PhantomData<V>);

impl<V> Key<V> {
    pub fn new(kind: u8) -> Key<V> {
        let mut bytes = Vec::with_capacity(32);
        bytes.push(kind);
        Key(bytes, PhantomData)
    }

    pub fn and(mut self, part: impl AsRef<[u8]>) -> Key<V> {
        self.0.extend_from_slice(part.as_ref());
        self
    }
}

pub(super) trait Records {
    fn table(&self) -> &impl ReadableTable<Raw, Raw>;

    fn get<V: DeserializeOwned>(&self, key: &Key<V>) -> Result<Option<V>> {
        let found = self.table().get(key.0.as_slice())?;
        Ok(found.map(|value| postcard::from_bytes(value.value())).transpose()?)
    }

    /// Visits the records under `prefix` in order, each with the rest of its key, until `visit`
    /// returns false.
    fn scan<V: DeserializeOwned>(&self, prefix: &Key<V>, mut visit: impl FnMut(&[u8], V) -> bool) -> Result<()> {
        for record in self.table().range(prefix.0.as_slice()..)? {
            let (key, value) = record?;
            match key.value().strip_prefix(prefix.0.as_slice()) {
                Some(rest) if visit(rest, postcard::from_bytes(value.value())?) => {}
                _ => break,
            }
        }
        Ok(())
    }

    fn all<V: DeserializeOwned>(&self, prefix: &Key<V>) -> Result<Vec<V>> {
        let mut values = Vec::new();
        self.scan(prefix, |_, value| {
            values.push(value);
            true
        })?;
        Ok(values)
    }
}

pub(super) struct Snapshot(pub ReadOnlyTable<Raw, Raw>);

impl Records for Snapshot {
    fn table(&self) -> &impl ReadableTable<Raw, Raw> {
        &self.0
    }
}

pub(super) struct Edit<'t> {
    table: redb::Table<'t, Raw, Raw>,
    /// Each changed key with its former value, oldest first.
    undo: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Records for Edit<'_> {
    fn table(&self) -> &impl ReadableTable<Raw, Raw> {
        &self.table
    }
}

impl<'t> Edit<'t> {
    pub fn new(table: redb::Table<'t, Raw, Raw>) -> Edit<'t> {
        Edit { table, undo: Vec::new() }
    }

    pub fn put<V: Serialize>(&mut self, key: &Key<V>, value: &V) -> Result<()> {
        let value = postcard::to_stdvec(value)?;
        let old = self.table.insert(key.0.as_slice(), value.as_slice())?;
        self.undo.push((key.0.clone(), old.map(|old| old.value().to_vec())));
        Ok(())
    }

    pub fn delete<V>(&mut self, key: &Key<V>) -> Result<()> {
        let old = self.table.remove(key.0.as_slice())?;
        self.undo.push((key.0.clone(), old.map(|old| old.value().to_vec())));
        Ok(())
    }

    /// Puts the changes so far beyond the reach of `take_back`.
    pub fn keep(&mut self) {
        self.undo.clear();
    }

    pub fn take_back(&mut self) -> Result<()> {
        while let Some((key, old)) = self.undo.pop() {
            match old {
                Some(old) => self.table.insert(key.as_slice(), old.as_slice())?,
                None => self.table.remove(key.as_slice())?,
            };
        }
        Ok(())
    }
}
