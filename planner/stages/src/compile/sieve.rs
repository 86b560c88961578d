//! Passes a join's build keys as far towards the scans of its probe side as their column goes
//! unchanged: through filters, other joins and their equal keys, and the keys of a GROUP BY.

use mapfold_job::{Column, Condition, Filter, Join, JoinKind, Pipeline, Presence, Side, Sieve, Source, StageId, Step};

use super::{Compiler, Sealed};

/// A sieve pays while it is expected to let at most this share of rows through.
const MAX_PASSING: f64 = 0.6;
/// One made of this few rows for each that it tests costs too little to trust an estimate about.
const CHEAP_SHARE: f64 = 1.0 / 64.0;

impl Compiler<'_> {
    pub(super) fn add_sieves(&mut self, join: &Join, probe: &Sealed, build: &Sealed) {
        if join.kind.keeps_unmatched(Side::Probe) {
            return;
        }
        for ((ours, theirs), _) in
            join.probe_keys.iter().zip(&join.build_keys).zip(&join.nulls_match).filter(|(_, nulls)| !**nulls)
        {
            let (probed, built) = (&probe.columns[ours.index], &build.columns[theirs.index]);
            // The build side may itself be sieved, which leaves fewer keys but as many rows for each.
            let max_rows = MAX_PASSING * probed.domain * build.rows / built.distinct;
            let sieve = Sieve {
                column: ours.clone(),
                stage: build.stage,
                keys: theirs.index,
                max_rows: max_rows.clamp(CHEAP_SHARE * probe.rows, probe.rows) as u64,
            };
            self.sieve_stage(probe.stage, ours.index, probe.columns.len(), &sieve);
        }
    }

    /// `column` is one of the `width` that the stage's pipelines end with.
    fn sieve_stage(&mut self, stage: StageId, column: usize, width: usize, sieve: &Sieve) {
        let mut pipelines = std::mem::take(&mut self.stages[stage.0].pipelines);
        pipelines.iter_mut().for_each(|pipeline| self.sieve_pipeline(pipeline, column, width, sieve));
        self.stages[stage.0].pipelines = pipelines;
    }

    fn sieve_pipeline(&mut self, pipeline: &mut Pipeline, mut column: usize, width: usize, sieve: &Sieve) {
        let mut at = pipeline.steps.len();
        while at > 0 {
            let before = match &pipeline.steps[at - 1] {
                Step::Filter(filter) => Some(filter.output[column]),
                Step::Project(exprs) => exprs[column].as_column(),
                Step::Join(join) => Some(join.output[column]).filter(|&index| index < join.probe_types.len()),
                _ => None,
            };
            let Some(before) = before else { break };
            (column, at) = (before, at - 1);
        }
        if at == 0 && self.sieve_source(&pipeline.source, column, sieve) {
            return;
        }
        let condition =
            Condition::Sieve(Sieve { column: Column { index: column, ..sieve.column.clone() }, ..sieve.clone() });
        if let Some(Step::Filter(filter)) = pipeline.steps.get_mut(at) {
            return filter.conditions.push(condition);
        }
        let width = match pipeline.steps.get(at) {
            None => width,
            Some(Step::Join(join)) => join.probe_types.len(),
            Some(Step::Project(exprs)) => {
                exprs.iter().flat_map(|expr| expr.columns()).map(|read| read.index + 1).max().unwrap_or(0)
            }
            Some(_) => unreachable!("a sieve passes no other step"),
        };
        pipeline.steps.insert(at, Step::Filter(Filter { conditions: vec![condition], output: (0..width).collect() }));
    }

    /// Returns whether an earlier stage took the sieve.
    fn sieve_source(&mut self, source: &Source, column: usize, sieve: &Sieve) -> bool {
        match source {
            Source::Reduce { stage, aggregation }
                if column < aggregation.keys.len() && aggregation.when_empty.is_empty() =>
            {
                self.sieve_stage(*stage, aggregation.keys[column].index, aggregation.input_width(), sieve);
            }
            Source::Join { probe, join } => {
                let (index, before) = (join.output[column], join.probe_types.len());
                let mut ends = match index.checked_sub(before) {
                    None => [Some(index), None],
                    Some(own) if own < join.build_types.len() => [None, Some(own)],
                    Some(_) => return false,
                };
                let only_matches = matches!(join.kind, JoinKind::Inner | JoinKind::Exists(_, Presence::KeepMatched));
                let mut keys =
                    join.probe_keys.iter().zip(&join.build_keys).map(|(a, b)| [Some(a.index), Some(b.index)]);
                if let Some(both) = keys.find(|key| only_matches && (key[0] == ends[0] || key[1] == ends[1])) {
                    ends = both;
                }
                for ((stage, width), end) in
                    [(*probe, before), (join.build, join.build_types.len())].into_iter().zip(ends)
                {
                    end.inspect(|&index| self.sieve_stage(stage, index, width, sieve));
                }
            }
            _ => return false,
        }
        true
    }
}
