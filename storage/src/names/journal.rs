//! What a master has to leave for the next: notes on running statements, and the outcomes of those
//! that changed something. The store reads neither.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::accounts::User;
use super::apply::{Change, apply};
use super::command::{Command, Entry};
use super::kv::{Key, Records};
use crate::error::{Error, Result};

/// An outcome is kept at least this long, which is far longer than a client keeps trying.
pub const OUTCOME_RETENTION_MS: u64 = 15 * 60 * 1000;
/// More than one, so that the old outcomes go faster than new ones come.
const EXPIRED_AT_ONCE: usize = 8;

/// For administrators only: a note says what the next leader is to run, and as whom.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JournalChange {
    Keep {
        name: String,
        note: Bytes,
    },
    Forget {
        names: Vec<String>,
    },
    /// Applies a statement's commands as `user`, and puts its outcome in the place of its note.
    /// Fails if it has an outcome already.
    Conclude {
        name: String,
        outcome: Bytes,
        user: User,
        /// Encoded, so that no message nests without limit.
        commands: Bytes,
    },
}

fn notes() -> Key<(String, Bytes)> {
    Key::new(b'J')
}

fn outcomes() -> Key<Bytes> {
    Key::new(b'C')
}

/// The names of the outcomes, oldest first, with their times.
fn ages() -> Key<(u64, String)> {
    Key::new(b'D')
}

pub(super) fn all_notes(records: &impl Records) -> Result<Vec<(String, Bytes)>> {
    records.all(&notes())
}

pub(super) fn outcome(records: &impl Records, name: &str) -> Result<Option<Bytes>> {
    records.get(&outcomes().and(name))
}

impl Change<'_, '_> {
    pub fn change_journal(&mut self, change: &JournalChange) -> Result<()> {
        match change {
            JournalChange::Keep { name, note } => self.edit.put(&notes().and(name), &(name.clone(), note.clone())),
            JournalChange::Forget { names } => names.iter().try_for_each(|name| self.edit.delete(&notes().and(name))),
            JournalChange::Conclude { name, outcome: new, user, commands } => {
                if outcome(self.edit, name)?.is_some() {
                    return Err(Error::Invalid("this statement has been carried out already".into()));
                }
                let at_ms = self.entry.at_ms;
                for command in postcard::from_bytes::<Vec<Command>>(commands)? {
                    let entry = Entry { at_ms, user: user.clone(), request: None, command };
                    self.effects.extend(apply(self.edit, self.header, &entry)?);
                }
                self.expire_outcomes()?;
                self.edit.delete(&notes().and(name))?;
                self.edit.put(&ages().and(at_ms.to_be_bytes()).and(name), &(at_ms, name.clone()))?;
                self.edit.put(&outcomes().and(name), new)
            }
        }
    }

    fn expire_outcomes(&mut self) -> Result<()> {
        let mut old = Vec::new();
        self.edit.scan(&ages(), |key, (at_ms, name)| {
            let is_old = at_ms + OUTCOME_RETENTION_MS < self.entry.at_ms;
            old.extend(is_old.then(|| (ages().and(key), outcomes().and(name))));
            is_old && old.len() < EXPIRED_AT_ONCE
        })?;
        old.iter().try_for_each(|(age, outcome)| self.edit.delete(age).and_then(|()| self.edit.delete(outcome)))
    }
}
