//! The same files on a master and three workers, each a process, through the client.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use mapfold_client::{Client, Error, Outcome};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use sqllogictest::{DB, DBOutput, DefaultColumnType};

use crate::{for_each_file, output, run_file, texts};

#[test]
fn files_on_a_cluster() {
    for_each_file(|file, failures| {
        let folder = tempfile::tempdir().unwrap();
        let (_cluster, endpoint) = Cluster::start(folder.path());
        let [url, token] = ["url", "token"].map(|key| endpoint[key].as_str().unwrap());
        run_file(file, || Remote(Client::connect(url, token).unwrap()), failures);
    });
}

struct Cluster(Child);

impl Cluster {
    fn start(folder: &Path) -> (Self, Value) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mapfold"));
        command
            .args(["cluster", "up", "--workers", "3", "--dir"])
            .arg(folder)
            .arg("--allow-path")
            .arg(std::env::temp_dir());
        command.env("MAPFOLD_SCATTER", "3,3,1024").stdin(Stdio::null()).stderr(Stdio::null());
        let (mut cluster, started) = (Self(command.spawn().unwrap()), Instant::now());
        loop {
            if let Ok(endpoint) = std::fs::read(folder.join("endpoint.json")) {
                return (cluster, serde_json::from_slice(&endpoint).unwrap());
            }
            let is_starting = cluster.0.try_wait().unwrap().is_none() && started.elapsed() < Duration::from_secs(60);
            assert!(is_starting, "the cluster did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        }
        self.0.wait().unwrap();
    }
}

struct Remote(Client);

impl DB for Remote {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        Ok(output(match self.0.execute(sql)? {
            Outcome::Rows(batches) => Some(texts(batches)?),
            _ => None,
        }))
    }
}
