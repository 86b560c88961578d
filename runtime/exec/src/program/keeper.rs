//! The process that stands between a task and its program, so that nothing which the program starts
//! outlives the attempt. It shares the program's pipes, and so sees when the task has closed its ends,
//! whether it gave up or was killed.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use rustix::process::{Pid, Signal, WaitOptions, geteuid, kill_process, kill_process_group, wait};

/// A user's variables reach the keeper under names that start so. It may have more rights than the
/// program, and must not be steered by one such as `LD_PRELOAD`.
pub(super) const PASSED_ON: &str = "MAPFOLD_FOR_PROGRAM_";

/// The whole of `mapfold keep`. Returns the program's exit status, or 128 and its signal.
pub fn keep(command: &str, user: Option<&str>) -> io::Result<u8> {
    // It was started as /proc/self/exe, and would be listed as "exe".
    std::fs::write("/proc/self/comm", "keeper").ok();
    // Whatever leaves the program's group or loses its parent then becomes a child of this process.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    // What the daemon inherited may be open on a secret.
    for entry in std::fs::read_dir("/dev/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse() {
            // SAFETY: it takes no pointers, and closes nothing in this process.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    let mut shell = Command::new("/bin/sh");
    shell.arg0("sh").args(["-c", command]).process_group(0);
    for (name, value) in std::env::vars_os() {
        if let Some(own) = name.to_str().and_then(|name| name.strip_prefix(PASSED_ON)) {
            shell.env_remove(&name).env(own, value);
        }
    }
    if let Some(user) = user {
        hand_over(&mut shell, user).map_err(|error| io::Error::other(format!("cannot run it as {user}: {error}")))?;
    }
    let mut program = shell.spawn()?;
    let group = Pid::from_child(&program);
    // The task learns that the program has stopped reading only if nothing else could.
    let nothing = File::open("/dev/null");
    // SAFETY: both descriptors are open, and nothing here reads standard input.
    nothing.map(|nothing| unsafe { libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO) }).ok();
    std::thread::spawn(move || {
        await_hangup(libc::STDERR_FILENO);
        kill_process_group(group, Signal::KILL)
    });
    let status = program.wait();
    kill_process_group(group, Signal::KILL).ok();
    kill_children();
    status.map(|status| status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// Returns when nothing reads from this pipe any more.
pub fn await_hangup(pipe: i32) {
    let mut watched = libc::pollfd { fd: pipe, events: 0, revents: 0 };
    // SAFETY: it is given one entry.
    while unsafe { libc::poll(&mut watched, 1, -1) } <= 0 {}
}

/// Each child that dies leaves its own to this process.
fn kill_children() {
    let list = format!("/proc/self/task/{}/children", std::process::id());
    while let Ok(children) = std::fs::read_to_string(&list) {
        for child in children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
            kill_process(child, Signal::KILL).ok();
        }
        if wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}

/// Gives the working folder and the program to a system user, with no way back to more rights.
fn hand_over(shell: &mut Command, user: &str) -> io::Result<()> {
    let name = CString::new(user)?;
    // SAFETY: there is no other thread yet to call it, and the entry is read at once.
    let ids = unsafe { libc::getpwnam(name.as_ptr()).as_ref().map(|entry| (entry.pw_uid, entry.pw_gid)) };
    let (uid, gid) = ids.ok_or_else(|| io::Error::other("this worker has no such system user"))?;
    if uid == 0 || gid == 0 || uid == geteuid().as_raw() {
        return Err(io::Error::other("program_user must be neither root nor the worker's own user"));
    }
    std::os::unix::fs::chown(".", Some(uid), Some(gid))
        .map_err(|error| io::Error::other(format!("{error}; only a worker that runs as root can change user")))?;
    // SAFETY: it takes no pointers.
    #[cfg(target_os = "linux")]
    if unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    shell.uid(uid).gid(gid);
    Ok(())
}
