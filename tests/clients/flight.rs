//! What of Flight SQL the drivers' own tests cannot reach.

use arrow::array::AsArray;
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{CommandGetXdbcTypeInfo, CommandStatementQuery, ProstMessageExt, SqlInfo};
use arrow_flight::{CancelFlightInfoRequest, CancelStatus, FlightClient, FlightDescriptor, FlightInfo, Ticket};
use futures::TryStreamExt;
use prost::Message;
use tonic::transport::Channel;

use super::*;

pub async fn channel(url: &str) -> Channel {
    Channel::from_shared(url.replace("grpc:", "http:")).unwrap().connect().await.unwrap()
}

async fn signed_in(site: &Site) -> FlightSqlServiceClient<Channel> {
    let mut client = FlightSqlServiceClient::new(channel(site.field("url")).await);
    client.handshake("any", site.field("token")).await.unwrap();
    client
}

async fn session(site: &Site) -> FlightClient {
    let signed_in = signed_in(site).await;
    let mut client = FlightClient::new_from_inner(signed_in.inner().clone());
    client.add_header("authorization", &format!("Bearer {}", signed_in.token().unwrap())).unwrap();
    client
}

fn query(sql: &str) -> FlightDescriptor {
    FlightDescriptor::new_cmd(
        CommandStatementQuery { query: sql.into(), transaction_id: None }.as_any().encode_to_vec(),
    )
}

fn ticket(info: &FlightInfo) -> Ticket {
    info.endpoint[0].ticket.clone().unwrap()
}

#[test]
fn only_its_own_session_cancels_a_query() {
    let (site, runtime) = (Site::server(), tokio::runtime::Runtime::new().unwrap());
    let (mut own, mut other) = runtime.block_on(async { (session(&site).await, session(&site).await) });
    let info = runtime.block_on(own.poll_flight_info(query(ENDLESS))).unwrap().info.unwrap();
    let rows = runtime.block_on(own.do_get(ticket(&info))).unwrap();
    site.wait_for_running_jobs(1);
    for (client, status) in [(&mut other, CancelStatus::NotCancellable), (&mut own, CancelStatus::Cancelling)] {
        let result = runtime.block_on(client.cancel_flight_info(CancelFlightInfoRequest::new(info.clone())));
        assert_eq!(result.unwrap().status(), status);
    }
    assert!(runtime.block_on(rows.try_collect::<Vec<_>>()).unwrap_err().to_string().contains("cancelled"));
    site.wait_for_running_jobs(0);
}

#[test]
fn what_is_past_a_limit_or_malformed_is_refused() {
    let (site, runtime) = (Site::server(), tokio::runtime::Runtime::new().unwrap());
    runtime.block_on(async {
        let mut client = session(&site).await;
        for (descriptor, words) in [
            (query(&" ".repeat(5 << 20)), "the limit is 4 MiB"),
            (FlightDescriptor::new_cmd(vec![0; 257 << 20]), "the limit is: 268435456 bytes"),
            (FlightDescriptor::new_cmd(vec![255; 9]), "cannot be read"),
        ] {
            let error = client.get_flight_info(descriptor).await.unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    });
    // The first runs, and the rest wait for their turn in its session.
    let (mut client, mut streams) = (runtime.block_on(session(&site)), Vec::new());
    let endless = ticket(&runtime.block_on(client.get_flight_info(query(ENDLESS))).unwrap());
    let refusal = loop {
        match runtime.block_on(client.do_get(endless.clone())) {
            Ok(stream) => streams.push(stream),
            Err(error) => break error.to_string(),
        }
    };
    assert!(refusal.contains("at most 256 statements") && (255..=256).contains(&streams.len()), "{refusal}");
    drop(streams);
    wait_until("there is room again", || site.script("SELECT 1").output().unwrap().status.success());
    site.wait_for_running_jobs(0);
}

#[test]
fn the_functions_and_types_that_drivers_are_told_of_exist() {
    let (site, runtime) = (Site::server(), tokio::runtime::Runtime::new().unwrap());
    let [functions, types] = runtime.block_on(async {
        use SqlInfo::*;
        let mut client = signed_in(&site).await;
        let lists = vec![SqlNumericFunctions, SqlStringFunctions, SqlSystemFunctions, SqlDatetimeFunctions];
        let functions = ticket(&client.get_sql_info(lists).await.unwrap());
        let types = ticket(&client.get_xdbc_type_info(CommandGetXdbcTypeInfo::default()).await.unwrap());
        let mut first = async |ticket| client.do_get(ticket).await.unwrap().try_next().await.unwrap().unwrap();
        let lists = first(functions).await.column(1).as_union().child(4).clone();
        [lists.as_list::<i32>().values().clone(), first(types).await.column(0).clone()]
    });
    let mut client = site.admin();
    assert!(functions.len() > 30 && types.len() > 10);
    for name in functions.as_string::<i32>().iter().flatten() {
        let error = client.prepare(&format!("SELECT \"{name}\"()")).err();
        assert!(
            error.is_none_or(|error| error.message != format!("there is no function {}", name.to_lowercase())),
            "{name}"
        );
    }
    for name in types.as_string::<i32>().iter().flatten() {
        client.prepare(&format!("SELECT CAST(NULL AS {name})")).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}
