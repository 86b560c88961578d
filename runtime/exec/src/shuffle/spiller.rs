//! Writes a full buffer out on a thread of its own while the task goes on, and merges the spills
//! into one file at the end. Spills are in order of partition. Partial groups are also in order
//! of hash, and are combined at the spill and at the merge; other rows keep the order they came in.

use std::thread::JoinHandle;

use super::partition::Chunk;
use crate::context::Context;
use crate::group::ByHash;
use crate::memory::Lease;
use crate::spill::{BlockReader, Order, Run, RunWriter, merge};
use crate::{Batch, Error, Result};

pub(super) struct Spiller {
    idle: Option<Box<Spills>>,
    busy: Option<JoinHandle<Result<Box<Spills>>>>,
}

struct Spills {
    writer: RunWriter,
    order: Option<ByHash>,
    /// For each partition, its runs.
    runs: Vec<Vec<Run>>,
    context: Context,
}

impl Spiller {
    pub fn new(partitions: usize, order: Option<ByHash>, context: &Context) -> Result<Self> {
        let runs = vec![Vec::new(); partitions];
        let spills = Spills { writer: RunWriter::new(context)?, order, runs, context: context.clone() };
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
        let Spills { mut order, runs, context, .. } = *self.wait()?;
        if runs.iter().all(|runs| runs.len() <= 1) || (runs.len() == 1 && order.is_none()) {
            return Ok(runs.into_iter().map(|runs| runs.concat()).collect());
        }
        let (mut writer, mut reader) = (RunWriter::new(&context)?, BlockReader::default());
        order.iter_mut().for_each(ByHash::judge_anew);
        let merged = runs.into_iter().map(|runs| {
            match &mut order {
                Some(order) if runs.len() > 1 => {
                    merge(runs, order, &context, &mut |order, pieces, _| writer.write(&order.arrange(pieces)?))?;
                }
                _ => runs.iter().flatten().try_for_each(|block| writer.copy(block, &mut reader))?,
            }
            Ok(writer.end_run())
        });
        merged.collect()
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
        for (index, runs) in self.runs.iter_mut().enumerate() {
            let mut slices = chunks.iter().filter_map(|chunk| chunk.slice(index..index + 1));
            // Sorting copies rows, so a partition that holds most of them makes several runs.
            while let Some(some) = Batch::gather(&mut slices, self.context.share / 16) {
                self.writer.write(&match &mut self.order {
                    Some(order) => order.arrange(&some)?,
                    None => Batch::concat(&some)?,
                })?;
                runs.push(self.writer.end_run());
            }
        }
        Ok(())
    }
}
