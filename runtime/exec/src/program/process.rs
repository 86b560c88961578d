//! One run of a program. A single thread serves its three pipes, each when it is ready, so no order
//! in which the program reads and writes can block both sides.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{Child, Command, ExitStatus, Stdio};

use super::lines;
use super::stderr::Stderr;
use crate::context::{Context, Emit};
use crate::{Error, Result};

/// How soon a cancelled attempt notices.
const POLL_MILLISECONDS: i32 = 50;
const READ_BYTES: u64 = 256 << 10;
const MAX_LINE_BYTES: usize = 64 << 20;

/// Dropping it ends the program and all that it started: its keeper sees the pipes close.
pub(super) struct Process {
    keeper: Child,
    /// Each is gone once either side has closed it.
    stdin: Option<File>,
    stdout: Option<File>,
    stderr: Option<File>,
    /// What it has written and is not yet rows.
    output: Vec<u8>,
    said: Stderr,
    keeps_counters: bool,
    context: Context,
}

pub(super) struct Crash {
    status: ExitStatus,
    stderr: String,
}

fn broken(error: io::Error) -> Error {
    Error::Machine { message: format!("cannot run a program: {error}"), hint: None }
}

fn unblocked(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Option<File>> {
    let file = File::from(pipe.expect("it is piped").into());
    rustix::io::ioctl_fionbio(&file, true)?;
    // A larger pipe saves switches between the two processes. If it is refused, the usual one does.
    // SAFETY: the descriptor is open, and the call takes no pointers.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::fcntl(file.as_raw_fd(), libc::F_SETPIPE_SZ, READ_BYTES as libc::c_int)
    };
    Ok(Some(file))
}

/// Adds what a pipe has ready to `bytes`, and closes it at its end.
fn drain(pipe: &mut Option<File>, bytes: &mut Vec<u8>) -> io::Result<()> {
    match pipe.as_ref().map(|pipe| pipe.take(READ_BYTES).read_to_end(bytes)) {
        Some(Ok(count)) if (count as u64) < READ_BYTES => *pipe = None,
        Some(Err(error)) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
        _ => {}
    }
    Ok(())
}

impl Process {
    pub fn start(mut command: Command, context: &Context) -> Result<Self> {
        let mut start = || {
            let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            Ok(Self {
                stdin: unblocked(keeper.stdin.take())?,
                stdout: unblocked(keeper.stdout.take())?,
                stderr: unblocked(keeper.stderr.take())?,
                keeper,
                output: Vec::new(),
                said: Stderr::default(),
                keeps_counters: true,
                context: context.clone(),
            })
        };
        start().map_err(broken)
    }

    pub fn discard_counters(mut self) -> Self {
        self.keeps_counters = false;
        self
    }

    /// A program may stop reading, as `head` does. Only its exit status says whether it failed.
    pub fn feed(&mut self, mut lines: &[u8], emit: Emit) -> Result<()> {
        while !lines.is_empty()
            && let Some(stdin) = &mut self.stdin
        {
            match stdin.write(lines) {
                Ok(count) => {
                    lines = &lines[count..];
                    self.context.check_cancelled()?;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.listen(emit)?,
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.stdin = None,
                Err(error) => return Err(broken(error)),
            }
        }
        Ok(())
    }

    pub fn has_failed(&mut self) -> bool {
        self.stdin.is_none() && self.keeper.try_wait().is_ok_and(|status| status.is_some_and(|ended| !ended.success()))
    }

    /// Waits a moment for any pipe to be ready, and takes what the program has written. Waiting is
    /// no progress, so that a program which hangs is seen to.
    fn listen(&mut self, emit: Emit) -> Result<()> {
        let pipes = [(&self.stdin, libc::POLLOUT), (&self.stdout, libc::POLLIN), (&self.stderr, libc::POLLIN)];
        let mut pipes = pipes.map(|(pipe, events)| libc::pollfd {
            fd: pipe.as_ref().map_or(-1, AsRawFd::as_raw_fd),
            events,
            revents: 0,
        });
        // SAFETY: the array has that many entries.
        if unsafe { libc::poll(pipes.as_mut_ptr(), pipes.len() as _, POLL_MILLISECONDS) } <= 0 {
            return if self.context.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) };
        }
        self.context.check_cancelled()?;
        let (before, mut words) = (self.output.len(), Vec::new());
        drain(&mut self.stdout, &mut self.output).and_then(|()| drain(&mut self.stderr, &mut words)).map_err(broken)?;
        self.said.hear(&words);
        if self.stdout.is_none() && self.output.last().is_some_and(|&last| last != b'\n') {
            self.output.push(b'\n');
        }
        if self.output[before..].contains(&b'\n') {
            let mut start = 0;
            while let (batch, bytes @ 1..) = lines::rows(&self.output[start..], self.context.batch_rows) {
                start += bytes;
                emit(batch)?;
            }
            self.output.drain(..start);
        }
        match self.output.len() > MAX_LINE_BYTES {
            true => Err(Error::query(format!("a program wrote a line of more than {MAX_LINE_BYTES} bytes"))),
            false => Ok(()),
        }
    }

    /// Ends its input, and waits for the rest of its output. Only a success adds to the counters.
    pub fn finish(mut self, emit: Emit) -> Result<Result<(), Crash>> {
        self.stdin = None;
        while self.stdout.is_some() || self.stderr.is_some() {
            self.listen(emit)?;
        }
        let status = self.keeper.wait().map_err(broken)?;
        let (mut counters, stderr) = std::mem::take(&mut self.said).finish();
        if !status.success() {
            return Ok(Err(Crash { status, stderr }));
        }
        if self.keeps_counters {
            counters.quote(&stderr);
            self.context.tallies.update(|all| all.add(&counters)).map_err(Error::query)?;
        }
        Ok(Ok(()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        (self.stderr, self.stdout, self.stdin) = (None, None, None);
        self.keeper.wait().ok();
    }
}

impl Crash {
    fn ending(&self) -> String {
        // Shells and the keeper tell a signal this way.
        match self.status.code() {
            Some(code @ 129..=159) => format!("was ended by signal {}", code - 128),
            Some(code) => format!("exited with status {code}"),
            None => format!("was ended ({})", self.status),
        }
    }

    pub fn in_one_line(&self) -> String {
        self.stderr.lines().next_back().map_or_else(|| self.ending(), |last| format!("{}: {last}", self.ending()))
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self.status.code() {
            Some(1) if self.stderr.is_empty() => "any status but 0 is a failure; for grep, write `grep ... || true`",
            _ if ["not found", "No such file"].iter().any(|words| self.stderr.contains(words)) => {
                "programs run in a folder of their own: ship the files that they need with --file, and save a \
                 script with LF line ends, not CRLF"
            }
            _ => return None,
        };
        Some(hint.into())
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stderr.as_str() {
            "" => f.write_str(&self.ending()),
            stderr => write!(f, "{}, saying:\n{stderr}", self.ending()),
        }
    }
}
