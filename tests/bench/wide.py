"""Times each feature through each interface, at one size and at ten times that, beside DuckDB or the
system's own tools. DuckDB keeps its tables in a file, as mapfold does."""

import os
import shutil
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from arguments import DATA
from generated import h2o_table, table
from interfaces import INTERFACES, Interface
from mapfold import Mapfold
from peers import literal
from workload import cached

OUTPUT = DATA / "output"
TOTALS = "SELECT id1, sum(v1), avg(v3) FROM {} GROUP BY id1"
MAPPER = """awk -F, '{ print $3 "\\t" $7 }'"""
REDUCER = """awk -F'\\t' '$1 != key { if (NR > 1) print key "\\t" n; key = $1; n = 0 } { n += $2 } END { print key "\\t" n }'"""


def json_lines(rows: int) -> Path:
    def write(path: Path) -> None:
        duckdb.execute(f"COPY (FROM {literal(h2o_table(rows))}) TO {literal(path)} (FORMAT json)")

    return cached(f"h2o-{rows}.jsonl", write)


def small_files(count: int) -> Path:
    def write(folder: Path) -> None:
        folder.mkdir()
        rows = pq.read_table(h2o_table(10_000)).slice(0, 100)
        for number in range(count):
            pq.write_table(rows, folder / f"{number}.parquet")

    return cached(f"small-files-{count}", write) / "*.parquet"


def many_columns(rows: int) -> Path:
    return table("columns", rows, lambda random, piece: {f"c{n}": random.random(len(piece)) for n in range(1000)})


def statements(rows: int) -> dict[str, list[str]]:
    """In an order in which each finds the tables that it needs."""
    source = literal(h2o_table(rows))
    window = "sum(v3) OVER (PARTITION BY id6 ORDER BY v3 ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)"
    return {
        "CSV scan": [TOTALS.format(literal(h2o_table(rows, "csv")))],
        "JSON scan": [TOTALS.format(literal(json_lines(rows)))],
        "CREATE AS": [f"CREATE OR REPLACE TABLE stored AS FROM {source}"],
        "table scan": [TOTALS.format("stored")],
        "INSERTs": ["CREATE OR REPLACE TABLE log (n INT, note TEXT)"]
        + [f"INSERT INTO log VALUES ({n}, 'a note')" for n in range(rows // 5000)],
        "COPY Parquet": [f"COPY (FROM {source}) TO {literal(OUTPUT / 'copy.parquet')}"],
        "COPY CSV": [f"COPY (FROM {source}) TO {literal(OUTPUT / 'copy.csv')}"],
        "sort": [f"SELECT id6, v3 FROM {source} ORDER BY v3"],
        "window": [f"SELECT max(moving) FROM (SELECT {window} AS moving FROM {source})"],
        "small files": [TOTALS.format(literal(small_files(rows // 500)))],
        "1,000 columns": [f"FROM {literal(many_columns(rows // 500))}"],
        "large result": [f"FROM {source}"],
    }


def commands(rows: int, mapfold: list[str]) -> dict[str, tuple[list[str], str]]:
    """Each with the shell command that does the same to local files."""
    text, copy = h2o_table(rows, "csv"), OUTPUT / "copy"
    job = ["job", "run", "--input=/text", "--output=/sums", "--overwrite", f"--mapper={MAPPER}", f"--reducer={REDUCER}"]
    return {
        "fs put": ([*mapfold, "fs", "put", "--force", str(text), "/text"], f"cp '{text}' '{copy}' && sync '{copy}'"),
        "fs get": ([*mapfold, "fs", "get", "--force", "/text", str(copy)], f"cp '{text}' '{copy}'"),
        "job run": ([*mapfold, *job], f"{MAPPER} '{text}' | LC_ALL=C sort | {REDUCER} > '{copy}' && sync '{copy}'"),
    }


def best_of(runs: int, act: Callable[[], object]) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        act()
        times.append(time.perf_counter() - start)
    return min(times)


def start_duckdb(file: Path) -> Interface:
    connection = duckdb.connect(file)
    connection.execute("SET enable_progress_bar = false")

    def run(script: list[str]) -> list[pa.Table]:
        return [result.to_arrow_table() for result in map(connection.sql, script) if result is not None]

    return run


def measure(mapfold: Mapfold, options: Namespace) -> None:
    rows, runs = options.rows or 5_000_000, options.runs or 2
    OUTPUT.mkdir(exist_ok=True)
    interfaces = {name: start(mapfold) for name, start in INTERFACES.items()}
    peer = start_duckdb(mapfold.folder / "duckdb")
    # Only a cluster serves its files to clients.
    cluster = Mapfold(Path(mapfold.binary), mapfold.flags, {}, mapfold.timeout, workers=1)
    shells = {"-c": mapfold.shell, "Rust": cluster.shell}
    times: dict[str, dict[str, list[float]]] = {}

    def note(feature: str, column: str, act: Callable[[], object]) -> None:
        if not options.queries or feature in options.queries:
            times.setdefault(feature, {}).setdefault(column, []).append(best_of(runs, act))

    for size in (rows // 10, rows):
        for feature, script in statements(size).items():
            for name, interface in {**interfaces, "peer": peer}.items():
                note(feature, name, partial(interface, script))
        for name, (command, environment) in shells.items():
            for feature, (ours, theirs) in commands(size, command).items():
                note(feature, name, partial(subprocess.run, ours, env=environment, check=True, capture_output=True))
                if name == "-c":
                    note(feature, "peer", partial(subprocess.run, theirs, shell=True, check=True))
    shutil.rmtree(OUTPUT)

    print(f"{os.cpu_count()} cores; seconds at {rows // 10:,} and {rows:,} rows, the best of {runs}")
    columns = [*interfaces, "peer"]
    print(f"{'':14}" + "".join(f"{name:>15}" for name in columns))
    for feature, row in times.items():
        print(
            f"{feature:14}"
            + "".join(f"{' '.join(f'{time:.3f}' for time in row.get(name, [])):>15}" for name in columns)
        )
