//! GROUP BY as a combine and a reduce. Grouping sets first repeat each row once for each set.
//! DISTINCT aggregates take two rounds: the first makes their arguments distinct as keys.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::expr::NullTreatment;
use datafusion_expr::{self as logical, GroupingSet};
use mapfold_job::{AggregateCall, Aggregation, Column, Comparison, Expr, Literal, Shuffle, SortKey, Source, Step};

use super::expr::{Inputs, null, unaliased};
use super::flow::{Attribute, Extension, Flow};
use super::{Compiler, estimate, unsupported};
use crate::Result;

/// An aggregate, and whether it is of distinct values.
pub(super) type Call = (AggregateCall, bool);

impl Compiler<'_> {
    pub(super) fn aggregate(&mut self, plan: &logical::Aggregate) -> Result<Flow> {
        let mut flow = self.flow(&plan.input)?;
        let mut inputs = Inputs {
            compiler: self,
            schema: plan.input.schema(),
            columns: &flow.columns,
            extension: Extension::of(&flow),
        };
        let key_exprs = logical::utils::grouping_set_to_exprlist(&plan.group_expr)?;
        let mut keys = inputs.columns(key_exprs.iter().copied())?;
        let results = &plan.schema.fields()[plan.schema.fields().len() - plan.aggr_expr.len()..];
        let mut calls = Vec::new();
        for (expr, field) in plan.aggr_expr.iter().zip(results) {
            let logical::Expr::AggregateFunction(call) = unaliased(expr) else { return Err(unsupported(expr)) };
            let own = &call.params;
            let compiled = AggregateCall {
                function: call.func.name().into(),
                args: inputs.arguments(&own.args)?,
                filter: own.filter.as_deref().map(|test| inputs.column(test)).transpose()?,
                order: inputs.order(&own.order_by)?,
                ignore_nulls: own.null_treatment == Some(NullTreatment::IgnoreNulls),
                data_type: field.data_type().clone(),
            };
            calls.push((compiled, own.distinct));
        }
        inputs.extension.apply(&mut flow);
        let when_empty = match plan.group_expr.first() {
            Some(logical::Expr::GroupingSet(GroupingSet::GroupingSets(sets))) => {
                let sets: Vec<Vec<bool>> =
                    sets.iter().map(|set| key_exprs.iter().map(|key| set.contains(key)).collect()).collect();
                expand_sets(&mut flow, &mut keys, &sets, plan.schema.field(key_exprs.len()).data_type())?
            }
            Some(other @ logical::Expr::GroupingSet(_)) => return Err(unsupported(other)),
            Some(_) => Vec::new(),
            None => vec![Vec::new()],
        };
        self.group(flow, keys, calls, when_empty)
    }

    /// The result has the keys and then the calls.
    pub(super) fn group(
        &mut self,
        flow: Flow,
        keys: Vec<Column>,
        mut calls: Vec<Call>,
        when_empty: Vec<Vec<Literal>>,
    ) -> Result<Flow> {
        for (call, distinct) in &mut calls {
            *distinct &= !matches!(call.function.as_str(), "min" | "max");
        }
        let (flow, calls) = self.sort_for_quantiles(flow, &keys, calls)?;
        if calls.iter().any(|(_, distinct)| *distinct) {
            return self.group_twice(flow, &keys, calls, when_empty);
        }
        Ok(self
            .reduce(flow, Aggregation { keys, calls: calls.into_iter().map(|(call, _)| call).collect(), when_empty }))
    }

    /// Each different row once.
    pub(super) fn distinct(&mut self, flow: Flow) -> Flow {
        let keys = (0..flow.columns.len()).map(|index| flow.column(index)).collect();
        self.reduce(flow, Aggregation { keys, calls: Vec::new(), when_empty: Vec::new() })
    }

    fn reduce(&mut self, flow: Flow, aggregation: Aggregation) -> Flow {
        let mut columns: Vec<Attribute> = aggregation.keys.iter().map(|key| flow.columns[key.index].clone()).collect();
        let rows = estimate::groups(columns.iter(), flow.rows);
        let result = |call: &AggregateCall| Attribute::new(&crate::explain::call_words(call), &call.data_type, rows);
        columns.extend(aggregation.calls.iter().map(result));
        let aggregation = Arc::new(aggregation);
        let stage = self.add_stage(flow.pipelines, Shuffle::Combine(aggregation.clone()), rows);
        Flow::new(Source::Reduce { stage, aggregation }, columns, rows)
    }

    /// Each row goes into the first round once for each set of DISTINCT arguments, and once more
    /// for the plain aggregates, which are complete after that round. A branch number tells the
    /// second round which groups each call is to read.
    fn group_twice(
        &mut self,
        mut flow: Flow,
        keys: &[Column],
        calls: Vec<Call>,
        mut when_empty: Vec<Vec<Literal>>,
    ) -> Result<Flow> {
        let mut branches: Vec<Vec<usize>> = Vec::new();
        let mut branch_of = Vec::new();
        for (call, distinct) in &calls {
            let read = if *distinct { call.columns() } else { Vec::new() };
            let same = calls
                .iter()
                .zip(&branch_of)
                .find(|((other, also), _)| also == distinct && (!distinct || other.columns() == read));
            branch_of.push(same.map(|(_, &branch)| branch).unwrap_or_else(|| {
                branches.push(read);
                branches.len() - 1
            }));
        }
        let mut copied = branches.concat();
        copied.sort_unstable();
        copied.dedup();

        // After the input come a copy of each DISTINCT argument, and the branch number.
        let width = flow.columns.len();
        let number = |branch: usize| Expr::literal(branch as i32);
        let mut first_keys = keys.to_vec();
        if branches.len() == 1 {
            first_keys.extend(copied.iter().map(|&index| flow.column(index)));
        } else {
            let list = |(branch, read): (usize, &Vec<usize>)| {
                let copy = |index: &usize| match read.contains(index) {
                    true => Ok(flow.expr(*index)),
                    false => null(&flow.columns[*index]).map(Expr::literal),
                };
                let input = (0..width).map(|index| Ok(flow.expr(index)));
                input.chain(copied.iter().map(copy)).chain([Ok(number(branch))]).collect()
            };
            flow.push(Step::Expand(branches.iter().enumerate().map(list).collect::<Result<_>>()?));
            flow.columns.extend(copied.iter().map(|&index| flow.columns[index].clone()).collect::<Vec<_>>());
            flow.columns.push(Attribute::new("branch", &DataType::Int32, branches.len() as f64));
            first_keys.extend((width..flow.columns.len()).map(|index| flow.column(index)));
        }
        let in_branch = |flow: &Flow, extension: &mut Extension, column: usize, branch, call: &mut AggregateCall| {
            if branches.len() > 1 {
                let test = flow.expr(column).compare(Comparison::Equal, number(branch));
                let test = call.filter.take().into_iter().fold(test, |test, own| test.and(Expr::Column(own)));
                call.filter = Some(extension.column(test, &DataType::Boolean));
            }
        };

        let (mut plain, mut extension) = (Vec::new(), Extension::of(&flow));
        let mut first_when_empty = Vec::new();
        for ((call, _), &branch) in calls.iter().zip(&branch_of).filter(|((_, distinct), _)| !distinct) {
            plain.push(call.clone());
            in_branch(&flow, &mut extension, flow.columns.len() - 1, branch, plain.last_mut().expect("just pushed"));
            for mut key in when_empty.drain(..) {
                key.extend(
                    copied.iter().map(|&index| null(&flow.columns[index]).map(Literal)).collect::<Result<Vec<_>>>()?,
                );
                key.push(Literal((branch as i32).into()));
                first_when_empty.push(key);
            }
        }
        extension.apply(&mut flow);
        let first_result = first_keys.len();
        let mut flow = self.reduce(flow, Aggregation { keys: first_keys, calls: plain, when_empty: first_when_empty });

        let (mut second, mut extension, mut results) = (Vec::new(), Extension::of(&flow), first_result..);
        for ((mut call, distinct), branch) in calls.into_iter().zip(branch_of) {
            if distinct {
                move_columns(&mut call, |index| keys.len() + copied.partition_point(|&other| other < index));
            } else {
                let function = if call.data_type.is_numeric() { "max" } else { "first_value" }.into();
                let args = results.next().map(|index| flow.expr(index)).into_iter().collect();
                call = AggregateCall { function, args, filter: None, order: Vec::new(), ignore_nulls: false, ..call };
            }
            in_branch(&flow, &mut extension, first_result.saturating_sub(1), branch, &mut call);
            second.push(call);
        }
        extension.apply(&mut flow);
        let keys = (0..keys.len()).map(|index| flow.column(index)).collect();
        Ok(self.reduce(flow, Aggregation { keys, calls: second, when_empty }))
    }
}

