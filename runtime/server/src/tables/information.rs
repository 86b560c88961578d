//! SHOW TABLES, DESCRIBE and `information_schema`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion_expr::TableSource;
use mapfold_functions::type_name;
use mapfold_sql::Statement;

use super::definition::Definition;
use super::rows::count_rows;
use super::scope::Entry;
use super::{Result, Scope};

/// A table of `information_schema`. Its rows are made only once a plan is resolved, so a view may read it.
#[derive(Clone, Copy)]
pub(super) enum Information {
    Tables,
    Columns,
    Views,
}

type Row = Vec<Option<String>>;

const NUMBERS: [&str; 5] = ["row_count", "file_count", "bytes", "ordinal_position", "partition_position"];

pub(super) fn schema<'a>(names: impl IntoIterator<Item = &'a str>) -> SchemaRef {
    let field =
        |name| Field::new(name, if NUMBERS.contains(&name) { DataType::Int64 } else { DataType::Utf8View }, true);
    Arc::new(Schema::new(names.into_iter().map(field).collect::<Vec<_>>()))
}

pub(super) fn batch(schema: SchemaRef, rows: &[Row]) -> RecordBatch {
    let column = |(index, field): (usize, &FieldRef)| -> ArrayRef {
        let texts: StringViewArray = rows.iter().map(|row| row[index].as_deref()).collect();
        cast(&texts, field.data_type()).expect("text can be cast to a number")
    };
    let columns = schema.fields().iter().enumerate().map(column).collect();
    RecordBatch::try_new(schema, columns).expect("the columns follow the schema")
}

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

fn column_row(field: &Field) -> Row {
    vec![text(field.name()), text(type_name(field.data_type())), text(if field.is_nullable() { "YES" } else { "NO" })]
}

pub(super) fn describe(columns: &[Field]) -> RecordBatch {
    batch(schema(["column_name", "column_type", "null"]), &columns.iter().map(column_row).collect::<Vec<_>>())
}

impl TableSource for Information {
    fn schema(&self) -> SchemaRef {
        let own: &[&str] = match self {
            Information::Tables => &["table_type", "row_count", "file_count", "bytes", "location"],
            Information::Columns => {
                &["column_name", "data_type", "is_nullable", "ordinal_position", "partition_position"]
            }
            Information::Views => &["view_definition"],
        };
        schema(["table_catalog", "table_schema", "table_name"].iter().chain(own).copied())
    }
}

impl Information {
    pub fn named(name: &str) -> Option<Information> {
        match name.to_lowercase().as_str() {
            "tables" => Some(Information::Tables),
            "columns" => Some(Information::Columns),
            "views" => Some(Information::Views),
            _ => None,
        }
    }

    pub fn rows(self, scope: &Scope) -> Result<RecordBatch> {
        let mut rows = Vec::new();
        for name in scope.visible()? {
            let Some(entry) = scope.entry(&name)? else { continue };
            let own = match (self, &entry.definition) {
                (Information::Tables, _) => vec![table_row(&entry)?],
                (Information::Columns, _) => column_rows(scope, &entry),
                (Information::Views, Definition::View { sql }) => vec![vec![text(sql)]],
                (Information::Views, _) => Vec::new(),
            };
            rows.extend(own.into_iter().map(|row| [vec![text("mapfold"), text("main"), text(&name)], row].concat()));
        }
        Ok(batch(self.schema(), &rows))
    }
}

fn table_row(entry: &Entry) -> Result<Row> {
    Ok(match &entry.definition {
        Definition::Stored(_) => {
            let directory =
                mapfold_storage::names::table_directory(&entry.table.name).ok().filter(|_| !entry.is_temporary);
            vec![
                text(if entry.is_temporary { "LOCAL TEMPORARY" } else { "BASE TABLE" }),
                text(count_rows(&entry.files)?),
                text(entry.files.len()),
                text(entry.files.iter().map(|(_, file)| file.size()).sum::<u64>()),
                directory.map(|directory| format!("mfs://{directory}")),
            ]
        }
        Definition::External { location, .. } => vec![text("EXTERNAL TABLE"), None, None, None, text(location)],
        Definition::View { .. } => vec![text("VIEW"), None, None, None, None],
    })
}

/// Also the places of those that it is partitioned by. A view or an external table whose sources
/// have gone has none.
fn columns<'a>(scope: &Scope, entry: &'a Entry) -> (Vec<Field>, &'a [usize]) {
    if let Definition::Stored(layout) = &entry.definition {
        return (layout.columns.0.iter().map(|field| Field::clone(field)).collect(), &layout.partitioned_by);
    }
    match mapfold_sql::plan(&format!("DESCRIBE {}", crate::quoted(&entry.table.name)), scope, &scope.settings) {
        Ok(Statement::Describe { columns }) => (columns, &[]),
        _ => (Vec::new(), &[]),
    }
}

fn column_rows(scope: &Scope, entry: &Entry) -> Vec<Row> {
    let (columns, keys) = columns(scope, entry);
    let row = |(index, field)| {
        let partition = keys.iter().position(|key| *key == index).and_then(|level| text(level + 1));
        [column_row(field), vec![text(index + 1), partition]].concat()
    };
    columns.iter().enumerate().map(row).collect()
}

impl Scope {
    pub(crate) fn columns_of(&self, name: &str) -> Result<Schema> {
        Ok(Schema::new(self.entry(name)?.map(|entry| columns(self, &entry).0).unwrap_or_default()))
    }

    pub(super) fn show_tables(&self) -> Result<RecordBatch> {
        Ok(batch(schema(["name"]), &self.visible()?.into_iter().map(|name| vec![Some(name)]).collect::<Vec<_>>()))
    }
}
