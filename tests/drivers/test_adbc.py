"""The ADBC Flight SQL driver, against the server that `run` starts. It logs in as the example does."""

import datetime
import decimal
import os
import threading
import time
import unittest

import adbc_driver_flightsql.dbapi as flight
import pyarrow as pa
from trips import login

URL = os.environ["MAPFOLD_URL"]
OPTION = "adbc.flight.sql.session.option."

# A value of each type, in the Arrow type that it comes back in.
KINDS = {
    "BOOLEAN": pa.scalar(True),
    "TINYINT": pa.scalar(-128, pa.int8()),
    "SMALLINT": pa.scalar(32767, pa.int16()),
    "INTEGER": pa.scalar(-(2**31), pa.int32()),
    "BIGINT": pa.scalar(2**63 - 1),
    "UTINYINT": pa.scalar(255, pa.uint8()),
    "USMALLINT": pa.scalar(65535, pa.uint16()),
    "UINTEGER": pa.scalar(2**32 - 1, pa.uint32()),
    "UBIGINT": pa.scalar(2**64 - 1, pa.uint64()),
    "HUGEINT": pa.scalar(decimal.Decimal(10**38 - 1), pa.decimal128(38, 0)),
    "FLOAT": pa.scalar(0.1, pa.float32()),
    "DOUBLE": pa.scalar(1e-300),
    "DECIMAL(9,3)": pa.scalar(decimal.Decimal("-123456.789")),
    "VARCHAR": pa.scalar("Zürich'); DROP TABLE kinds; -- ?"),
    "BLOB": pa.scalar(b"\0\xff'"),
    "DATE": pa.scalar(datetime.date(2024, 2, 29)),
    "TIME": pa.scalar(datetime.time(23, 59, 58, 123456)),
    "TIMESTAMP": pa.scalar(1709210096789012, pa.timestamp("us")),
    "TIMESTAMP_NS": pa.scalar(1709210096789012345, pa.timestamp("ns")),
    "TIMESTAMPTZ": pa.scalar(1709210096789012, pa.timestamp("us", "UTC")),
    "INTERVAL": pa.scalar(pa.MonthDayNano([1, 2, 3_000_000_000])),
    "VARCHAR[]": pa.scalar(["x", None]),
    "STRUCT(a BIGINT, b VARCHAR)": pa.scalar({"a": 1, "b": "x"}),
}


