//! The counters that users' programs keep.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Every task reports them all, so they are for totals and not for data.
const MAX_COUNTERS: usize = 1000;

/// Totals by group and name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tallies(BTreeMap<(String, String), i64>);

impl Tallies {
    /// It holds one counter more than the limit, for [`Self::add`] to refuse.
    pub fn count(&mut self, group: &str, name: &str, amount: i64) {
        let key = (group.into(), name.into());
        if self.0.len() <= MAX_COUNTERS || self.0.contains_key(&key) {
            let total = self.0.entry(key).or_default();
            *total = total.saturating_add(amount);
        }
    }

    pub fn add(&mut self, other: &Self) -> Result<(), String> {
        other.0.iter().for_each(|((group, name), amount)| self.count(group, name, *amount));
        match self.0.len() > MAX_COUNTERS {
            true => Err(format!("a job's programs may keep at most {MAX_COUNTERS} different counters")),
            false => Ok(()),
        }
    }

    /// A line for each, if there are any.
    pub fn report(&self) -> Option<String> {
        let lines = self.0.iter().map(|((group, name), total)| format!("counter {group}, {name}: {total}"));
        (!self.0.is_empty()).then(|| lines.collect::<Vec<_>>().join("\n"))
    }
}
