//! A real pseudo-terminal with mapfold on its other side.

use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::sync::mpsc::{self, Receiver};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::*;

pub const WIDTH: usize = 60;

pub struct Terminal {
    pub process: Started,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    /// Printed, and not yet waited for.
    unread: Vec<u8>,
}

impl Terminal {
    pub fn start(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&ours).and_then(|()| pty::unlockpt(&ours)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        termios::tcsetwinsize(&theirs, Winsize { ws_row: 24, ws_col: WIDTH as u16, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();

        let mut command = sandbox.command(arguments);
        let end = || theirs.try_clone().unwrap();
        command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end());
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(std::io::stdin())?)
        };
        // SAFETY: these are two system calls, which are safe between fork and exec.
        let process = Started(unsafe { command.pre_exec(take_terminal) }.spawn().unwrap());

        let keyboard = File::from(ours);
        let (mut screen, (sender, output)) = (keyboard.try_clone().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut bytes)
                && sender.send(bytes[..length].to_vec()).is_ok()
            {}
        });
        Self { process, keyboard, output, unread: Vec::new() }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the editor wants a new statement, and types one.
    pub fn enter(&mut self, keys: &str) {
        const START_OF_EDITING: &str = "\x1b[?2004h";
        self.until(START_OF_EDITING);
        self.press(keys);
    }

    /// Waits for `expected`, and returns all that was printed up to its end, without colours.
    #[track_caller]
    pub fn until(&mut self, expected: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(expected.len()).position(|bytes| bytes == expected.as_bytes()) {
                let bytes: Vec<u8> = self.unread.drain(..at + expected.len()).collect();
                return console::strip_ansi_codes(&String::from_utf8_lossy(&bytes)).replace("\r\n", "\n");
            }
            match self.output.recv_timeout(PATIENCE) {
                Ok(bytes) => self.unread.extend(bytes),
                Err(_) => panic!("no {expected:?} in {:?}", String::from_utf8_lossy(&self.unread)),
            }
        }
    }

    /// The next table, from its first corner to its last.
    #[track_caller]
    pub fn table(&mut self) -> String {
        self.until("┌");
        format!("┌{}", self.until("┘"))
    }

    pub fn echoes(&self) -> bool {
        termios::tcgetattr(&self.keyboard).unwrap().local_modes.contains(LocalModes::ECHO)
    }
}
