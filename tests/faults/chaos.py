"""Runs three masters and three workers under random faults, with clients that write and read all the
while. Then checks what they saw, and that nothing has leaked. docs/failover.md gives the method."""

import argparse
import os
import random
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from clients import Clients, Step, set_up
from cluster import Host, Network, children, enter_own_network, network, send, wait_until
from history import History, faults

# A lost leader's statements wait a minute for their clients, and then their leases must run out.
CLEAN_UP_SECONDS = 240
# What a daemon may have at the end, above the most that it had in the first half.
MAX_GROWTH_MB = 32
MAX_MORE_DESCRIPTORS = 32
# A shorter run may be half over before the spared master has led, or the spared worker has warmed up.
MIN_SECONDS_FOR_GROWTH = 300


class Storm:
    def __init__(self, cluster: Network, seed: int, seconds: float) -> None:
        self.cluster, self.chance, self.seconds = cluster, random.Random(seed), seconds
        self.began = time.monotonic()
        self.tally = Counter[str]()
        # After the first third these are never killed, so that a leak in them has time to show.
        self.spared = [cluster.masters[0], cluster.workers[0]]
        self.early: list[list[tuple[int, int]]] = [[], []]

    def progress(self) -> float:
        return (time.monotonic() - self.began) / self.seconds

    def blow(self) -> None:
        while self.progress() < 1:
            time.sleep(self.chance.uniform(1, 5))
            if self.progress() < 0.5:
                for host, samples in zip(self.spared, self.early, strict=True):
                    samples.append(footprint(host))
            remedies = self.strike()
            time.sleep(self.chance.uniform(0.2, 8) if remedies else 0)
            for remedy in remedies:
                remedy()

    def strike(self) -> list[Callable[[], None]]:
        masters, workers = self.cluster.masters, self.cluster.workers
        leader, worker = self.cluster.leader() or masters[0], self.chance.choice(workers)
        follower = self.chance.choice([master for master in masters if master is not leader])
        targets = {
            "the leader": [leader],
            "a follower": [follower],
            "a worker": [worker],
            "the leader and a worker": [leader, worker],
            "two masters": [leader, follower],
            "every process": masters + workers,
            "a task's process": [],
        }
        [target] = self.chance.choices(list(targets), [8, 2, 4, 3, 1, 2 if self.progress() < 1 / 3 else 0, 2])
        kind = self.chance.choice(["kill -9", "pause", "cut"])
        if target in ("every process", "a task's process"):
            kind = "kill -9"
            send(signal.SIGKILL, children(worker.process.pid))
        elif kind == "kill -9" and self.progress() > 1 / 3 and any(host in self.spared for host in targets[target]):
            kind = "pause"
        self.tally[f"{kind}: {target}"] += 1
        for host in targets[target]:
            assert host.process.poll() is None, f"{host.name} has ended by itself"
            host.faults()[kind][0]()
        return [host.faults()[kind][1] for host in targets[target]]


def footprint(host: Host) -> tuple[int, int]:
    """Resident megabytes beside its program, and open files and sockets."""
    process = Path(f"/proc/{host.process.pid}")
    _, resident, of_files, *_ = map(int, (process / "statm").read_text().split())
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE") // 1_000_000, len(list((process / "fd").iterdir()))


def processes(cluster: Network) -> set[int]:
    """All that run in the hosts' namespaces, but those that only keep the namespaces."""
    holders = {int(host.command[3]) for host in cluster.masters + cluster.workers}
    spaces, found = {os.readlink(f"/proc/{pid}/ns/net") for pid in holders}, set()
    for link in Path("/proc").glob("[0-9]*/ns/net"):
        with suppress(OSError):
            found |= {int(link.parts[2])} if os.readlink(link) in spaces else set()
    return found - holders


def leaks(cluster: Network, storm: Storm) -> Iterator[str]:
    cluster.sql("DROP TABLE events, still, counter")
    cluster.start("fs", "rm", "-r", "/files").communicate()
    hosts = cluster.masters + cluster.workers

    def files() -> list[Path]:
        folders = [worker.folder / part for worker in cluster.workers for part in ("tasks", "data/blocks")]
        return [Path(inside, name) for folder in folders for inside, _, names in os.walk(folder) for name in names]

    with suppress(AssertionError):
        wait_until(lambda: not files(), CLEAN_UP_SECONDS)
    yield from (f"a file is left: {file}" for file in files())
    if running := cluster.sql("FROM system.jobs WHERE state IN ('running', 'queued') AND sql NOT LIKE '%system.%'"):
        yield f"jobs are left: {running}"
    wanted = {host.process.pid for host in hosts} | {children(worker.process.pid)[0] for worker in cluster.workers}
    yield from (f"process {pid} is left" for pid in processes(cluster) - wanted)
    for host, samples in zip(storm.spared, storm.early, strict=True):
        (megabytes, descriptors), most = footprint(host), [max(column) for column in zip(*samples, strict=True)]
        print(
            f"{host.name}: {megabytes} MB and {descriptors} descriptors; in the first half up to {most[0]} and {most[1]}"
        )
        has_grown = megabytes > most[0] + MAX_GROWTH_MB or descriptors > most[1] + MAX_MORE_DESCRIPTORS
        if has_grown and storm.seconds >= MIN_SECONDS_FOR_GROWTH:
            yield f"{host.name} has grown"


def repeat(step: Step, done: threading.Event, pause: float) -> None:
    while not done.wait(pause):
        step()


def run(options: argparse.Namespace, folder: Path) -> list[str]:
    with network(options.mapfold.resolve(), folder, 3, 3) as cluster:
        set_up(cluster, folder)
        history, done = History(folder / "history.jsonl"), threading.Event()
        clients, storm = Clients(cluster, history, folder, options.seed), Storm(cluster, options.seed, options.seconds)
        with ThreadPoolExecutor(len(steps := clients.steps())) as threads:
            loops = [threads.submit(repeat, step, done, options.pause) for step in steps]
            try:
                storm.blow()
            finally:
                done.set()
        for loop in loops:
            loop.result()
        wait_until(cluster.is_whole)
        wait_until(clients.read_all)

        print(
            f"{storm.tally.total()} faults:",
            ", ".join(f"{count} {what}" for what, count in sorted(storm.tally.items())),
        )
        kinds = Counter(operation.kind for operation in history.operations)
        print(f"{kinds.total()} operations:", ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())))
        errors = Counter(
            re.sub(r"[\da-f.:-]*\d[\da-f.:-]*", "N", each.error) for each in history.operations if each.error
        )
        print(f"{errors.total()} ended with an error")
        for error, count in errors.most_common():
            print(f"{count:6} {error.splitlines()[0][:160]}")
        panics = [f"a panic is in {log.name}" for log in folder.glob("*.log") if "panicked" in log.read_text()]
        return [*faults(history.operations), *panics] or list(leaks(cluster, storm))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mapfold", type=Path, default="target/release/mapfold")
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pause", type=float, default=0.2, help="seconds that each client waits between commands")
    parser.add_argument("--dir", type=Path, help="an empty folder to keep the history and the logs in")
    options = parser.parse_args()
    enter_own_network()
    with tempfile.TemporaryDirectory() as folder:
        found = run(options, (options.dir or Path(folder)).resolve())
    print(*found[:20] or ["no wrong answer, lost write or leak"], sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
