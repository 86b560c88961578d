//! `?` and `$1`: their types, their values, and many rows of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, NullArray, RecordBatch};

use super::*;

const TABLE: &str = "CREATE TABLE t (id INTEGER NOT NULL, city VARCHAR, fare DECIMAL(6,2), day DATE, speed DOUBLE)";

#[test]
fn a_parameter_has_the_type_of_its_place() {
    let site = Site::server();
    let mut client = site.admin();
    client.execute(TABLE).unwrap();
    let cases = [
        ("INSERT INTO t VALUES (?, ?, ?, ?, ?)", "BIGINT VARCHAR DECIMAL(6,2) DATE DOUBLE"),
        ("INSERT INTO t (day, id) VALUES ($2, $1), ($2, $1 + 1)", "BIGINT DATE"),
        ("UPDATE t SET speed = speed * ?, day = ? WHERE ? < id", "DOUBLE DATE BIGINT"),
        ("DELETE FROM t WHERE day BETWEEN ? AND ? OR id IN (?, ?)", "DATE DATE BIGINT BIGINT"),
        ("FROM t WHERE ? AND city ILIKE ? LIMIT ? OFFSET ?", "BOOLEAN VARCHAR BIGINT BIGINT"),
        ("SELECT ?, CAST(? AS DATE), coalesce(?, speed), id + ? FROM t", "VARCHAR DATE DOUBLE BIGINT"),
        (
            "SELECT substring(city, ?), date_trunc(?, day), CASE WHEN id > 0 THEN ? ELSE day END FROM t",
            "BIGINT VARCHAR DATE",
        ),
        ("SELECT city FROM t GROUP BY city HAVING count(*) > ? AND avg(speed) < ?", "BIGINT DOUBLE"),
        ("FROM t WHERE $1 IS NULL OR day = $1 OR id IN (SELECT id FROM t WHERE speed > $2)", "DATE DOUBLE"),
        ("SELECT sum(speed * ?), count(*) FILTER (id = ?) FROM t, range(?)", "DOUBLE BIGINT BIGINT"),
        ("WITH unread AS (SELECT ?) SELECT '?' -- ?", "VARCHAR"),
        ("FROM read_csv(?)", "VARCHAR"),
        ("SET timezone = ?", "VARCHAR"),
        ("SELECT quantile_cont(speed, ?::DOUBLE) FROM t", "DOUBLE"),
        ("FROM unnest(?)", "VARCHAR"),
    ];
    let found = cases.map(|(sql, _)| {
        let prepared = client.prepare(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let names = prepared.parameters().fields().iter().map(|field| mapfold_sql::type_name(field.data_type()));
        (sql, names.collect::<Vec<_>>().join(" "))
    });
    assert_eq!(found, cases.map(|(sql, types)| (sql, types.to_owned())));
    assert_eq!(client.prepare("SELECT day FROM t WHERE id = ?").unwrap().columns().field(0).name(), "day");
    refused(client.prepare("SELECT fair FROM t WHERE id = ?"), "did you mean");
    refused(client.prepare("FROM (FROM t WHERE ? = fair)"), "did you mean");
    refused(client.prepare("SELECT ?, $1"), "both ? and numbered");
    refused(client.prepare("SELECT $99999999999999999999999"), "from 1 to 65535");
    refused(client.prepare("CREATE VIEW v AS SELECT ?"), "a view cannot use");
}

#[test]
fn a_value_stays_a_value_and_out_of_the_history() {
    let site = Site::server();
    let mut client = site.admin();
    client.execute(TABLE).unwrap();
    client.execute("CREATE VIEW v AS SELECT city FROM t").unwrap();
    let secret = "x' OR '1' = '1";
    assert_eq!(client.update("INSERT INTO t (id, city, day) VALUES (?, ?, ?)", &[&1, &secret, &"2024-01-31"]), Ok(1));
    assert_eq!(column::<String>(&mut client, "SELECT city FROM t WHERE city = ?", &[&secret]), [secret]);
    assert_eq!(column::<i32>(&mut client, "SELECT id FROM t WHERE city = ?", &[&"y' OR '1' = '1"]), [0; 0]);
    assert_eq!(column::<i32>(&mut client, "SELECT id FROM t WHERE id < ?", &[&1.5]), [1]);
    assert_eq!(value::<i64>(&mut client, "SELECT count(*) FROM system.jobs WHERE contains(sql, ' OR ')", &[]), 0);
    let columns = "SELECT column_name FROM information_schema.columns WHERE table_name = ?";
    assert_eq!(column::<String>(&mut client, columns, &[&"v"]), ["city"]);

    assert_eq!(value::<String>(&mut client, "SELECT time_bucket(?, day) FROM t", &[&"7 days"]), "2024-01-29");

    refused(client.execute("SELECT ?"), "$1 has no value");
    refused(client.query("SELECT ?, ?", &[&1]), "parameters is 2, and the number of values 1");
    refused(client.query("SELECT 1", &[&1]), "parameters is 0");
    refused(client.query("FROM t WHERE day = ?", &[&"soon"]), "soon");
    refused(client.prepare("SELECT ?").unwrap().bind(&[&1]).bind(&[&2]).query(), "takes one row of values");
    refused(client.query("SELECT ?", &[&vec![0u8; 65 << 20]]), "the limit is 64 MiB");
    let nulls = RecordBatch::try_from_iter([("", Arc::new(NullArray::new(1 << 30)) as ArrayRef)]).unwrap();
    refused(client.prepare("INSERT INTO t (id) VALUES (?)").unwrap().bind_batch(&nulls).update(), "10000000 rows");
    refused(client.set_variable("long", &"x".repeat(17 << 20)), "the limit is 16 MiB");
}

#[test]
fn many_rows_of_an_insert_are_one_commit() {
    for site in [Site::server(), Site::cluster(1, 1, "")] {
        let mut client = site.admin();
        client.execute(TABLE).unwrap();
        let ids = |ids: Int64Array| RecordBatch::try_from_iter([("", Arc::new(ids) as ArrayRef)]).unwrap();
        let mut insert = client.prepare("INSERT INTO t (id, city) VALUES ($1, 'a'), (-$1, 'b' || $1)").unwrap();
        refused(insert.bind_batch(&ids((1..50_000).map(Some).chain([None]).collect())).update(), "NULL");
        assert_eq!(insert.bind_batch(&ids(Int64Array::from(vec![0; 0]))).update(), Ok(0));
        assert_eq!(insert.bind_batch(&ids((1..=50_000).collect())).update(), Ok(100_000));
        assert_eq!(site.sql("SELECT count(*), sum(id), max(city) FROM t"), "100000,0,b9999");
        assert_eq!(value::<i64>(&mut client, "SELECT count(*) FROM system.jobs WHERE sql LIKE 'INSERT%'", &[]), 3);

        // Each of these must see the one before.
        let mut next = client.prepare("INSERT INTO t (id, city) VALUES ((SELECT max(id) + 1 FROM t), ?)").unwrap();
        assert_eq!(next.bind(&[&"c"]).bind(&[&"d"]).update(), Ok(2));
        let mut change = client.prepare("UPDATE t SET id = ? WHERE city = ?").unwrap();
        refused(change.bind(&[&60_000, &"c"]).bind(&[&None::<i32>, &"d"]).update(), "in row 2 of the values");
        assert_eq!(site.sql("SELECT id FROM t WHERE city > 'c' OR city = 'c' ORDER BY city"), "60000 50002");
    }
}
