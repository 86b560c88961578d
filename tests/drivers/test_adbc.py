"""The ADBC Flight SQL driver, against the server that `run` starts."""

import datetime
import decimal
import os
import threading
import time
import unittest

import adbc_driver_flightsql.dbapi as flight
import pyarrow as pa

URL, TOKEN = os.environ["MAPFOLD_URL"], os.environ["MAPFOLD_TOKEN"]
BY_PASSWORD = {"username": "any", "password": TOKEN}
BY_HEADER = {"adbc.flight.sql.authorization_header": f"Bearer {TOKEN}"}


class Adbc(unittest.TestCase):
    def cursor(self, login=BY_HEADER):
        connection = self.enterContext(flight.connect(URL, db_kwargs=login, autocommit=True))
        return self.enterContext(connection.cursor())

    def test_a_session_lasts_with_either_login(self):
        for login in (BY_PASSWORD, BY_HEADER):
            cursor = self.cursor(login)
            cursor.execute("CREATE TEMPORARY TABLE mine AS SELECT 'Oslo' AS city")
            self.assertEqual(cursor.execute("SELECT * FROM mine").fetchall(), [("Oslo",)])

    def test_a_wrong_token_is_refused(self):
        with self.assertRaisesRegex(flight.Error, "token"):
            self.cursor({"username": "any", "password": "wrong"}).execute("SELECT 1")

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
