//! All that one statement has seen and decided. When it runs again, each answer comes from here, so
//! it reads the same rows, writes under the same lease and plans the same tasks.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use mapfold_files::FileInfo;
use mapfold_job::{Job, StageId};
use mapfold_stages::Sizing;
use mapfold_storage::names::{Command, TableSnapshot};
use mapfold_storage::net::lock;
use mapfold_storage::{Lease, LogIndex, Pin, Store, Ticket};
use mapfold_tracker::JobId;
use serde::{Deserialize, Serialize};

use super::Journal;
use crate::{Error, Result, SessionState};

/// A statement that ends sooner is not worth a write to the log: it starts over whole.
const FIRST_SAVE: Duration = Duration::from_millis(100);
const NEXT_SAVE: Duration = Duration::from_secs(1);
/// A note holds compiled jobs, which only the same version can run.
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    now: SystemTime,
    pin: Option<LogIndex>,
    /// By lower-case name.
    tables: BTreeMap<String, Option<TableSnapshot>>,
    /// By location.
    listings: BTreeMap<String, Vec<FileInfo>>,
    ticket: Option<Ticket>,
    plans: Vec<Plan>,
    pub detached: Option<Detached>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// Absent once a job has ended under it, here.
    pub id: Option<JobId>,
    pub job: Job,
    pub sizing: Sizing,
    /// The numbers by which the job knows the workers, by URL.
    pub workers: HashMap<String, u32>,
    /// Which stage finished, each time that several were running. Re-planning depends on that.
    pub finished: Vec<StageId>,
}

/// What it takes to start a statement without its client.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Detached {
    pub id: u128,
    pub user: String,
    pub sql: String,
    pub session: SessionState,
}

/// Keeps what an earlier leader's statement read, and what it wrote.
pub(super) struct Holds {
    _pin: Option<Pin>,
    lease: Option<Lease>,
}

impl Note {
    fn new() -> Self {
        let (tables, listings, plans) = Default::default();
        Self { now: SystemTime::now(), pin: None, tables, listings, ticket: None, plans, detached: None }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (version, rest) = postcard::take_from_bytes::<&str>(bytes).ok()?;
        (version == VERSION).then(|| postcard::from_bytes(rest).ok())?
    }

    pub fn hold(&self, store: &Store) -> Result<Holds> {
        let lease = self.ticket.clone().map(|ticket| store.resume_lease(ticket)).transpose()?;
        Ok(Holds { _pin: self.pin.map(|at| store.pin_at(at)).transpose()?, lease })
    }

    pub fn jobs(&self) -> Vec<JobId> {
        self.plans.iter().filter_map(|plan| plan.id).collect()
    }
}

pub(crate) struct Record {
    journal: Arc<Journal>,
    name: String,
    state: Mutex<State>,
}

struct State {
    note: Note,
    holds: Option<Holds>,
    /// How many of the note's plans this try has come to.
    plans_used: usize,
    is_in_log: bool,
    has_news: bool,
    next_save: Instant,
    is_detached: bool,
    is_closed: bool,
}

impl Record {
    pub(super) fn new(journal: Arc<Journal>, name: String, inherited: Option<(Note, Option<Holds>)>) -> Arc<Self> {
        let (is_in_log, next_save) = (inherited.is_some(), Instant::now() + FIRST_SAVE);
        let (note, holds) = inherited.unwrap_or_else(|| (Note::new(), None));
        let state = State {
            note,
            holds,
            plans_used: 0,
            is_in_log,
            has_news: false,
            next_save,
            is_detached: false,
            is_closed: false,
        };
        Arc::new(Self { journal, name, state: Mutex::new(state) })
    }

    /// A query that has ended here let go of its files, and needs them again.
    pub(super) fn hold(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.is_in_log && state.holds.is_none() {
            state.holds = Some(state.note.hold(&self.journal.store()?)?);
        }
        Ok(())
    }

    fn change<T>(&self, change: impl FnOnce(&mut Note) -> T) -> T {
        let mut state = lock(&self.state);
        state.has_news = self.journal.is_cluster;
        change(&mut state.note)
    }

    pub fn now(&self) -> SystemTime {
        lock(&self.state).note.now
    }

    pub fn detach(&self, detached: Detached) {
        self.change(|note| note.detached = Some(detached));
        lock(&self.state).is_detached = true;
    }

    pub fn is_detached(&self) -> bool {
        lock(&self.state).is_detached
    }

    pub fn note_pin(&self, pin: &Pin) {
        self.change(|note| _ = note.pin.get_or_insert(pin.at));
    }

    /// What `look` found under `key` in an earlier try, or else finds now.
    fn recall<T: Clone, E>(
        &self,
        among: fn(&mut Note) -> &mut BTreeMap<String, T>,
        key: String,
        look: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        if let Some(seen) = among(&mut lock(&self.state).note).get(&key) {
            return Ok(seen.clone());
        }
        let found = look()?;
        if self.journal.is_cluster {
            self.change(|note| among(note).insert(key, found.clone()));
        }
        Ok(found)
    }

