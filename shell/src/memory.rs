//! The allocator. It gives freed memory back to the system only in the course of later work, so an
//! idle server or prompt would keep all that its largest query took.

use std::thread;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RELEASE_INTERVAL: Duration = Duration::from_secs(2);

/// Memory that has lain free for a few seconds is given back, for as long as the process runs.
pub fn release_when_idle() {
    let release = || {
        loop {
            thread::sleep(RELEASE_INTERVAL);
            mimalloc::collect(false);
        }
    };
    // Without the thread, only more memory is held.
    thread::Builder::new().name("allocator".into()).spawn(release).ok();
}
