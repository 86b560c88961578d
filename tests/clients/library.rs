//! The client crate, as a program uses it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray, StringViewArray};
use arrow::compute::{concat_batches, nullif};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use mapfold_client::frames::Framer;
use mapfold_client::{JobState, Login, Outcome};

use super::*;

#[test]
fn each_of_rusts_values_goes_in_and_comes_back() {
    let site = Site::server();
    let mut client = site.admin();
    macro_rules! round_trip {
        ($($kind:literal: $native:ty = $value:expr;)*) => {$(
            let sent: $native = $value;
            client.execute(concat!("CREATE OR REPLACE TEMPORARY TABLE t (c ", $kind, ")")).unwrap();
            let mut insert = client.prepare("INSERT INTO t VALUES (?)").unwrap();
            assert_eq!(insert.bind(&[&None::<$native>]).bind(&[&sent]).update(), Ok(2));
            assert_eq!(column::<Option<$native>>(&mut client, "FROM t ORDER BY c", &[]), [Some(sent.clone()), None]);
            assert_eq!(value::<i64>(&mut client, "SELECT count(*) FROM t WHERE c = ?", &[&sent]), 1, $kind);
        )*};
    }
    round_trip! {
        "BOOLEAN": bool = true;
        "TINYINT": i8 = i8::MIN;
        "SMALLINT": i32 = 300;
        "BIGINT": i64 = i64::MIN;
        "UBIGINT": u64 = u64::MAX;
        "HUGEINT": u16 = 7;
        "FLOAT": f32 = 0.1;
        "DOUBLE": f64 = 1e-300;
        "DECIMAL(20,2)": String = "123456789012345678.90".into();
        "VARCHAR": String = "'); DROP TABLE t; -- ?".into();
        "BLOB": Vec<u8> = vec![0, 255];
        "DATE": NaiveDate = "2024-02-29".parse().unwrap();
        "TIME": NaiveTime = "23:59:58.123456".parse().unwrap();
        "TIMESTAMP": NaiveDateTime = "1969-02-28T12:34:56.789012".parse().unwrap();
        "TIMESTAMPTZ": DateTime<Utc> = "2024-02-29T12:34:56.789012Z".parse().unwrap();
    }

    let row =
        client.query("SELECT 300 AS big, 1.5 AS half, NULL AS nothing", &[]).unwrap().typed().next().unwrap().unwrap();
    refused(row.get::<i8>("big"), "cannot be read as i8");
    refused(row.get::<i64>("HALF"), "cannot be read as i64");
    refused(row.get::<i64>(2), "read it as an Option");
    refused(row.get::<i64>(3), "no column 3");
}

#[test]
fn a_job_is_submitted_polled_and_killed() {
    let site = Site::server();
    let mut client = site.admin();
    client.execute("SET priority = 'low'").unwrap();
    let endless = client.submit(ENDLESS).unwrap().unwrap();
    wait_until("it runs", || client.job(endless).unwrap().state == JobState::Running);
    client.kill_job(endless).unwrap();
    assert_eq!(client.job(endless).unwrap().state, JobState::Killed);

    let stored = client.submit("CREATE TABLE t AS FROM range(5000)").unwrap().unwrap();
    wait_until("it has finished", || client.job(stored).unwrap().state == JobState::Finished);
    assert_eq!(value::<i64>(&mut client, "SELECT count(*) FROM t", &[]), 5000);
    assert_eq!(value::<String>(&mut client, "SELECT priority FROM system.jobs WHERE id = ?", &[&stored]), "low");
    refused(client.submit("FROM missing"), "missing");
    refused(client.job(1 << 60), "there is no job");
}

#[test]
fn cancelling_or_dropping_stops_just_that_statement() {
    let site = Site::server();
    let mut client = site.admin();
    let mut open = client.query("FROM range(1000000000000)", &[]).unwrap();
    let watch = client.watch();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| client.execute(ENDLESS).map(drop));
        site.wait_for_running_jobs(2);
        watch.cancel();
        refused(waiting.join().unwrap(), "cancelled");
    });
    site.wait_for_running_jobs(1);
    assert!(matches!(client.execute("SET pool = 'etl'"), Ok(Outcome::Done)));
    assert_eq!(open.by_ref().take(200).filter(Result::is_ok).count(), 200);
    drop(open);
    site.wait_for_running_jobs(0);
}

#[test]
fn a_password_opens_a_session_until_its_user_is_removed() {
    let site = Site::server();
    site.write("password", "correct: horse");
    let password = std::fs::File::open(site.path("password")).unwrap();
    harness::succeeded(site.command("user add ann --password-stdin").stdin(password));
    let connect = |password| Client::connect_as(site.field("url"), Login::password("ann", password));
    refused(connect("wrong"), "does not know");
    let mut ann = connect("correct: horse").unwrap();
    assert_eq!(value::<i32>(&mut ann, "SELECT 1", &[]), 1);
    site.run("user remove ann");
    refused(ann.execute("SELECT 1"), "does not know");
}

#[test]
fn text_of_any_length_is_framed_whole_and_in_small_messages() {
    let texts =
        (0..4000).map(|n| (n % 7 != 0).then(|| "é".repeat(if n > 3900 { 50_000 } else { n % 9 }) + &"x".repeat(n % 2)));
    let (views, plain): (StringViewArray, StringArray) = (texts.clone().collect(), texts.collect());
    let masked = nullif(&views, &(0..4000).map(|n| Some(n > 10)).collect()).unwrap();
    let batch =
        RecordBatch::try_from_iter([("text", Arc::new(views) as _), ("masked", masked)]).unwrap().slice(1, 3999);
    let (mut framer, first) = Framer::new(&batch.schema());
    let frames: Vec<_> = framer.frames(&batch).unwrap().into_iter().map(|(frame, _)| frame).collect();
    assert!(frames.iter().all(|frame| frame.data_body.len() <= 2 << 20));
    assert!(frames.iter().map(|frame| frame.data_body.len()).sum::<usize>() < 11_000_000);
    let batches = arrow_flight::utils::flight_data_to_batches(&[vec![first], frames].concat()).unwrap();
    let all = concat_batches(&batches[0].schema(), &batches).unwrap();
    assert_eq!((all.column(0).as_string(), all.column(1).null_count()), (&plain.slice(1, 3999), 3990));
}
