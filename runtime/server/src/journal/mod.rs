//! Lets statements outlive their master, and makes one that is sent twice take effect once.
//!
//! ```text
//! leader:       statement ─► Record: what it saw and decided ─► a note in the replicated log
//! next leader:  notes ─► their pins and leases are held ─► the client returns ─► the statement runs
//!               again with the same decisions ─► its tasks' work is adopted from the workers
//! ```
//!
//! Only a statement that was submitted to run by itself is started without its client. Any other
//! whose client has given up must not take effect behind its back.

mod cursor;
mod record;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use mapfold_storage::Store;
use mapfold_storage::names::{OUTCOME_RETENTION_MS, User};
use mapfold_storage::net::lock;
use mapfold_tracker::JobId;
use serde::{Deserialize, Serialize};

pub use self::cursor::Cursor;
pub(crate) use self::cursor::Mark;
pub(crate) use self::record::{Detached, Plan, Record};
use self::record::{Holds, Note};
use crate::coordinator::Coordinator;
use crate::tables::Storage;
use crate::watch::Statement;
use crate::{Error, Result};

/// How long a note waits for its client, which tries for half as long.
const PATIENCE: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Job numbers are reserved in the log so many at a time, so that no leader repeats another's.
const NUMBERS_AT_ONCE: u64 = 1000;
const NUMBERS_NOTE: &str = "jobs";

/// Makes a statement one that may be sent again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Once {
    pub id: u128,
    pub retry: Option<Retry>,
    /// Whether it is to run on without its client.
    pub is_detached: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retry {
    /// That of the last batch which the client got.
    pub cursor: Option<Cursor>,
    /// The time since the statement was first sent.
    pub age: Duration,
}

pub(crate) struct Journal {
    storage: Arc<Storage>,
    coordinator: Arc<Coordinator>,
    /// Without a cluster only outcomes are kept, as tasks end with their master.
    is_cluster: bool,
    /// Those that are reserved and unused. A master has none until it knows where the last one stopped.
    numbers: Mutex<Option<Range<u64>>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By [`name`].
    statements: HashMap<String, Standing>,
    is_closed: bool,
}

enum Standing {
    Running(Weak<Statement>),
    /// Its note is in the log, and its client may come back.
    Waiting {
        note: Box<Note>,
        holds: Option<Holds>,
        until: Instant,
    },
}

/// How a statement begins.
pub(crate) enum Beginning {
    Run(Arc<Record>),
    /// It has had its effect already, on so many rows if it counts any.
    Concluded(Option<u64>),
}

/// Ids are chosen by clients, so each user has their own.
fn name(user: &User, id: u128) -> String {
    format!("{id:032x} {}", user.name)
}

impl Journal {
    pub fn new(storage: Arc<Storage>, coordinator: Arc<Coordinator>, is_cluster: bool) -> Arc<Self> {
        let numbers = Mutex::new((!is_cluster).then_some(1..u64::MAX));
        Arc::new(Self { storage, coordinator, is_cluster, numbers, state: Mutex::default(), changed: Condvar::new() })
    }

    fn store(&self) -> Result<Store> {
        Ok(self.storage.store()?)
    }

    pub fn next_job(&self) -> Result<JobId> {
        let mut numbers = lock(&self.numbers);
        let numbers =
            numbers.as_mut().ok_or_else(|| Error::new("this master could not read its journal").retryable())?;
        if numbers.is_empty() {
            let end = numbers.end + NUMBERS_AT_ONCE;
            self.store()?.keep_note(NUMBERS_NOTE, end.to_string().into())?;
            numbers.end = end;
        }
        Ok(JobId(numbers.next().expect("some are reserved")))
    }

    /// Takes over what earlier leaders left, and returns the statements that need no client.
    pub fn inherit(&self) -> Result<Vec<Detached>> {
        let (store, mut detached, mut unreadable) = (self.store()?, Vec::new(), Vec::new());
        let mut first = 1;
        for (name, bytes) in store.notes()? {
            if name == NUMBERS_NOTE {
                first = String::from_utf8_lossy(&bytes)
                    .parse()
                    .map_err(|_| Error::new("the journal's record of job numbers is damaged"))?;
            } else if let Some(note) = Note::decode(&bytes) {
                let holds = note.hold(&store)?;
                self.coordinator.expect(note.jobs());
                detached.extend(note.detached.clone());
                self.wait(name, note, Some(holds));
            } else {
                tracing::warn!("a statement that another version of mapfold was running is given up");
                unreadable.push(name);
            }
        }
        if !unreadable.is_empty() {
            store.forget_notes(unreadable)?;
        }
        *lock(&self.numbers) = Some(first..first);
        Ok(detached)
    }

