"""Sail and Spark as peers. Each needs its own version of the `pyspark` package, so each runs in a
process of its own, which takes queries on its standard input and answers with Arrow streams."""

import atexit
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from workload import Query, Tables, cached

PACKAGES = {"sail": ["pysail==0.7.*", "pyspark-client==4.1.*"], "spark": ["pyspark==4.3.*", "pandas"]}


def start(peer: str, tables: Tables) -> Callable[[Query], pa.Table]:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *PACKAGES[peer]]
    packages = cached(f"{peer}-packages", lambda path: subprocess.run([*pip, "--target", path], check=True))
    environment = os.environ | {"PYTHONPATH": str(packages), "TZ": "UTC", "SPARK_LOCAL_IP": "127.0.0.1"}
    command = [sys.executable, "-B", __file__, peer, json.dumps({name: str(path) for name, path in tables.items()})]
    pipe = subprocess.PIPE
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
    queries, answers = child.stdin, child.stdout
    assert queries and answers
    atexit.register(child.wait)
    atexit.register(queries.close)

    def run(query: Query) -> pa.Table:
        queries.write(json.dumps(query.sql).encode() + b"\n")
        queries.flush()
        if error := json.loads(answers.readline()):
            raise RuntimeError(error)
        return pa.ipc.open_stream(answers).read_all()

    return run


def session(peer: str) -> Any:
    from pyspark.sql import SparkSession

    if peer == "spark":
        builder = SparkSession.builder.master(f"local[{os.cpu_count()}]")
        settings = {"spark.driver.memory": "8g", "spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
        return builder.config(map=settings).getOrCreate()
    os.environ["SAIL_MODE"] = "local-cluster"
    from pysail.spark import SparkConnectServer

    server = SparkConnectServer(ip="127.0.0.1")
    server.start()
    atexit.register(server.stop)
    return SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()


def serve(peer: str, tables: dict[str, str]) -> None:
    # Whatever the engine prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    spark = session(peer)
    for name, path in tables.items():
        reader = spark.read.options(header=True, inferSchema=True).format(Path(path).suffix[1:])
        reader.load(path).createOrReplaceTempView(name)
    for line in sys.stdin:
        try:
            table = spark.sql(json.loads(line)).toArrow()
        except Exception as error:  # noqa: BLE001 - it is passed on
            answers.write(json.dumps(str(error)).encode() + b"\n")
        else:
            answers.write(b"null\n")
            with pa.ipc.new_stream(answers, table.schema) as stream:
                stream.write_table(table)
        answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1], json.loads(sys.argv[2]))
