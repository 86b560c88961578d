//! `cluster up`: masters and workers as real processes on this machine. Their configurations are
//! left in the directory, so that one which has died can be started again by hand.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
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
use super::local::{Home, Local, Process, write_private};
use super::{Lifetime, blocking, failed_to, machine, run, stop_request};

/// After this, a child that has been told to stop is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// More would only make each write slower.
pub const MAX_MASTERS: usize = 7;
const READY_POLL: Duration = Duration::from_millis(10);

/// The workers are dealt out among the racks.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The least: a directory that has had more comes back with all of them.
    pub masters: usize,
    pub workers: usize,
    pub racks: usize,
}

struct Master {
    file: PathBuf,
    config: MasterConfig,
    process: Process,
}

#[derive(Default)]
struct Children {
    /// Closing one stops its child.
    stdins: Vec<ChildStdin>,
    /// Each ends with its child, and kills it when aborted.
    exits: JoinSet<String>,
}

/// The workers share the machine unless `local` says what each gets.
pub fn cluster_up(local: &Local, shape: Shape) -> Result<()> {
    let (home, config) = local.claim()?;
    run(async {
        let stopped = stop_request(Lifetime::Independent)?;
        let mut children = Children::default();
        let outcome = tokio::select! {
            biased;
            () = stopped => Ok(()),
            failed = children.supervise(local, &home, config, shape) => failed,
        };
        home.withdraw();
        children.stop().await;
        outcome
    })
}

impl Children {
    /// Returns only if the cluster cannot be started.
    async fn supervise(&mut self, local: &Local, home: &Home, config: ClusterConfig, shape: Shape) -> Result<()> {
        let (keep_free, first, machine) = (config.keep_free, local.master(home, config)?, machine()?);
        first.ports().check()?;
        first.tls.iter().flat_map(|tls| &tls.ca).for_each(|ca| mapfold_storage::tls::trust(ca));
        let mut masters = self.start_masters(home, &first, shape.masters).await?;
        let master_urls: Vec<String> = urls_of(&masters);

        let (mut described, mut urls) = (Vec::new(), Vec::new());
        for index in 0..shape.workers {
            let name = format!("worker-{}", index + 1);
            let worker = WorkerConfig {
                dir: name.clone().into(),
                masters: master_urls.clone(),
                token: first.worker_token.clone(),
                listen: any_loopback_port(),
                url: None,
                web: any_loopback_port(),
                tls: first.tls.clone(),
                allow_plaintext: false,
                rack: format!("r{}", index % shape.racks + 1),
                keep_free,
                memory: Some(ByteSize(local.memory.unwrap_or(machine.memory / shape.workers as u64))),
                slots: NonZeroUsize::new(local.slots.unwrap_or(machine.slots / shape.workers).max(1)),
                allow_paths: first.allow_paths.clone(),
            };
            let Process { pid, url, web } =
                self.start("worker", &home.dir.join(format!("{name}.toml")), &worker).await?;
            let dir = home.dir.join(name);
            described.push(json!({"pid": pid, "rack": worker.rack, "dir": dir.to_string_lossy(), "web": web}));
            urls.push(url);
        }
        let has_all = move |store: &Store| {
            let nodes = store.nodes()?;
            Ok(urls.iter().all(|url| nodes.iter().any(|node| node.is_live && node.address.url == *url)))
        };
        self.until(&master_urls, &first.token, has_all).await?;
        home.publish(&first.token, &Vec::from_iter(masters.iter().map(|master| master.process.clone())), &described)?;

        let report_exits = async {
            while let Some(exit) = self.exits.join_next().await {
                tracing::warn!("{}", exit.unwrap_or_default());
            }
        };
        let pass_on = |new: MasterConfig| {
            masters.iter_mut().try_for_each(|master| {
                if master.config.take_changeable(new.clone()) {
                    write_config(&master.file, &master.config)
                } else {
                    Ok(())
                }
            })
        };
        match tokio::join!(report_exits, local.follow(home, pass_on)).1 {}
    }

    /// Each is told of those before it. Those with data come first, so that no empty one founds a second store.
    async fn start_masters(&mut self, home: &Home, first: &MasterConfig, at_least: usize) -> Result<Vec<Master>> {
        let has_data = |number: &usize| home.dir.join(format!("master-{number}")).exists();
        let (old, new): (Vec<_>, Vec<_>) =
            (1..=MAX_MASTERS).filter(|n| *n <= at_least || has_data(n)).partition(has_data);
        let mut masters: Vec<Master> = Vec::new();
        for number in old.iter().chain(&new) {
            let (name, join) = (format!("master-{number}"), urls_of(&masters));
            let file = home.dir.join(format!("{name}.toml"));
            let mut config = MasterConfig { dir: name.into(), join, ..first.clone() };
            if *number > 1 {
                (config.listen, config.url, config.web) = (any_loopback_port(), None, any_loopback_port());
            }
            let process = self.start("master", &file, &config).await?;
            let url = process.url.clone();
            // Started again by hand, it must be where its workers look for it.
            if let (None, Some(Ok(address))) = (&config.url, url.rsplit('/').next().map(str::parse)) {
                config.listen = address;
            }
            masters.push(Master { file, config, process });
            if new.contains(number) {
                let has_vote =
                    move |store: &Store| Ok(store.masters()?.iter().any(|master| master.url == url && master.is_voter));
                self.until(&urls_of(&masters), &first.token, has_vote).await?;
            }
        }
        let urls = urls_of(&masters);
        for Master { file, config, process } in &mut masters {
            config.join = urls.iter().filter(|other| **other != process.url).cloned().collect();
            write_config(file, config)?;
        }
        masters.sort_by(|a, b| a.file.cmp(&b.file));
        Ok(masters)
    }

    async fn start(&mut self, role: &str, file: &Path, config: &impl Serialize) -> Result<Process> {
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
        let mut lines = BufReader::new(stdout).lines();
        match lines.next_line().await.map_err(&failed)?.zip(lines.next_line().await.map_err(&failed)?) {
            Some((url, web)) => Ok(Process { pid, url, web }),
            None => Err(Error::Io(self.exits.join_next().await.and_then(Result::ok).unwrap_or_default())),
        }
    }

    /// Fails if a child ends meanwhile.
    async fn until(
        &mut self,
        masters: &[String],
        token: &str,
        holds: impl Fn(&Store) -> Result<bool> + Clone + Send + 'static,
    ) -> Result<()> {
        loop {
            let (masters, token, holds) = (masters.to_vec(), token.to_owned(), holds.clone());
            match blocking(move || holds(&Store::connect(&masters, &token, None)?)).await {
                Ok(true) => return Ok(()),
                Ok(false) | Err(Error::NoMajority { .. }) => {}
                Err(error) => return Err(error),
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

fn urls_of(masters: &[Master]) -> Vec<String> {
    masters.iter().map(|master| master.process.url.clone()).collect()
}

fn write_config(file: &Path, config: &impl Serialize) -> Result<()> {
    write_private(file, &toml::to_string(config).map_err(|error| Error::Invalid(error.to_string()))?)
}
