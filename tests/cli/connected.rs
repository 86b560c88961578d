//! The shell and the client crate, against a server that the test starts.

use std::io::Read;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use mapfold_client::{Client, Error, IfExists, Outcome};
use rustix::process::Signal;

use super::terminal::Terminal;
use super::*;

struct Server {
    url: String,
    token: String,
    process: Started,
    home: Sandbox,
}

impl Server {
    fn start() -> Self {
        let home = Sandbox::new();
        std::fs::create_dir(home.path("open")).unwrap();
        home.put("open/trips.csv", home.get("trips.csv"));
        let mut command = home.command(&["serve", "--dir", "server", "--allow-path", "open", "--slots", "2"]);
        let process = Started(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let endpoint = wait_for("the server", || std::fs::read(home.path("server/endpoint.json")).ok());
        let endpoint: serde_json::Value = serde_json::from_slice(&endpoint).unwrap();
        let text = |key: &str| endpoint[key].as_str().unwrap().to_owned();
        Self { url: text("url"), token: text("token"), process, home }
    }

    /// Another machine's shell, as far as files go.
    fn visitor(&self) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox.environment = vec![("MAPFOLD_URL", self.url.clone()), ("MAPFOLD_TOKEN", self.token.clone())];
        sandbox
    }

    fn client(&self) -> Client {
        Client::connect(&self.url, &self.token).unwrap()
    }

    #[track_caller]
    fn wait_for_endless_jobs(&self, running: usize) {
        let sql = "SELECT count(*) AS n FROM system.jobs WHERE state = 'running' AND sql LIKE 'SELECT sum%'";
        let visitor = self.visitor();
        wait_for("jobs to start or stop", || (visitor.sql(sql) == format!("n\n{running}\n")).then_some(()));
    }
}

#[test]
fn a_script_does_the_same_embedded_and_connected() {
    let server = Server::start();
    let script = "\
\\copy trips FROM 'trips.csv'
\\copy trips FROM 'more.csv' (null '-', skip 1)
SET timezone = 'Asia/Tokyo';
CREATE TEMPORARY TABLE seen AS SELECT city, count(*) AS n FROM trips WHERE city <> :city GROUP BY city;
SELECT *, [city, NULL] AS list, TIMESTAMPTZ '2024-01-01 00:00:00+00' AS moment FROM seen ORDER BY city;
SELECT 1 AS nothing WHERE false;
\\dt
\\copy (SELECT * FROM trips WHERE city = 'it''s' ORDER BY fare) TO 'out.csv' (header false)
SELECT count(*) AS n, sum(length(s)) AS bytes FROM (SELECT repeat('x', 1000) || n AS s FROM range(9000) t(n));
SELECT 1,
  fair FROM trips;";
    let [embedded, connected] = [Sandbox::new(), server.visitor()].map(|sandbox| {
        sandbox.put("more.csv", "ignored\nFare;City\n-;it's\n7;it's\n");
        let finished =
            sandbox.feed(&["--var", "city=Lima"], script).fails(1, &["standard input:11:3", "^^^^", "did you mean"]);
        assert_eq!(sandbox.get("out.csv"), "it's,7.0\nit's,\n");
        (finished.out, finished.err)
    });
    assert!(
        embedded.0.starts_with("city,n,list,moment\nOslo,2,\"[Oslo, NULL]\",2024-01-01 09:00:00+09:00\n"),
        "{embedded:?}"
    );
    assert_eq!(connected, embedded);

    let visitor = server.visitor();
    assert_eq!(visitor.sql("SHOW TABLES"), "name\ntrips\n");
    assert!(visitor.sql("EXPLAIN SELECT city, count(*) FROM trips GROUP BY city").contains("combine"));
    let wide = visitor.sql("SELECT repeat('x', 1000) || n AS s FROM range(9000) t(n) ORDER BY n");
    assert_eq!(
        wide.lines().skip(1).map(|line| line[1000..].parse().unwrap()).collect::<Vec<u32>>(),
        Vec::from_iter(0..9000)
    );
}

#[test]
fn a_server_names_itself_as_the_leading_master() {
    let server = Server::start();
    let urls = server.visitor().sql("SELECT starts_with(url, 'grpc://') AS ok FROM system.masters WHERE leader");
    assert_eq!(urls, "ok\ntrue\n");
}

