//! Drives the real binary, as a script or a person would.

mod connected;
mod errors;
mod files;
mod output;
mod repl;
mod scripts;
mod spill;
mod terminal;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Would run for hours.
const ENDLESS: &str = "SELECT sum(n % 7) FROM range(1000000000000) t(n)";

/// A working directory, with a data directory and a temporary one of its own.
struct Sandbox {
    folder: TempDir,
    environment: Vec<(&'static str, String)>,
}

#[derive(Debug)]
struct Finished {
    status: Option<i32>,
    out: String,
    err: String,
}

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self { folder: TempDir::new().unwrap(), environment: Vec::new() };
        std::fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox.put("trips.csv", "city,fare\nOslo,10\nLima,2.5\nOslo,\n");
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn get(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mapfold"));
        command.args(arguments).current_dir(self.folder.path()).env_clear().envs(self.environment.clone());
        command
            .env("HOME", self.folder.path())
            .env("TMPDIR", self.path("tmp"))
            .env("MAPFOLD_DATA_DIR", self.path("data"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn start(&self, arguments: &[&str]) -> Started {
        Started(self.command(arguments).spawn().unwrap())
    }

    fn run(&self, arguments: &[&str]) -> Finished {
        self.feed(arguments, "")
    }

    fn feed(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Finished {
        finish(&mut self.command(arguments), input.as_ref())
    }

    /// The CSV that statements print.
    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        self.run(&["-c", sql]).success()
    }
}

fn finish(command: &mut Command, input: &[u8]) -> Finished {
    let mut child = command.spawn().unwrap();
    // A script that fails is not read to its end.
    _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Finished { status: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
}

impl Finished {
    #[track_caller]
    fn success(self) -> String {
        assert_eq!((self.status, self.err.as_str()), (Some(0), ""));
        self.out
    }

    #[track_caller]
    fn fails(self, status: i32, said: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{self:?}");
        assert!(self.err.starts_with("error: "), "{self:?}");
        for part in said {
            assert!(self.err.contains(part), "no {part:?} in: {}", self.err);
        }
        self
    }
}

/// A process that does not outlive its test.
struct Started(Child);

impl Started {
    fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    fn ended(&mut self) -> std::process::ExitStatus {
        wait_for("the process to end", || self.0.try_wait().unwrap())
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[track_caller]
fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
