//! What can happen to rows between a stage's source and its shuffle.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::{Column, Expr, Literal, Program, StageId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Filter(Filter),
    Project(Vec<Expr>),
    /// Emits every row once for each list of expressions.
    Expand(Vec<Vec<Expr>>),
    /// A map-side join: every task reads the whole build side.
    Join(Join),
    /// Drops rows that cannot be among the first `rows` of their group. It may keep more.
    Best {
        groups: Vec<Column>,
        by: SortKey,
        rows: u64,
    },
    Sort(Sort),
    Window(Window),
    Limit {
        skip: u64,
        rows: Option<u64>,
    },
    Unnest(Unnest),
    /// Hands the rows to a table's writer and emits its receipt, one binary value.
    Write {
        table: String,
        order: Vec<u8>,
    },
    Program(Program),
    /// The same as `Write`, for one file of a dataflow job's output.
    WritePart {
        folder: String,
        order: Vec<u8>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter {
    pub conditions: Vec<Condition>,
    /// The columns that go on.
    pub output: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Condition {
    Test(Expr),
    Sieve(Sieve),
}

/// Drops rows whose `column` is surely not among a finished stage's `keys`, ahead of the join
/// that would drop them. Leaving a sieve out never changes an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sieve {
    pub column: Column,
    pub stage: StageId,
    pub keys: usize,
    /// If the stage has more rows than this, it probably has most keys, and the sieve is left out.
    pub max_rows: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: Column,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn options(&self) -> SortOptions {
        SortOptions { descending: self.descending, nulls_first: self.nulls_first }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sort {
    pub keys: Vec<SortKey>,
    /// Only this many of the first rows are wanted.
    pub limit: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aggregation {
    pub keys: Vec<Column>,
    pub calls: Vec<AggregateCall>,
    /// The keys of groups that exist even when no row does: the grand totals.
    pub when_empty: Vec<Vec<Literal>>,
}

/// Arguments are columns or literals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: String,
    pub args: Vec<Expr>,
    pub filter: Option<Column>,
    pub order: Vec<SortKey>,
    pub ignore_nulls: bool,
    pub data_type: DataType,
}

impl AggregateCall {
    /// The columns that it reads, each once, in order of position.
    pub fn columns(&self) -> Vec<usize> {
        let others = self.filter.iter().chain(self.order.iter().map(|key| &key.column)).map(|column| column.index);
        let mut read: Vec<usize> = self.args.iter().filter_map(Expr::as_column).chain(others).collect();
        read.sort_unstable();
        read.dedup();
        read
    }
}

impl Aggregation {
    /// How many of its input's first columns hold all that it reads.
    pub fn input_width(&self) -> usize {
        let read = self.keys.iter().map(|key| key.index).chain(self.calls.iter().flat_map(AggregateCall::columns));
        read.max().map_or(0, |last| last + 1)
    }
}

/// The build side is held in a table, and the probe side streams past it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Side {
    Probe,
    Build,
}

/// What to do with a row once it is known whether it has a match.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    KeepMatched,
    KeepUnmatched,
    /// Keep it, with one more column that tells.
    Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    /// Pairs, and this side's unmatched rows.
    Outer(Side),
    Full,
    /// No pairs: each row of this side at most once.
    Exists(Side, Presence),
}

impl JoinKind {
    /// Whether rows of `side` are emitted by what matched them, which takes a task that sees all
    /// their possible matches. A build side that is tracked cannot be broadcast.
    pub fn tracks(self, side: Side) -> bool {
        match self {
            Self::Inner => false,
            Self::Full => true,
            Self::Outer(tracked) | Self::Exists(tracked, _) => tracked == side,
        }
    }

    /// The same join with its sides exchanged.
    pub fn mirrored(self) -> Self {
        let other = |side| if side == Side::Probe { Side::Build } else { Side::Probe };
        match self {
            Self::Outer(side) => Self::Outer(other(side)),
            Self::Exists(side, presence) => Self::Exists(other(side), presence),
            symmetric => symmetric,
        }
    }

    /// Whether rows of `side` without a match reach the output.
    pub fn keeps_unmatched(self, side: Side) -> bool {
        self.tracks(side) && self != Self::Exists(side, Presence::KeepMatched)
    }
}

/// `condition` and `output` number the probe side's columns, then the build side's, then the mark.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub build: StageId,
    pub probe_types: Vec<DataType>,
    pub build_types: Vec<DataType>,
    pub probe_keys: Vec<Column>,
    pub build_keys: Vec<Column>,
    /// For each key, whether NULL matches NULL.
    pub nulls_match: Vec<bool>,
    pub condition: Option<Expr>,
    pub output: Vec<usize>,
}