    pub fn listing<E>(
        &self,
        location: &str,
        look: impl FnOnce() -> Result<Vec<FileInfo>, E>,
    ) -> Result<Vec<FileInfo>, E> {
        self.recall(|note| &mut note.listings, location.into(), look)
    }

    pub fn table<E>(
        &self,
        name: &str,
        look: impl FnOnce() -> Result<Option<TableSnapshot>, E>,
    ) -> Result<Option<TableSnapshot>, E> {
        self.recall(|note| &mut note.tables, name.to_lowercase(), look)
    }

    /// It is noted apart, as it lacks its files. No table has the empty name.
    pub fn table_added_to<E>(
        &self,
        look: impl FnOnce() -> Result<Option<TableSnapshot>, E>,
    ) -> Result<Option<TableSnapshot>, E> {
        self.table("", look)
    }

    pub fn lease<E>(&self, open: impl FnOnce() -> Result<Lease, E>) -> Result<Lease, E> {
        let inherited = lock(&self.state).holds.as_mut().and_then(|holds| holds.lease.take());
        let lease = inherited.map_or_else(open, Ok)?;
        self.change(|note| note.ticket = Some(lease.ticket()));
        Ok(lease)
    }

    /// The statement's next job as it was planned before, if it was.
    pub fn earlier_plan(&self) -> Option<Plan> {
        let state = lock(&self.state);
        state.note.plans.get(state.plans_used).cloned()
    }

    /// A job that runs by itself is in the log before anyone hears of it.
    pub fn add_plan(&self, plan: Plan) -> Result<()> {
        let mut state = lock(&self.state);
        let State { note, plans_used, has_news, .. } = &mut *state;
        match note.plans.get_mut(*plans_used) {
            Some(earlier) => *earlier = plan,
            None => note.plans.push(plan),
        }
        (*plans_used, *has_news) = (*plans_used + 1, true);
        let is_detached = note.detached.is_some();
        drop(state);
        if is_detached { self.save() } else { Ok(()) }
    }

    /// Of the latest job.
    pub fn note_finished(&self, finished: &[StageId]) {
        let latest = lock(&self.state).plans_used - 1;
        self.change(|note| note.plans.get_mut(latest).map(|plan| plan.finished = finished.into()));
    }

    pub fn is_in_log(&self) -> bool {
        lock(&self.state).is_in_log
    }

    /// Saves it if that is due. Returns how long its caller may wait, which is no time if it has saved.
    pub fn save_in_time(&self) -> Result<Duration> {
        let due =
            Some(lock(&self.state)).filter(|state| state.has_news && !state.is_closed).map(|state| state.next_save);
        match due.map(|due| due.checked_duration_since(Instant::now())) {
            Some(None) => self.save().map(|()| Duration::ZERO),
            left => Ok(left.flatten().unwrap_or(Duration::MAX)),
        }
    }

    pub fn save(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.has_news && !state.is_closed {
            let bytes = postcard::to_stdvec(&(VERSION, &state.note));
            let bytes = bytes.map_err(|error| Error::new(format!("cannot encode a job: {error}")))?;
            (state.is_in_log, state.has_news, state.next_save) = (true, false, Instant::now() + NEXT_SAVE);
            self.journal.store()?.keep_note(&self.name, bytes.into())?;
        }
        Ok(())
    }

    /// Runs the statement's commands, and keeps its outcome with them.
    pub fn conclude(&self, store: &Store, rows: Option<u64>, commands: &[Command]) -> mapfold_storage::Result<()> {
        store.conclude(&self.name, rows.map_or_else(Bytes::new, |rows| rows.to_string().into()), commands)?;
        lock(&self.state).is_in_log = false;
        Ok(())
    }

    /// How many rows it changed, if it has concluded. An error means that this master cannot know.
    pub fn outcome(&self) -> Result<Option<Option<u64>>> {
        let outcome = self.journal.store()?.outcome(&self.name)?;
        Ok(outcome.map(|text| String::from_utf8_lossy(&text).parse().ok()))
    }

    /// The statement has ended here, though its client may not know.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.is_closed, true) {
            return;
        }
        let (mut note, holds) = (std::mem::replace(&mut state.note, Note::new()), state.holds.take());
        // A query's last rows may never arrive. A write has concluded, or has given up its lease.
        let (is_in_log, is_query) = (state.is_in_log, note.ticket.is_none() && note.detached.is_none());
        drop((state, holds));
        self.journal.coordinator.expect_no_more(note.jobs());
        note.plans.iter_mut().for_each(|plan| plan.id = None);
        if is_in_log && !is_query {
            self.journal.forget(vec![self.name.clone()]);
        }
        self.journal.end(&self.name, (is_in_log && is_query).then_some(note));
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.close();
    }
}
