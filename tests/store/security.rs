//! Users, grants and TLS, as an operator sets them up.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::harness::{Daemon, Site, failed, files_under, succeeded, wait_until};

const PASSWORD: &str = "correct horse";

/// Gives Alice's token. Bob has a password.
fn add_users(site: &Site) -> String {
    site.write("password", format!("{PASSWORD}\n"));
    succeeded(site.command("user add bob --password-stdin").stdin(File::open(site.path("password")).unwrap()));
    site.run("user add alice").trim().into()
}

fn with_token(mut command: Command, token: &str) -> Command {
    command.env("MAPFOLD_TOKEN", token);
    command
}

fn as_bob(mut command: Command) -> Command {
    command.env("MAPFOLD_USER", "bob").env("MAPFOLD_PASSWORD", PASSWORD);
    command
}

fn tables_are_private_until_granted(site: &Site, token: &str) {
    let (alice, bob) = (|sql| with_token(site.script(sql), token), |sql| as_bob(site.script(sql)));
    succeeded(&mut alice("CREATE TABLE t AS SELECT 1 AS n"));
    succeeded(&mut bob("CREATE VIEW v AS SELECT 1; CREATE TEMP TABLE own AS SELECT 1 AS n"));
    for sql in ["SELECT * FROM t", "SELECT * FROM 'mfs:///tables/t'", "INSERT INTO t VALUES (2)", "DROP TABLE t"] {
        failed(&mut bob(sql), &["belongs to alice"]);
    }
    assert!(succeeded(&mut bob("SHOW TABLES")).ends_with(b"\nv\n"));
    succeeded(&mut with_token(site.command("grant read bob --table t"), token));
    assert_eq!(succeeded(&mut bob("SELECT * FROM t")), b"n\n1\n");
    failed(&mut bob("INSERT INTO t VALUES (2)"), &["belongs to alice"]);
    site.run("grant write bob --table t");
    succeeded(&mut bob("INSERT INTO t VALUES (2)"));
    assert_eq!(succeeded(&mut alice("SELECT sum(n) AS s FROM t")), b"s\n3\n");
    site.run("revoke read bob --table t");
    failed(&mut bob("SELECT * FROM t"), &["belongs to alice"]);

    failed(&mut as_bob(site.command("user add carol")), &["administrator"]);
    failed(&mut as_bob(site.command("user reset alice")), &["administrator"]);
    failed(bob("SELECT 1").env("MAPFOLD_PASSWORD", "wrong password"), &["password"]);
    let renewed = String::from_utf8(succeeded(&mut with_token(site.command("user reset alice"), token))).unwrap();
    failed(&mut alice("SELECT 1"), &["token"]);
    succeeded(&mut with_token(site.script("SELECT * FROM t"), &renewed));
    site.run("user remove alice");
    failed(&mut with_token(site.script("SELECT 1"), &renewed), &["token"]);
    assert_eq!(site.run("user list"), "user   bob\n");
}

#[test]
fn a_clusters_users_have_what_they_own_or_are_granted() {
    let site = Site::cluster(1, 1, "");
    let token = add_users(&site);
    let (alice, bob) =
        (|arguments| with_token(site.command(arguments), &token), |arguments| as_bob(site.command(arguments)));
    ["", "wrong"].into_iter().for_each(|token| failed(&mut with_token(site.command("fs ls"), token), &["token"]));
    site.write("file", "text");
    succeeded(&mut alice("fs put file /own/file"));
    for arguments in ["fs cat /own/file", "fs ls /own", "fs rm /own/file", "fs put file /own/other", "fs fsck /own"] {
        failed(&mut bob(arguments), &["belongs to alice"]);
    }
    succeeded(&mut alice("grant read bob --path /own"));
    assert_eq!(succeeded(&mut bob("fs cat /own/file")), b"text");
    succeeded(&mut bob("fs fsck /own"));
    for arguments in
        ["quota clear /own", "cluster backup names.backup", "cluster accept-restore", "cluster remove-master 1"]
    {
        failed(&mut alice(arguments), &["administrator"]);
    }
    let worker = format!("dir = 'w'\nmasters = [{}]\ntoken = 'not-the-workers-token'", site.endpoint["url"]);
    site.write("worker.toml", worker);
    site.refuses("worker --config worker.toml", &["not their worker_token"]);
    tables_are_private_until_granted(&site, &token);

    for file in files_under(&site.path("cluster")) {
        let bytes = fs::read(&file).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains(&token) && !text.contains(PASSWORD), "{file:?} holds a user's secret");
        let is_a_workers = file.to_string_lossy().contains("worker-");
        assert!(
            !is_a_workers || !text.contains(site.endpoint["token"].as_str().unwrap()),
            "{file:?} holds the administrator's"
        );
    }
}

