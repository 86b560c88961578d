//! Runs one of the library's streaming operators as a step, by polling it after each batch.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context as Polling, Poll, Waker};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::{NullHandling, UnnestOptions};
use datafusion_execution::config::SessionConfig;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::expressions::{Column, Literal};
use datafusion_physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion_physical_plan::unnest::{ListUnnest, UnnestExec};
use futures::StreamExt;
use mapfold_job::{Expr, SortKey, Unnest};

use crate::batch::numbered;
use crate::context::{Context, Emit, Operator};
use crate::{Batch, Result};

type Plan = Arc<dyn ExecutionPlan>;
type Build = Box<dyn FnOnce(Plan) -> Result<Plan>>;

pub(super) fn physical_column(index: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(&index.to_string(), index))
}

pub(crate) fn physical_argument(expr: &Expr) -> Arc<dyn PhysicalExpr> {
    match expr {
        Expr::Column(column) => physical_column(column.index),
        Expr::Literal(value) => Arc::new(Literal::new(value.0.clone())),
        _ => unreachable!("an argument is a column or a literal"),
    }
}

pub(crate) fn physical_order(keys: &[SortKey]) -> Vec<PhysicalSortExpr> {
    keys.iter().map(|key| PhysicalSortExpr::new(physical_column(key.column.index), key.options())).collect()
}

/// Batches for the operator to read, and then `None`.
type Queue = Arc<Mutex<VecDeque<Option<RecordBatch>>>>;

#[derive(Debug)]
struct Feed {
    schema: SchemaRef,
    queue: Queue,
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let queue = self.queue.clone();
        let batches = futures::stream::poll_fn(move |_| {
            let next = queue.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
            next.map_or(Poll::Pending, |batch| Poll::Ready(batch.map(Ok)))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.fuse()))
    }
}

/// Is started by the first batch, which shows the types of its input.
pub(crate) struct Stock {
    build: Option<Build>,
    /// The order that its input is known to be in.
    order: Vec<PhysicalSortExpr>,
    queue: Queue,
    running: Option<(SchemaRef, SendableRecordBatchStream)>,
    context: Context,
}

impl Stock {
    pub fn new(order: Vec<PhysicalSortExpr>, context: &Context, build: Build) -> Self {
        Self { build: Some(build), order, queue: Queue::default(), running: None, context: context.clone() }
    }

    fn feed(&mut self, batch: Option<&Batch>, emit: Emit) -> Result<()> {
        let Some((schema, output)) = &mut self.running else { return Ok(()) };
        let next = batch.map(|batch| batch.with_schema(schema)).transpose()?;
        self.queue.lock().unwrap_or_else(PoisonError::into_inner).push_back(next);
        loop {
            self.context.check_cancelled()?;
            match output.poll_next_unpin(&mut Polling::from_waker(Waker::noop())) {
                Poll::Ready(Some(batch)) => self.context.emit_slices(&batch?.into(), emit)?,
                Poll::Pending if batch.is_none() => {}
                Poll::Ready(None) | Poll::Pending => return Ok(()),
            }
        }
    }
}

impl Operator for Stock {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()> {
        if let Some(build) = self.build.take() {
            let schema = numbered(batch.compact()?.columns.iter().map(|column| column.data_type()));
            let feed = Arc::new(Feed { schema: schema.clone(), queue: self.queue.clone() });
            let order = LexOrdering::new(std::mem::take(&mut self.order));
            let input = StreamingTableExec::try_new(schema.clone(), vec![feed], None, order, false, None)?;
            let settings = SessionConfig::from((*self.context.config).clone()).with_batch_size(self.context.batch_rows);
            let task = Arc::new(TaskContext::default().with_session_config(settings));
            self.running = Some((schema, build(Arc::new(input))?.execute(0, task)?));
        }
        self.feed(Some(&batch), emit)
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        self.feed(None, emit)
    }
}

pub(crate) fn unnest(unnest: &Unnest, context: &Context) -> Stock {
    let Unnest { lists, structs, keep_null, keep_empty, output_types } = unnest.clone();
    let null_handling = match (keep_null, keep_empty) {
        (_, true) => NullHandling::PreserveAndExpandEmpty,
        (true, false) => NullHandling::Preserve,
        (false, false) => NullHandling::Drop,
    };
    let build = move |input| {
        let lists = lists.into_iter().map(|(index_in_input_schema, depth)| ListUnnest { index_in_input_schema, depth });
        let options = UnnestOptions { null_handling, recursions: Vec::new() };
        Ok(Arc::new(UnnestExec::new(input, lists.collect(), structs, numbered(&output_types), options)?) as Plan)
    };
    Stock::new(Vec::new(), context, Box::new(build))
}
