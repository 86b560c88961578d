//! Rows as text, and the head and tail of a result of any length.

use std::collections::VecDeque;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::util::display::ArrayFormatter;
use mapfold_files::TEXT_FORMAT;

use crate::failure::{Failure, Result};

pub struct Row {
    /// Its place in the result, from 0.
    pub index: u64,
    /// `None` is NULL.
    pub cells: Vec<Option<String>>,
}

pub fn rows_of(batch: &RecordBatch, first: u64) -> Result<Vec<Row>> {
    let mut rows: Vec<Row> = (first..).take(batch.num_rows()).map(|index| Row { index, cells: Vec::new() }).collect();
    for column in batch.columns() {
        // People read `01:30:00`, as a cast to VARCHAR gives it, better than the files' `1 hours 30 mins`.
        let intervals =
            matches!(column.data_type(), DataType::Interval(_)).then(|| mapfold_functions::to_text(column, "UTC"));
        let intervals = intervals.transpose().map_err(|error| Failure::new(error.to_string()))?;
        let column = intervals.as_ref().map_or(column.as_ref(), |texts| texts as &dyn Array);
        let (formatter, nulls) = (ArrayFormatter::try_new(column, &TEXT_FORMAT)?, column.logical_nulls());
        for (index, row) in rows.iter_mut().enumerate() {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index));
            row.cells.push(is_valid.then(|| formatter.value(index).try_to_string()).transpose()?);
        }
    }
    Ok(rows)
}

pub struct Preview {
    pub schema: SchemaRef,
    pub total: u64,
    max_rows: usize,
    /// Slices of the result, each with the place of its first row.
    head: Vec<(u64, RecordBatch)>,
    tail: VecDeque<(u64, RecordBatch)>,
}

impl Preview {
    pub fn new(schema: SchemaRef, max_rows: usize) -> Self {
        Self { schema, total: 0, max_rows, head: Vec::new(), tail: VecDeque::new() }
    }

    pub fn push(&mut self, batch: &RecordBatch) {
        let (first, rows) = (self.total, batch.num_rows());
        self.total += rows as u64;
        let for_head = self.max_rows.div_ceil(2).saturating_sub(first as usize).min(rows);
        if for_head > 0 {
            self.head.push((first, batch.slice(0, for_head)));
        }
        self.tail.push_back((first + for_head as u64, batch.slice(for_head, rows - for_head)));
        let tail_start = self.total.saturating_sub(self.max_rows as u64 / 2);
        while let Some((start, oldest)) = self.tail.pop_front() {
            let excess = tail_start.saturating_sub(start) as usize;
            if excess < oldest.num_rows() {
                self.tail.push_front((start + excess as u64, oldest.slice(excess, oldest.num_rows() - excess)));
                break;
            }
        }
    }

    pub fn rows(&self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (first, batch) in self.head.iter().chain(&self.tail) {
            rows.extend(rows_of(batch, *first)?);
        }
        Ok(rows)
    }
}

/// The rows in order, with `None` where some are left out.
pub fn with_gaps(rows: &[Row]) -> impl Iterator<Item = Option<&Row>> {
    let runs = rows.chunk_by(|a, b| a.index + 1 == b.index);
    runs.flat_map(|run| std::iter::once(None).chain(run.iter().map(Some))).skip(1)
}
