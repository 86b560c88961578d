//! Changes the stages that wait for one that has just finished, now that its size is known. Every
//! change gives the same rows at any size, so it can stay for later rounds of a loop.

use mapfold_job::{Condition, Join, Pipeline, Shuffle, Side, Source, StageId, Step};

use super::{Schedule, State};

impl Schedule {
    pub(super) fn replan_readers(&mut self, finished: StageId) {
        for reader in (0..self.states.len()).map(StageId) {
            if matches!(self.states[reader.0], State::Waiting) && self.waits[reader.0].contains(&finished) {
                self.drop_useless_sieves(reader, finished);
                self.broadcast_if_small(reader, finished);
                self.skip_ranges_if_small(reader, finished);
                self.note_change(reader);
            }
        }
    }

    fn note_change(&mut self, stage: StageId) {
        self.waits[stage.0] = self.job.stages[stage.0].waits_for().collect();
    }

    /// Takes a stage's pipelines away, and with them its need to run.
    fn dissolve(&mut self, stage: StageId) -> Vec<Pipeline> {
        self.states[stage.0] = State::Spent;
        self.waits[stage.0].clear();
        self.loops.iter_mut().for_each(|(body, _)| body.retain(|other| *other != stage));
        std::mem::take(&mut self.job.stages[stage.0].pipelines)
    }

    fn rows(&self, stage: StageId) -> u64 {
        self.size(stage).map_or(0, |size| size.rows)
    }

    pub(super) fn table_bytes(&self, stage: StageId) -> u64 {
        self.size(stage).map_or(0, |size| Join::table_bytes(size.rows, size.bytes))
    }

    fn drop_useless_sieves(&mut self, reader: StageId, build: StageId) {
        let rows = self.rows(build);
        for step in self.job.stages[reader.0].pipelines.iter_mut().flat_map(|pipeline| &mut pipeline.steps) {
            if let Step::Filter(filter) = step {
                filter.conditions.retain(
                    |test| !matches!(test, Condition::Sieve(sieve) if sieve.stage == build && rows > sieve.max_rows),
                );
            }
        }
    }

    /// Moves a reduce-side join into the tasks that make its probe side, which saves their shuffle.
    fn broadcast_if_small(&mut self, reader: StageId, build: StageId) {
        let mut pipelines = self.job.stages[reader.0].pipelines.iter().enumerate();
        let Some((index, probe, join, steps)) = pipelines.find_map(|(index, pipeline)| match &pipeline.source {
            Source::Join { probe, join } if join.build == build => Some((index, *probe, join, &pipeline.steps)),
            _ => None,
        }) else {
            return;
        };
        let probing = &self.job.stages[probe.0];
        let tables =
            probing.pipelines.iter().flat_map(|pipeline| &pipeline.steps).chain(steps).map(|step| match step {
                Step::Join(other) => self.table_bytes(other.build),
                _ => 0,
            });
        let fits = tables.sum::<u64>() + self.table_bytes(build) <= self.sizing.task_bytes / 2;
        // Every task builds the table, where a shuffle would move each probe row once.
        let pays = self.rows(build)
            <= self.sizing.always_broadcast_rows.max(probing.estimated_rows / (2 * self.sizing.slots as u64));
        if !fits || !pays || join.kind.tracks(Side::Build) || !matches!(self.states[probe.0], State::Waiting) {
            return;
        }
        let tail: Vec<Step> = [Step::Join(join.clone())].into_iter().chain(steps.iter().cloned()).collect();
        let mut joined = self.dissolve(probe);
        joined.iter_mut().for_each(|pipeline| pipeline.steps.extend(tail.iter().cloned()));
        self.job.stages[reader.0].pipelines.splice(index..=index, joined);
    }

    /// Rows that one task would sort anyway need not be divided into ranges.
    fn skip_ranges_if_small(&mut self, ranges: StageId, sampled: StageId) {
        let is_small = self.size(sampled).is_some_and(|size| self.sizing.tasks(size.rows / 4, size.bytes / 4) == 1);
        if !is_small || !matches!(self.job.stages[ranges.0].shuffle, Shuffle::Range { .. }) {
            return;
        }
        self.dissolve(ranges);
        for reader in (0..self.states.len()).map(StageId) {
            if self.waits[reader.0].contains(&ranges) {
                for pipeline in &mut self.job.stages[reader.0].pipelines {
                    if let Source::Sort { stage, .. } = &mut pipeline.source
                        && *stage == ranges
                    {
                        *stage = sampled;
                    }
                }
                self.note_change(reader);
            }
        }
    }
}
