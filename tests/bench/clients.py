"""Measures a server under its clients: many at once, a large result, a batch, and a client that dies.

    python3 tests/bench/clients.py [--binary PATH] [--cluster] [--seconds 60] [crowd large small batch death]

Needs Linux, `pyarrow` and `adbc-driver-flightsql`.
"""

import argparse
import atexit
import json
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import adbc_driver_flightsql.dbapi as adbc
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import flight

from server import Server, statement

CLIENTS = 200
SMALL = "SELECT city, count(*) AS n FROM trips GROUP BY city"
ENDLESS = "SELECT sum(n % 7) FROM range(1000000000000) t(n)"


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        shape = ["cluster", "up", "--workers=2"] if options.cluster else ["serve"]
        self.server = Server([options.binary, *shape], folder, timeout=120)
        self.pid: int = json.loads((folder / "endpoint.json").read_text())["masters"][0]["pid"]
        self.sql("CREATE TABLE trips AS SELECT 'city ' || n % 100 AS city, n FROM range(10000) t(n)")

    def sql(self, sql: str) -> None:
        subprocess.run([self.options.binary, "-c", sql], env=self.server.environment, check=True)

    def megabytes(self) -> int:
        """The resident memory of the process that clients talk to."""
        [kilobytes] = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        return int(kilobytes) // 1024

    def crowd(self) -> None:
        """Each client has a connection and a session of its own, and checks each answer."""
        end = time.monotonic() + self.options.seconds

        def client(_: int) -> list[float]:
            connection = flight.FlightClient(self.server.url, generic_options=[("grpc.use_local_subchannel_pool", 1)])
            session = flight.FlightCallOptions(headers=[connection.authenticate_basic_token("", self.server.token)])
            times = []
            while (start := time.monotonic()) < end:
                [endpoint] = connection.get_flight_info(statement(SMALL), session).endpoints
                assert connection.do_get(endpoint.ticket, session).read_all()["n"].to_pylist() == [100] * 100
                times.append(time.monotonic() - start)
            return times

        with ThreadPoolExecutor(CLIENTS) as pool:
            results, memory = pool.map(client, range(CLIENTS)), []
            for _ in range(6):
                time.sleep(self.options.seconds / 6.1)
                memory.append(self.megabytes())
            times = [each for result in results for each in result]
        percentiles = statistics.quantiles(times, n=100)
        print(f"{CLIENTS} clients: {len(times)} queries in {self.options.seconds} s with no error")
        print(
            f"  median {percentiles[49] * 1e3:.0f} ms, 99% within {percentiles[98] * 1e3:.0f} ms; MB over time {memory}"
        )

    def large(self) -> None:
        for rows in (10_000_000, 100_000_000, 300_000_000):
            sql = f"SELECT n, n / 3 AS third, 'name ' || n AS name FROM range({rows}) t(n)"
            start, before, peak, total, size = time.monotonic(), self.megabytes(), 0, 0, 0
            [endpoint] = self.server.client.get_flight_info(statement(sql), self.server.options).endpoints
            for index, chunk in enumerate(self.server.client.do_get(endpoint.ticket, self.server.options)):
                total, size = total + pc.sum(chunk.data["n"]).as_py(), size + chunk.data.nbytes
                peak = max(peak, self.megabytes()) if index % 10 == 0 else peak
            assert total == rows * (rows - 1) // 2
            print(
                f"{rows:,} rows, {size >> 20} MB: {time.monotonic() - start:.2f} s; server at {before} MB, peak {peak} MB"
            )

    def cursor(self) -> adbc.Cursor:
        return adbc.connect(self.server.url, db_kwargs={"username": "any", "password": self.server.token}).cursor()

    def small(self) -> None:
        cursor = self.cursor()
        ways: dict[str, Callable[[], object]] = {
            "Flight's two calls": lambda: self.server.fetch(SMALL),
            "ADBC": lambda: cursor.execute(SMALL).fetch_arrow_table(),
        }
        for name, fetch in ways.items():
            print(f"small query by {name}: {statistics.median(timed(fetch) for _ in range(501)) * 1e3:.2f} ms")
        cursor.close()
        cursor.connection.close()

    def batch(self) -> None:
        self.sql("CREATE TABLE loaded (n BIGINT, name VARCHAR)")
        cursor = self.cursor()
        for rows in (1000, 50_000, 500_000):
            values = pa.record_batch({"n": range(rows), "name": [f"name {n}" for n in range(rows)]})
            seconds = timed(partial(cursor.executemany, "INSERT INTO loaded VALUES (?, ?)", values))
            assert cursor.rowcount == rows
            print(f"INSERT with {rows:,} rows of parameters: {seconds * 1e3:.0f} ms")
        cursor.close()
        cursor.connection.close()

    def death(self) -> None:
        def wait_until_busy(wanted: bool) -> None:
            while (
                bool(self.server.fetch("SELECT sum(running) > 0 AS busy FROM system.workers")["busy"][0].as_py())
                != wanted
            ):
                time.sleep(0.002)

        waits = []
        for _ in range(5):
            with subprocess.Popen([self.options.binary, "-c", ENDLESS], env=self.server.environment) as client:
                wait_until_busy(True)
                client.kill()
                waits.append(timed(lambda: wait_until_busy(False)))
        print(f"kill -9 of a client: its slots are free within {max(waits) * 1e3:.0f} ms, the worst of 5")


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["small", "large", "batch", "death", "crowd"])
    parser.add_argument("--binary", default="target/release/mapfold")
    parser.add_argument("--cluster", action="store_true", help="a master and two workers, in place of `serve`")
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    bench = Bench(options, Path(folder) / "server")
    for part in options.parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main()
