//! The master and the worker. Each prints its URL and its pages' on stdout, the master once it listens and the
//! worker once it has joined, and runs until it is told to stop.

mod cluster;
mod config;
mod door;
mod listen;
mod local;
mod master;
mod worker;

use std::io::{self, Write};

use std::time::Duration;

use mapfold_storage::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

pub use self::cluster::{MAX_MASTERS, Shape, cluster_up};
pub use self::config::WorkerConfig;
pub use self::local::{Local, serve};
pub use self::master::{master, restore};
pub use self::worker::worker;
use crate::EngineConfig;

/// How long calls under way get to end. Nothing acknowledged depends on them.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// What ends a daemon, besides SIGINT and SIGTERM.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    Independent,
    /// The end of its standard input, which also comes when its parent is killed.
    UntilStdinCloses,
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

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| Error::Io(panic.to_string()))?
}

/// A daemon does not mind that nobody is listening.
fn announce(url: &str, web: &str) {
    let _ = writeln!(io::stdout(), "{url}\n{web}");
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
