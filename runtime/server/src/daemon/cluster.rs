//! `cluster up`: a master and workers as real processes on this machine. Their configurations are
//! left in the directory, so that one which has died can be started again by hand.

use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use bytesize::ByteSize;
use mapfold_storage::{Error, Result, Store};
use serde::Serialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::task::JoinSet;

use super::config::{ClusterConfig, MasterConfig, WorkerConfig, any_loopback_port};
use super::local::{Home, Local, write_private};
use super::{Lifetime, failed_to, machine, run, stop_request};

/// After this, a child that has been told to stop is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const READY_POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Children {
    /// Closing one stops its child.
    stdins: Vec<ChildStdin>,
    /// Each ends with its child, and kills it when aborted.
    exits: JoinSet<String>,
}

/// The workers are dealt out among the racks, and share the machine unless `local` says what each gets.
pub fn cluster_up(local: &Local, workers: usize, racks: usize) -> Result<()> {
    let (home, config) = local.claim()?;
    run(async {
        let stopped = stop_request(Lifetime::Independent)?;
        let mut children = Children::default();
        let outcome = tokio::select! {
            biased;
            () = stopped => Ok(()),
            failed = children.supervise(local, &home, config, (workers, racks)) => failed,
        };
        home.withdraw();
        children.stop().await;
        outcome
    })
}

impl Children {
    /// Returns only if the cluster cannot be started.
    async fn supervise(
        &mut self,
        local: &Local,
        home: &Home,
        config: ClusterConfig,
        (workers, racks): (usize, usize),
    ) -> Result<()> {
        let (file, machine) = (home.dir.join("master-1.toml"), machine()?);
        let mut master = MasterConfig {
            dir: "master-1".into(),
            listen: config.listen.unwrap_or_else(any_loopback_port),
            token: home.token.clone(),
            users: config.users,
            allow_paths: home.allow_paths.clone(),
            store: config.store,
            tracker: config.tracker,
            scheduler: config.scheduler,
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
                memory: Some(ByteSize(local.memory.unwrap_or(machine.memory / workers as u64))),
                slots: NonZeroUsize::new(local.slots.unwrap_or(machine.slots / workers).max(1)),
                allow_paths: home.allow_paths.clone(),
            };
            let (pid, url) = self.start("worker", &home.dir.join(format!("{name}.toml")), &worker).await?;
            described.push(json!({"pid": pid, "rack": worker.rack, "dir": home.dir.join(name).to_string_lossy()}));
            urls.push(url);
        }
        self.await_data_nodes(&url, &master.token, &urls).await?;
        home.publish(&url, master_pid, &described)?;

        let report_exits = async {
            while let Some(exit) = self.exits.join_next().await {
                tracing::warn!("{}", exit.unwrap_or_default());
            }
        };
        let pass_on = |config: ClusterConfig| {
            (master.tracker, master.scheduler) = (config.tracker, config.scheduler);
            write_config(&file, &master)
        };
        match tokio::join!(report_exits, local.follow(pass_on)).1 {}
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

    async fn await_data_nodes(&mut self, master: &str, token: &str, urls: &[String]) -> Result<()> {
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
