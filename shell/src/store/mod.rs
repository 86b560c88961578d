//! The commands that run a cluster and work on the block store.

mod fs;
mod get;
mod put;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{ArgGroup, Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use mapfold_client::{Client, Outcome};
use mapfold_server::daemon::{self, Lifetime, Local, WorkerConfig};
use mapfold_storage::names::{Command as Change, Quota};
use mapfold_storage::protocol::NodeStatus;
use mapfold_storage::{Store, StorePath};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const DRAIN_POLL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Command {
    /// Work with files in the block store
    #[command(subcommand)]
    Fs(fs::Command),
    /// Limit the space and the names under a directory of the block store
    #[command(subcommand)]
    Quota(QuotaCommand),
    /// Start a cluster on this machine, or look after a cluster's data nodes
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Serve the embedded engine over Flight SQL until interrupted, and describe it in DIR/endpoint.json
    Serve(Server),
    /// Run a cluster's master
    Master(Daemon),
    /// Run one of a cluster's workers
    Worker(Daemon),
    /// One slot of a worker
    #[command(hide = true)]
    Task,
}

#[derive(Subcommand)]
pub enum QuotaCommand {
    /// Set one limit or both
    #[command(group(ArgGroup::new("limits").required(true).multiple(true)))]
    Set {
        path: String,
        /// Bytes in all replicas, such as 10GB
        #[arg(long, group = "limits", value_name = "SIZE")]
        space: Option<ByteSize>,
        /// Files and directories, the directory itself included
        #[arg(long, group = "limits", value_name = "N")]
        names: Option<u64>,
    },
    /// Remove both limits
    Clear { path: String },
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Run a master and workers until interrupted, and describe them in DIR/endpoint.json
    Up {
        #[command(flatten)]
        server: Server,
        #[arg(long, default_value = "3", value_name = "N")]
        workers: NonZeroUsize,
        #[arg(long, default_value = "1", value_name = "N", value_parser = ["1"])]
        masters: String,
        /// The workers are dealt out among this many racks
        #[arg(long, default_value = "1", value_name = "N")]
        racks: NonZeroUsize,
    },
    /// List the data nodes
    Nodes,
    /// Move all blocks off a worker, let its tasks end, and return when it can be removed
    Drain {
        /// Its id or URL
        node: String,
        /// Let it take blocks again
        #[arg(long)]
        cancel: bool,
    },
}

#[derive(Args)]
pub struct Server {
    /// Where it keeps its data
    #[arg(long)]
    dir: PathBuf,
    /// A local folder that clients' SQL may read and write; may be repeated
    #[arg(long, value_name = "DIR")]
    allow_path: Vec<PathBuf>,
    /// Such as 127.0.0.1:4100 [default: a free loopback port]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Settings in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// What `--memory` and `--slots` say.
#[derive(Clone, Copy)]
pub struct Limits {
    pub memory: Option<ByteSize>,
    pub slots: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct Daemon {
    /// Settings in TOML
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    #[arg(long, hide = true)]
    until_stdin_closes: bool,
}

/// Which store a command works on.
pub enum Target {
    Embedded(PathBuf),
    /// URLs separated by commas.
    Cluster(String),
}

impl Target {
    fn open(&self) -> Result<Store> {
        Ok(match self {
            Target::Embedded(data_dir) => Store::embedded(data_dir)?,
            Target::Cluster(urls) => {
                let urls: Vec<String> = urls.split(',').map(|url| url.trim().to_owned()).collect();
                Store::connect(&urls, &token(), None)?
            }
        })
    }
}

fn token() -> String {
    std::env::var("MAPFOLD_TOKEN").unwrap_or_default().trim().into()
}

pub fn run(command: Command, target: &Target, limits: Limits) -> Result {
    let outcome = match command {
        Command::Fs(command) => fs::run(command, &target.open()?),
        Command::Quota(command) => quota(command, &target.open()?),
        Command::Serve(server) => Ok(daemon::serve(&server.start(limits))?),
        Command::Cluster(ClusterCommand::Up { server, workers, racks, masters: _ }) => {
            Ok(daemon::cluster_up(&server.start(limits), workers.get(), racks.get())?)
        }
        Command::Cluster(ClusterCommand::Nodes) => list_nodes(&target.open()?),
        Command::Cluster(ClusterCommand::Drain { node, cancel }) => drain(target, &node, cancel),
        Command::Master(options) => Ok(daemon::master(&options.config, options.start())?),
        Command::Worker(options) => {
            let file = WorkerConfig::load(&options.config)?;
            let config =
                WorkerConfig { memory: limits.memory.or(file.memory), slots: limits.slots.or(file.slots), ..file };
            Ok(daemon::worker(config, options.start())?)
        }
        Command::Task => {
            // Ctrl-C reaches the whole process group. This process ends when its worker does.
            signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::new(AtomicBool::new(false)))?;
            Ok(mapfold_server::cluster::task_process()?)
        }
    };
    outcome.or_else(|error| match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

impl Server {
    fn start(self, limits: Limits) -> Local {
        log_to_stderr();
        let Server { dir, allow_path: allow_paths, listen, config } = self;
        Local {
            dir,
            allow_paths,
            listen,
            config,
            memory: limits.memory.map(|size| size.0),
            slots: limits.slots.map(Into::into),
        }
    }
}

impl Daemon {
    fn start(&self) -> Lifetime {
        log_to_stderr();
        if self.until_stdin_closes { Lifetime::UntilStdinCloses } else { Lifetime::Independent }
    }
}

fn log_to_stderr() {
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(false).with_target(false);
    log.log_internal_errors(false).init();
}

fn quota(command: QuotaCommand, store: &Store) -> Result {
    let (QuotaCommand::Set { path, .. } | QuotaCommand::Clear { path }) = &command;
    for path in matches(store, std::slice::from_ref(path))? {
        store.run(match command {
            QuotaCommand::Set { space, names, .. } => {
                Change::SetQuota { path, quota: Quota { names, space: space.map(|size| size.0) } }
            }
            QuotaCommand::Clear { .. } => Change::ClearQuota { path },
        })?;
    }
    Ok(())
}

/// What the patterns name. Each must name something.
fn matches(store: &Store, patterns: &[String]) -> Result<Vec<StorePath>> {
    let mut paths = Vec::new();
    for pattern in patterns {
        paths.extend(store.glob(&pattern.parse()?, 0)?.into_iter().flatten().map(|status| status.path));
    }
    Ok(paths)
}

fn list_nodes(store: &Store) -> Result {
    let mut out = io::stdout().lock();
    writeln!(out, "{:16}  {:8}  {:8}  {:>9}  {:>15}  {:>15}  url", "id", "rack", "state", "blocks", "bytes", "free")?;
    for NodeStatus { address, rack, is_live, draining, blocks, bytes, free } in store.nodes()? {
        let state = match (is_live, draining) {
            (false, _) => "down",
            (true, false) => "live",
            (true, true) if blocks > 0 => "draining",
            (true, true) => "drained",
        };
        writeln!(out, "{}  {rack:8}  {state:8}  {blocks:9}  {bytes:15}  {free:15}  {}", address.node, address.url)?;
    }
    Ok(())
}

fn drain(target: &Target, name: &str, cancel: bool) -> Result {
    let Target::Cluster(urls) = target else {
        return Err("only a cluster has nodes to drain\nhint: name one with --connect".into());
    };
    let store = target.open()?;
    let is_named = |node: &NodeStatus| node.address.node.to_string() == name || node.address.url == name;
    let find = || -> Result<(NodeStatus, bool)> {
        let (named, others): (Vec<_>, Vec<_>) = store.nodes()?.into_iter().partition(is_named);
        let unknown = || format!("there is no data node {name}\nhint: list them with `mapfold cluster nodes`");
        let node = named.into_iter().max_by_key(|node| node.is_live).ok_or_else(unknown)?;
        Ok((node, others.iter().any(|other| other.is_live && !other.draining)))
    };
    let (node, has_heir) = find()?;
    if !cancel && !has_heir {
        return Err(format!("no other data node is live to take the blocks of {name}").into());
    }
    store.run(Change::SetDraining { node: node.address.node, draining: !cancel })?;
    if cancel {
        return Ok(());
    }
    let bar = progress_bar(Some(node.bytes));
    loop {
        match find()?.0 {
            NodeStatus { is_live: false, .. } => {
                return Err(format!(
                    "{name} is down, so its blocks cannot be moved\nhint: check with `mapfold fs fsck /`"
                )
                .into());
            }
            NodeStatus { blocks: 0, address, .. } if !has_tasks(urls, &address.url)? => return Ok(()),
            NodeStatus { bytes, .. } => bar.set_position(node.bytes.saturating_sub(bytes)),
        }
        std::thread::sleep(DRAIN_POLL);
    }
}

/// Whether a worker is running tasks, or may still be given some.
fn has_tasks(urls: &str, worker: &str) -> Result<bool> {
    let mut client = Client::connect(urls, &token())?;
    client.set_variable("url", worker)?;
    let sql = "SELECT url FROM system.workers WHERE url = :url AND (running > 0 OR state <> 'draining')";
    let Outcome::Rows(mut batches) = client.execute(sql)? else { return Ok(false) };
    Ok(batches.try_fold(false, |found, batch| batch.map(|batch| found || batch.num_rows() > 0))?)
}

/// Drawn only on a terminal, and cleared when dropped.
fn progress_bar(bytes: Option<u64>) -> ProgressBar {
    let (bar, layout) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}"),
        None => (ProgressBar::no_length(), "{bytes} {bytes_per_sec}"),
    };
    bar.with_style(ProgressStyle::with_template(layout).expect("the layout is valid"))
}
