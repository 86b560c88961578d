//! Writes an object: a small one in one request, and any other in parts that go out while the next
//! is being made. Either way it appears whole or not at all.

use std::io::{self, Write};

use mapfold_files::NewFile;
use mapfold_storage::net::block_on;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::task::JoinSet;

use super::failure::{Failure, in_time};
use super::{RUNTIME, Store, Url};

/// S3 takes at most 10,000 parts, of at least 5 MiB. They grow by this much after every thousand,
/// which makes room for 430 GiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_OF_ONE_SIZE: usize = 1000;
const PARTS_AT_ONCE: usize = 4;

pub(super) struct Upload {
    store: Store,
    url: Url,
    part: Vec<u8>,
    parts: usize,
    /// Once the first part is full, and until all is committed.
    multipart: Option<Box<dyn MultipartUpload>>,
    sending: JoinSet<Result<(), Failure>>,
}

impl Upload {
    pub fn new(store: Store, url: Url) -> Self {
        Self { store, url, part: Vec::new(), parts: 0, multipart: None, sending: JoinSet::new() }
    }

    fn wait_until_at_most(&mut self, parts: usize) -> Result<(), Failure> {
        while self.sending.len() > parts {
            block_on(self.sending.join_next()).expect("it is not empty").map_err(object_store::Error::from)??;
        }
        Ok(())
    }

    fn send_part(&mut self) -> Result<(), Failure> {
        self.wait_until_at_most(PARTS_AT_ONCE - 1)?;
        let multipart = match self.multipart.take() {
            Some(multipart) => multipart,
            None => block_on(in_time(self.store.put_multipart(&self.url.path)))?,
        };
        let sent = self.multipart.insert(multipart).put_part(std::mem::take(&mut self.part).into());
        self.sending.spawn_on(in_time(sent), &RUNTIME);
        self.parts += 1;
        Ok(())
    }

    fn complete(&mut self) -> Result<(), Failure> {
        if self.multipart.is_none() {
            return block_on(in_time(self.store.put(&self.url.path, std::mem::take(&mut self.part).into()))).map(drop);
        }
        if !self.part.is_empty() {
            self.send_part()?;
        }
        self.wait_until_at_most(0)?;
        block_on(in_time(self.multipart.as_mut().expect("it has begun").complete()))?;
        self.multipart = None;
        Ok(())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let full = PART_BYTES * (1 + self.parts / PARTS_OF_ONE_SIZE);
        let taken = bytes.len().min(full - self.part.len());
        self.part.extend_from_slice(&bytes[..taken]);
        if self.part.len() == full {
            self.send_part().map_err(|failure| failure.of("write", &self.url))?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for Upload {
    fn commit(mut self: Box<Self>) -> io::Result<()> {
        self.complete().map_err(|failure| failure.of("write", &self.url))
    }
}

impl Drop for Upload {
    /// S3 charges for the parts of an upload that is neither completed nor aborted.
    fn drop(&mut self) {
        if let Some(mut multipart) = self.multipart.take() {
            block_on(self.sending.shutdown());
            block_on(in_time(multipart.abort())).ok();
        }
    }
}
