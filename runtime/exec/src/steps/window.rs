//! Window functions over sorted rows, holding no more than their frames. Ranks are counted here;
//! the rest run in the library's streaming operator. The planner has turned frames that need a
//! whole partition into a GROUP BY and a join.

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

use super::stock::{Stock, physical_argument, physical_column, physical_order};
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
    /// Reads the input, the `counts`, and the order keys with floats in one form.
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

    fn start_stock(&self) -> Stock {
        let group = physical_column(self.width + RANKS.len());
        let mut order = physical_order(&self.plan.order);
        for (position, key) in order.iter_mut().enumerate() {
            key.expr = physical_column(self.width + self.counts.len() + position);
        }
        let sorted = [PhysicalSortExpr::new_default(group.clone())].into_iter().chain(order.clone()).collect();
        let calls: Vec<WindowCall> = self.plan.calls.iter().filter(|call| rank(call).is_none()).cloned().collect();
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

    /// Picks the input and each call's column from rows that have been through all of the above.
    fn arrange(plan: &mapfold_job::Window, width: usize, full: &Batch) -> Result<Batch> {
        let mut batch = full.select(0..width);
        let mut from_stock = width + RANKS.len() + 1 + plan.order.len()..;
        for call in &plan.calls {
            let index = rank(call).map(|rank| width + rank).or_else(|| from_stock.next());
            batch.columns.push(conform(&full.columns[index.expect("a range is endless")], &call.data_type)?);
        }
        Ok(batch)
    }
}

impl Operator for Window {
    fn push(&mut self, mut batch: Batch, emit: Emit) -> Result<()> {
        self.width = batch.columns.len();
        let counts = self.count(&batch)?;
        batch.columns.extend(counts.map(|counts| Arc::new(Int64Array::from(counts)) as ArrayRef));
        if self.stock.is_none() && self.plan.calls.iter().any(|call| rank(call).is_none()) {
            self.stock = Some(self.start_stock());
        }
        let mut deliver = |full: Batch| emit(Self::arrange(&self.plan, self.width, &full)?);
        let Some(stock) = &mut self.stock else { return deliver(batch) };
        for key in &self.plan.order {
            batch.columns.push(normalise(&batch.columns[key.column.index]));
        }
        stock.push(batch, &mut deliver)
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        let Some(stock) = &mut self.stock else { return Ok(()) };
        stock.finish(&mut |full| emit(Self::arrange(&self.plan, self.width, &full)?))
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
