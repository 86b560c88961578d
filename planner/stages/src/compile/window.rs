//! Window functions. Those that stream over sorted rows get a shuffle and a sort. Those that
//! need a whole partition become a GROUP BY and a join, so no partition has to fit in memory.

use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::expr::NullTreatment;
use datafusion_expr::{
    self as logical, Operator, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use mapfold_job::{
    AggregateCall, Column, Comparison, Expr, Frame, FrameEdge, FrameUnit, JoinKind, Literal, Shuffle, Sort, SortKey,
    Source, Step, Window, WindowCall,
};

use super::expr::{Inputs, unaliased};
use super::flow::{Attribute, Extension, Flow};
use super::join::Test;
use super::{Compiler, unsupported};
use crate::Result;

/// Says that only rows whose `column` is at most `rows` are wanted.
#[derive(Clone, Copy)]
pub(super) struct Top {
    column: usize,
    rows: u64,
}

impl Top {
    pub fn of(predicate: &logical::Expr, schema: &DFSchema) -> Option<Self> {
        logical::utils::split_conjunction(predicate).into_iter().find_map(|test| {
            let logical::Expr::BinaryExpr(test) = test else { return None };
            let (column, operator, value) = match (test.left.try_as_col(), test.right.try_as_col()) {
                (Some(column), None) => (column, test.op, &test.right),
                (None, Some(column)) => (column, test.op.swap()?, &test.left),
                _ => return None,
            };
            let &ScalarValue::Int64(Some(value)) = value.as_literal()? else { return None };
            let rows = match operator {
                Operator::Eq | Operator::LtEq => value,
                Operator::Lt => value.checked_sub(1)?,
                _ => return None,
            };
            Some(Self { column: schema.index_of_column(column).ok()?, rows: rows.try_into().ok()? })
        })
    }

    /// The same demand on a projection's input.
    pub fn through(self, exprs: &[logical::Expr], input: &DFSchema) -> Option<Self> {
        Some(Self { column: input.index_of_column(unaliased(&exprs[self.column]).try_as_col()?).ok()?, ..self })
    }
}

/// Calls that are computed together, and the position of each among all of a node's calls.
struct Pass {
    window: Window,
    is_whole: bool,
    positions: Vec<usize>,
}

impl Compiler<'_> {
    pub(super) fn window(&mut self, plan: &logical::Window, top: Option<Top>) -> Result<Flow> {
        let mut flow = self.flow(&plan.input)?;
        let width = flow.columns.len();
        let mut inputs = Inputs {
            compiler: self,
            schema: plan.input.schema(),
            columns: &flow.columns,
            extension: Extension::of(&flow),
        };
        let mut passes: Vec<Pass> = Vec::new();
        for (position, expr) in plan.window_expr.iter().enumerate() {
            let logical::Expr::WindowFunction(function) = unaliased(expr) else { return Err(unsupported(expr)) };
            let own = &function.params;
            let call = WindowCall {
                function: function.fun.name().into(),
                is_aggregate: matches!(function.fun, WindowFunctionDefinition::AggregateUDF(_)),
                args: inputs.arguments(&own.args)?,
                filter: own.filter.as_deref().map(|test| inputs.column(test)).transpose()?,
                frame: frame(&own.window_frame),
                distinct: own.distinct,
                ignore_nulls: own.null_treatment == Some(NullTreatment::IgnoreNulls),
                data_type: plan.schema.field(width + position).data_type().clone(),
            };
            let (groups, order) = (inputs.columns(&own.partition_by)?, inputs.order(&own.order_by)?);
            let is_whole = needs_whole_partition(&call, &order);
            let same =
                |pass: &Pass| (&pass.window.groups, &pass.window.order, pass.is_whole) == (&groups, &order, is_whole);
            let index = passes.iter().position(same).unwrap_or_else(|| {
                passes.push(Pass {
                    window: Window { groups, order, calls: Vec::new() },
                    is_whole,
                    positions: Vec::new(),
                });
                passes.len() - 1
            });
            passes[index].window.calls.push(call);
            passes[index].positions.push(position);
        }
        inputs.extension.apply(&mut flow);
        if let (Some(top), [Pass { window, .. }]) = (top.filter(|top| top.column >= width), &passes[..])
            && window.calls.iter().all(|call| matches!(call.function.as_str(), "row_number" | "rank"))
            && let Some(by) = window.order.first()
        {
            flow.push(Step::Best { groups: window.groups.clone(), by: by.clone(), rows: top.rows });
        }
        let mut output: Vec<usize> = (0..width + plan.window_expr.len()).collect();
        for Pass { window, is_whole, positions } in passes {
            positions.iter().zip(flow.columns.len()..).for_each(|(position, index)| output[width + position] = index);
            flow = if is_whole { self.join_totals(flow, window)? } else { self.stream(flow, window) };
        }
        flow.select(&output);
        Ok(flow)
    }

    pub(super) fn stream(&mut self, flow: Flow, window: Window) -> Flow {
        let ascending = |column: &Column| SortKey { column: column.clone(), descending: false, nulls_first: false };
        let keys = window.groups.iter().map(ascending).chain(window.order.iter().cloned()).collect();
        let mut flow = if window.groups.is_empty() || flow.is_one_task() {
            let sorted = self.sort(flow, keys, None);
            self.gather(sorted)
        } else {
            let sort = Sort { keys, limit: None };
            self.seal(flow, Shuffle::Hash(window.groups.clone())).read(|stage| Source::Sort { stage, sort })
        };
        flow.columns.extend(window.calls.iter().map(|call| Attribute::new(&call.function, &call.data_type, flow.rows)));
        flow.push(Step::Window(window));
        flow
    }

    pub(super) fn join_totals(&mut self, flow: Flow, Window { groups, order, calls }: Window) -> Result<Flow> {
        let (width, count, sealed) = (flow.columns.len(), calls.len(), self.share(flow));
        let calls = calls.into_iter().map(
            |WindowCall { function, args, filter, distinct, ignore_nulls, data_type, .. }| {
                let order = if distinct { Vec::new() } else { order.clone() };
                (AggregateCall { function, args, filter, order, ignore_nulls, data_type }, distinct)
            },
        );
        let totals = self.group(sealed.clone().read(Source::Spread), groups.clone(), calls.collect(), Vec::new())?;
        let same_group = |(index, column): (usize, &Column)| {
            let own = Expr::Column(Column { index: width + index, ..column.clone() });
            Test {
                expr: Expr::Column(column.clone()).compare(Comparison::NotDistinct, own),
                key_type: Some(column.data_type.clone()),
            }
        };
        let tests = groups.iter().enumerate().map(same_group).collect();
        let mut flow =
            self.join(JoinKind::Inner, sealed.clone().read(Source::Spread), totals, tests, Some(sealed.rows));
        let first = width + groups.len();
        flow.select(&(0..width).chain(first..first + count).collect::<Vec<_>>());
        Ok(flow)
    }
}

fn needs_whole_partition(call: &WindowCall, order: &[SortKey]) -> bool {
    let Frame { unit, start, end } = &call.frame;
    let reads_frame = call.is_aggregate || matches!(call.function.as_str(), "first_value" | "last_value" | "nth_value");
    let all_are_peers = order.is_empty() && *unit != FrameUnit::Rows;
    let reaches_all = |edge: &FrameEdge| edge.is_unbounded() || (all_are_peers && *edge == FrameEdge::Current);
    reads_frame && reaches_all(start) && reaches_all(end)
}

fn frame(frame: &WindowFrame) -> Frame {
    let unit = match frame.units {
        WindowFrameUnits::Rows => FrameUnit::Rows,
        WindowFrameUnits::Range => FrameUnit::Range,
        WindowFrameUnits::Groups => FrameUnit::Groups,
    };
    let edge = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::Preceding(distance) => FrameEdge::Preceding(Literal(distance.clone())),
        WindowFrameBound::CurrentRow => FrameEdge::Current,
        WindowFrameBound::Following(distance) => FrameEdge::Following(Literal(distance.clone())),
    };
    Frame { unit, start: edge(&frame.start_bound), end: edge(&frame.end_bound) }
}
