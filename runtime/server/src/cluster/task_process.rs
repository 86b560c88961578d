//! One slot's process. It stays warm between attempts, and ends when its task tracker does.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mapfold_exec::{Attempt, Counters, Inputs, Resources};
use mapfold_files::LocalFileSystem;
use mapfold_job::Summary;
use mapfold_storage::Store;
use mapfold_storage::net::{Peers, lock};
use mapfold_tracker::Progress;

use super::TaskTrackerOptions;
use super::fetch::open;
use super::protocol::{Assignment, Failed, Finished, FromChild, Input, ToChild, decoded, framed};
use crate::STACK_BYTES;
use crate::coordinator::{Cause, Payload};
use crate::slots::{BATCH_ROWS, run};
use crate::tables::Storage;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The running attempt's counters. Whoever holds the lock may write to the task tracker.
type Current = Arc<Mutex<Option<Arc<Counters>>>>;

struct Errand {
    assignment: bytes::Bytes,
    output: std::path::PathBuf,
    cancelled: Arc<AtomicBool>,
}

/// The whole of `mapfold task`: takes orders on standard input until that ends.
pub fn task_process() -> io::Result<()> {
    let ToChild::Begin(options) = receive()? else { return Err(io::Error::other("only a worker starts this command")) };
    // Short of memory, the kernel should take a task and not its worker. Not every system has this.
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    // It was started as /proc/self/exe, and would be listed as "exe".
    std::fs::write("/proc/self/comm", "mapfold").ok();
    let ((errands, queued), current) = (channel(), Current::default());
    let running = current.clone();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let outcome = serve(&options, &queued, &running);
        outcome.inspect_err(|error| eprintln!("a task process cannot go on: {error}")).ok();
        std::process::exit(1)
    })?;
    std::thread::spawn(move || report_progress(&current));
    let mut cancelled = Arc::<AtomicBool>::default();
    while let Ok(order) = receive() {
        match order {
            ToChild::Run { assignment, output } => {
                cancelled = Arc::default();
                errands
                    .send(Errand { assignment, output, cancelled: cancelled.clone() })
                    .map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
            ToChild::Cancel | ToChild::Begin(_) => cancelled.store(true, Ordering::Relaxed),
        }
    }
    Ok(())
}

fn receive() -> io::Result<ToChild> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    io::stdin().read_exact(&mut length)?;
    io::stdin().take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
    decoded(&bytes)
}

fn send(message: &FromChild) -> io::Result<()> {
    io::stdout().write_all(&framed(message))?;
    io::stdout().flush()
}

fn report_progress(current: &Current) -> io::Result<()> {
    loop {
        std::thread::sleep(PROGRESS_INTERVAL);
        if let Some(counters) = &*lock(current) {
            send(&FromChild::Progress(Progress { done: counters.share_read(), pulse: counters.pulse.get() }))?;
        }
    }
}

fn serve(
    options: &TaskTrackerOptions,
    errands: &Receiver<Errand>,
    current: &Current,
) -> Result<(), Box<dyn std::error::Error>> {
    let store = Store::connect(&options.masters, &options.token, Some(&options.data_dir))?;
    let storage = Storage::on(store, Arc::new(LocalFileSystem::within(options.allow_paths.clone())));
    let resources = options.budget().resources(1, &storage, options.dir.clone(), BATCH_ROWS);
    let peers = Arc::new(Peers::new(&options.token)?);
    for Errand { assignment, output, cancelled } in errands {
        let counters = lock(current).insert(Arc::default()).clone();
        let outcome = attempt(decoded(&assignment)?, &output, (options, &resources, &peers), counters, cancelled);
        let mut current = lock(current);
        *current = None;
        send(&FromChild::Ended(Box::new(outcome)))?;
    }
    Ok(())
}

fn attempt(
    Assignment { task, inputs, inline_bytes }: Assignment,
    path: &Path,
    (options, resources, peers): (&TaskTrackerOptions, &Arc<Resources>, &Arc<Peers>),
    counters: Arc<Counters>,
    cancelled: Arc<AtomicBool>,
) -> Result<Finished, Failed> {
    let mut producers = Vec::new();
    let mut output = |Input { producer, partition_rows, bytes, place }| {
        producers.push(producer);
        open(Summary { partition_rows, bytes, ..Summary::default() }, place, producers.len() - 1, peers, Some(options))
    };
    let inputs: Inputs =
        inputs.into_iter().map(|(stage, inputs)| (stage, inputs.into_iter().map(&mut output).collect())).collect();
    let attempt =
        Attempt { resources: resources.clone(), inputs: inputs.into(), counters: counters.clone(), cancelled };
    let finished = run(&Payload::Encoded(task), attempt.clone()).and_then(|output| {
        let (counts, packed) = (counters.counts(), output.pack(attempt, path, inline_bytes)?);
        Ok(Finished {
            fingerprint: packed.fingerprint(&output.summary),
            summary: output.summary,
            counts,
            packed: Some(packed),
        })
    });
    finished.map_err(|cause| Failed {
        lost: if let Cause::InputLost { input, .. } = cause { Some(producers[input]) } else { None },
        cause,
    })
}
