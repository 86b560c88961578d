//! A session's temporary tables and views. Their blocks are written under leases that are never
//! published, so they become garbage when the session ends, however it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mapfold_storage::names::{Command, Table, TableSnapshot};
use mapfold_storage::{Error, Lease, LogIndex, Result};

#[derive(Default)]
pub(super) struct Temporary {
    /// By lower-case name.
    tables: BTreeMap<String, Kept>,
    commands: u64,
    /// Those that the session had on another master, and has not made again or dropped.
    pub lost: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) struct Kept {
    pub snapshot: TableSnapshot,
    /// Those of its files.
    pub leases: Vec<Arc<Lease>>,
}

impl Temporary {
    pub fn get(&self, name: &str) -> Option<Kept> {
        self.tables.get(&name.to_lowercase()).cloned()
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.tables.keys().chain(&self.lost).cloned().collect()
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.values().map(|kept| &kept.snapshot.table)
    }

    /// Does what the name node would. A session runs one statement at a time, so none conflicts.
    pub fn apply(&mut self, command: Command, lease: Option<Lease>) -> Result<()> {
        self.commands += 1;
        let version = LogIndex(self.commands);
        let mut take = |name: &str| self.tables.remove(&name.to_lowercase()).ok_or_else(|| Error::NoTable(name.into()));
        let mut kept = match command {
            Command::CreateTable { table: new, .. } => {
                let (name, kind, definition) = (new.name, new.kind, new.definition);
                let table = Table { name, owner: String::new(), kind, definition, created: version, version };
                Kept { snapshot: TableSnapshot { table, files: new.files }, leases: Vec::new() }
            }
            Command::ChangeRows { mut change, .. } => {
                let mut kept = take(&change.name)?;
                change.remove.sort();
                kept.snapshot.files.retain(|(name, _)| change.remove.binary_search(name).is_err());
                kept.snapshot.files.extend(change.add);
                kept
            }
            Command::RedefineTable { name, definition, .. } => {
                let mut kept = take(&name)?;
                kept.snapshot.table.definition = definition;
                kept
            }
            Command::RenameTable { from, to } => {
                let mut kept = take(&from)?;
                kept.snapshot.table.name = to;
                kept
            }
            Command::DropTable { name, .. } => return take(&name).map(drop),
            _ => unreachable!("only commands on tables come here"),
        };
        kept.snapshot.table.version = version;
        let blocks = kept.snapshot.files.iter().flat_map(|(_, file)| &file.blocks);
        let used: BTreeSet<_> = blocks.map(|block| block.id.lease).collect();
        kept.leases.extend(lease.map(Arc::new));
        kept.leases.retain(|lease| used.contains(&lease.id()));
        self.tables.insert(kept.snapshot.table.name.to_lowercase(), kept);
        Ok(())
    }
}
