//! Threads with the deep stack that planning needs, never more than there are calls.
//!
//! A thread holds a few megabytes. Tokio's pool tells a caller that its work is done before the thread
//! counts as idle, so under load the next call starts another; and it takes idle threads in turn, so
//! none ever times out. Here a thread is idle first, and the latest to be so is taken first.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, ThreadId};
use std::time::Duration;

use tokio::sync::oneshot;

use mapfold_storage::net::lock;

use crate::STACK_BYTES;

const IDLE_LIFE: Duration = Duration::from_secs(10);

/// Calls its argument when only its answer is left to send.
type Errand = Box<dyn FnOnce(&dyn Fn()) + Send>;

static IDLE: Mutex<Vec<(ThreadId, Sender<Errand>)>> = Mutex::new(Vec::new());

/// There is no answer if `work` panics, or no thread can be started.
pub(super) fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (answer, answered) = oneshot::channel();
    let errand: Errand = Box::new(move |rest| {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        rest();
        outcome.map(|value| answer.send(value)).ok();
    });
    let idle = lock(&IDLE).pop();
    match idle {
        Some((_, thread)) => drop(thread.send(errand)),
        None => drop(thread::Builder::new().name("statement".into()).stack_size(STACK_BYTES).spawn(|| serve(errand))),
    }
    answered
}

fn serve(first: Errand) {
    let ((sender, errands), id) = (channel(), thread::current().id());
    let mut next = Some(first);
    while let Some(errand) = next {
        errand(&|| lock(&IDLE).push((id, sender.clone())));
        next = errands.recv_timeout(IDLE_LIFE).ok().or_else(|| {
            // If it is no longer listed, an errand is on its way.
            let was_listed = lock(&IDLE).extract_if(.., |(other, _)| *other == id).count() > 0;
            if was_listed { None } else { errands.recv().ok() }
        });
    }
}
