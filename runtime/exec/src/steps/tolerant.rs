//! Under `max_bad_records`: finds the rows that a step fails on by halving its batch, and goes on
//! without them.

use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use mapfold_files::BadRecord;

use crate::context::{Context, Emit, Operator};
use crate::{Batch, Error, Result};

/// Wraps a step that keeps nothing between batches.
pub(crate) struct Tolerant<'a> {
    pub step: Box<dyn Operator + 'a>,
    /// The table that the rows come from.
    pub source: Arc<str>,
    pub context: Context,
}

impl Operator for Tolerant<'_> {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()> {
        let mut results = Vec::new();
        let outcome = self.step.push(batch.clone(), &mut |result| {
            results.push(result);
            Ok(())
        });
        match outcome {
            Err(Error::Query { .. }) if batch.rows > 1 => {
                batch.slices(batch.rows.div_ceil(2)).try_for_each(|half| self.push(half, emit))
            }
            Err(Error::Query { message, hint }) => {
                let values = batch
                    .columns
                    .iter()
                    .map(|column| array_value_to_string(column, 0))
                    .collect::<Result<Vec<_>, _>>()?;
                let record =
                    BadRecord { source: self.source.to_string(), record: values.join(","), cause: message.clone() };
                if self.context.skipped.accept(record) { Ok(()) } else { Err(Error::Query { message, hint }) }
            }
            other => other.and_then(|()| results.into_iter().try_for_each(emit)),
        }
    }
}
