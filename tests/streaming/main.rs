//! Dataflow jobs through the real binary, embedded and on a cluster.

mod cluster;
mod failures;
#[path = "../store/harness.rs"]
#[allow(dead_code, reason = "the store's tests use the rest")]
mod harness;
mod jobs;

use std::collections::BTreeMap;
use std::process::Command;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::Site;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/streaming");

impl Site {
    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        self.write("upload", content);
        self.run(&format!("fs put upload {path}"));
    }

    /// `programs` are the mapper, and then the reducer and the combiner if there are any.
    fn job(&self, arguments: &str, programs: &[&str]) -> Command {
        let mut command = self.command(&format!("job run {arguments}"));
        for (flag, program) in ["--mapper", "--reducer", "--combiner"].iter().zip(programs) {
            command.args([flag, program]);
        }
        std::fs::create_dir_all(self.path("tmp")).unwrap();
        command.env("TMPDIR", self.path("tmp"));
        command
    }

    /// The text of all the parts of an output.
    fn parts(&self, folder: &str) -> String {
        self.run(&format!("fs cat {folder}/*"))
    }

    fn sorted(&self, folder: &str) -> Vec<String> {
        let mut lines: Vec<String> = self.parts(folder).lines().map(Into::into).collect();
        lines.sort_unstable();
        lines
    }
}

/// What a job that succeeds says on standard error.
#[track_caller]
fn notices(job: &mut Command) -> String {
    let output = job.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && output.stdout.is_empty(), "{said}");
    said
}

fn shipping(names: &[&str]) -> String {
    names.iter().map(|name| format!(" --file {EXAMPLES}/{name}")).collect()
}

/// A text, and its word count.
fn book(lines: usize) -> (String, Vec<String>) {
    let (mut random, mut text, mut counts) = (StdRng::seed_from_u64(1), String::new(), BTreeMap::new());
    for _ in 0..lines {
        for _ in 0..random.random_range(0..12) {
            let word = format!("w{}", random.random_range(0..3000) * random.random_range(0..4));
            text += &format!("{word}, ");
            *counts.entry(word).or_insert(0) += 1;
        }
        text.push('\n');
    }
    let mut lines: Vec<_> = counts.iter().map(|(word, count)| format!("{word}\t{count}")).collect();
    lines.sort_unstable();
    (text, lines)
}

/// A log of clicks in no order, and its sessions.
fn clicks(count: usize) -> (String, Vec<String>) {
    let (mut random, mut log, mut times) = (StdRng::seed_from_u64(2), String::new(), BTreeMap::<_, Vec<_>>::new());
    for _ in 0..count {
        let (time, user) = (random.random_range(0..200_000), random.random_range(0..count / 100));
        log += &format!("{time} u{user} /page\n");
        times.entry(user).or_default().push(time);
    }
    let mut sessions = Vec::new();
    for (user, mut own) in times {
        own.sort_unstable();
        for session in own.chunk_by(|before, after| after - before <= 1800) {
            sessions.push(format!(
                "u{user}\t{}\t{}\t{}",
                session[0],
                session[session.len() - 1] - session[0],
                session.len()
            ));
        }
    }
    sessions.sort_unstable();
    (log, sessions)
}

/// The processes whose ids programs have added to this file.
fn noted(site: &Site, file: &str) -> Vec<u32> {
    let text = std::fs::read_to_string(site.path(file)).unwrap_or_default();
    text.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}
