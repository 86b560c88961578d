//! Turns a bound plan into one that is cheap to run. Each pass visits a node once, so the time to
//! plan follows the size of the statement.

mod columns;
pub mod decorrelate;
mod filters;
mod implied;
mod repeats;
mod rollups;
mod sharing;

use datafusion_expr::LogicalPlan;

use crate::error::Result;
use crate::tree::Context;
use crate::tree::nodes::{self, fields};

pub fn optimize(context: &Context, plan: LogicalPlan) -> Result<LogicalPlan> {
    sharing::optimize(context, plan)
}

/// Optimises a plan, but not the shared plans that it scans. A scalar subquery is such a scan.
fn optimize_one(context: &Context, plan: LogicalPlan) -> Result<LogicalPlan> {
    let outputs = fields(&plan).to_vec();
    let plan = filters::push(context, plan, Vec::new())?;
    finish(context, columns::exactly(plan, &outputs)?)
}

fn finish(context: &Context, node: LogicalPlan) -> Result<LogicalPlan> {
    let node = nodes::map_inputs(node, |input| finish(context, input))?;

    rollups::from_subtotals(context, repeats::computed_once(context, node)?)
}
