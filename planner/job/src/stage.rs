//! Stages, and the shuffles between them.

use std::fmt;
use std::sync::Arc;

use mapfold_files::{Reader, Split};
use serde::{Deserialize, Serialize};

use crate::{Aggregation, Column, Join, Sort, SortKey, Step, Table};

/// A stage's position in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StageId(pub usize);

impl fmt::Display for StageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stage {}", self.0 + 1)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub stages: Vec<Stage>,
    pub loops: Vec<Loop>,
    /// Its tasks' outputs, in task order, are the query's rows.
    pub result: StageId,
}

/// The work between two shuffles. It has a pipeline for each branch of a UNION ALL, and none if
/// it only names rows that a [`Loop`] gathers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub pipelines: Vec<Pipeline>,
    pub shuffle: Shuffle,
    /// A join's probe side waits for its build side, whose size may make this shuffle needless.
    pub after: Option<StageId>,
    pub estimated_rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pipeline {
    pub source: Source,
    pub steps: Vec<Step>,
}

/// Where a pipeline's rows come from. The source is what gets divided among tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    Scan(Scan),
    Values(Table),
    Series {
        start: i64,
        step: i64,
        count: u64,
    },
    /// Another stage's rows, in runs of any length.
    Spread(StageId),
    /// Another stage's rows, all in one task and in order.
    Gather(StageId),
    /// Merges the partial groups that a [`Shuffle::Combine`] left.
    Reduce {
        stage: StageId,
        aggregation: Arc<Aggregation>,
    },
    /// Another stage's partitions, each sorted.
    Sort {
        stage: StageId,
        sort: Sort,
    },
    /// Another stage's partitions, dealt out to `tasks` tasks or to as many as their size calls for.
    /// Each sorts all of its own together.
    Deal {
        stage: StageId,
        sort: Sort,
        tasks: Option<usize>,
    },
    /// A reduce-side join of two stages that are partitioned alike.
    Join {
        probe: StageId,
        join: Join,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    pub name: String,
    pub reader: Arc<Reader>,
    /// Positions in the files' schema, and their names.
    pub columns: Vec<usize>,
    pub names: Vec<Arc<str>>,
    /// In a job, all of them; in a task, its own.
    pub splits: Vec<Split>,
    /// For each split, the workers that have its block. Empty if none has any.
    pub near: Vec<Vec<u32>>,
}

/// How a stage's rows are divided into partitions for its readers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Shuffle {
    /// One partition.
    Whole,
    Hash(Vec<Column>),
    /// Partial groups, by the hash of their keys.
    Combine(Arc<Aggregation>),
    /// One partition and a sample of the keys, from which a [`Shuffle::Range`] can be drawn.
    Sample(Vec<SortKey>),
    /// A partition for each gap between sorted boundaries, which are drawn when the stage starts.
    Range {
        keys: Vec<SortKey>,
        boundaries: Table,
    },
}

/// A recursive CTE: the stages that depend on `latest` or `seen` run again until `step` gives no rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loop {
    pub name: String,
    pub seed: StageId,
    /// Names the rows of the last round.
    pub latest: StageId,
    /// Names the rows of all rounds so far.
    pub seen: StageId,
    pub step: StageId,
    /// Names the rows of all rounds, once there are no more.
    pub result: StageId,
}

impl Scan {
    /// The same scan of other splits.
    pub fn of(&self, splits: &[Split]) -> Self {
        let Self { name, reader, columns, names, .. } = self;
        Self {
            name: name.clone(),
            reader: reader.clone(),
            columns: columns.clone(),
            names: names.clone(),
            splits: splits.into(),
            near: Vec::new(),
        }
    }
}

impl Source {
    /// The stage whose rows are divided among this pipeline's tasks.
    pub fn stage(&self) -> Option<StageId> {
        match self {
            Self::Scan(_) | Self::Values(_) | Self::Series { .. } => None,
            Self::Spread(stage)
            | Self::Gather(stage)
            | Self::Reduce { stage, .. }
            | Self::Sort { stage, .. }
            | Self::Deal { stage, .. }
            | Self::Join { probe: stage, .. } => Some(*stage),
        }
    }
}

impl Pipeline {
    /// Every stage that it reads, once for each time that it does.
    pub fn inputs(&self) -> Vec<StageId> {
        let mut found = Vec::from_iter(self.source.stage());
        if let Source::Join { join, .. } = &self.source {
            join.inputs(&mut found);
        }
        self.steps.iter().for_each(|step| step.inputs(&mut found));
        found
    }
}

impl Stage {
    /// The stages that must finish before this one starts.
    pub fn waits_for(&self) -> impl Iterator<Item = StageId> {
        self.pipelines.iter().flat_map(Pipeline::inputs).chain(self.after)
    }
}
