//! Hands records that cannot be parsed to whoever asked to skip them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::text::{LineCounter, Text};
use crate::Result;

/// Of a longer record, only the start is kept.
const MAX_KEPT_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadRecord {
    /// Its file and line.
    pub source: String,
    pub record: String,
    pub cause: String,
}

impl BadRecord {
    pub fn new(source: String, record: &[u8], cause: String) -> Self {
        let kept = String::from_utf8_lossy(&record[..record.len().min(MAX_KEPT_BYTES)]);
        Self { source, record: kept.trim_end_matches(['\n', '\r']).to_owned(), cause }
    }
}

/// Takes a record and says whether to go on without it. If not, it is an error as usual.
pub type BadRecords = Arc<dyn Fn(BadRecord) -> bool + Send + Sync>;

pub(super) struct Skipper {
    hook: BadRecords,
    lines: LineCounter,
}

impl Skipper {
    pub fn new(hook: Option<BadRecords>, text: &Text) -> Result<Option<Self>> {
        hook.map(|hook| Ok(Self { hook, lines: LineCounter::new(text)? })).transpose()
    }

    /// Offers the bytes `record` of a block that lies at `offset`. Blocks come in order.
    pub fn skips(&mut self, block: &[u8], offset: u64, record: std::ops::Range<usize>, cause: &str) -> Result<bool> {
        let line = self.lines.line_at(offset)? + LineCounter::breaks(0, &block[..record.start]);
        Ok((self.hook)(BadRecord::new(format!("{}, line {line}", self.lines.path()), &block[record], cause.to_owned())))
    }
}
