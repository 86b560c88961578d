"""Each way in which users send statements, as a function that runs some and reads their results."""

import atexit
import os
import pty
import subprocess
from collections.abc import Callable
from pathlib import Path

from mapfold import Mapfold
from server import Failed
from workload import cached

JDBC = "org.apache.arrow:flight-sql-jdbc-driver:18.3.0"

Interface = Callable[[list[str]], object]


def shell(command: list[str], environment: dict[str, str]) -> Interface:
    """A new process each time, which writes Arrow."""

    def run(statements: list[str]) -> None:
        words = [*command, "--format=arrow", "-c", ";".join(statements)]
        ended = subprocess.run(words, env=environment, stdout=subprocess.DEVNULL, check=False)
        if ended.returncode:
            raise Failed(statements[0])

    return run


def embedded(mapfold: Mapfold) -> Interface:
    return shell(*mapfold.shell)


def connected(mapfold: Mapfold) -> Interface:
    """The shell's connection is the Rust client."""
    return shell([mapfold.binary], mapfold.server.environment)


def repl(mapfold: Mapfold) -> Interface:
    """It shows a result's first and last rows, and counts the rest."""
    (command, environment), (ours, theirs) = mapfold.shell, pty.openpty()
    environment = environment | {"TERM": "dumb", "HOME": str(mapfold.folder), "PAGER": "cat"}
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    atexit.register(process.kill)

    def await_prompt() -> None:
        seen = b""
        while not seen.endswith(b"mapfold> "):
            seen = seen[-4096:] + os.read(ours, 1 << 16)
        if b"error" in seen:
            raise Failed(seen.decode())

    def run(statements: list[str]) -> None:
        for statement in statements:
            os.write(ours, f"{statement};\n".encode())
            await_prompt()

    await_prompt()
    return run


def adbc(mapfold: Mapfold) -> Interface:
    from adbc_driver_flightsql import dbapi

    options = {"username": "admin", "password": mapfold.server.token}
    cursor = dbapi.connect(mapfold.server.url, db_kwargs=options, autocommit=True).cursor()
    atexit.register(cursor.connection.close)
    atexit.register(cursor.close)

    def run(statements: list[str]) -> None:
        for statement in statements:
            cursor.execute(statement)
            cursor.fetch_arrow_table()

    return run


def jdbc(mapfold: Mapfold) -> Interface:
    def download(path: Path) -> None:
        command = ["mvn", "--quiet", "dependency:copy", f"-Dartifact={JDBC}", f"-DoutputDirectory={path}"]
        subprocess.run(command, check=True, cwd=path.parent)

    [jar] = cached("jdbc", download).glob("*.jar")
    source, pipe = Path(__file__).with_name("Timed.java"), subprocess.PIPE
    command = ["java", "--add-opens=java.base/java.nio=ALL-UNNAMED", "-cp", str(jar), str(source)]
    environment = mapfold.server.environment
    java = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment, text=True)
    atexit.register(java.kill)

    def run(statements: list[str]) -> None:
        assert java.stdout
        for statement in statements:
            print(statement, file=java.stdin, flush=True)
            if not java.stdout.readline():
                raise Failed(statement)

    return run


INTERFACES = {"-c": embedded, "REPL": repl, "Rust": connected, "ADBC": adbc, "JDBC": jdbc}
