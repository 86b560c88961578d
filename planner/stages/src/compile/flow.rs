//! Rows on their way: pipelines that more steps can be added to, and what is known of their rows.

use std::sync::Arc;

use arrow::datatypes::DataType;
use mapfold_job::{Column, Condition, Expr, Filter, Pipeline, Source, Step};

use super::estimate;

#[derive(Clone)]
pub(super) struct Flow {
    /// One for each branch of a UNION ALL. Their tasks' outputs, in order, are the rows.
    pub pipelines: Vec<Pipeline>,
    pub columns: Vec<Attribute>,
    pub rows: f64,
}

/// A column, and estimates of its values.
#[derive(Clone, Debug)]
pub(super) struct Attribute {
    pub name: Arc<str>,
    pub data_type: DataType,
    pub distinct: f64,
    /// The distinct values, and the rows, of the table that it came from, before any filter.
    pub domain: f64,
    pub table_rows: f64,
    pub range: Option<(f64, f64)>,
    pub bytes: f64,
}

impl Attribute {
    pub fn new(name: &str, data_type: &DataType, rows: f64) -> Self {
        let distinct = if data_type == &DataType::Boolean { rows.min(2.0) } else { rows }.max(1.0);
        Self {
            name: name.into(),
            data_type: data_type.clone(),
            distinct,
            domain: distinct,
            table_rows: rows.max(1.0),
            range: None,
            bytes: data_type.primitive_width().unwrap_or(24) as f64,
        }
    }

    pub fn at(&self, index: usize) -> Column {
        Column { index, name: self.name.clone(), data_type: self.data_type.clone() }
    }
}

impl Flow {
    pub fn new(source: Source, columns: Vec<Attribute>, rows: f64) -> Self {
        let mut flow = Self { pipelines: vec![Pipeline { source, steps: Vec::new() }], columns, rows };
        flow.set_rows(rows);
        flow
    }

    pub fn set_rows(&mut self, rows: f64) {
        self.rows = rows.clamp(1.0, 1e18);
        self.columns.iter_mut().for_each(|column| column.distinct = column.distinct.clamp(1.0, self.rows));
    }

    pub fn column(&self, index: usize) -> Column {
        self.columns[index].at(index)
    }

    pub fn expr(&self, index: usize) -> Expr {
        Expr::Column(self.column(index))
    }

    pub fn types(&self) -> Vec<DataType> {
        self.columns.iter().map(|column| column.data_type.clone()).collect()
    }

    pub fn bytes(&self) -> f64 {
        self.rows * (8.0 + self.columns.iter().map(|column| column.bytes).sum::<f64>())
    }

    pub fn is_one_task(&self) -> bool {
        match &self.pipelines[..] {
            [Pipeline { source: Source::Reduce { aggregation, .. }, .. }] => aggregation.keys.is_empty(),
            [Pipeline { source, .. }] => matches!(source, Source::Gather(_) | Source::Values(_)),
            _ => false,
        }
    }

    pub fn push(&mut self, step: Step) {
        self.pipelines.iter_mut().for_each(|pipeline| pipeline.steps.push(step.clone()));
    }

    pub fn append(&mut self, other: Self) {
        self.pipelines.extend(other.pipelines);
        self.rows += other.rows;
        for (own, other) in self.columns.iter_mut().zip(other.columns) {
            own.distinct = own.distinct.max(other.distinct);
            own.domain = own.domain.max(other.domain);
            own.table_rows += other.table_rows;
            own.range = own.range.zip(other.range).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        }
    }

    pub fn filter(&mut self, tests: Vec<Expr>) {
        if tests.is_empty() {
            return;
        }
        let share = estimate::narrow(&tests, &mut self.columns);
        self.set_rows(self.rows * share);
        let conditions = tests.into_iter().map(Condition::Test).collect();
        self.push(Step::Filter(Filter { conditions, output: (0..self.columns.len()).collect() }));
    }

    /// Keeps these columns. A filter or join just before then does not even copy the others.
    pub fn select(&mut self, kept: &[usize]) {
        if kept.iter().copied().eq(0..self.columns.len()) {
            return;
        }
        let exprs: Vec<Expr> = kept.iter().map(|&index| self.expr(index)).collect();
        for pipeline in &mut self.pipelines {
            match (pipeline.steps.last_mut(), &mut pipeline.source) {
                (Some(Step::Filter(Filter { output, .. })), _)
                | (Some(Step::Join(mapfold_job::Join { output, .. })), _)
                | (None, Source::Join { join: mapfold_job::Join { output, .. }, .. }) => {
                    *output = kept.iter().map(|&index| output[index]).collect();
                }
                _ => pipeline.steps.push(Step::Project(exprs.clone())),
            }
        }
        self.columns = kept.iter().map(|&index| self.columns[index].clone()).collect();
    }

    /// `described` gives the names and types of the results.
    pub fn project(&mut self, exprs: Vec<Expr>, described: Vec<Attribute>) {
        if let Some(kept) = exprs.iter().map(Expr::as_column).collect::<Option<Vec<_>>>() {
            return self.select(&kept);
        }
        let mut read: Vec<usize> = exprs.iter().flat_map(Expr::columns).map(|column| column.index).collect();
        read.sort_unstable();
        read.dedup();
        let columns =
            exprs.iter().zip(described).map(|(expr, own)| estimate::derived(expr, own, &self.columns)).collect();
        let ends_in_copy = |pipeline: &Pipeline| match pipeline.steps.last() {
            None => matches!(pipeline.source, Source::Join { .. }),
            Some(step) => matches!(step, Step::Filter(_) | Step::Join(_)),
        };
        if self.pipelines.iter().all(ends_in_copy) {
            self.select(&read);
            let position = |index| read.partition_point(|&other| other < index);
            self.push(Step::Project(exprs.into_iter().map(|expr| expr.moved(position)).collect()));
        } else {
            self.push(Step::Project(exprs));
        }
        self.columns = columns;
    }
}

/// Gathers the computed columns that a step needs, to add them to a flow in one go.
pub(super) struct Extension {
    exprs: Vec<Expr>,
    columns: Vec<Attribute>,
}

impl Extension {
    pub fn of(flow: &Flow) -> Self {
        Self { exprs: (0..flow.columns.len()).map(|index| flow.expr(index)).collect(), columns: flow.columns.clone() }
    }

    /// The column that will hold the expression's value.
    pub fn column(&mut self, expr: Expr, data_type: &DataType) -> Column {
        let index =
            expr.as_column().or_else(|| self.exprs.iter().position(|other| *other == expr)).unwrap_or_else(|| {
                let unnamed = Attribute::new("the computed value", data_type, f64::MAX);
                self.columns.push(estimate::derived(&expr, unnamed, &self.columns));
                self.exprs.push(expr);
                self.exprs.len() - 1
            });
        self.columns[index].at(index)
    }

    /// The same, but a literal stays a literal.
    pub fn argument(&mut self, expr: Expr, data_type: &DataType) -> Expr {
        if matches!(expr, Expr::Literal(_)) { expr } else { Expr::Column(self.column(expr, data_type)) }
    }

    pub fn apply(self, flow: &mut Flow) {
        flow.project(self.exprs, self.columns);
        flow.set_rows(flow.rows);
    }
}
