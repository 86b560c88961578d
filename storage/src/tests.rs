//! The client against an embedded store, and against servers on loopback within this process.
//! The tests under `tests/store` kill real processes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tonic::service::Routes;

use crate::names::{Command, FileData, Output};
use crate::*;

const ADMIN: &str = "admin-token";

fn path(text: &str) -> StorePath {
    text.parse().unwrap()
}

fn content(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i * 31 + i / 251) as u8).collect()
}

fn write(store: &Store, lease: &Lease, data: &[u8]) -> Result<FileData> {
    let mut ticket = lease.ticket();
    ticket.block_size = 4096;
    let mut writer = store.writer(ticket, Cut::Anywhere)?;
    writer.append(data)?;
    writer.finish()
}

fn put(store: &Store, at: &str, data: &[u8]) -> Result<FileData> {
    let lease = store.lease(&path(at), true)?;
    let file = write(store, &lease, data)?;
    lease.publish(vec![Output { path: path(at), file: Some(file.clone()), replace: true }])?;
    Ok(file)
}

fn read(store: &Store, file: &FileData) -> Result<Vec<u8>> {
    Ok(store.reader(path("/file"), &file.blocks).read(0..file.size())?.into())
}

fn stored_blocks(store: &Store) -> u64 {
    store.nodes().unwrap().iter().map(|node| node.blocks).sum()
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Dropping the runtime closes the server's connections.
fn listen(routes: impl FnOnce(&str) -> Routes) -> (Runtime, String) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("grpc://{}", listener.local_addr().unwrap());
    runtime.spawn(serve(listener, routes(&url)));
    (runtime, url)
}

struct Worker {
    node: Arc<DataNode>,
    heart: Option<JoinHandle<Result<()>>>,
    server: Option<Runtime>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.node.stop();
        self.heart.take().map(JoinHandle::join);
    }
}

struct Cluster {
    workers: Vec<Worker>,
    _server: Runtime,
    _name_node: NameNode,
    masters: Vec<String>,
    dir: TempDir,
}

impl Cluster {
    fn new(workers: usize) -> Cluster {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings { heartbeat: Duration::from_millis(50), ..Settings::default() };
        let name_node = NameNode::open(&dir.path().join("master"), settings).unwrap();
        let tokens = Tokens { admin: ADMIN.into(), users: [("guest".into(), "guest-token".into())].into() };
        let (server, url) = listen(|_| name_node.routes(tokens));
        let mut cluster =
            Cluster { workers: Vec::new(), _server: server, _name_node: name_node, masters: vec![url], dir };
        cluster.workers = (0..workers).map(|index| cluster.start(&cluster.worker_dir(index))).collect();
        let store = cluster.connect(ADMIN);
        wait_until("all nodes are live", || store.nodes().unwrap().iter().filter(|n| n.is_live).count() == workers);
        cluster
    }

    fn worker_dir(&self, index: usize) -> PathBuf {
        self.dir.path().join(index.to_string())
    }

    fn start(&self, dir: &Path) -> Worker {
        let mut opened = None;
        let (server, _) = listen(|url| {
            let (url, masters, token) = (url.into(), self.masters.clone(), ADMIN.into());
            let options = DataNodeOptions { dir: dir.into(), url, rack: "r".into(), masters, token, keep_free: None };
            opened.insert(DataNode::open(options).unwrap()).routes()
        });
        let node = opened.unwrap();
        Worker { node: node.clone(), heart: Some(thread::spawn(move || node.run())), server: Some(server) }
    }

    fn connect(&self, token: &str) -> Store {
        Store::connect(&self.masters, token, None).unwrap()
    }
}

#[test]
fn a_pinned_reader_keeps_what_another_handle_replaces() {
    let dir = tempfile::tempdir().unwrap();
    let (reader, writer) = (Store::embedded(dir.path()).unwrap(), Store::embedded(dir.path()).unwrap());
    let data = content(10_000);
    let old = put(&writer, "/a", &data).unwrap();
    let pin = reader.pin().unwrap();
    put(&writer, "/a", b"new").unwrap();
    assert_eq!(read(&reader, &old).unwrap(), data);
    assert_eq!(stored_blocks(&writer), 4);
    drop(pin);
    assert_eq!(stored_blocks(&writer), 1);
}

#[test]
fn unpublished_blocks_are_collected() {
    let (dir, cluster) = (tempfile::tempdir().unwrap(), Cluster::new(1));
    for store in [Store::embedded(dir.path()).unwrap(), cluster.connect(ADMIN)] {
        let abandoned = store.lease(&path("/a"), false).unwrap();
        write(&store, &abandoned, &content(9000)).unwrap();
        let lease = store.lease(&path("/b"), false).unwrap();
        let attempts = [write(&store, &lease, b"first").unwrap(), write(&store, &lease, b"second").unwrap()];
        assert_eq!(stored_blocks(&store), 5);
        drop(abandoned);
        lease.publish(vec![Output { path: path("/b"), file: Some(attempts[1].clone()), replace: false }]).unwrap();
        wait_until("one block is left", || stored_blocks(&store) == 1);
        assert_eq!(read(&store, &attempts[1]).unwrap(), b"second");
    }
}

#[test]
fn blocks_end_only_at_boundaries() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::embedded(dir.path()).unwrap();
    let lease = store.lease(&path("/a"), false).unwrap();
    let mut ticket = lease.ticket();
    ticket.block_size = 4096;
    let mut writer = store.writer(ticket, Cut::AtBoundaries).unwrap();
    for len in [1500, 1500, 1500, 9000, 100, 3996, 7] {
        content(len).chunks(700).for_each(|piece| writer.append(piece).unwrap());
        writer.boundary();
    }
    let lengths: Vec<u64> = writer.finish().unwrap().blocks.iter().map(|block| block.len).collect();
    assert_eq!(lengths, [3000, 1500, 9000, 4096, 7]);
}

