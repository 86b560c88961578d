//! The daemons' TOML files. Each is checked as it is read, and unknown keys are refused.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use mapfold_files::{FileSystem, LocalFileSystem};
use mapfold_storage::{Error, Result, Settings};
use mapfold_tracker::{SchedulerConfig, Settings as TrackerSettings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::listen::Wanted;
use crate::{Engine, Permits};

/// Too long to guess.
const MIN_TOKEN_LETTERS: usize = 16;
const RELOAD_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Whose signature other nodes' certificates must have, if not one that the system believes.
    pub ca: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MasterConfig {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    /// Where others reach it, if not at `listen`.
    pub url: Option<String>,
    #[serde(default = "any_loopback_port")]
    pub web: SocketAddr,
    pub tls: Option<TlsConfig>,
    #[serde(default)]
    pub allow_plaintext: bool,
    /// Other masters.
    #[serde(default)]
    pub join: Vec<String>,
    /// The administrator's.
    pub token: String,
    pub worker_token: String,
    /// The local folders that clients' SQL may read and write.
    #[serde(default)]
    pub allow_paths: Vec<PathBuf>,
    /// Places within those that stay closed, as `dir`, this file and the TLS key always do.
    #[serde(default)]
    pub deny_paths: Vec<PathBuf>,
    #[serde(default)]
    pub allow_urls: Vec<String>,
    pub program_user: Option<String>,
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
    /// The masters' `worker_token`.
    pub token: String,
    #[serde(default = "any_loopback_port")]
    pub listen: SocketAddr,
    /// Where others reach it, if not at `listen`.
    pub url: Option<String>,
    #[serde(default = "any_loopback_port")]
    pub web: SocketAddr,
    pub tls: Option<TlsConfig>,
    #[serde(default)]
    pub allow_plaintext: bool,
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
    /// These three are the first master's.
    pub listen: Option<SocketAddr>,
    pub url: Option<String>,
    pub web: Option<SocketAddr>,
    pub tls: Option<TlsConfig>,
    pub allow_plaintext: bool,
    pub allow_urls: Vec<String>,
    pub program_user: Option<String>,
    pub keep_free: Option<ByteSize>,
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
        let config = load(file, |config: &mut MasterConfig| {
            anchor(
                file,
                &mut config.tls,
                config.allow_paths.iter_mut().chain(&mut config.deny_paths).chain([&mut config.dir]),
            );
            config.deny_paths.push(file.into());
            check_node(&config.ports(), &config.join)?;
            [&config.token, &config.worker_token].into_iter().try_for_each(|token| check_token(token))?;
            if config.token == config.worker_token {
                return Err(Error::Invalid("token and worker_token must differ".into()));
            }
            check_master(&config.allow_urls, &config.store, &config.tracker, &config.scheduler)
        })?;
        check_private(file).map(|()| config)
    }

    pub fn ports(&self) -> Wanted<'_> {
        let MasterConfig { listen, web, allow_plaintext, .. } = *self;
        Wanted { listen, url: self.url.as_deref(), web, tls: self.tls.as_ref(), allow_plaintext }
    }

    /// What clients' SQL sees of this machine.
    pub fn local_files(&self) -> Arc<dyn FileSystem> {
        let secrets = self.deny_paths.iter().chain([&self.dir]).chain(self.tls.as_ref().map(|tls| &tls.key));
        Arc::new(LocalFileSystem::within(self.allow_paths.clone()).except(secrets.cloned().collect()))
    }

    /// Takes from `new` what may change while a master runs, and says whether any of it has.
    pub fn take_changeable(&mut self, new: MasterConfig) -> bool {
        let MasterConfig { tracker, scheduler, allow_urls, program_user, .. } = new;
        let is_same = (&tracker, &scheduler, &allow_urls, &program_user)
            == (&self.tracker, &self.scheduler, &self.allow_urls, &self.program_user);
        (self.tracker, self.scheduler, self.allow_urls, self.program_user) =
            (tracker, scheduler, allow_urls, program_user);
        if !is_same {
            tracing::info!("the settings that need no restart have changed");
        }
        !is_same
    }

    pub fn apply(&self, engine: &Engine) -> Result<()> {
        engine.configure(self.tracker.clone(), self.scheduler.clone());
        engine.permits().set(&self.allow_urls, self.program_user.as_deref()).map_err(Error::Invalid)
    }
}

