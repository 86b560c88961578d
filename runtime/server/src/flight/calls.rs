//! Runs a call's work on a thread that may block, and cancels its statement when the caller goes.
//!
//! ```text
//! thread: work ─► bounded channel ─► response stream ─► client
//! task:   sends progress ─┘   └─ closed ─► cancels the statement
//! ```

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use mapfold_client::{Error, Result, StageProgress};
use mapfold_storage::net::lock;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tonic::Status;

use super::sessions::{Held, IDLE_LIMIT, MAX_CALLS_OF_USER};
use super::threads;
use crate::{Session, Watch};

/// A small result's messages all fit, and a large one's are encoded while earlier ones are sent.
const QUEUED_MESSAGES: usize = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The caller can go just before its statement starts, so the cancelling is repeated.
const CANCEL_INTERVAL: Duration = Duration::from_millis(20);

/// A running call, as others see it.
pub(super) struct Control {
    pub ticket: Bytes,
    /// Follows this call's statement and no other, though the session may have gone on to the next.
    watch: Mutex<Watch>,
}

impl Control {
    pub fn with_watch<R>(&self, act: impl FnOnce(&Watch) -> R) -> R {
        act(&lock(&self.watch))
    }
}

pub(super) struct Call<T> {
    pub held: Arc<Held>,
    pub control: Arc<Control>,
    pub server: Handle,
    sender: Sender<Result<T, Status>>,
}

pub(super) type Started<T> = (Receiver<Result<T, Status>>, Arc<Control>);

fn gone() -> Error {
    Error::new("the client has gone")
}

impl<T> Call<T> {
    /// Waits for the session's turn.
    pub fn with_session<R, E: Into<Error>>(&self, work: impl FnOnce(&mut Session) -> Result<R, E>) -> Result<R> {
        let mut session = lock(&self.held.session);
        let session = session.as_mut().expect("a held session is there");
        if self.is_gone() {
            return Err(gone());
        }
        let watch = session.watch();
        // The statement before may still be sending its result, and is not this call's to cancel.
        watch.begin("");
        *lock(&self.control.watch) = watch.clone();
        let outcome = work(session);
        *lock(&self.control.watch) = watch.pinned();
        outcome.map_err(Into::into)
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
    ticket: Bytes,
    progress: Option<fn(Vec<StageProgress>) -> T>,
    work: impl FnOnce(&Call<T>) -> Result<()> + Send + 'static,
) -> Result<Started<T>, Status> {
    let permit = held.calls.clone().try_acquire_owned().map_err(|_| {
        Status::resource_exhausted(format!("a user may have at most {MAX_CALLS_OF_USER} statements running or queued"))
    })?;
    let ((sender, receiver), control) =
        (mpsc::channel(QUEUED_MESSAGES), Arc::new(Control { ticket, watch: Mutex::default() }));
    let mut running = lock(&held.running);
    running.retain(|other| other.strong_count() > 0);
    running.push(Arc::downgrade(&control));
    let call = Call { held: held.clone(), control: control.clone(), sender: sender.clone(), server: Handle::current() };
    let (mut working, started) = (threads::run(move || (work(&call), drop(permit)).0), (receiver, control.clone()));
    // This task ends with the work, which it cancels once the receiver is dropped.
    tokio::spawn(async move {
        let outcome = loop {
            let is_gone = sender.is_closed();
            if is_gone {
                control.with_watch(Watch::cancel);
            }
            tokio::select! {
                outcome = &mut working => break outcome,
                () = sender.closed(), if !is_gone => {}
                () = tokio::time::sleep(if is_gone { CANCEL_INTERVAL } else { PROGRESS_INTERVAL }) => {
                    if let Some(message) = progress {
                        let stages = control.with_watch(Watch::stages).into_iter().map(Into::into).collect();
                        _ = sender.try_send(Ok(message(stages)));
                    }
                }
            }
        };
        let status = match outcome {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.into(),
            Err(_) => Status::internal("internal error: a call failed, or no thread could be started for it"),
        };
        _ = sender.send(Err(status)).await;
    });
    Ok(started)
}

/// Runs `work` for its one answer.
pub(super) async fn ask<T: Send + 'static>(
    held: &Arc<Held>,
    work: impl FnOnce(&Call<T>) -> Result<T> + Send + 'static,
) -> Result<T, Status> {
    let (mut answers, _) = stream(held, Bytes::new(), None, |call| call.send(work(call)?))?;
    let answer = answers.recv().await;
    // The channel closes once the thread is free for the next call.
    answers.recv().await;
    answer.unwrap_or_else(|| Err(Status::internal("internal error: a call gave no answer")))
}
