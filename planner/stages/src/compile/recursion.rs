//! A recursive CTE as a loop of stages.

use datafusion_expr::RecursiveQuery;
use mapfold_job::{Column, Comparison, Expr, JoinKind, Loop, Presence, Shuffle, Side, Source};

use super::flow::Flow;
use super::join::Test;
use super::{Compiler, Sealed};
use crate::Result;

/// A guess at how many rounds there will be.
const ROUNDS: f64 = 10.0;

impl Compiler<'_> {
    pub(super) fn recursion(&mut self, query: &RecursiveQuery) -> Result<Flow> {
        let mut seed = self.flow(&query.static_term)?;
        if query.is_distinct {
            seed = self.distinct(seed);
        }
        let seed = self.seal(seed, Shuffle::Whole);
        let named = |compiler: &mut Self, rows| Sealed {
            stage: compiler.add_stage(Vec::new(), Shuffle::Whole, rows),
            rows,
            ..seed.clone()
        };
        let (latest, seen) = (named(self, seed.rows), named(self, seed.rows * ROUNDS));

        self.work_tables.push((query.name.clone(), latest.clone()));
        let step = self.flow(&query.recursive_term);
        self.work_tables.pop();
        let mut step = step?;
        if query.is_distinct {
            let width = step.columns.len();
            let same = |index| {
                let old = Expr::Column(Column { index: width + index, ..step.column(index) });
                Test {
                    expr: step.expr(index).compare(Comparison::NotDistinct, old),
                    key_type: Some(step.column(index).data_type),
                }
            };
            let (tests, fresh) = ((0..width).map(same).collect(), self.distinct(step));
            let only_new = JoinKind::Exists(Side::Probe, Presence::KeepUnmatched);
            step = self.join(only_new, fresh, seen.clone().read(Source::Spread), tests, None);
        }
        let step = self.seal(step, Shuffle::Whole).stage;
        let result = named(self, seen.rows);
        self.loops.push(Loop {
            name: query.name.clone(),
            seed: seed.stage,
            latest: latest.stage,
            seen: seen.stage,
            step,
            result: result.stage,
        });
        Ok(result.read(Source::Spread))
    }
}
