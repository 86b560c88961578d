//! Tells who is calling. What a user may then do is for `names` to say.

mod credential;
mod permit;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ring::hmac;
use tokio::sync::Semaphore;

pub use self::credential::{Credential, fresh_token, same_token};
pub(crate) use self::permit::{Act, Allowed, Signer};
use crate::client::Store;
use crate::error::{Error, Result};
use crate::ids::LogIndex;
use crate::names::{Account, Names, Secret, User};
use crate::net::lock;

/// A password that has waited this long for its turn is not checked.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// A user who has shown a credential.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub user: User,
    /// Of the account at that time. The administrator in the configuration has none.
    version: Option<LogIndex>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Authenticator(Arc<Parts>);

struct Parts {
    admin_token: String,
    worker_token: Option<String>,
    names: Option<Arc<Names>>,
    /// Hashing passwords takes at most a quarter of the cores, or one.
    hashers: Arc<Semaphore>,
    /// By user. All unknown names share the lane without one.
    lanes: Mutex<HashMap<String, Lane>>,
    /// Known only to this process.
    memory_key: hmac::Key,
}

#[derive(Clone, Default)]
struct Lane {
    /// A lane has one place in the queue for a hasher, so a flood in it delays others by one hash.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Recognises the password that last passed, which then waits for nothing.
    passed: Arc<Mutex<Option<hmac::Tag>>>,
}

impl Authenticator {
    /// With the accounts of an embedded store.
    pub fn new(admin_token: &str, worker_token: Option<&str>, store: &Store) -> Authenticator {
        Authenticator::with(admin_token, worker_token, store.names())
    }

    /// Admits that token alone, as the administrator's.
    pub fn of_one_token(token: &str) -> Authenticator {
        Authenticator::with(token, None, None)
    }

    pub(crate) fn with(admin_token: &str, worker_token: Option<&str>, names: Option<Arc<Names>>) -> Authenticator {
        let hashers = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
        Authenticator(Arc::new(Parts {
            admin_token: admin_token.into(),
            worker_token: worker_token.map(Into::into),
            names,
            hashers: Arc::new(Semaphore::new(hashers)),
            lanes: Mutex::default(),
            memory_key: hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()),
        }))
    }

    /// A token passes as the password of any name, for programs that can give nothing else.
    pub async fn admit(&self, credential: &Credential) -> Result<Identity> {
        match credential {
            Credential::Token(token) => self.token(token),
            Credential::Password { name, password } => match self.token(password) {
                Err(Error::BadToken) => self.password(name, password).await,
                outcome => outcome,
            },
        }
    }

    pub fn token(&self, token: &str) -> Result<Identity> {
        if same_token(token, &self.0.admin_token) {
            return Ok(Identity { user: User::admin(), version: None });
        }
        self.find(|names| names.account_with(token))?.map(Identity::of).ok_or(Error::BadToken)
    }

    /// Fails if the account has been changed or removed since.
    pub fn confirm(&self, identity: &Identity) -> Result<()> {
        let is_current = identity.version.is_none()
            || self.find(|names| names.account(&identity.user.name))?.map(|now| now.version) == identity.version;
        if is_current { Ok(()) } else { Err(Error::BadToken) }
    }

    pub fn is_worker(&self, token: &str) -> bool {
        self.0.worker_token.as_ref().is_some_and(|ours| same_token(token, ours))
    }

    /// What a master presents to its workers. Empty where there are none.
    pub fn worker_token(&self) -> &str {
        self.0.worker_token.as_deref().unwrap_or_default()
    }

    fn find(&self, look: impl FnOnce(&Names) -> Result<Option<Account>>) -> Result<Option<Account>> {
        self.0.names.as_deref().map_or(Ok(None), look)
    }

    async fn password(&self, name: &str, password: &str) -> Result<Identity> {
        let account = self.find(|names| names.account(name))?;
        let account = account.filter(|account| matches!(account.secret, Secret::Password { .. }));
        // An unknown name costs a hash too, so that the time taken does not tell it from a known one.
        let (name, salt, wanted) = match &account {
            Some(Account { user, secret: Secret::Password { salt, hash }, .. }) => (&user.name[..], *salt, *hash),
            _ => Default::default(),
        };
        let lane = lock(&self.0.lanes).entry(name.into()).or_default().clone();
        let memory = hmac::sign(&self.0.memory_key, &[&wanted[..], password.as_bytes()].concat());
        let has_passed = || lock(&lane.passed).is_some_and(|passed| same_token(passed, memory));
        let check = async {
            let turn = lane.turn.clone().lock_owned().await;
            if has_passed() {
                return;
            }
            let hasher = self.0.hashers.clone().acquire_owned().await;
            let (password, passed) = (password.to_owned(), lane.passed.clone());
            // It holds both until it is done, also if the caller has hung up.
            let hashing = tokio::task::spawn_blocking(move || {
                let _held = (turn, hasher);
                if matches!(Secret::salted(&password, salt), Secret::Password { hash, .. } if same_token(hash, wanted))
                {
                    *lock(&passed) = Some(memory);
                }
            });
            hashing.await.ok();
        };
        if !has_passed() && tokio::time::timeout(MAX_WAIT, check).await.is_err() {
            return Err(Error::Unavailable(
                "too many passwords are being tried\nhint: try again, or use a token".into(),
            ));
        }
        account.filter(|_| has_passed()).map(Identity::of).ok_or(Error::BadToken)
    }
}

impl Identity {
    fn of(account: Account) -> Identity {
        Identity { user: account.user, version: Some(account.version) }
    }
}
