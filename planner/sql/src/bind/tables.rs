//! The things that a FROM clause names: tables, views, files, subqueries and table functions.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{LogicalPlan, TableSource, lit};
use mapfold_functions::types::element_type;
use sqlparser::ast::{
    self, BinaryOperator, FunctionArg, ObjectName, Spanned, TableFactor, TableSampleKind, TableSampleMethod,
    TableSampleUnit,
};

use sqlparser::tokenizer::Span;

use super::calls::{argument, wrong_arguments};
use super::scope::{Frame, Source};
use super::{Binder, Rows, Typed, same_name};
use crate::error::{Result, SqlError, refuse};
use crate::parse::{Node, walk};
use crate::tree::exprs::{self, column};
use crate::tree::nodes::{self, NODE_SIZE};
use crate::{Options, Relation, Series, parse};

/// Each function that reads files, and its format.
const READERS: [(&str, &str); 10] = [
    ("read_csv", "csv"),
    ("read_csv_auto", "csv"),
    ("read_parquet", "parquet"),
    ("parquet_scan", "parquet"),
    ("read_json", "json"),
    ("read_json_auto", "json"),
    ("read_ndjson", "json"),
    ("read_ndjson_auto", "json"),
    ("read_arrow", "arrow"),
    ("read_xlsx", "xlsx"),
];

/// A file's table is called by its name up to the first dot.
fn file_stem(path: &str) -> &str {
    let name = path.trim_end_matches('/').rsplit('/').next().unwrap_or(path);
    name.split('.').next().unwrap_or(name)
}

