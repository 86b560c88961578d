//! Bulk loads, by Flight SQL's ingestion.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_flight::sql::{
    CommandStatementIngest, DoPutUpdateResult, ProstMessageExt, TableDefinitionOptions, TableNotExistOption,
};
use arrow_flight::{FlightData, FlightDescriptor};
use prost::Message;
use tonic::Status;

use crate::frames::Framer;
use crate::link::fate_unknown;
use crate::protocol::END_OF_LOAD;
use crate::watch::RUNTIME;
use crate::{Client, Error, IfExists, Result};

impl Client {
    /// Puts all the rows in a table, which is made if it is not there, or none of them. Returns
    /// how many they were. A load does not go on with a new leader.
    pub fn load(
        &mut self,
        table: &str,
        if_exists: IfExists,
        schema: &Schema,
        batches: impl IntoIterator<Item = Result<RecordBatch>>,
    ) -> Result<u64> {
        let options =
            TableDefinitionOptions { if_not_exist: TableNotExistOption::Create.into(), if_exists: if_exists.into() };
        let command = CommandStatementIngest {
            table: table.into(),
            table_definition_options: Some(options),
            options: [(END_OF_LOAD.to_owned(), "true".to_owned())].into(),
            ..Default::default()
        };
        self.link.watch.begin();
        let contact = self.link.live_contact()?;
        let (sender, mut queued) = tokio::sync::mpsc::channel(2);
        let request = contact.request(futures::stream::poll_fn(move |context| queued.poll_recv(context)));
        let (mut flight, mut call) = (contact.flight.clone(), tokio::task::JoinSet::new());
        call.spawn_on(async move { flight.do_put(request).await?.into_inner().message().await }, RUNTIME.handle());

        // A send fails once the server has answered, and that answer says why.
        let send = |frame| self.link.wait(&contact, async { Ok(sender.send(frame).await.is_ok()) });
        let (mut framer, first) = Framer::new(schema);
        let mut is_open = send(first.with_descriptor(FlightDescriptor::new_cmd(command.as_any().encode_to_vec())))?;
        let mut batches = batches.into_iter();
        while is_open && let Some(batch) = batches.next() {
            for (frame, _) in framer.frames(&batch?)? {
                is_open &= send(frame)?;
            }
        }
        send(FlightData::new().with_app_metadata(END_OF_LOAD))?;
        drop(sender);

        let ended = async {
            call.join_next()
                .await
                .and_then(Result::ok)
                .unwrap_or_else(|| Err(Status::cancelled("the load was interrupted")))
        };
        let result = self.link.wait(&contact, ended).map_err(|error| fate_unknown(error, "the load"))?;
        let count = result.and_then(|result| DoPutUpdateResult::decode(result.app_metadata).ok());
        count.map(|count| count.record_count as u64).ok_or_else(|| Error::new("the server did not confirm the load"))
    }
}
