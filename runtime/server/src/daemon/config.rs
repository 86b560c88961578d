//! The daemons' TOML files. Each is checked as it is read, and unknown keys are refused.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use mapfold_storage::{Error, Result, Settings};
use mapfold_tracker::{SchedulerConfig, Settings as TrackerSettings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Too long to guess.
const MIN_TOKEN_LETTERS: usize = 16;
const RELOAD_INTERVAL: Duration = Duration::from_millis(250);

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
    /// The local folders that clients' SQL may read and write.
    #[serde(default)]
    pub allow_paths: Vec<PathBuf>,
    #[serde(default)]
    pub store: Settings,
    #[serde(default)]
    pub tracker: TrackerSettings,
    #[serde(default)]
    pub scheduler: SchedulerConfig,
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
    #[serde(serialize_with = "exactly")]
    pub keep_free: Option<ByteSize>,
    /// These two default to what the machine has.
    #[serde(serialize_with = "exactly")]
    pub memory: Option<ByteSize>,
    pub slots: Option<NonZeroUsize>,
    /// The local folders that tasks may read.
    #[serde(default)]
    pub allow_paths: Vec<PathBuf>,
}

/// For `serve`, and what `cluster up` passes on to the daemons that it starts.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    /// The master's.
    pub listen: Option<SocketAddr>,
    pub keep_free: Option<ByteSize>,
    pub users: BTreeMap<String, String>,
    pub store: Settings,
    pub tracker: TrackerSettings,
    pub scheduler: SchedulerConfig,
}

pub(super) fn any_loopback_port() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

/// A size's own form is rounded.
fn exactly<S: serde::Serializer>(size: &Option<ByteSize>, to: S) -> Result<S::Ok, S::Error> {
    size.map(|size| size.0).serialize(to)
}

fn first_rack() -> String {
    "r1".into()
}

impl MasterConfig {
    pub fn load(file: &Path) -> Result<MasterConfig> {
        load(file, |config: &mut MasterConfig| {
            anchor(file, config.allow_paths.iter_mut().chain([&mut config.dir]));
            check_tokens(config.users.values().chain([&config.token]))?;
            check_master(&config.users, &config.store, &config.tracker, &config.scheduler)
        })
    }
}

impl WorkerConfig {
    pub fn load(file: &Path) -> Result<WorkerConfig> {
        load(file, |config: &mut WorkerConfig| {
            anchor(file, config.allow_paths.iter_mut().chain([&mut config.dir]));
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
        load(file, |config: &mut ClusterConfig| {
            check_tokens(config.users.values())?;
            check_master(&config.users, &config.store, &config.tracker, &config.scheduler)
        })
    }
}

/// A relative path starts at the file's folder.
fn anchor<'a>(file: &Path, paths: impl Iterator<Item = &'a mut PathBuf>) {
    paths.for_each(|path| *path = file.with_file_name("").join(&path));
}

fn check_master(
    users: &BTreeMap<String, String>,
    store: &Settings,
    tracker: &TrackerSettings,
    scheduler: &SchedulerConfig,
) -> Result<()> {
    if users.contains_key("admin") {
        return Err(Error::Invalid("the user name admin is taken by the administrator".into()));
    }
    tracker.check().and(scheduler.check()).map_err(Error::Invalid)?;
    store.check()
}

/// Gives `apply` what `load` makes of the file, at first and after each change. A file that has
/// gone wrong changes nothing.
pub(super) async fn follow<T>(
    file: &Path,
    load: fn(&Path) -> Result<T>,
    mut apply: impl FnMut(T) -> Result<()>,
) -> Infallible {
    let mut known = None;
    loop {
        let text = std::fs::read(file).ok();
        if known.as_ref() != Some(&text) {
            match (load(file).and_then(&mut apply), known.replace(text)) {
                (Err(error), _) => tracing::warn!("the settings stay as they were: {error}"),
                (Ok(()), Some(_)) => tracing::info!("[tracker] and [scheduler] are now as {} has them", file.display()),
                (Ok(()), None) => {}
            }
        }
        tokio::time::sleep(RELOAD_INTERVAL).await;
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

pub(super) fn check_tokens<'a>(tokens: impl IntoIterator<Item = &'a String>) -> Result<()> {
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
