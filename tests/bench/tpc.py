"""TPC-H and TPC-DS: data from tpcgen-cli, and query texts from DuckDB's extensions."""

import json
import os
import subprocess
import sys
from pathlib import Path

from workload import Query, Workload, cached

# Each of these needs its own version of DuckDB, so it is installed apart, and only to be read.
EXTENSIONS = {"tpch": "duckdb-extension-tpch==1.5.5", "tpcds": "duckdb-extension-tpcds==2.0.0"}

PRINT_QUERIES = """
import duckdb, json, sys
connection = duckdb.connect()
connection.load_extension(sys.argv[1])
print(json.dumps(connection.execute(f"FROM {sys.argv[2]}_queries()").fetchall()))
"""


def queries(benchmark: str) -> list[Query]:
    def extract(path: Path) -> None:
        packages = path.with_name("packages")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--target", packages, EXTENSIONS[benchmark]], check=True)
        extension = next(packages.rglob("*.duckdb_extension"))
        command = [sys.executable, "-c", PRINT_QUERIES, str(extension), benchmark]
        path.write_bytes(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(packages)}))

    texts = json.loads(cached(f"{benchmark}-queries.json", extract).read_text())
    return [Query(f"q{number}", text.strip().removesuffix(";")) for number, text in texts]


def workload(benchmark: str, scale: float) -> Workload:
    def generate(path: Path) -> None:
        generator = Path(sys.executable).with_name("tpcgen-cli")
        subprocess.run([generator, benchmark, "parquet", "--quiet", "-s", f"{scale:g}", "-o", path], check=True)

    folder = cached(f"{benchmark}-{scale:g}", generate)
    tables = {path.stem: path for path in sorted(folder.glob("*.parquet"))}
    return Workload(f"TPC-{benchmark[3:].upper()}, scale {scale:g}", tables, queries(benchmark))
