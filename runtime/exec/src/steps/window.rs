//! Window functions over sorted rows, holding no more than their frames. Ranks are counted here,
//! the common functions are [`Framed`], and the rest run in the library's streaming operator. The
//! planner has turned frames that need a whole partition into a GROUP BY and a join.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp::distinct;
use datafusion_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};
use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_plan::windows::{BoundedWindowAggExec, create_window_expr};
use datafusion_physical_plan::{ExecutionPlan, InputOrderMode};
use mapfold_job::{Frame, FrameEdge, FrameUnit, WindowCall};

use super::frames::Framed;
use super::stock::{Stock, physical_argument, physical_column, physical_order};
use super::waiting::Waiting;
use crate::batch::{conform, flat};
use crate::context::{Context, Emit, Operator};
use crate::expr::unknown;
use crate::keys::normalise;
use crate::{Batch, Result};

const RANKS: [&str; 3] = ["row_number", "rank", "dense_rank"];

pub(crate) struct Window {
    plan: mapfold_job::Window,
    groups: Changes,
    peers: Changes,
    /// The latest row's values of the `RANKS`, and the number of its group.
    counts: [i64; 4],
    /// For each call, if it is one of these.
    framed: Vec<Option<Framed>>,
    /// Rows, with their `counts`, that still lack a framed result.
    waiting: Waiting,
    /// Reads the input, the `counts`, the order keys with floats in one form, and the framed results.
    stock: Option<Stock>,
    /// How many columns the input has.
    width: usize,
    context: Context,
}

/// Finds the rows whose keys differ from those of the row before.
struct Changes {
    columns: Vec<usize>,
    last: Vec<ArrayRef>,
}

impl Changes {
    fn find(&mut self, batch: &Batch) -> Result<BooleanBuffer> {
        let mut changed = BooleanBuffer::new_unset(batch.rows);
        for (position, &index) in self.columns.iter().enumerate() {
            let column = normalise(&flat(&batch.columns[index])?);
            let latest = column.slice(batch.rows - 1, 1);
            if self.last.len() == position {
                self.last.push(column.slice(0, 1));
            }
            let carried = std::mem::replace(&mut self.last[position], latest);
            let before = arrow::compute::concat(&[&carried, &column.slice(0, batch.rows - 1)])?;
            changed = match column.data_type().is_nested() {
                false => &changed | distinct(&before, &column)?.values(),
                true => {
                    let compare = make_comparator(&before, &column, SortOptions::default())?;
                    &changed | &BooleanBuffer::collect_bool(batch.rows, |row| compare(row, row).is_ne())
                }
            };
        }
        Ok(changed)
    }
}

fn rank(call: &WindowCall) -> Option<usize> {
    RANKS.iter().position(|name| *name == call.function)
}

impl Window {
    pub fn new(plan: &mapfold_job::Window, context: &Context) -> Self {
        let changes = |columns| Changes { columns, last: Vec::new() };
        Self {
            plan: plan.clone(),
            groups: changes(plan.groups.iter().map(|column| column.index).collect()),
            peers: changes(plan.order.iter().map(|key| key.column.index).collect()),
            counts: [0, 1, 1, 0],
            framed: plan.calls.iter().map(|call| Framed::new(call, &plan.order)).collect(),
            waiting: Waiting::new(context),
            stock: None,
            width: 0,
            context: context.clone(),
        }
    }

    fn count(&mut self, batch: &Batch) -> Result<[Vec<i64>; 4]> {
        let (groups, peers) = (self.groups.find(batch)?, self.peers.find(batch)?);
        let mut columns: [Vec<i64>; 4] = std::array::from_fn(|_| Vec::with_capacity(batch.rows));
        for (new_group, new_peers) in groups.iter().zip(&peers) {
            let [row, rank, dense_rank, group] = self.counts;
            self.counts = match (new_group, new_peers) {
                (true, _) => [1, 1, 1, group + 1],
                (false, true) => [row + 1, row + 1, dense_rank + 1, group],
                (false, false) => [row + 1, rank, dense_rank, group],
            };
            columns.iter_mut().zip(self.counts).for_each(|(column, count)| column.push(count));
        }
        Ok(columns)
    }

    fn stock_calls(&self) -> impl Iterator<Item = &WindowCall> {
        let calls = self.plan.calls.iter().zip(&self.framed);
        calls.filter(|(call, framed)| rank(call).is_none() && framed.is_none()).map(|(call, _)| call)
    }

