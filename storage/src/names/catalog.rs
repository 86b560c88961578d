//! Tables and views. A stored table's files are exactly those under its directory, and one command
//! changes both the files and the record, so a reader sees a whole version or none of it.

use super::apply::Change;
use super::command::{NewTable, RowChange, TableFile};
use super::kv::Records;
use super::records::{Table, TableKind, key};
use super::rights::{Object, Right, check_table};
use super::tree::find;
use crate::error::{Error, Result};
use crate::ids::LogIndex;
use crate::path::StorePath;

pub(super) const TABLES: &str = "tables";

/// Where the stored table `name` keeps its files.
pub fn table_directory(name: &str) -> Result<StorePath> {
    if name.is_empty() {
        return Err(Error::Invalid("a table's name cannot be empty".into()));
    }
    StorePath::root().child(TABLES).join(&escape_name(&name.to_lowercase()))
}

/// Makes one path name of any text, by percent-encoding what paths, URLs or globs would read.
pub fn escape_name(text: &str) -> String {
    let mut name = String::new();
    for letter in text.chars() {
        let dots = letter == '.' && name.is_empty();
        if dots || letter.is_control() || "/\\%=*?[]{}#:".contains(letter) {
            name.extend(letter.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        } else {
            name.push(letter);
        }
    }
    name
}

impl Change<'_, '_> {
    pub fn create_table(&mut self, new: &NewTable) -> Result<()> {
        let directory = table_directory(&new.name)?;
        let old = self.edit.get(&key::table(&new.name))?;
        match (&old, new.replaces) {
            (None, None) => {}
            (Some(old), None) => return Err(Error::TableExists(old.name.clone())),
            (Some(old), Some(version)) if old.version == version => {
                self.check_owner(&old.owner, &old.name)?;
            }
            (_, Some(_)) => return Err(Error::Conflict(new.name.clone())),
        }
        let was_stored = old.is_some_and(|old| old.kind == TableKind::Stored);
        if new.kind == TableKind::Stored {
            // An empty directory may have been made ahead of the table, to carry its quota.
            let waiting = find(self.edit, &directory)?
                .is_some_and(|node| node.directory().is_some() && node.usage().names() == 1);
            self.put_directory(&directory, true, was_stored || waiting)?;
            self.add_files(&directory, &new.files)?;
        } else if was_stored {
            self.remove(&directory)?;
        }
        self.save(Table {
            name: new.name.clone(),
            owner: self.entry.user.name.clone(),
            kind: new.kind,
            definition: new.definition.clone(),
            created: self.header.applied,
            version: self.header.applied,
        })
    }

    pub fn change_rows(&mut self, change: &RowChange) -> Result<()> {
        let conflict = || Error::Conflict(change.name.clone());
        let table = self.table(&change.name)?;
        check_table(self.edit, &self.entry.user, &table, Right::Write)?;
        if table.created != change.created || table.kind != TableKind::Stored {
            return Err(conflict());
        }
        let directory = table_directory(&table.name)?;
        for name in &change.remove {
            let mut path = directory.join(name)?;
            find(self.edit, &path)?.filter(|node| node.file().is_some()).ok_or_else(conflict)?;
            // A partition's directory goes with its last file.
            while path != directory && find(self.edit, &path)?.is_some_and(|n| n.usage().names() == 1) {
                self.remove(&path)?;
                path = path.prefix(path.depth() - 1);
            }
        }
        for name in &change.overwrite {
            if find(self.edit, &directory.join(name)?)?.is_some_and(|node| node.usage().files > 0) {
                return Err(conflict());
            }
        }
        self.add_files(&directory, &change.add)?;
        self.save(table)
    }

    pub fn redefine_table(&mut self, name: &str, version: LogIndex, definition: &[u8]) -> Result<()> {
        let table = self.own_table(name)?;
        if table.version != version {
            return Err(Error::Conflict(table.name));
        }
        self.save(Table { definition: definition.to_vec(), ..table })
    }

    pub fn rename_table(&mut self, from: &str, to: &str) -> Result<()> {
        let table = self.own_table(from)?;
        let directory = table_directory(to)?;
        self.edit.delete(&key::table(from))?;
        if let Some(other) = self.edit.get(&key::table(to))? {
            return Err(Error::TableExists(other.name));
        }
        if table.kind == TableKind::Stored {
            let files = self.detach(&table_directory(from)?)?;
            self.attach(&directory, files)?;
        }
        self.move_grants(&table_directory(from)?, &Object::Table(to.into()))?;
        self.save(Table { name: to.into(), ..table })
    }

    pub fn drop_table(&mut self, name: &str, created: LogIndex) -> Result<()> {
        let table = self.own_table(name)?;
        if table.created != created {
            return Err(Error::Conflict(table.name));
        }
        if table.kind == TableKind::Stored {
            self.remove(&table_directory(name)?)?;
        }
        self.drop_grants(&table_directory(name)?)?;
        self.edit.delete(&key::table(name))
    }

    fn table(&self, name: &str) -> Result<Table> {
        self.edit.get(&key::table(name))?.ok_or_else(|| Error::NoTable(name.into()))
    }

    fn own_table(&self, name: &str) -> Result<Table> {
        let table = self.table(name)?;
        self.check_owner(&table.owner, &table.name)?;
        Ok(table)
    }

    fn add_files(&mut self, directory: &StorePath, files: &[TableFile]) -> Result<()> {
        files.iter().try_for_each(|(name, file)| self.add_file(&directory.join(name)?, file))
    }

    fn save(&mut self, table: Table) -> Result<()> {
        self.edit.put(&key::table(&table.name), &Table { version: self.header.applied, ..table })
    }
}
