//! `fs` and `quota`, which must behave the same embedded and on a cluster.

use std::fs;
use std::process::Stdio;

use crate::harness::{BRISK, Site, files_under, noise, succeeded, wait_until};

fn both() -> [Site; 2] {
    [Site::embedded(), Site::cluster(2, 1, BRISK)]
}

#[test]
fn folders_and_globs_go_in_and_come_out() {
    for site in both() {
        let big = noise(1, 2_500_000);
        site.write("in/big.bin", &big);
        site.write("in/deep/a.txt", "a");
        site.write("in/deep/b[1].txt", "b");
        site.write("in/empty", "");
        fs::create_dir(site.path("in/hollow")).unwrap();
        site.run("fs put in /raw --block-size 600KB");
        let all = ["/raw/big.bin", "/raw/deep", "/raw/deep/a.txt", "/raw/deep/b[1].txt", "/raw/empty", "/raw/hollow"];
        assert_eq!(site.column("fs ls -R /raw", 0), all);
        assert_eq!(site.run("fs cat mfs:///raw/**/*.txt /raw/deep/b[1].txt"), "abb");
        assert_eq!(site.column("fs du /raw", 2), ["2500000", "2", "0", "0"]);
        assert!(site.run("fs fsck /").contains("files: 4, blocks: 7"));

        site.run("fs get /raw out");
        let contents =
            |dir| files_under(&site.path(dir)).iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>();
        assert!(contents("in") == contents("out") && site.path("out/hollow").is_dir());

        site.run("fs put in/deep/*.txt /texts");
        site.run("fs mkdir /moved/here");
        site.run("fs mv /texts/* /moved/here");
        site.run("fs mv /moved/here /there");
        assert_eq!(site.column("fs ls /there", 0), ["/there/a.txt", "/there/b[1].txt"]);
        succeeded(site.command("fs put - /piped").stdin(fs::File::open(site.path("in/big.bin")).unwrap()));
        assert!(site.cat("/piped") == big);

        site.run("fs rm -r /*");
        assert_eq!(site.count("/"), "none inf none inf 1 0 0 /");
        wait_until("the blocks are deleted", || site.block_files("").is_empty());
    }
}

#[test]
fn nothing_is_replaced_or_removed_unasked() {
    let site = Site::embedded();
    site.write("old", "old");
    site.write("new", "new");
    site.run("fs put old /dir/a");
    site.run("fs put new /dir/b");
    site.refuses("fs put new /dir/a", &["/dir/a already exists", "--force"]);
    site.refuses("fs get /dir/b old", &["old already exists", "--force"]);
    site.refuses("fs mv /dir/b /dir/a", &["/dir/a already exists"]);
    site.refuses("fs mv /dir /dir/inner", &["into itself"]);
    site.refuses("fs rm /dir", &["/dir", "-r"]);
    site.refuses("fs rm /dir/a /dir/missing", &["/dir/missing does not exist"]);
    site.refuses("fs rm -r /", &["root"]);
    site.refuses("fs put old /dir/a/b", &["/dir/a is a file"]);
    site.refuses("fs put old missing /more", &["missing"]);
    site.refuses("fs put old /c --block-size 1", &["block size"]);
    site.refuses("fs put old /c --replication 0", &["replication"]);
    assert_eq!(site.run("fs cat /dir/*"), "oldnew");
    assert_eq!(site.column("fs ls", 0), ["/dir"]);
    site.run("fs put --force new /dir/a");
    site.run("fs get --force /dir/a old");
    assert_eq!(fs::read(site.path("old")).unwrap(), b"new");
}

#[test]
fn dots_cannot_leave_the_store() {
    let site = Site::embedded();
    site.write("secret", "text");
    for command in
        ["put secret /../../out", "cat ../../secret", "mkdir /a/../../b", "rm -r mfs:///..", "get /../.. out"]
    {
        site.refuses(&format!("fs {command}"), &["`..` would leave /"]);
    }
    assert_eq!(site.run("fs ls"), "");
}

#[test]
fn a_write_over_quota_names_the_numbers_and_leaves_nothing() {
    for site in both() {
        site.write("small", noise(1, 1024));
        site.write("large", noise(2, 100 << 10));
        site.run("fs mkdir /q");
        site.run("quota set /q --space 64KiB --names 3");
        site.run("fs put small /q/a --replication 2");
        let before = "3 1 65536 63488 1 1 1024 /q";
        assert_eq!(site.count("/q"), before);
        let words = ["/q/b is over its space quota", "needs 64.0 KiB with 2 replicas", "62.0 KiB left"];
        site.refuses("fs put large /q/b --block-size 8KiB --replication 2", &words);
        site.refuses("fs put small /q/dir/b", &["/q/dir/b is over its name quota", "needs 2 more, 1 left of 3"]);
        assert_eq!(site.count("/q"), before);
        let replicas = if site.endpoint.is_null() { 1 } else { 2 };
        wait_until("only the small file's blocks are left", || site.block_files("").len() == replicas);
        site.run("fs setrep 1 /q");
        wait_until("one replica is left", || site.block_files("").len() == 1);
        site.run("quota clear /q");
        site.run("fs put large /q/b");
        assert_eq!(site.count("/q"), "none inf none inf 1 2 103424 /q");
    }
}

#[test]
fn a_write_onto_full_disks_names_the_numbers_and_leaves_nothing() {
    let site = Site::cluster(1, 1, "keep_free = \"1000 PB\"");
    site.write("file", noise(1, 2048));
    site.refuses("fs put file /a", &["no disk space for /a", "needs 2.0 KiB", "0 B free"]);
    assert_eq!((site.run("fs ls"), site.block_files("")), (String::new(), Vec::new()));
}

#[test]
fn damage_to_the_only_replica_is_an_error_and_never_data() {
    let site = Site::embedded();
    site.write("file", noise(1, 5000));
    site.run("fs put file /a");
    crate::cluster::flip_a_byte(&site.block_files("")[0]);
    site.refuses("fs get /a out", &["cannot read /a", "checksum"]);
    site.refuses("fs fsck /", &["not healthy"]);
    assert!(!site.path("out").exists());
}

#[test]
fn a_closed_pipe_ends_cat_quietly() {
    let site = Site::embedded();
    site.write("file", noise(1, 1 << 20));
    site.run("fs put file /a");
    let mut cat = site.command("fs cat /a").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(cat.stdout.take());
    assert_eq!(cat.wait_with_output().unwrap().stderr, b"");
}
