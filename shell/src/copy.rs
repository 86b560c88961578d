//! `\copy`: between a table and a file on this machine, wherever the engine is.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use mapfold_files::{Files, Request};
use mapfold_server::quoted;

use crate::connection::Outcome;
use crate::failure::{Failure, Result};
use crate::progress::ProgressBars;
use crate::repl::words::{Kind, tokens};
use crate::shell::Shell;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;

pub struct Copy<'a> {
    /// A table or, to be written out, a query in brackets.
    source: &'a str,
    is_into_table: bool,
    path: String,
    options: BTreeMap<String, String>,
}

/// What is within a token's quotes, if it has any.
fn unquoted(token: &str) -> Option<String> {
    let Some(quote) = token.chars().next().filter(|c| matches!(c, '\'' | '"')) else { return Some(token.to_owned()) };
    Some(token[1..].strip_suffix(quote)?.replace(&format!("{quote}{quote}"), &quote.to_string()))
}

impl<'a> Copy<'a> {
    /// Takes `SOURCE FROM 'FILE'` or `SOURCE TO 'FILE'`, and then any `(option value, ...)`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (mut depth, mut length) = (0, 0);
        let (_, direction) = tokens(text).find(|&(_, token)| {
            depth += i32::from(token == "(") - i32::from(token == ")");
            length += token.len();
            depth == 0 && ["FROM", "TO"].iter().any(|word| word.eq_ignore_ascii_case(token))
        })?;
        let rest: Vec<(Kind, &str)> = tokens(&text[length..]).filter(|(_, token)| !token.trim().is_empty()).collect();
        let (path, listed) = match &rest[..] {
            [(Kind::Text, path)] => (path, &[][..]),
            [(Kind::Text, path), (_, "("), listed @ .., (_, ")")] => (path, listed),
            _ => return None,
        };
        let option = |tokens: &[(Kind, &str)]| match tokens {
            [(Kind::Word, key)] => Some((key.to_string(), "true".to_owned())),
            [(Kind::Word, key), (_, value)] => Some((key.to_string(), unquoted(value)?)),
            [(Kind::Word, key), (_, "-"), (Kind::Number, value)] => Some((key.to_string(), format!("-{value}"))),
            _ => None,
        };
        Some(Self {
            source: Some(text[..length - direction.len()].trim()).filter(|source| !source.is_empty())?,
            is_into_table: direction.eq_ignore_ascii_case("FROM"),
            path: unquoted(path)?,
            options: listed
                .split(|&(_, token)| token == ",")
                .filter(|tokens| !tokens.is_empty())
                .map(option)
                .collect::<Option<_>>()?,
        })
    }
}

impl Shell {
    pub fn copy(&mut self, copy: &Copy) -> Result {
        self.attend(|shell, bars: &mut ProgressBars| {
            let rows = if copy.is_into_table { shell.copy_into_table(copy)? } else { shell.copy_into_file(copy)? };
            bars.clear();
            shell.report_changed(rows);
            Ok(())
        })
    }

    fn copy_into_file(&mut self, copy: &Copy) -> Result<u64> {
        let query = copy.source.strip_prefix('(').and_then(|inner| inner.strip_suffix(')'));
        let query = query.map_or_else(|| format!("SELECT * FROM {}", copy.source), str::to_owned);
        let Outcome::Rows(schema, batches) = self.connection.execute(&query)? else {
            return Err(Failure::new("the statement has no rows to copy"));
        };
        let (mut writer, mut rows) = (Files::default().create(&copy.path, &copy.options, schema)?, 0);
        for batch in batches {
            let batch = batch?;
            self.interrupts.check()?;
            writer.write(&batch)?;
            rows += batch.num_rows() as u64;
        }
        writer.finish()?;
        Ok(rows)
    }

    fn copy_into_table(&mut self, copy: &Copy) -> Result<u64> {
        let table = match tokens(copy.source).collect::<Vec<_>>()[..] {
            [(Kind::Word | Kind::QuotedName, name)] => unquoted(name),
            _ => None,
        };
        let table = table.ok_or_else(|| Failure::new(format!("{} is not the name of a table", copy.source)))?;
        // Read as the table's own types, 1.10 keeps its zero in a column of text.
        let exists = self.connection.relations()?.iter().any(|name| name.to_lowercase() == table.to_lowercase());
        let declared = exists.then(|| self.connection.columns(&quoted(&table))).transpose()?;

        let files = Files::default();
        let dataset = files.open(&copy.path, &copy.options, declared)?;
        let (schema, reader) = (dataset.schema(), dataset.reader());
        let columns: Vec<usize> = (0..schema.fields().len()).collect();
        let splits = dataset.splits(&columns, u64::MAX)?;
        let request = Request {
            columns,
            bounds: Vec::new(),
            batch_rows: BATCH_ROWS,
            batch_bytes: BATCH_BYTES,
            bad_records: None,
            time_zone: self.connection.time_zone()?,
        };
        let read =
            |split| files.read(&reader, split, &request).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        let refusal =
            |message: String| mapfold_server::Error { message, hint: None, position: None, is_retryable: false };
        let interrupts = self.interrupts.clone();
        let batches = splits.iter().flat_map(read).map(|batch| {
            interrupts.check().map_err(|_| refusal("cancelled".into()))?;
            let batch = batch?;
            let columns =
                batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
            let plain = columns
                .collect::<std::result::Result<_, _>>()
                .and_then(|columns| RecordBatch::try_new(schema.clone(), columns));
            plain.map_err(|error| refusal(error.to_string()))
        });
        self.connection.append(&table, schema.clone(), batches)
    }
}