impl Join {
    /// Exchanges its sides, without changing its output. `probe` becomes the build side.
    pub fn mirror(&mut self, probe: &mut StageId) {
        let (before, after) = (self.probe_types.len(), self.build_types.len());
        let position = |index: usize| match index.checked_sub(before) {
            None => index + after,
            Some(own) if own < after => own,
            Some(_) => index,
        };
        self.kind = self.kind.mirrored();
        self.condition = self.condition.take().map(|test| test.moved(position));
        self.output.iter_mut().for_each(|index| *index = position(*index));
        std::mem::swap(&mut self.build, probe);
        std::mem::swap(&mut self.probe_types, &mut self.build_types);
        std::mem::swap(&mut self.probe_keys, &mut self.build_keys);
    }

    /// The memory that a build side of this size takes once it is indexed.
    pub fn table_bytes(rows: u64, bytes: u64) -> u64 {
        /// A key's packed word, its hash slots at their emptiest, and its place in a chain.
        const INDEX_BYTES_PER_ROW: u64 = 56;
        bytes.saturating_mul(2).saturating_add(rows.saturating_mul(INDEX_BYTES_PER_ROW))
    }
}

/// Adds a column for each call to rows that arrive in order, a group at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    pub groups: Vec<Column>,
    pub order: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
}

/// Arguments are columns or literals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowCall {
    pub function: String,
    pub is_aggregate: bool,
    pub args: Vec<Expr>,
    pub filter: Option<Column>,
    pub frame: Frame,
    pub distinct: bool,
    pub ignore_nulls: bool,
    pub data_type: DataType,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub unit: FrameUnit,
    pub start: FrameEdge,
    pub end: FrameEdge,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameUnit {
    Rows,
    Range,
    Groups,
}

/// A NULL distance is unbounded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameEdge {
    Preceding(Literal),
    Current,
    Following(Literal),
}

impl FrameEdge {
    pub fn is_unbounded(&self) -> bool {
        matches!(self, Self::Preceding(distance) | Self::Following(distance) if distance.0.is_null())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unnest {
    /// A list column, and how many levels of it to open.
    pub lists: Vec<(usize, usize)>,
    pub structs: Vec<usize>,
    /// Whether a NULL list, or an empty one, gives a row of NULL.
    pub keep_null: bool,
    pub keep_empty: bool,
    pub output_types: Vec<DataType>,
}

impl Step {
    pub(crate) fn inputs(&self, found: &mut Vec<StageId>) {
        match self {
            Self::Filter(filter) => {
                for condition in &filter.conditions {
                    match condition {
                        Condition::Test(test) => subqueries(test, found),
                        Condition::Sieve(sieve) => found.push(sieve.stage),
                    }
                }
            }
            Self::Project(exprs) => exprs.iter().for_each(|expr| subqueries(expr, found)),
            Self::Expand(lists) => lists.iter().flatten().for_each(|expr| subqueries(expr, found)),
            Self::Join(join) => join.inputs(found),
            _ => {}
        }
    }
}

impl Join {
    pub(crate) fn inputs(&self, found: &mut Vec<StageId>) {
        found.push(self.build);
        self.condition.iter().for_each(|test| subqueries(test, found));
    }
}

fn subqueries(expr: &Expr, found: &mut Vec<StageId>) {
    expr.walk(&mut |expr| {
        if let Expr::Subquery { stage, .. } = expr {
            found.push(*stage);
        }
    });
}
