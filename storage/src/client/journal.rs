//! The journal's calls. They are made with the rights of the store's own credential, which must be
//! an administrator's, whoever it acts for.

use bytes::Bytes;

use super::{Store, wrong_answer};
use crate::error::Result;
use crate::names::{Answer, Command, JournalChange, Query, User};

impl Store {
    fn itself(&self) -> Store {
        Store { user: None, ..self.clone() }
    }

    pub fn keep_note(&self, name: &str, note: Bytes) -> Result<()> {
        self.itself().run(Command::Journal(JournalChange::Keep { name: name.into(), note }))
    }

    pub fn forget_notes(&self, names: Vec<String>) -> Result<()> {
        self.itself().run(Command::Journal(JournalChange::Forget { names }))
    }

    pub fn notes(&self) -> Result<Vec<(String, Bytes)>> {
        match self.itself().ask(Query::Notes)? {
            Answer::Notes(notes) => Ok(notes),
            _ => Err(wrong_answer()),
        }
    }

    /// Runs all of a statement's commands or none, at most once, and keeps its outcome.
    pub fn conclude(&self, name: &str, outcome: Bytes, commands: &[Command]) -> Result<()> {
        let (user, commands) = (self.user.clone().unwrap_or_else(User::admin), postcard::to_stdvec(commands)?.into());
        self.itself().run(Command::Journal(JournalChange::Conclude { name: name.into(), outcome, user, commands }))
    }

    pub fn outcome(&self, name: &str) -> Result<Option<Bytes>> {
        match self.itself().ask(Query::Outcome { name: name.into() })? {
            Answer::Outcome(outcome) => Ok(outcome),
            _ => Err(wrong_answer()),
        }
    }
}
