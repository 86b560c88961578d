//! Writes a full buffer out on a thread of its own while the task goes on. Each spill is in order of
//! partition, and all go in one file, so the index alone brings a partition's blocks together.
//! Partial groups are combined at the spill and again at the end, while that makes them fewer;
//! other rows keep the order they came in.

use std::thread::JoinHandle;

use super::output::Rows;
use super::partition::Chunk;
use crate::context::Context;
use crate::group::Recombiner;
use crate::memory::Lease;
use crate::spill::{Run, RunWriter};
use crate::{Batch, Error, Result};

pub(super) struct Spiller {
    idle: Option<Box<Spills>>,
    busy: Option<JoinHandle<Result<Box<Spills>>>>,
}

struct Spills {
    writer: RunWriter,
    combiner: Option<Recombiner>,
    /// One for each partition.
    runs: Vec<Run>,
    count: usize,
    context: Context,
}

impl Spiller {
    pub fn new(partitions: usize, combiner: Option<Recombiner>, context: &Context) -> Result<Self> {
        let runs = vec![Vec::new(); partitions];
        let spills = Spills { writer: RunWriter::new(context)?, combiner, runs, count: 0, context: context.clone() };
        Ok(Self { idle: Some(Box::new(spills)), busy: None })
    }

    fn wait(&mut self) -> Result<Box<Spills>> {
        match self.busy.take() {
            Some(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => Ok(self.idle.take().expect("a spiller is idle or busy")),
        }
    }

    /// Waits for the spill before, and starts this one. `lease` is the pool's part of the chunks.
    pub fn spill(mut self, chunks: Vec<Chunk>, lease: Lease) -> Result<Self> {
        let mut spills = self.wait()?;
        let thread = std::thread::Builder::new().name("spill".into()).spawn(move || {
            spills.write(&chunks)?;
            drop((chunks, lease));
            Ok(spills)
        });
        let refused =
            |error| Error::Machine { message: format!("cannot start a thread to spill: {error}"), hint: None };
        self.busy = Some(thread.map_err(refused)?);
        Ok(self)
    }

    /// A run for each partition, all in one file.
    pub fn finish(mut self) -> Result<Vec<Run>> {
        let Spills { mut writer, combiner, mut runs, count, context } = *self.wait()?;
        let Some(mut combiner) = combiner.filter(|_| count > 1) else { return Ok(runs) };
        combiner.turn_to_disk();
        for run in runs.iter_mut().filter(|run| run.len() > 1) {
            if combiner.wants(run.iter().map(|block| block.rows).sum()) {
                context.check_cancelled()?;
                combiner.combine(Rows::from(std::mem::take(run)), &mut |partial| writer.write(&partial))?;
                *run = writer.end_run();
            }
        }
        Ok(runs)
    }
}

impl Drop for Spiller {
    fn drop(&mut self) {
        // The task has failed already, so the spill's own outcome no longer matters.
        self.busy.take().map(JoinHandle::join);
    }
}

impl Spills {
    fn write(&mut self, chunks: &[Chunk]) -> Result<()> {
        self.context.counters().spills.add(1);
        self.count += 1;
        for (index, run) in self.runs.iter_mut().enumerate() {
            let rows = chunks.iter().map(|chunk| chunk.rows_in(index..index + 1).len()).sum();
            let mut slices = chunks.iter().filter_map(|chunk| chunk.slice(index..index + 1));
            // Joining slices copies them, so a partition that holds most of the rows goes in pieces.
            let mut pieces =
                std::iter::from_fn(|| Some(Batch::concat(&Batch::gather(&mut slices, self.context.share / 16)?)));
            match self.combiner.as_mut().and_then(|combiner| combiner.wants(rows).then_some(combiner)) {
                Some(combiner) => combiner.combine(pieces, &mut |partial| self.writer.write(&partial))?,
                None => pieces.try_for_each(|piece| self.writer.write(&piece?))?,
            }
            run.extend(self.writer.end_run());
        }
        Ok(())
    }
}