fn move_columns(call: &mut AggregateCall, position: impl Fn(usize) -> usize) {
    call.args = std::mem::take(&mut call.args).into_iter().map(|arg| arg.moved(&position)).collect();
    for column in call.filter.iter_mut().chain(call.order.iter_mut().map(|SortKey { column, .. }| column)) {
        column.index = position(column.index);
    }
}

/// Adds a copy of the keys, NULL outside the set, and the set's id: a bit for each key that it
/// leaves out, the last key lowest, and above them how often the same set came before. Returns
/// the keys of the grand totals.
fn expand_sets(
    flow: &mut Flow,
    keys: &mut Vec<Column>,
    sets: &[Vec<bool>],
    id_type: &DataType,
) -> Result<Vec<Vec<Literal>>> {
    let (mut lists, mut when_empty, width) = (Vec::new(), Vec::new(), flow.columns.len());
    for (position, set) in sets.iter().enumerate() {
        let repeats = sets[..position].iter().filter(|other| *other == set).count() as u64;
        let id =
            ScalarValue::from(set.iter().fold(repeats, |id, &has| (id << 1) | u64::from(!has))).cast_to(id_type)?;
        let nulls = keys.iter().map(|key| null(&flow.columns[key.index]).map(Literal)).collect::<Result<Vec<_>>>()?;
        let copy = |((key, null), &has): ((&Column, &Literal), &bool)| match has {
            true => Expr::Column(key.clone()),
            false => Expr::Literal(null.clone()),
        };
        let copies = keys.iter().zip(&nulls).zip(set).map(copy);
        lists.push((0..width).map(|index| flow.expr(index)).chain(copies).chain([Expr::literal(id.clone())]).collect());
        if !set.contains(&true) {
            when_empty.push(nulls.into_iter().chain([Literal(id)]).collect());
        }
    }
    flow.push(Step::Expand(lists));
    flow.rows *= sets.len() as f64;
    flow.columns.extend(keys.iter().map(|key| flow.columns[key.index].clone()).collect::<Vec<_>>());
    flow.columns.push(Attribute::new("grouping set", id_type, sets.len() as f64));
    *keys = (width..flow.columns.len()).map(|index| flow.column(index)).collect();
    Ok(when_empty)
}