    fn wait(&self, name: String, note: Note, holds: Option<Holds>) {
        let waiting = Standing::Waiting { note: note.into(), holds, until: Instant::now() + PATIENCE };
        lock(&self.state).statements.insert(name, waiting);
    }

    /// A retry first stops the earlier try, if that is still running here.
    pub fn begin(self: &Arc<Self>, user: &User, once: &Once, statement: &Arc<Statement>) -> Result<Beginning> {
        let (name, mut state) = (name(user, once.id), lock(&self.state));
        if once.retry.is_none() && state.statements.contains_key(&name) {
            return Err(Error::new("a statement with this id has been sent already"));
        }
        while let Some(Standing::Running(earlier)) = state.statements.get(&name) {
            let earlier = earlier.upgrade();
            drop(state);
            earlier.into_iter().for_each(|earlier| earlier.supersede());
            let is_running = |state: &mut State| matches!(state.statements.get(&name), Some(Standing::Running(_)));
            let waited = self.changed.wait_timeout_while(lock(&self.state), SWEEP_INTERVAL, is_running);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            statement.check()?;
        }
        let inherited = match state.statements.insert(name.clone(), Standing::Running(Arc::downgrade(statement))) {
            Some(Standing::Waiting { note, holds, .. }) => Some((*note, holds)),
            _ => None,
        };
        drop(state);
        let is_known = inherited.is_some();
        let record = Record::new(self.clone(), name, inherited);
        record.hold().map_err(Error::retryable)?;
        let Some(retry) = &once.retry else { return Ok(Beginning::Run(record)) };
        match record.outcome().map_err(Error::retryable)? {
            Some(rows) => Ok(Beginning::Concluded(rows)),
            None if !is_known && retry.cursor.is_none() && retry.age.as_millis() > OUTCOME_RETENTION_MS.into() => {
                Err(Error::new("the connection was lost too long ago to tell whether this statement took effect")
                    .with_hint("look whether it did, and run it again if not"))
            }
            None => Ok(Beginning::Run(record)),
        }
    }

    /// Waits until a killed job that needs no client is out of the log, or the next leader would run it.
    pub fn await_end(&self, job: JobId) -> Result<()> {
        let running = |(name, standing): (&String, &Standing)| match standing {
            Standing::Running(statement) => Some((name.clone(), statement.upgrade()?)),
            Standing::Waiting { .. } => None,
        };
        let all: Vec<_> = lock(&self.state).statements.iter().filter_map(running).collect();
        for (name, statement) in all.into_iter().filter(|(_, statement)| statement.has_job(Some(job))) {
            if let Some(record) = statement.record().filter(|record| record.is_detached()) {
                // It may be between two jobs.
                statement.cancel();
                drop(self.changed.wait_while(lock(&self.state), |state| state.statements.contains_key(&name)));
                record.outcome().map_err(Error::retryable)?;
            }
        }
        Ok(())
    }

    /// A statement is over here. Its note, if it left one in the log, stays for a retry.
    fn end(&self, name: &str, left: Option<Note>) {
        match left {
            Some(note) => self.wait(name.into(), note, None),
            None => drop(lock(&self.state).statements.remove(name)),
        }
        self.changed.notify_all();
    }

    /// Forgets the notes whose clients have not come back, until [`Self::close`].
    pub fn sweep(&self) {
        loop {
            let waited = self.changed.wait_timeout_while(lock(&self.state), SWEEP_INTERVAL, |state| !state.is_closed);
            let (mut state, now) = (waited.unwrap_or_else(PoisonError::into_inner).0, Instant::now());
            if state.is_closed {
                return;
            }
            let is_over = |_: &String, standing: &mut Standing| matches!(standing, Standing::Waiting { until, .. } if *until <= now);
            let over: HashMap<_, _> = state.statements.extract_if(is_over).collect();
            drop(state);
            for standing in over.values() {
                if let Standing::Waiting { note, .. } = standing {
                    self.coordinator.expect_no_more(note.jobs());
                }
            }
            if !over.is_empty() {
                self.forget(over.into_keys().collect());
            }
        }
    }

    /// If this fails, the next leader forgets them.
    fn forget(&self, names: Vec<String>) {
        self.store().map(|store| store.forget_notes(names)).ok();
    }

    /// Letting go of a pin or a lease blocks, so it is not left to whichever thread drops the journal.
    pub fn close(&self) {
        let closed = std::mem::replace(&mut *lock(&self.state), State { is_closed: true, ..State::default() });
        self.changed.notify_all();
        drop(closed);
    }
}
