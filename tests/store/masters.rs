//! Several masters: the store through the loss of its leader, of its majority, of everything, and
//! through changes of who the masters are.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mapfold_storage::names::Command;
use mapfold_storage::{Error, Store, StorePath};
use rustix::process::Signal;

use crate::harness::{BRISK, Site, failed, noise, signal, succeeded, wait_until};

fn connect(site: &Site, number: usize) -> Store {
    Store::connect(&[site.master_urls()[number - 1].into()], site.endpoint["token"].as_str().unwrap(), None).unwrap()
}

fn make(store: &Store, at: &str) -> Result<(), Error> {
    store.run(Command::MakeDirectory { path: at.parse().unwrap() })
}

fn count(store: &Store, under: &str) -> usize {
    store.list(&under.parse().unwrap(), 1).unwrap().len() - 1
}

fn states(site: &Site) -> String {
    let mut states = site.column("cluster masters", 2).split_off(1);
    states.sort();
    states.join(" ")
}

fn loaded(masters: usize) -> (Site, Vec<u8>) {
    let (site, data) = (Site::with_masters(masters, 2, BRISK), noise(3, 100_000));
    site.write("file", &data);
    site.run("fs put file /a --block-size 32KiB");
    (site, data)
}

#[test]
fn a_write_outlives_a_leader_that_is_killed_and_one_that_is_paused() {
    let (mut site, data) = loaded(3);
    assert_eq!(states(&site), "follower follower leader");
    let first = site.leader();
    // It knows only of the leader.
    let store = connect(&site, first);
    let lease = store.lease(&"/slow".parse().unwrap(), false).unwrap();
    let mut writer = store.writer(lease.ticket(), mapfold_storage::Cut::Anywhere).unwrap();
    writer.append(&data).unwrap();
    let file = Some(writer.finish().unwrap());

    site.kill("master", first);
    make(&store, "/after/kill").unwrap();
    site.restart("master", first);
    wait_until("it has caught up", || states(&site) == "follower follower leader");

    let second = site.leader();
    signal(site.pid("master", second), Signal::STOP);
    let during = (make(&store, "/after/pause"), site.succeeds("fs put file /b --block-size 32KiB"));
    signal(site.pid("master", second), Signal::CONT);
    assert_eq!(during, (Ok(()), true));
    assert_eq!(count(&connect(&site, second), "/after"), 2, "the deposed leader answered from its own copy");

    lease
        .publish(vec![mapfold_storage::names::Output { path: "/slow".parse().unwrap(), file, replace: false }])
        .unwrap();
    wait_until("it follows", || states(&site) == "follower follower leader");
    assert!(["/a", "/b", "/slow"].iter().all(|path| site.cat(path) == data));
    site.run("fs fsck /");
}

#[test]
fn any_master_takes_sql_and_none_a_write_without_a_majority() {
    let mut site = Site::with_masters(3, 1, BRISK);
    site.sql("CREATE TABLE t (n INTEGER)");
    for url in site.master_urls() {
        succeeded(site.script("INSERT INTO t VALUES (1)").env("MAPFOLD_URL", url));
        failed(site.script("SELECT 1").env("MAPFOLD_URL", url).env("MAPFOLD_TOKEN", "wrong"), &["token"]);
    }
    let leader = site.leader();
    let (store, others) = (connect(&site, leader), Vec::from_iter((1..=3).filter(|number| *number != leader)));
    others.iter().for_each(|number| site.kill("master", *number));
    assert!(make(&store, "/unsure").unwrap_err().to_string().starts_with("no majority"));
    site.refuses("fs mkdir /refused", &["no majority", "2 of the 3 masters"]);
    assert_eq!(store.tables(), Err(Error::NoMajority { masters: 3 }));

    site.restart("master", others[0]);
    site.leader();
    assert_eq!(site.sql("SELECT count(*) FROM t"), "3");
    assert_eq!(store.status(&"/refused".parse().unwrap()), Ok(None));
}

#[test]
fn every_acknowledged_write_outlives_a_kill_of_every_process() {
    let (mut site, data) = loaded(3);
    let (store, is_over) = (connect(&site, 1), Arc::new(AtomicBool::new(false)));
    make(&store, "/many").unwrap();
    let (acknowledged, heard) = std::sync::mpsc::channel();

    for writer in 0..4 {
        let (store, acknowledged, is_over) = (store.clone(), acknowledged.clone(), is_over.clone());
        // Each is left waiting for a master when they are killed.
        std::thread::spawn(move || {
            let paths = (0..).map(|number| format!("/many/{writer}-{number}"));
            for path in paths.take_while(|path| !is_over.load(Ordering::Relaxed) && make(&store, path).is_ok()) {
                acknowledged.send(path).ok();
            }
        });
    }
    let mut paths: Vec<String> = heard.iter().take(200).collect();
    let pids = (1..=3).map(|number| site.pid("master", number)).chain((1..=2).map(|number| site.pid("worker", number)));
    pids.for_each(|pid| signal(pid, Signal::KILL));
    is_over.store(true, Ordering::Relaxed);
    site.daemons[0].0.kill().unwrap();
    site.daemons.clear();
    paths.extend(heard.try_iter());
    fs::remove_file(site.path("cluster/endpoint.json")).unwrap();

    site.start_cluster(2, 1);
    let listing = connect(&site, 3).list(&StorePath::root(), 2).unwrap();
    paths.retain(|path| listing.iter().all(|status| status.path.as_str() != path));
    assert_eq!(paths, [""; 0]);
    assert!(site.cat("/a") == data);
}

