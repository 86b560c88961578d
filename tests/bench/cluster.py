"""Measures a real cluster on this machine, under faults. docs/cluster.md gives the method."""

import argparse
import csv
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROWS = 6_000_000
KEYS = 600_000
TABLE = f"CREATE TABLE t AS SELECT range AS n, range * 7919 % {KEYS} AS k, random() AS x FROM range({ROWS})"
GROUPS = "SELECT k, count(*) AS c, sum(n) AS s FROM t WHERE md5(n::TEXT) <> '' GROUP BY k HAVING md5(repeat(sum(n)::TEXT, 100)) <> ''"
QUERY = f"SELECT count(*) AS k, sum(c) AS c, sum(s) AS s FROM ({GROUPS})"
ANSWER = [{"k": str(KEYS), "c": str(ROWS), "s": str(ROWS * (ROWS - 1) // 2)}]
TOKEN = "a-token-for-measuring"

Rows = list[dict[str, str]]


@dataclass
class Cluster:
    mapfold: Path
    url: str
    token: str
    workers: list[int]

    def start(self, *arguments: str) -> "subprocess.Popen[str]":
        environment = {**os.environ, "MAPFOLD_URL": self.url, "MAPFOLD_TOKEN": self.token}
        pipe = subprocess.PIPE
        return subprocess.Popen([self.mapfold, *arguments], env=environment, stdout=pipe, stderr=pipe, text=True)

    def sql(self, text: str) -> Rows:
        return rows_of(self.start("-c", text))

    def job(self) -> dict[str, str]:
        return self.sql("FROM system.jobs WHERE sql NOT LIKE '%system.%' ORDER BY id DESC LIMIT 1")[0]

    def running(self, stage: int) -> Rows:
        return self.sql(f"FROM system.tasks WHERE state = 'running' AND stage = {stage}")

    def query(self, fault: Callable[[], object] = lambda: None, stage: int = 0, after: float = 0) -> float:
        """The seconds that the right answer takes, with a fault so long into a stage."""
        client = self.start("-c", QUERY)
        if stage:
            wait_until(lambda: bool(self.running(stage)))
            time.sleep(after)
            fault()
        assert rows_of(client) == ANSWER
        job = self.job()
        assert not stage or job["attempts"] != job["tasks"], "the fault came too late"
        return float(job["seconds"])

    def counters(self) -> str:
        job = self.job()
        return ", ".join(f"{job[name]} {name}" for name in ("tasks", "attempts", "failed", "killed", "backups"))


def rows_of(client: "subprocess.Popen[str]") -> Rows:
    out, errors = client.communicate()
    assert client.returncode == 0, errors
    return list(csv.DictReader(out.splitlines()))


def wait_until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def children(pid: int) -> list[int]:
    listed = subprocess.run(["pgrep", "-P", str(pid)], stdout=subprocess.PIPE, check=False)
    return [int(child) for child in listed.stdout.split()]


def send(number: int, pids: list[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def running(*command: object) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        try:
            yield child
        finally:
            child.terminate()


@contextmanager
def cluster_up(mapfold: Path, folder: Path, workers: int, *more: object) -> Iterator[Cluster]:
    with running(mapfold, "cluster", "up", "--dir", folder, "--workers", workers, "--slots", 1, *more):
        wait_until((folder / "endpoint.json").exists)
        endpoint = json.loads((folder / "endpoint.json").read_text())
        yield Cluster(mapfold, endpoint["url"], endpoint["token"], [worker["pid"] for worker in endpoint["workers"]])


def kills(mapfold: Path, folder: Path) -> None:
    with cluster_up(mapfold, folder, 3) as cluster:
        cluster.sql(TABLE)
        print(f"no fault: {cluster.query():.1f} s ({cluster.counters()})")
    for victim, number in (("task process", signal.SIGKILL), ("worker", signal.SIGKILL), ("worker", signal.SIGSTOP)):
        for phase, stage, after in (("map", 1, 0.5), ("shuffle", 2, 0), ("reduce", 2, 0.3)):
            with cluster_up(mapfold, folder, 3) as cluster:
                pids = children(cluster.workers[0]) + cluster.workers[: victim == "worker"]
                seconds = cluster.query(lambda: send(number, pids), stage, after)  # noqa: B023
                print(f"{number.name} of a {victim} in the {phase}: {seconds:.1f} s ({cluster.counters()})")
                send(signal.SIGCONT, pids if number == signal.SIGSTOP else [])


def slow(mapfold: Path, folder: Path) -> None:
    with cluster_up(mapfold, folder / "two", 2) as cluster:
        cluster.sql(TABLE)
        without = statistics.median(cluster.query() for _ in range(3))
    print(f"two workers: {without:.1f} s")
    with cluster_up(mapfold, folder / "three", 3) as cluster:
        cluster.sql(TABLE)
        done = threading.Event()

        def hobble() -> None:
            while not done.is_set():
                tasks = children(cluster.workers[0])
                for number, seconds in ((signal.SIGSTOP, 0.045), (signal.SIGCONT, 0.005)) * 4:
                    send(number, tasks)
                    time.sleep(seconds)

        hobbler = threading.Thread(target=hobble)
        hobbler.start()
        try:
            for run in range(3):
                seconds = cluster.query()
                print(
                    f"and a slow third, run {run + 1}: {seconds:.1f} s, {seconds / without:.2f}x ({cluster.counters()})"
                )
        finally:
            done.set()
            hobbler.join()


def locality(mapfold: Path, folder: Path) -> None:
    text = folder / "numbers.csv"
    text.write_text("n\n" + "".join(f"{n}\n" for n in range(ROWS)))
    with cluster_up(mapfold, folder / "cluster", 8, "--racks", 2) as cluster:
        sizes = ("256KiB", "1MiB", "4MiB")
        for size in sizes:
            rows_of(cluster.start("fs", "put", str(text), f"/{size}.csv", "--block-size", size))
        cluster.sql(TABLE)
        for source in ("t", *(f"'mfs:///{size}.csv'" for size in sizes)):
            query = f"SELECT max(n) FROM {source} WHERE n % 7 = 0"
            cluster.sql(f"{query};" * 20)
            totals = "sum(node_local) AS near, sum(node_local + rack_local + remote) AS maps"
            [row] = rows_of(
                cluster.start("--var", f"q={query}", "-c", f"SELECT {totals} FROM system.jobs WHERE sql = :q")
            )
            print(f"8 workers, 3 replicas, {source}: {row['near']} of {row['maps']} maps node-local")


def small(mapfold: Path, folder: Path) -> None:
    with cluster_up(mapfold, folder, 3) as cluster:
        cluster.sql("CREATE TABLE small AS SELECT range % 100 AS k, range AS n FROM range(10000)")
        client = cluster.start("--timing", "-c", "SELECT k, sum(n) FROM small GROUP BY k;" * 301)
        times = [float(line.split()[1]) for line in client.communicate()[1].splitlines()]
        print(f"small query: {statistics.median(times) * 1000:.0f} ms at the median of {len(times)}")
        waits = []
        for _ in range(5):
            client = cluster.start("-c", "SELECT sum(range % 7) FROM range(1000000000000)")
            wait_until(lambda: bool(cluster.running(1)))
            job, started = cluster.job()["id"], time.monotonic()
            rows_of(cluster.start("job", "kill", job))
            wait_until(lambda: not cluster.sql("FROM system.workers WHERE running > 0"))
            waits.append(time.monotonic() - started)
            client.communicate()
        print(f"job kill: all slots free after at most {max(waits):.2f} s")


def ip(words: str, inside: int | None = None) -> None:
    enter = ["nsenter", "--net", "--target", str(inside)] if inside else []
    subprocess.run([*enter, "ip", *words.split()], check=True)


def cut(mapfold: Path, folder: Path) -> None:
    """Gives each worker a network namespace, bridged to the master's. None of them has a way out."""
    if "MAPFOLD_BENCH_UNSHARED" not in os.environ:
        again = [sys.executable, __file__, "--mapfold", str(mapfold), "cut"]
        subprocess.run(["unshare", "-rn", *again], env={**os.environ, "MAPFOLD_BENCH_UNSHARED": "1"}, check=True)
        return
    for words in ("link set lo up", "link add hub type bridge", "addr add 10.77.0.1/24 dev hub", "link set hub up"):
        ip(words)
    cluster = Cluster(mapfold, "grpc://10.77.0.1:4100", TOKEN, [])
    with ExitStack() as stack:
        for number in range(1, 5):
            role, enter = "master", []
            config = f'dir = "{number}"\ntoken = "{TOKEN}"\nlisten = "10.77.0.{number}:4100"\n'
            if number > 1:
                holder = stack.enter_context(running("unshare", "--net", "sh", "-c", "echo; exec sleep infinity"))
                assert holder.stdout and holder.stdout.readline()
                ip(f"link add link{number} master hub up type veth peer name eth0 netns {holder.pid}")
                for words in ("link set lo up", f"addr add 10.77.0.{number}/24 dev eth0", "link set eth0 up"):
                    ip(words, holder.pid)
                role, enter = "worker", ["nsenter", "--net", "--target", str(holder.pid)]
                config += f'masters = ["{cluster.url}"]\nslots = 1\nmemory = "2GB"\n'
            (folder / f"{number}.toml").write_text(config)
            daemon = stack.enter_context(running(*enter, mapfold, role, "--config", folder / f"{number}.toml"))
            assert daemon.stdout and daemon.stdout.readline()
        cluster.sql(TABLE)
        print(f"separate addresses, no fault: {cluster.query():.1f} s")
        for phase, stage, after in (("map", 1, 0.5), ("shuffle", 2, 0)):
            seconds = cluster.query(lambda: ip("link set link2 nomaster"), stage, after)
            print(f"a link cut in the {phase}: {seconds:.1f} s ({cluster.counters()})")
            wait_until(lambda: len(cluster.sql("FROM system.workers")) == 2)
            ip("link set link2 master hub")
            wait_until(lambda: len(cluster.sql("FROM system.workers")) == 3)


def main() -> None:
    parts = {part.__name__: part for part in (kills, slow, locality, small, cut)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--mapfold", type=Path, default="target/release/mapfold")
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](options.mapfold.resolve(), Path(folder))


if __name__ == "__main__":
    main()
