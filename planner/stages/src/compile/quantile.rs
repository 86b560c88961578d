//! A quantile's state is all of its group's values. Where those would not fit in a task's memory,
//! the rows are sorted and numbered instead, and only the one at the quantile reaches the aggregate.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use mapfold_job::{
    AggregateCall, Column, Comparison, Expr, Frame, FrameEdge, FrameUnit, Literal, SortKey, Window, WindowCall,
};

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

    pub(super) fn sort_for_quantiles(
        &mut self,
        mut flow: Flow,
        keys: &[Column],
        mut calls: Vec<Call>,
    ) -> Result<(Flow, Vec<Call>)> {
        let groups = estimate::groups(keys.iter().map(|key| &flow.columns[key.index]), flow.rows);
        if !self.outgrows_task(flow.rows / groups) {
            return Ok((flow, calls));
        }
        for (call, _) in calls.iter_mut().filter(|(_, distinct)| !distinct) {
            let Some((value, fraction)) = quantile(call) else { continue };
            let (groups, width): (Vec<Column>, _) =
                (keys.iter().chain(&call.filter).cloned().collect(), flow.columns.len());
            let window = |order, calls| Window { groups: groups.clone(), order, calls };
            let (own, by_value) =
                (Expr::Column(value.clone()), SortKey { column: value.clone(), descending: false, nulls_first: false });
            let interpolates = call.function != "quantile_disc" && value.data_type == DataType::Float64;
            let mut along = vec![window_call("row_number", Vec::new(), DataType::Int64)];
            along.extend(interpolates.then(|| window_call("lead", vec![own.clone()], DataType::Float64)));
            flow = self.join_totals(
                flow,
                window(Vec::new(), vec![window_call("count", vec![own.clone()], DataType::Int64)]),
            )?;
            flow = self.stream(flow, window(vec![by_value], along));

            let float =
                |index| Expr::Cast { value: flow.expr(index).into(), to: DataType::Float64, null_on_error: false };
            let (count, number, mut extension) = (float(width), float(width + 1), Extension::of(&flow));
            let wanted_number = if interpolates {
                let place = of(of(count, "-", Expr::literal(1.0)), "*", Expr::literal(fraction));
                let between = between(own, flow.expr(width + 2), of(place.clone(), "-", floor(place.clone())));
                call.args[0] = Expr::Column(extension.column(between, &DataType::Float64));
                of(floor(place), "+", Expr::literal(1.0))
            } else {
                let above = floor(of(count.clone(), "-", of(count.clone(), "*", Expr::literal(fraction))));
                Expr::Call { function: "greatest".into(), args: vec![of(count, "-", above), Expr::literal(1.0)] }
            };
            let test = call
                .filter
                .take()
                .map(Expr::Column)
                .into_iter()
                .fold(number.compare(Comparison::Equal, wanted_number), Expr::and);
            call.filter = Some(extension.column(test, &DataType::Boolean));
            extension.apply(&mut flow);
        }
        Ok((flow, calls))
    }
}

/// The values and the fraction of a call that is one quantile.
fn quantile(call: &AggregateCall) -> Option<(Column, f64)> {
    match (call.function.as_str(), &call.args[..]) {
        ("median", [Expr::Column(value)]) => Some((value.clone(), 0.5)),
        (
            "quantile_cont" | "quantile_disc",
            [Expr::Column(value), Expr::Literal(Literal(ScalarValue::Float64(fraction)))],
        ) => fraction.filter(|fraction| (0.0..=1.0).contains(fraction)).map(|fraction| (value.clone(), fraction)),
        _ => None,
    }
}

/// The value that lies `share` of the way from `low` to `high`.
fn between(low: Expr, high: Expr, share: Expr) -> Expr {
    let is_low = share
        .clone()
        .compare(Comparison::Equal, Expr::literal(0.0))
        .or(low.clone().compare(Comparison::Equal, high.clone()));
    let mixed = of(of(low.clone(), "*", of(Expr::literal(1.0), "-", share.clone())), "+", of(high, "*", share));
    Expr::choose(vec![(is_low, low)], mixed)
}

fn of(left: Expr, symbol: &str, right: Expr) -> Expr {
    Expr::Operator(left.into(), symbol.into(), right.into())
}

fn floor(value: Expr) -> Expr {
    Expr::Call { function: "floor".into(), args: vec![value] }
}

fn window_call(function: &str, args: Vec<Expr>, data_type: DataType) -> WindowCall {
    WindowCall {
        function: function.into(),
        is_aggregate: function == "count",
        args,
        filter: None,
        frame: Frame { unit: FrameUnit::Rows, start: FrameEdge::Current, end: FrameEdge::Current },
        distinct: false,
        ignore_nulls: false,
        data_type,
    }
}
