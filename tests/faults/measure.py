"""Measures a real cluster on this machine, under faults. docs/cluster.md and docs/failover.md give the method."""

import argparse
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from cluster import Cluster, Rows, children, cluster_up, enter_own_network, network, rows_of, send, wait_until

ROWS = 6_000_000
KEYS = 600_000
TABLE = f"CREATE TABLE t AS SELECT range AS n, range * 7919 % {KEYS} AS k, random() AS x FROM range({ROWS})"
GROUPS = "SELECT k, count(*) AS c, sum(n) AS s FROM t WHERE md5(n::TEXT) <> '' GROUP BY k HAVING md5(repeat(sum(n)::TEXT, 100)) <> ''"
QUERY = f"SELECT count(*) AS k, sum(c) AS c, sum(s) AS s FROM ({GROUPS})"
ANSWER = [{"k": str(KEYS), "c": str(ROWS), "s": str(ROWS * (ROWS - 1) // 2)}]


def last_job(cluster: Cluster) -> dict[str, str]:
    return cluster.sql("FROM system.jobs WHERE sql NOT LIKE '%system.%' ORDER BY id DESC LIMIT 1")[0]


def running(cluster: Cluster, stage: int) -> Rows:
    return cluster.sql(f"FROM system.tasks WHERE state = 'running' AND stage = {stage}")


def query(cluster: Cluster, fault: Callable[[], object] = lambda: None, stage: int = 0, after: float = 0) -> float:
    """The seconds that the right answer takes, with a fault so long into a stage."""
    client = cluster.start("-c", QUERY)
    if stage:
        wait_until(lambda: running(cluster, stage))
        time.sleep(after)
        fault()
    assert rows_of(client) == ANSWER
    job = last_job(cluster)
    assert not stage or job["attempts"] != job["tasks"], "the fault came too late"
    return float(job["seconds"])


def counters(cluster: Cluster) -> str:
    job = last_job(cluster)
    return ", ".join(f"{job[name]} {name}" for name in ("tasks", "attempts", "failed", "killed", "backups", "adopted"))


def kills(mapfold: Path, folder: Path) -> None:
    with cluster_up(mapfold, folder, 3) as cluster:
        cluster.sql(TABLE)
        print(f"no fault: {query(cluster):.1f} s ({counters(cluster)})")
    for victim, number in (("task process", signal.SIGKILL), ("worker", signal.SIGKILL), ("worker", signal.SIGSTOP)):
        for phase, stage, after in (("map", 1, 0.5), ("shuffle", 2, 0), ("reduce", 2, 0.3)):
            with cluster_up(mapfold, folder, 3) as cluster:
                pids = children(cluster.worker_pids[0]) + cluster.worker_pids[: victim == "worker"]
                seconds = query(cluster, lambda: send(number, pids), stage, after)  # noqa: B023
                print(f"{number.name} of a {victim} in the {phase}: {seconds:.1f} s ({counters(cluster)})")
                send(signal.SIGCONT, pids if number == signal.SIGSTOP else [])


def slow(mapfold: Path, folder: Path) -> None:
    with cluster_up(mapfold, folder / "two", 2) as cluster:
        cluster.sql(TABLE)
        without = statistics.median(query(cluster) for _ in range(3))
    print(f"two workers: {without:.1f} s")
    with cluster_up(mapfold, folder / "three", 3) as cluster:
        cluster.sql(TABLE)
        done = threading.Event()

        def hobble() -> None:
            while not done.is_set():
                tasks = children(cluster.worker_pids[0])
                for number, seconds in ((signal.SIGSTOP, 0.045), (signal.SIGCONT, 0.005)) * 4:
                    send(number, tasks)
                    time.sleep(seconds)

        hobbler = threading.Thread(target=hobble)
        hobbler.start()
        try:
            for run in range(3):
                seconds = query(cluster)
                print(
                    f"and a slow third, run {run + 1}: {seconds:.1f} s, {seconds / without:.2f}x ({counters(cluster)})"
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
            sql = f"SELECT max(n) FROM {source} WHERE n % 7 = 0"
            cluster.sql(f"{sql};" * 20)
            totals = "sum(node_local) AS near, sum(node_local + rack_local + remote) AS maps"
            [row] = rows_of(
                cluster.start("--var", f"q={sql}", "-c", f"SELECT {totals} FROM system.jobs WHERE sql = :q")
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
            wait_until(lambda: running(cluster, 1))
            job, started = last_job(cluster)["id"], time.monotonic()
            rows_of(cluster.start("job", "kill", job))
            wait_until(lambda: not cluster.sql("FROM system.workers WHERE running > 0"))
            waits.append(time.monotonic() - started)
            client.communicate()
        print(f"job kill: all slots free after at most {max(waits):.2f} s")


def cut(mapfold: Path, folder: Path) -> None:
    with network(mapfold, folder, 1, 3) as cluster:
        cluster.sql(TABLE)
        print(f"separate addresses, no fault: {query(cluster):.1f} s")
        for phase, stage, after in (("map", 1, 0.5), ("shuffle", 2, 0)):
            seconds = query(cluster, cluster.workers[0].cut, stage, after)
            print(f"a link cut in the {phase}: {seconds:.1f} s ({counters(cluster)})")
            wait_until(lambda: len(cluster.sql("FROM system.workers")) == 2)
            cluster.workers[0].mend()
            wait_until(cluster.is_whole)


def leader(mapfold: Path, folder: Path) -> None:
    """Times the shell from its start to its exit. The leader is struck as the reduces begin."""
    with network(mapfold, folder, 3, 3) as cluster:
        cluster.sql(f"{TABLE}; CREATE TABLE u (k BIGINT, c BIGINT, s BIGINT)")
        for what, sql in (("query", QUERY), ("INSERT", f"INSERT INTO u {GROUPS}")):
            usual = None
            for kind in ("none", *["kill -9", "pause", "cut"] * 3):
                wait_until(cluster.is_whole)
                host = cluster.leader()
                assert host
                fault, remedy = host.faults().get(kind, (lambda: None, lambda: None))
                began, client = time.monotonic(), cluster.start("-c", sql)
                wait_until(lambda: running(cluster, 2))
                fault()
                rows, seconds = rows_of(client), time.monotonic() - began
                usual = usual or seconds
                remedy()
                wait_until(cluster.is_whole)
                maps = f"FROM system.tasks WHERE job = {last_job(cluster)['id']} AND stage = 1"
                adopted = [row["adopted"] == "true" for row in cluster.sql(maps)]
                print(
                    f"{what}, {kind}: {seconds:.1f} s, {seconds - usual:.1f} s late; "
                    f"{sum(adopted)} of {len(adopted)} maps adopted ({counters(cluster)})"
                )
                assert (rows or cluster.sql(f"{QUERY.replace(f'({GROUPS})', 'u')}; DELETE FROM u")) == ANSWER


def main() -> None:
    parts = {part.__name__: part for part in (kills, slow, locality, small, cut, leader)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--mapfold", type=Path, default="target/release/mapfold")
    options = parser.parse_args()
    if {"cut", "leader"} & set(options.parts):
        enter_own_network()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](options.mapfold.resolve(), Path(folder))


if __name__ == "__main__":
    main()
