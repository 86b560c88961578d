//! Waiting, and the handle by which other threads follow a statement or cancel it.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use tokio::runtime::Runtime;
use tokio::sync::Notify;

use crate::{Error, Result, StageProgress};

/// Its thread answers the server's pings while the caller is busy with something else.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can be started")
});

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets other threads see a client's running statement, and cancel it.
#[derive(Clone, Default)]
pub struct Watch(Arc<(Mutex<Seen>, Notify)>);

#[derive(Default)]
pub(crate) struct Seen {
    is_cancelled: bool,
    pub stages: Vec<StageProgress>,
    pub notices: Vec<String>,
}

impl Watch {
    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        lock(&self.0.0)
    }

    /// Makes the running statement fail. It has no effect on the next.
    pub fn cancel(&self) {
        self.seen().is_cancelled = true;
        self.0.1.notify_waiters();
    }

    pub fn stages(&self) -> Vec<StageProgress> {
        self.seen().stages.clone()
    }

    pub(crate) fn begin(&self) {
        let mut seen = self.seen();
        (seen.is_cancelled, seen.stages) = (false, Vec::new());
    }

    /// Waits for `work`, or drops it when cancelled, which is how the server learns of that.
    pub(crate) fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (cancelled, error) = (self.0.1.notified(), || Err(Error::new("the statement was cancelled")));
        if self.seen().is_cancelled {
            return error();
        }
        RUNTIME.block_on(async {
            tokio::select! {
                done = work => done,
                () = cancelled => error(),
            }
        })
    }
}
