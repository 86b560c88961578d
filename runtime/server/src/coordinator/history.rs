//! What has become of recent jobs and their attempts. It is for people: no decision rests on it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use mapfold_exec::Counts;
use mapfold_job::{Shuffle, Source, Stage, StageId, Step};
use mapfold_storage::names::User;
use mapfold_tracker::{
    AttemptId, Failure, JobId, JobSpec, KillReason, Locality, Priority, Reason, StageSpec, Tick, WorkerId,
};

use super::{Cause, Introduction, Made};
use crate::{Error, Result};

/// Together these keep the history within about 50 MB. Running jobs and attempts always stay.
const MAX_ENDED_JOBS: usize = 1000;
const MAX_ENDED_ATTEMPTS: usize = 100_000;
const MAX_SQL_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct History {
    pub jobs: BTreeMap<JobId, JobRecord>,
    pub running: BTreeMap<AttemptId, AttemptRecord>,
    pub ended: VecDeque<AttemptRecord>,
    ended_jobs: VecDeque<JobId>,
    /// Since the engine started.
    pub lifetime: Totals,
    /// Finished, failed and killed.
    pub jobs_ended: [u64; 3],
}

#[derive(Clone, Debug)]
pub(crate) enum Ending {
    Finished,
    Failed(String),
    Killed,
}

pub(super) struct JobRecord {
    pub user: Arc<str>,
    pub pool: Option<String>,
    pub priority: Priority,
    pub sql: String,
    pub submitted: (SystemTime, Tick),
    pub ended: Option<(Ending, Tick)>,
    pub totals: Totals,
    /// As they were compiled.
    pub stages: Vec<StageRecord>,
}

#[derive(Default)]
pub(super) struct StageRecord {
    pub inputs: Vec<StageId>,
    /// What it does, in a few words.
    pub work: String,
    /// Those added so far.
    pub tasks: u64,
    /// All that the result's stage will have. They are added only as its rows are read.
    pub planned: u64,
    pub succeeded: u64,
    pub rows_in: u64,
    pub rows_out: u64,
    pub bytes_out: u64,
}

impl StageRecord {
    pub fn all(job: &mapfold_job::Job) -> Vec<Self> {
        let record = |stage: &Stage| Self {
            inputs: stage.pipelines.iter().flat_map(|pipeline| pipeline.inputs()).collect(),
            work: work(stage),
            ..Self::default()
        };
        job.stages.iter().map(record).collect()
    }
}

fn work(stage: &Stage) -> String {
    let Some(pipeline) = stage.pipelines.first() else { return "recursion".into() };
    let start = match &pipeline.source {
        Source::Scan(scan) => format!("read {}", within_limit(scan.name.rsplit('/').next().unwrap_or_default())),
        Source::Values(_) | Source::Series { .. } => "make rows".into(),
        Source::Spread(_) | Source::Gather(_) => "take rows".into(),
        Source::Reduce { .. } => "reduce".into(),
        Source::Sort { .. } | Source::Deal { .. } => "sort".into(),
        Source::Join { .. } => "join".into(),
    };
    let steps = pipeline.steps.iter().filter_map(|step| match step {
        Step::Join(_) => Some(", join"),
        Step::Window(_) => Some(", window"),
        Step::Program(_) => Some(", program"),
        Step::Write { .. } | Step::WritePart { .. } => Some(", write"),
        _ => None,
    });
    steps.chain(matches!(stage.shuffle, Shuffle::Combine(_)).then_some(", combine")).fold(start, |all, step| all + step)
}

fn within_limit(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_SQL_BYTES)].trim().into()
}

#[derive(Clone, Default, serde::Serialize)]
pub(crate) struct Totals {
    pub tasks: u64,
    pub attempts: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub killed: u64,
    pub backups: u64,
    /// Attempts whose work was done, or begun, under an earlier master.
    pub adopted: u64,
    /// Attempts on a node with their input, in its rack, and elsewhere.
    pub node_local: u64,
    pub rack_local: u64,
    pub remote: u64,
    pub spills: u64,
    pub bytes_spilled: u64,
    pub bad_records: u64,
}

pub(super) struct AttemptRecord {
    pub id: AttemptId,
    pub stage: StageId,
    pub task: u32,
    pub worker: (WorkerId, Option<String>),
    pub locality: Locality,
    pub is_backup: bool,
    pub is_adopted: bool,
    pub started: Tick,
    pub ended: Option<Tick>,
    pub state: &'static str,
    pub reason: Option<String>,
    pub counts: Counts,
    pub rows_out: u64,
    pub bytes_out: u64,
}

impl History {
    pub fn begin_job(&mut self, job: JobId, spec: &JobSpec, sql: &str, now: Tick) {
        let (user, sql, priority, submitted) =
            (spec.user.clone(), within_limit(sql), spec.priority, (SystemTime::now(), now));
        let (totals, stages) = Default::default();
        self.jobs.insert(job, JobRecord { user, pool: None, priority, sql, submitted, ended: None, totals, stages });
    }

    fn count(&mut self, job: JobId, count: impl Fn(&mut Totals)) {
        count(&mut self.lifetime);
        if let Some(record) = self.jobs.get_mut(&job) {
            count(&mut record.totals);
        }
    }

    pub fn set_stages(&mut self, job: JobId, stages: Vec<StageRecord>) {
        self.jobs.entry(job).and_modify(|record| record.stages = stages);
    }

    pub fn set_pool(&mut self, job: JobId, pool: Option<&str>) {
        self.jobs.entry(job).and_modify(|record| record.pool = pool.map(Into::into));
    }

