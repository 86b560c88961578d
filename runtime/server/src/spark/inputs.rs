//! Reads a task's inputs from the shared location. A task takes them one after another, a few
//! partitions at a time, so what it will need of distant ones is fetched first and all at once.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use mapfold_exec::{Blocks, Fetch, Inputs, Output, Packed, Resources};
use mapfold_files::{FileInfo, Files};
use mapfold_job::{Source, StageId, Summary, Task};

use super::shuffle::Place;
use crate::coordinator::Cause;

const FILES_AT_ONCE: usize = 16;

pub(super) struct SharedOutput {
    files: Files,
    file: FileInfo,
    index_at: u64,
    index: OnceLock<Packed>,
    /// The blocks that were fetched ahead, by their offsets.
    ahead: OnceLock<HashMap<u64, Bytes>>,
}

/// What is fetched ahead takes up to a quarter of a task's memory.
pub(super) fn open(task: &Task, inputs: Vec<(StageId, Vec<(Summary, Place)>)>, resources: &Resources) -> Inputs {
    let (mut opened, mut wanted, mut room) = (Inputs::new(), Vec::new(), resources.task_bytes as u64 / 4);
    for (stage, outputs) in inputs {
        let open = |(summary, place): (Summary, Place)| {
            let fetch = match place {
                Place::Shared { file, index_at } if resources.files.is_distant(&file) => {
                    let (rows, shared) = (
                        rows_read(task, stage, &summary),
                        Arc::new(SharedOutput::new(&resources.files, file, index_at)),
                    );
                    let bytes = (index_at as f64 * (rows.end - rows.start) as f64 / summary.rows() as f64) as u64;
                    let left = room.checked_sub(bytes).inspect(|left| room = *left);
                    wanted.push((shared.clone(), if left.is_some() { rows } else { 0..0 }));
                    shared
                }
                near => near.open(&resources.files),
            };
            Arc::new(Output::fetched(summary, fetch))
        };
        opened.insert(stage, outputs.into_iter().map(open).collect());
    }
    std::thread::scope(|scope| {
        for share in wanted.chunks(wanted.len().div_ceil(FILES_AT_ONCE).max(1)) {
            // What fails here is tried again, and reported, when the task comes to it.
            let fetch = || share.iter().try_for_each(|(shared, rows)| shared.fetch_ahead(rows.clone()));
            std::thread::Builder::new().spawn_scoped(scope, fetch).ok();
        }
    });
    opened
}

/// The rows of an output that a task is sure to read.
fn rows_read(task: &Task, stage: StageId, output: &Summary) -> Range<u64> {
    let source = &task.pipeline.source;
    let is_divided =
        source.stage() == Some(stage) || matches!(source, Source::Join { join, .. } if join.build == stage);
    let before = |partition| output.partition_rows.iter().take(partition).sum();
    match task.work.units.first().zip(task.work.units.last()) {
        Some((first, last)) if is_divided => before(first.start)..before(last.end),
        None if is_divided && task.work.portion.of > 1 => 0..0,
        _ => 0..output.rows(),
    }
}

impl SharedOutput {
    pub fn new(files: &Files, file: FileInfo, index_at: u64) -> Self {
        Self { files: files.clone(), file, index_at, index: OnceLock::new(), ahead: OnceLock::new() }
    }

    fn index(&self) -> Result<&Packed, Cause> {
        if let Some(index) = self.index.get() {
            return Ok(index);
        }
        let mut bytes = self.files.read_raw(&self.file, std::iter::once(self.index_at..self.file.size).collect())?;
        let index = postcard::from_bytes(&bytes.next().expect("one range was asked for")?);
        index.map(|index| self.index.get_or_init(|| index)).map_err(|_| self.lost("its index is damaged"))
    }

    fn fetch_ahead(&self, rows: Range<u64>) -> Result<(), Cause> {
        let blocks = self.fetch(rows)?.map(|block| block.map(|(block, bytes)| (block.offset, bytes)));
        self.ahead.set(blocks.collect::<Result<_, _>>()?).ok();
        Ok(())
    }
}

impl Fetch for SharedOutput {
    fn fetch(&self, rows: Range<u64>) -> Result<Blocks, Cause> {
        let blocks = self.index()?.covering(&rows).to_vec();
        let held = blocks.iter().map(|block| Some(Ok((*block, self.ahead.get()?.get(&block.offset)?.clone()))));
        if let Some(held) = held.collect::<Option<Vec<_>>>() {
            return Ok(Box::new(held.into_iter()));
        }
        let ranges = blocks.iter().map(|block| block.offset..block.offset + block.bytes).collect();
        let bytes = self.files.read_raw(&self.file, ranges)?;
        Ok(Box::new(blocks.into_iter().zip(bytes).map(|(block, bytes)| Ok((block, bytes?)))))
    }

    fn lost(&self, cause: &str) -> Cause {
        Cause::Machine { message: format!("cannot read the shuffle file {}: {cause}", self.file.path), hint: None }
    }
}
