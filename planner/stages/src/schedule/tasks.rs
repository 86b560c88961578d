//! Divides a stage that is ready into tasks.

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::UInt32Array;
use arrow::compute::{SortColumn, concat, lexsort_to_indices, take};
use arrow::error::ArrowError;
use mapfold_files::Split;
use mapfold_job::{
    Extent, Pipeline, Portion, Scan, Shuffle, Side, SortKey, Source, Stage, StageId, Step, Table, Task, Work,
};

use super::{Schedule, Size};
use crate::{Result, Sizing};

impl Schedule {
    pub(super) fn tasks(&mut self, id: StageId) -> Result<Vec<Task>> {
        let mut stage = self.job.stages[id.0].clone();
        for pipeline in &mut stage.pipelines {
            // Estimates chose the sides, and both have now been measured.
            if let Source::Join { probe, join } = &mut pipeline.source
                && self.table_bytes(join.build) > 2 * self.table_bytes(*probe)
            {
                join.mirror(probe);
            }
        }
        if id == self.job.result {
            self.shorten_tasks(&stage);
        }
        if let Shuffle::Range { keys, boundaries } = &mut stage.shuffle
            && let Some(sampled) = stage.pipelines[0].source.stage()
        {
            let sampled = self.input(sampled);
            let count = (Sizing::weight(sampled.rows, sampled.bytes) / self.unit_rows(sampled))
                .min(self.sizing.hash_partitions as u64);
            *boundaries = draw_boundaries(keys, sampled, count.max(2 * self.sizing.slots as u64))
                .map_err(datafusion_common::DataFusionError::from)?;
        }
        let task = |(pipeline, work, input)| Task {
            pipeline,
            work,
            shuffle: stage.shuffle.clone(),
            hash_partitions: self.sizing.hash_partitions,
            settings: self.settings.clone(),
            input,
        };
        Ok(stage.pipelines.iter().flat_map(|pipeline| self.divide(pipeline)).map(task).collect())
    }

    /// A result comes in short tasks, so that its first rows come soon and few wait for the client.
    /// Each builds the broadcast tables again, though, and each that writes a table makes a file.
    fn shorten_tasks(&mut self, result: &Stage) {
        const SHORT_BYTES: u64 = 16 << 20;
        let needs = result.pipelines.iter().flat_map(|pipeline| &pipeline.steps).map(|step| match step {
            Step::Join(join) => self.table_bytes(join.build),
            Step::Write { .. } | Step::WritePart { .. } => u64::MAX,
            _ => 0,
        });
        let bytes = needs.fold(SHORT_BYTES, u64::saturating_add);
        self.sizing.max_task_input_bytes = self.sizing.max_task_input_bytes.min(bytes);
    }

    fn input(&self, stage: StageId) -> &Size {
        self.size(stage).expect("a stage starts after its inputs, which are kept until it ends")
    }

    /// At least one task, since even no rows can make a result.
    fn divide(&self, pipeline: &Pipeline) -> Vec<(Pipeline, Work, Extent)> {
        let everything = |portion| Work { units: Vec::new(), portion };
        let portions = |rows: u64, bytes| {
            let pairs = pipeline.steps.iter().fold(rows, |pairs, step| match step {
                Step::Join(join) if join.probe_keys.is_empty() => pairs.saturating_mul(self.input(join.build).rows),
                _ => pairs,
            });
            let of = self.sizing.tasks(pairs, bytes);
            (0..of).map(|index| everything(Portion { index, of })).collect()
        };
        let works = match &pipeline.source {
            Source::Scan(scan) => {
                let scan = &self.evened(scan);
                let task = |(run, near): (Range<usize>, Vec<u32>)| {
                    let own = Pipeline {
                        source: Source::Scan(scan.of(&scan.splits[run.clone()])),
                        steps: pipeline.steps.clone(),
                    };
                    (own, everything(Portion::ALL), Extent { near, ..extent(&scan.splits[run]) })
                };
                return self.runs_of_splits(scan).into_iter().map(task).collect();
            }
            Source::Values(_) | Source::Gather(_) => vec![everything(Portion::ALL)],
            Source::Series { count, .. } => portions(*count, count.saturating_mul(8).min(1 << 40)),
            Source::Spread(stage) => portions(self.input(*stage).rows, self.input(*stage).bytes),
            Source::Reduce { stage, .. } | Source::Sort { stage, .. } => self.reducers(self.input(*stage), None),
            Source::Deal { stage, tasks, .. } => {
                let (size, partitions) = (self.input(*stage), self.sizing.hash_partitions);
                let of = tasks.unwrap_or_else(|| self.sizing.tasks(size.rows, size.bytes).min(partitions));
                let own = |index| index * partitions / of..(index + 1) * partitions / of;
                (0..of).map(|index| Work { units: vec![own(index)], portion: Portion::ALL }).collect()
            }
            Source::Join { probe, join } => {
                let (mut both, probe) = (self.input(join.build).clone(), self.input(*probe));
                both.add(&probe.partition_rows, probe.bytes);
                self.reducers(&both, (!join.kind.tracks(Side::Build)).then_some(probe))
            }
        };
        works
            .into_iter()
            .map(|work| (self.extent(&pipeline.source, &work), work))
            .map(|(input, work)| (pipeline.clone(), work, input))
            .collect()
    }