impl Binder<'_> {
    pub(super) fn table(&mut self, written: &TableFactor) -> Result<Source> {
        self.noting_failure(|binder| binder.bind_table(written))
            .map_err(|error| if error.position.is_none() { error.at(written.span()) } else { error })
    }

    fn bind_table(&mut self, written: &TableFactor) -> Result<Source> {
        let (source, alias, sample) = match written {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
            } => {
                refuse(&[
                    (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                    (version.is_some() || json_path.is_some() || !partitions.is_empty(), "this clause after a table"),
                    (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS"),
                    (*with_ordinality && args.is_none(), "WITH ORDINALITY on a table"),
                ])?;
                let source = match args {
                    Some(args) => self.table_function(name, &args.args, *with_ordinality)?,
                    None => self.named_table(name)?,
                };
                (source, alias, sample.as_ref())
            }
            TableFactor::Function { name, args, with_ordinality, alias, lateral: _ } => {
                (self.table_function(name, args, *with_ordinality)?, alias, None)
            }
            TableFactor::UNNEST {
                array_exprs,
                alias,
                with_ordinality,
                with_offset: false,
                with_offset_alias: None,
            } => {
                let lists = self.exprs(array_exprs)?;
                (Source::new(self.elements("unnest", lists, *with_ordinality)?, Some("unnest")), alias, None)
            }
            TableFactor::Derived { subquery, alias, sample, lateral: _ } => {
                (Source::new(self.query(subquery)?, None), alias, sample.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.deeper(|binder| binder.joins(table_with_joins))?, alias, None)
            }
            TableFactor::Pivot { .. } => {
                return Err(SqlError::unsupported("PIVOT").with_hint("use aggregates with FILTER (WHERE ...)"));
            }
            TableFactor::Unpivot { .. } => {
                return Err(SqlError::unsupported("UNPIVOT").with_hint("use unnest on lists of the columns"));
            }
            _ => return Err(SqlError::unsupported("this kind of table")),
        };
        let mut source = source.aliased(alias.as_ref())?;
        self.name_leaf(&mut source)?;
        if let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = sample {
            source.plan = self.sampled(source.plan, sample)?;
        }
        Ok(source)
    }

    /// VALUES and series have no names of their own, so EXPLAIN shows those that the query uses.
    fn name_leaf(&self, source: &mut Source) -> Result<()> {
        let is_series = nodes::source::<Series>(&source.plan).is_some();
        let schema = match &mut source.plan {
            LogicalPlan::Values(values) => &mut values.schema,
            LogicalPlan::TableScan(scan) if is_series => &mut scan.projected_schema,
            _ => return Ok(()),
        };
        source.columns.iter_mut().for_each(|own| own.field = self.context.field(&own.name, own.field.data_type()));
        *schema = nodes::schema(source.columns.iter().map(|own| Arc::clone(&own.field)))?;
        Ok(())
    }

    pub(super) fn scan(&self, name: &str, source: Arc<dyn TableSource>) -> Result<Rows> {
        let schema = source.schema();
        self.context.grow(NODE_SIZE)?;
        let fields = schema.fields().iter().map(|field| self.context.field(field.name(), field.data_type())).collect();
        Ok(Rows {
            plan: nodes::scan(name, source, fields)?,
            names: schema.fields().iter().map(|field| field.name().clone()).collect(),
        })
    }

    fn files(&self, paths: &[String], format: Option<&str>, options: &Options) -> Result<Source> {
        let rows = self.scan(&paths[0], self.catalog.open(paths, format, options)?)?;
        Ok(Source::new(rows, Some(file_stem(&paths[0]))))
    }

    fn note_path(&mut self, span: Span, path: &str) {
        if let Some(paths) = self.view_paths.as_mut().filter(|_| self.views.len() == 1) {
            paths.insert(span, path.to_owned());
        }
    }

    fn named_table(&mut self, written: &ObjectName) -> Result<Source> {
        let name = parse::table_name(written)?.table;
        let quote = written.0.last().and_then(|part| part.as_ident()?.quote_style).filter(|_| written.0.len() == 1);
        if quote != Some('\'') {
            let rows = match self.cte(&name.name)?.filter(|_| written.0.len() == 1) {
                Some(rows) => Some(rows),
                None => match self.catalog.relation(&name)? {
                    Some(Relation::Table(source)) => Some(self.scan(&name.to_string(), source)?),
                    Some(Relation::View(sql)) => Some(self.view(&name.to_string(), &sql)?),
                    None => None,
                },
            };
            if let Some(rows) = rows {
                return Ok(Source::new(rows, Some(&name.name)));
            }
        }
        if quote == Some('\'') || (quote.is_some() && name.name.contains(['.', '/'])) {
            self.note_path(written.span(), &name.name);
            return self.files(&[name.name], None, &Options::new());
        }
        let hint = format!(
            "a file's path goes in single quotes: '{}'",
            if name.schema.is_some() { name.to_string() } else { format!("{name}.csv") }
        );
        let known = self.catalog.names().into_iter().chain(self.ctes.iter().map(|cte| cte.name.clone()));
        Err(SqlError::new(format!("there is no table \"{name}\"")).with_hint(hint).suggest(&name.to_string(), known))
    }

    /// A view sees none of the names around its use.
    fn view(&mut self, name: &str, sql: &str) -> Result<Rows> {
        if self.views.iter().any(|open| same_name(open, name)) {
            return Err(SqlError::new(format!("the view {name} refers to itself")));
        }
        let around = (std::mem::replace(&mut self.frames, vec![Frame::default()]), std::mem::take(&mut self.ctes));
        self.views.push(name.to_owned());
        let rows = parse::query(sql).and_then(|query| self.query(&query));
        self.views.pop();
        (self.frames, self.ctes) = around;
        rows.map_err(|error| {
            let named = error.message.starts_with("in the view ");
            let message = if named { error.message } else { format!("in the view {name}: {}", error.message) };
            SqlError { message, position: None, hint: error.hint }
        })
    }

    fn table_function(&mut self, written: &ObjectName, args: &[FunctionArg], numbered: bool) -> Result<Source> {
        let name = written.to_string().to_lowercase();
        let (mut values, mut options) = (Vec::new(), Options::new());
        for arg in args {
            let (label, value) = match argument(arg)? {
                (None, Some(ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right }))
                    if let ast::Expr::Identifier(label) = &**left =>
                {
                    (Some(label.value.as_str()), right.as_ref())
                }
                (label, value) => (label, value.ok_or_else(|| SqlError::new(format!("{name} cannot take *")))?),
            };
            match label {
                Some(label) if options.insert(label.to_lowercase(), self.setting(value)?).is_some() => {
                    return Err(SqlError::new(format!("the option {label} is given twice")));
                }
                Some(_) => {}
                None => values.push(self.expr(value)?),
            }
        }
        if let Some((_, format)) = READERS.iter().find(|(reader, _)| *reader == name) {
            refuse(&[(numbered, "WITH ORDINALITY on files")])?;
            let paths = self.paths(&name, values)?;
            walk(&mut args.to_vec(), &mut |node| {
                if let Node::Constant(value) = node
                    && let Some(path) = value.clone().into_string().filter(|text| paths.contains(text))
                {
                    self.note_path(value.span, &path);
                }
            });
            return self.files(&paths, Some(format), &options);
        }
        if !["generate_series", "range", "unnest"].contains(&name.as_str()) {
            let known = READERS.iter().map(|(reader, _)| *reader).chain(["generate_series", "range", "unnest"]);
            return Err(SqlError::new(format!("there is no table function {name}")).suggest(&name, known));
        }
        refuse(&[(!options.is_empty(), "a named argument")])?;
        let bounds: Option<Vec<i64>> = values.iter().map(Typed::as_integer).collect();
        let rows = match bounds.filter(|bounds| name != "unnest" && !numbered && (1..=3).contains(&bounds.len())) {
            Some(bounds) => {
                Rows { names: vec![name.clone()], ..self.scan(&name, Arc::new(series(&bounds, name == "range")?))? }
            }
            None => self.elements(&name, values, numbered)?,
        };
        Ok(Source::new(rows, Some(&name)))
    }

    fn paths(&self, name: &str, mut args: Vec<Typed>) -> Result<Vec<String>> {
        let misuse =
            SqlError::new(format!("{name} takes a path or a list of paths, and then options such as header = true"));
        let Some(given) = args.pop().filter(|_| args.is_empty()) else { return Err(misuse) };
        let list =
            if element_type(&given.data_type).is_some() { given } else { self.function("make_array", vec![given])? };
        let ScalarValue::List(paths) = self.value_of(list, &DataType::new_list(DataType::Utf8View, true), "a path")?
        else {
            return Err(misuse);
        };
        let paths = arrow::array::AsArray::as_string_view(paths.values()).iter().map(|path| path.map(str::to_owned));
        paths.collect::<Option<Vec<_>>>().filter(|paths| !paths.is_empty()).ok_or(misuse)
    }

    /// The elements of lists, side by side.
    fn elements(&mut self, name: &str, mut lists: Vec<Typed>, numbered: bool) -> Result<Rows> {
        if lists.is_empty() {
            return Err(wrong_arguments(name, &lists));
        }
        if name != "unnest" {
            lists = vec![self.scalar(name, lists)?];
        }
        let mut names = vec![name.to_owned(); lists.len()];
        if numbered {
            let lengths = lists
                .iter()
                .map(|list| self.function("array_length", vec![self.copy(list)?]))
                .collect::<Result<_>>()?;
            let longest = self.scalar("greatest", lengths)?;
            lists.push(self.function("generate_series", vec![Typed::constant(1i64), longest])?);
            names.push("ordinality".to_owned());
        }
        let (values, frame) = self.within(Frame::default(), |binder| {
            lists.into_iter().map(|list| binder.scalar("unnest", vec![list])).collect::<Result<Vec<_>>>()
        })?;
        let items = values
            .into_iter()
            .zip(&names)
            .map(|(value, name)| (value.expr, self.context.field(name, &value.data_type)));
        Ok(Rows { plan: nodes::project(self.unnest(nodes::one_row(), frame.unnests)?, items.collect())?, names })
    }

    fn sampled(&mut self, plan: LogicalPlan, sample: &ast::TableSample) -> Result<LogicalPlan> {
        refuse(&[
            (sample.seed.is_some(), "a seed for a sample"),
            (sample.bucket.is_some() || sample.offset.is_some(), "BUCKET or OFFSET in a sample"),
        ])?;
        let quantity = sample.quantity.as_ref().ok_or_else(|| SqlError::new("a sample needs a size"))?;
        let random = exprs::call("random", Vec::new());
        let by_share = matches!(
            sample.name,
            Some(TableSampleMethod::Bernoulli | TableSampleMethod::System | TableSampleMethod::Block)
        );
        if quantity.unit.map_or(by_share, |unit| unit == TableSampleUnit::Percent) {
            return match self.constant(&quantity.value, &DataType::Float64, "a sample's size")? {
                ScalarValue::Float64(Some(percent @ 0.0..=100.0)) => {
                    Ok(nodes::filter(plan, vec![random.lt(lit(percent / 100.0))]))
                }
                _ => Err(SqlError::new("a sample's percentage must be between 0 and 100")),
            };
        }
        let (rows, lot) =
            (self.count(&quantity.value, "a sample's size")?, self.context.field("lot", &DataType::Float64));
        let keys = vec![column(&lot).sort(true, false)];
        Ok(nodes::ordered(nodes::extend(plan, vec![(random, lot)])?, keys, 0, rows))
    }
}

/// `range` stops before its end, and `generate_series` at it.
fn series(bounds: &[i64], exclusive: bool) -> Result<Series> {
    let (start, end) = if let [end] = bounds { (0, *end) } else { (bounds[0], bounds[1]) };
    let step = bounds.get(2).copied().unwrap_or(1);
    if step == 0 {
        return Err(SqlError::new("the step of a series cannot be zero"));
    }
    let reach = (i128::from(end) - i128::from(start)) * i128::from(step.signum()) - i128::from(exclusive);
    let count = if reach < 0 { 0 } else { reach / i128::from(step).abs() + 1 };
    Ok(Series { start, step, count: count.try_into().unwrap_or(u64::MAX) })
}
