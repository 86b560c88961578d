//! Rows that wait their turn, first in and first out, on disk when there are many.

use std::collections::VecDeque;

use crate::context::Context;
use crate::spill::{Block, BlockReader, RunWriter};
use crate::{Batch, Result};

enum Entry {
    Held { batch: Batch, bytes: usize },
    Spilled(Block),
}

pub(super) struct Waiting {
    entries: VecDeque<Entry>,
    held_bytes: usize,
    writer: Option<RunWriter>,
    reader: BlockReader,
    context: Context,
}

impl Waiting {
    pub fn new(context: &Context) -> Self {
        let (entries, reader) = Default::default();
        Self { entries, held_bytes: 0, writer: None, reader, context: context.clone() }
    }

    /// The rows before them have a share of memory of their own, so these take only a part of one.
    pub fn push(&mut self, batch: Batch) -> Result<()> {
        if self.entries.len() < 2 || self.held_bytes < self.context.share / 4 {
            let bytes = batch.bytes();
            self.held_bytes += bytes;
            self.entries.push_back(Entry::Held { batch, bytes });
            return Ok(());
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => self.writer.insert(RunWriter::new(&self.context)?),
        };
        writer.write(&batch)?;
        self.entries.extend(writer.end_run().into_iter().map(Entry::Spilled));
        Ok(())
    }

    /// The next batch, unless it has more than `rows` rows.
    pub fn pop(&mut self, rows: usize) -> Result<Option<Batch>> {
        let fits = |entry: &mut Entry| match entry {
            Entry::Held { batch, .. } => batch.rows <= rows,
            Entry::Spilled(block) => block.rows <= rows,
        };
        Ok(match self.entries.pop_front_if(fits) {
            Some(Entry::Held { batch, bytes }) => {
                self.held_bytes -= bytes;
                Some(batch)
            }
            Some(Entry::Spilled(block)) => Some(self.reader.read(&block)?),
            None => None,
        })
    }
}
