//! The master and the worker. Each prints its URL on stdout, the master once it listens and the
//! worker once it has joined, and runs until it is told to stop.

mod cluster;
mod config;
mod local;

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mapfold_files::LocalFileSystem;
use mapfold_storage::{DataNode, DataNodeOptions, Error, NameNode, Result, Tokens};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

pub use self::cluster::cluster_up;
use self::config::MasterConfig;
pub use self::config::WorkerConfig;
pub use self::local::{Local, serve};
use crate::cluster::{TaskTracker, TaskTrackerOptions, tracker_service};
use crate::tables::Storage;
use crate::{Engine, EngineConfig, flight};

/// How long calls under way get to end. Nothing acknowledged depends on them.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
const DRAINING_INTERVAL: Duration = Duration::from_millis(250);

/// What ends a daemon, besides SIGINT and SIGTERM.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    Independent,
    /// The end of its standard input, which also comes when its parent is killed.
    UntilStdinCloses,
}

pub fn master(file: &Path, lifetime: Lifetime) -> Result<()> {
    let config = MasterConfig::load(file)?;
    let name_node = NameNode::open(&config.dir.join("names"), config.store)?;
    let tokens = Tokens { admin: config.token, users: config.users };
    run(async {
        let stopped = stop_request(lifetime)?;
        // By custom this asks for a reload. The file is watched anyway, so it need only do no harm.
        let _hangups = signal(SignalKind::hangup()).map_err(failed_to("catch SIGHUP"))?;
        let (listener, url) = listen(config.listen).await?;
        let store = name_node.client(&url, &tokens.admin)?;
        let storage = Storage::on(store, Arc::new(LocalFileSystem::within(config.allow_paths)));
        let engine = Engine::master(storage, machine()?.scatter).map_err(engine_failed)?;
        engine.configure(config.tracker, config.scheduler);
        engine.coordinator().set_url(&url);
        let routes = name_node.routes(tokens.clone()).add_service(tracker_service(&engine, tokens.clone())?);
        let routes = flight::add_routes(routes, engine.clone(), tokens);
        announce(&url);
        let reconfigure = |config: MasterConfig| {
            engine.configure(config.tracker, config.scheduler);
            Ok(())
        };
        tokio::select! {
            failed = mapfold_storage::serve(listener, routes) => failed,
            never = config::follow(file, MasterConfig::load, reconfigure) => match never {},
            never = follow_draining(&name_node, &engine) => match never {},
            () = stopped => Ok(()),
        }
    })
}

/// A worker whose data node is draining gets no new tasks.
async fn follow_draining(name_node: &NameNode, engine: &Engine) -> Infallible {
    loop {
        let nodes = tokio::task::block_in_place(|| name_node.nodes()).into_iter();
        engine.set_draining(nodes.filter(|node| node.draining && node.is_live).map(|node| node.address.url).collect());
        tokio::time::sleep(DRAINING_INTERVAL).await;
    }
}

pub fn worker(config: WorkerConfig, lifetime: Lifetime) -> Result<()> {
    let machine = machine()?;
    run(async {
        let stopped = stop_request(lifetime)?;
        let (listener, url) = listen(config.listen).await?;
        let (url, data_dir) = (config.url.unwrap_or(url), config.dir.join("data"));
        // It comes first, as it finds out whether another worker is using the directory.
        let node = DataNode::open(DataNodeOptions {
            dir: data_dir.clone(),
            url: url.clone(),
            rack: config.rack.clone(),
            masters: config.masters.clone(),
            token: config.token.clone(),
            keep_free: config.keep_free.map(|size| size.0),
        })?;
        let tracker = TaskTracker::new(TaskTrackerOptions {
            dir: config.dir.join("tasks"),
            data_dir,
            url: url.clone(),
            rack: config.rack,
            masters: config.masters,
            token: config.token,
            memory: config.memory.map_or(machine.memory, |size| size.0),
            slots: config.slots.map_or(machine.slots, Into::into),
            allow_paths: config.allow_paths,
        });
        let running = node.clone();
        let outcome = tokio::select! {
            failed = mapfold_storage::serve(listener, node.routes().add_service(tracker.shuffle_service())) => failed,
            refused = tokio::task::spawn_blocking(move || running.run()) => {
                refused.unwrap_or_else(|panic| Err(Error::Io(panic.to_string())))
            }
            refused = tracker.run(|| announce(&url)) => refused.map_err(|error| Error::Io(error.to_string())),
            () = stopped => Ok(()),
        };
        node.stop();
        outcome
    })
}

fn machine() -> Result<EngineConfig> {
    EngineConfig::from_env().map_err(engine_failed)
}

fn engine_failed(error: crate::Error) -> Error {
    Error::Io(error.to_string())
}

fn run(daemon: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().map_err(failed_to("start threads"))?;
    let outcome = runtime.block_on(daemon);
    runtime.shutdown_timeout(SHUTDOWN_GRACE);
    outcome
}

async fn listen(address: SocketAddr) -> Result<(TcpListener, String)> {
    let failed = failed_to(format!("listen on {address}"));
    let listener = TcpListener::bind(address).await.map_err(&failed)?;
    let url = format!("grpc://{}", listener.local_addr().map_err(&failed)?);
    Ok((listener, url))
}

/// A daemon does not mind that nobody is listening.
fn announce(url: &str) {
    let _ = writeln!(io::stdout(), "{url}");
}

/// Signals are caught from this call on, also before the future is awaited.
fn stop_request(lifetime: Lifetime) -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(failed_to("catch SIGINT"))?;
    let mut terminate = signal(SignalKind::terminate()).map_err(failed_to("catch SIGTERM"))?;
    let (closed, on_close) = oneshot::channel();
    if lifetime == Lifetime::UntilStdinCloses {
        std::thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
    }
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Ok(_) = on_close => {}
        }
    })
}

fn failed_to(what: impl std::fmt::Display) -> impl Fn(io::Error) -> Error {
    move |error| Error::Io(format!("cannot {what}: {error}"))
}
