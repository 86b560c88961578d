//! One join of two flows. With keys it is compiled as a reduce-side join whose probe side waits
//! for its build side; the schedule turns it into a broadcast if that comes out small.

use arrow::datatypes::DataType;
use datafusion_common::{DFSchema, JoinType, NullEquality};
use datafusion_expr::{self as logical, ExprSchemable, Operator};
use mapfold_job::{Column, Comparison, Expr, Join, JoinKind, Presence, Shuffle, Side, Source, Step};

use super::flow::{Attribute, Extension, Flow};
use super::{Compiler, estimate, unsupported};
use crate::Result;

/// One part of a join's condition.
#[derive(Clone)]
pub(super) struct Test {
    pub expr: Expr,
    /// The type of both sides, if it is an equality.
    pub key_type: Option<DataType>,
}

impl Test {
    /// The two sides of an equality.
    pub fn sides(&self) -> Option<(&Expr, &Expr)> {
        match &self.expr {
            Expr::Compare(left, _, right) if self.key_type.is_some() => Some((left, right)),
            _ => None,
        }
    }
}

/// A build side that cannot be broadcast makes the other side be shuffled, so it must be this
/// many times smaller to be chosen.
const SHUFFLE_HANDICAP: f64 = 2.0;

impl Compiler<'_> {
    /// A join's condition over its left and then its right columns.
    pub(super) fn join_tests(&mut self, join: &logical::Join, columns: &[Attribute]) -> Result<Vec<Test>> {
        if join.null_aware {
            return Err(unsupported("this form of NOT IN"));
        }
        let (left, right) = (join.left.schema(), join.right.schema());
        let comparison = match join.null_equality {
            NullEquality::NullEqualsNothing => Comparison::Equal,
            NullEquality::NullEqualsNull => Comparison::NotDistinct,
        };
        let (width, mut tests) = (left.fields().len(), Vec::new());
        for (ours, theirs) in &join.on {
            let theirs = self.expr(theirs, right, &columns[width..])?.moved(|index| width + index);
            tests.push(Test {
                expr: self.expr(ours, left, columns)?.compare(comparison, theirs),
                key_type: Some(ours.get_type(left)?),
            });
        }
        if let Some(filter) = &join.filter {
            tests.extend(self.tests(filter, &left.join(right)?, columns)?);
        }
        Ok(tests)
    }

    pub(super) fn tests(&mut self, all: &logical::Expr, schema: &DFSchema, columns: &[Attribute]) -> Result<Vec<Test>> {
        let test = |expr: &logical::Expr| {
            let key_type = match expr {
                logical::Expr::BinaryExpr(test) if matches!(test.op, Operator::Eq | Operator::IsNotDistinctFrom) => {
                    Some(test.left.get_type(schema)?).filter(|_| !expr.is_volatile())
                }
                _ => None,
            };
            Ok(Test { expr: self.expr(expr, schema, columns)?, key_type })
        };
        logical::utils::split_conjunction(all).into_iter().map(test).collect()
    }

    /// A join other than an inner one, whose place among the others is fixed.
    pub(super) fn fixed_join(&mut self, plan: &logical::Join) -> Result<Flow> {
        let (left, right) = (self.flow(&plan.left)?, self.flow(&plan.right)?);
        let tests = self.join_tests(plan, &[&left.columns[..], &right.columns[..]].concat())?;
        let kind = match plan.join_type {
            JoinType::Inner => JoinKind::Inner,
            JoinType::Left => JoinKind::Outer(Side::Probe),
            JoinType::Right => JoinKind::Outer(Side::Build),
            JoinType::Full => JoinKind::Full,
            JoinType::LeftSemi => JoinKind::Exists(Side::Probe, Presence::KeepMatched),
            JoinType::RightSemi => JoinKind::Exists(Side::Build, Presence::KeepMatched),
            JoinType::LeftAnti => JoinKind::Exists(Side::Probe, Presence::KeepUnmatched),
            JoinType::RightAnti => JoinKind::Exists(Side::Build, Presence::KeepUnmatched),
            JoinType::LeftMark => JoinKind::Exists(Side::Probe, Presence::Mark),
            JoinType::RightMark => JoinKind::Exists(Side::Build, Presence::Mark),
        };
        Ok(self.join(kind, left, right, tests, None))
    }

    /// `kind` calls `left` the probe side, but either may become it. The result has the left
    /// columns and then the right ones or, without pairs, one side's and then any mark.
    pub(super) fn join(
        &mut self,
        kind: JoinKind,
        mut left: Flow,
        mut right: Flow,
        tests: Vec<Test>,
        rows: Option<f64>,
    ) -> Flow {
        let widths = (left.columns.len(), right.columns.len());
        let (mut left_more, mut right_more) = (Extension::of(&left), Extension::of(&right));
        let (mut keys, mut others) = (Vec::new(), Vec::new());
        for test in &tests {
            let is_on = |expr: &Expr, left: bool| {
                let read = expr.columns();
                !read.is_empty() && read.iter().all(|column| (column.index < widths.0) == left)
            };
            let across = |(a, b): &(&Expr, &Expr)| is_on(a, true) && is_on(b, false);
            match test.sides().and_then(|(a, b)| [(a, b), (b, a)].into_iter().find(across)).zip(test.key_type.as_ref())
            {
                Some(((ours, theirs), key_type)) => keys.push(Key {
                    left: left_more.column(ours.clone(), key_type),
                    right: right_more.column(theirs.clone().moved(|index| index - widths.0), key_type),
                    nulls_match: matches!(test.expr, Expr::Compare(_, Comparison::NotDistinct, _)),
                }),
                None => others.push(test.expr.clone()),
            }
        }
        if keys.is_empty() && kind == JoinKind::Full {
            return self.full_join_without_keys(left, right, tests);
        }
        left_more.apply(&mut left);
        right_more.apply(&mut right);
        let first_right = left.columns.len();
        let placed = |index: usize| index.checked_sub(widths.0).map_or(index, |own| first_right + own);
        let condition = others.into_iter().map(|test| test.moved(placed)).reduce(Expr::and);

        let mut columns = [&left.columns[..], &right.columns[..]].concat();
        let passing = condition.as_ref().map_or(1.0, |test| estimate::share(test, &columns));
        let rows = rows.unwrap_or_else(|| estimate_rows(kind, &left, &right, &keys, passing));
        for key in &keys {
            let (ours, theirs) = (key.left.index, first_right + key.right.index);
            let common = common_keys(&columns[ours], &columns[theirs]);
            for (index, _) in [(ours, Side::Probe), (theirs, Side::Build)]
                .into_iter()
                .filter(|(_, side)| !kind.keeps_unmatched(*side))
            {
                columns[index].distinct = common;
            }
        }
        let mut output: Vec<usize> = match kind {
            JoinKind::Exists(Side::Probe, _) => (0..widths.0).collect(),
            JoinKind::Exists(Side::Build, _) => (first_right..first_right + widths.1).collect(),
            _ => (0..widths.0 + widths.1).map(placed).collect(),
        };
        if let JoinKind::Exists(_, Presence::Mark) = kind {
            output.push(columns.len());
            columns.push(Attribute::new("matched", &DataType::Boolean, rows));
        }
        let columns = output.iter().map(|&index| columns[index].clone()).collect();
        let join = Join {
            kind,
            // Set once that side is sealed.
            build: mapfold_job::StageId(usize::MAX),
            probe_types: left.types(),
            build_types: right.types(),
            probe_keys: keys.iter().map(|key| key.left.clone()).collect(),
            build_keys: keys.iter().map(|key| key.right.clone()).collect(),
            nulls_match: keys.iter().map(|key| key.nulls_match).collect(),
            condition,
            output,
        };
        self.place(join, left, right, columns, rows)
    }

    fn place(&mut self, mut join: Join, mut probe: Flow, mut build: Flow, columns: Vec<Attribute>, rows: f64) -> Flow {
        let cost = |flow: &Flow, side| match (join.kind.tracks(side), join.probe_keys.is_empty()) {
            (false, _) => flow.bytes(),
            (true, false) => flow.bytes() * SHUFFLE_HANDICAP,
            (true, true) => f64::INFINITY,
        };
        if cost(&probe, Side::Probe) < cost(&build, Side::Build) {
            join.mirror(&mut join.build.clone());
            std::mem::swap(&mut probe, &mut build);
        }
        if join.probe_keys.is_empty() {
            join.build = self.seal(build, Shuffle::Whole).stage;
            // Few rows may make much work here, so they are divided anew.
            if self.stages[join.build.0].estimated_rows > 1 {
                probe = self.seal(probe, Shuffle::Whole).read(Source::Spread);
            }
            probe.push(Step::Join(join));
            probe.columns = columns;
            probe.set_rows(rows);
            return probe;
        }
        let build = self.seal(build, Shuffle::Hash(join.build_keys.clone()));
        join.build = build.stage;
        let probe = self.seal(probe, Shuffle::Hash(join.probe_keys.clone()));
        self.stages[probe.stage.0].after = Some(build.stage);
        self.add_sieves(&join, &probe, &build);
        Flow::new(Source::Join { probe: probe.stage, join }, columns, rows)
    }

    /// Neither side of it can be broadcast, so it is a left join and the right rows that are left.
    fn full_join_without_keys(&mut self, left: Flow, right: Flow, tests: Vec<Test>) -> Flow {
        let (left, right) = (self.share(left), self.share(right));
        let mut join = |kind| {
            self.join(kind, left.clone().read(Source::Spread), right.clone().read(Source::Spread), tests.clone(), None)
        };
        let mut all = join(JoinKind::Outer(Side::Probe));
        let mut rest = join(JoinKind::Exists(Side::Build, Presence::KeepUnmatched));
        let null = |column: &Attribute| Expr::Cast {
            value: Expr::literal(datafusion_common::ScalarValue::Null).into(),
            to: column.data_type.clone(),
            null_on_error: false,
        };
        let padded = left.columns.iter().map(null).chain((0..right.columns.len()).map(|index| rest.expr(index)));
        rest.project(padded.collect(), all.columns.clone());
        all.append(rest);
        all
    }
}

