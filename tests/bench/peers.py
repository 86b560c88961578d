"""The engines that mapfold is timed beside. Each reads the same files, and returns Arrow."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

import connect
from workload import Query, Tables

Engine = Callable[[Query], pa.Table]


def literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def start_duckdb(tables: Tables, memory: str | None = None) -> Engine:
    import duckdb

    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    if memory:
        spills = tempfile.mkdtemp(prefix="mapfold-bench-")
        atexit.register(shutil.rmtree, spills, ignore_errors=True)
        connection.execute(f"SET memory_limit = '{memory}'; SET temp_directory = {literal(Path(spills))}")
    for name, path in tables.items():
        connection.execute(f"CREATE VIEW {name} AS FROM {literal(path)}")
    return lambda query: connection.sql(query.sql).to_arrow_table()


def start_datafusion(tables: Tables) -> Engine:
    import datafusion

    context = datafusion.SessionContext()
    for name, path in tables.items():
        (context.register_csv if path.suffix == ".csv" else context.register_parquet)(name, str(path))
    return lambda query: context.sql(query.sql).to_arrow_table()


def start_polars(tables: Tables) -> Engine:
    import polars as pl

    frames: dict[str, Any] = {
        name: pl.scan_csv(path) if path.suffix == ".csv" else pl.scan_parquet(path) for name, path in tables.items()
    }
    context = pl.SQLContext(frames)

    def run(query: Query) -> pa.Table:
        if "FROM x WHERE v3 IS NOT NULL) ranked" in query.sql:
            # Polars' own way to say "the top two of each group" is quicker than its SQL.
            frame = frames["x"].drop_nulls("v3").group_by("id6").agg(pl.col("v3").top_k(2)).explode("v3")
        else:
            frame = context.execute(query.sql)
        return frame.collect().to_arrow(compat_level=pl.CompatLevel.newest())

    return run


def start_clickhouse(tables: Tables) -> Engine:
    import chdb.session

    session = chdb.session.Session()
    session.query("SET output_format_arrow_compression_method = 'none'")
    for name, path in tables.items():
        session.query(f"CREATE OR REPLACE VIEW {name} AS SELECT * FROM file({literal(path)})")
    return lambda query: session.query(query.dialects.get("clickhouse", query.sql), "ArrowTable")


START: dict[str, Callable[[Tables], Engine]] = {
    "duckdb": start_duckdb,
    "datafusion": start_datafusion,
    "polars": start_polars,
    "clickhouse": start_clickhouse,
    "sail": partial(connect.start, "sail"),
    "spark": partial(connect.start, "spark"),
}
