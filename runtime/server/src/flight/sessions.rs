//! Who is calling, and in which session.
//!
//! A call with a user's token starts a session, and its answer carries the session's own token,
//! both as `authorization` and as a cookie. Each driver sends back one or the other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use mapfold_storage::names::User;
use mapfold_storage::{Tokens, fresh_token};
use tokio::sync::Semaphore;
use tonic::metadata::MetadataMap;
use tonic::{Response, Status};

use super::calls::THREADS;
use crate::{Engine, Session, Watch};

const COOKIE: &str = "arrow_flight_session_id";

/// JDBC never closes a session, so past this many a user's longest unused one makes room.
const MAX_SESSIONS_OF_USER: usize = 1024;

/// Each running call holds a thread.
pub(super) const MAX_CALLS_OF_USER: usize = 256;

/// Outlasts a working day with the shell left open.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(12 * 3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A session, shared by the calls that use it.
pub(super) struct Held {
    /// Taken only when this is dropped.
    pub session: Mutex<Option<Session>>,
    pub watch: Watch,
    /// The call whose statement `watch` follows.
    pub watched_call: Mutex<u64>,
    /// Shared by all of the user's sessions.
    pub calls: Arc<Semaphore>,
}

impl Drop for Held {
    /// Giving up temporary tables waits on the store, which an async task must not.
    fn drop(&mut self) {
        let session = lock(&self.session).take();
        THREADS.spawn_blocking(move || drop(session));
    }
}

struct Entry {
    held: Arc<Held>,
    user: User,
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
    tokens: Tokens,
    open: Mutex<Open>,
}

struct Open {
    by_token: HashMap<String, Entry>,
    calls_by_user: HashMap<String, Arc<Semaphore>>,
    last_sweep: Instant,
}

#[derive(Clone)]
pub(super) struct Caller {
    pub held: Arc<Held>,
    pub token: String,
    is_new: bool,
}

impl Caller {
    pub fn answer<T>(&self, body: T) -> Response<T> {
        let mut response = Response::new(body);
        if self.is_new {
            let headers = [
                ("authorization", format!("Bearer {}", self.token)),
                ("set-cookie", format!("{COOKIE}={}", self.token)),
            ];
            for (name, value) in headers {
                response.metadata_mut().insert(name, value.parse().expect("a token is hexadecimal"));
            }
        }
        response
    }
}

/// Tells a session's token from a user's, so that the message about a lost one can say so.
const SESSION_PREFIX: &str = "session-";

impl Sessions {
    pub fn new(engine: Engine, tokens: Tokens) -> Self {
        let open = Open { by_token: HashMap::new(), calls_by_user: HashMap::new(), last_sweep: Instant::now() };
        Self { engine, tokens, open: Mutex::new(open) }
    }

    pub fn admit(&self, metadata: &MetadataMap) -> Result<Caller, Status> {
        let token = presented_token(metadata).ok_or_else(|| {
            Status::unauthenticated(
                "no token was given\nhint: set MAPFOLD_TOKEN, or give a driver the token as its password",
            )
        })?;
        let user = self.tokens.user(&token).ok();
        let cookies = metadata.get_all("cookie").into_iter().filter_map(|value| value.to_str().ok());
        let cookie =
            cookies.flat_map(|all| all.split(';')).find_map(|one| one.trim().strip_prefix(COOKIE)?.strip_prefix('='));
        let now = Instant::now();
        let mut open = lock(&self.open);
        open.sweep(now);
        let session_token = match (&user, cookie) {
            (Some(user), None) => return self.start(&mut open, user.clone(), now),
            (Some(_), Some(cookie)) => cookie,
            (None, _) if token.starts_with(SESSION_PREFIX) => &token,
            (None, _) => {
                return Err(Status::unauthenticated("the server does not know this token\nhint: check MAPFOLD_TOKEN"));
            }
        };
        let entry = open.by_token.get_mut(session_token).filter(|entry| user.is_none_or(|user| user == entry.user));
        let Some(entry) = entry else {
            let mut status = Status::unauthenticated(
                "the session has ended, and its settings and temporary tables with it\n\
                 hint: it was idle too long, or the server has restarted; connect again",
            );
            status.metadata_mut().insert("set-cookie", format!("{COOKIE}=; Max-Age=0").parse().expect("this is ASCII"));
            return Err(status);
        };
        (entry.is_claimed, entry.last_used) = (true, now);
        Ok(Caller { held: entry.held.clone(), token: session_token.to_owned(), is_new: false })
    }

