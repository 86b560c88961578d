//! `cluster up`: a master and workers as real processes on this machine. Their configurations are
//! left in the directory, so that one which has died can be started again by hand.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use mapfold_storage::{Error, Result, Store, fresh_token};
use serde::Serialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::task::JoinSet;

use super::config::{ClusterConfig, MasterConfig, WorkerConfig, any_loopback_port};
use super::{Lifetime, failed_to, run, stop_request};

/// After this, a child that has been told to stop is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const READY_POLL: Duration = Duration::from_millis(10);

pub struct LocalCluster {
    pub dir: PathBuf,
    pub workers: usize,
    pub racks: usize,
    pub config: ClusterConfig,
}

#[derive(Default)]
struct Children {
    /// Closing one stops its child.
    stdins: Vec<ChildStdin>,
    /// Each ends with its child, and kills it when aborted.
    exits: JoinSet<String>,
}

pub fn cluster_up(mut cluster: LocalCluster) -> Result<()> {
    let dir = std::path::absolute(&cluster.dir).map_err(Error::at(&cluster.dir))?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(Error::at(&dir))?;
    let claim = File::open(&dir).map_err(Error::at(&dir))?;
    claim.try_lock().map_err(|_| Error::Io(format!("a cluster is already running in {}", dir.display())))?;
    let endpoint = dir.join("endpoint.json");
    let _ = fs::remove_file(&endpoint);
    cluster.dir = dir;
    run(async {
        let stopped = stop_request(Lifetime::Independent)?;
        let mut children = Children::default();
        let outcome = tokio::select! {
            biased;
            () = stopped => Ok(()),
            failed = children.supervise(cluster, &endpoint) => failed,
        };
        let _ = fs::remove_file(&endpoint);
        children.stop().await;
        outcome
    })
}

impl Children {
    /// Returns only if the cluster cannot be started.
    async fn supervise(&mut self, cluster: LocalCluster, endpoint: &Path) -> Result<()> {
        let LocalCluster { dir, workers, racks, config } = cluster;
        let file = dir.join("master-1.toml");
        let mut master = MasterConfig {
            dir: "master-1".into(),
            listen: config.listen.unwrap_or_else(any_loopback_port),
            token: MasterConfig::load(&file).map_or_else(|_| fresh_token(), |earlier| earlier.token),
            users: config.users,
            store: config.store,
        };
        let (master_pid, url) = self.start("master", &file, &master).await?;
        // Started again by hand, it must be where its workers look for it.
        master.listen = url.trim_start_matches("grpc://").parse().unwrap_or(master.listen);
        write_config(&file, &master)?;

        let (mut described, mut urls) = (Vec::new(), Vec::new());
        for index in 0..workers {
            let name = format!("worker-{}", index + 1);
            let worker = WorkerConfig {
                dir: name.clone().into(),
                masters: vec![url.clone()],
                token: master.token.clone(),
                listen: any_loopback_port(),
                url: None,
                rack: format!("r{}", index % racks + 1),
                keep_free: config.keep_free,
            };
            let (pid, url) = self.start("worker", &dir.join(format!("{name}.toml")), &worker).await?;
            described.push(json!({"pid": pid, "rack": worker.rack, "dir": dir.join(name).to_string_lossy()}));
            urls.push(url);
        }
        self.await_workers(&url, &master.token, &urls).await?;

        let masters = [json!({"pid": master_pid, "url": url})];
        let contents = json!({"url": url, "token": master.token, "masters": masters, "workers": described});
        write_private(endpoint, &format!("{contents:#}\n"))?;
        tracing::info!("ready at {url}; the token is in {}", endpoint.display());
        while let Some(exit) = self.exits.join_next().await {
            tracing::warn!("{}", exit.unwrap_or_default());
        }
        std::future::pending().await
    }

    /// Gives the child's process id and URL.
    async fn start(&mut self, role: &str, file: &Path, config: &impl Serialize) -> Result<(Option<u32>, String)> {
        write_config(file, config)?;
        let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let failed = failed_to(format!("start {name}"));
        let mut child = Command::new(std::env::current_exe().map_err(&failed)?)
            .args([role, "--until-stdin-closes", "--config"])
            .arg(file)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(&failed)?;
        let (pid, stdout) = (child.id(), child.stdout.take().expect("it is piped"));
        self.stdins.extend(child.stdin.take());
        self.exits.spawn(async move {
            let status = child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
            format!("{name} has ended ({status})")
        });
        match BufReader::new(stdout).lines().next_line().await.map_err(&failed)? {
            Some(url) => Ok((pid, url)),
            None => Err(Error::Io(self.exits.join_next().await.and_then(Result::ok).unwrap_or_default())),
        }
    }

    async fn await_workers(&mut self, master: &str, token: &str, urls: &[String]) -> Result<()> {
        loop {
            let (masters, token) = ([master.to_owned()], token.to_owned());
            let nodes = tokio::task::spawn_blocking(move || Store::connect(&masters, &token, None)?.nodes());
            let nodes = nodes.await.map_err(|panic| Error::Io(panic.to_string()))??;
            if urls.iter().all(|url| nodes.iter().any(|node| node.is_live && node.address.url == *url)) {
                return Ok(());
            }
            if let Ok(exit) = tokio::time::timeout(READY_POLL, self.exits.join_next()).await {
                return Err(Error::Io(exit.and_then(Result::ok).unwrap_or_default()));
            }
        }
    }

    async fn stop(mut self) {
        self.stdins.clear();
        let _ = tokio::time::timeout(STOP_TIMEOUT, async { while self.exits.join_next().await.is_some() {} }).await;
        self.exits.shutdown().await;
    }
}

fn write_config(file: &Path, config: &impl Serialize) -> Result<()> {
    write_private(file, &toml::to_string(config).map_err(|error| Error::Invalid(error.to_string()))?)
}

/// The file appears whole, readable only by its owner.
fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(Error::at(path))
}
