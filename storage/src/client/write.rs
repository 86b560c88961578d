//! Writing: a lease, any number of files under it from any process, and one command to name them.

use std::io;

use serde::{Deserialize, Serialize};

use super::{Hold, Store, wrong_answer};
use crate::error::{Error, Result};
use crate::ids::{BlockId, LeaseId};
use crate::names::{Answer, Block, Command, FileData, Output, Query};
use crate::path::StorePath;
use crate::settings::{MAX_BLOCK_BYTES, check_block_size, check_replication};

/// A write in progress. Dropping it unpublished makes all its blocks garbage.
pub struct Lease {
    store: Store,
    ticket: Ticket,
    is_open: bool,
    _hold: Hold,
}

/// What it takes to write files under a lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    lease: LeaseId,
    target: StorePath,
    /// Whether a space quota applies.
    is_limited: bool,
    pub block_size: u64,
    pub replication: u8,
}

/// Where a file's blocks may end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    Anywhere,
    /// Only at a [`FileWriter::boundary`], even if a block then outgrows its size.
    AtBoundaries,
}

pub struct FileWriter {
    store: Store,
    ticket: Ticket,
    cut: Cut,
    /// Kept until its replicas have it, so that a failed one can be replaced.
    buffer: Vec<u8>,
    /// The last boundary in `buffer`, or 0.
    boundary: usize,
    blocks: Vec<Block>,
}

impl Store {
    /// Starts a write to `target` or below it. One that `replaces` may use the space of what is there.
    pub fn lease(&self, target: &StorePath, replaces: bool) -> Result<Lease> {
        let Answer::IsLimited(is_limited) = self.ask(Query::IsLimited { path: target.clone() })? else {
            return Err(wrong_answer());
        };
        loop {
            let lease = LeaseId::fresh();
            let hold = self.backend.clone().hold_lease(lease)?;
            match self.run(Command::OpenLease { lease, target: target.clone(), replaces }) {
                Err(Error::Exists(_)) => continue,
                opened => opened.map_err(|error| error.writing(target))?,
            }
            let (block_size, replication) = (self.settings().block_size, self.settings().replication);
            let ticket = Ticket { lease, target: target.clone(), is_limited, block_size, replication };
            return Ok(Lease { store: self.clone(), ticket, is_open: true, _hold: hold });
        }
    }

    /// Takes over a write that another process was making until a moment ago.
    pub fn resume_lease(&self, ticket: Ticket) -> Result<Lease> {
        let hold = self.backend.clone().hold_lease(ticket.lease)?;
        Ok(Lease { store: self.clone(), ticket, is_open: true, _hold: hold })
    }

    pub fn writer(&self, ticket: Ticket, cut: Cut) -> Result<FileWriter> {
        check_block_size(ticket.block_size)?;
        check_replication(ticket.replication)?;
        let (buffer, blocks) = (Vec::new(), Vec::new());
        Ok(FileWriter { store: self.clone(), ticket, cut, buffer, boundary: 0, blocks })
    }
}

impl Lease {
    pub fn id(&self) -> LeaseId {
        self.ticket.lease
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket.clone()
    }

    /// Ends the write with the command that names its files.
    pub fn finish(self, command: impl FnOnce(Option<LeaseId>) -> Command) -> Result<()> {
        self.finish_by(|store, lease| store.run(command(Some(lease))))
    }

    /// The same, with `run` to give that command to the store.
    pub fn finish_by(mut self, run: impl FnOnce(&Store, LeaseId) -> Result<()>) -> Result<()> {
        run(&self.store, self.id()).map_err(|error| error.writing(&self.ticket.target))?;
        self.is_open = false;
        Ok(())
    }

    pub fn publish(self, outputs: Vec<Output>) -> Result<()> {
        self.finish(|lease| Command::Publish { lease, outputs })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.is_open {
            self.store.backend.abandon(self.id());
        }
    }
}

impl FileWriter {
    pub fn append(&mut self, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            let limit = match (self.cut, self.boundary) {
                (Cut::AtBoundaries, 0) => MAX_BLOCK_BYTES,
                _ => self.ticket.block_size,
            };
            match (limit as usize).saturating_sub(self.buffer.len()) {
                0 if self.boundary > 0 => self.store_block(self.boundary)?,
                0 => self.store_block(self.buffer.len())?,
                room => {
                    let part;
                    (part, data) = data.split_at(room.min(data.len()));
                    self.buffer.extend_from_slice(part);
                }
            }
        }
        Ok(())
    }

    /// Marks a good place for a block to end, such as the end of a Parquet row group.
    pub fn boundary(&mut self) {
        self.boundary = self.buffer.len();
    }

    /// Returns once every block is synced on its replicas. The file has no name yet.
    pub fn finish(mut self) -> Result<FileData> {
        if !self.buffer.is_empty() {
            self.store_block(self.buffer.len())?;
        }
        let replication = self.ticket.replication;
        Ok(FileData { replication, blocks: self.blocks, details: Vec::new() })
    }

    /// After an error the buffer is as it was, so no later call can finish a file with a gap.
    fn store_block(&mut self, len: usize) -> Result<()> {
        let Ticket { lease, replication, .. } = self.ticket;
        if self.ticket.is_limited {
            self.store.run(Command::Reserve { lease, bytes: len as u64, replication })?;
        }
        let id = BlockId { lease, serial: rand::random() };
        let data = bytes::Bytes::from(std::mem::take(&mut self.buffer));
        let stored = self.store.backend.write_block(id, data.slice(..len), replication);
        self.buffer = data.into();
        stored.map_err(|error| error.writing(&self.ticket.target))?;
        self.buffer.drain(..len);
        self.boundary = 0;
        self.blocks.push(Block { id, len: len as u64 });
        Ok(())
    }
}

impl io::Write for FileWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.append(data)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
