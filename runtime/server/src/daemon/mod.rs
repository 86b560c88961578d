//! The master and the worker. Each prints its URL on stdout once it listens, and runs until it is
//! told to stop.

mod cluster;
mod config;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use mapfold_storage::{DataNode, DataNodeOptions, Error, NameNode, Result, Tokens, serve};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

pub use self::cluster::{LocalCluster, cluster_up};
pub use self::config::{ClusterConfig, MasterConfig, WorkerConfig};

/// How long calls under way get to end. Nothing acknowledged depends on them.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// What ends a daemon, besides SIGINT and SIGTERM.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    Independent,
    /// The end of its standard input, which also comes when its parent is killed.
    UntilStdinCloses,
}

pub fn master(config: MasterConfig, lifetime: Lifetime) -> Result<()> {
    let name_node = NameNode::open(&config.dir.join("names"), config.store)?;
    let routes = name_node.routes(Tokens { admin: config.token, users: config.users });
    run(async {
        let stopped = stop_request(lifetime)?;
        let (listener, url) = listen(config.listen).await?;
        announce(&url);
        tokio::select! {
            failed = serve(listener, routes) => failed,
            () = stopped => Ok(()),
        }
    })
}

pub fn worker(config: WorkerConfig, lifetime: Lifetime) -> Result<()> {
    run(async {
        let stopped = stop_request(lifetime)?;
        let (listener, url) = listen(config.listen).await?;
        let url = config.url.unwrap_or(url);
        let node = DataNode::open(DataNodeOptions {
            dir: config.dir.join("data"),
            url: url.clone(),
            rack: config.rack,
            masters: config.masters,
            token: config.token,
            keep_free: config.keep_free.map(|size| size.0),
        })?;
        announce(&url);
        let running = node.clone();
        let outcome = tokio::select! {
            failed = serve(listener, node.routes()) => failed,
            refused = tokio::task::spawn_blocking(move || running.run()) => {
                refused.unwrap_or_else(|panic| Err(Error::Io(panic.to_string())))
            }
            () = stopped => Ok(()),
        };
        node.stop();
        outcome
    })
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
