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

use crate::names::{AccountChange, Command, FileData, Object, Output, Right, Secret, User};
use crate::protocol::{Member, ReadRequest};
use crate::*;

const ADMIN: &str = "admin-token";
const WORKER: &str = "worker-token";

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
    runtime.spawn(serve(listener, routes(&url), None));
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
    name_node: NameNode,
    masters: Vec<String>,
    dir: TempDir,
}

impl Cluster {
    fn new(workers: usize) -> Cluster {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings { heartbeat: Duration::from_millis(50), ..Settings::default() };
        let mut opened = None;
        let (server, url) = listen(|url| {
            let (dir, member) = (dir.path().join("master"), Member { url: url.into(), web: None });
            let (token, worker_token) = (ADMIN.into(), WORKER.into());
            let options = NameNodeOptions { dir, settings, member, join: Vec::new(), token, worker_token };
            opened.insert(NameNode::open(options).unwrap()).routes()
        });
        let mut cluster =
            Cluster { workers: Vec::new(), _server: server, name_node: opened.unwrap(), masters: vec![url], dir };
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
            let (url, masters, token) = (url.into(), self.masters.clone(), WORKER.into());
            let options = DataNodeOptions { dir: dir.into(), url, rack: "r".into(), masters, token, keep_free: None };
            opened.insert(DataNode::open(options).unwrap()).routes()
        });
        let node = opened.unwrap();
        Worker { node: node.clone(), heart: Some(thread::spawn(move || node.run())), server: Some(server) }
    }

    /// The user's token is the user's name.
    fn add_user(&self, name: &str) -> Store {
        let user = User { name: name.into(), is_admin: false };
        self.connect(ADMIN).run(Command::Account(AccountChange::Add(user, Secret::token(name)))).unwrap();
        self.connect(name)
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
fn an_embedded_lease_is_stored_before_it_has_written_much() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::embedded(dir.path()).unwrap();
    let stored_leases = || store.names().unwrap().leases().unwrap().len();
    let small = store.lease(&path("/a"), false).unwrap();
    write(&store, &small, b"small").unwrap();
    assert_eq!((stored_leases(), stored_blocks(&Store::embedded(dir.path()).unwrap())), (0, 1));
    let ticket = small.ticket();
    drop(small);
    let mut late = store.writer(ticket, Cut::Anywhere).unwrap();
    late.append(b"late").unwrap();
    assert!(matches!(late.finish(), Err(Error::LeaseLost)));
    assert_eq!(stored_blocks(&store), 0);

    let large = store.lease(&path("/a"), false).unwrap();
    write(&store, &large, &content(9000)).unwrap();
    assert_eq!(stored_leases(), 1);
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
    let (admin, guest) = (cluster.connect(ADMIN), cluster.add_user("guest"));
    let file = put(&guest, "/mine", b"text").unwrap();
    guest.status(&path("/mine")).unwrap();
    assert_eq!(read(&guest, &file).unwrap(), b"text");
    assert_eq!(admin.status(&path("/mine")).unwrap().unwrap().node.owner, "guest");
    let remove = |at| Command::Remove { paths: vec![path(at)], recursive: false };
    put(&admin, "/admins", b"").unwrap();
    let as_guest = admin.acting_for(User { name: "guest".into(), is_admin: false });
    for store in [as_guest, guest.acting_for(User::admin())] {
        assert!(matches!(store.run(remove("/admins")), Err(Error::Denied(_))));
    }
    let theirs = admin.lease(&path("/theirs"), false).unwrap();
    assert!(matches!(write(&guest, &theirs, b"text"), Err(Error::Denied(_))));
}

