//! What a program says on its standard error: Hadoop Streaming's `reporter:` lines, and other words
//! of which the last are kept.

use mapfold_job::Tallies;

/// The end of a long traceback.
const KEPT_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Stderr {
    /// The line that has not ended yet.
    open: Vec<u8>,
    last_words: Vec<u8>,
    counters: Tallies,
}

fn keep_end(bytes: &mut Vec<u8>) {
    bytes.drain(..bytes.len().saturating_sub(KEPT_BYTES));
}

impl Stderr {
    pub fn hear(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.open.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        keep_end(&mut self.open);
        keep_end(&mut self.last_words);
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&self.open);
        let counter = line.strip_prefix("reporter:counter:").and_then(|rest| {
            let (names, amount) = rest.rsplit_once(',')?;
            Some((names.split_once(',')?, amount.trim().parse().ok()?))
        });
        match counter {
            Some(((group, name), amount)) => self.counters.count(group, name, amount),
            None if line.starts_with("reporter:status:") => {}
            None => self.last_words.extend_from_slice(&self.open),
        }
        self.open.clear();
    }

    pub fn finish(mut self) -> (Tallies, String) {
        self.end_line();
        keep_end(&mut self.last_words);
        (self.counters, String::from_utf8_lossy(&self.last_words).trim_end().into())
    }
}
