"""The writers and readers of a chaos run. Each step is one command of the shell."""

import hashlib
import random
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from cluster import Cluster, rows_of
from history import History, Refused

STILL_ROWS = 300_000
GROUPS = 50_000
# The most items that a writer keeps.
KEPT = 12

SET_UP = f"""
CREATE TABLE still AS SELECT range AS n, range % {GROUPS} AS k FROM range({STILL_ROWS});
CREATE TABLE events (batch TEXT, n BIGINT, noise TEXT);
CREATE TABLE counter AS SELECT 0::BIGINT AS n
"""

Step = Callable[[], object]


class Clients:
    def __init__(self, cluster: Cluster, history: History, folder: Path, seed: int) -> None:
        self.cluster, self.history, self.folder, self.seed = cluster, history, folder, seed
        self.names = count()

    def steps(self) -> list[Step]:
        """One for each thread to repeat."""
        batches = [self.writer("events", self.insert, self.delete, number) for number in range(2)]
        files = self.writer("files", self.put, lambda name: self.run("fs", "rm", f"/files/{name}"), 2)
        return [*batches, files, self.increment, self.read_all, self.stream, self.reshuffle]

    def run(self, *arguments: str) -> bytes:
        with self.cluster.start(*arguments) as client:
            out, errors = client.communicate()
        if client.returncode:
            raise Refused(errors.decode().strip())
        return out

    def rows(self, sql: str) -> list[list[str]]:
        return [line.split(",") for line in self.run("-c", sql).decode().splitlines()[1:]]

    def writer(
        self, place: str, make: Callable[[str, int], tuple[str, Step]], remove: Callable[[str], object], number: int
    ) -> Step:
        chance, own = random.Random(f"{self.seed} {number}"), list[str]()

        def step() -> None:
            if len(own) > KEPT:
                name = own.pop(chance.randrange(len(own)))
                self.history.record("remove", [place, name], lambda: bool(remove(name)))
                return
            name = f"item{next(self.names)}"
            digest, write = make(name, round(10 ** chance.uniform(0, 5)))
            own.append(name)
            self.history.record("add", [place, name, digest], lambda: bool(write()))

        return step

    def insert(self, name: str, size: int) -> tuple[str, Step]:
        # The rows are shuffled on their way, and differ with each attempt.
        rows = f"SELECT '{name}', range, max(md5(random()::TEXT)) FROM range({size}) GROUP BY range"
        return f"{size} {size} {size * (size - 1) // 2}", partial(self.rows, f"INSERT INTO events {rows}")

    def delete(self, name: str) -> object:
        return self.rows(f"DELETE FROM events WHERE batch = '{name}'")

    def put(self, name: str, size: int) -> tuple[str, Step]:
        contents, local = (
            name.encode() + b" " + random.Random(name).randbytes(16 * size).hex().encode(),
            self.folder / "put",
        )
        local.write_bytes(contents + b"\n")
        return hashlib.md5(contents).hexdigest(), partial(
            self.run, "fs", "put", str(local), f"/files/{name}", "--block-size=1MB"
        )

    def increment(self) -> None:
        self.history.record("increment", None, lambda: self.rows("UPDATE counter SET n = n + 1"))

    def read_all(self) -> bool:
        """Returns whether all was answered."""
        sql = "SELECT batch, count(*), count(DISTINCT n), sum(n) FROM events GROUP BY batch"
        reads = [
            self.history.record("list", "events", lambda: {name: " ".join(rest) for name, *rest in self.rows(sql)}),
            self.history.record("list", "files", self.files),
            self.history.record("count", None, lambda: sum(int(n) for [n] in self.rows("FROM counter"))),
        ]
        return not any(read.error for read in reads)

    def files(self) -> dict[str, str]:
        lines = self.run("fs", "cat", "/files/*").splitlines()
        return {line.split()[0].decode(): hashlib.md5(line).hexdigest() for line in lines if line}

    def stream(self) -> None:
        """Reads a sorted result slowly, so that faults come in the middle of it."""

        def first_wrong() -> str | None:
            with self.cluster.start("-c", "SELECT n, repeat('x', 150) FROM still ORDER BY n DESC") as client:
                assert client.stdout and client.stderr
                wanted, wrong = STILL_ROWS, None
                client.stdout.readline()
                for line in client.stdout:
                    wanted -= 1
                    if not line.startswith(b"%d," % wanted) and line.endswith(b"\n"):
                        wrong = wrong or f"{line[:20]!r} in place of row {wanted}"
                    if wanted % 10_000 == 0:
                        time.sleep(0.1)
                errors = client.stderr.read().decode().strip()
            if client.returncode and not wrong:
                raise Refused(errors)
            return wrong or (f"{wanted} rows are missing" if wanted else None)

        self.history.record("query", "the sorted rows", first_wrong)

    def reshuffle(self) -> None:
        """Groups by a random key: mixing two attempts of a map would lose or repeat rows."""
        groups = f"SELECT floor(random() * {GROUPS}) AS g, count(*) AS c, sum(n) AS s FROM still GROUP BY g"
        right = [[str(STILL_ROWS), str(STILL_ROWS * (STILL_ROWS - 1) // 2)]]
        totals = partial(self.rows, f"SELECT sum(c), sum(s) FROM ({groups})")
        self.history.record("query", "the random groups", lambda: None if (found := totals()) == right else found)


def set_up(cluster: Cluster, folder: Path) -> None:
    cluster.sql(SET_UP)
    # So that the pattern always matches a file.
    (folder / "put").touch()
    rows_of(cluster.start("fs", "put", str(folder / "put"), "/files/empty"))
