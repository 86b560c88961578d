//! The open sessions, and the limits on them.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use mapfold_storage::names::User;
use mapfold_storage::net::lock;
use mapfold_storage::{Authenticator, Identity, fresh_token};
use tokio::sync::Semaphore;
use tonic::Status;

use super::calls::Control;
use super::threads;
use crate::{Engine, Session};

/// Tells a session's token from a user's.
pub(super) const SESSION_PREFIX: &str = "session-";

/// JDBC never closes a session, so past this many a user's longest unused one makes room.
const MAX_SESSIONS_OF_USER: usize = 1024;

/// Each running call holds a thread.
pub(super) const MAX_CALLS_OF_USER: usize = 256;

/// Outlasts a working day with the shell left open.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(12 * 3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// A session, shared by the calls that use it.
pub(super) struct Held {
    pub token: String,
    /// Taken only when this is dropped.
    pub session: Mutex<Option<Session>>,
    pub running: Mutex<Vec<Weak<Control>>>,
    /// How many of its statements may have changed something.
    pub changes: AtomicU64,
    /// Shared by all of the user's sessions.
    pub calls: Arc<Semaphore>,
}

impl Drop for Held {
    /// Giving up temporary tables waits on the store, which an async task must not.
    fn drop(&mut self) {
        let session = lock(&self.session).take();
        threads::run(move || drop(session));
    }
}

struct Entry {
    held: Arc<Held>,
    identity: Identity,
    /// Whether its token has ever come back. Some clients start a session with every call.
    is_claimed: bool,
    last_used: Instant,
}

impl Entry {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.held) == 1
    }
}

pub(super) struct Sessions {
    engine: Engine,
    pub authenticator: Authenticator,
    open: Mutex<Open>,
}

struct Open {
    by_token: HashMap<String, Entry>,
    calls_by_user: HashMap<String, Arc<Semaphore>>,
    last_sweep: Instant,
}

impl Sessions {
    pub fn new(engine: Engine, authenticator: Authenticator) -> Self {
        let open = Open { by_token: HashMap::new(), calls_by_user: HashMap::new(), last_sweep: Instant::now() };
        Self { engine, authenticator, open: Mutex::new(open) }
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        let mut open = lock(&self.open);
        open.sweep(Instant::now());
        open
    }

    /// A session ends when its user is removed or changed.
    pub fn find(&self, token: &str, of: Option<&User>) -> Option<Arc<Held>> {
        let mut open = self.open();
        let entry = open.by_token.get_mut(token).filter(|entry| of.is_none_or(|user| *user == entry.identity.user))?;
        if self.authenticator.confirm(&entry.identity).is_err() {
            open.by_token.remove(token);
            return None;
        }
        (entry.is_claimed, entry.last_used) = (true, Instant::now());
        Some(entry.held.clone())
    }

    pub fn start(&self, identity: Identity) -> Result<Arc<Held>, Status> {
        let (mut open, User { name, is_admin }) = (self.open(), &identity.user);
        let theirs = open.by_token.values().filter(|entry| entry.identity.user.name == *name);
        if theirs.clone().count() >= MAX_SESSIONS_OF_USER {
            let least_wanted =
                theirs.filter(|entry| entry.is_idle()).min_by_key(|entry| (entry.is_claimed, entry.last_used));
            let full = || {
                Status::resource_exhausted(format!(
                    "{name} has {MAX_SESSIONS_OF_USER} busy sessions, which is the limit"
                ))
            };
            let token = least_wanted.ok_or_else(full)?.held.token.clone();
            open.by_token.remove(&token);
        }
        let calls = open.calls_by_user.entry(name.clone()).or_insert_with(|| Semaphore::new(MAX_CALLS_OF_USER).into());
        let held = Arc::new(Held {
            token: format!("{SESSION_PREFIX}{}", fresh_token()),
            session: Mutex::new(Some(self.engine.session_as(name, *is_admin))),
            running: Mutex::default(),
            changes: AtomicU64::new(0),
            calls: calls.clone(),
        });
        let entry = Entry { held: held.clone(), identity, is_claimed: false, last_used: Instant::now() };
        open.by_token.insert(held.token.clone(), entry);
        Ok(held)
    }

    /// Calls that are running keep the session until they end.
    pub fn close(&self, held: &Held) {
        lock(&self.open).by_token.remove(&held.token);
    }
}

impl Open {
    fn sweep(&mut self, now: Instant) {
        if now - self.last_sweep >= SWEEP_INTERVAL {
            self.last_sweep = now;
            self.by_token.values_mut().filter(|entry| !entry.is_idle()).for_each(|entry| entry.last_used = now);
            self.by_token.retain(|_, entry| now - entry.last_used < IDLE_LIMIT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EngineConfig;

    #[test]
    fn sessions_belong_to_their_user_and_end_when_idle_or_too_many() {
        let folder = tempfile::tempdir().unwrap();
        let config = EngineConfig { data_dir: folder.path().into(), ..EngineConfig::from_env().unwrap() };
        let sessions = Sessions::new(Engine::start(config).unwrap(), Authenticator::of_one_token("a"));
        let start = || sessions.start(sessions.authenticator.token("a").unwrap());

        let (kept, unclaimed) = (start().unwrap().token.clone(), start().unwrap().token.clone());
        assert!(sessions.find(&kept, Some(&User::admin())).is_some());
        assert!(sessions.find(&kept, Some(&User { name: "etl".into(), is_admin: false })).is_none());

        (0..MAX_SESSIONS_OF_USER).for_each(|_| _ = start().unwrap());
        assert!(sessions.find(&kept, None).is_some() && sessions.find(&unclaimed, None).is_none());

        let mut busy: Vec<_> = (0..MAX_SESSIONS_OF_USER).map(|_| start().unwrap()).collect();
        assert!(start().err().unwrap().message().contains("1024 busy sessions"));

        busy.truncate(1);
        let mut open = lock(&sessions.open);
        open.sweep(Instant::now() + IDLE_LIMIT);
        assert_eq!(open.by_token.keys().collect::<Vec<_>>(), [&busy[0].token]);
    }
}