#[test]
fn one_master_grows_to_three_and_a_dead_one_is_replaced() {
    let (mut site, data) = loaded(1);
    let config = fs::read_to_string(site.path("cluster/master-1.toml")).unwrap();
    let first = site.master_urls()[0].to_owned();
    for number in [2, 3] {
        let config =
            config.replace("master-1", &format!("master-{number}")).replace(&first["grpc://".len()..], "127.0.0.1:0");
        site.write(
            &format!("cluster/master-{number}.toml"),
            config.replace("join = []", &format!("join = ['{first}']")),
        );
        site.endpoint["masters"].as_array_mut().unwrap().push(serde_json::json!({"url": first}));
        site.restart("master", number);
    }
    wait_until("all have a vote", || states(&site) == "follower follower leader");

    // Its workers were told only of this one. It loses its disk.
    let old_ids = site.column("cluster masters", 3).split_off(1);
    site.kill("master", 1);
    fs::remove_dir_all(site.path("cluster/master-1")).unwrap();
    assert!(site.cat("/a") == data);
    let (second, third) = (site.master_urls()[1].to_owned(), site.master_urls()[2].to_owned());
    site.refuses(&format!("cluster remove-master {third}"), &["no majority"]);
    site.write("cluster/master-1.toml", config.replace("join = []", &format!("join = ['{second}']")));
    site.restart("master", 1);
    wait_until("it is replaced", || states(&site) == "follower follower leader");
    assert_eq!(site.column("cluster masters", 3).iter().filter(|id| old_ids.contains(id)).count(), 2);

    site.run(&format!("cluster remove-master {third}"));
    site.run(&format!("cluster add-master {third}"));
    for (number, url) in [(2, second), (3, third)] {
        wait_until("the leader has heard from all", || !states(&site).contains("down"));
        site.run(&format!("cluster remove-master {url}"));
        site.kill("master", number);
    }
    assert_eq!(site.leader(), 1);
    assert!(site.cat("/a") == data);
}

#[test]
fn a_master_that_is_further_behind_than_the_log_is_sent_the_names() {
    let mut site = Site::with_masters(3, 1, &format!("{BRISK}log_entries = 10"));
    let leader = site.leader();
    let (store, behind, other) = (connect(&site, leader), leader % 3 + 1, (leader + 1) % 3 + 1);
    site.kill("master", behind);
    (0..50).for_each(|number| make(&store, &format!("/many/{number}")).unwrap());
    site.restart("master", behind);
    wait_until("it is back", || states(&site) == "follower follower leader");
    [other, leader].into_iter().for_each(|number| store.remove_master(site.master_urls()[number - 1]).unwrap());
    site.kill("master", leader);
    assert_eq!((site.leader(), count(&store, "/many")), (behind, 50));
}

#[test]
fn a_restore_destroys_nothing_until_it_is_accepted() {
    let (mut site, data) = loaded(1);
    site.sql("CREATE TABLE t AS SELECT 7 AS n");
    site.refuses("cluster backup allowed", &["not a plain file"]);
    site.run("cluster backup names.backup");
    let before = site.block_files("cluster").len();
    site.run("fs put file /later --block-size 32KiB");
    let all = site.block_files("cluster").len();
    site.kill("master", 1);
    site.refuses("cluster restore names.backup --dir cluster/master-1", &["overwrites nothing"]);
    fs::remove_dir_all(site.path("cluster/master-1")).unwrap();

    let whole = fs::read(site.path("names.backup")).unwrap();
    site.write("short.backup", &whole[..whole.len() - 8]);
    site.write("flipped.backup", &whole);
    crate::cluster::flip_a_byte(&site.path("flipped.backup"));
    for (file, reason) in
        [("short.backup", "cut short"), ("flipped.backup", "checksum"), ("file", "not a mapfold backup")]
    {
        site.refuses(&format!("cluster restore {file} --dir cluster/master-1"), &[file, reason]);
    }
    site.run("cluster restore names.backup --dir cluster/master-1");
    site.restart("master", 1);
    assert!(site.cat("/a") == data && !site.succeeds("fs ls /later"));
    assert_eq!(site.sql("SELECT n FROM t"), "7");

    // The deletion of a spare replica shows that the leader has got as far as deleting.
    site.run("fs setrep 1 /a");
    wait_until("the spare replicas are gone", || site.block_files("cluster").len() == all - 4);
    assert!(site.run("cluster health").contains("4 blocks that no file lists are kept"));
    site.run("cluster accept-restore");
    wait_until("the later blocks are gone", || site.block_files("cluster").len() == before - 4);
}

#[test]
fn an_old_copy_of_a_masters_directory_destroys_nothing_either() {
    let (mut site, data) = loaded(1);
    let copy = |site: &Site, from, to| {
        succeeded(std::process::Command::new("cp").args(["-r", from, to]).current_dir(&site.dir))
    };
    site.kill("master", 1);
    copy(&site, "cluster/master-1", "copy");
    site.restart("master", 1);
    site.run("fs put file /later --block-size 32KiB");
    assert!(site.daemons[0].stop());
    site.daemons.clear();
    let all = site.block_files("cluster").len();
    fs::remove_dir_all(site.path("cluster/master-1")).unwrap();
    copy(&site, "copy", "cluster/master-1");

    site.start_cluster(2, 1);
    site.run("fs setrep 1 /a");
    wait_until("the spare replicas are gone", || site.block_files("cluster").len() <= all - 4);
    assert!(site.run("cluster health").contains("4 blocks that no file lists are kept") && site.cat("/a") == data);
}
