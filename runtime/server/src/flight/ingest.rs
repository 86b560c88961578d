//! Flight SQL's bulk ingestion: turns a stream of messages into a [`Load`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Field, FieldRef, Fields, Schema};
use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_flight::sql::{CommandStatementIngest, TableNotExistOption};
use futures::{Stream, StreamExt, TryStreamExt};
use mapfold_client::protocol::END_OF_LOAD;
use mapfold_files::logical_type;
use tonic::Status;

use super::calls::Call;
use super::metadata::{CATALOG, SCHEMA};
use crate::{Error, Load, Result, Session};

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::new(format!("the rows cannot be read: {error}"))
}

/// Returns how many rows it loaded.
pub(super) fn ingest<T>(
    call: &Call<T>,
    session: &mut Session,
    command: &CommandStatementIngest,
    messages: impl Stream<Item = Result<FlightData, Status>> + Send + 'static,
) -> Result<u64> {
    let is_other = |name: &Option<String>, ours| {
        name.as_ref().is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case(ours))
    };
    if is_other(&command.catalog, CATALOG) || is_other(&command.schema, SCHEMA) {
        return Err(Error::new(format!("tables are in the catalog {CATALOG} and the schema {SCHEMA}")));
    }
    let has_ended = Arc::new(AtomicBool::new(!command.options.contains_key(END_OF_LOAD)));
    let end = has_ended.clone();
    // The descriptor and the end may come in messages of their own.
    let messages = messages.try_filter(move |message| {
        end.fetch_or(message.app_metadata == END_OF_LOAD, Ordering::Relaxed);
        std::future::ready(!message.data_header.is_empty())
    });
    let mut decoder = FlightDataDecoder::new(messages.map_err(FlightError::from));
    let mut next = || call.server.block_on(decoder.next()).transpose().map_err(unreadable);
    let Some(DecodedPayload::Schema(sent)) = next()?.map(|message| message.payload) else {
        return Err(unreadable("they have no schema"));
    };
    let logical = |field: &FieldRef| Field::new(field.name(), logical_type(field.data_type()), true);
    let schema = Arc::new(Schema::new(sent.fields().iter().map(logical).collect::<Fields>()));
    let mut next_batch = || loop {
        let Some(message) = next()? else {
            return if has_ended.load(Ordering::Relaxed) && !call.is_gone() {
                Ok(None)
            } else {
                Err(Error::new("the load was given up"))
            };
        };
        match message.payload {
            DecodedPayload::RecordBatch(batch) => {
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                let columns = batch.columns().iter().zip(schema.fields());
                let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strict));
                let batch =
                    columns.collect::<Result<_, _>>().and_then(|columns| RecordBatch::try_new(schema.clone(), columns));
                return batch.map(Some).map_err(unreadable);
            }
            DecodedPayload::Schema(_) => return Err(unreadable("they have more than one schema")),
            DecodedPayload::None => {}
        }
    };
    let options = command.table_definition_options.unwrap_or_default();
    let load = Load {
        table: &command.table,
        if_exists: options.if_exists(),
        must_exist: options.if_not_exist() == TableNotExistOption::Fail,
        is_temporary: command.temporary,
    };
    session.load(&load, schema.clone(), std::iter::from_fn(|| next_batch().transpose()))
}
