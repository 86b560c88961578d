//! Rows that a client sends: a bulk load, or the values of a statement's parameters.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options, concat_batches};
use arrow::datatypes::{Field, FieldRef, Fields, Schema, SchemaRef};
use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_flight::sql::{CommandStatementIngest, TableNotExistOption};
use futures::{Stream, StreamExt, TryStreamExt};
use mapfold_client::protocol::{END_OF_LOAD, check_bound};
use mapfold_files::logical_type;
use tonic::Status;

use super::calls::Call;
use super::catalog::{CATALOG, SCHEMA};
use crate::{Error, Load, Result};

pub(super) trait Messages: Stream<Item = Result<FlightData, Status>> + Send + 'static {}
impl<S: Stream<Item = Result<FlightData, Status>> + Send + 'static> Messages for S {}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::new(format!("the rows cannot be read: {error}"))
}

fn own_schema(sent: &Schema) -> SchemaRef {
    let own = |field: &FieldRef| Field::new(field.name(), logical_type(field.data_type()), true);
    Arc::new(Schema::new(sent.fields().iter().map(own).collect::<Fields>()))
}

/// The rows in the types that queries use.
pub(super) fn in_own_types(sent: &RecordBatch) -> Result<RecordBatch> {
    let (schema, strict) = (own_schema(sent.schema_ref()), CastOptions { safe: false, ..CastOptions::default() });
    let columns = sent.columns().iter().zip(schema.fields());
    let columns: Result<_, _> =
        columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strict)).collect();
    columns.and_then(|columns| RecordBatch::try_new(schema, columns)).map_err(unreadable)
}

pub(super) struct Upload<'a, T> {
    call: &'a Call<T>,
    decoder: FlightDataDecoder,
    has_ended: Arc<AtomicBool>,
    bytes: usize,
}

impl<'a, T> Upload<'a, T> {
    /// Also returns the rows' schema, if any is sent.
    fn begin(call: &'a Call<T>, messages: impl Messages, has_end_mark: bool) -> Result<(Self, Option<SchemaRef>)> {
        let has_ended = Arc::new(AtomicBool::new(!has_end_mark));
        let end = has_ended.clone();
        // The descriptor and the end may come in messages of their own.
        let messages = messages.try_filter(move |message| {
            end.fetch_or(message.app_metadata == END_OF_LOAD, Ordering::Relaxed);
            std::future::ready(!message.data_header.is_empty())
        });
        let mut upload =
            Self { call, decoder: FlightDataDecoder::new(messages.map_err(FlightError::from)), has_ended, bytes: 0 };
        let schema = match upload.next_payload()? {
            Some(DecodedPayload::Schema(schema)) => Some(schema),
            _ => None,
        };
        Ok((upload, schema))
    }

    fn next_payload(&mut self) -> Result<Option<DecodedPayload>> {
        match self.call.server.block_on(self.decoder.next()).transpose().map_err(unreadable)? {
            None if !self.has_ended.load(Ordering::Relaxed) || self.call.is_gone() => {
                Err(Error::new("the upload was given up"))
            }
            None => Ok(None),
            Some(message) => {
                self.bytes += message.inner.data_header.len() + message.inner.data_body.len();
                Ok(Some(message.payload))
            }
        }
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match self.next_payload()? {
                Some(DecodedPayload::RecordBatch(batch)) => return Ok(Some(batch)),
                Some(DecodedPayload::Schema(_)) => return Err(unreadable("they have more than one schema")),
                Some(DecodedPayload::None) => {}
                None => return Ok(None),
            }
        }
    }

    /// A statement without parameters gets no schema, or one without columns.
    pub fn read_values(call: &'a Call<T>, messages: impl Messages) -> mapfold_client::Result<Option<RecordBatch>> {
        let (mut upload, schema) = Self::begin(call, messages, false)?;
        let Some(schema) = schema.filter(|schema| !schema.fields().is_empty()) else { return Ok(None) };
        let (mut batches, mut rows) = (Vec::new(), 0usize);
        while let Some(batch) = upload.next_batch()? {
            rows = rows.saturating_add(batch.num_rows());
            check_bound(upload.bytes, rows)?;
            batches.push(batch);
        }
        Ok(Some(concat_batches(&schema, &batches)?))
    }
}

/// Returns how many rows it loaded.
pub(super) fn ingest<T>(
    call: &Call<T>,
    command: &CommandStatementIngest,
    messages: impl Messages,
) -> mapfold_client::Result<u64> {
    let is_other = |name: &Option<String>, ours| {
        name.as_ref().is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case(ours))
    };
    if is_other(&command.catalog, CATALOG) || is_other(&command.schema, SCHEMA) {
        return Err(Error::new(format!("tables are in the catalog {CATALOG} and the schema {SCHEMA}")).into());
    }
    let (mut upload, schema) = Upload::begin(call, messages, command.options.contains_key(END_OF_LOAD))?;
    let schema = own_schema(schema.ok_or_else(|| unreadable("they have no schema"))?.as_ref());
    let options = command.table_definition_options.unwrap_or_default();
    let load = Load {
        table: &command.table,
        if_exists: options.if_exists(),
        must_exist: options.if_not_exist() == TableNotExistOption::Fail,
        is_temporary: command.temporary,
    };
    let batches = std::iter::from_fn(|| upload.next_batch().transpose()).map(|batch| in_own_types(&batch?));
    let rows = call.with_session(|session| session.load(&load, schema, batches))?;
    call.held.changes.fetch_add(1, Ordering::Relaxed);
    Ok(rows)
}