impl WorkerConfig {
    pub fn load(file: &Path) -> Result<WorkerConfig> {
        let config = load(file, |config: &mut WorkerConfig| {
            anchor(file, &mut config.tls, config.allow_paths.iter_mut().chain([&mut config.dir]));
            check_node(&config.ports(), &config.masters)?;
            if config.masters.is_empty() {
                Err(Error::Invalid("masters is empty".into()))
            } else {
                check_token(&config.token)
            }
        })?;
        check_private(file).map(|()| config)
    }

    pub(super) fn ports(&self) -> Wanted<'_> {
        let WorkerConfig { listen, web, allow_plaintext, .. } = *self;
        Wanted { listen, url: self.url.as_deref(), web, tls: self.tls.as_ref(), allow_plaintext }
    }
}

impl ClusterConfig {
    pub fn load(file: &Path) -> Result<ClusterConfig> {
        load(file, |config: &mut ClusterConfig| {
            anchor(&std::path::absolute(file).map_err(Error::at(file))?, &mut config.tls, []);
            check_master(&config.allow_urls, &config.store, &config.tracker, &config.scheduler)
        })
    }
}

/// A relative path starts at the file's folder.
fn anchor<'a>(file: &Path, tls: &'a mut Option<TlsConfig>, paths: impl IntoIterator<Item = &'a mut PathBuf>) {
    let of_tls = tls.iter_mut().flat_map(|tls| [&mut tls.cert, &mut tls.key].into_iter().chain(&mut tls.ca));
    paths.into_iter().chain(of_tls).for_each(|path| *path = file.with_file_name("").join(&path));
}

fn check_node(ports: &Wanted<'_>, masters: &[String]) -> Result<()> {
    ports.check()?;
    if ports.listen.ip().is_unspecified() && ports.url.is_none() {
        return Err(Error::Invalid(format!("with listen = \"{}\", url must say where others reach it", ports.listen)));
    }
    match masters.iter().find(|url| !url.starts_with("grpc://") && !url.starts_with("grpc+tls://")) {
        Some(url) => Err(Error::Invalid(format!("{url} is not a URL like grpc://HOST:PORT or grpc+tls://HOST:PORT"))),
        None => Ok(()),
    }
}

fn check_master(
    allow_urls: &[String],
    store: &Settings,
    tracker: &TrackerSettings,
    scheduler: &SchedulerConfig,
) -> Result<()> {
    Permits::check(allow_urls).and(tracker.check()).and(scheduler.check()).map_err(Error::Invalid)?;
    store.check()
}

/// For a file with a secret. Users' programs may run on the same machine.
pub(super) fn check_private(file: &Path) -> Result<()> {
    match std::fs::metadata(file).map_err(Error::at(file))?.permissions().mode() & 0o006 {
        0 => Ok(()),
        _ => Err(Error::Invalid(format!(
            "{0} holds a secret and is open to every user\nhint: chmod o-rw {0}",
            file.display()
        ))),
    }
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
            known = Some(text);
            load(file)
                .and_then(&mut apply)
                .unwrap_or_else(|error| tracing::warn!("the settings stay as they were: {error}"));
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

pub(super) fn check_token(token: &str) -> Result<()> {
    if token.len() >= MIN_TOKEN_LETTERS && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(());
    }
    Err(Error::Invalid(format!("a token must be at least {MIN_TOKEN_LETTERS} ASCII characters, without spaces")))
}
