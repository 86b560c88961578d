//! Joins of every kind, map-side or reduce-side, with or without keys.
//!
//! The build side goes into a table and the probe side streams past it. A build side that does
//! not fit is taken a tableful at a time, and the probe side is kept on disk to pass each one.

mod matcher;
mod sieve;
mod table;

use std::iter::Peekable;

use arrow::array::BooleanBufferBuilder;
use mapfold_job::{Join, Side};

pub(crate) use sieve::Sieve;

use self::matcher::Matcher;
use self::table::Table;
use crate::context::{Context, Emit, Operator};
use crate::shuffle::Rows;
use crate::spill::RunWriter;
use crate::{Batch, Result};

pub(crate) struct Joiner<'a> {
    join: &'a Join,
    matcher: Matcher<'a>,
    table: Table,
    /// The build rows that have not been in a table yet.
    waiting: Peekable<Rows>,
    /// With several tablefuls: the probe side, and which of its rows have found a match so far.
    replay: Option<(RunWriter, BooleanBufferBuilder)>,
    context: Context,
}

impl<'a> Joiner<'a> {
    pub fn new(join: &'a Join, build: Rows, context: &Context) -> Result<Self> {
        let mut waiting = build.peekable();
        let table = Table::fill(join, &mut waiting, context)?;
        let replay = match waiting.peek() {
            Some(_) => Some((RunWriter::new(context)?, BooleanBufferBuilder::new(0))),
            None => None,
        };
        Ok(Self { join, matcher: Matcher::new(join, context)?, table, waiting, replay, context: context.clone() })
    }

    /// Whether no probe row can affect the output.
    pub fn needs_no_probe(&self) -> bool {
        self.table.rows.rows == 0 && !self.join.kind.keeps_unmatched(Side::Probe)
    }
}

impl Operator for Joiner<'_> {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()> {
        let matched = self.matcher.probe(&mut self.table, &batch, emit)?;
        let Some((writer, so_far)) = &mut self.replay else {
            return matched.map_or(Ok(()), |matched| self.matcher.settle(Side::Probe, batch, &matched, emit));
        };
        matched.inspect(|matched| so_far.append_buffer(matched));
        writer.write(&batch)
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        self.matcher.settle_build(&self.table, emit)?;
        let Some((mut writer, mut so_far)) = self.replay.take() else { return Ok(()) };
        let probe = writer.end_run();
        while self.waiting.peek().is_some() {
            self.table.release();
            self.table = Table::fill(self.join, &mut self.waiting, &self.context)?;
            let (before, mut start) = (so_far.finish(), 0);
            for batch in Rows::from(probe.clone()).batches(&self.context) {
                let batch = batch?;
                let Some(matched) = self.matcher.probe(&mut self.table, &batch, emit)? else { continue };
                let matched = &matched | &before.slice(start, batch.rows);
                start += batch.rows;
                match self.waiting.peek() {
                    Some(_) => so_far.append_buffer(&matched),
                    None => self.matcher.settle(Side::Probe, batch, &matched, emit)?,
                }
            }
            self.matcher.settle_build(&self.table, emit)?;
        }
        Ok(())
    }
}
