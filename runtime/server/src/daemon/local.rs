//! `serve`, and what it shares with `cluster up`: a directory with a token and `endpoint.json`.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mapfold_files::LocalFileSystem;
use mapfold_storage::{Error, Result, Settings, Tokens, fresh_token};
use serde_json::{Value, json};

use super::config::{self, ClusterConfig, any_loopback_port};
use super::{Lifetime, engine_failed, listen, machine, run, stop_request};
use crate::{Engine, EngineConfig, flight};

/// A server on this machine, as the command line describes it.
pub struct Local {
    pub dir: PathBuf,
    pub allow_paths: Vec<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub config: Option<PathBuf>,
    pub memory: Option<u64>,
    pub slots: Option<usize>,
}

/// A directory that this process alone serves from. Its paths are absolute.
pub(super) struct Home {
    pub dir: PathBuf,
    /// The same on each start.
    pub token: String,
    pub allow_paths: Vec<PathBuf>,
    _claim: File,
}

pub fn serve(local: &Local) -> Result<()> {
    let (home, config) = local.claim()?;
    if config.store != Settings::default() || config.keep_free.is_some() {
        return Err(Error::Invalid("[store] and keep_free are settings of a cluster, not of `serve`".into()));
    }
    let machine = machine()?;
    let (memory, slots) = (local.memory.unwrap_or(machine.memory), local.slots.unwrap_or(machine.slots));
    let confined = Arc::new(LocalFileSystem::within(home.allow_paths.clone()));
    let engine = Engine::start_within(EngineConfig { memory, slots, data_dir: home.dir.clone(), ..machine }, confined);
    let engine = engine.map_err(engine_failed)?;
    engine.configure(config.tracker, config.scheduler);
    let tokens = Tokens { admin: home.token.clone(), users: config.users };
    let outcome = run(async {
        let stopped = stop_request(Lifetime::Independent)?;
        let (listener, url) = listen(config.listen.unwrap_or_else(any_loopback_port)).await?;
        engine.coordinator().set_url(&url);
        home.publish(&url, Some(std::process::id()), &[])?;
        let reconfigure = |config: ClusterConfig| {
            engine.configure(config.tracker, config.scheduler);
            Ok(())
        };
        tokio::select! {
            failed = mapfold_storage::serve(listener, flight::add_routes(Default::default(), engine.clone(), tokens)) => failed,
            never = local.follow(reconfigure) => match never {},
            () = stopped => Ok(()),
        }
    });
    home.withdraw();
    outcome
}

impl Local {
    pub(super) fn claim(&self) -> Result<(Home, ClusterConfig)> {
        let mut config = self.config.as_deref().map(ClusterConfig::load).transpose()?.unwrap_or_default();
        config.listen = self.listen.or(config.listen);
        let real = |folder: &PathBuf| folder.canonicalize().map_err(Error::at(folder));
        let allow_paths = self.allow_paths.iter().map(real).collect::<Result<_>>()?;
        let dir = std::path::absolute(&self.dir).map_err(Error::at(&self.dir))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(Error::at(&dir))?;
        let claim = File::open(&dir).map_err(Error::at(&dir))?;
        claim.try_lock().map_err(|_| Error::Io(format!("a server is already running in {}", dir.display())))?;

        let earlier = fs::read_to_string(dir.join("token")).ok().map(|text| text.trim().to_owned());
        let token = earlier.filter(|token| config::check_tokens([token]).is_ok()).unwrap_or_else(fresh_token);
        write_private(&dir.join("token"), &token)?;
        let home = Home { dir, token, allow_paths, _claim: claim };
        home.withdraw();
        Ok((home, config))
    }

    pub(super) async fn follow(&self, apply: impl FnMut(ClusterConfig) -> Result<()>) -> Infallible {
        match &self.config {
            Some(file) => config::follow(file, ClusterConfig::load, apply).await,
            None => std::future::pending().await,
        }
    }
}

impl Home {
    /// Says that the server is ready.
    pub fn publish(&self, url: &str, master_pid: Option<u32>, workers: &[Value]) -> Result<()> {
        let (file, masters) = (self.dir.join("endpoint.json"), [json!({"pid": master_pid, "url": url})]);
        write_private(
            &file,
            &format!("{:#}\n", json!({"url": url, "token": self.token, "masters": masters, "workers": workers})),
        )?;
        tracing::info!("ready at {url}; the token is in {}", file.display());
        Ok(())
    }

    pub fn withdraw(&self) {
        let _ = fs::remove_file(self.dir.join("endpoint.json"));
    }
}

/// The file appears whole, readable only by its owner.
pub(super) fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(Error::at(path))
}