    pub fn note_stage(&mut self, job: JobId, stage: StageId, note: impl FnOnce(&mut StageRecord)) {
        if let Some(record) = self.jobs.get_mut(&job).and_then(|record| record.stages.get_mut(stage.0)) {
            note(record);
        }
    }

    pub fn add_stage(&mut self, job: JobId, stage: StageId, spec: &StageSpec) {
        self.note_stage(job, stage, |stage| stage.tasks += spec.tasks.len() as u64);
        self.count(job, |totals| totals.tasks += spec.tasks.len() as u64);
    }

    pub fn end_job(&mut self, job: JobId, ending: Ending, now: Tick) {
        let Some(record) = self.jobs.get_mut(&job).filter(|record| record.ended.is_none()) else { return };
        self.jobs_ended[match ending {
            Ending::Finished => 0,
            Ending::Failed(_) => 1,
            Ending::Killed => 2,
        }] += 1;
        record.ended = Some((ending, now));
        self.ended_jobs.push_back(job);
        if self.ended_jobs.len() > MAX_ENDED_JOBS {
            self.ended_jobs.pop_front().map(|oldest| self.jobs.remove(&oldest));
        }
    }

    /// A job that has not ended, and that `user` may change.
    pub fn running_job_of(&mut self, job: JobId, user: &User) -> Result<&mut JobRecord> {
        let id = job.0;
        match self.jobs.get_mut(&job) {
            None => Err(Error::new(format!("there is no job {id}")).with_hint("list them with `mapfold job list`")),
            Some(record) if !user.is_admin && *record.user != user.name => {
                Err(Error::new(format!("job {id} belongs to {}", record.user)))
            }
            Some(record) if record.ended.is_some() => Err(Error::new(format!("job {id} has already ended"))),
            Some(record) => Ok(record),
        }
    }

    pub fn begin_attempt(
        &mut self,
        id: AttemptId,
        (stage, task): (StageId, u32),
        on: (WorkerId, &Introduction),
        (locality, reason): (Locality, Reason),
        now: Tick,
    ) {
        let (is_backup, is_adopted, worker) =
            (reason == Reason::Backup, reason == Reason::Adoption, (on.0, on.1.url.clone()));
        self.count(id.task.job, |totals| {
            totals.attempts += 1;
            totals.backups += u64::from(is_backup);
            totals.adopted += u64::from(is_adopted);
            totals.node_local += u64::from(locality == Locality::Node);
            totals.rack_local += u64::from(locality == Locality::Rack);
            totals.remote += u64::from(locality == Locality::Remote);
        });
        let (state, counts) = ("running", Counts::default());
        self.running.insert(
            id,
            AttemptRecord {
                id,
                stage,
                task,
                worker,
                locality,
                is_backup,
                is_adopted,
                rows_out: 0,
                bytes_out: 0,
                started: now,
                ended: None,
                state,
                reason: None,
                counts,
            },
        );
    }

    /// Returns the record, if this is the first word of the attempt's end.
    fn close(
        &mut self,
        id: AttemptId,
        state: &'static str,
        reason: Option<String>,
        now: Tick,
    ) -> Option<&mut AttemptRecord> {
        let record = self.running.remove(&id)?;
        self.count(id.task.job, |totals| match state {
            "succeeded" => totals.succeeded += 1,
            "failed" => totals.failed += 1,
            _ => totals.killed += 1,
        });
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED_ATTEMPTS));
        self.ended.push_back(AttemptRecord { state, reason, ended: Some(now), ..record });
        self.ended.back_mut()
    }

    pub fn end_attempt(&mut self, id: AttemptId, outcome: &Result<Arc<Made>, Failure<Cause>>, now: Tick) {
        match outcome {
            Err(Failure::InputLost { cause, .. } | Failure::Machine(cause) | Failure::Query(cause)) => {
                self.close(id, "failed", Some(cause.to_string()), now);
            }
            Ok(made) => {
                let Some(record) = self.close(id, "succeeded", None, now) else { return };
                let summary = &made.output.summary;
                (record.counts, record.rows_out, record.bytes_out) = (made.counts, summary.rows(), summary.bytes);
                let stage = record.stage;
                self.note_stage(id.task.job, stage, |stage| {
                    stage.succeeded += 1;
                    stage.rows_in += made.counts.rows_read;
                    stage.rows_out += summary.rows();
                    stage.bytes_out += summary.bytes;
                });
                self.count(id.task.job, |totals| {
                    totals.spills += made.counts.spills;
                    totals.bytes_spilled += made.counts.bytes_spilled;
                    totals.bad_records += made.output.summary.bad_records.len() as u64;
                });
            }
        }
    }

    pub fn kill_attempt(&mut self, id: AttemptId, reason: KillReason, now: Tick) {
        let (state, reason) = match reason {
            KillReason::JobEnded => ("killed", "its job ended"),
            KillReason::Beaten => ("killed", "another attempt finished first"),
            KillReason::Preempted => ("killed", "it was preempted"),
            KillReason::InputChanged => ("killed", "its input was made again and differed"),
            KillReason::Hung => ("failed", "it made no progress"),
        };
        self.close(id, state, Some(reason.into()), now);
    }

    pub fn lose_worker(&mut self, worker: WorkerId, now: Tick) {
        let own = self.running.values().filter(|record| record.worker.0 == worker);
        for id in own.map(|record| record.id).collect::<Vec<_>>() {
            self.close(id, "killed", Some("its worker was lost".into()), now);
        }
    }
}
