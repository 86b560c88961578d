//! `serve`, and what it shares with `cluster up`: a directory with a token and `endpoint.json`.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use mapfold_storage::{Authenticator, Error, Result, Settings, account_routes, fresh_token};
use serde::Serialize;
use serde_json::{Value, json};

use super::config::{self, ClusterConfig, MasterConfig, any_loopback_port};
use super::{Lifetime, engine_failed, machine, run, stop_request};
use crate::{Engine, EngineConfig, flight, web};

/// A server on this machine, as the command line describes it.
pub struct Local {
    pub dir: PathBuf,
    pub allow_paths: Vec<PathBuf>,
    pub allow_urls: Vec<String>,
    pub listen: Option<SocketAddr>,
    pub config: Option<PathBuf>,
    pub memory: Option<u64>,
    pub slots: Option<usize>,
}

/// A directory that this process alone serves from. Its path is absolute.
pub(super) struct Home {
    pub dir: PathBuf,
    _claim: File,
}

/// A daemon that runs.
#[derive(Clone, Serialize)]
pub(super) struct Process {
    pub pid: Option<u32>,
    pub url: String,
    pub web: String,
}

pub fn serve(local: &Local) -> Result<()> {
    let (home, config) = local.claim()?;
    if config.store != Settings::default() || config.keep_free.is_some() {
        return Err(Error::Invalid("[store] and keep_free are settings of a cluster, not of `serve`".into()));
    }
    let (machine, mut config) = (machine()?, local.master(&home, config)?);
    let ports = config.ports().open()?;
    let (memory, slots) = (local.memory.unwrap_or(machine.memory), local.slots.unwrap_or(machine.slots));

    let engine = Engine::start_within(
        EngineConfig { memory, slots, data_dir: home.dir.clone(), ..machine },
        config.local_files(),
    );
    let engine = engine.map_err(engine_failed)?;
    config.apply(&engine)?;
    engine.coordinator().set_url(&ports.url);
    let store = engine.storage().store()?;
    let auth = Authenticator::new(&config.token, None, &store);
    let outcome = run(async {
        let stopped = stop_request(Lifetime::Independent)?;
        let leading = engine.clone();
        let pages = web::Site::master(&ports.web_url, auth.clone(), move || web::Lead::Leading(leading.clone())).open();
        let routes = flight::add_routes(account_routes(store, auth.clone()), engine.clone(), auth);
        home.publish(
            &config.token,
            &[Process { pid: Some(std::process::id()), url: ports.url.clone(), web: ports.web_url.clone() }],
            &[],
        )?;
        tokio::select! {
            failed = ports.serve(routes, pages) => failed,
            never = local.follow(&home, |new| if config.take_changeable(new) { config.apply(&engine) } else { Ok(()) }) => match never {},
            () = stopped => Ok(()),
        }
    });
    home.withdraw();
    outcome
}

impl Local {
    pub(super) fn claim(&self) -> Result<(Home, ClusterConfig)> {
        let config = self.config.as_deref().map(ClusterConfig::load).transpose()?.unwrap_or_default();
        let dir = std::path::absolute(&self.dir).map_err(Error::at(&self.dir))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(Error::at(&dir))?;
        let claim = File::open(&dir).map_err(Error::at(&dir))?;
        claim.try_lock().map_err(|_| Error::Io(format!("a server is already running in {}", dir.display())))?;

        let home = Home { dir, _claim: claim };
        home.withdraw();
        Ok((home, config))
    }

    /// The server, or a cluster's first master, as the file and the command line describe it together.
    pub(super) fn master(&self, home: &Home, config: ClusterConfig) -> Result<MasterConfig> {
        let real = |folder: &PathBuf| folder.canonicalize().map_err(Error::at(folder));
        let allow_paths: Vec<PathBuf> = self.allow_paths.iter().map(real).collect::<Result<_>>()?;
        if allow_paths.contains(&real(&home.dir)?) {
            return Err(Error::Invalid("--dir holds the tokens and the store, so --allow-path cannot name it\nhint: name a folder inside or beside it".into()));
        }
        Ok(MasterConfig {
            dir: home.dir.clone(),
            listen: self.listen.or(config.listen).unwrap_or_else(any_loopback_port),
            url: config.url,
            web: config.web.unwrap_or_else(any_loopback_port),
            tls: config.tls,
            allow_plaintext: config.allow_plaintext,
            join: Vec::new(),
            token: home.token("token")?,
            worker_token: home.token("worker-token")?,
            allow_paths,
            deny_paths: self.config.iter().chain([&home.dir]).flat_map(real).collect(),
            allow_urls: [config.allow_urls, self.allow_urls.clone()].concat(),
            program_user: config.program_user,
            store: config.store,
            tracker: config.tracker,
            scheduler: config.scheduler,
        })
    }

    pub(super) async fn follow(&self, home: &Home, mut apply: impl FnMut(MasterConfig) -> Result<()>) -> Infallible {
        match &self.config {
            Some(file) => config::follow(file, ClusterConfig::load, |new| apply(self.master(home, new)?)).await,
            None => std::future::pending().await,
        }
    }
}

impl Home {
    /// The same on each start.
    fn token(&self, name: &str) -> Result<String> {
        let earlier = fs::read_to_string(self.dir.join(name)).ok().map(|text| text.trim().to_owned());
        match earlier.filter(|token| config::check_token(token).is_ok()) {
            Some(token) => Ok(token),
            None => Ok(fresh_token()).and_then(|token| write_private(&self.dir.join(name), &token).map(|()| token)),
        }
    }

    /// Says that the server is ready.
    pub fn publish(&self, token: &str, masters: &[Process], workers: &[Value]) -> Result<()> {
        let (file, Process { url, web, .. }) = (self.dir.join("endpoint.json"), &masters[0]);
        let endpoint = json!({"url": url, "token": token, "web": web, "masters": masters, "workers": workers});
        write_private(&file, &format!("{endpoint:#}\n"))?;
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
