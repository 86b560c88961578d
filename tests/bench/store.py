"""Measures the block store through a release build. docs/storage.md gives the method."""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

TOKEN = "a-token-for-measuring"
WORKER_TOKEN = "a-token-for-its-workers"
WORKERS = 3


@dataclass
class Bench:
    mapfold: Path
    load: Path
    dir: Path
    files: int
    clients: int
    url: str = ""

    def run(self, *command: object, quiet: bool = False) -> str:
        environment = {**os.environ, "MAPFOLD_DATA_DIR": str(self.dir / "embedded")}
        if self.url:
            environment |= {"MAPFOLD_URL": self.url, "MAPFOLD_TOKEN": TOKEN}
        out = subprocess.DEVNULL if quiet else subprocess.PIPE
        words = [str(word) for word in command]
        return subprocess.run(words, env=environment, stdout=out, text=True, check=True).stdout

    @contextmanager
    def daemon(self, role: str, name: str, settings: str) -> Iterator[tuple[int, str]]:
        """Gives its process id and URL, and ends it with kill -9."""
        config = self.dir / f"{name}.toml"
        token = TOKEN if role == "master" else WORKER_TOKEN
        config.write_text(f'dir = "{name}"\ntoken = "{token}"\nlisten = "127.0.0.1:0"\n{settings}')
        config.chmod(0o600)
        command = [str(self.mapfold), role, "--config", str(config)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            try:
                assert process.stdout
                yield process.pid, process.stdout.readline().strip()
            finally:
                process.kill()

    @contextmanager
    def master(self, name: str, followers: int = 0) -> Iterator[int]:
        # The background scan is held back, as it would find the stand-in blocks empty.
        settings = f'worker_token = "{WORKER_TOKEN}"\n[store]\nscan_bandwidth = 1'
        with self.daemon("master", name, settings) as (pid, self.url), ExitStack() as others:
            for number in range(followers):
                others.enter_context(self.daemon("master", f"{name}-{number}", f'join = ["{self.url}"]\n{settings}'))
            while followers and self.run(self.mapfold, "cluster", "masters").count("follower") < followers:
                time.sleep(0.05)
            yield pid
        self.url = ""


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def read(bench: Bench) -> None:
    plain = bench.dir / "plain"
    with plain.open("wb") as file:
        for _ in range(64):
            file.write(os.urandom(16 << 20))
    put = seconds(lambda: bench.run(bench.mapfold, "fs", "put", "--force", plain, "/big"))
    commands: list[list[object]] = [
        ["dd", f"if={plain}", "bs=256k", "status=none"],
        [bench.mapfold, "fs", "cat", "/big"],
    ]

    def timed(command: list[object]) -> float:
        return seconds(lambda: bench.run(*command, quiet=True))

    rounds = [[timed(command) for command in commands] for _ in range(12)][1:]
    file_time, store_time = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"1 GiB: put {put:.2f} s, plain read {file_time:.3f} s, store read {store_time:.3f} s")
    print(f"local read: {file_time / store_time:.0%} of the plain file's speed")


def creates(bench: Bench) -> None:
    for masters in (1, 3):
        with bench.master(f"creates-{masters}", masters - 1):
            rates = [int(bench.run(bench.load, "create", bench.clients, 60_000)) for _ in range(3)]
        print(f"durable creates a second, {masters} masters: {statistics.median(rates)} (of {rates})")


def fill(bench: Bench) -> None:
    """Makes the files, and an empty stand-in for each block, which all workers share."""
    with bench.master("names") as pid:
        blocks = bench.run(bench.load, "fill", bench.files).split()
        print(f"{bench.files} files made: master's peak {peak_megabytes(pid):.0f} MB")
    for folder in range(256):
        (bench.dir / f"blocks/{folder:02x}").mkdir(parents=True)
    for block in blocks:
        os.mknod(f"{bench.dir}/blocks/{block[14:16]}/{block}")
    for worker in range(WORKERS):
        (bench.dir / f"worker-{worker}/data").mkdir(parents=True)
        (bench.dir / f"worker-{worker}/data/blocks").symlink_to(bench.dir / "blocks")


def restart(bench: Bench) -> None:
    started = time.perf_counter()
    with bench.master("names") as pid, ExitStack() as workers:
        assert int(bench.run(bench.mapfold, "fs", "count", "/").split()[1]) == bench.files
        answering = time.perf_counter() - started
        for worker in range(WORKERS):
            workers.enter_context(bench.daemon("worker", f"worker-{worker}", f'masters = ["{bench.url}"]'))
        while bench.run(bench.mapfold, "cluster", "nodes").split().count(str(bench.files)) < WORKERS:
            time.sleep(0.1)
        print(
            f"restart with {bench.files} files: answers after {answering:.1f} s, knows {WORKERS} replicas of each "
            f"after {time.perf_counter() - started:.1f} s; master's peak {peak_megabytes(pid):.0f} MB"
        )


def join(bench: Bench) -> None:
    with bench.master("names"):
        bench.run(bench.mapfold, "fs", "count", "/")
        backup = bench.dir / "names.backup"
        taking = seconds(lambda: bench.run(bench.mapfold, "cluster", "backup", backup))
    restoring = seconds(lambda: bench.run(bench.mapfold, "cluster", "restore", backup, "--dir", bench.dir / "restored"))
    print(f"backup: {taking:.1f} s, {backup.stat().st_size / 1e6:.0f} MB; restore: {restoring:.1f} s")
    started = time.perf_counter()
    with bench.master("restored", followers=1):
        print(f"a second master has its vote {time.perf_counter() - started:.1f} s after the first starts")


def main() -> None:
    parts = {part.__name__: part for part in (read, creates, fill, restart, join)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, help="an empty scratch directory")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts), help="the last two need fill")
    parser.add_argument("--mapfold", type=Path, default="target/release/mapfold")
    parser.add_argument("--load", type=Path, default="target/release/examples/name_node_load")
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--clients", type=int, default=128)
    options = parser.parse_args()
    options.dir.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.mapfold, options.load, options.dir.resolve(), options.files, options.clients)
    for name in options.parts:
        parts[name](bench)


if __name__ == "__main__":
    main()
