"""The command line, and the packages that a run needs. Uses only the standard library."""

import argparse
import os
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mapfold-bench"
DATA = Path(os.environ.get("MAPFOLD_BENCH_DATA") or CACHE / "data").absolute()

PEERS = {
    "duckdb": "duckdb==2.0.1",
    "datafusion": "datafusion==55.0.0",
    "polars": "polars==2.2.0",
    "clickhouse": "chdb==4.6.0",
}
# These install their own packages.
CLUSTER_PEERS = ["sail", "spark"]

# Each suite's purpose and its usual peers.
SUITES = {
    "groupby": ("the ten h2o.ai GROUP BY questions, on Parquet", list(PEERS)),
    "shapes": ("GROUP BY on skew, NULLs, long strings, sparse keys, decimals and more", list(PEERS)),
    "spill": ("GROUP BY with ten times more groups than fit in --memory, which DuckDB has too", ["duckdb"]),
    "csv": ("GROUP BY over a CSV file of 1 GB", list(PEERS)),
    "small": ("start-up, and GROUP BY on 10,000 rows", ["duckdb", "datafusion"]),
    "tpch": ("the 22 TPC-H queries", ["duckdb", "datafusion"]),
    "tpcds": ("the 99 TPC-DS queries", ["duckdb", "datafusion"]),
    "wide": ("each feature through each interface, at two sizes; needs a JDK and Maven", []),
    "memory": ("peak resident memory under --memory", []),
}


def names(text: str) -> list[str]:
    return [name for name in text.split(",") if name not in ("", "none")]


def count(text: str) -> int:
    return int(float(text))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/run",
        description="Times mapfold beside its peers on the same files, and checks its answers against DuckDB's.",
        epilog="suites:\n"
        + "".join(f"  {name:9}{purpose}\n" for name, (purpose, _) in SUITES.items())
        + "\nenvironment:\n"
        + f"  MAPFOLD_BENCH_DATA  the folder for generated data (default: {CACHE}/data)\n"
        + "  MAPFOLD_BENCH_VENV  a virtual environment that already holds the peers\n",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suite", choices=SUITES, nargs="?", default="groupby")
    add("--binary", type=Path, help="the mapfold to run (default: build a release)")
    add("--peers", type=names, help=f"any of {','.join([*PEERS, *CLUSTER_PEERS])}, or none")
    add("--queries", type=names, help="only these, such as q1,q7")
    add("--rows", type=count, help="the size of the groupby, shapes, spill, csv or memory data, such as 1e7")
    add("--scale", type=float, help="the TPC scale factor (default: 3 for tpch, 1 for tpcds, 10 for memory)")
    add("--runs", type=int, help="timed runs after the warm-up; the median counts (default: 3, or 31 for small)")
    add("--memory", help="mapfold's --memory, and DuckDB's limit (default for spill: 256MB)")
    add("--slots", help="mapfold's --slots")
    add("--cluster", type=int, metavar="N", help="use a cluster of N workers on this machine in place of `serve`")
    add("--timeout", type=float, default=300, help="seconds that mapfold gets for a query (default: 300)")
    add("--check", action="store_true", help="check answers only")
    add("--no-check", action="store_true", help="take times only")
    add("--no-fresh", action="store_true", help="leave out the runs in a fresh process")
    add("--prepare", action="store_true", help="only make the data, and print where it is")
    options = parser.parse_args()
    if options.suite == "spill":
        options.memory = options.memory or "256MB"
    if options.peers is None:
        options.peers = [] if options.check or options.prepare else SUITES[options.suite][1]
    if unknown := set(options.peers) - {*PEERS, *CLUSTER_PEERS}:
        parser.error(f"unknown peers: {', '.join(sorted(unknown))}")
    if options.cluster and options.suite == "memory":
        parser.error("the memory suite measures one process, so it takes no --cluster")
    return options


def requirements(options: argparse.Namespace) -> list[str]:
    always = [PEERS["duckdb"], "numpy", "pyarrow==27.0.0", "tpcgen-cli==4.0.0"]
    always += ["adbc-driver-flightsql"] if options.suite == "wide" else []
    return always + [PEERS[peer] for peer in options.peers if peer in PEERS]
