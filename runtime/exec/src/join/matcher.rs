//! Matches probe rows against a table, and emits what the kind of join calls for.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use mapfold_job::{Join, JoinKind, Presence, Side};

use super::table::{Table, matchable};
use crate::context::{Context, Emit};
use crate::expr::Evaluator;
use crate::keys::{MISSING, rows_where};
use crate::{Batch, Result};

pub(super) struct Matcher<'a> {
    join: &'a Join,
    condition: Option<Evaluator>,
    ids: Vec<u32>,
    context: Context,
}

/// Rows with equal keys. `probe` is absent when it would list each probe row once, in order.
struct Pairs {
    probe: Option<UInt32Array>,
    build: UInt32Array,
}

impl Pairs {
    /// A column of the pairs, numbered as the join numbers them.
    fn column(&self, index: usize, probe: &Batch, build: &Batch) -> Result<ArrayRef> {
        Ok(match (index.checked_sub(probe.columns.len()), &self.probe) {
            (Some(index), _) => take(&build.columns[index], &self.build, None)?,
            (None, Some(rows)) => take(&probe.columns[index], rows, None)?,
            (None, None) => probe.columns[index].clone(),
        })
    }
}

impl<'a> Matcher<'a> {
    pub fn new(join: &'a Join, context: &Context) -> Result<Self> {
        let condition = join.condition.as_ref().map(|test| Evaluator::new(test, context)).transpose()?;
        Ok(Self { join, condition, ids: Vec::new(), context: context.clone() })
    }

    /// Emits the pairs, and returns which probe rows found a match if the join minds.
    pub fn probe(&mut self, table: &mut Table, batch: &Batch, emit: Emit) -> Result<Option<BooleanBuffer>> {
        let keys = batch.select(self.join.probe_keys.iter().map(|key| key.index));
        let mut ids = std::mem::take(&mut self.ids);
        table.keys.find(&keys.columns, batch.rows, &mut ids)?;
        if let Some(matchable) = matchable(self.join, &keys) {
            (!matchable.inner()).set_indices().for_each(|row| ids[row] = MISSING);
        }
        let tracks_probe = self.join.kind.tracks(Side::Probe);
        let mut matched = vec![false; if tracks_probe && self.condition.is_some() { batch.rows } else { 0 }];
        if self.condition.is_some() || !matches!(self.join.kind, JoinKind::Exists(Side::Probe, _)) {
            self.pair_up(table, batch, &ids, &mut matched, emit)?;
        }
        let matched = tracks_probe.then(|| match self.condition {
            Some(_) => BooleanBuffer::collect_bool(batch.rows, |row| matched[row]),
            None => BooleanBuffer::collect_bool(batch.rows, |row| ids[row] != MISSING),
        });
        self.ids = ids;
        Ok(matched)
    }

    fn pair_up(
        &mut self,
        table: &mut Table,
        batch: &Batch,
        ids: &[u32],
        matched: &mut [bool],
        emit: Emit,
    ) -> Result<()> {
        let Table { rows: build, lists, matched: build_matched, .. } = table;
        let Some(lists) = lists else {
            let probe = ids.contains(&MISSING).then(|| rows_where(ids, |id| id != MISSING));
            let rows =
                probe.as_ref().map_or_else(|| ids.to_vec(), |rows| rows.iter().map(|&row| ids[row as usize]).collect());
            let pairs = Pairs { probe: probe.map(Into::into), build: rows.into() };
            return self.accept(pairs, [batch, build], [matched, build_matched], emit);
        };
        let (mut probe_rows, mut build_rows) = (Vec::new(), Vec::new());
        let (kind, limit) = (self.join.kind, self.context.batch_rows);
        for row in rows_where(ids, |id| id != MISSING) {
            let list = lists.of(ids[row as usize]);
            // Without a condition, the rows of a key are all matched at once.
            if matches!(kind, JoinKind::Exists(Side::Build, _))
                && self.condition.is_none()
                && build_matched[list[0] as usize]
            {
                continue;
            }
            for some in list.chunks(limit) {
                if probe_rows.len() + some.len() > limit {
                    let (probe, rows) = (std::mem::take(&mut probe_rows), std::mem::take(&mut build_rows));
                    let pairs = Pairs { probe: Some(probe.into()), build: rows.into() };
                    self.accept(pairs, [batch, build], [matched, build_matched], emit)?;
                    if matches!(kind, JoinKind::Exists(Side::Probe, _)) && matched[row as usize] {
                        break;
                    }
                }
                for &other in some {
                    probe_rows.push(row);
                    build_rows.push(other);
                }
            }
        }
        let pairs = Pairs { probe: Some(probe_rows.into()), build: build_rows.into() };
        self.accept(pairs, [batch, build], [matched, build_matched], emit)
    }

