//! kill -9 at seeded moments of a write. Afterwards all that was acknowledged is there, the
//! interrupted write is whole or absent, and quota usage equals a recount.
//!
//! `MAPFOLD_TEST_ROUNDS` and `MAPFOLD_TEST_SEED` make a run longer or different.

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{BRISK, Site, noise, succeeded, wait_until};

const QUOTA: usize = 1 << 30;
const BLOCK: usize = 16 << 10;

struct Rounds {
    count: u64,
    random: StdRng,
    /// Of an undisturbed write.
    duration: Duration,
    /// How often each thing happened, to show that the kills land within the writes.
    tally: BTreeMap<String, u32>,
}

impl Rounds {
    fn timed(undisturbed: &mut Command) -> Rounds {
        let setting = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
        let started = Instant::now();
        succeeded(undisturbed);
        Rounds {
            count: setting("MAPFOLD_TEST_ROUNDS").unwrap_or(12),
            random: StdRng::seed_from_u64(setting("MAPFOLD_TEST_SEED").unwrap_or(1)),
            duration: started.elapsed(),
            tally: BTreeMap::new(),
        }
    }

    /// Starts a write and returns at a random moment of it, or just after.
    fn begin(&mut self, write: &mut Command) -> Child {
        let writer = write.stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(self.duration.mul_f64(self.random.random_range(0.1..1.3)));
        writer
    }

    /// The state that the store may be in, given the one that it is in.
    fn settle<T: PartialEq>(&mut self, victim: &str, acknowledged: bool, found: T, [old, new]: [T; 2]) -> T {
        let took_effect = found == new;
        assert!(took_effect || found == old, "killing the {victim} left neither the old state nor the new");
        assert!(took_effect || !acknowledged, "killing the {victim} lost an acknowledged write");
        *self.tally.entry(format!("{victim}: acknowledged {acknowledged}, took effect {took_effect}")).or_default() +=
            1;
        found
    }
}

fn put_under_fire(mut site: Site, victims: &[&str], replicas: usize) {
    site.run("fs mkdir /q");
    site.run(&format!("quota set /q --space {QUOTA}"));
    site.write("file", noise(0, 8 * BLOCK));
    let put = |site: &Site, path: &str| site.command(&format!("fs put --force file {path} --block-size {BLOCK}"));
    let mut rounds = Rounds::timed(&mut put(&site, "/q/0"));
    let mut files = BTreeMap::from([("/q/0".to_owned(), noise(0, 8 * BLOCK))]);
    for round in 0..rounds.count {
        let path = format!("/q/{}", rounds.random.random_range(0..6));
        let data = noise(rounds.random.random(), rounds.random.random_range(6 * BLOCK..9 * BLOCK));
        site.write("file", &data);
        let victim = victims[round as usize % victims.len()];
        let mut writer = rounds.begin(&mut put(&site, &path));
        if victim == "writer" {
            writer.kill().unwrap();
        } else {
            let number = if victim == "worker" { rounds.random.random_range(1..=4) } else { 1 };
            site.kill(victim, number);
            site.restart(victim, number);
        }
        let acknowledged = writer.wait().unwrap().success();

        // A command that a killed writer has sent may still be on its way; this one queues behind it.
        site.run("fs mkdir /q");
        let found = site.column("fs ls /q", 0).into_iter().map(|path| (path.clone(), site.cat(&path))).collect();
        let mut new = files.clone();
        new.insert(path, data);
        files = rounds.settle(victim, acknowledged, found, [files, new]);
        let bytes: usize = files.values().map(Vec::len).sum();
        assert_eq!(
            site.count("/q"),
            format!("none inf {QUOTA} {} 1 {} {bytes} /q", QUOTA - bytes * replicas, files.len())
        );
    }
    println!("{:#?}", rounds.tally);
    let blocks: usize = files.values().map(|data| data.len().div_ceil(BLOCK)).sum();
    wait_until("fsck is clean", || site.succeeds("fs fsck /"));
    wait_until("abandoned blocks are collected", || site.block_files("").len() == blocks * replicas);
}

#[test]
fn put_on_a_cluster() {
    put_under_fire(Site::cluster(4, 2, BRISK), &["master", "worker", "writer"], 3);
}

#[test]
fn put_embedded() {
    put_under_fire(Site::embedded(), &["writer"], 1);
}

/// Embedded, the one process is the writer, the name node and the data node.
#[test]
fn insert_embedded() {
    const ROWS: u64 = 3000;
    let site = Site::embedded();
    site.sql("CREATE TABLE t (round BIGINT, n BIGINT, part BIGINT) PARTITIONED BY (part)");
    site.run(&format!("quota set /tables --space {QUOTA}"));
    let insert =
        |verb, round| site.script(&format!("INSERT {verb} t SELECT {round}, range, range % 4 FROM range({ROWS})"));
    let whole = |round| format!("{round},{ROWS},{}", ROWS * (ROWS - 1) / 2);
    let mut rounds = Rounds::timed(&mut insert("INTO", 0));
    let mut rows = whole(0);
    for round in 1..=rounds.count {
        let (verb, new) = match rounds.random.random_ratio(1, 4) {
            true => ("OVERWRITE", whole(round)),
            false => ("INTO", format!("{rows} {}", whole(round))),
        };
        let mut writer = rounds.begin(&mut insert(verb, round));
        writer.kill().unwrap();
        let acknowledged = writer.wait().unwrap().success();
        let found = site.sql("SELECT round, count(*), sum(n) FROM t GROUP BY round ORDER BY round");
        rows = rounds.settle("writer", acknowledged, found, [rows, new]);

        let sizes: Vec<usize> =
            site.column("fs du /tables/t/*/*", 1).iter().map(|size| size.parse().unwrap()).collect();
        let (files, bytes) = (sizes.len(), sizes.iter().sum::<usize>());
        assert_eq!(site.count("/tables"), format!("none inf {QUOTA} {} 6 {files} {bytes} /tables", QUOTA - bytes));
        assert_eq!(site.block_files("").len(), files, "abandoned blocks are collected");
    }
    println!("{:#?}", rounds.tally);
    site.run("fs fsck /");
}
