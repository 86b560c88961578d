//! Where rows start: files, literal values, series and CTEs.

use arrow::array::new_empty_array;
use datafusion_common::ScalarValue;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_expr::{self as logical, EmptyRelation, LogicalPlan, TableScan, Values};
use mapfold_files::Dataset;
use mapfold_job::{Scan, Source, Table};
use mapfold_sql::{Series, Shared, WorkTable, display_name};

use super::flow::{Attribute, Flow};
use super::{Compiler, Sealed, attributes, unsupported};
use crate::{FileTable, MemoryTable, Result};

pub(super) fn has_join(plan: &LogicalPlan) -> bool {
    let found = plan.apply_with_subqueries(|node| {
        let joins = match node {
            LogicalPlan::TableScan(scan) => scan.source.is::<Shared>(),
            other => matches!(other, LogicalPlan::Join(_)),
        };
        Ok(if joins { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    matches!(found, Ok(TreeNodeRecursion::Stop))
}

impl Compiler<'_> {
    pub(super) fn scan(&mut self, scan: &TableScan) -> Result<Flow> {
        let source = &scan.source;
        let wanted = scan.projection.clone().unwrap_or_else(|| (0..source.schema().fields().len()).collect());
        if let Some(FileTable(dataset)) = source.downcast_ref() {
            return self.files(scan, dataset, wanted);
        }
        if let Some(MemoryTable(batch)) = source.downcast_ref() {
            let columns = wanted.iter().map(|&index| batch.column(index).clone()).collect();
            return Ok(table(Table { columns, rows: batch.num_rows() }, &scan.projected_schema));
        }
        let mut flow = if let Some(&Series { start, step, count }) = source.downcast_ref() {
            let mut column = Attribute::new("value", &arrow::datatypes::DataType::Int64, count as f64);
            let (first, last) = (start as f64, start as f64 + step as f64 * count as f64);
            column.range = Some((first.min(last), first.max(last)));
            Flow::new(Source::Series { start, step, count }, vec![column], count as f64)
        } else if let Some(shared) = source.downcast_ref() {
            self.shared(shared)?.read(Source::Spread)
        } else {
            let name = source.downcast_ref::<WorkTable>().map(|table| &table.name);
            let found = self.work_tables.iter().rfind(|(other, _)| Some(other) == name);
            found
                .ok_or_else(|| unsupported(format_args!("reading {} here", scan.table_name)))?
                .1
                .clone()
                .read(Source::Spread)
        };
        flow.select(&wanted);
        for (column, field) in flow.columns.iter_mut().zip(scan.projected_schema.fields()) {
            column.name = display_name(field.name()).into();
        }
        Ok(flow)
    }

    pub(super) fn shared(&mut self, Shared { id, plan }: &Shared) -> Result<Sealed> {
        if !self.named.contains_key(id) {
            let flow = self.flow(plan)?;
            let sealed = self.share(flow);
            self.named.insert(*id, sealed);
        }
        Ok(self.named[id].clone())
    }

    fn files(&self, scan: &TableScan, dataset: &Dataset, wanted: Vec<usize>) -> Result<Flow> {
        let splits = crate::tables::splits(dataset, &wanted, self.sizing)?;
        let rows = splits.iter().map(|split| split.rows() as f64).sum();
        let mut columns = attributes(&scan.projected_schema, rows);
        if self.wants_statistics || self.outgrows_task(rows) {
            let statistics = dataset.statistics();
            for (column, known) in columns.iter_mut().zip(wanted.iter().map(|&index| &statistics.columns[index])) {
                let is_whole = column.data_type.is_integer() || column.data_type == arrow::datatypes::DataType::Date32;
                let span = known.range.filter(|_| is_whole).map(|(low, high)| high - low + 1.0);
                column.distinct = known.distinct.map(|count| count as f64).or(span).unwrap_or(rows).min(rows).max(1.0);
                (column.domain, column.range, column.bytes) = (column.distinct, known.range, known.bytes_per_row);
            }
        }
        let names = columns.iter().map(|column| column.name.clone()).collect();
        let scan = Scan {
            name: scan.table_name.table().into(),
            reader: dataset.reader().into(),
            columns: wanted,
            names,
            splits,
            near: Vec::new(),
        };
        Ok(Flow::new(Source::Scan(scan), columns, rows))
    }
}

fn table(table: Table, schema: &datafusion_common::DFSchema) -> Flow {
    let rows = table.rows as f64;
    Flow::new(Source::Values(table), attributes(schema, rows), rows)
}

pub(super) fn values(values: &Values) -> Result<Flow> {
    let column = |index: usize| {
        let value = |row: &Vec<logical::Expr>| match super::expr::unaliased(&row[index]) {
            logical::Expr::Literal(value, _) => Ok(value.clone()),
            other => Err(unsupported(format_args!("{other} in VALUES"))),
        };
        Ok(ScalarValue::iter_to_array(values.values.iter().map(value).collect::<Result<Vec<_>>>()?)?)
    };
    let columns = (0..values.schema.fields().len()).map(column).collect::<Result<_>>()?;
    Ok(table(Table { columns, rows: values.values.len() }, &values.schema))
}

/// A relation with one row has no columns.
pub(super) fn empty(empty: &EmptyRelation) -> Flow {
    let columns = empty.schema.fields().iter().map(|field| new_empty_array(field.data_type())).collect();
    table(Table { columns, rows: usize::from(empty.produce_one_row) }, &empty.schema)
}