    fn start_stock(&self) -> Stock {
        let group = physical_column(self.width + RANKS.len());
        let mut order = physical_order(&self.plan.order);
        for (position, key) in order.iter_mut().enumerate() {
            key.expr = physical_column(self.width + self.counts.len() + position);
        }
        let sorted = [PhysicalSortExpr::new_default(group.clone())].into_iter().chain(order.clone()).collect();
        let calls: Vec<WindowCall> = self.stock_calls().cloned().collect();
        let build = move |input: Arc<dyn ExecutionPlan>| {
            let expr = |(index, call): (usize, &WindowCall)| {
                let function = match call.is_aggregate {
                    true => mapfold_functions::aggregate(&call.function).map(WindowFunctionDefinition::AggregateUDF),
                    false => mapfold_functions::window(&call.function).map(WindowFunctionDefinition::WindowUDF),
                };
                Ok(create_window_expr(
                    &function.ok_or_else(|| unknown(&call.function))?,
                    format!("{} {index}", call.function),
                    &call.args.iter().map(physical_argument).collect::<Vec<_>>(),
                    std::slice::from_ref(&group),
                    &order,
                    Arc::new(frame(&call.frame)),
                    input.schema(),
                    call.ignore_nulls,
                    call.distinct,
                    call.filter.as_ref().map(|test| physical_column(test.index)),
                )?)
            };
            let exprs = calls.iter().enumerate().map(expr).collect::<Result<_>>()?;
            Ok(Arc::new(BoundedWindowAggExec::try_new(exprs, input, InputOrderMode::Sorted, false)?) as _)
        };
        Stock::new(sorted, &self.context, Box::new(build))
    }

    /// Passes on the waiting rows that have all their framed results.
    fn release(&mut self, is_last: bool, emit: Emit) -> Result<()> {
        // Where the input's columns and then each call's are, after all of the above.
        let mut from_frames = self.width + self.counts.len() + self.plan.order.len()..;
        let mut from_stock = from_frames.start + self.framed.iter().flatten().count()..;
        let place = |(call, framed): (&WindowCall, &Option<Framed>)| match framed {
            Some(_) => from_frames.next(),
            None => rank(call).map(|rank| self.width + rank).or_else(|| from_stock.next()),
        };
        let places: Vec<usize> = self.plan.calls.iter().zip(&self.framed).filter_map(place).collect();
        let mut deliver = |full: Batch| {
            let mut batch = full.select(0..self.width);
            for (call, &place) in self.plan.calls.iter().zip(&places) {
                batch.columns.push(conform(&full.columns[place], &call.data_type)?);
            }
            emit(batch.with_one_nan())
        };
        while let Some(mut batch) =
            self.waiting.pop(self.framed.iter().flatten().map(Framed::ready).min().unwrap_or(usize::MAX))?
        {
            for key in &self.plan.order {
                batch.columns.push(normalise(&batch.columns[key.column.index]));
            }
            for framed in self.framed.iter_mut().flatten() {
                batch.columns.push(framed.take(batch.rows)?);
            }
            match &mut self.stock {
                Some(stock) => stock.push(batch, &mut deliver)?,
                None => deliver(batch)?,
            }
        }
        self.stock.iter_mut().filter(|_| is_last).try_for_each(|stock| stock.finish(&mut deliver))
    }
}

impl Operator for Window {
    fn push(&mut self, mut batch: Batch, emit: Emit) -> Result<()> {
        self.width = batch.columns.len();
        let counts = self.count(&batch)?;
        self.framed.iter_mut().flatten().try_for_each(|framed| framed.add(&batch, &counts))?;
        batch.columns.extend(counts.map(|counts| Arc::new(Int64Array::from(counts)) as ArrayRef));
        if self.stock.is_none() && self.stock_calls().next().is_some() {
            self.stock = Some(self.start_stock());
        }
        self.waiting.push(batch)?;
        self.release(false, emit)
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        self.framed.iter_mut().flatten().for_each(|framed| framed.advance(true));
        self.release(true, emit)
    }
}

fn frame(frame: &Frame) -> WindowFrame {
    let units = match frame.unit {
        FrameUnit::Rows => WindowFrameUnits::Rows,
        FrameUnit::Range => WindowFrameUnits::Range,
        FrameUnit::Groups => WindowFrameUnits::Groups,
    };
    let bound = |edge: &FrameEdge| match edge {
        FrameEdge::Preceding(distance) => WindowFrameBound::Preceding(distance.0.clone()),
        FrameEdge::Current => WindowFrameBound::CurrentRow,
        FrameEdge::Following(distance) => WindowFrameBound::Following(distance.0.clone()),
    };
    WindowFrame::new_bounds(units, bound(&frame.start), bound(&frame.end))
}