    /// Tests pairs, marks the rows of those that pass on each side that has marks, and emits them.
    fn accept(
        &mut self,
        mut pairs: Pairs,
        [probe, build]: [&Batch; 2],
        marks: [&mut [bool]; 2],
        emit: Emit,
    ) -> Result<()> {
        self.context.check_cancelled()?;
        if let Some(condition) = self.condition.as_mut().filter(|_| !pairs.build.is_empty()) {
            let rows = pairs.build.len();
            let mut columns =
                vec![Arc::new(NullArray::new(rows)) as ArrayRef; probe.columns.len() + build.columns.len()];
            for &index in condition.columns() {
                columns[index] = pairs.column(index, probe, build)?;
            }
            let passing = UInt32Array::from_iter_values(condition.test(&Batch { columns, rows })?.set_indices_u32());
            let kept = |rows: &UInt32Array| {
                passing.values().iter().map(|&pair| rows.value(pair as usize)).collect::<Vec<_>>().into()
            };
            pairs = Pairs {
                build: kept(&pairs.build),
                probe: Some(pairs.probe.as_ref().map_or_else(|| passing.clone(), kept)),
            };
        }
        for (marks, rows) in marks.into_iter().zip([pairs.probe.as_ref(), Some(&pairs.build)]) {
            if let Some(rows) = rows.filter(|_| !marks.is_empty()) {
                rows.values().iter().for_each(|&row| marks[row as usize] = true);
            }
        }
        if pairs.build.is_empty() || matches!(self.join.kind, JoinKind::Exists(..)) {
            return Ok(());
        }
        let columns = self.join.output.iter().map(|&index| pairs.column(index, probe, build));
        emit(Batch { columns: columns.collect::<Result<_>>()?, rows: pairs.build.len() })
    }

    /// Emits one side's rows as far as the join wants them alone, now that `matched` is final.
    pub fn settle(&self, side: Side, batch: Batch, matched: &BooleanBuffer, emit: Emit) -> Result<()> {
        let Join { probe_types, build_types, output, kind, .. } = self.join;
        let first = if side == Side::Probe { 0 } else { probe_types.len() };
        let own = |index: usize| index.checked_sub(first).filter(|&index| index < batch.columns.len());
        let kept = batch.select(output.iter().filter_map(|&index| own(index)));
        let kept = match kind {
            JoinKind::Exists(_, Presence::Mark) => kept,
            JoinKind::Exists(_, Presence::KeepMatched) => kept.filter(matched)?,
            _ => kept.filter(&!matched)?,
        };
        let mut own_columns = kept.columns.into_iter();
        let column = |&index: &usize| match (own(index), probe_types.iter().chain(build_types).nth(index)) {
            (Some(_), _) => own_columns.next().expect("it was selected above"),
            (None, Some(other_side)) => new_null_array(other_side, kept.rows),
            (None, None) => Arc::new(BooleanArray::from(matched.clone())),
        };
        emit(Batch { columns: output.iter().map(column).collect(), rows: kept.rows })
    }

    pub fn settle_build(&self, table: &Table, emit: Emit) -> Result<()> {
        let rows = self.context.batch_rows;
        (table.matched.chunks(rows).zip(table.rows.slices(rows)))
            .try_for_each(|(matched, batch)| self.settle(Side::Build, batch, &matched.into(), emit))
    }
}
