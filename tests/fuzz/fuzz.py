"""Runs seeded random queries on mapfold and on DuckDB, and prints each one whose answers differ.

    python tests/fuzz/fuzz.py --binary target/debug/mapfold --seeds 0:500 [--scatter 5,7,3] [--memory 1MB]

It needs the `duckdb` package. A seed always gives the same query. The exit status is 1 if any differ.
"""

from __future__ import annotations

import argparse
import datetime
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import duckdb

from expressions import CONSTANTS
from queries import TABLES, Queries

Row = tuple[object, ...]
END = "SELECT 1 AS finished"
QUERIES_PER_PROCESS = 50


def make_tables(folder: Path, peer: duckdb.DuckDBPyConnection) -> str:
    """Writes the tables, each as several Parquet files. Returns the statements that name them."""
    rng, views = random.Random(0), []
    values = {
        "k INTEGER": ["0", "1", "2", "3", "NULL"],
        "n BIGINT": [*map(str, range(-3, 12)), "5000000000", "NULL"],
        "d DECIMAL(9, 2)": [*CONSTANTS["decimal"], "1", "2", "99.75"],
        "f DOUBLE": [*CONSTANTS["double"], "2", "2.5", "0.25"],
        "s VARCHAR": [*CONSTANTS["text"], "' 12 '", "'3'", "'abab'", r"'a\b'"],
        "day DATE": [*CONSTANTS["date"], "'2024-01-01'", "'2024-01-31'", "'2021-01-03'"],
        "ts TIMESTAMP": [*CONSTANTS["time"], "'2024-01-01'", "'1969-12-31 23:59:59'", "'2024-03-01 11:00:00'"],
        "b BOOLEAN": CONSTANTS["bool"],
    }
    for table, rows in TABLES.items():
        peer.execute(f'CREATE TABLE "{table}" (id INTEGER, {", ".join(values)})')
        for row in range(rows):
            peer.execute(f'INSERT INTO "{table}" VALUES ({row}, {", ".join(map(rng.choice, values.values()))})')
        for part in range(rows // 10 + 1):
            peer.execute(f"""COPY (FROM "{table}" WHERE id // 10 = {part}) TO '{folder}/{table}-{part}.parquet'""")
        views.append(f"""CREATE TEMP VIEW "{table}" AS FROM '{folder}/{table}-*.parquet';""")
    return "\n".join(views)


def plain(value: object) -> object:
    """One form for a value from either engine."""
    if isinstance(value, datetime.datetime):
        return value.isoformat(timespec="milliseconds" if value.microsecond else "seconds")
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return float(value)
    return value


def same(ours: list[Row], theirs: list[Row]) -> bool:
    def rounded(row: Row) -> str:
        return repr([float(f"{value:.6g}") + 0 if isinstance(value, float) else value for value in row])

    def close(a: object, b: object) -> bool:
        if isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=1e-11, abs_tol=1e-9)
        return a == b

    def ordered(rows: list[Row]) -> list[Row]:
        return sorted(rows, key=lambda row: (rounded(row), repr(row)))

    pairs = zip(ordered(ours), ordered(theirs), strict=False)
    return len(ours) == len(theirs) and all(close(a, b) for x, y in pairs for a, b in zip(x, y, strict=True))


def answers(
    command: list[str], environment: dict[str, str], views: str, queries: list[str]
) -> Iterator[list[Row] | str]:
    """Each query's rows or error. A script stops at an error, so the rest run in a new process."""
    while queries:
        script = views + "".join(f"\n{query};\n{END};" for query in queries[:QUERIES_PER_PROCESS])
        try:
            done = subprocess.run(
                command, check=False, input=script.encode(), capture_output=True, env=environment, timeout=60
            )
            output, error = done.stdout, done.returncode and f"status {done.returncode}: {done.stderr.decode()[:300]}"
        except subprocess.TimeoutExpired as late:
            output, error = late.stdout or b"", "no answer in a minute"
        rows: list[Row] = []
        for line in output.splitlines():
            row = json.loads(line)
            if "finished" in row:
                yield rows
                rows, queries = [], queries[1:]
            else:
                rows.append(tuple(map(plain, row.values())))
        if error:
            yield error
            queries = queries[1:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--seeds", default="0:500", help="FIRST:END")
    parser.add_argument("--scatter", help="tasks, partitions and batch rows, to make small queries run like large ones")
    parser.add_argument("--memory", default="1GB")
    args = parser.parse_args()
    first, end = map(int, args.seeds.split(":"))
    peer = duckdb.connect(config={"threads": 1})
    with tempfile.TemporaryDirectory() as folder:
        views, cases = make_tables(Path(folder), peer), []
        for seed in range(first, end):
            query = Queries(seed).statement()
            try:
                cases.append((seed, query, [tuple(map(plain, row)) for row in peer.execute(query).fetchall()]))
            except duckdb.Error:
                continue
        command = [args.binary, "--format", "jsonl", "--data-dir", f"{folder}/data", "--memory", args.memory]
        environment = os.environ | ({"MAPFOLD_SCATTER": args.scatter} if args.scatter else {})
        results, differences = answers(command, environment, views, [case[1] for case in cases]), 0
        for (seed, query, theirs), ours in zip(cases, results, strict=True):
            if isinstance(ours, str) or not same(ours, theirs):
                differences += 1
                print(f"seed {seed}: {query}")
                if isinstance(ours, str):
                    print(f"  {ours.splitlines()[0]}")
                else:
                    print(f"  mapfold, {len(ours)} rows: {[row for row in ours if row not in theirs][:3]}")
                    print(f"  DuckDB, {len(theirs)} rows: {[row for row in theirs if row not in ours][:3]}")
    print(f"{differences} of {len(cases)} queries differ; DuckDB refused {end - first - len(cases)} more")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