#[test]
fn a_servers_users_do_too() {
    let mut site = Site::embedded();
    site.daemons.push(Daemon(site.command("serve --dir served --allow-path .").stderr(Stdio::null()).spawn().unwrap()));
    let file = site.path("served/endpoint.json");
    wait_until("the server is ready", || file.exists());
    site.endpoint = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    tables_are_private_until_granted(&site, &add_users(&site));

    site.write("open.json", "{\"n\": 1}");
    succeeded(&mut as_bob(site.script("SELECT * FROM 'open.json'")));
    failed(&mut as_bob(site.script("SELECT * FROM 'served/endpoint.json'")), &["endpoint.json"]);
    failed(&mut as_bob(site.script("COPY (SELECT 1) TO 'served/token.csv'")), &["token.csv"]);
}

fn write_certificate(site: &Site, name: &str) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    site.write(&format!("{name}.pem"), made.cert.pem());
    site.write(&format!("{name}.key"), made.signing_key.serialize_pem());
}

#[test]
fn with_tls_every_port_speaks_nothing_else() {
    let mut site = Site::embedded();
    ["node", "other"].into_iter().for_each(|name| write_certificate(&site, name));
    site.write("cluster.toml", "[tls]\ncert = 'node.pem'\nkey = 'node.key'\nca = 'node.pem'");
    site.start("--masters 2 --workers 2");
    let believing = |mut command: Command, file| {
        command.env("MAPFOLD_TLS_CA", file);
        command
    };
    let follower = site.master_urls()[1];
    assert!(follower.starts_with("grpc+tls://"));
    site.write("rows.csv", "n\n1\n1\n2\n");
    succeeded(&mut believing(site.command("fs put rows.csv /rows.csv"), "node.pem"));
    let sql = "CREATE TABLE t AS SELECT n FROM 'mfs:///rows.csv' GROUP BY n; SELECT sum(n) AS s FROM t";
    assert_eq!(succeeded(believing(site.script(sql), "node.pem").env("MAPFOLD_URL", follower)), b"s\n3\n");
    for command in [|site: &Site| site.command("fs ls"), |site: &Site| site.script("SELECT 1")] {
        failed(&mut believing(command(&site), "other.pem"), &["certificate"]);
        failed(command(&site).env("MAPFOLD_URL", follower.replace("+tls", "")), &[]);
    }
    let pages = site.endpoint["web"].as_str().unwrap().strip_prefix("https://").unwrap();
    let (mut connection, mut answer) = (std::net::TcpStream::connect(pages).unwrap(), Vec::new());
    std::io::Write::write_all(&mut connection, b"GET / HTTP/1.0\r\n\r\n").unwrap();
    std::io::Read::read_to_end(&mut connection, &mut answer).ok();
    assert!(!answer.starts_with(b"HTTP"));
}

#[test]
fn an_unsafe_configuration_is_refused_before_anything_listens() {
    let site = Site::embedded();
    let words = ["beyond loopback", "allow_plaintext"];
    site.refuses("serve --dir served --listen 0.0.0.0:0", &words);
    site.refuses("cluster up --dir cluster --listen 0.0.0.0:0", &words);
    let worker = "dir = 'w'\nmasters = ['grpc://127.0.0.1:0']\ntoken = 'a-token-for-this-test'\n";
    site.write("worker.toml", format!("{worker}web = '0.0.0.0:0'"));
    site.refuses("worker --config worker.toml", &words);

    site.write("worker.toml", worker);
    fs::set_permissions(site.path("worker.toml"), fs::Permissions::from_mode(0o644)).unwrap();
    site.refuses("worker --config worker.toml", &["open to every user", "chmod"]);
    ["node", "other"].into_iter().for_each(|name| write_certificate(&site, name));
    site.write("worker.toml", format!("{worker}[tls]\ncert = 'node.pem'\nkey = 'other.key'"));
    site.refuses("worker --config worker.toml", &["cannot use", "node.pem", "other.key"]);
}

#[test]
fn what_a_grantee_wrote_is_out_of_reach_once_the_grant_is_revoked() {
    let site = Site::cluster(1, 1, "");
    let token = add_users(&site);
    let (alice, bob) = (|sql| with_token(site.script(sql), &token), |sql| as_bob(site.script(sql)));
    succeeded(&mut alice(
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT 1 AS n, 'a' AS p; COPY t TO 'mfs:///shared/t.csv'",
    ));
    ["--table t", "--path /shared"].iter().for_each(|object| drop(site.run(&format!("grant write bob {object}"))));
    succeeded(&mut bob("INSERT INTO t VALUES (2, 'b'); COPY t TO 'mfs:///shared/bob/t.csv'"));
    failed(&mut as_bob(site.command("grant read public --path /tables/t/p=b")), &["permission denied"]);
    ["--table t", "--path /shared"].iter().for_each(|object| drop(site.run(&format!("revoke read bob {object}"))));
    for sql in
        ["FROM 'mfs:///tables/t/p=b'", "FROM 'mfs:///shared/bob'", "COPY (SELECT 1) TO 'mfs:///shared/bob/u.csv'"]
    {
        failed(&mut bob(sql), &["belongs to alice"]);
    }
    assert_eq!(succeeded(&mut bob("CREATE TEMP TABLE t AS SELECT 7 AS n; FROM t")), b"n\n7\n");
    succeeded(&mut as_bob(site.command("fs fsck /")));
}
