//! A client goes on with the next leader.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use rustix::process::Signal;

use super::harness::signal;
use super::*;

#[test]
fn a_result_and_its_session_outlast_a_frozen_leader_and_a_killed_one() {
    const ROWS: i64 = 6_000_000;
    let mut site = Site::with_masters(3, 1, "");
    let follower = site.master_urls()[site.leader() % 3].to_owned();
    let mut client = Client::connect(&follower, site.field("token")).unwrap();
    client.set_variable("step", "3").unwrap();
    client.execute("SET timezone = 'Asia/Tokyo'").unwrap();
    client.execute("CREATE TEMPORARY TABLE mine AS SELECT 1").unwrap();

    let (mut next, mut frozen, mut is_killed) = (0, None, false);
    for batch in client.query("SELECT n * ? FROM range(?) t(n)", &[&2, &ROWS]).unwrap() {
        for &found in batch.unwrap().column(0).as_primitive::<Int64Type>().values() {
            assert_eq!(found, 2 * next);
            next += 1;
        }
        match frozen {
            None => signal(*frozen.insert(site.pid("master", site.leader())), Signal::STOP),
            Some(frozen) if next > ROWS / 2 && !std::mem::replace(&mut is_killed, true) => {
                signal(frozen, Signal::CONT);
                wait_until("all three are back", || site.sql("SELECT count(*) FROM system.masters WHERE live") == "3");
                site.kill("master", site.leader());
            }
            Some(_) => {}
        }
    }
    assert_eq!(next, ROWS);
    let settings = "SELECT hour(TIMESTAMPTZ '2024-01-01 00:00:00+00') * :step";
    assert_eq!(value::<i64>(&mut client, settings, &[]), 27);
    refused(client.execute("FROM mine"), "temporary");

    site.kill("master", site.leader());
    refused(client.execute("CREATE TABLE t (n INTEGER)"), "majority");
}
