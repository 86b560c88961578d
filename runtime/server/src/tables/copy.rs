//! COPY TO, which like any other change takes effect once, however often it is sent.

use std::io;
use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use mapfold_files::{FileInfo, FileSystem, NewFile, OpenFile, Writer};
use mapfold_sql::Options;
use mapfold_storage::Lease;
use mapfold_storage::names::{Command, Output};
use mapfold_storage::net::lock;

use super::{LazyStore, Scope, mfs};
use crate::Result;

/// The block store, but a finished file is left for the statement's commit to name.
#[derive(Clone)]
struct Deferred {
    store: LazyStore,
    finished: Arc<Mutex<Option<(Lease, Output)>>>,
}

impl FileSystem for Deferred {
    fn list(&self, location: &str) -> io::Result<Vec<FileInfo>> {
        self.store.list(location)
    }

    fn open(&self, file: &FileInfo) -> io::Result<Arc<dyn OpenFile>> {
        self.store.open(file)
    }

    fn create(&self, location: &str) -> io::Result<Box<dyn NewFile>> {
        let finished = self.finished.clone();
        self.store.create_then(location, move |lease, output| {
            *lock(&finished) = Some((lease, output));
            Ok(())
        })
    }
}

impl Scope {
    /// `write` returns how many rows it wrote.
    pub(crate) fn copy(
        &self,
        target: &str,
        options: &Options,
        schema: SchemaRef,
        write: impl FnOnce(&mut Writer) -> Result<u64>,
    ) -> Result<u64> {
        let deferred = Deferred { store: self.storage.store.clone(), finished: Arc::default() };
        let files = self.storage.files().with_system(mfs::SCHEME, Arc::new(deferred.clone()));
        let mut writer = files.create(target, options, schema)?;
        let rows = write(&mut writer)?;
        // A file elsewhere cannot be named by the command that keeps the outcome. If the master fails
        // between the two, the next must write the same rows, or find that what they came from has changed.
        let elsewhere = self.record.as_ref().filter(|_| mfs::strip_scheme(target).is_none());
        elsewhere.into_iter().try_for_each(|record| record.save())?;
        writer.finish()?;
        let finished = lock(&deferred.finished).take();
        if let Some((lease, output)) = finished {
            self.commit(false, (Some(lease), Some(rows)), |lease| Command::Publish { lease, outputs: vec![output] })?;
        } else if elsewhere.is_some() {
            self.conclude(Some(rows), Vec::new())?;
        }
        Ok(rows)
    }
}
