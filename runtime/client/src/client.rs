//! One session on a server.

use std::sync::Arc;

use crate::link::Link;
use crate::protocol::{Handle, Request};
use crate::{Login, Outcome, Result, Rows, Statement, ToValue, Watch, rows};

/// Settings, variables and temporary tables last until it is dropped, with its statements and
/// results. Its methods block, so they must not be called from an async task.
pub struct Client {
    pub(crate) link: Arc<Link>,
}

impl Client {
    /// Connects to the first of `urls`, separated by commas, that answers. One of a cluster's
    /// masters is enough: it names the others.
    pub fn connect_as(urls: &str, login: Login) -> Result<Self> {
        Ok(Self { link: Link::open(urls, login)?.into() })
    }

    /// Connects with a token.
    pub fn connect(urls: &str, token: &str) -> Result<Self> {
        Self::connect_as(urls, Login::token(token))
    }

    pub fn watch(&self) -> Watch {
        self.link.watch.clone()
    }

    /// Runs one statement; a query, until its first rows.
    pub fn execute(&mut self, sql: &str) -> Result<Outcome> {
        rows::execute(&self.link, Handle::of(sql))
    }

    /// Runs a query with a value for each `?` or `$1`, in one round trip.
    pub fn query(&mut self, sql: &str, values: &[&dyn ToValue]) -> Result<Rows> {
        Statement::unchecked(&self.link, sql).bind(values).query()
    }

    /// Runs a statement with a value for each `?` or `$1`, and returns how many rows it changed.
    pub fn update(&mut self, sql: &str, values: &[&dyn ToValue]) -> Result<u64> {
        Statement::unchecked(&self.link, sql).bind(values).update()
    }

    /// Has the server check a statement, and tell its columns and the types of its parameters.
    pub fn prepare(&mut self, sql: &str) -> Result<Statement> {
        Statement::prepare(&self.link, sql)
    }

    /// Remarks on the statements so far, such as how many records they skipped.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.link.watch.seen().notices)
    }

    /// Gives `:name` a value, which acts as a string literal would.
    pub fn set_variable(&mut self, name: &str, text: &str) -> Result<()> {
        self.link.keep_state(self.link.ask(&Request::SetVariable { name: name.into(), text: text.into() })?);
        Ok(())
    }

    /// The names of all tables and views.
    pub fn relations(&mut self) -> Result<Vec<String>> {
        self.link.ask(&Request::Relations)
    }
}