#[test]
fn a_load_that_fails_adds_no_rows() {
    let server = Server::start();
    for sandbox in [Sandbox::new(), server.visitor()] {
        sandbox.put("late.csv", format!("n\n{}x\n", "1\n".repeat(20_000)));
        sandbox
            .run(&["-c", "CREATE TABLE t (n INTEGER);\n\\copy t FROM 'late.csv'"])
            .fails(1, &["late.csv, line 20002"]);
        assert_eq!(sandbox.sql("SELECT count(*) AS n FROM t; SHOW TABLES"), "n\n0\nname\nt\n");
    }
    let batch =
        RecordBatch::try_from_iter([("n", std::sync::Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef)]).unwrap();
    let mut client = server.client();
    let mut load = |if_exists, last| client.load("t", if_exists, &batch.schema(), [Ok(batch.clone()), last]);
    assert_eq!(load(IfExists::Replace, Err(Error::new("no more"))), Err(Error::new("no more")));
    assert!(load(IfExists::Fail, Ok(batch.clone())).unwrap_err().message.contains("exists"));
    assert_eq!(load(IfExists::Append, Ok(batch.clone())), Ok(4));
    assert_eq!(client.relations().unwrap(), ["t"]);
    assert!(matches!(client.execute("DELETE FROM t WHERE n = 1"), Ok(Outcome::Changed(2))));
}

#[test]
fn a_server_wants_its_token_and_keeps_to_its_folders() {
    let mut server = Server::start();
    let visitor = server.visitor();
    assert_eq!(visitor.sql("SELECT count(*) AS n FROM 'open/trips.csv'"), "n\n3\n");
    for sql in
        ["SELECT * FROM 'trips.csv'", "SELECT * FROM 'open/../server/endpoint.json'", "COPY (SELECT 1) TO 'new.csv'"]
    {
        visitor.run(&["-c", sql]).fails(1, &["outside the folders", "--allow-path"]);
    }
    assert!(!server.home.path("new.csv").exists());
    for token in ["", "wrong"] {
        finish(visitor.command(&["-c", "SELECT 1"]).env("MAPFOLD_TOKEN", token), b"")
            .fails(1, &["token", "MAPFOLD_TOKEN"]);
    }
    visitor.run(&["--memory", "1GB", "-c", "SELECT 1"]).fails(2, &["--memory"]);
    visitor.run(&["--connect", "nowhere", "-c", "SELECT 1"]).fails(1, &["grpc://HOST:PORT"]);
    assert_eq!(
        visitor.run(&["--connect", &format!("nowhere,{}", server.url), "-c", "SELECT 1 AS a"]).success(),
        "a\n1\n"
    );

    let mut client = server.client();
    server.process.signal(Signal::TERM);
    server.process.ended();
    assert!(client.execute("SELECT 1").err().unwrap().message.contains(&server.url));
}

#[test]
fn a_job_is_cancelled_when_its_client_gives_up_or_dies() {
    let server = Server::start();
    let visitor = server.visitor();
    let mut terminal = Terminal::start(&visitor, &[]);
    terminal.enter(&format!("CREATE TEMPORARY TABLE kept AS SELECT 42 AS answer; {ENDLESS};\r"));
    terminal.until(" tasks");
    terminal.press("\x03");
    terminal.until("cancelled");
    server.wait_for_endless_jobs(0);
    terminal.enter("SELECT * FROM ke\t WHERE ans\t > 0;\r");
    assert!(terminal.table().contains("42"));

    let started = visitor.start(&["-c", ENDLESS]);
    server.wait_for_endless_jobs(1);
    started.signal(Signal::KILL);
    server.wait_for_endless_jobs(0);

    let mut started = visitor.start(&["-c", "SELECT * FROM range(3000000)"]);
    started.0.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(started.ended().code(), Some(0));
}

#[test]
fn a_submitted_job_outlives_its_client_and_can_be_steered() {
    let server = Server::start();
    let visitor = server.visitor();
    let id = visitor.run(&["job", "submit", &format!("SET priority = 'low'; {ENDLESS}")]).success();
    let status = || -> serde_json::Value {
        serde_json::from_str(&visitor.run(&["job", "status", id.trim(), "--format", "jsonl"]).success()).unwrap()
    };
    assert_eq!((&status()["state"], &status()["priority"]), (&"running".into(), &"low".into()));
    assert!(visitor.run(&["job", "list"]).success().contains(ENDLESS));
    visitor.run(&["job", "priority", id.trim(), "high"]).success();
    assert_eq!(status()["priority"], "high");
    visitor.run(&["job", "kill", id.trim()]).success();
    server.wait_for_endless_jobs(0);

    visitor.run(&["job", "submit", "CREATE TABLE done AS SELECT * FROM range(5000)"]).success();
    wait_for("the table", || visitor.sql("SHOW TABLES").contains("done").then_some(()));
    visitor.run(&["job", "submit", "SELECT * FROM missing"]).fails(1, &["missing"]);
    for command in ["status", "kill"] {
        visitor.run(&["job", command, "999999"]).fails(1, &["999999"]);
    }
    Sandbox::new().run(&["job", "submit", "SELECT 1"]).fails(1, &["--connect"]);
}
