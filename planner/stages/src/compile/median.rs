//! A median's state is all of its group's values. Where those would not fit in a task's memory, the
//! rows are sorted instead, and only the one or two in the middle reach the aggregate.

use arrow::datatypes::DataType;
use mapfold_job::{Column, Comparison, Expr, Frame, FrameEdge, FrameUnit, SortKey, Window, WindowCall};

use super::aggregate::Call;
use super::flow::{Extension, Flow};
use super::{Compiler, estimate};
use crate::Result;

/// A value, and its copies while states are merged.
const BYTES_PER_VALUE: f64 = 32.0;

impl Compiler<'_> {
    /// Whether so many values are too many for one state.
    pub(super) fn outgrows_task(&self, values: f64) -> bool {
        values * BYTES_PER_VALUE > self.sizing.task_bytes as f64
    }

    pub(super) fn thin_out_medians(
        &mut self,
        mut flow: Flow,
        keys: &[Column],
        mut calls: Vec<Call>,
    ) -> Result<(Flow, Vec<Call>)> {
        let groups = estimate::groups(keys.iter().map(|key| &flow.columns[key.index]), flow.rows);
        if !self.outgrows_task(flow.rows / groups) {
            return Ok((flow, calls));
        }
        for (call, _) in calls.iter_mut().filter(|(call, distinct)| call.function == "median" && !distinct) {
            let [Expr::Column(value)] = &call.args[..] else { continue };
            let groups: Vec<Column> = keys.iter().chain(&call.filter).cloned().collect();
            let window = |function: &str, args, order| Window {
                groups: groups.clone(),
                order,
                calls: vec![counting(function, args)],
            };
            let by_value = SortKey { column: value.clone(), descending: false, nulls_first: false };
            flow = self.join_totals(flow, window("count", call.args.clone(), Vec::new()))?;
            flow = self.stream(flow, window("row_number", Vec::new(), vec![by_value]));

            // Twice a middle row's number is the count, or one or two more.
            let (count, number) = (flow.expr(flow.columns.len() - 2), flow.expr(flow.columns.len() - 1));
            let minus = |a: Expr, b: Expr| Expr::Operator(a.into(), "-".into(), b.into());
            let excess = minus(number.clone(), minus(count, number));
            let is = |comparison, bound: i64| excess.clone().compare(comparison, Expr::literal(bound));
            let is_middle = is(Comparison::GreaterOrEqual, 0).and(is(Comparison::LessOrEqual, 2));
            let mut extension = Extension::of(&flow);
            let test = call.filter.take().map(Expr::Column).into_iter().fold(is_middle, Expr::and);
            call.filter = Some(extension.column(test, &DataType::Boolean));
            extension.apply(&mut flow);
        }
        Ok((flow, calls))
    }
}

fn counting(function: &str, args: Vec<Expr>) -> WindowCall {
    WindowCall {
        function: function.into(),
        is_aggregate: !args.is_empty(),
        args,
        filter: None,
        frame: Frame { unit: FrameUnit::Rows, start: FrameEdge::Current, end: FrameEdge::Current },
        distinct: false,
        ignore_nulls: false,
        data_type: DataType::Int64,
    }
}
