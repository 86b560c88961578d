"""mapfold as an engine to time: through Flight SQL, and as a new process for each query."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from arguments import DATA
from peers import literal
from server import Failed, Server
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
        self.folder = Path(tempfile.mkdtemp(prefix="mapfold-bench-"))
        atexit.register(shutil.rmtree, self.folder)
        self.binary, self.flags, self.timeout, self.workers = str(binary.absolute()), flags, timeout, workers
        definitions = [
            f"CREATE EXTERNAL TABLE {name} STORED AS {path.suffix[1:]} LOCATION {literal(path)}"
            for name, path in tables.items()
        ]
        self.definitions = ";".join(definitions)

    @cached_property
    def server(self) -> Server:
        role = ["cluster", "up", f"--workers={self.workers}"] if self.workers else ["serve"]
        server = Server([self.binary, *role, f"--allow-path={DATA}", *self.flags], self.folder / "server", self.timeout)
        subprocess.run([self.binary, "-c", self.definitions], env=server.environment, check=True)
        return server

    @cached_property
    def shell(self) -> tuple[list[str], dict[str, str]]:
        """The command and environment of a shell that has the tables: embedded, unless there is a cluster."""
        command = [self.binary]
        if self.workers:
            return command, self.server.environment
        environment = {name: value for name, value in os.environ.items() if name != "MAPFOLD_URL"}
        command += [f"--data-dir={self.folder}/data", *self.flags]
        subprocess.run([*command, "-c", self.definitions], env=environment, check=True)
        return command, environment

    def warm(self, query: Query) -> pa.Table:
        return self.server.fetch(query.sql)

    def fresh(self, query: Query, launcher: tuple[str, ...] = ()) -> pa.Table:
        """Runs in a process of its own, to its exit, with the result in a pipe."""
        (command, environment), errors = self.shell, self.folder / "errors"
        with errors.open("wb") as sink:
            words = [*launcher, *command, "--format=arrow", "-c", query.sql]
            process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=sink, pipesize=PIPE_BYTES, env=environment)
        watchdog, result = threading.Timer(self.timeout + 1, process.kill), None
        watchdog.start()
        with process:
            try:
                result = pa.ipc.open_stream(pa.PythonFile(Pipe(process.stdout), "r")).read_all()
            except (pa.ArrowException, OSError):
                process.wait()
        watchdog.cancel()
        if result is None or process.returncode != 0:
            raise Failed(errors.read_text().strip() or f"timed out or was killed (status {process.returncode})")
        return result

    def with_peak(self, query: Query) -> tuple[pa.Table, int]:
        """Also returns the peak resident memory, in bytes."""
        peak = self.folder / "peak"
        result = self.fresh(query, (sys.executable, "-S", "-c", REPORT_PEAK, str(peak), str(self.timeout)))
        return result, int(peak.read_text())
