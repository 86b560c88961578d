//! Runs `mapfold` against an embedded store or a cluster, each in a directory of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Timeouts short enough to wait for, and long enough for a busy machine.
pub const BRISK: &str =
    "[store]\nheartbeat_seconds = 0.1\nnode_timeout_seconds = 2\nrepair_delay_seconds = 0.5\nlease_seconds = 5\n";

/// A working directory, and the store that commands run in it use.
pub struct Site {
    pub dir: TempDir,
    /// The contents of `endpoint.json`, if there is a cluster.
    pub endpoint: Value,
    /// `cluster up`, then the daemons that were started by hand.
    pub daemons: Vec<Daemon>,
}

/// Ends with its owner.
pub struct Daemon(pub Child);

impl Daemon {
    pub fn stop(&mut self) -> bool {
        if self.0.try_wait().unwrap().is_none() {
            signal(self.0.id(), Signal::TERM);
        }
        self.0.wait().unwrap().success()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Drop for Site {
    /// The daemons go before their directory.
    fn drop(&mut self) {
        self.daemons.clear();
    }
}

impl Site {
    pub fn embedded() -> Site {
        Site { dir: tempfile::tempdir().unwrap(), endpoint: Value::Null, daemons: Vec::new() }
    }

    pub fn cluster(workers: usize, racks: usize, config: &str) -> Site {
        let mut site = Site::embedded();
        site.write("cluster.toml", config);
        site.start_cluster(workers, racks);
        site
    }

    pub fn with_masters(masters: usize, workers: usize, config: &str) -> Site {
        let mut site = Site::embedded();
        site.write("cluster.toml", config);
        site.start(&format!("--masters {masters} --workers {workers}"));
        site
    }

    pub fn start_cluster(&mut self, workers: usize, racks: usize) {
        self.start(&format!("--workers {workers} --racks {racks}"));
    }

    /// `shape` has further arguments for `cluster up`.
    pub fn start(&mut self, shape: &str) {
        self.endpoint = Value::Null;
        let arguments =
            format!("cluster up --dir cluster --config cluster.toml {shape} --slots 1 --allow-path allowed");
        fs::create_dir_all(self.path("allowed")).unwrap();
        self.daemons = vec![Daemon(self.command(&arguments).stderr(Stdio::null()).spawn().unwrap())];
        let file = self.path("cluster/endpoint.json");
        wait_until("the cluster is ready", || {
            assert_eq!(self.daemons[0].0.try_wait().unwrap(), None, "the cluster did not start");
            file.exists()
        });
        self.endpoint = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    }

    /// `role` is `master` or `worker`, and `number` counts from 1.
    pub fn pid(&self, role: &str, number: usize) -> u32 {
        self.endpoint[format!("{role}s")][number - 1]["pid"].as_u64().unwrap() as u32
    }

    pub fn master_urls(&self) -> Vec<&str> {
        self.endpoint["masters"].as_array().unwrap().iter().map(|master| master["url"].as_str().unwrap()).collect()
    }

    /// Its number, counting from 1. Waits until there is one.
    pub fn leader(&self) -> usize {
        let mut listing = String::new();
        wait_until("there is a leader", || {
            listing = String::from_utf8(self.command("cluster masters").output().unwrap().stdout).unwrap();
            listing.contains(" leader ")
        });
        let line = listing.lines().find(|line| line.contains(" leader ")).unwrap();
        1 + self.master_urls().iter().position(|url| line.ends_with(url)).unwrap()
    }

    pub fn kill(&mut self, role: &str, number: usize) {
        let pid = self.pid(role, number);
        signal(pid, Signal::KILL);
        match self.daemons.iter().position(|daemon| daemon.0.id() == pid) {
            Some(ours) => drop(self.daemons.remove(ours)),
            None => wait_until("the process is gone", || !is_running(pid)),
        }
    }

    pub fn restart(&mut self, role: &str, number: usize) {
        let mut command = self.command(&format!("{role} --config cluster/{role}-{number}.toml"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut url = String::new();
        std::io::BufRead::read_line(&mut std::io::BufReader::new(child.stdout.take().unwrap()), &mut url).unwrap();
        assert!(url.starts_with("grpc"), "{role} {number} did not start");
        self.endpoint[format!("{role}s")][number - 1]["pid"] = child.id().into();
        self.endpoint[format!("{role}s")][number - 1]["url"] = url.trim().into();
        self.daemons.push(Daemon(child));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        if name.ends_with(".toml") || name.ends_with(".key") {
            fs::set_permissions(self.path(name), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        }
    }

    /// The arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mapfold"));
        command.args(arguments.split_whitespace()).current_dir(&self.dir).stdin(Stdio::null());
        command.env("MAPFOLD_DATA_DIR", self.path("data")).env_remove("MAPFOLD_URL");
        if let Some(token) = self.endpoint["token"].as_str() {
            command.env("MAPFOLD_URL", self.master_urls().join(",")).env("MAPFOLD_TOKEN", token);
        }
        command
    }

    pub fn run(&self, arguments: &str) -> String {
        String::from_utf8(succeeded(&mut self.command(arguments))).unwrap()
    }

    pub fn succeeds(&self, arguments: &str) -> bool {
        self.command(arguments).output().unwrap().status.success()
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, words: &[&str]) {
        failed(&mut self.command(arguments), words);
    }

    pub fn script(&self, sql: &str) -> Command {
        let mut command = self.command("-c");
        command.arg(sql);
        command
    }

    /// The rows that it prints, as CSV with spaces between them and without the first header.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        String::from_utf8(succeeded(&mut self.script(sql))).unwrap().lines().skip(1).collect::<Vec<_>>().join(" ")
    }

    pub fn cat(&self, path: &str) -> Vec<u8> {
        succeeded(&mut self.command(&format!("fs cat {path}")))
    }

    /// One column of each line of a command's output, counted from the end.
    pub fn column(&self, arguments: &str, from_end: usize) -> Vec<String> {
        self.run(arguments).lines().map(|line| line.split_whitespace().nth_back(from_end).unwrap().into()).collect()
    }

    pub fn count(&self, path: &str) -> String {
        self.run(&format!("fs count -q {path}")).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The files that hold replicas, finished or not, under a directory.
    pub fn block_files(&self, under: &str) -> Vec<PathBuf> {
        let mut files = files_under(&self.path(under));
        files.retain(|file| file.ancestors().nth(2).is_some_and(|folder| folder.ends_with("blocks")));
        files
    }
}

#[track_caller]
pub fn succeeded(command: &mut Command) -> Vec<u8> {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{:?}: {}", command.get_args(), String::from_utf8_lossy(&stderr));
    stdout
}

#[track_caller]
pub fn failed(command: &mut Command, words: &[&str]) {
    let Output { status, stderr, .. } = command.output().unwrap();
    let message = String::from_utf8_lossy(&stderr);
    assert_eq!(status.code(), Some(1), "{:?}: {message}", command.get_args());
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn is_running(pid: u32) -> bool {
    test_kill_process(Pid::from_raw(pid as i32).unwrap()).is_ok()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(90), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
