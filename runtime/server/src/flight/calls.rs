//! Runs a call's work on a thread that may block, and cancels its statement when the caller goes.
//!
//! ```text
//! thread: work ─► bounded channel ─► response stream ─► client
//! task:   sends progress ─┘   └─ closed ─► cancels the statement
//! ```

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use mapfold_client::{Error, Result, StageProgress};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tonic::{Code, Status};

use super::sessions::{Held, IDLE_LIMIT, MAX_CALLS_OF_USER, lock};
use crate::{STACK_BYTES, Session};

/// One message can be encoded while the one before it is sent.
const QUEUED_MESSAGES: usize = 2;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The caller can go just before its statement starts, so the cancelling is repeated.
const CANCEL_INTERVAL: Duration = Duration::from_millis(20);

/// Only its pool of blocking threads is used, since planning needs a deep stack.
pub(super) static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.thread_name("statement").thread_stack_size(STACK_BYTES).thread_keep_alive(Duration::from_secs(60));
    builder.max_blocking_threads(16 * MAX_CALLS_OF_USER).build().expect("a runtime without drivers takes no resources")
});

pub(super) struct Call<T> {
    id: u64,
    held: Arc<Held>,
    sender: Sender<Result<T, Status>>,
    pub server: Handle,
}

fn gone() -> Error {
    Error::new("the client has gone")
}

impl<T> Call<T> {
    /// Waits for the session's turn.
    pub fn with_session<R, E: Into<Error>>(&self, work: impl FnOnce(&mut Session) -> Result<R, E>) -> Result<R> {
        let mut session = lock(&self.held.session);
        if self.is_gone() {
            return Err(gone());
        }
        *lock(&self.held.watched_call) = self.id;
        work(session.as_mut().expect("a held session is there")).map_err(Into::into)
    }

    pub fn is_gone(&self) -> bool {
        self.sender.is_closed()
    }

    /// Waits while the client is behind.
    pub fn send(&self, message: T) -> Result<()> {
        self.server.block_on(self.sender.send_timeout(Ok(message), IDLE_LIMIT)).map_err(|_| gone())
    }
}

/// Starts `work`, whose messages and then error, if any, the receiver gets.
pub(super) fn stream<T: Send + 'static>(
    held: &Arc<Held>,
    progress: Option<fn(Vec<StageProgress>) -> T>,
    work: impl FnOnce(&Call<T>) -> Result<()> + Send + 'static,
) -> Result<Receiver<Result<T, Status>>, Status> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let permit = held.calls.clone().try_acquire_owned().map_err(|_| {
        Status::resource_exhausted(format!("a user may run at most {MAX_CALLS_OF_USER} statements at once"))
    })?;
    let (sender, receiver) = mpsc::channel(QUEUED_MESSAGES);
    let (id, held) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), held.clone());
    let call = Call { id, held: held.clone(), sender: sender.clone(), server: Handle::current() };
    let mut working = THREADS.spawn_blocking(move || (work(&call), drop(permit)).0);
    // This task ends with the work, which it cancels once the receiver is dropped.
    tokio::spawn(async move {
        let is_watched = || Some(lock(&held.watched_call)).filter(|watched| **watched == id);
        let outcome = loop {
            let is_gone = sender.is_closed();
            if is_gone && let Some(_still) = is_watched() {
                held.watch.cancel();
            }
            tokio::select! {
                outcome = &mut working => break outcome,
                () = sender.closed(), if !is_gone => {}
                () = tokio::time::sleep(if is_gone { CANCEL_INTERVAL } else { PROGRESS_INTERVAL }) => {
                    if let Some(message) = progress.filter(|_| is_watched().is_some()) {
                        _ = sender.try_send(Ok(message(held.watch.stages().into_iter().map(Into::into).collect())));
                    }
                }
            }
        };
        let status = match outcome {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.into_status(Code::InvalidArgument),
            Err(panic) => Status::internal(format!("internal error: {panic}")),
        };
        _ = sender.send(Err(status)).await;
    });
    Ok(receiver)
}

/// Runs `work` for its one answer.
pub(super) async fn ask<T: Send + 'static>(
    held: &Arc<Held>,
    work: impl FnOnce(&Call<T>) -> Result<T> + Send + 'static,
) -> Result<T, Status> {
    let mut answers = stream(held, None, |call| call.send(work(call)?))?;
    answers.recv().await.unwrap_or_else(|| Err(Status::internal("internal error: a call gave no answer")))
}
