//! The `spark-submit` process that runs `driver.py`, and the sockets to it.

use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde::Deserialize;
use tempfile::TempDir;

use crate::coordinator::Cause;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(20);
/// After this, a driver that has been told to stop is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const SHOWN_LOG_LINES: usize = 12;

/// Dropping it stops the Spark application. So does the end of this process.
pub(super) struct Driver {
    process: Child,
    control: Option<UnixStream>,
    /// Holds the script, its sockets and Spark's log.
    folder: TempDir,
    cores: AtomicUsize,
}

#[derive(Deserialize)]
struct Answer {
    cores: usize,
    #[serde(default)]
    reports: Vec<String>,
    failure: Option<String>,
}

impl Driver {
    /// Returns once Spark has taken the application. If this process is killed, the script removes `shuffle`.
    pub fn start(arguments: &[String], shuffle: &str) -> Result<Self> {
        let submit = std::env::var_os("SPARK_HOME")
            .map_or("spark-submit".into(), |home| Path::new(&home).join("bin/spark-submit"));
        let (mut driver, listener) = Self::spawn(&submit, arguments, shuffle).map_err(|error| {
            Error::new(format!("cannot start {}: {error}", submit.display()))
                .with_hint("set SPARK_HOME, or put Spark's spark-submit on the PATH")
        })?;
        match driver.await_ready(&listener) {
            Ok(()) => Ok(driver),
            Err(_) => Err(Error::new(format!("Spark did not start; {}", driver.last_words()))),
        }
    }

    fn spawn(submit: &Path, arguments: &[String], shuffle: &str) -> io::Result<(Self, UnixListener)> {
        let folder =
            tempfile::Builder::new().prefix("mapfold-spark-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        let (script, log) = (folder.path().join("mapfold.py"), File::create(folder.path().join("log"))?);
        std::fs::write(&script, include_str!("driver.py"))?;
        let listener = UnixListener::bind(folder.path().join("control"))?;
        listener.set_nonblocking(true)?;
        let mut command = Command::new(submit);
        command
            .args(arguments)
            .arg("--deploy-mode=client")
            .args([&script, folder.path(), &std::env::current_exe()?])
            .arg(shuffle);
        // In a group of its own, Ctrl-C cancels a statement and leaves Spark running.
        let process = command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        Ok((Self { process, control: None, folder, cores: AtomicUsize::new(1) }, listener))
    }

    fn await_ready(&mut self, listener: &UnixListener) -> io::Result<()> {
        let control = loop {
            match listener.accept() {
                Ok((control, _)) => break control,
                Err(error) if self.process.try_wait()?.is_some() => return Err(error),
                Err(_) => std::thread::sleep(POLL),
            }
        };
        control.set_nonblocking(false)?;
        let ready = self.hear(&control, &|| false);
        self.control = Some(control);
        ready.map(drop).inspect_err(|_| self.await_exit())
    }

    /// Waits for one answer, or gives nothing if `is_unwanted` comes true first.
    fn hear(&self, stream: &UnixStream, is_unwanted: &dyn Fn() -> bool) -> io::Result<Option<Answer>> {
        stream.set_read_timeout(Some(POLL))?;
        let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
        loop {
            match reader.read_until(b'\n', &mut line) {
                Ok(_) => break,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) if is_unwanted() => return Ok(None),
                Err(_) => {}
            }
        }
        let answer: Answer = serde_json::from_slice(&line)?;
        self.cores.store(answer.cores, Ordering::Relaxed);
        Ok(Some(answer))
    }

    /// The executors' cores, when Spark last told.
    pub fn cores(&self) -> usize {
        self.cores.load(Ordering::Relaxed)
    }

    /// Runs the tasks as one Spark job, and gives a report for each.
    pub fn run(&self, title: &str, tasks: &[String], is_unwanted: &dyn Fn() -> bool) -> Result<Vec<String>, Cause> {
        let ask = || {
            let mut stream = UnixStream::connect(self.folder.path().join("jobs"))?;
            stream.write_all(format!("{}\n", serde_json::json!({"title": title, "tasks": tasks})).as_bytes())?;
            self.hear(&stream, is_unwanted)
        };
        match ask().map_err(|_| Cause::query(format!("Spark's driver has ended; {}", self.last_words())))? {
            None => Err(Cause::Cancelled),
            Some(Answer { failure: None, reports, .. }) if reports.len() == tasks.len() => Ok(reports),
            Some(Answer { failure, .. }) => {
                let cause = failure.as_deref().and_then(|text| text.lines().next());
                Err(Cause::Query {
                    message: format!("Spark could not run {title}: {}", cause.unwrap_or("a task gave no report")),
                    hint: Some("a task's own words are in its executor's stderr log".into()),
                })
            }
        }
    }

    fn last_words(&self) -> String {
        let log = std::fs::read(self.folder.path().join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let is_telling = |line: &&str| !line.starts_with(['\t', ' ']) && !line.contains(" INFO ") && !line.is_empty();
        let lines: Vec<&str> = log.lines().filter(is_telling).collect();
        format!("its last words are:\n{}", lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..].join("\n"))
    }

    fn await_exit(&mut self) {
        let asked = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && asked.elapsed() < STOP_TIMEOUT {
            std::thread::sleep(POLL);
        }
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.control.take().map(|mut control| control.write_all(b"\n"));
        self.await_exit();
    }
}
