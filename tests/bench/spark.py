"""Times `--engine spark` beside Spark SQL: TPC-H on the same files and the same kind of executors.

Start it with `tests/spark/run PATH-TO-MAPFOLD --bench`. The two run one after the other, each as an application of
its own, and start-up is not counted.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import peers
import tpc
from answers import PEER_TOLERANCE, TOLERANCE, Answer
from script import Script
from suites import fault_in, median_seconds, print_ratios, print_row
from workload import Query, Workload


def timed(workload: Workload, engine: peers.Engine, runs: int, tolerance: float) -> dict[str, float]:
    """A first pass checks the answers and warms the JVMs up."""
    reference = peers.start_duckdb(workload.tables)
    for query in workload.queries:
        if fault := fault_in(engine, query, Answer(query, reference), tolerance):
            sys.exit(f"{query.name} {fault}")
    return {query.name: median_seconds(engine, query, runs) for query in workload.queries}


def on_mapfold(workload: Workload, settings: dict[str, str], binary: Path, runs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as shuffle:
        flags = [f"--spark-conf={name}={value}" for name, value in settings.items()]
        mapfold = Script([str(binary), "--engine=spark", f"--shuffle={shuffle}", *flags], workload.tables)
        try:
            return timed(workload, mapfold.fetch, runs, TOLERANCE)
        finally:
            mapfold.close()


def on_spark_sql(workload: Workload, settings: dict[str, str], runs: int) -> dict[str, float]:
    sys.path.append(str(Path(os.environ["SPARK_HOME"]).parent))
    import pyarrow as pa
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    for name, path in workload.tables.items():
        spark.read.parquet(str(path)).createOrReplaceTempView(name)

    def run(query: Query) -> pa.Table:
        frame = spark.sql(query.sql)
        rows = frame.collect()
        return pa.table([[row[place] for row in rows] for place in range(len(frame.columns))], names=frame.columns)

    try:
        return timed(workload, run, runs, PEER_TOLERANCE)
    finally:
        spark.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=1, help="timed runs after the warm-up; the median counts")
    parser.add_argument("--only", choices=["mapfold", "spark-sql"])
    options = parser.parse_args()
    workload, cores = tpc.workload("tpch", options.scale), os.cpu_count() or 1
    settings = {
        "spark.master": f"local-cluster[2,{max(cores // 2, 1)},4096]",
        "spark.executor.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # Spark's own 200 is far too many for so few cores.
        "spark.sql.shuffle.partitions": str(2 * cores),
    }
    times = {}
    if options.only != "spark-sql":
        times["mapfold"] = on_mapfold(workload, settings, options.binary, options.runs)
    if options.only != "mapfold":
        times["Spark SQL"] = on_spark_sql(workload, settings, options.runs)
    print(f"{workload.title}; {settings['spark.master']}; seconds, median of {options.runs} after a warm-up")
    print_row("", list(times))
    for query in workload.queries:
        print_row(query.name, [f"{each[query.name]:.3f}" for each in times.values()])
    print_row("total", [f"{sum(each.values()):.3f}" for each in times.values()])
    print_ratios(times, ["mapfold"] if "mapfold" in times else [])


if __name__ == "__main__":
    main()
