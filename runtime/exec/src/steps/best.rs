//! Top n without a sort: drops each row that n others of its group already beat. Rows are ranked
//! by 64 bits of their first sort key and ties are kept, so an exact sort must follow.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Decimal128Type};
use mapfold_job::{Column, SortKey};

use crate::batch::{as_views, flat};
use crate::context::{Context, Emit, Operator};
use crate::keys::{KeyTable, MAX_KEYS, is_ordered, ordered};
use crate::vector::{each_ahead, prefetch};
use crate::{Batch, Result};

pub(crate) struct Best {
    group_columns: Vec<usize>,
    groups: KeyTable,
    by: SortKey,
    wanted: usize,
    /// For each group, a max-heap of its `wanted` lowest ranks.
    heaps: Vec<i64>,
    /// Rows that were among the best when they came. Most are beaten later.
    held: Vec<Candidates>,
    held_bytes: usize,
    ids: Vec<u32>,
    context: Context,
}

struct Candidates {
    batch: Batch,
    /// Each row's group and rank.
    standing: Vec<(u32, i64)>,
}

impl Best {
    /// Returns nothing if the key cannot be ranked, or the heaps would outweigh the rows.
    pub fn new(groups: &[Column], by: &SortKey, rows: u64, context: &Context) -> Result<Option<Self>> {
        let of = &by.column.data_type;
        let can_rank = is_ordered(of) || matches!(of, DataType::Decimal128(..) | DataType::Utf8View);
        let at_once = if groups.is_empty() { 1 } else { context.batch_rows };
        if !can_rank || rows == 0 || rows > (context.share / 32 / at_once) as u64 {
            return Ok(None);
        }
        Ok(Some(Self {
            group_columns: groups.iter().map(|column| column.index).collect(),
            groups: KeyTable::new(groups.iter().map(|column| &column.data_type), context.share)?,
            by: by.clone(),
            wanted: rows as usize,
            heaps: Vec::new(),
            held: Vec::new(),
            held_bytes: 0,
            ids: Vec::new(),
            context: context.clone(),
        }))
    }

    /// A row that sorts earlier never has a higher rank.
    fn ranks(&self, column: &ArrayRef) -> Vec<i64> {
        let flip = if self.by.descending { -1 } else { 0 };
        let mut ranks: Vec<i64> = if let Some(strings) = as_views(column) {
            let prefix = |row| {
                let (mut bytes, text) = ([0; 8], if strings.is_valid(row) { strings.value(row) } else { &[] });
                bytes.iter_mut().zip(text).for_each(|(byte, own)| *byte = *own);
                i64::from_be_bytes(bytes) ^ i64::MIN ^ flip
            };
            (0..strings.len()).map(prefix).collect()
        } else if let Some(decimals) = column.as_primitive_opt::<Decimal128Type>() {
            decimals.values().iter().map(|&value| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64 ^ flip).collect()
        } else {
            ordered(column).iter().map(|value| value ^ flip).collect()
        };
        if let Some(nulls) = column.nulls() {
            let rank = if self.by.nulls_first { i64::MIN } else { i64::MAX };
            (!nulls.inner()).set_indices().for_each(|row| ranks[row] = rank);
        }
        ranks
    }

    fn still_best(&self, candidates: Candidates) -> Result<Candidates> {
        let Candidates { batch, mut standing } = candidates;
        let stands = |&(id, rank): &(u32, i64)| rank <= self.heaps[id as usize * self.wanted];
        let keep = BooleanBuffer::collect_bool(standing.len(), |row| stands(&standing[row]));
        standing.retain(stands);
        Ok(Candidates { batch: batch.filter(&keep)?, standing })
    }

    fn hold(&mut self, Candidates { batch, standing }: Candidates) -> Result<()> {
        if batch.rows > 0 {
            let batch = batch.compact()?;
            self.held_bytes += batch.bytes() + 16 * standing.capacity();
            self.held.push(Candidates { batch, standing });
        }
        Ok(())
    }
}

/// Puts `rank` in the place of a max-heap's greatest.
fn replace_top(heap: &mut [i64], rank: i64) {
    let mut at = 0;
    while 2 * at + 1 < heap.len() {
        let left = 2 * at + 1;
        let child = left + usize::from(heap.get(left + 1).is_some_and(|&right| right > heap[left]));
        if heap[child] <= rank {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = rank;
}

impl Operator for Best {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()> {
        self.groups.insert(&batch.select(self.group_columns.iter().copied()).columns, batch.rows, &mut self.ids)?;
        let ranks = self.ranks(&flat(&batch.columns[self.by.column.index])?);
        let (heaps, ids, wanted) = (&mut self.heaps, &self.ids, self.wanted);
        heaps.resize(self.groups.len() * wanted, i64::MAX);
        let (mut to_beat, top) = (vec![0; batch.rows], |id: u32| &heaps[id as usize * wanted]);
        each_ahead(ids, 8 * heaps.len(), |id| prefetch(top(id)), |row, id| to_beat[row] = *top(id));
        let hopeful = BooleanBuffer::collect_bool(batch.rows, |row| ranks[row] <= to_beat[row]);
        let standing: Vec<_> = hopeful.set_indices().map(|row| (ids[row], ranks[row])).collect();
        for &(id, rank) in &standing {
            let heap = &mut heaps[id as usize * wanted..][..wanted];
            if rank < heap[0] {
                replace_top(heap, rank);
            }
        }
        self.hold(Candidates { batch: batch.filter(&hopeful)?, standing })?;

        let room = self.context.share / 2;
        if self.held_bytes > room {
            self.held_bytes = 0;
            for candidates in std::mem::take(&mut self.held) {
                self.hold(self.still_best(candidates)?)?;
            }
            if self.held_bytes > room / 2 {
                self.finish(emit)?;
            }
        }
        if self.groups.bytes() + 8 * self.heaps.capacity() > room || self.groups.len() >= MAX_KEYS {
            self.finish(emit)?;
            self.groups.drain()?;
            self.heaps = Vec::new();
        }
        Ok(())
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        self.held_bytes = 0;
        std::mem::take(&mut self.held).into_iter().try_for_each(|candidates| emit(self.still_best(candidates)?.batch))
    }
}