class Adbc(unittest.TestCase):
    def cursor(self, **changes):
        connection = self.enterContext(flight.connect(URL, db_kwargs=login() | changes))
        return self.enterContext(connection.cursor())

    def test_a_session_lasts_and_has_options(self):
        cursor = self.cursor()
        session = cursor.connection.adbc_connection
        cursor.execute("CREATE TEMPORARY TABLE mine AS SELECT TIMESTAMPTZ '2024-01-01 00:00:00+00' AS moment")
        session.set_options(**{OPTION + "timezone": "Asia/Tokyo"})
        self.assertEqual(cursor.execute("SELECT hour(moment) FROM mine").fetchall(), [(9,)])
        cursor.execute("SET priority = 'low'")
        self.assertEqual(session.get_option(OPTION + "priority"), "low")
        self.assertEqual(cursor.connection.adbc_current_catalog, "mapfold")
        for name, value in (("timezone", "Mars"), ("colour", "red"), ("catalog", "other")):
            with self.assertRaisesRegex(flight.Error, name):
                session.set_options(**{OPTION + name: value})

    def test_a_wrong_credential_is_refused(self):
        wrong = {key: "Bearer wrong" for key in login() if key.endswith(("password", "header"))}
        with self.assertRaisesRegex(flight.Error, "does not know"):
            self.cursor(**wrong).execute("SELECT 1")

    def test_every_type_goes_in_and_comes_back(self):
        rows = pa.record_batch({f"c{i}": pa.array([value, None], value.type) for i, value in enumerate(KINDS.values())})
        cursor = self.cursor()
        cursor.execute(f"CREATE OR REPLACE TABLE kinds ({', '.join(f'c{i} {kind}' for i, kind in enumerate(KINDS))})")
        insert = f"INSERT INTO kinds VALUES ({', '.join('?' * len(KINDS))})"
        cursor.executemany(insert, rows)
        for row in (0, 1):
            self.assertEqual(cursor.execute(insert, rows.slice(row, 1)).rowcount, 1)
        found = cursor.execute("FROM kinds ORDER BY c0").fetch_arrow_table()
        self.assertEqual(found, pa.table(rows.take([0, 0, 1, 1])))
        tests = " AND ".join(f"c{i} IS NOT DISTINCT FROM ${i + 1}" for i in range(len(KINDS)))
        for row in (0, 1):
            count = cursor.execute(f"SELECT count(*) FROM kinds WHERE {tests}", rows.slice(row, 1)).fetchall()
            self.assertEqual(count, [(2,)])

    def test_parameters_have_types_and_are_counted(self):
        cursor = self.cursor()
        sql = "FROM (SELECT 1.5::DOUBLE AS x, DATE '2024-01-31' AS d) WHERE x > ? AND d = ? AND 'a' LIKE ? LIMIT ?"
        self.assertEqual(cursor.adbc_prepare(sql).types, [pa.float64(), pa.date32(), pa.string(), pa.int64()])
        self.assertEqual(len(cursor.execute(sql, (1, "2024-01-31", "%", 5)).fetchall()), 1)
        self.assertEqual(cursor.execute("SELECT $2, $1 + 1", (1, None)).fetchall(), [(None, 2)])
        with self.assertRaisesRegex(flight.Error, "parameters is 4, and the number of values 1"):
            cursor.execute(sql, (1,))

    def test_a_rollback_succeeds_only_with_nothing_to_undo(self):
        cursor = self.cursor()
        cursor.execute("CREATE OR REPLACE TABLE kept (n BIGINT)")
        cursor.connection.commit()
        cursor.execute("SELECT * FROM kept").fetchall()
        cursor.connection.rollback()
        cursor.executemany("INSERT INTO kept VALUES (?)", [(1,), (2,)])
        self.assertEqual(cursor.rowcount, 2)
        with self.assertRaisesRegex(flight.Error, "nothing was rolled back"):
            cursor.connection.rollback()
        # The driver gives up a connection whose rollback has failed.
        self.assertEqual(self.cursor().execute("SELECT count(*) FROM kept").fetchall(), [(2,)])

    def test_the_catalog_is_described(self):
        cursor = self.cursor()
        cursor.execute("CREATE OR REPLACE TABLE listed (id INTEGER NOT NULL, fare DECIMAL(6,2))")
        connection = cursor.connection
        [catalog] = connection.adbc_get_objects(table_name_filter="list%").read_all().to_pylist()
        [table] = catalog["catalog_db_schemas"][0]["db_schema_tables"]
        columns = [(column["column_name"], column["xdbc_type_name"]) for column in table["table_columns"]]
        self.assertEqual(columns, [("id", "INTEGER"), ("fare", "DECIMAL(6,2)")])
        self.assertEqual([field.nullable for field in connection.adbc_get_table_schema("listed")], [False, True])
        self.assertEqual(connection.adbc_get_table_types(), ["TABLE", "VIEW"])
        self.assertEqual(connection.adbc_get_info()["vendor_name"], "mapfold")
        self.assertEqual(cursor.adbc_execute_schema("SELECT id FROM listed").types, [pa.int32()])

    def test_rows_go_in_and_come_back(self):
        table = pa.table(
            {
                "n": [1, None],
                "text": ["a" * 20, ""],
                "price": [decimal.Decimal("1.50"), None],
                "day": [datetime.date(2024, 1, 31), None],
                "tags": [["x", None], []],
            }
        )
        cursor = self.cursor()
        cursor.execute('DROP TABLE IF EXISTS "Loaded Rows"')
        self.assertEqual(cursor.adbc_ingest("Loaded Rows", table, mode="create"), 2)
        self.assertEqual(cursor.execute('FROM "Loaded Rows" ORDER BY n').fetch_arrow_table(), table)
        cursor.adbc_ingest("Loaded Rows", table, mode="append")
        self.assertEqual(cursor.execute('SELECT count(*) FROM "Loaded Rows"').fetchall(), [(4,)])
        self.assertEqual(cursor.connection.adbc_get_table_schema("Loaded Rows"), table.schema)
        with self.assertRaisesRegex(flight.Error, "no table"):
            cursor.adbc_ingest("absent", table, mode="append")

    def test_a_large_result_and_a_plan(self):
        cursor = self.cursor()
        table = cursor.execute("SELECT repeat('x', 3000) AS s FROM range(10000)").fetch_arrow_table()
        self.assertEqual(table.shape, (10000, 1))
        self.assertIn("stage", cursor.execute("EXPLAIN SELECT count(*) FROM range(9)").fetchall()[0][0])

    def test_an_error_has_its_place_and_hint(self):
        with self.assertRaisesRegex(flight.Error, r"(?s)line 1, column 8.*did you mean"):
            self.cursor().execute("SELECT fair FROM (SELECT 1 AS fare)")

    def test_cancelling_stops_the_job(self):
        cursor, other = self.cursor(), self.cursor()

        def wait_until_running(count):
            sql = "SELECT count(*) FROM system.jobs WHERE state = 'running' AND sql LIKE 'SELECT sum%'"
            deadline = time.monotonic() + 60
            while other.execute(sql).fetchall() != [(count,)]:
                self.assertLess(time.monotonic(), deadline)

        cursor.execute("SELECT sum(n % 7) FROM range(1000000000000) t(n)")
        reader = threading.Thread(target=self.assertRaises, args=(Exception, cursor.fetchall))
        reader.start()
        wait_until_running(1)
        cursor.adbc_cancel()
        reader.join()
        wait_until_running(0)


if __name__ == "__main__":
    unittest.main()
