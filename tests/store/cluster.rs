//! A cluster's life: start, faults, repair, changes of membership, stop.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::Signal;

use crate::harness::{BRISK, Site, is_running, noise, signal, wait_until};

const BLOCKS: usize = 24;

fn loaded(workers: usize, racks: usize) -> (Site, Vec<u8>) {
    let (site, data) = (Site::cluster(workers, racks, BRISK), noise(7, BLOCKS << 15));
    site.write("file", &data);
    site.run("fs put file /a --block-size 32KiB");
    (site, data)
}

pub fn flip_a_byte(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();
}

fn blocks_on(site: &Site, workers: &[usize]) -> usize {
    workers.iter().map(|number| site.block_files(&format!("cluster/worker-{number}")).len()).sum()
}

#[track_caller]
fn heals(site: &Site, data: &[u8], live: &[usize], replicas: usize) {
    assert!(site.cat("/a") == data, "the file changed before repair");
    wait_until("fsck is clean", || site.succeeds("fs fsck /"));
    wait_until("the live disks hold each replica", || blocks_on(site, live) == BLOCKS * replicas);
    assert!(site.cat("/a") == data, "the file changed in repair");
}

#[test]
fn five_nodes_outlive_a_kill_and_corruption_at_once() {
    let (mut site, data) = loaded(5, 2);
    assert_eq!(blocks_on(&site, &[1, 2, 3, 4, 5]), BLOCKS * 3, "acknowledged means stored");
    site.kill("worker", 1);
    site.block_files("cluster/worker-2").iter().for_each(|file| flip_a_byte(file));
    site.refuses("fs fsck /", &["not healthy"]);
    heals(&site, &data, &[2, 3, 4, 5], 3);
}

#[test]
fn five_nodes_outlive_either_rack() {
    let (mut site, data) = loaded(5, 2);
    assert_eq!(site.endpoint["workers"][3]["rack"], "r2");
    [2, 4].into_iter().for_each(|number| site.kill("worker", number));
    heals(&site, &data, &[1, 3, 5], 3);

    [2, 4].into_iter().for_each(|number| site.restart("worker", number));
    wait_until("the extra replicas are deleted", || blocks_on(&site, &[1, 2, 3, 4, 5]) == BLOCKS * 3);
    [1, 3, 5].into_iter().for_each(|number| site.kill("worker", number));
    site.run("fs put file /b");
    site.run("fs rm /b");
    heals(&site, &data, &[2, 4], 2);
}

#[test]
fn the_background_scan_finds_what_no_reader_met() {
    let site = Site::cluster(2, 1, &format!("{BRISK}scan_pause_seconds = 0.2"));
    site.write("file", noise(1, 2048));
    site.run("fs put file /a --block-size 1KiB");
    let files = site.block_files("cluster/worker-1");
    let contents = || files.iter().map(|file| fs::read(file).ok()).collect::<Vec<_>>();
    let sound = contents();
    flip_a_byte(&files[0]);
    fs::remove_file(&files[1]).unwrap();
    wait_until("both replicas are back", || contents() == sound);
}

#[test]
fn a_frozen_node_is_written_around() {
    let (site, data) = loaded(4, 1);
    signal(site.pid("worker", 1), Signal::STOP);
    let wrote = site.succeeds("fs put file /b --block-size 32KiB");
    let stored = blocks_on(&site, &[2, 3, 4]);
    signal(site.pid("worker", 1), Signal::CONT);
    assert!(wrote && stored >= BLOCKS * 5 && site.cat("/b") == data);
}

#[test]
fn a_drained_node_can_go_and_a_new_one_fills() {
    let (mut site, data) = loaded(4, 1);
    let id = fs::read_to_string(site.path("cluster/worker-1/data/NODE")).unwrap();
    site.run(&format!("cluster drain {id}"));
    assert_eq!(blocks_on(&site, &[1]), 0);
    assert!(site.run("cluster nodes").contains("drained"));
    site.kill("worker", 1);
    site.run("fs fsck /");

    let config = fs::read_to_string(site.path("cluster/worker-1.toml")).unwrap();
    site.write("cluster/worker-1.toml", config.replace("worker-1", "worker-5"));
    site.restart("worker", 1);
    wait_until("the new node has its share", || blocks_on(&site, &[5]) >= BLOCKS * 3 / 4 - 2);
    heals(&site, &data, &[2, 3, 4, 5], 3);
}

#[test]
fn a_cluster_stops_its_children_and_comes_back_with_its_data() {
    let (mut site, data) = loaded(2, 1);
    assert_eq!(fs::metadata(site.path("cluster/endpoint.json")).unwrap().permissions().mode() & 0o777, 0o600);
    site.refuses("cluster up --dir cluster", &["already running"]);
    site.refuses("worker --config cluster/worker-1.toml", &["in use"]);
    let pids = [site.pid("master", 1), site.pid("worker", 1), site.pid("worker", 2)];
    assert!(site.daemons[0].stop());
    assert!(!pids.into_iter().any(is_running));
    site.refuses("fs ls", &["cannot reach grpc://127.0.0.1"]);
    site.start_cluster(2, 1);
    assert!(site.cat("/a") == data);
}

#[test]
fn a_wrong_configuration_is_refused_with_its_place() {
    let site = Site::embedded();
    site.write("typo.toml", "[store]\nreplicas = 2");
    site.refuses("cluster up --dir cluster --config typo.toml", &["typo.toml, line 2", "replicas"]);
    site.write("master.toml", "dir = 'm'\nlisten = '127.0.0.1:0'\ntoken = 'short'\nworker_token = 'short'");
    site.refuses("master --config master.toml", &["master.toml", "at least 16"]);
    assert!(!site.path("cluster").exists() && !site.path("m").exists());
}
