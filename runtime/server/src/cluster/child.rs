//! A task tracker's handle on one slot's process.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use mapfold_tracker::Progress;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::{oneshot, watch};

use super::TaskTrackerOptions;
use super::protocol::{Failed, Finished, FromChild, ToChild, decoded, framed};
use crate::coordinator::Cause;

/// A process that has not stopped its attempt this long after being asked is killed.
const CANCEL_GRACE: Duration = Duration::from_millis(300);

/// Dropping it kills the process.
pub(super) struct Child {
    process: tokio::process::Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

pub(super) struct Errand {
    pub assignment: Bytes,
    pub output: PathBuf,
    pub progress: watch::Sender<Progress>,
    pub cancelled: oneshot::Receiver<()>,
}

impl Child {
    pub async fn start(options: &TaskTrackerOptions) -> io::Result<Self> {
        let mut process = Command::from(mapfold_exec::own_command()?)
            .arg("task")
            .envs(mapfold_storage::tls::trusted().map(|ca| ("MAPFOLD_TLS_CA", ca)))
            .envs(mapfold_storage::tls::trusted().map(|ca| ("MAPFOLD_TLS_CA", ca)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (mut stdin, stdout) = process.stdin.take().zip(process.stdout.take()).expect("both are piped");
        stdin.write_all(&framed(&ToChild::Begin(Box::new(options.clone())))).await?;
        Ok(Self { process, stdin, stdout: BufReader::new(stdout) })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// If the process does not see the attempt through, it is dead afterwards.
    pub async fn run(
        &mut self,
        Errand { assignment, output, progress, cancelled }: Errand,
    ) -> Result<Finished, Failed> {
        let (Self { stdin, stdout, .. }, order) = (&mut *self, framed(&ToChild::Run { assignment, output }));
        let listen = async {
            loop {
                let mut bytes = vec![0; stdout.read_u64_le().await? as usize];
                stdout.read_exact(&mut bytes).await?;
                match decoded(&bytes)? {
                    FromChild::Progress(latest) => drop(progress.send_replace(latest)),
                    FromChild::Ended(outcome) => return io::Result::Ok(*outcome),
                }
            }
        };
        let speak = async {
            let (mut cancelled, is_sent) = (cancelled, stdin.write_all(&order));
            tokio::select! {
                biased;
                sent = is_sent => sent?,
                _ = &mut cancelled => return Ok(()),
            }
            cancelled.await.ok();
            stdin.write_all(&framed(&ToChild::Cancel)).await?;
            tokio::time::sleep(CANCEL_GRACE).await;
            io::Result::Ok(())
        };
        tokio::select! {
            heard = listen => if let Ok(outcome) = heard { return outcome },
            _ = speak => {}
        }
        self.process.start_kill().ok();
        let status = self.process.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let hint = Some("if the system killed it for want of memory, lower the worker's memory or slots".into());
        Err(Failed {
            cause: Cause::Machine { message: format!("a task's process ended ({status})"), hint },
            lost: None,
        })
    }
}