struct Key {
    left: Column,
    right: Column,
    nulls_match: bool,
}

/// How many values two key columns have in common, if each is a random part of the smaller domain.
pub(super) fn common_keys(a: &Attribute, b: &Attribute) -> f64 {
    let domain = a.domain.min(b.domain);
    (domain * (a.distinct / domain).min(1.0) * (b.distinct / domain).min(1.0)).max(1.0)
}

fn estimate_rows(kind: JoinKind, left: &Flow, right: &Flow, keys: &[Key], passing: f64) -> f64 {
    let ends = || keys.iter().map(|key| (&left.columns[key.left.index], &right.columns[key.right.index]));
    let each = ends().map(|(a, b)| common_keys(a, b) / a.distinct / b.distinct).product::<f64>();
    // Several columns together have no more values than the smaller table has rows.
    let floor = ends().skip(1).map(|(a, b)| 1.0 / a.table_rows.min(b.table_rows)).fold(0.0, f64::max);
    let pairs = left.rows * right.rows * each.max(floor) * passing;
    let own = |side| if side == Side::Probe { left.rows } else { right.rows };
    match kind {
        JoinKind::Inner => pairs,
        JoinKind::Outer(side) => pairs.max(own(side)),
        JoinKind::Full => pairs.max(left.rows).max(right.rows),
        JoinKind::Exists(side, Presence::KeepMatched) => {
            let found =
                ends().map(|(a, b)| common_keys(a, b) / if side == Side::Probe { a.distinct } else { b.distinct });
            pairs.min(own(side) * found.fold(1.0, f64::min))
        }
        JoinKind::Exists(side, Presence::KeepUnmatched) => own(side) / 2.0,
        JoinKind::Exists(side, Presence::Mark) => own(side),
    }
}
