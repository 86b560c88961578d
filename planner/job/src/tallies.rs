//! The counters that users' programs keep, and what one that succeeded had to say.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Every task reports them all, so they are for totals and not for data.
const MAX_COUNTERS: usize = 1000;

const QUOTED_BYTES: usize = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tallies {
    /// By group and name.
    totals: BTreeMap<(String, String), i64>,
    words: Option<String>,
}

impl Tallies {
    /// It holds one counter more than the limit, for [`Self::add`] to refuse.
    pub fn count(&mut self, group: &str, name: &str, amount: i64) {
        let key = (group.into(), name.into());
        if self.totals.len() <= MAX_COUNTERS || self.totals.contains_key(&key) {
            let total = self.totals.entry(key).or_default();
            *total = total.saturating_add(amount);
        }
    }

    /// A pipeline succeeds if its last command does, so only its standard error may show that another failed.
    pub fn quote(&mut self, stderr: &str) {
        let end = &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(QUOTED_BYTES))..];
        self.words = Some(end.into()).filter(|_| !end.is_empty());
    }

    pub fn add(&mut self, other: &Self) -> Result<(), String> {
        self.words = self.words.take().or_else(|| other.words.clone());
        other.totals.iter().for_each(|((group, name), amount)| self.count(group, name, *amount));
        match self.totals.len() > MAX_COUNTERS {
            true => Err(format!("a job's programs may keep at most {MAX_COUNTERS} different counters")),
            false => Ok(()),
        }
    }

    /// A line for each counter, and then the words, if there is any of either.
    pub fn report(&self) -> Option<String> {
        let lines = self.totals.iter().map(|((group, name), total)| format!("counter {group}, {name}: {total}"));
        let words = self.words.iter().map(|words| format!("a program that succeeded said:\n{words}"));
        Some(lines.chain(words).collect::<Vec<_>>().join("\n")).filter(|report| !report.is_empty())
    }
}
