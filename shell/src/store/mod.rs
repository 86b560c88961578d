//! The commands that run a cluster and work on the block store.

mod cluster;
mod fs;
mod get;
mod put;
mod users;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytesize::ByteSize;
use clap::{ArgGroup, Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};

use mapfold_server::daemon::{self, Lifetime, Local, WorkerConfig};
use mapfold_storage::names::{Command as Change, Quota};

use mapfold_storage::{Credential, Store, StorePath};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Subcommand)]
pub enum Command {
    /// Work with files in the block store
    #[command(subcommand)]
    Fs(fs::Command),
    /// Limit the space and the names under a directory of the block store
    #[command(subcommand)]
    Quota(QuotaCommand),
    /// Start a cluster on this machine, or look after a cluster's nodes and backups
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Manage a server's or cluster's users
    #[command(subcommand)]
    User(users::Command),
    /// Let a user read or change a table or a path of yours
    Grant(users::Rights),
    /// Take a grant back. Revoking read revokes write too
    Revoke(users::Rights),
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

#[derive(Args)]
pub struct Server {
    /// Where it keeps its data
    #[arg(long)]
    dir: PathBuf,
    /// A local folder that clients' SQL may read and write; may be repeated
    #[arg(long, value_name = "DIR")]
    allow_path: Vec<PathBuf>,
    /// An s3:// or hdfs:// place that clients' SQL may name; may be repeated
    #[arg(long, value_name = "URL")]
    allow_url: Vec<String>,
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
            Target::Cluster(urls) => Store::connect_with(&split_urls(urls), &Credential::from_env(), None)?,
        })
    }
}

fn split_urls(urls: &str) -> Vec<String> {
    urls.split(',').map(|url| url.trim().to_owned()).collect()
}

pub fn run(command: Command, target: &Target, limits: Limits) -> Result {
    let outcome = match command {
        Command::Fs(command) => fs::run(command, &target.open()?),
        Command::Quota(command) => quota(command, &target.open()?),
        Command::Serve(server) => Ok(daemon::serve(&server.start(limits))?),
        Command::Cluster(command) => cluster::run(command, target, limits),
        Command::User(command) => users::run(command, &target.open()?),
        Command::Grant(rights) => rights.grant(&target.open()?),
        Command::Revoke(rights) => rights.revoke(&target.open()?),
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
        let Server { dir, allow_path: allow_paths, allow_url: allow_urls, listen, config } = self;
        Local {
            dir,
            allow_paths,
            allow_urls,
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
    // The name node tells what comes of Raft's work, which itself reports each message that is lost.
    let wanted = Targets::new().with_default(LevelFilter::INFO).with_target("openraft", LevelFilter::OFF);
    log.log_internal_errors(false).finish().with(wanted).init();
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

/// Drawn only on a terminal, and cleared when dropped.
fn progress_bar(bytes: Option<u64>) -> ProgressBar {
    let (bar, layout) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}"),
        None => (ProgressBar::no_length(), "{bytes} {bytes_per_sec}"),
    };
    bar.with_style(ProgressStyle::with_template(layout).expect("the layout is valid"))
}
