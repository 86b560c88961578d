//! Stores written by each format version, which every later version must open whole.
//! Never make a fixture again: add one for the new version. fixtures/make.sh shows how.

use std::fs;
use std::process::Command;

use mapfold_storage::FORMAT_VERSION;

use crate::harness::{Site, failed, files_under, succeeded};

fn unpacked(version: u32) -> Site {
    let site = Site::embedded();
    let archive = format!("{}/../tests/store/fixtures/format-{version}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    succeeded(Command::new("tar").arg("-xzf").arg(archive).current_dir(&site.dir));
    site.write("cluster.toml", "");
    site
}

fn holds_its_files(site: &Site, replicas: usize) {
    let numbers: String = (1..=1000).map(|n| format!("{n}\n")).collect();
    assert_eq!(site.column("fs ls -R /raw", 0), ["/raw/empty", "/raw/numbers.txt"]);
    assert_eq!(site.run("fs cat /raw/numbers.txt"), numbers);
    assert_eq!(site.count("/raw"), format!("10 7 100000 {} 2 1 3893 /raw", 100_000 - 3893 * replicas));
    site.run("fs fsck /");
    site.run("fs put cluster.toml /raw/new");
}

#[test]
fn every_version_opens_whole() {
    for version in 1..=FORMAT_VERSION {
        let mut site = unpacked(version);
        holds_its_files(&site, 1);
        assert_eq!(site.sql("SHOW TABLES"), "numbers totals Trips");
        let rows = "1,Oslo,2024-05-01,1.50,\"[1, 2]\", 2,a/b,2024-05-02,,[], 3,,2024-05-02,3.25,,new";
        assert_eq!(site.sql("SELECT * FROM trips ORDER BY id"), rows);
        assert_eq!(site.sql("SELECT id FROM trips WHERE city = 'a/b'"), "2");
        assert_eq!(site.sql("SELECT fares, (SELECT sum(n) FROM numbers) FROM totals"), "4.75,500500");
        failed(&mut site.script("INSERT INTO trips (city) VALUES ('Lima')"), &["NOT NULL"]);
        assert_eq!(site.sql("DELETE FROM trips WHERE id = 1; SELECT count(*) FROM trips"), "2");

        if version >= 2 {
            site.start_cluster(2, 1);
            assert_eq!(site.column("cluster masters", 0).len(), 1 + 3);
            assert_eq!(site.column("user grants", 2), ["analyst"]);
            assert_eq!(
                succeeded(
                    site.command("fs cat /raw/numbers.txt")
                        .env("MAPFOLD_USER", "analyst")
                        .env("MAPFOLD_PASSWORD", "a fixture's password")
                )
                .len(),
                3893
            );
            site.run("cluster restore names.backup --dir restored");
        } else {
            site.start("--masters 2 --workers 2");
        }
        holds_its_files(&site, 3);
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let site = unpacked(FORMAT_VERSION);
    for file in files_under(site.dir.path()).iter().filter(|file| file.ends_with("FORMAT")) {
        let text = fs::read_to_string(file).unwrap();
        let (kind, version) = text.trim().rsplit_once(' ').unwrap();
        fs::write(file, format!("{kind} {}", version.parse::<u32>().unwrap() + 1)).unwrap();
    }
    let shared = "listen = '127.0.0.1:0'\ntoken = 'a-token-for-this-test'";
    site.write("master.toml", format!("dir = 'cluster/master-1'\nworker_token = 'a-token-for-its-workers'\n{shared}"));
    site.write("worker.toml", format!("dir = 'cluster/worker-1'\nmasters = ['grpc://127.0.0.1:0']\n{shared}"));
    let contents =
        || Vec::from_iter(files_under(site.dir.path()).into_iter().map(|file| (fs::read(&file).unwrap(), file)));
    let before = contents();
    let words = ["newer", "upgrade mapfold"];
    for command in ["fs ls", "fs put master.toml /a", "master --config master.toml", "worker --config worker.toml"] {
        site.refuses(command, &words);
    }
    failed(&mut site.script("SELECT * FROM trips"), &words);
    assert!(contents() == before);
}
