//! What an engine's sessions may do beyond the engine itself: reach remote files, and run programs.

use std::sync::{Arc, PoisonError, RwLock};

use mapfold_storage::names::User;

use crate::remote::Url;
use crate::{Error, Result};

/// Clones share one state. By default nothing remote is allowed, and only administrators run programs.
#[derive(Clone, Default)]
pub struct Permits(Arc<RwLock<State>>);

#[derive(Default)]
struct State {
    is_anywhere: bool,
    urls: Vec<Url>,
    program_user: Option<String>,
}

fn parse(urls: &[String]) -> Result<Vec<Url>, String> {
    urls.iter().map(|url| Url::parse(url).map_err(|error| format!("allow_urls: {error}"))).collect()
}

impl Permits {
    /// For tasks, which read only what a session has listed.
    pub(crate) fn anywhere() -> Self {
        let permits = Self::default();
        permits.allow_all();
        permits
    }

    /// For an engine whose only user is the one who started it.
    pub(crate) fn allow_all(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).is_anywhere = true;
    }

    /// Says what is wrong with these URLs, if anything.
    pub fn check(allow_urls: &[String]) -> Result<(), String> {
        parse(allow_urls).map(drop)
    }

    /// Holds for the statements that start afterwards.
    pub fn set(&self, allow_urls: &[String], program_user: Option<&str>) -> Result<(), String> {
        let state = State { is_anywhere: false, urls: parse(allow_urls)?, program_user: program_user.map(Into::into) };
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = state;
        Ok(())
    }

    pub(crate) fn allows(&self, url: &Url) -> bool {
        let state = self.0.read().unwrap_or_else(PoisonError::into_inner);
        state.is_anywhere || state.urls.iter().any(|allowed| allowed.covers(url))
    }

    /// The system user that this user's programs run as, if not the worker's own.
    pub(crate) fn program_user(&self, user: &User) -> Result<Option<String>> {
        match self.0.read().unwrap_or_else(PoisonError::into_inner).program_user.clone() {
            None if !user.is_admin => Err(Error::new("only an administrator may run programs on this server")
                .with_hint("the operator can open it to all by naming an unprivileged system user as program_user")),
            named => Ok(named),
        }
    }
}
