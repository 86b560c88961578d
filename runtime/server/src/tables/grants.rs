//! GRANT, REVOKE and SHOW GRANTS. The store decides who may give a right, and enforces it.

use arrow::array::RecordBatch;
use mapfold_sql::{Granted, SqlError};
use mapfold_storage::StorePath;
use mapfold_storage::names::{Command, Grant, Object, Right};

use super::information::{batch, schema};
use super::{Outcome, Result, Scope, mfs, refused};

impl Scope {
    pub(super) fn grant(&self, on: &Granted, user: String, is_write: bool, is_revoked: bool) -> Result<Outcome> {
        let (on, right) = (self.object(on)?, if is_write { Right::Write } else { Right::Read });
        let command =
            if is_revoked { Command::Revoke { on, from: user, right } } else { Command::Grant { on, to: user, right } };
        self.conclude(None, vec![command]).map_err(refused)?;
        Ok(Outcome::Done)
    }

    fn object(&self, on: &Granted) -> Result<Object> {
        match on {
            Granted::Table(name) => match self.existing(name)? {
                entry if entry.is_temporary => {
                    Err(SqlError::new(format!("{name} is temporary, so no other session can see it")))
                }
                entry => Ok(Object::Table(entry.table.name.clone())),
            },
            Granted::Path(location) => {
                let outside = || {
                    SqlError::new(format!("{location} is not in the store")).with_hint("write a path as 'mfs:///path'")
                };
                Ok(Object::Path(StorePath::parse(mfs::strip_scheme(location).ok_or_else(outside)?).map_err(refused)?))
            }
        }
    }

    /// Those that the user has, and those on what the user owns.
    pub(super) fn show_grants(&self) -> Result<RecordBatch> {
        let grants = self.storage.store.existing()?.map(|store| store.grants()).transpose().map_err(refused)?;
        let row = |Grant { on, to, right }| {
            let on = match on {
                Object::Table(name) => name,
                Object::Path(path) => format!("{}://{path}", mfs::SCHEME),
            };
            vec![Some(on), Some(to), Some(if right == Right::Write { "WRITE" } else { "SELECT" }.to_owned())]
        };
        Ok(batch(
            schema(["object", "grantee", "privilege"]),
            &grants.into_iter().flatten().map(row).collect::<Vec<_>>(),
        ))
    }
}
