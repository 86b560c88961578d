//! Walks a logical plan from its leaves, extending open pipelines and sealing them into stages
//! wherever rows have to meet.

mod aggregate;
mod estimate;
mod expr;
mod flow;
mod join;
mod join_order;
mod leaves;
mod order;
mod quantile;
mod recursion;
mod sieve;
mod window;

use std::collections::HashMap;

use datafusion_common::{DFSchema, NullHandling};
use datafusion_expr::{self as logical, LogicalPlan};
use mapfold_job::{Job, Loop, Pipeline, Shuffle, Source, Stage, StageId, Step, Unnest};
use mapfold_sql::{SqlError, display_name};

use self::flow::{Attribute, Flow};
use self::window::Top;
use crate::{Result, Sizing};

/// Where a job's rows go.
#[derive(Clone)]
pub enum Destination {
    Client,
    /// The last stage's tasks write them, and the job's rows are their receipts.
    Table {
        name: String,
        order: Vec<u8>,
    },
}

pub fn compile(plan: &LogicalPlan, destination: Destination, sizing: &Sizing) -> Result<Job> {
    let mut compiler = Compiler {
        sizing,
        wants_statistics: leaves::has_join(plan),
        stages: Vec::new(),
        loops: Vec::new(),
        named: HashMap::new(),
        work_tables: Vec::new(),
    };
    let mut flow = compiler.flow(plan)?;
    if let Destination::Table { name, order } = destination {
        flow.push(Step::Write { table: name, order });
    }
    let result = compiler.seal(flow, Shuffle::Whole).stage;
    Ok(Job { stages: compiler.stages, loops: compiler.loops, result })
}

struct Compiler<'a> {
    sizing: &'a Sizing,
    /// Reading statistics takes time, and only joins and inputs larger than memory gain from them.
    wants_statistics: bool,
    stages: Vec<Stage>,
    loops: Vec<Loop>,
    /// CTEs that are computed once, by id.
    named: HashMap<u32, Sealed>,
    /// The recursive CTEs that are being compiled, innermost last.
    work_tables: Vec<(String, Sealed)>,
}

/// A stage, and what is known of its rows.
#[derive(Clone)]
struct Sealed {
    stage: StageId,
    columns: Vec<Attribute>,
    rows: f64,
}

impl Sealed {
    fn read(self, source: impl FnOnce(StageId) -> Source) -> Flow {
        Flow::new(source(self.stage), self.columns, self.rows)
    }
}

impl Compiler<'_> {
    fn seal(&mut self, flow: Flow, shuffle: Shuffle) -> Sealed {
        let stage = self.add_stage(flow.pipelines, shuffle, flow.rows);
        Sealed { stage, columns: flow.columns, rows: flow.rows }
    }

    fn add_stage(&mut self, pipelines: Vec<Pipeline>, shuffle: Shuffle, rows: f64) -> StageId {
        self.stages.push(Stage { pipelines, shuffle, after: None, estimated_rows: rows.ceil() as u64 });
        StageId(self.stages.len() - 1)
    }

    /// Computes rows once, for any number of readers.
    fn share(&mut self, flow: Flow) -> Sealed {
        self.seal(flow, Shuffle::Whole)
    }

    /// The same rows in one task, in order.
    fn gather(&mut self, flow: Flow) -> Flow {
        if flow.is_one_task() { flow } else { self.seal(flow, Shuffle::Whole).read(Source::Gather) }
    }

    /// The flow's columns are those of the plan's schema, in order.
    fn flow(&mut self, plan: &LogicalPlan) -> Result<Flow> {
        self.flow_for(plan, None)
    }

    /// Rows that `top` rules out may be left out.
    fn flow_for(&mut self, plan: &LogicalPlan, top: Option<Top>) -> Result<Flow> {
        Ok(match plan {
            _ if join_order::is_join_tree(plan) => self.join_tree(plan)?,
            LogicalPlan::TableScan(scan) => self.scan(scan)?,
            LogicalPlan::Values(values) => leaves::values(values)?,
            LogicalPlan::EmptyRelation(empty) => leaves::empty(empty),
            LogicalPlan::SubqueryAlias(alias) => self.flow_for(&alias.input, top)?,
            LogicalPlan::Projection(projection) => {
                let schema = projection.input.schema();
                let top = top.and_then(|top| top.through(&projection.expr, schema));
                let mut flow = self.flow_for(&projection.input, top)?;
                let exprs = projection.expr.iter().map(|expr| self.expr(expr, schema, &flow.columns));
                flow.project(exprs.collect::<Result<_>>()?, attributes(plan.schema(), flow.rows));
                flow
            }
            LogicalPlan::Filter(filter) => {
                let schema = filter.input.schema();
                let mut flow = self.flow_for(&filter.input, Top::of(&filter.predicate, schema))?;
                flow.filter(self.expr(&filter.predicate, schema, &flow.columns)?.conjuncts());
                flow
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate)?,
            LogicalPlan::Window(window) => self.window(window, top)?,
            LogicalPlan::Sort(sort) => self.order_by(sort)?,
            LogicalPlan::Limit(limit) => self.limit(limit)?,
            LogicalPlan::Join(join) => self.fixed_join(join)?,
            LogicalPlan::Union(union) => {
                let mut all = self.flow(&union.inputs[0])?;
                for input in &union.inputs[1..] {
                    all.append(self.flow(input)?);
                }
                all
            }
            LogicalPlan::Unnest(unnest) => self.unnest(unnest)?,
            LogicalPlan::RecursiveQuery(query) => self.recursion(query)?,
            other => return Err(unsupported(other.display())),
        })
    }

    fn unnest(&mut self, unnest: &logical::Unnest) -> Result<Flow> {
        /// A guess at the length of a list.
        const ITEMS: f64 = 5.0;
        let mut flow = self.flow(&unnest.input)?;
        flow.rows *= ITEMS;
        flow.columns = attributes(&unnest.schema, flow.rows);
        flow.push(Step::Unnest(Unnest {
            lists: unnest.list_type_columns.iter().map(|(index, list)| (*index, list.depth)).collect(),
            structs: unnest.struct_type_columns.clone(),
            keep_null: unnest.options.null_handling != NullHandling::Drop,
            keep_empty: unnest.options.null_handling == NullHandling::PreserveAndExpandEmpty,
            output_types: flow.types(),
        }));
        Ok(flow)
    }
}

/// Columns of which nothing is known but their names and types.
fn attributes(schema: &DFSchema, rows: f64) -> Vec<Attribute> {
    schema.fields().iter().map(|field| Attribute::new(display_name(field.name()), field.data_type(), rows)).collect()
}

fn unsupported(what: impl std::fmt::Display) -> SqlError {
    SqlError::new(format!("{what} is not supported"))
}
