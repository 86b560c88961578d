//! The Rust client, Flight SQL and the pages, against real servers.

mod credentials;
mod failover;
mod flight;
#[allow(dead_code, reason = "the store's tests use the rest")]
#[path = "../store/harness.rs"]
mod harness;
mod library;
mod pages;
mod parameters;
mod paths;
mod rights;

use std::io::{Read, Write};
use std::process::Stdio;

use harness::{Daemon, Site, wait_until};
use mapfold_client::{Client, FromValue, ToValue};

/// Would run for hours.
const ENDLESS: &str = "SELECT sum(n % 7) FROM range(1000000000000) t(n)";

impl Site {
    /// A `serve`, in place of a cluster.
    fn server() -> Site {
        let mut site = Site::embedded();
        std::fs::create_dir(site.path("allowed")).unwrap();
        let mut serve = site.command("serve --dir cluster --slots 2 --allow-path allowed");
        site.daemons.push(Daemon(serve.stderr(Stdio::null()).spawn().unwrap()));
        let file = site.path("cluster/endpoint.json");
        wait_until("the server is ready", || file.exists());
        site.endpoint = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        site
    }

    fn field(&self, name: &str) -> &str {
        self.endpoint[name].as_str().unwrap()
    }

    fn client(&self, token: &str) -> Client {
        Client::connect(self.field("url"), token).unwrap()
    }

    fn admin(&self) -> Client {
        self.client(self.field("token"))
    }

    /// Returns the user's token.
    fn add_user(&self, name: &str) -> String {
        self.run(&format!("user add {name}")).trim().to_owned()
    }

    fn wait_for_running_jobs(&self, count: u64) {
        let mut admin = self.admin();
        let sql = "SELECT count(*) FROM system.jobs WHERE state IN ('queued', 'running')";
        wait_until("jobs have started or stopped", || value::<u64>(&mut admin, sql, &[]) == count);
    }
}

#[track_caller]
fn column<T: FromValue>(client: &mut Client, sql: &str, values: &[&dyn ToValue]) -> Vec<T> {
    client.query(sql, values).unwrap().typed().map(|row| row.unwrap().get(0).unwrap()).collect()
}

#[track_caller]
fn value<T: FromValue>(client: &mut Client, sql: &str, values: &[&dyn ToValue]) -> T {
    column(client, sql, values).pop().expect("there is a row")
}

#[track_caller]
fn refused<T>(outcome: mapfold_client::Result<T>, words: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("not refused: {words}"));
    assert!(
        format!("{error} {}", error.hint.as_deref().unwrap_or_default()).contains(words),
        "no {words:?} in {error:?}"
    );
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

/// `request` is a method and a path, and `headers` are whole lines.
fn http(site: &str, request: &str, headers: &str, body: &str) -> Reply {
    let mut stream = std::net::TcpStream::connect(site.trim_start_matches("http://")).unwrap();
    let request = format!("{request} HTTP/1.0\r\ncontent-length: {}\r\n{headers}\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

fn bearer(token: &str) -> String {
    format!("authorization: Bearer {token}\r\n")
}
