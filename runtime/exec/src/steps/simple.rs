//! Steps that look at one batch at a time.

use std::sync::Arc;

use arrow::array::BinaryViewArray;
use mapfold_job::Expr;

use crate::context::{Context, Emit, Operator};
use crate::expr::Evaluator;
use crate::{Batch, Error, Result, Sink, Sinks};

/// Emits each row once for each list of expressions. With one list it is a projection.
pub(crate) struct Expand {
    lists: Vec<Vec<Evaluator>>,
    /// A computed string or list may be of any size, so the rows taken at once follow from the
    /// results so far.
    rows_at_once: usize,
    context: Context,
}

impl Expand {
    const FIRST_ROWS: usize = 16;

    pub fn new(lists: &[Vec<Expr>], context: &Context) -> Result<Self> {
        let list = |exprs: &Vec<Expr>| exprs.iter().map(|expr| Evaluator::new(expr, context)).collect();
        Ok(Self {
            lists: lists.iter().map(list).collect::<Result<_>>()?,
            rows_at_once: Self::FIRST_ROWS,
            context: context.clone(),
        })
    }
}

impl Operator for Expand {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()> {
        let mut start = 0;
        while start < batch.rows {
            let rows = self.rows_at_once.min(batch.rows - start);
            let part = if rows == batch.rows { batch.clone() } else { batch.slice(start, rows) };
            (start, self.rows_at_once) = (start + rows, usize::MAX);
            for list in &mut self.lists {
                let result =
                    Batch { columns: list.iter_mut().map(|expr| expr.evaluate(&part)).collect::<Result<_>>()?, rows };
                let computed =
                    result.select((0..list.len()).filter(|&index| !matches!(list[index], Evaluator::Column(_))));
                self.rows_at_once = self.rows_at_once.min(self.context.rows_per_batch(&computed));
                emit(result)?;
            }
        }
        Ok(())
    }
}

pub(crate) struct Limit {
    pub skip: u64,
    pub rows: u64,
}

impl Operator for Limit {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()> {
        let skipped = self.skip.min(batch.rows as u64);
        let rows = self.rows.min(batch.rows as u64 - skipped);
        (self.skip, self.rows) = (self.skip - skipped, self.rows - rows);
        emit(batch.slice(skipped as usize, rows as usize))?;
        if self.rows == 0 { Err(Error::Enough) } else { Ok(()) }
    }
}

/// Joins the few rows that a selective step lets through, so that later steps get real batches.
pub(crate) struct Coalesce {
    held: Vec<Batch>,
    rows: usize,
    batch_rows: usize,
}

impl Coalesce {
    /// Each held batch may keep alive the pages that its strings lie in.
    const MAX_HELD: usize = 32;

    pub fn new(context: &Context) -> Self {
        Self { held: Vec::new(), rows: 0, batch_rows: context.batch_rows }
    }
}

impl Operator for Coalesce {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()> {
        if batch.rows > self.batch_rows / 16 {
            self.finish(emit)?;
            return emit(batch);
        }
        self.rows += batch.rows;
        self.held.push(batch);
        if self.rows >= self.batch_rows / 2 || self.held.len() >= Self::MAX_HELD { self.finish(emit) } else { Ok(()) }
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        match std::mem::take(&mut self.rows) {
            0 => Ok(()),
            _ => emit(Batch::concat(&std::mem::take(&mut self.held))?),
        }
    }
}

pub(crate) struct Write(Box<dyn Sink>);

impl Write {
    pub fn new(sinks: &Option<Arc<dyn Sinks>>, order: &[u8], context: &Context) -> Result<Self> {
        sinks
            .as_ref()
            .ok_or_else(|| Error::query("this worker cannot write tables"))?
            .open(order, context.share)
            .map(Self)
    }
}

impl Operator for Write {
    fn push(&mut self, batch: Batch, _: Emit) -> Result<()> {
        self.0.write(batch)
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        emit(Batch { columns: vec![Arc::new(BinaryViewArray::from_iter_values([self.0.finish()?]))], rows: 1 })
    }
}
