//! A statement's answer as it arrives. If it breaks off, the statement is sent again with its id
//! and the cursor of the last batch, and the answer goes on from there.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::sql::{ProstMessageExt, TicketStatementQuery};
use arrow_flight::{FlightData, Ticket};
use prost::Message;
use tonic::Streaming;

use crate::link::{Link, decode};
use crate::masters::Contact;
use crate::protocol::{Event, Handle, Once};
use crate::{Error, Result, Row, frames};

pub enum Outcome {
    Rows(Rows),
    /// The words of EXPLAIN.
    Text(String),
    /// So many rows were inserted, updated or deleted.
    Changed(u64),
    Done,
}

struct Answer {
    link: Arc<Link>,
    handle: Handle,
    once: Once,
    first_sent: Option<Instant>,
    stream: Option<(Contact, Streaming<FlightData>)>,
    schema: Option<SchemaRef>,
}

enum Part {
    Schema(SchemaRef),
    Batch(RecordBatch),
    End(Outcome),
}

pub(crate) fn execute(link: &Arc<Link>, handle: Handle) -> Result<Outcome> {
    link.watch.begin();
    let once = Once { id: rand::random::<[u8; 16]>().to_vec().into(), ..Once::default() };
    let mut answer = Answer { link: link.clone(), handle, once, first_sent: None, stream: None, schema: None };
    match answer.next_part()? {
        Part::Schema(schema) => Ok(Outcome::Rows(Rows { schema, answer: Some(Box::new(answer)) })),
        Part::End(outcome) => Ok(outcome),
        Part::Batch(_) => unreachable!("a batch is decoded only once there is a schema"),
    }
}

impl Answer {
    fn next_part(&mut self) -> Result<Part> {
        self.link.clone().persist(|latest| {
            let (contact, mut messages) = match self.stream.take() {
                Some(stream) => stream,
                None => (latest.clone(), self.send(latest)?),
            };
            let part = self.read(&contact, &mut messages);
            if part.as_ref().is_err_and(|error| error.is_unavailable) {
                self.link.leave(&contact);
            }
            let part = part?;
            self.stream = Some((contact, messages));
            Ok(part)
        })
    }

    fn send(&mut self, contact: &Contact) -> Result<Streaming<FlightData>> {
        let age_millis = self.first_sent.map(|sent| sent.elapsed().as_millis() as u64);
        self.first_sent.get_or_insert_with(Instant::now);
        self.handle.once = Some(Once { age_millis, ..self.once.clone() });
        let ticket = TicketStatementQuery { statement_handle: self.handle.encode_to_vec().into() };
        let request = contact.request(Ticket::new(ticket.as_any().encode_to_vec()));
        Ok(self.link.wait(contact, contact.flight.clone().do_get(request))?.into_inner())
    }

    /// Events before the part are acted on. What a statement did to its session counts only at its
    /// end, since until then it may be sent again.
    fn read(&mut self, contact: &Contact, messages: &mut Streaming<FlightData>) -> Result<Part> {
        let (mut outcome, mut state, mut notices) = (Ok(Outcome::Done), None, Vec::new());
        loop {
            let message = self.link.wait(contact, messages.message())?;
            let message =
                message.ok_or_else(|| Error::unavailable(format!("the answer of {} broke off", contact.url)))?;
            if message.data_header.is_empty() {
                match decode(&message.app_metadata)? {
                    Event::Progress(stages) => self.link.watch.seen().stages = stages,
                    Event::Notices(more) => notices.extend(more),
                    Event::State(new) => state = Some(new),
                    Event::Text(text) => outcome = Ok(Outcome::Text(text)),
                    Event::Changed(rows) => outcome = Ok(Outcome::Changed(rows)),
                    Event::Failed(error) if error.is_unavailable => return Err(error),
                    Event::Failed(error) => outcome = Err(error),
                    Event::End => {
                        // A stream that is dropped before its status has come counts as cancelled.
                        _ = self.link.wait(contact, messages.message());
                        self.link.watch.seen().notices.extend(notices);
                        state.into_iter().for_each(|state| self.link.keep_state(state));
                        return outcome.map(Part::End);
                    }
                }
            } else if let Some(part) = self.data(message)? {
                return Ok(part);
            }
        }
    }

    /// An answer that goes on begins with its schema again, which is no part.
    fn data(&mut self, message: FlightData) -> Result<Option<Part>> {
        if let Some(batch) = self.schema.as_ref().map(|schema| frames::batch(&message, schema)).transpose()?.flatten() {
            self.once.cursor = Some(message.app_metadata);
            return Ok(Some(Part::Batch(batch)));
        }
        let schema = Arc::new(Schema::try_from(&message).map_err(Error::unreadable)?);
        match self.schema.replace(schema.clone()) {
            None => Ok(Some(Part::Schema(schema))),
            Some(earlier) if earlier == schema => Ok(None),
            Some(_) => Err(Error::new("the connection was lost, and the result's columns changed meanwhile")),
        }
    }
}

/// A query's result, as Arrow batches. The server sends it no faster than it is read, and dropping
/// it cancels what is left. Text is `Utf8`.
pub struct Rows {
    schema: SchemaRef,
    /// Gone after the last batch or an error.
    answer: Option<Box<Answer>>,
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// A row at a time.
    pub fn typed(self) -> impl Iterator<Item = Result<Row>> {
        self.flat_map(|batch| {
            let (count, batch) = (batch.as_ref().map_or(1, RecordBatch::num_rows), batch.map(Arc::new));
            (0..count).map(move |index| Ok(Row { batch: batch.clone()?, index }))
        })
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut answer = self.answer.take()?;
        match answer.next_part() {
            Ok(Part::Batch(batch)) => {
                self.answer = Some(answer);
                Some(Ok(batch))
            }
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }
    }
}
