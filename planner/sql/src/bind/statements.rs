//! Statements: what each asks of the session, with its queries optimised.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, Field};
use sqlparser::ast::{self, Ident, Spanned};

use super::scope::distinct_names;
use super::{Binder, Rows, Typed, same_name};
use crate::error::{Result, SqlError};
use crate::parse::{self, ColumnDefinition, Syntax};
use crate::tree::nodes::{self, fields};
use crate::{Query, Statement, display_name, rewrite};

impl Binder<'_> {
    pub fn statement(&mut self, syntax: Syntax) -> Result<Statement> {
        Ok(match syntax {
            Syntax::Ready(statement) => *statement,
            Syntax::Query(query) => Statement::Query(self.result(&query)?),
            Syntax::Explain { analyze, query } => Statement::Explain { analyze, query: self.result(&query)? },
            Syntax::Describe(query) => {
                Statement::Describe { columns: self.query(&query).and_then(|rows| self.columns_of(&rows))? }
            }
            Syntax::Copy { query, target, options } => {
                let Query { plan, names } = self.result(&query)?;
                Statement::Copy {
                    query: Query { plan, names: distinct_names(names) },
                    target: self.setting(&target)?,
                    options,
                }
            }
            Syntax::Set { name, value: written } => {
                let value = written.as_ref().map(|value| self.setting(value)).transpose()?;
                if let (Some(zone), Some(written)) =
                    (value.as_ref().filter(|zone| name == "timezone" && zone.parse::<Tz>().is_err()), written)
                {
                    let error = SqlError::new(format!("there is no time zone '{zone}'"));
                    return Err(error
                        .with_hint("name one such as 'Europe/Paris', 'UTC' or '+02:00'")
                        .at(written.span()));
                }
                Statement::Set { name, value }
            }
            Syntax::CreateExternalTable { name, columns, format, location, options, if_not_exists, or_replace } => {
                let (columns, location) = (self.definitions(&columns)?, self.setting(&location)?);
                Statement::CreateExternalTable { name, format, location, columns, options, if_not_exists, or_replace }
            }
            Syntax::CreateView { name, columns, query, sql, temporary, if_not_exists, or_replace } => {
                self.views.push(name.to_string());
                self.view_paths = Some(Default::default());
                let rows = self.query(&query)?;
                let absolute = |(span, path): (_, String)| {
                    Ok((span, format!("'{}'", self.catalog.absolute(&path)?.replace('\'', "''"))))
                };
                let mut sql =
                    sql.with(self.view_paths.clone().into_iter().flatten().map(absolute).collect::<Result<_>>()?);
                if let Some(extra) = columns.get(rows.names.len()) {
                    return Err(
                        SqlError::new(format!("the view's query has only {} columns", rows.names.len())).at(extra.span)
                    );
                }
                if !columns.is_empty() {
                    let quoted: Vec<String> =
                        columns.iter().map(|name| format!("\"{}\"", name.value.replace('"', "\"\""))).collect();
                    sql = format!("SELECT * FROM ({sql}\n) AS named({})", quoted.join(", "));
                }
                Statement::CreateView { name, sql, temporary, if_not_exists, or_replace }
            }
            Syntax::CreateTable { name, columns, partitioned_by, query, temporary, if_not_exists, or_replace } => {
                let (columns, query, partitioned_by) = self.new_table(columns, partitioned_by, query.as_deref())?;
                Statement::CreateTable { name, columns, query, partitioned_by, temporary, if_not_exists, or_replace }
            }
            Syntax::AddColumn { table, column, if_not_exists } => {
                Statement::AddColumn { table, column: self.definitions(&[*column])?.remove(0), if_not_exists }
            }
            Syntax::Insert { table, overwrite, partition, columns, by_name, query } => {
                let (query, partition) = self.insertion(&table, &partition, columns, by_name, &query)?;
                Statement::Insert { table: table.table, query, overwrite, partition }
            }
            Syntax::Change { table, alias, assignments, condition } => {
                self.change(table, alias, &assignments, condition.as_deref())?
            }
        })
    }

    /// The text of an option, a setting or a path, which may be a variable.
    pub(super) fn setting(&mut self, written: &ast::Expr) -> Result<String> {
        if !matches!(written, ast::Expr::Value(value) if matches!(value.value, ast::Value::Placeholder(_))) {
            return parse::option_text(written);
        }
        self.note_setting();
        Ok(self.constant(written, &DataType::Utf8View, "a setting")?.to_string())
    }

    /// The type in which a column leaves the engine.
    fn output_type(&self, data_type: &DataType) -> DataType {
        match data_type {
            DataType::Null => DataType::Int32,
            DataType::List(item) if item.data_type().is_null() => DataType::new_list(DataType::Int32, true),
            DataType::Timestamp(unit, Some(_)) => {
                DataType::Timestamp(*unit, Some(self.settings.time_zone.as_str().into()))
            }
            other => other.clone(),
        }
    }

    fn columns_of(&self, rows: &Rows) -> Result<Vec<Field>> {
        let types = fields(&rows.plan).iter().map(|field| self.output_type(field.data_type()));
        Ok(rows.names.iter().zip(types).map(|(name, data_type)| Field::new(name, data_type, true)).collect())
    }

    fn result(&mut self, query: &ast::Query) -> Result<Query> {
        let rows = self.query(query)?;
        let (values, columns) = (fields(&rows.plan).iter().map(Typed::column).collect(), self.columns_of(&rows)?);
        self.ready(rows.plan, values, &columns)
    }

    /// The optimised query that gives `values` as `columns`.
    pub(super) fn ready(
        &self,
        plan: datafusion_expr::LogicalPlan,
        values: Vec<Typed>,
        columns: &[Field],
    ) -> Result<Query> {
        let mut items = Vec::new();
        let mut taken = crate::tree::exprs::Names::new();
        for (value, column) in values.into_iter().zip(columns) {
            let in_column = |error: SqlError| SqlError {
                message: format!("in the column \"{}\": {}", column.name(), error.message),
                ..error
            };
            let expr = self.coerce(value, column.data_type()).map_err(in_column)?.expr;
            let own = expr
                .try_as_col()
                .and_then(|own| nodes::field(&plan, &own.name))
                .filter(|own| taken.insert(own.name().clone()));
            items.push((expr, own.cloned().unwrap_or_else(|| self.context.field(column.name(), column.data_type()))));
        }
        let plan = nodes::project(plan, items)?;
        if let Some(name) = nodes::free_columns(&plan).iter().next() {
            return Err(SqlError::new(format!("{} cannot be used in this part of the query", display_name(name))));
        }
        Ok(Query {
            plan: rewrite::optimize(self.context, plan)?,
            names: columns.iter().map(|column| column.name().clone()).collect(),
        })
    }

    fn definitions(&self, written: &[ColumnDefinition]) -> Result<Vec<Field>> {
        let mut columns: Vec<Field> = Vec::new();
        for ColumnDefinition { name, data_type, not_null } in written {
            let refusal = |problem| SqlError::new(format!("the column {name} {problem}")).at(name.span);
            if columns.iter().any(|known| same_name(known.name(), &name.value)) {
                return Err(refusal("is named twice"));
            }
            let data_type = self.data_type(data_type.as_ref().ok_or_else(|| refusal("needs a type"))?);
            columns.push(Field::new(&name.value, data_type.map_err(|error| error.at(name.span))?, !not_null));
        }
        Ok(columns)
    }

    /// A table's columns, its first rows, and the places of the columns it is partitioned by.
    fn new_table(
        &mut self,
        mut written: Vec<ColumnDefinition>,
        partitioned_by: Vec<ColumnDefinition>,
        query: Option<&ast::Query>,
    ) -> Result<(Vec<Field>, Option<Query>, Vec<usize>)> {
        let partition_names: Vec<Ident> = partitioned_by.iter().map(|column| column.name.clone()).collect();
        let added = partitioned_by.into_iter().filter(|column| column.data_type.is_some());
        let only_names = written.iter().all(|column| column.data_type.is_none());
        let rows = query.map(|query| self.query(query)).transpose()?;
        let columns = match &rows {
            Some(rows) if only_names => {
                let mut names = rows.names.clone();
                names.iter_mut().zip(&written).for_each(|(name, column)| name.clone_from(&column.name.value));
                let mut columns = self.columns_of(&Rows { plan: rows.plan.clone(), names: distinct_names(names) })?;
                for typed in self.definitions(&added.collect::<Vec<_>>())? {
                    columns
                        .iter_mut()
                        .filter(|column| same_name(column.name(), typed.name()))
                        .for_each(|column| *column = typed.clone());
                }
                columns
            }
            _ => {
                written.extend(added);
                self.definitions(&written)?
            }
        };
        if let Some(rows) = rows.as_ref().filter(|rows| rows.names.len() != columns.len().max(written.len())) {
            return Err(SqlError::new(format!(
                "the table has {} columns, and its query {}",
                written.len(),
                rows.names.len()
            )));
        }
        let places = super::changes::places(&columns, &partition_names)?;
        let query = rows.map(|rows| {
            self.ready(rows.plan.clone(), fields(&rows.plan).iter().map(Typed::column).collect(), &columns)
        });
        Ok((columns, query.transpose()?, places))
    }
}
