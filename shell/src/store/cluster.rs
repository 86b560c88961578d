//! `mapfold cluster`: starts a cluster, and looks after its data nodes, masters and backups.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;
use mapfold_client::{Client, Login, Outcome};
use mapfold_server::daemon::{self, MAX_MASTERS, Shape};
use mapfold_storage::names::Command as Change;
use mapfold_storage::protocol::{Census, MasterStatus, NodeStatus};
use mapfold_storage::{Credential, Store};

use super::{Limits, Result, Server, Target, progress_bar, split_urls};

const DRAIN_POLL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Command {
    /// Run masters and workers until interrupted, and describe them in DIR/endpoint.json
    Up {
        #[command(flatten)]
        server: Server,
        #[arg(long, default_value = "3", value_name = "N")]
        workers: NonZeroUsize,
        /// Three outlive the loss of one, and five of two
        #[arg(long, default_value = "1", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=MAX_MASTERS as i64))]
        masters: u8,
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
    /// Count the blocks that lack replicas, without reading any
    Health,
    /// List the masters
    Masters,
    /// Give a running master the log and a vote. One that is started with `join` asks for this itself
    AddMaster { url: String },
    /// Take a master's vote away, whether it runs or not
    RemoveMaster {
        /// Its id or URL
        master: String,
    },
    /// Copy the names, tables, users and quotas to a local file. It holds no blocks
    Backup { file: PathBuf },
    /// Make the directory of a lone master from a backup
    Restore {
        file: PathBuf,
        /// The `dir` of the master's configuration
        #[arg(long)]
        dir: PathBuf,
    },
    /// Delete, for good, the blocks that were written after the backup that has been restored
    AcceptRestore,
}

pub fn run(command: Command, target: &Target, limits: Limits) -> Result {
    match command {
        Command::Up { server, workers, masters, racks } => {
            let shape = Shape { masters: masters.into(), workers: workers.get(), racks: racks.get() };
            Ok(daemon::cluster_up(&server.start(limits), shape)?)
        }
        Command::Nodes => list_nodes(&target.open()?),
        Command::Drain { node, cancel } => drain(target, &node, cancel),
        Command::Health => health(&target.open()?),
        Command::Masters => list_masters(&cluster(target)?),
        Command::AddMaster { url } => Ok(cluster(target)?.add_master(&url)?),
        Command::RemoveMaster { master } => Ok(cluster(target)?.remove_master(&master)?),
        Command::Backup { file } => {
            Ok(mapfold_storage::back_up(&split_urls(urls(target)?), &Credential::from_env(), &file)?)
        }
        Command::Restore { file, dir } => Ok(daemon::restore(&file, &dir)?),
        Command::AcceptRestore => Ok(cluster(target)?.run(Change::KeepStrays(false))?),
    }
}

fn urls(target: &Target) -> Result<&str> {
    match target {
        Target::Cluster(urls) => Ok(urls),
        Target::Embedded(_) => Err("this command is for a cluster\nhint: name one with --connect".into()),
    }
}

fn cluster(target: &Target) -> Result<Store> {
    urls(target).and_then(|_| target.open())
}

fn list_masters(store: &Store) -> Result {
    let mut out = io::stdout().lock();
    writeln!(out, "{:16}  {:8}  {:>9}  url", "id", "state", "behind")?;
    for MasterStatus { id, url, is_leader, is_voter, is_live, behind, .. } in store.masters()? {
        let state = match (is_leader, is_live, is_voter) {
            (true, ..) => "leader",
            (_, false, _) => "down",
            (_, _, true) => "follower",
            (_, _, false) => "joining",
        };
        writeln!(out, "{id}  {state:8}  {behind:9}  {url}")?;
    }
    Ok(())
}

fn health(store: &Store) -> Result {
    let Census { blocks, under_replicated, missing, corrupt, strays, safe_mode } = store.census()?;
    let mut out = io::stdout().lock();
    writeln!(
        out,
        "{blocks} blocks: {under_replicated} short of replicas, {corrupt} with a corrupt one, {missing} missing"
    )?;
    if safe_mode {
        writeln!(out, "repair and deletion wait until more blocks are reported")?;
    }
    if let Some(strays) = strays {
        writeln!(out, "{strays} blocks that no file lists are kept until `mapfold cluster accept-restore`")?;
    }
    Ok(())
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
    let (urls, store) = (urls(target)?, target.open()?);
    let is_named = |node: &NodeStatus| node.address.node.to_string() == name || node.address.url == name;
    let find = || -> Result<(NodeStatus, usize)> {
        let (named, others): (Vec<_>, Vec<_>) = store.nodes()?.into_iter().partition(is_named);
        let unknown = || format!("there is no data node {name}\nhint: list them with `mapfold cluster nodes`");
        let node = named.into_iter().max_by_key(|node| node.is_live).ok_or_else(unknown)?;
        Ok((node, others.iter().filter(|other| other.is_live && !other.draining).count()))
    };
    let ((node, heirs), needed) = (find()?, store.settings().replication.min(2));
    if !cancel && heirs < needed.into() {
        return Err(format!(
            "the blocks of {name} need {needed} other live data nodes, and there are {heirs}\nhint: add a worker first"
        )
        .into());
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
    let mut client = Client::connect_as(urls, Login::from_env()?)?;
    client.set_variable("url", worker)?;
    let sql = "SELECT url FROM system.workers WHERE url = :url AND (running > 0 OR state <> 'draining')";
    let Outcome::Rows(mut batches) = client.execute(sql)? else { return Ok(false) };
    Ok(batches.try_fold(false, |found, batch| batch.map(|batch| found || batch.num_rows() > 0))?)
}
