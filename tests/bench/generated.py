"""The GROUP BY workloads, on seeded random data."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from workload import Query, Workload, cached

# pyarrow's default row group, so that a file written in pieces is like one written whole.
PIECE_ROWS = 1 << 20

# Makes the given rows of a table.
Columns = Callable[[np.random.Generator, range], dict[str, Any]]


def table(name: str, rows: int, columns: Columns, suffix: str = "parquet", compression: str = "snappy") -> Path:
    def write(path: Path) -> None:
        random = np.random.default_rng(108)
        schema = pa.table(columns(random, range(1))).schema
        if suffix == "csv":
            plain = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
            writer = pyarrow.csv.CSVWriter(path, schema, write_options=plain)
        else:
            writer = pq.ParquetWriter(path, schema, compression=compression)
        with writer:
            for start in range(0, rows, PIECE_ROWS):
                writer.write_table(pa.table(columns(random, range(start, min(start + PIECE_ROWS, rows)))))

    return cached(f"{name}-{rows}.{suffix}", write)


def labels(prefix: str, numbers: Any, width: int) -> pa.Array:
    digits = pc.utf8_lpad(pc.cast(pa.array(numbers), pa.string()), width, "0")
    return pc.binary_join_element_wise(prefix, digits, "")


def scatter(numbers: Any) -> Any:
    """Spreads numbers over all 64 bits, keeping different ones apart."""
    return (numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)


def h2o_table(rows: int, suffix: str = "parquet", compression: str = "snappy") -> Path:
    """The table of the h2o.ai db-benchmark: 100 small groups, and large ones of 100 rows each."""

    def columns(random: np.random.Generator, piece: range) -> dict[str, Any]:
        def up_to(highest: int) -> Any:
            return random.integers(1, max(highest, 1), len(piece), dtype=np.int32, endpoint=True)

        return {
            "id1": labels("id", up_to(100), 3),
            "id2": labels("id", up_to(100), 3),
            "id3": labels("id", up_to(rows // 100), 10),
            "id4": up_to(100),
            "id5": up_to(100),
            "id6": up_to(rows // 100),
            "v1": up_to(5),
            "v2": up_to(15),
            "v3": random.uniform(0, 100, len(piece)).round(6),
        }

    return table("h2o" if compression == "snappy" else f"h2o-{compression}", rows, columns, suffix, compression)


def grouped(name: str, keys: str, values: str, source: str = "x", rest: str = "") -> Query:
    return Query(name, f"SELECT {keys}, {values} FROM {source} GROUP BY {keys} {rest}".strip())


H2O = [
    grouped("q1", "id1", "sum(v1) AS total"),
    grouped("q2", "id1, id2", "sum(v1) AS total"),
    grouped("q3", "id3", "sum(v1) AS total, avg(v3) AS mean"),
    grouped("q4", "id4", "avg(v1) AS mean1, avg(v2) AS mean2, avg(v3) AS mean3"),
    grouped("q5", "id6", "sum(v1) AS total1, sum(v2) AS total2, sum(v3) AS total3"),
    Query(
        "q6",
        "SELECT id4, id5, median(v3) AS middle, stddev(v3) AS spread FROM x GROUP BY id4, id5",
        {"clickhouse": "SELECT id4, id5, quantileExactInclusive(0.5)(v3), stddevSamp(v3) FROM x GROUP BY id4, id5"},
    ),
    grouped("q7", "id3", "max(v1) - min(v2) AS gap"),
    Query(
        "q8",
        "SELECT id6, v3 FROM (SELECT id6, v3, row_number() OVER (PARTITION BY id6 ORDER BY v3 DESC) AS place "
        "FROM x WHERE v3 IS NOT NULL) ranked WHERE place <= 2",
        {"clickhouse": "SELECT id6, arrayJoin(arraySlice(arrayReverseSort(groupArray(v3)), 1, 2)) FROM x GROUP BY id6"},
    ),
    grouped("q9", "id2, id4", "pow(corr(v1, v2), 2) AS r2"),
    grouped("q10", "id1, id2, id3, id4, id5, id6", "sum(v3) AS total, count(*) AS n"),
]


def groupby(rows: int) -> Workload:
    return Workload(f"h2o GROUP BY, {rows:,} rows of Parquet", {"x": h2o_table(rows)}, H2O)


def csv(rows: int) -> Workload:
    path = h2o_table(rows, "csv")
    return Workload(f"GROUP BY over {path.stat().st_size / 1e9:.2f} GB of CSV", {"x": path}, H2O[:5])


def small(rows: int) -> Workload:
    tables = {"x": h2o_table(rows), "text": h2o_table(rows, "csv")}
    queries = [Query("select1", "SELECT 1 AS one")]
    queries += [
        grouped(name, "id1", "sum(v1) AS total", source) for name, source in [("parquet", "x"), ("csv", "text")]
    ]
    return Workload(f"Small queries, {rows:,} rows", tables, queries)


def shapes(rows: int) -> Workload:
    def columns(random: np.random.Generator, piece: range) -> dict[str, Any]:
        def below(limit: int) -> Any:
            return random.integers(0, max(limit, 1), len(piece))

        cents = pa.array(below(10_000_000)).cast(pa.decimal128(19, 0)).cast(pa.decimal128(15, 0))
        return {
            "skewed": np.where(below(2) == 0, 1, random.zipf(1.1, len(piece)) % (rows // 10 + 1)),
            "patchy": pa.array(below(1000), mask=below(10) < 3),
            "patchy_name": pc.if_else(below(10) < 3, None, labels("name", below(1000), 4)),
            "url": labels("https://shop.example/catalogue/garden/tools/item?id=", below(rows // 50), 8),
            "sparse": scatter(below(rows // 10)),
            "store": below(1000),
            "price": cents.view(pa.decimal128(15, 2)),
            "sold": pa.array((1_700_000_000 + below(365 * 86_400)) * 1_000_000, pa.timestamp("us")),
            "customer": below(rows // 20),
            "units": pa.array(below(100), mask=below(20) == 0),
        }

    total = "sum(units) AS total, count(*) AS n"
    queries = [
        grouped("skew", "skewed", total, "s"),
        grouped("nulls", "patchy, patchy_name", total, "s"),
        grouped("strings", "url", total, "s"),
        grouped("sparse", "sparse", total, "s"),
        grouped("decimals", "store", "sum(price) AS total, avg(price) AS mean, max(price) AS top", "s"),
        Query("modulo", f"SELECT customer % 97 AS part, {total} FROM s GROUP BY customer % 97"),
        Query("day", f"SELECT CAST(sold AS DATE) AS sold_on, {total} FROM s GROUP BY CAST(sold AS DATE)"),
        Query("upper", f"SELECT upper(patchy_name) AS loud, {total} FROM s GROUP BY upper(patchy_name)"),
        grouped("filter", "store", total, "s WHERE units > 90 AND customer < 100000"),
        grouped("distinct", "store", "count(DISTINCT customer) AS customers", "s"),
        grouped("topk", "customer", "count(*) AS n, sum(price) AS total", "s", "ORDER BY total DESC LIMIT 10"),
        grouped("zstd", "id3", "sum(v1) AS total, avg(v3) AS mean", "z"),
    ]
    tables = {"s": table("shapes", rows, columns), "z": h2o_table(rows, compression="zstd")}
    return Workload(f"Shapes of GROUP BY, {rows:,} rows of Parquet", tables, queries)


def many_groups(groups: int, rows: int) -> Workload:
    def columns(random: np.random.Generator, piece: range) -> dict[str, Any]:
        keys: Any = np.arange(piece.start, piece.stop) % groups
        return {"k": scatter(keys), "name": labels("customer-", keys, 10), "v": random.integers(0, 100, len(piece))}

    queries = [
        grouped(name, key, "sum(v) AS total, count(*) AS n") for name, key in [("numbers", "k"), ("names", "name")]
    ]
    return Workload(f"{groups:,} groups in {rows:,} rows", {"x": table(f"groups-{groups}", rows, columns)}, queries)


def spill(rows: int) -> Workload:
    """Every group has two rows, far apart. Only the groups' totals are fetched."""
    groups = many_groups(rows // 2, rows)
    totals = "SELECT count(*) AS groups, sum(total) AS total, max(total) AS top, min(n) AS least FROM ({})"
    return replace(groups, queries=[Query(query.name, totals.format(query.sql)) for query in groups.queries])


def skewed_join(rows: int) -> Workload:
    """One key holds half the rows of one side. The other side is as long, and has each key once."""

    def columns(random: np.random.Generator, piece: range) -> dict[str, Any]:
        ids = np.arange(piece.start, piece.stop)
        parents = np.where(ids % 2 == 0, 7, random.integers(0, rows, len(piece)))
        return {
            "id": scatter(ids),
            "parent": scatter(parents),
            "note": labels("a note about the row numbered ", ids, 10),
        }

    sql = "SELECT count(*) AS n, max(a.note) AS last, min(b.note) AS first FROM x a JOIN x b ON a.parent = b.id"
    return Workload(f"A skewed join of {rows:,} rows", {"x": table("family", rows, columns)}, [Query("join", sql)])
