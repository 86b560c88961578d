//! Signals. Ctrl-C cancels the running statement; outside the interactive shell it also stops
//! the program, as SIGTERM and SIGHUP always do, once the engine has removed its files.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGURG, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::failure::{Failure, Result};

/// A signal can come just before a statement starts, so the cancelling is repeated.
const CANCEL_EVERY: Duration = Duration::from_millis(20);

#[derive(Default)]
struct State {
    is_running: bool,
    is_cancelled: bool,
    stopped_by: Option<i32>,
    /// The shell's thread is about to end.
    is_over: bool,
}

#[derive(Clone, Default)]
pub struct Interrupts(Arc<Mutex<State>>);

/// Marks a statement as running until it is dropped.
pub struct Running(Interrupts);

impl Interrupts {
    /// Must be called on the thread that reads statements and prints results.
    pub fn watch(is_interactive: bool, cancel: impl Fn() + Send + 'static) -> Result<Self> {
        let interrupts = Self::default();
        // SAFETY: it has no preconditions.
        let shell_thread = unsafe { libc::pthread_self() } as usize;
        let watched = interrupts.clone();
        let start = || {
            let is_stopping = Arc::new(AtomicBool::new(false));
            // A second Ctrl-C does not wait.
            signal_hook::flag::register_conditional_default(SIGINT, is_stopping.clone())?;
            // With this handled, a file that grows past `ulimit -f` gives an error like any other.
            signal_hook::flag::register(SIGXFSZ, Arc::default())?;
            // Under nohup, SIGHUP is meant to be ignored.
            let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
            let mut signals = Signals::new([SIGINT, SIGTERM, SIGURG].into_iter().chain(hangup))?;
            std::thread::Builder::new().name("signals".into()).spawn(move || {
                for signal in signals.forever().filter(|&signal| signal != SIGURG) {
                    let mut state = watched.state();
                    if state.is_over {
                        return;
                    }
                    state.is_cancelled = true;
                    if signal != SIGINT || !is_interactive {
                        is_stopping.store(true, Ordering::Relaxed);
                        state.stopped_by = Some(signal);
                        _ = unblock(shell_thread);
                    }
                    while state.is_running && state.is_cancelled {
                        cancel();
                        drop(state);
                        std::thread::sleep(CANCEL_EVERY);
                        state = watched.state();
                    }
                }
            })
        };
        start().map_err(|e| Failure::io("watch", "signals", &e))?;
        Ok(interrupts)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start_statement(&self) -> Result<Running> {
        self.state().is_running = true;
        let running = Running(self.clone());
        self.check().map(|()| running)
    }

    /// Fails if the work under way is to be given up.
    pub fn check(&self) -> Result {
        if self.state().is_cancelled { Err(Failure::new("cancelled")) } else { Ok(()) }
    }

    /// Forgets a Ctrl-C. Returns false if the program is to stop.
    pub fn resume(&self) -> bool {
        let mut state = self.state();
        state.is_cancelled = state.stopped_by.is_some();
        !state.is_cancelled
    }

    /// Ends the program by the signal that stopped it, so that a calling script stops too.
    pub fn die_if_stopped(&self) {
        let mut state = self.state();
        state.is_over = true;
        if let Some(signal) = state.stopped_by {
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.state().is_running = false;
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: a zeroed action is valid, and with no new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Frees a thread that waits on standard input or output: a harmless signal restarts its call,
/// which then finds `/dev/null` in their place.
fn unblock(thread: usize) -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    // SAFETY: both descriptors stay open, and the thread lives on: the caller holds the lock that
    // it must take before it ends.
    unsafe {
        libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO);
        libc::dup2(nothing.as_raw_fd(), libc::STDOUT_FILENO);
        libc::pthread_kill(thread as libc::pthread_t, SIGURG);
    }
    Ok(())
}
