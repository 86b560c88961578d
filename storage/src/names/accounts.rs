//! Users. Only the hash of a token or password is stored, logged or sent to be stored.

use argon2::{Algorithm, Argon2, Params, Version};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::apply::Change;
use super::kv::{Key, Records};
use crate::error::{Error, Result};
use crate::ids::LogIndex;

/// Stands for every user in a grant.
pub const PUBLIC: &str = "public";
const ADMIN: &str = "admin";
/// No account can have this name.
const WORKER: &str = "(worker)";
const MAX_NAME_BYTES: usize = 64;
const PASSWORD_LETTERS: std::ops::RangeInclusive<usize> = 8..=1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub is_admin: bool,
}

impl User {
    pub fn admin() -> User {
        User { name: ADMIN.into(), is_admin: true }
    }

    /// May read and write blocks, and sees no names.
    pub(crate) fn worker() -> User {
        User { name: WORKER.into(), is_admin: false }
    }

    pub(crate) fn is_worker(&self) -> bool {
        self.name == WORKER
    }

    pub(crate) fn check_admin(&self) -> Result<()> {
        if self.is_admin { Ok(()) } else { Err(Error::Denied("only an administrator may do this".into())) }
    }
}

type Hash = [u8; 32];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Secret {
    /// SHA-256. A token is random, so it needs neither salt nor a slow hash.
    Token(Hash),
    /// Argon2id with 19 MiB and two passes. Another cost would be another variant.
    Password { salt: [u8; 16], hash: Hash },
}

impl Secret {
    pub fn token(token: &str) -> Secret {
        Secret::Token(token_hash(token))
    }

    pub fn password(password: &str) -> Result<Secret> {
        if !PASSWORD_LETTERS.contains(&password.chars().count()) {
            return Err(Error::Invalid("a password must have from 8 to 1,024 characters".into()));
        }
        Ok(Secret::salted(password, rand::random()))
    }

    /// Takes tens of milliseconds, by design.
    pub(crate) fn salted(password: &str, salt: [u8; 16]) -> Secret {
        let (cost, mut hash) = (Params::new(19 << 10, 2, 1, None).expect("the cost is valid"), Hash::default());
        let hasher = Argon2::new(Algorithm::Argon2id, Version::V0x13, cost);
        hasher.hash_password_into(password.as_bytes(), &salt, &mut hash).expect("the lengths are valid");
        Secret::Password { salt, hash }
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

fn token_hash(token: &str) -> Hash {
    digest(&SHA256, token.as_bytes()).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub user: User,
    pub secret: Secret,
    /// The command that last changed it. Whoever signed in before that must do so again.
    pub version: LogIndex,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccountChange {
    Add(User, Secret),
    /// The only change that users may make themselves.
    SetSecret {
        name: String,
        secret: Secret,
    },
    SetAdmin {
        name: String,
        is_admin: bool,
    },
    /// What was granted to the user goes too. What the user owns stays.
    Remove {
        name: String,
    },
}

fn accounts() -> Key<Account> {
    Key::new(b'U')
}

/// Users' names, by the hashes of their tokens.
fn holders() -> Key<String> {
    Key::new(b'K')
}

pub(super) fn all_users(records: &impl Records) -> Result<Vec<User>> {
    Ok(records.all(&accounts())?.into_iter().map(|account| account.user).collect())
}

pub(super) fn by_name(records: &impl Records, name: &str) -> Result<Option<Account>> {
    records.get(&accounts().and(name.to_ascii_lowercase()))
}

pub(super) fn by_token(records: &impl Records, token: &str) -> Result<Option<Account>> {
    records.get(&holders().and(token_hash(token)))?.map_or(Ok(None), |name| by_name(records, &name))
}

impl Change<'_, '_> {
    pub fn change_account(&mut self, change: &AccountChange) -> Result<()> {
        let caller = &self.entry.user;
        if !matches!(change, AccountChange::SetSecret { name, .. } if name.eq_ignore_ascii_case(&caller.name)) {
            caller.check_admin()?;
        }
        match change {
            AccountChange::Add(user, secret) => {
                check_name(&user.name)?;
                if by_name(self.edit, &user.name)?.is_some() {
                    return Err(Error::Invalid(format!("there is already a user named {}", user.name)));
                }
                self.put_account(user.clone(), secret.clone())
            }
            AccountChange::SetSecret { name, secret } => {
                let old = self.take_account(name)?;
                self.put_account(old.user, secret.clone())
            }
            AccountChange::SetAdmin { name, is_admin } => {
                let old = self.take_account(name)?;
                self.put_account(User { is_admin: *is_admin, ..old.user }, old.secret)
            }
            AccountChange::Remove { name } => {
                let old = self.take_account(name)?;
                self.revoke_all_from(&old.user.name)
            }
        }
    }

    pub fn account(&self, name: &str) -> Result<Account> {
        by_name(self.edit, name)?.ok_or_else(|| match name {
            ADMIN => Error::Invalid("admin is no account: its token is in the server's configuration".into()),
            _ => Error::Invalid(format!("there is no user named {name}\nhint: list them with `mapfold user list`")),
        })
    }

    fn take_account(&mut self, name: &str) -> Result<Account> {
        let account = self.account(name)?;
        if let Secret::Token(hash) = &account.secret {
            self.edit.delete(&holders().and(hash))?;
        }
        self.edit.delete(&accounts().and(&account.user.name))?;
        Ok(account)
    }

    fn put_account(&mut self, user: User, secret: Secret) -> Result<()> {
        if let Secret::Token(hash) = &secret {
            if self.edit.get(&holders().and(hash))?.is_some() {
                return Err(Error::Invalid("two users cannot have the same token".into()));
            }
            self.edit.put(&holders().and(hash), &user.name)?;
        }
        self.edit.put(&accounts().and(&user.name), &Account { user, secret, version: self.header.applied })
    }
}

fn check_name(name: &str) -> Result<()> {
    if [ADMIN, PUBLIC].contains(&name) {
        return Err(Error::Invalid(format!("the user name {name} is reserved")));
    }
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_.@-".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::Invalid(format!("a user's name is 1 to {MAX_NAME_BYTES} small letters, digits and the signs _ . @ -")))
}
