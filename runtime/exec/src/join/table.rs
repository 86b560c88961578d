//! As much of a join's build side as fits in memory, indexed by key.

use arrow::array::Array;
use arrow::buffer::NullBuffer;
use mapfold_job::{Join, Side};

use crate::context::Context;
use crate::keys::{KeyTable, MAX_KEYS};
use crate::{Batch, Result};

pub(super) struct Table {
    pub rows: Batch,
    pub keys: KeyTable,
    /// Absent when each key has one row, whose number is then the key's id.
    pub lists: Option<Lists>,
    /// For each row, whether a probe row has matched it. Empty unless the join minds.
    pub matched: Vec<bool>,
}

/// The rows of key `k` are `rows[starts[k]..starts[k + 1]]`.
pub(super) struct Lists {
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Lists {
    fn new(ids: &[u32], keys: usize) -> Self {
        let mut starts = vec![0; keys + 1];
        ids.iter().for_each(|&id| starts[id as usize] += 1);
        (1..=keys).for_each(|id| starts[id] += starts[id - 1]);
        let mut rows = vec![0; ids.len()];
        for (row, &id) in ids.iter().enumerate().rev() {
            starts[id as usize] -= 1;
            rows[starts[id as usize] as usize] = row as u32;
        }
        Self { starts, rows }
    }

    pub fn of(&self, id: u32) -> &[u32] {
        &self.rows[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize]
    }
}

/// The rows whose key has no NULL that would keep it from matching, unless all are such.
pub(super) fn matchable(join: &Join, keys: &Batch) -> Option<NullBuffer> {
    let strict = keys.columns.iter().zip(&join.nulls_match).filter(|(_, nulls_match)| !**nulls_match);
    strict.fold(None, |all, (key, _)| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()))
}

impl Table {
    /// Takes batches until the table is full, and at least one.
    pub fn fill(join: &Join, build: &mut impl Iterator<Item = Result<Batch>>, context: &Context) -> Result<Self> {
        let (mut batches, mut count, mut bytes) = (Vec::new(), 0, 0);
        while count < MAX_KEYS / 2
            && Join::table_bytes(count as u64, bytes) <= context.share as u64
            && let Some(batch) = build.next().transpose()?
        {
            context.check_cancelled()?;
            (count, bytes) = (count + batch.rows, bytes + batch.bytes() as u64);
            batches.push(batch);
        }
        let rows = if count == 0 { Batch::empty(&join.build_types) } else { Batch::concat(&batches)?.compact()? };
        drop(batches);

        let mut keys = KeyTable::new(join.build_keys.iter().map(|key| &key.data_type), context.share)?;
        let key_columns = rows.select(join.build_keys.iter().map(|key| key.index));
        keys.expect(&key_columns)?;
        let (mut ids, mut some) = (Vec::with_capacity(count), Vec::new());
        for batch in key_columns.slices(context.batch_rows) {
            keys.insert(&batch.columns, batch.rows, &mut some)?;
            ids.extend_from_slice(&some);
        }
        let lists = (keys.len() < count).then(|| Lists::new(&ids, keys.len()));
        Ok(Self { rows, keys, lists, matched: vec![false; if join.kind.tracks(Side::Build) { count } else { 0 }] })
    }

    /// Frees its memory ahead of the next tableful.
    pub fn release(&mut self) {
        (self.rows, self.lists) = (Batch::default(), None);
    }
}
