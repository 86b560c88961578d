"""A `mapfold serve` or a cluster on this machine, and a Flight SQL connection to it."""

import atexit
import json
import os
import subprocess
import time
from pathlib import Path

import pyarrow as pa
from pyarrow import flight


class Failed(Exception):
    """mapfold gave no result."""


def field(number: int, value: bytes) -> bytes:
    """A protobuf field that holds bytes."""
    length, encoded = len(value), bytearray([number << 3 | 2])
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length]) + value


def statement(sql: str) -> flight.FlightDescriptor:
    kind = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery"
    return flight.FlightDescriptor.for_command(field(1, kind) + field(2, field(1, sql.encode())))


class Server:
    def __init__(self, command: list[str], folder: Path, timeout: float) -> None:
        """Runs `command`, which is `mapfold serve` or `mapfold cluster up`, until this program ends."""
        log = folder.with_suffix(".log")
        with log.open("wb") as output:
            process = subprocess.Popen([*command, f"--dir={folder}"], stdout=output, stderr=output)
        atexit.register(process.wait)
        atexit.register(process.terminate)
        while not (folder / "endpoint.json").exists():
            if process.poll() is not None:
                raise Failed(log.read_text())
            time.sleep(0.05)
        endpoint = json.loads((folder / "endpoint.json").read_text())
        self.url: str = endpoint["url"]
        self.token: str = endpoint["token"]
        self.environment = os.environ | {"MAPFOLD_URL": self.url, "MAPFOLD_TOKEN": self.token}
        self.client = flight.FlightClient(self.url)
        session = self.client.authenticate_basic_token("admin", self.token)
        self.options = flight.FlightCallOptions(headers=[session], timeout=timeout)

    def fetch(self, sql: str) -> pa.Table:
        """Makes the two calls that any Flight SQL driver makes."""
        try:
            [endpoint] = self.client.get_flight_info(statement(sql), self.options).endpoints
            return self.client.do_get(endpoint.ticket, self.options).read_all()
        except (pa.ArrowException, flight.FlightError) as error:
            raise Failed(str(error)) from error
