//! Merges sorted runs a window of keys at a time. Each window is put in order by the same code
//! that sorted the runs, so no row is compared on its own.
//!
//! ```text
//! run 1   ▓▓▓▓▓▓▓▓|░░░░        | is the frontier: the lowest key that ends what is loaded
//! run 2   ▓▓▓▓▓▓▓▓|            ▓ comes before all that is still on disk
//! run 3   ▓▓▓|░░░░░░░░░
//! ```

use std::collections::VecDeque;

use super::{BlockReader, Run, RunWriter};
use crate::context::Context;
use crate::{Batch, Result};

/// Beyond this, looking for the frontier in every run costs more than another pass.
const MAX_RUNS_AT_ONCE: usize = 128;

pub(crate) trait Order {
    /// Bytes that compare as the row does.
    fn key(&self, batch: &Batch, row: usize) -> Result<Vec<u8>>;

    /// Sorts one or more batches into one, and may combine or drop rows while at it.
    fn arrange(&mut self, batches: &[Batch]) -> Result<Batch>;
}

/// Takes a window's unsorted pieces, and whether all rows with its keys have now been seen.
pub(crate) type Window<'a, O> = &'a mut dyn FnMut(&mut O, &[Batch], bool) -> Result<()>;

/// Calls `window` on the runs' rows in rising order. Runs that are too many to read at once are
/// first merged into fewer.
pub(crate) fn merge<O: Order>(runs: Vec<Run>, order: &mut O, context: &Context, window: Window<O>) -> Result<()> {
    let mut runs = VecDeque::from(runs);
    loop {
        // Two blocks of a run may be loaded, and sorting a window takes as much again, twice.
        let mut bytes = 0;
        let fits = |run: &&Run| {
            bytes += 6 * run.iter().map(|block| block.bytes).max().unwrap_or(0);
            bytes <= context.share
        };
        let count = runs.iter().take_while(fits).count().clamp(2, MAX_RUNS_AT_ONCE);
        if count >= runs.len() {
            return merge_at_once(runs.into(), order, context, window);
        }
        let count = count.min(runs.len() - count + 1);
        let mut writer = RunWriter::new(context)?;
        let mut write = |order: &mut O, pieces: &[Batch], _| writer.write(&order.arrange(pieces)?);
        merge_at_once(runs.drain(..count).collect(), order, context, &mut write)?;
        runs.push_back(writer.end_run());
    }
}

struct Cursor {
    unread: std::vec::IntoIter<super::Block>,
    loaded: VecDeque<Batch>,
    /// The key of the last row loaded, while there is more to load.
    last: Option<Vec<u8>>,
}

fn merge_at_once<O: Order>(runs: Vec<Run>, order: &mut O, context: &Context, window: Window<O>) -> Result<()> {
    let cursor = |run: Run| Cursor { unread: run.into_iter(), loaded: VecDeque::new(), last: None };
    let mut cursors: Vec<Cursor> = runs.into_iter().map(cursor).collect();
    let mut reader = BlockReader::default();
    loop {
        context.check_cancelled()?;
        for cursor in &mut cursors {
            cursor.load(&mut reader, order)?;
        }
        let Some(frontier) = cursors.iter().filter_map(|cursor| cursor.last.clone()).min() else {
            let rest: Vec<Batch> = cursors.into_iter().flat_map(|cursor| cursor.loaded).collect();
            return if rest.is_empty() { Ok(()) } else { window(order, &rest, true) };
        };
        let mut pieces = Vec::new();
        cursors.iter_mut().try_for_each(|cursor| cursor.take(order, |key| key < &frontier, &mut pieces))?;
        let closed = !pieces.is_empty();
        if !closed {
            cursors.iter_mut().try_for_each(|cursor| cursor.take(order, |key| key == &frontier, &mut pieces))?;
        }
        window(order, &pieces, closed)?;
    }
}

impl Cursor {
    fn load(&mut self, reader: &mut BlockReader, order: &impl Order) -> Result<()> {
        while self.loaded.len() < 2
            && let Some(block) = self.unread.next()
        {
            let batch = reader.read(&block)?;
            self.last = (self.unread.len() > 0).then(|| order.key(&batch, batch.rows - 1)).transpose()?;
            self.loaded.push_back(batch);
        }
        Ok(())
    }

    /// Moves the leading rows whose keys are `wanted` to `pieces`.
    fn take(&mut self, order: &impl Order, wanted: impl Fn(&Vec<u8>) -> bool, pieces: &mut Vec<Batch>) -> Result<()> {
        while let Some(batch) = self.loaded.pop_front() {
            let (mut low, mut high) = (0, batch.rows - 1);
            if wanted(&order.key(&batch, high)?) {
                pieces.push(batch);
                continue;
            }
            while low < high {
                let middle = low.midpoint(high);
                if wanted(&order.key(&batch, middle)?) { low = middle + 1 } else { high = middle }
            }
            pieces.extend((low > 0).then(|| batch.slice(0, low)));
            self.loaded.push_front(batch.slice(low, batch.rows - low));
            break;
        }
        Ok(())
    }
}