#[test]
fn a_data_node_opens_only_the_block_that_a_permit_names() {
    let cluster = Cluster::new(1);
    let (alice, bob) = (cluster.add_user("alice"), cluster.add_user("bob"));
    let (hers, his) = (put(&alice, "/a", b"hers").unwrap(), put(&bob, "/b", b"his").unwrap());
    assert!(read(&bob, &hers).is_err() && bob.status(&path("/a")).is_err());

    let (peers, node) = (net::Peers::new("").unwrap(), bob.nodes().unwrap().remove(0).address);
    let (block, pipeline) = (hers.blocks[0], std::slice::from_ref(&node));
    let try_all = |pass: &str| {
        let read = peers.read(pass, &node, &ReadRequest { block, range: 0..1 }).map(drop);
        [read, peers.verify(pass, &node, block), peers.write(pass, block, pipeline).finish().remove(0).1]
    };
    for pass in ["", "wrong", "bob", ADMIN] {
        assert_eq!(try_all(pass), [const { Err(Error::BadToken) }; 3]);
    }
    let his_permit = access::Signer::new(WORKER).sign(access::Act::Read(his.blocks[0].id));
    assert!(try_all(&his_permit).iter().all(|outcome| matches!(outcome, Err(Error::Denied(_)))));

    alice.run(Command::Grant { on: Object::Path(path("/a")), to: "bob".into(), right: Right::Read }).unwrap();
    bob.status(&path("/a")).unwrap();
    assert_eq!(read(&bob, &hers).unwrap(), b"hers");
    let reopened = bob.run(Command::OpenLease { lease: block.id.lease, target: path("/c"), replaces: false });
    assert_eq!(reopened, Err(Error::Exists(path("/c"))));
}

#[test]
fn a_workers_token_reaches_blocks_and_no_names() {
    let cluster = Cluster::new(1);
    let (admin, worker) = (cluster.connect(ADMIN), cluster.connect(WORKER).acting_for(User::admin()));
    let lease = admin.lease(&path("/a"), false).unwrap();
    let file = write(&worker, &lease, b"text").unwrap();
    assert_eq!(read(&worker, &file).unwrap(), b"text");
    let refusals = [
        worker.tables().map(drop),
        worker.notes().map(drop),
        worker.run(Command::MakeDirectory { path: path("/b") }),
        worker.run(Command::Abandon { lease: lease.id() }),
        worker.remove_master(&cluster.masters[0]),
        back_up(&cluster.masters, &Credential::Token(WORKER.into()), &cluster.worker_dir(9)),
    ];
    assert!(refusals.iter().all(|outcome| matches!(outcome, Err(Error::Denied(_)))), "{refusals:?}");
    assert_eq!(cluster.name_node.authenticator().token(WORKER), Err(Error::BadToken));
}

#[test]
fn a_terms_store_ends_with_it() {
    let cluster = Cluster::new(0);
    let store = net::block_on(cluster.name_node.term_after(0)).store().unwrap();
    let make = |at| store.run(Command::MakeDirectory { path: path(at) });
    assert_eq!(make("/a"), Ok(()));
    cluster.name_node.resign();
    assert_eq!([make("/b"), store.tables().map(drop), store.pin().map(drop)], [const { Err(Error::NotLeader) }; 3]);
}

#[test]
fn a_flood_of_wrong_passwords_delays_another_user_by_a_few_hashes() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::embedded(dir.path()).unwrap();
    let account = |change| store.run(Command::Account(change)).unwrap();
    let secret = Secret::password("the right one").unwrap();
    ["alice", "bob"]
        .map(|name| User { name: name.into(), is_admin: false })
        .into_iter()
        .for_each(|user| account(AccountChange::Add(user, secret.clone())));
    let auth = Authenticator::new(ADMIN, None, &store);
    let admit = |name: &str, password: &str| {
        let (auth, credential) = (auth.clone(), Credential::Password { name: name.into(), password: password.into() });
        async move { auth.admit(&credential).await }
    };
    net::block_on(async {
        let (alice, mut flood) = (admit("alice", "the right one").await.unwrap(), tokio::task::JoinSet::new());
        for number in 0..200 {
            flood.spawn(admit("alice", &format!("guess {number}")));
            flood.spawn(admit(&format!("nobody{number}"), "guess"));
        }
        assert_eq!(flood.join_next().await.unwrap().unwrap(), Err(Error::BadToken));
        assert_eq!(admit("alice", "the right one").await.as_ref(), Ok(&alice));
        assert_eq!(admit("bob", "the right one").await.unwrap().user.name, "bob");
        assert!(std::iter::from_fn(|| flood.try_join_next()).count() < 100, "they waited for the flood");

        assert_eq!(auth.confirm(&alice), Ok(()));
        account(AccountChange::SetSecret { name: "alice".into(), secret: Secret::token("new") });
        assert_eq!(auth.confirm(&alice), Err(Error::BadToken));
    });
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
