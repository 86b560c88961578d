//! The daemons' TOML files. Each is checked once, as it is read, and unknown keys are refused.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use mapfold_storage::{Error, Result, Settings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Too long to guess.
const MIN_TOKEN_LETTERS: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MasterConfig {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    /// The administrator's, which workers use too.
    pub token: String,
    /// Each user's token, by name.
    #[serde(default)]
    pub users: BTreeMap<String, String>,
    #[serde(default)]
    pub store: Settings,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkerConfig {
    pub dir: PathBuf,
    pub masters: Vec<String>,
    pub token: String,
    #[serde(default = "any_loopback_port")]
    pub listen: SocketAddr,
    /// Where others reach it, if not at `listen`.
    pub url: Option<String>,
    #[serde(default = "first_rack")]
    pub rack: String,
    pub keep_free: Option<ByteSize>,
}

/// What `cluster up` passes on to the daemons that it starts.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    /// The master's.
    pub listen: Option<SocketAddr>,
    pub keep_free: Option<ByteSize>,
    pub users: BTreeMap<String, String>,
    pub store: Settings,
}

pub(super) fn any_loopback_port() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

fn first_rack() -> String {
    "r1".into()
}

impl MasterConfig {
    pub fn load(file: &Path) -> Result<MasterConfig> {
        load(file, |config: &mut MasterConfig| {
            config.dir = file.with_file_name("").join(&config.dir);
            if config.users.contains_key("admin") {
                return Err(Error::Invalid("the user name admin is taken by the administrator".into()));
            }
            check_tokens(config.users.values().chain([&config.token]))?;
            config.store.check()
        })
    }
}

impl WorkerConfig {
    pub fn load(file: &Path) -> Result<WorkerConfig> {
        load(file, |config: &mut WorkerConfig| {
            config.dir = file.with_file_name("").join(&config.dir);
            if config.listen.ip().is_unspecified() && config.url.is_none() {
                let rule = format!("with listen = \"{}\", url must say where others reach this worker", config.listen);
                return Err(Error::Invalid(rule));
            }
            match config.masters.iter().chain(&config.url).find(|url| !url.starts_with("grpc://")) {
                Some(url) => Err(Error::Invalid(format!("{url} is not a URL like grpc://HOST:PORT"))),
                None if config.masters.is_empty() => Err(Error::Invalid("masters is empty".into())),
                None => check_tokens([&config.token]),
            }
        })
    }
}

impl ClusterConfig {
    pub fn load(file: &Path) -> Result<ClusterConfig> {
        load(file, |config: &mut ClusterConfig| check_tokens(config.users.values()).and(config.store.check()))
    }
}

fn load<T: DeserializeOwned>(file: &Path, check: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let text = std::fs::read_to_string(file).map_err(Error::at(file))?;
    // The parser's own message quotes the line, which may hold a token.
    let mut config = toml::from_str(&text).map_err(|error| {
        let line = text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|byte| *byte == b'\n').count();
        Error::Invalid(format!("{}, line {}: {}", file.display(), line + 1, error.message()))
    })?;
    check(&mut config).map_err(|error| Error::Invalid(format!("{}: {error}", file.display())))?;
    Ok(config)
}

fn check_tokens<'a>(tokens: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for token in tokens {
        if token.len() < MIN_TOKEN_LETTERS || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule = format!("a token must be at least {MIN_TOKEN_LETTERS} ASCII characters, without spaces");
            return Err(Error::Invalid(rule));
        }
        if !seen.insert(token) {
            return Err(Error::Invalid("two users have the same token".into()));
        }
    }
    Ok(())
}
