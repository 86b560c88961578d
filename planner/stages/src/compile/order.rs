//! ORDER BY and LIMIT.

use datafusion_expr::{self as logical, FetchType, SkipType};
use mapfold_job::{Shuffle, Sort, SortKey, Source, Step, Table};

use super::expr::Inputs;
use super::flow::{Extension, Flow};
use super::{Compiler, unsupported};
use crate::Result;

/// Up to this many rows from each task are sorted by one reducer.
const MAX_TOP_ROWS: u64 = 100_000;

impl Compiler<'_> {
    pub(super) fn order_by(&mut self, sort: &logical::Sort) -> Result<Flow> {
        let mut flow = self.flow(&sort.input)?;
        let all: Vec<usize> = (0..flow.columns.len()).collect();
        let mut inputs = Inputs {
            compiler: self,
            schema: sort.input.schema(),
            columns: &flow.columns,
            extension: Extension::of(&flow),
        };
        let keys = inputs.order(&sort.expr)?;
        inputs.extension.apply(&mut flow);
        let mut flow = self.sort(flow, keys, sort.fetch.map(|rows| rows as u64));
        flow.select(&all);
        Ok(flow)
    }

    /// The tasks' outputs, one after another, are in order.
    pub(super) fn sort(&mut self, mut flow: Flow, keys: Vec<SortKey>, limit: Option<u64>) -> Flow {
        let Some(first) = keys.first() else { return self.take(flow, 0, limit) };
        if let Some(rows) = limit {
            flow.push(Step::Best { groups: Vec::new(), by: first.clone(), rows });
        }
        let sort = Sort { keys: keys.clone(), limit };
        if flow.is_one_task() || limit.is_some_and(|rows| rows <= MAX_TOP_ROWS) {
            flow.set_rows(limit.map_or(flow.rows, |rows| flow.rows.min(rows as f64)));
            if !flow.is_one_task() {
                flow.push(Step::Sort(sort.clone()));
                flow = self.gather(flow);
            }
            flow.push(Step::Sort(sort));
            return flow;
        }
        let sampled = self.seal(flow, Shuffle::Sample(keys.clone())).read(Source::Spread);
        let ranges = self.seal(sampled, Shuffle::Range { keys, boundaries: Table { columns: Vec::new(), rows: 0 } });
        self.take(ranges.read(|stage| Source::Sort { stage, sort }), 0, limit)
    }

    pub(super) fn limit(&mut self, limit: &logical::Limit) -> Result<Flow> {
        let (SkipType::Literal(skip), FetchType::Literal(rows)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(unsupported("a LIMIT or OFFSET that is not a constant"));
        };
        let flow = self.flow(&limit.input)?;
        Ok(self.take(flow, skip as u64, rows.map(|rows| rows as u64)))
    }

    fn take(&mut self, mut flow: Flow, skip: u64, rows: Option<u64>) -> Flow {
        if skip == 0 && rows.is_none() {
            return flow;
        }
        if let Some(rows) = rows {
            flow.set_rows(flow.rows.min(rows as f64));
            if !flow.is_one_task() {
                flow.push(Step::Limit { skip: 0, rows: Some(rows.saturating_add(skip)) });
            }
        }
        let mut flow = self.gather(flow);
        flow.push(Step::Limit { skip, rows });
        flow
    }
}