#[test]
fn a_node_that_fails_in_a_pipeline_is_replaced() {
    let mut cluster = Cluster::new(4);
    // Its heartbeats go on, so the name node keeps choosing it.
    cluster.workers[0].server = None;
    let (store, data) = (cluster.connect(ADMIN), content(50_000));
    let file = put(&store, "/a", &data).unwrap();
    assert_eq!(store.fsck(&path("/"), |_, _| ()).unwrap().problems, [""; 0]);
    assert_eq!(read(&store, &file).unwrap(), data);
}

#[test]
fn a_reader_beside_a_node_reads_its_disk() {
    let mut cluster = Cluster::new(1);
    let store = Store::connect(&cluster.masters, ADMIN, Some(&cluster.worker_dir(0))).unwrap();
    let file = put(&store, "/a", &content(9000)).unwrap();
    cluster.workers.clear();
    assert_eq!(read(&store, &file).unwrap(), content(9000));
}

#[test]
fn every_call_needs_a_token_and_a_write_its_own_lease() {
    let cluster = Cluster::new(1);
    assert_eq!(Store::connect(&cluster.masters, "wrong", None).unwrap_err(), Error::BadToken);
    let (admin, guest) = (cluster.connect(ADMIN), cluster.connect("guest-token"));
    let file = put(&guest, "/mine", b"text").unwrap();
    assert_eq!(read(&guest, &file).unwrap(), b"text");
    assert_eq!(admin.status(&path("/mine")).unwrap().unwrap().node.owner, "guest");
    let remove = |at| Command::Remove { paths: vec![path(at)], recursive: false };
    put(&admin, "/admins", b"").unwrap();
    let as_guest = admin.acting_for(names::User { name: "guest".into(), is_admin: false });
    for store in [as_guest, guest.acting_for(names::User::admin())] {
        assert!(matches!(store.run(remove("/admins")), Err(Error::Denied(_))));
    }
    let theirs = admin.lease(&path("/theirs"), false).unwrap();
    assert!(matches!(write(&guest, &theirs, b"text"), Err(Error::Denied(_))));

    let (stranger, block) = (net::Peers::new("wrong").unwrap(), file.blocks[0]);
    let node = admin.nodes().unwrap().remove(0).address;
    assert_eq!(stranger.read(&node, &protocol::ReadRequest { block, range: 0..1 }), Err(Error::BadToken));
    assert_eq!(stranger.verify(&node, block), Err(Error::BadToken));
    assert_eq!(stranger.write(block, std::slice::from_ref(&node)).finish(), [(node.node, Err(Error::BadToken))]);
}

#[test]
fn a_node_of_another_cluster_is_refused_and_keeps_its_blocks() {
    let (mut own, other) = (Cluster::new(1), Cluster::new(0));
    put(&own.connect(ADMIN), "/a", b"text").unwrap();
    own.workers.clear();
    let refusal = other.start(&own.worker_dir(0)).heart.take().unwrap().join().unwrap();
    assert!(matches!(refusal, Err(Error::Incompatible(_))), "{refusal:?}");
    assert_eq!(disk::Disk::open(&own.worker_dir(0), None).unwrap().list().unwrap().len(), 1);
}

#[test]
fn it_is_an_object_store() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::embedded(dir.path()).unwrap();
    let at = object_store::path::Path::from;
    let checks = async {
        store.put(&at("a/one"), "first".into()).await?;
        let again = store.put_opts(&at("a/one"), "again".into(), PutMode::Create.into()).await;
        assert!(matches!(again, Err(object_store::Error::AlreadyExists { .. })));
        let mut upload = store.put_multipart(&at("a/b/two")).await?;
        let (first, second) = (upload.put_part("in ".into()), upload.put_part("order".into()));
        second.await.and(first.await)?;
        upload.complete().await?;
        assert_eq!(store.get_range(&at("a/b/two"), 1..7).await?, "n orde");
        store.copy(&at("a/b/two"), &at("three")).await?;
        store.rename(&at("three"), &at("a/one")).await?;
        assert_eq!(store.get(&at("a/one")).await?.bytes().await?, "in order");
        assert_eq!(store.list_with_delimiter(Some(&at("a"))).await?.common_prefixes, [at("a/b")]);
        store.delete(&at("a/one")).await?;
        assert!(matches!(store.head(&at("a/one")).await, Err(object_store::Error::NotFound { .. })));
        ObjectStore::list(&store, None).map_ok(|meta| (meta.location, meta.size)).try_collect::<Vec<_>>().await
    };
    assert_eq!(Runtime::new().unwrap().block_on(checks).unwrap(), [(at("a/b/two"), 8)]);
    store.run(Command::Remove { paths: vec![path("/a")], recursive: true }).unwrap();
}

#[test]
fn a_caller_of_another_version_is_refused_with_both_versions() {
    let mut call = net::Peers::new(ADMIN).unwrap().request(());
    assert_eq!(net::bearer(call.metadata()).unwrap(), ADMIN);
    call.metadata_mut().insert("mapfold-version", "99.0.0".parse().unwrap());
    let refusal = net::bearer(call.metadata()).unwrap_err();
    assert!(refusal.message().contains(concat!(env!("CARGO_PKG_VERSION"), " and this is 99.0.0")), "{refusal}");
}
