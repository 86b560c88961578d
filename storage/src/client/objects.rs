//! The store as an [`ObjectStore`], for libraries that speak that. It needs a Tokio runtime.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, RenameTargetMode,
    UploadPart,
};

use super::{Cut, FileReader, FileWriter, Lease, Pin, Store};
use crate::error::{Error, Result};
use crate::names::{Command, FileData, Output, Status};
use crate::net::lock;
use crate::path::StorePath;

type ObjectResult<T> = object_store::Result<T>;

impl From<Error> for object_store::Error {
    fn from(error: Error) -> object_store::Error {
        let source = Box::new(error.clone());
        match error {
            Error::NotFound(path) | Error::IsADirectory(path) => {
                object_store::Error::NotFound { path: path.to_string(), source }
            }
            Error::Exists(path) => object_store::Error::AlreadyExists { path: path.to_string(), source },
            _ => object_store::Error::Generic { store: "mfs", source },
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> ObjectResult<T> {
    let done = tokio::task::spawn_blocking(work).await;
    Ok(done.map_err(|source| object_store::Error::JoinError { source })??)
}

/// Has a blocking thread drop its value, as giving up a lease or a pin may call the master.
struct Parked<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Drop for Parked<T> {
    fn drop(&mut self) {
        if let (Some(value), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(value));
        }
    }
}

fn store_path(location: &Path) -> Result<StorePath> {
    StorePath::root().join(location.as_ref())
}

/// Blocks are written once, so the first one's id tells a file's contents apart.
fn tag(file: &FileData) -> Option<String> {
    Some(file.blocks.first().map_or("empty".into(), |block| block.id.to_string()))
}

fn meta(status: &Status) -> Option<ObjectMeta> {
    let file = status.node.file()?;
    Some(ObjectMeta {
        location: Path::parse(status.path.as_str()).ok()?,
        last_modified: (UNIX_EPOCH + Duration::from_millis(status.node.modified_ms)).into(),
        size: file.size(),
        e_tag: tag(file),
        version: None,
    })
}

struct Writing {
    lease: Lease,
    writer: FileWriter,
    path: StorePath,
    replace: bool,
}

impl Writing {
    fn start(store: &Store, path: StorePath, replace: bool) -> Result<Writing> {
        let lease = store.lease(&path, replace)?;
        Ok(Writing { writer: store.writer(lease.ticket(), Cut::Anywhere)?, lease, path, replace })
    }

    fn append(&mut self, payload: &PutPayload) -> Result<()> {
        payload.iter().try_for_each(|bytes| self.writer.append(bytes))
    }

    fn publish(self) -> Result<PutResult> {
        let file = self.writer.finish()?;
        let e_tag = tag(&file);
        self.lease.publish(vec![Output { path: self.path, file: Some(file), replace: self.replace }])?;
        Ok(PutResult { e_tag, version: None, extensions: Default::default() })
    }
}

impl Store {
    fn open_object(&self, path: StorePath) -> Result<(Pin, ObjectMeta, FileReader)> {
        let pin = self.pin()?;
        let status = self.status(&path)?.ok_or_else(|| Error::NotFound(path.clone()))?;
        match (meta(&status), status.node.file()) {
            (Some(meta), Some(file)) => Ok((pin, meta, self.reader(path, &file.blocks))),
            _ => Err(Error::IsADirectory(path)),
        }
    }

    fn below(&self, prefix: Option<&Path>, levels: u32) -> impl Future<Output = ObjectResult<Vec<Status>>> + use<> {
        let (store, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        blocking(move || match store.list(&store_path(&prefix)?, levels) {
            Err(Error::NotFound(_)) => Ok(Vec::new()),
            listing => Ok(listing?.split_off(1)),
        })
    }
}

#[async_trait]
impl ObjectStore for Store {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> ObjectResult<PutResult> {
        if let PutMode::Update(_) = options.mode {
            let (operation, implementer) = ("a conditional update".into(), self.to_string());
            return Err(object_store::Error::NotImplemented { operation, implementer });
        }
        let (store, path) = (self.clone(), store_path(location)?);
        blocking(move || {
            let mut writing = Writing::start(&store, path, options.mode == PutMode::Overwrite)?;
            writing.append(&payload)?;
            writing.publish()
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        _: PutMultipartOptions,
    ) -> ObjectResult<Box<dyn MultipartUpload>> {
        let (store, path) = (self.clone(), store_path(location)?);
        let writing = blocking(move || Ok(Parked(Some(Writing::start(&store, path, true)?)))).await?;
        Ok(Box::new(Upload { writing: Arc::new(Mutex::new(writing)), parts: Arc::default() }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> ObjectResult<GetResult> {
        let (store, path) = (self.clone(), store_path(location)?);
        let opened = blocking(move || {
            let (pin, meta, reader) = store.open_object(path)?;
            Ok((meta, Arc::new((Parked(Some(pin)), reader))))
        });
        let (meta, open) = opened.await?;
        options.check_preconditions(&meta)?;
        let range = match &options.range {
            Some(range) => range.as_range(meta.size).map_err(|e| Error::Invalid(e.to_string()))?,
            None => 0..meta.size,
        };
        let pieces = stream::try_unfold(range.clone(), move |rest: Range<u64>| {
            let open = open.clone();
            blocking(move || {
                let piece = (!rest.is_empty()).then(|| open.1.read_some(rest.clone())).transpose()?;
                Ok(piece.map(|piece| (piece.clone(), rest.start + piece.len() as u64..rest.end)))
            })
        });
        let payload = GetResultPayload::Stream(pieces.boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default(), extensions: Default::default() })
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, ObjectResult<Path>>,
    ) -> BoxStream<'static, ObjectResult<Path>> {
        let store = self.clone();
        let delete = move |location: Path| {
            let store = store.clone();
            blocking(move || {
                store.run(Command::Remove { paths: vec![store_path(&location)?], recursive: false })?;
                Ok(location)
            })
        };
        locations.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, ObjectResult<ObjectMeta>> {
        let files = |all: Vec<Status>| stream::iter(all.into_iter().filter_map(|s| meta(&s)).map(Ok));
        stream::once(self.below(prefix, u32::MAX)).map_ok(files).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> ObjectResult<ListResult> {
        let children = self.below(prefix, 1).await?;
        let folders = children.iter().filter(|child| child.node.directory().is_some_and(|d| d.usage.files > 0));
        Ok(ListResult {
            common_prefixes: folders.flat_map(|folder| Path::parse(folder.path.as_str())).collect(),
            objects: children.iter().filter_map(meta).collect(),
            extensions: Default::default(),
        })
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> ObjectResult<()> {
        let (store, from, to) = (self.clone(), store_path(from)?, store_path(to)?);
        blocking(move || {
            let (_pin, _, reader) = store.open_object(from)?;
            let mut writing = Writing::start(&store, to, options.mode == CopyMode::Overwrite)?;
            reader.copy_to(|bytes| writing.writer.append(bytes))?;
            writing.publish().map(drop)
        })
        .await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> ObjectResult<()> {
        let (store, moves) = (self.clone(), vec![(store_path(from)?, store_path(to)?)]);
        let replace_files = options.target_mode == RenameTargetMode::Overwrite;
        blocking(move || store.run(Command::Rename { moves, replace_files })).await
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("mfs")
    }
}

#[derive(Clone)]
struct Upload {
    /// Emptied when the upload ends or a part fails.
    writing: Arc<Mutex<Parked<Writing>>>,
    /// In the order given. Their futures may run in any order, so each writes all that wait.
    parts: Arc<Mutex<Vec<PutPayload>>>,
}

impl Upload {
    fn write_parts(&self, slot: &mut Parked<Writing>) -> Result<Writing> {
        let ended = || Error::Invalid("the upload has ended".into());
        let mut writing = slot.0.take().ok_or_else(ended)?;
        let parts = std::mem::take(&mut *lock(&self.parts));
        parts.iter().try_for_each(|part| writing.append(part))?;
        Ok(writing)
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        lock(&self.parts).push(data);
        let upload = self.clone();
        blocking(move || {
            let mut slot = lock(&upload.writing);
            slot.0 = Some(upload.write_parts(&mut slot)?);
            Ok(())
        })
        .boxed()
    }

    async fn complete(&mut self) -> ObjectResult<PutResult> {
        let upload = self.clone();
        blocking(move || upload.write_parts(&mut lock(&upload.writing))?.publish()).await
    }

    async fn abort(&mut self) -> ObjectResult<()> {
        let writing = self.writing.clone();
        blocking(move || {
            lock(&writing).0 = None;
            Ok(())
        })
        .await
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Upload")
    }
}
