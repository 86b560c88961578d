//! A statement with parameters, and the values that are bound to them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Schema};
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use arrow_flight::Action;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, ProstMessageExt,
};
use prost::Message;

use crate::link::Link;
use crate::protocol::{Handle, PREPARE};
use crate::{Error, Outcome, Result, Rows, ToValue, rows};

/// It can be run any number of times. Each run uses up what has been bound.
pub struct Statement {
    link: Arc<Link>,
    sql: String,
    columns: Schema,
    parameters: Schema,
    /// Pieces of columns, all of one piece equally long.
    bound: Vec<Vec<ArrayRef>>,
}

impl Statement {
    pub(crate) fn unchecked(link: &Arc<Link>, sql: &str) -> Self {
        Self {
            link: link.clone(),
            sql: sql.into(),
            columns: Schema::empty(),
            parameters: Schema::empty(),
            bound: Vec::new(),
        }
    }

    pub(crate) fn prepare(link: &Arc<Link>, sql: &str) -> Result<Self> {
        link.watch.begin();
        let request = ActionCreatePreparedStatementRequest { query: sql.into(), transaction_id: None };
        let answer =
            link.persist(|contact| link.act(contact, Action::new(PREPARE, request.as_any().encode_to_vec())))?;
        let answer = Any::decode(answer).and_then(|any| ActionCreatePreparedStatementResult::decode(any.value));
        let answer = answer.map_err(Error::unreadable)?;
        Ok(Self {
            columns: try_schema_from_ipc_buffer(&answer.dataset_schema)?,
            parameters: try_schema_from_ipc_buffer(&answer.parameter_schema)?,
            ..Self::unchecked(link, sql)
        })
    }

    /// Those of its result, if it has one.
    pub fn columns(&self) -> &Schema {
        &self.columns
    }

    /// A value of another type is converted as a constant in the statement's text would be.
    pub fn parameters(&self) -> &Schema {
        &self.parameters
    }

    /// Adds a row of values, one for each parameter. An `INSERT ... VALUES` commits all its rows at
    /// once, and any other change commits after each.
    pub fn bind(&mut self, values: &[&dyn ToValue]) -> &mut Self {
        self.bound.push(values.iter().map(|value| value.to_array()).collect());
        self
    }

    /// Adds many rows, with a column for each parameter.
    pub fn bind_batch(&mut self, values: &RecordBatch) -> &mut Self {
        self.bound.push(values.columns().to_vec());
        self
    }

    pub fn execute(&mut self) -> Result<Outcome> {
        let (mut handle, bound) = (Handle::of(&self.sql), std::mem::take(&mut self.bound));
        let width = bound.first().map_or(0, Vec::len);
        if bound.iter().any(|row| row.len() != width) {
            return Err(Error::new("the rows that are bound have different numbers of values"));
        }
        if width > 0 {
            let column = |place| Ok((format!("${}", place + 1), joined(bound.iter().map(|row| &row[place]))?, true));
            let columns = (0..width).map(column).collect::<Result<Vec<_>>>()?;
            handle.bind(&RecordBatch::try_from_iter_with_nullable(columns)?)?;
        }
        rows::execute(&self.link, handle)
    }

    pub fn query(&mut self) -> Result<Rows> {
        match self.execute()? {
            Outcome::Rows(rows) => Ok(rows),
            _ => {
                Err(Error::new("the statement has run, but it gives no rows").with_hint("use update or execute for it"))
            }
        }
    }

    /// Returns how many rows it changed.
    pub fn update(&mut self) -> Result<u64> {
        match self.execute()? {
            Outcome::Changed(rows) => Ok(rows),
            Outcome::Done => Ok(0),
            _ => Err(Error::new("the statement gives a result").with_hint("use query or execute for it")),
        }
    }
}

/// NULLs take the type of the other values.
fn joined<'a>(pieces: impl Iterator<Item = &'a ArrayRef> + Clone) -> Result<ArrayRef> {
    let data_type = pieces.clone().map(|piece| piece.data_type()).find(|of| !of.is_null()).unwrap_or(&DataType::Null);
    let typed = |piece: &ArrayRef| match piece.data_type() {
        DataType::Null => new_null_array(data_type, piece.len()),
        _ => piece.clone(),
    };
    let pieces: Vec<_> = pieces.map(typed).collect();
    Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
