"""Compares a result with DuckDB's: exactly, but for floats and for what SQL leaves open."""

import json
import re
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from peers import Engine
from workload import Query

# Floats differ with the order in which they are added up.
TOLERANCE = 1e-9

# Peers round the averages of decimals each in their own way.
PEER_TOLERANCE = 1e-4


def without_places(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: without_places(value) for key, value in node.items() if not key.startswith(("query_loc", "alias"))}
    return [without_places(item) for item in node] if isinstance(node, list) else node


class Answer:
    def __init__(self, query: Query, reference: Engine) -> None:
        self.table = reference(query)
        self.connection = duckdb.connect()
        self.connection.execute("SET enable_progress_bar = false")
        tree = json.loads(self.connection.execute("SELECT json_serialize_sql(?)", [query.sql]).fetchall()[0][0])
        node = tree["statements"][0]["node"]
        modifiers = {modifier["type"]: modifier for modifier in node["modifiers"]}
        places = [
            self.place(order["expression"], node) for order in modifiers.get("ORDER_MODIFIER", {}).get("orders", [])
        ]
        # The leading sort keys that the result shows.
        self.keys: list[int] = [place for place in places[: [*places, None].index(None)] if place is not None]
        self.tied_rows = 0
        limit = re.search(r"LIMIT\s+(\d+)$", query.sql, re.IGNORECASE)
        if limit and int(limit[1]) == len(self.table) and 0 < len(self.keys) == len(places):
            longer = reference(Query(query.name, f"{query.sql[: limit.start()]} LIMIT {len(self.table) + 1}"))
            keys = list(zip(*(longer.column(key).to_pylist() for key in self.keys), strict=True))
            if len(longer) > len(self.table):
                self.tied_rows = keys.count(keys[-1]) - 1

    def place(self, expression: Any, node: Any) -> int | None:
        names = [name.lower() for name in self.table.column_names]
        selected = without_places(node.get("select_list", []))
        if expression["class"] == "CONSTANT":
            return int(expression["literal"]["text"]) - 1
        if expression["class"] == "COLUMN_REF" and names.count(name := expression["column_names"][-1].lower()) == 1:
            return names.index(name)
        if len(selected) == len(names) and without_places(expression) in selected:
            return int(selected.index(without_places(expression)))
        return None

    def difference(self, found: pa.Table, tolerance: float = TOLERANCE) -> str | None:
        """What is wrong with a result, if anything is."""
        if found.shape != self.table.shape:
            return f"{found.shape} rows and columns, not {self.table.shape}"
        pairs = zip(self.table.schema.types, found.schema.types, strict=True)
        types = [shared_type(one, other, tolerance) for one, other in pairs]
        schema = pa.schema([(f"c{place}", shared) for place, shared in enumerate(types)])
        try:
            expected, found = (
                table.rename_columns(schema.names).cast(schema, safe=False) for table in (self.table, found)
            )
        except pa.ArrowException as error:
            return f"types differ: {error}"
        if wrong := first_difference(expected.select(self.keys), found.select(self.keys), tolerance):
            return f"in the sort keys, {wrong}"
        if self.tied_rows:
            # Any of the rows that tie at the limit may be the ones that it keeps.
            expected, found = (table[: len(table) - self.tied_rows] for table in (expected, found))
        return first_difference(self.sorted(expected), self.sorted(found), tolerance)

    def sorted(self, table: pa.Table) -> pa.Table:
        exact = [field.name for field in table.schema if field.type != pa.float64()]
        doubles = [field.name for field in table.schema if field.type == pa.float64()]
        # Coarsely first, as the last digits differ among engines; those then only part the rows that tie.
        floats = [f"{name}::FLOAT" for name in doubles] + doubles
        self.connection.register("result", table)
        ordered = self.connection.sql(f"FROM result ORDER BY {', '.join(exact + floats)}").to_arrow_table()
        self.connection.unregister("result")
        return ordered


def shared_type(expected: pa.DataType, found: pa.DataType, tolerance: float) -> pa.DataType:
    types = (expected, found)
    if any(map(pa.types.is_floating, types)) or (tolerance > TOLERANCE and any(map(pa.types.is_decimal, types))):
        return pa.float64()
    if pa.types.is_decimal(expected) or pa.types.is_decimal(found):
        return pa.decimal128(38, max(getattr(one, "scale", 0) for one in types))
    return pa.int64() if pa.types.is_integer(expected) else expected


def first_difference(expected: pa.Table, found: pa.Table, tolerance: float) -> str | None:
    for one, other in zip(expected.columns, found.columns, strict=True):
        if one.type == pa.float64():
            same = np.isclose(one.to_numpy(), other.to_numpy(), rtol=tolerance, atol=tolerance, equal_nan=True)
        else:
            same = pc.fill_null(pc.equal(one, other), True).to_numpy()
        same = same & pc.equal(one.is_null(), other.is_null()).to_numpy()
        if not same.all():
            row = int(same.argmin())
            shown = [[str(column[row]) for column in table.columns] for table in (found, expected)]
            return f"row {row} is {shown[0]}, not {shown[1]}"
    return None
