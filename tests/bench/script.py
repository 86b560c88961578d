"""One run of the shell that stays, and answers each statement as it is written to its standard input."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from server import Failed
from workload import Query


class Script:
    def __init__(self, command: list[str], tables: Mapping[str, object], environment: dict[str, str] | None = None):
        self.folder = tempfile.TemporaryDirectory()
        self.errors = Path(self.folder.name, "errors")
        command = [*command, "--format=arrow", f"--data-dir={self.folder.name}/data"]
        with self.errors.open("wb") as errors:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=environment)
        definitions = (f"CREATE EXTERNAL TABLE {name} LOCATION '{location}';" for name, location in tables.items())
        self.fetch(Query("tables", "".join(definitions) + "SELECT 1"))

    def fetch(self, query: Query) -> pa.Table:
        assert self.process.stdin is not None
        try:
            self.process.stdin.write(f"{query.sql}\n;\n".encode())
            self.process.stdin.flush()
            return pa.ipc.open_stream(self.process.stdout).read_all()
        except (pa.ArrowException, OSError) as error:
            self.process.wait()
            raise Failed(self.errors.read_text()) from error

    def close(self) -> None:
        with self.folder, self.process:
            pass