    fn extent(&self, source: &Source, work: &Work) -> Extent {
        let (rows, row_bytes) = match (source, source.stage().map(|stage| self.input(stage))) {
            (Source::Series { count, .. }, _) => (*count, 8),
            (_, None) => (0, 0),
            (Source::Spread(_) | Source::Gather(_), Some(size)) => (size.rows, size.bytes / size.rows.max(1)),
            (_, Some(size)) => {
                let partitions = work.units.iter().flat_map(|unit| size.partition_rows.get(unit.clone())).flatten();
                (partitions.sum(), size.bytes / size.rows.max(1))
            }
        };
        let rows = rows / work.portion.of as u64;
        Extent { rows, bytes: rows.saturating_mul(row_bytes), near: Vec::new() }
    }

    /// A stage of one wave lasts as long as its largest task, so a row group is cut where a task should end.
    fn evened<'a>(&self, scan: &'a Scan) -> Cow<'a, Scan> {
        /// Each piece decodes the dictionaries again, which fewer rows would not repay.
        const MIN_ROWS: u64 = 100_000;
        let (all, mut scan) = (extent(&scan.splits), Cow::Borrowed(scan));
        let tasks = self.sizing.tasks(all.rows, all.bytes);
        let (mut index, mut before) = (0, 0);
        for task in (1..tasks).filter(|_| tasks <= self.sizing.slots) {
            let end = ((all.bytes + all.rows) as f64 * task as f64 / tasks as f64) as u64;
            while let Some(whole) = scan.splits.get(index).map(weight).filter(|whole| before + whole <= end) {
                (index, before) = (index + 1, before + whole);
            }
            let Some(split) = scan.splits.get(index) else { break };
            let rows = (split.rows() as f64 * (end - before) as f64 / weight(split) as f64) as u64;
            if rows.min(split.rows().saturating_sub(rows)) >= MIN_ROWS.max(all.rows / tasks as u64 / 100) {
                let Scan { splits, near, .. } = scan.to_mut();
                let Some(rest) = splits[index].split_off(rows) else { continue };
                splits.insert(index + 1, rest);
                near.get(index).cloned().into_iter().for_each(|same| near.insert(index, same));
            }
        }
        scan
    }

    /// Each task's splits, which follow one another, and the workers that have them all.
    fn runs_of_splits(&self, scan: &Scan) -> Vec<(Range<usize>, Vec<u32>)> {
        let weights: Vec<u64> = scan.splits.iter().map(weight).collect();
        let all = extent(&scan.splits);
        let mut runs = Vec::new();
        for even in even_runs(&weights, self.sizing.tasks(all.rows, all.bytes)) {
            let (mut start, mut near) = (even.start, scan.near.get(even.start).cloned().unwrap_or_default());
            for (index, own) in scan.near.iter().enumerate().take(even.end).skip(even.start) {
                let common: Vec<u32> = near.iter().copied().filter(|worker| own.contains(worker)).collect();
                // With fewer than two workers to choose from, a task too often waits or runs elsewhere.
                if common.len() >= own.len().min(2) && own.is_empty() == near.is_empty() {
                    near = common;
                } else {
                    runs.push((start..index, std::mem::replace(&mut near, own.clone())));
                    start = index;
                }
            }
            runs.push((start..even.end, near));
        }
        runs
    }

    /// How many rows like these are worked on at once.
    fn unit_rows(&self, size: &Size) -> u64 {
        /// A row in a table or a sort takes this much beside its own bytes, which are copied too.
        const OVERHEAD_BYTES: u64 = 64;
        let row_bytes = 2 * size.bytes / size.rows.max(1) + OVERHEAD_BYTES;
        (self.sizing.task_bytes / 8 / row_bytes).min(self.sizing.unit_rows * 2 * OVERHEAD_BYTES / row_bytes).max(1)
    }

    /// Joins small partitions into units, and units into tasks. A partition with far more than its
    /// share of the `divisible` rows gets several tasks, each with a portion of them.
    fn reducers(&self, size: &Size, divisible: Option<&Size>) -> Vec<Work> {
        let count = self.sizing.tasks(size.rows, size.bytes) as u64;
        let task_rows = size.rows.div_ceil(count).max(1);
        let unit_rows = self.unit_rows(size).min(task_rows.div_ceil(if count > 1 { 4 } else { 1 }));
        let mean = size.rows / size.partition_rows.len().max(1) as u64;
        let (mut units, mut weights, mut skewed) = (Vec::<Range<usize>>::new(), Vec::new(), Vec::new());
        for (index, &rows) in size.partition_rows.iter().enumerate() {
            let own = divisible.and_then(|side| side.partition_rows.get(index).copied()).unwrap_or(0);
            if count > 1 && own > task_rows / 2 && own > 2 * mean {
                let of = own.div_ceil(task_rows / 2 + 1).max(2) as usize;
                let unit = index..index + 1;
                skewed.extend((0..of).map(|index| Work { units: vec![unit.clone()], portion: Portion { index, of } }));
                continue;
            }
            match units.last_mut().zip(weights.last_mut()) {
                Some((unit, weight)) if unit.end == index && *weight + rows <= unit_rows => {
                    unit.end += 1;
                    *weight += rows;
                }
                _ => {
                    units.push(index..index + 1);
                    weights.push(rows);
                }
            }
        }
        let runs = even_runs(&weights, count as usize).into_iter();
        skewed.into_iter().chain(runs.map(|run| Work { units: units[run].into(), portion: Portion::ALL })).collect()
    }
}

