//! Bulk loads. The rows first become a temporary table, so the target gets all of them or none.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use mapfold_client::IfExists;
use mapfold_sql::SqlError;

use crate::{Error, Result, Session};

/// Where rows go.
pub struct Load<'a> {
    pub table: &'a str,
    pub if_exists: IfExists,
    pub must_exist: bool,
    /// If not, the name means what it does in SQL, where a temporary table hides a stored one.
    pub is_temporary: bool,
}

/// A name as SQL takes it, whatever it holds.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Session {
    /// Takes batches in the types that queries use, and returns how many rows they held.
    pub fn load(
        &mut self,
        load: &Load,
        schema: SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<u64> {
        let (table, key) = (quoted(load.table), load.table.to_lowercase());
        let has_temporary = self.tables.temporary_names().contains(&key);
        let kind = if load.is_temporary || has_temporary { "TEMPORARY TABLE" } else { "TABLE" };
        let exists =
            has_temporary || (!load.is_temporary && self.relations().iter().any(|name| name.to_lowercase() == key));
        let start = match (exists, load.if_exists) {
            (false, _) if load.must_exist => {
                return Err(Error::new(format!("there is no table {table} to add the rows to")));
            }
            (true, IfExists::Append) => format!("INSERT INTO {table} BY NAME"),
            (true, IfExists::Replace) => format!("CREATE OR REPLACE {kind} {table} AS"),
            _ => format!("CREATE {kind} {table} AS"),
        };
        let staged = format!("load_{}", mapfold_storage::fresh_token());
        let mut rows = 0;
        let mut batches = batches.map(|batch| match batch {
            Ok(batch) => {
                rows += batch.num_rows() as u64;
                Ok(batch)
            }
            Err(Error { message, hint, .. }) => Err(SqlError { message, hint, position: None }),
        });
        self.tables().stage(&staged, schema, &mut batches)?;
        let loaded = self.execute(&format!("{start} SELECT * FROM {staged}")).map(drop);
        let dropped = self.execute(&format!("DROP TABLE {staged}")).map(drop);
        loaded.and(dropped).map(|()| rows).map_err(|error| Error { position: None, ..error })
    }
}
