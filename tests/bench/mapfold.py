"""Drives the mapfold binary as a script would: SQL in, an Arrow stream out of a pipe."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from arguments import DATA
from peers import literal
from workload import Query, Tables

PIPE_BYTES = 1 << 20

# A child's peak counts that of the process it was forked from, so a small one stands between.
REPORT_PEAK = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[3:], timeout=float(sys.argv[2]))
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
open(sys.argv[1], "w").write(str(peak * (1 if sys.platform == "darwin" else 1024)))
sys.exit(status)
"""


class Failed(Exception):
    """mapfold gave no result."""


def build_release() -> Path:
    command = ["cargo", "build", "--release", "--bin", "mapfold", "--message-format", "json-render-diagnostics"]
    messages = subprocess.check_output(command, cwd=Path(__file__).parents[2]).splitlines()
    return Path([path for line in messages if (path := json.loads(line).get("executable"))][-1])


class Pipe:
    """Reads into Arrow's own memory, where the peers put their results too."""

    closed = False

    def __init__(self, file: Any) -> None:
        self.file = file

    def read_buffer(self, size: int) -> pa.Buffer:
        buffer = pa.allocate_buffer(size)
        return buffer.slice(0, self.file.readinto(memoryview(buffer)))

    def read(self, size: int) -> bytes:
        return bytes(self.file.read(size))


class Mapfold:
    def __init__(self, binary: Path, flags: list[str], tables: Tables, timeout: float, workers: int | None) -> None:
        self.folder = tempfile.mkdtemp(prefix="mapfold-bench-")
        atexit.register(shutil.rmtree, self.folder)
        self.command = [str(binary.absolute()), "--format", "arrow", "--data-dir", f"{self.folder}/data"]
        self.environment = {name: value for name, value in os.environ.items() if name != "MAPFOLD_URL"}
        if workers:
            self.start_cluster(workers, flags)
        else:
            self.command += flags
        self.errors = Path(self.folder, "errors")
        self.timeout = timeout
        self.process: subprocess.Popen[bytes] | None = None
        definitions = [
            f"CREATE EXTERNAL TABLE {name} STORED AS {path.suffix[1:]} LOCATION {literal(path)};"
            for name, path in tables.items()
        ]
        self.fresh(Query("tables", "".join(definitions) + "SELECT 1"))

    def start_cluster(self, workers: int, flags: list[str]) -> None:
        folder, log = Path(self.folder, "cluster"), Path(self.folder, "cluster.log")
        command = [self.command[0], "cluster", "up", f"--dir={folder}", f"--workers={workers}", f"--allow-path={DATA}"]
        with log.open("wb") as output:
            cluster = subprocess.Popen([*command, *flags], stdout=output, stderr=output, env=self.environment)
        atexit.register(cluster.wait)
        atexit.register(cluster.terminate)
        while not (folder / "endpoint.json").exists():
            if cluster.poll() is not None:
                raise Failed(log.read_text())
            time.sleep(0.05)
        endpoint = json.loads((folder / "endpoint.json").read_text())
        self.environment |= {"MAPFOLD_URL": endpoint["url"], "MAPFOLD_TOKEN": endpoint["token"]}

    def start(self, command: list[str]) -> subprocess.Popen[bytes]:
        with self.errors.open("wb") as errors:
            pipe = subprocess.PIPE
            return subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=errors, pipesize=PIPE_BYTES, env=self.environment
            )

    def failure(self, process: subprocess.Popen[bytes]) -> Failed:
        status = process.wait()
        return Failed(self.errors.read_text().strip() or f"timed out or was killed (status {status})")

    @contextmanager
    def watched(self, process: subprocess.Popen[bytes]) -> Iterator[IO[bytes]]:
        assert process.stdin is not None
        watchdog = threading.Timer(self.timeout + 1, process.kill)
        watchdog.start()
        try:
            yield process.stdin
        except (pa.ArrowException, OSError) as error:
            raise self.failure(process) from error
        finally:
            watchdog.cancel()

    def warm(self, query: Query) -> pa.Table:
        """Runs in a process that stays. A failed statement ends it, and the next starts another."""
        if self.process is None or self.process.poll() is not None:
            self.process = self.start(self.command)
        with self.watched(self.process) as statements:
            statements.write(f"{query.sql}\n;\n".encode())
            statements.flush()
            result = pa.ipc.open_stream(pa.PythonFile(Pipe(self.process.stdout), "r")).read_all()
        # A stream that an error cut between two batches looks whole.
        if self.errors.stat().st_size > 0:
            raise self.failure(self.process)
        return result

    def fresh(self, query: Query, launcher: tuple[str, ...] = ()) -> pa.Table:
        """Runs in a process of its own, to its exit."""
        self.close()
        with self.start([*launcher, *self.command, "-c", query.sql]) as process, self.watched(process):
            result = pa.ipc.open_stream(pa.PythonFile(Pipe(process.stdout), "r")).read_all()
            if process.wait() != 0:
                raise self.failure(process)
        return result

    def with_peak(self, query: Query) -> tuple[pa.Table, int]:
        """Also returns the peak resident memory, in bytes."""
        peak = Path(self.folder, "peak")
        result = self.fresh(query, (sys.executable, "-S", "-c", REPORT_PEAK, str(peak), str(self.timeout)))
        return result, int(peak.read_text())

    def close(self) -> None:
        """Ends the warm process, if there is one."""
        if self.process is not None:
            with self.process:
                self.process = None
