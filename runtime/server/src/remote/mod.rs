//! `s3://` and `hdfs://` as file systems. Each process finds its own credentials, so none is ever in
//! a plan, a task or a message.

mod download;
mod failure;
mod list;
mod s3;
mod upload;
mod url;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use hdfs_native_object_store::HdfsObjectStoreBuilder;
use mapfold_files::{FileInfo, FileSystem, Files, NewFile, OpenFile};
use mapfold_storage::net::{block_on, lock};
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use self::download::Download;
use self::failure::{Failure, in_time, invalid};
use self::upload::Upload;
pub(crate) use self::url::Url;
use self::url::{SCHEMES, Service};
use crate::Permits;

/// A client is then made anew, so that a server picks up credentials that have been renewed.
const CLIENT_LIFETIME: Duration = Duration::from_secs(300);

type Store = Arc<dyn ObjectStore>;

static RUNTIME: LazyLock<Handle> = LazyLock::new(|| block_on(async { Handle::current() }));

struct Remote(Permits);

/// Adds the remote schemes, for the places that `permits` allow.
pub(crate) fn mount(files: Files, permits: &Permits) -> Files {
    let remote = Arc::new(Remote(permits.clone()));
    SCHEMES.iter().fold(files, |files, (scheme, _)| files.with_system(scheme, remote.clone()))
}

/// Has a file removed soon, if it can be.
pub(crate) fn discard(url: Url) {
    if let Ok(store) = connect(&url) {
        RUNTIME.spawn(in_time(async move { store.delete(&url.path).await }));
    }
}

/// Removes a folder with the files in it.
pub(crate) fn remove(url: &Url) -> io::Result<()> {
    let store = connect(url)?;
    let removed = block_on(in_time(async {
        let within = store.list(Some(&url.path)).map_ok(|object| object.location).boxed();
        store.delete_stream(within).try_collect::<Vec<_>>().await?;
        store.delete(&url.path).await
    }));
    removed.map_err(|failure| failure.of("remove", url))
}

fn connect(url: &Url) -> io::Result<Store> {
    type Clients = HashMap<(Service, String), (Store, Instant)>;
    static CLIENTS: LazyLock<Mutex<Clients>> = LazyLock::new(Mutex::default);
    let (mut clients, key) = (lock(&CLIENTS), (url.service, url.authority.clone()));
    clients.retain(|_, (_, made)| made.elapsed() < CLIENT_LIFETIME);
    if let Some((store, _)) = clients.get(&key) {
        return Ok(store.clone());
    }
    let store: Store = match url.service {
        Service::S3 => Arc::new(s3::client(url)?),
        Service::Hdfs => {
            // Its 15 tries then end before a request's deadline, and the error names their cause. One
            // name node alone has no other to wait for.
            let pause = if url.authority.contains(':') { "300" } else { "3000" };
            let builder = HdfsObjectStoreBuilder::new().with_config([("dfs.client.failover.sleep.max.millis", pause)]);
            let mut builder = builder.with_io_runtime(RUNTIME.clone());
            if !url.authority.is_empty() {
                builder = builder.with_url(format!("hdfs://{}", url.authority));
            }
            Arc::new(builder.build().map_err(|error| Failure::from(error).of("reach", url))?)
        }
    };
    clients.insert(key, (store.clone(), Instant::now()));
    Ok(store)
}

impl Remote {
    fn allowed(&self, location: &str) -> io::Result<Url> {
        let url = Url::parse(location).map_err(|message| invalid(message, None))?;
        if self.0.allows(&url) {
            return Ok(url);
        }
        let hint = "the operator can add it to allow_urls, or start the server with --allow-url";
        Err(invalid(format!("{url} is outside the remote places that this server allows"), Some(hint)))
    }
}

impl FileSystem for Remote {
    fn list(&self, location: &str) -> io::Result<Vec<FileInfo>> {
        let url = self.allowed(location)?;
        let mut objects =
            block_on(list::objects(&connect(&url)?, &url.path)).map_err(|failure| failure.of("read", &url))?;
        // An allowed place may have a character in its name that a pattern takes for a wildcard.
        objects.retain(|object| self.0.allows(&url.at(object.location.clone())));
        let describe = |object: object_store::ObjectMeta| {
            let tag = object.e_tag.unwrap_or_default();
            FileInfo {
                path: url.at(object.location).to_string(),
                size: object.size,
                version: xxhash_rust::xxh3::xxh3_64(tag.as_bytes()),
                block_bytes: 0,
                handle: tag.into(),
            }
        };
        Ok(objects.into_iter().map(describe).collect())
    }

    fn open(&self, file: &FileInfo) -> io::Result<Arc<dyn OpenFile>> {
        let url = self.allowed(&file.path)?;
        Ok(Arc::new(Download::new(connect(&url)?, url, file)))
    }

    fn create(&self, location: &str) -> io::Result<Box<dyn NewFile>> {
        let url = self.allowed(location)?;
        if location.ends_with('/') || url.path.as_ref().is_empty() {
            return Err(invalid(format!("{location} is a folder"), Some("name a file in it")));
        }
        Ok(Box::new(Upload::new(connect(&url)?, url)))
    }

    fn absolute(&self, location: &str) -> io::Result<String> {
        self.allowed(location).map(|_| location.into())
    }

    fn is_distant(&self) -> bool {
        true
    }
}