fn weight(split: &Split) -> u64 {
    split.bytes() + split.rows()
}

fn extent(splits: &[Split]) -> Extent {
    Extent {
        rows: splits.iter().map(Split::rows).sum(),
        bytes: splits.iter().map(Split::bytes).sum(),
        near: Vec::new(),
    }
}

/// Cuts items into at most `count` runs of about equal weight, and at least one.
fn even_runs(weights: &[u64], count: usize) -> Vec<Range<usize>> {
    let total = weights.iter().sum::<u64>().max(1);
    let (mut runs, mut before, mut current) = (Vec::new(), 0, None);
    for (index, &weight) in weights.iter().enumerate() {
        let owner = (u128::from(before + weight / 2) * count as u128 / u128::from(total)).min(count as u128 - 1);
        match runs.last_mut() {
            Some(Range { end, .. }) if current == Some(owner) => *end += 1,
            _ => runs.push(index..index + 1),
        }
        (before, current) = (before + weight, Some(owner));
    }
    runs.resize(runs.len().max(1), 0..0);
    runs
}

/// Keys that cut the sampled rows into about `count` equal ranges.
fn draw_boundaries(keys: &[SortKey], sampled: &Size, count: u64) -> std::result::Result<Table, ArrowError> {
    if sampled.samples.is_empty() {
        return Ok(Table {
            columns: keys.iter().map(|key| arrow::array::new_empty_array(&key.column.data_type)).collect(),
            rows: 0,
        });
    }
    let column = |(index, key): (usize, &SortKey)| {
        let parts: Vec<_> = sampled.samples.iter().map(|(sample, _)| sample.columns[index].as_ref()).collect();
        let options = Some(key.options());
        concat(&parts).map(|values| SortColumn { values, options })
    };
    let columns = keys.iter().enumerate().map(column).collect::<std::result::Result<Vec<_>, _>>()?;
    let stands_for =
        |(sample, rows): &(Table, u64)| std::iter::repeat_n(*rows as f64 / sample.rows as f64, sample.rows);
    let weights: Vec<f64> = sampled.samples.iter().flat_map(stands_for).collect();
    let (mut picked, mut rows) = (Vec::new(), 0.0);
    for &row in lexsort_to_indices(&columns, None)?.values() {
        rows += weights[row as usize];
        if rows * count as f64 > sampled.rows as f64 * (picked.len() + 1) as f64 {
            picked.push(row);
        }
    }
    let picked = UInt32Array::from(picked);
    let columns =
        columns.iter().map(|column| take(&column.values, &picked, None)).collect::<std::result::Result<_, _>>()?;
    Ok(Table { columns, rows: picked.len() })
}

#[cfg(test)]
mod tests {
    use super::even_runs;

    #[test]
    fn runs_are_even_and_cover_every_item() {
        assert_eq!(even_runs(&[10; 6], 3), [0..2, 2..4, 4..6]);
        assert_eq!(even_runs(&[100, 1, 1, 0], 2), [0..1, 1..4]);
        assert_eq!(even_runs(&[], 4).len(), 1);
    }
}