    fn start(&self, open: &mut Open, user: User, now: Instant) -> Result<Caller, Status> {
        let theirs = open.by_token.iter().filter(|(_, entry)| entry.user == user);
        if theirs.clone().count() >= MAX_SESSIONS_OF_USER {
            let least_wanted = theirs
                .filter(|(_, entry)| entry.is_idle())
                .min_by_key(|(_, entry)| (entry.is_claimed, entry.last_used));
            let full = || {
                Status::resource_exhausted(format!(
                    "{} has {MAX_SESSIONS_OF_USER} busy sessions, which is the limit",
                    user.name
                ))
            };
            let token = least_wanted.ok_or_else(full)?.0.clone();
            open.by_token.remove(&token);
        }
        let session = self.engine.session_as(&user.name, user.is_admin);
        let calls = open
            .calls_by_user
            .entry(user.name.clone())
            .or_insert_with(|| Arc::new(Semaphore::new(MAX_CALLS_OF_USER)))
            .clone();
        let held = Arc::new(Held {
            watch: session.watch(),
            session: Mutex::new(Some(session)),
            watched_call: Mutex::new(0),
            calls,
        });
        let token = format!("{SESSION_PREFIX}{}", fresh_token());
        open.by_token.insert(token.clone(), Entry { held: held.clone(), user, is_claimed: false, last_used: now });
        Ok(Caller { held, token, is_new: true })
    }

    /// Calls that are running keep the session until they end.
    pub fn close(&self, caller: &Caller) {
        lock(&self.open).by_token.remove(&caller.token);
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

/// A bearer token, or the password of a user of any name.
fn presented_token(metadata: &MetadataMap) -> Option<String> {
    let (scheme, value) = metadata.get("authorization")?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let both = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(value.trim_end_matches('=')).ok()?).ok()?;
        return Some(both.split_once(':')?.1.to_owned());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EngineConfig;

    fn headers(pairs: &[(&'static str, &str)]) -> MetadataMap {
        let mut metadata = MetadataMap::new();
        pairs.iter().for_each(|(name, value)| _ = metadata.insert(*name, value.parse().unwrap()));
        metadata
    }

    #[test]
    fn sessions_belong_to_their_user_and_end_when_idle_or_too_many() {
        let folder = tempfile::tempdir().unwrap();
        let engine =
            Engine::start(EngineConfig { data_dir: folder.path().into(), ..EngineConfig::from_env().unwrap() })
                .unwrap();
        let sessions = Sessions::new(engine, Tokens { admin: "a".into(), users: [("etl".into(), "e".into())].into() });
        let admit = |token: &str| sessions.admit(&headers(&[("authorization", &format!("Bearer {token}"))]));

        let (kept, unclaimed) = (admit("e").unwrap().token, admit("e").unwrap().token);
        let with_cookie = |authorization| {
            sessions.admit(&headers(&[("authorization", authorization), ("cookie", &format!("x=1; {COOKIE}={kept}"))]))
        };
        assert_eq!(with_cookie("Basic eDpl").ok().map(|caller| caller.token), Some(kept.clone()));
        assert!(with_cookie("Bearer a").is_err() && with_cookie("Bearer wrong").is_err());

        (0..MAX_SESSIONS_OF_USER).for_each(|_| _ = admit("e").unwrap());
        assert!(admit(&kept).is_ok());
        assert!(admit(&unclaimed).err().unwrap().message().contains("session has ended"));

        let busy = admit("a").unwrap();
        let mut open = lock(&sessions.open);
        open.sweep(Instant::now() + IDLE_LIMIT);
        assert_eq!(open.by_token.keys().collect::<Vec<_>>(), [&busy.token]);
    }
}
