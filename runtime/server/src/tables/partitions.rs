//! Partitions as directories, such as `day=2024-05-01/city=Oslo`. A name gives back its value exactly.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use datafusion_common::DFSchema;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, TableScan};
use datafusion_physical_expr::create_physical_expr;
use mapfold_storage::names::escape_name;

/// As other engines spell it.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

fn convert(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// The directory for the one value in `value`.
pub(super) fn directory(column: &Field, value: &dyn Array) -> Result<String, ArrowError> {
    let text = convert(&convert(value, column.data_type())?, &DataType::Utf8)?;
    let text = match text.as_string::<i32>().iter().next().flatten() {
        None => NULL.into(),
        Some(NULL) => NULL.replacen('_', "%5F", 1),
        Some(text) => escape_name(text),
    };
    Ok(format!("{}={text}", escape_name(column.name())))
}

/// The directories of a table's file, outermost first.
pub(super) fn directories(file: &str) -> impl Iterator<Item = &str> {
    file.rsplit_once('/').into_iter().flat_map(|(directories, _)| directories.split('/'))
}

fn values(files: &[&str], level: usize, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let value = |file: &&str| {
        let (_, text) = directories(file).nth(level)?.split_once('=').filter(|(_, text)| *text != NULL)?;
        Some(percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned())
    };
    convert(&files.iter().map(value).collect::<StringArray>(), data_type)
}

/// For each file, whether it may have rows that pass `filter`. What is in doubt is read.
pub(super) fn wanted(
    files: &[&str],
    partitioned_by: &[usize],
    scan: &TableScan,
    filter: &Expr,
    time_zone: &str,
) -> Vec<bool> {
    let mut wanted = vec![true; files.len()];
    let Some((schema, batch)) = scanned_values(files, partitioned_by, scan) else { return wanted };
    let mut properties = ExecutionProps::new();
    properties.config_options = Some(mapfold_functions::config(time_zone));
    for condition in split_conjunction(filter).into_iter().filter(|condition| !condition.is_volatile()) {
        // A condition that needs other columns, or a subquery, cannot be compiled here.
        let passes = create_physical_expr(condition, &schema, &properties, &PhysicalPlanningContext::default())
            .and_then(|compiled| compiled.evaluate(&batch)?.into_array(files.len()));
        if let Some(passes) = passes.as_ref().ok().and_then(|passes| passes.as_boolean_opt()) {
            wanted.iter_mut().zip(passes).for_each(|(wanted, passes)| *wanted &= passes == Some(true));
        }
    }
    wanted
}

/// A row for each file, of the partition columns that `scan` reads and under its names for them.
fn scanned_values(files: &[&str], partitioned_by: &[usize], scan: &TableScan) -> Option<(DFSchema, RecordBatch)> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (position, (qualifier, field)) in scan.projected_schema.iter().enumerate() {
        let column = scan.projection.as_ref().map_or(position, |projection| projection[position]);
        if let Some(level) = partitioned_by.iter().position(|key| *key == column) {
            fields.push((qualifier.cloned(), Arc::clone(field)));
            columns.push(values(files, level, field.data_type()).ok()?);
        }
    }
    let schema =
        DFSchema::new_with_metadata(fields, std::collections::HashMap::new()).ok().filter(|_| !columns.is_empty())?;
    let options = RecordBatchOptions::new().with_row_count(Some(files.len()));
    let batch = RecordBatch::try_new_with_options(schema.inner().clone(), columns, &options).ok()?;
    Some((schema, batch))
}
