"""Random queries whose answer is one set of rows, whatever the plan."""

from __future__ import annotations

import random
import re

from expressions import Column, Expressions, Scope

TABLES = {"none": 0, "one": 1, "few": 7, "some": 25, "many": 60}
COLUMNS = {"id": "int", "k": "int", "n": "int", "d": "decimal", "f": "double", "s": "text", "day": "date",
           "ts": "time", "b": "bool"}  # fmt: skip

AGGREGATES = {
    "int": ["count(*)", "count({any})", "count(DISTINCT {any})", "sum({int})", "sum(DISTINCT {int})", "min({int})",
            "count_if({bool})", "quantile_disc({int}, 0.3)"],
    "decimal": ["sum({decimal})", "max({decimal})"],
    "double": ["max({double})", "median({int})", "quantile_cont({int}, 0.25)", "sum({int}::DOUBLE)"],
    "text": ["min({text})", "max({text})"],
    "date": ["min({date})"],
    "time": ["max({time})"],
    "bool": ["bool_and({bool})", "bool_or({bool})"],
}  # fmt: skip
# These depend in their last bits on the order of rows, so only the outermost query has them.
INEXACT = ["avg({number})", "sum({double})", "stddev({int} % 50)", "var_pop({small} * {int} % 50)",
           "covar_samp({int} % 50, {int} % 50)"]  # fmt: skip
EDGES = ["UNBOUNDED PRECEDING", "3 PRECEDING", "1 PRECEDING", "CURRENT ROW", "1 FOLLOWING", "2 FOLLOWING",
         "UNBOUNDED FOLLOWING"]  # fmt: skip
JOINS = ["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN"]


def narrow(sql: str, kind: str) -> str:
    """Where two decimals do not fit 38 digits together, DuckDB drops places and mapfold keeps them."""
    return f"({sql})::DECIMAL(24, 6)" if kind == "decimal" else sql


class Queries(Expressions):
    def __init__(self, seed: int) -> None:
        super().__init__(random.Random(seed))
        self.names = 0
        self.ctes: list[tuple[str, list[str]]] = []

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def kinds(self) -> list[str]:
        return ["int", *(self.kind(Scope()) for _ in range(self.rng.randint(0, 3)))]

    def statement(self) -> str:
        depth, definitions = self.rng.choice([0, 1, 1, 2]), []
        for _ in range(self.rng.choice([0, 0, 0, 1, 2])):
            name, kinds = self.name("w"), self.kinds()
            definitions.append(f"{name} AS ({self.query([], kinds, 0)})")
            self.ctes.append((name, kinds))
        body = self.query([], self.kinds(), depth, outermost=True)
        return f"WITH {', '.join(definitions)} {body}" if definitions else body

    def query(self, outer: list[Column], kinds: list[str], depth: int, outermost: bool = False) -> str:
        if depth > 0 and self.chance(0.15):
            operator = self.rng.choice(["UNION", "INTERSECT", "EXCEPT"]) + self.rng.choice(["", " ALL"])
            sql = f"({self.query(outer, kinds, depth - 1)}) {operator} ({self.query(outer, kinds, depth - 1)})"
        else:
            sql = self.select(outer, kinds, depth, outermost)
        if self.chance(0.2) and not (outermost and "double" in kinds):
            keys = ", ".join(f"{place + 1}{self.direction()}" for place in range(len(kinds)))
            sql += f" ORDER BY {keys} LIMIT {self.rng.randint(0, 6)} OFFSET {self.rng.choice([0, 0, 1, 3])}"
        return sql

    def direction(self) -> str:
        return self.rng.choice(["", " DESC"]) + self.rng.choice(["", "", " NULLS FIRST"])

    def table(self, outer: list[Column], depth: int) -> tuple[str, list[Column]]:
        alias = self.name("t")
        if self.ctes and self.chance(0.5):
            source, kinds = self.rng.choice(self.ctes)
        elif depth > 0 and self.chance(0.4):
            kinds = self.kinds()
            source = f"({self.query(outer, kinds, depth - 1)})"
        else:
            table = self.rng.choices(list(TABLES), [1, 1, 6, 6, 3])[0]
            return f'"{table}" {alias}', [Column(f"{alias}.{name}", kind) for name, kind in COLUMNS.items()]
        return f"{source} {alias}", [Column(f"{alias}.c{place}", kind) for place, kind in enumerate(kinds)]

    def link(self, left: list[Column], right: list[Column]) -> str:
        """A comparison between two sets of columns."""
        pairs = [(a, b) for a in left for b in right if a.kind == b.kind] or [(Column("1", ""), Column("1", ""))]
        a, b = self.rng.choice(pairs)
        return f"{a.sql} {self.rng.choice(['=', '=', '=', '=', '<', '<>', 'IS NOT DISTINCT FROM'])} {b.sql}"

    def sources(self, outer: list[Column], depth: int) -> tuple[str, list[Column]]:
        sql, columns = self.table(outer, depth)
        for _ in range(self.rng.choice([0, 0, 0, 1] if outer else [0, 0, 1, 1, 2])):
            join = self.rng.choice(JOINS)
            if depth > 0 and join in ("JOIN", "LEFT JOIN") and self.chance(0.2):
                alias, kinds = self.name("t"), self.kinds()
                sql += f" {join} LATERAL ({self.query(outer + columns, kinds, depth - 1)}) {alias} ON true"
                columns = columns + [Column(f"{alias}.c{place}", kind) for place, kind in enumerate(kinds)]
                continue
            right, added = self.table([], depth)
            test = f"({self.link(columns, added)})"
            while self.chance(0.35):
                more = self.link(columns, added) if self.chance(0.4) else self.make(Scope(columns + added), "bool", 1)
                test += f" {self.rng.choice(['AND', 'AND', 'OR'])} ({more})"
            sql += f" {join} {right} ON {test}"
            columns = columns if join in ("SEMI JOIN", "ANTI JOIN") else columns + added
        return sql, columns

    def subquery(self, scope: Scope, kind: str, depth: int) -> str:
        outer = scope.columns if self.chance(0.7) else []
        if kind == "bool":
            compared = self.kind(scope)
            rows, value = self.query(outer, [compared], depth - 1), self.make(scope.plain(), compared, 1)
            form = self.rng.choice(["EXISTS", "NOT EXISTS", "{} IN", "{} NOT IN", "{} < ANY", "{} >= ALL"])
            return f"{form.format(value)} ({rows})"
        if self.chance(0.4):
            return f"SELECT * FROM ({self.query(outer, [kind], depth - 1)}) ORDER BY 1{self.direction()} LIMIT 1"
        source, columns = self.sources(outer, depth - 1)
        return (
            f"SELECT {narrow(self.aggregate(columns, kind), kind)} FROM {source}{self.where(outer, columns, depth - 1)}"
        )

    def scope(self, columns: list[Column], depth: int) -> Scope:
        return Scope(columns, (lambda scope, kind: self.subquery(scope, kind, depth)) if depth > 0 else None)

    def where(self, outer: list[Column], columns: list[Column], depth: int) -> str:
        tests = [self.link(columns, outer)] if outer and self.chance(0.8) else []
        while self.chance(0.4):
            tests.append(self.make(self.scope(columns * 3 + outer, depth), "bool", 2))
        return " WHERE " + " AND ".join(f"({test})" for test in tests) if tests else ""

    def aggregate(self, columns: list[Column], kind: str, inexact: bool = False, ordered: bool = True) -> str:
        forms = INEXACT if inexact and kind == "double" and self.chance(0.6) else AGGREGATES[kind]
        call = self.fill(self.rng.choice(forms), Scope(columns), kind, self.rng.choice([0, 0, 1]))
        if ordered and self.chance(0.15):
            value, name = self.leaf(Scope(columns), kind), self.rng.choice(["first", "last", "any_value"])
            name = self.rng.choice([name, "string_agg"]) if kind == "text" else name
            order = f"{self.rng.choice(columns).sql}{self.direction()}, coalesce({value}, {value}){self.direction()}"
            call = f"{name}({value} ORDER BY {order})"
        return f"{call} FILTER (WHERE {self.make(Scope(columns), 'bool', 1)})" if self.chance(0.15) else call

    def window(self, columns: list[Column], kind: str) -> str:
        groups = f"PARTITION BY {self.rng.choice(columns).sql} " if self.chance(0.6) else ""
        key = self.rng.choice(columns)
        some_order = f"ORDER BY {key.sql}{self.direction()}"
        # Rows that tie on every column cannot be told apart.
        full_order = ", ".join([some_order, *(column.sql for column in columns)])
        start = self.rng.randrange(len(EDGES) - 1)
        frame = f"BETWEEN {EDGES[start]} AND {EDGES[self.rng.randrange(max(start, 1), len(EDGES))]}"
        value, total = self.leaf(Scope(columns), kind), self.aggregate(columns, kind, ordered=False)
        if self.chance(0.3) and kind in ("int", "double"):
            call = self.rng.choice(["rank()", "dense_rank()"] if kind == "int" else ["percent_rank()", "cume_dist()"])
            return f"{call} OVER ({groups}{some_order})"
        if self.chance(0.4) and all(f"{column.sql.split('.')[0]}.id" in full_order for column in columns):
            nulls = self.rng.choice(["", "", " IGNORE NULLS"])
            calls = [f"lag({value}{nulls})", f"lead({value}, 2, {value})", f"first_value({value}{nulls})",
                     f"last_value({value}{nulls})", f"nth_value({value}, 2{nulls})", total]  # fmt: skip
            call = self.rng.choice(calls + (["row_number()", "ntile(3)"] if kind == "int" else []))
            return f"{call} OVER ({groups}{full_order} ROWS {frame})"
        orders = ["", some_order, f"{some_order} GROUPS {frame}"]
        orders += [f"{some_order} RANGE {frame}"] * 2 if key.kind in ("int", "decimal", "double") else []
        if key.kind in ("date", "time"):
            unit = self.rng.choice(["DAY", "HOUR", "MONTH"])
            orders.append(f"{some_order} RANGE " + re.sub(r"(\d)", rf"INTERVAL \1 {unit}", frame))
        return f"{total} OVER ({groups}{self.rng.choice(orders)})"

    def select(self, outer: list[Column], kinds: list[str], depth: int, outermost: bool) -> str:
        source, columns = self.sources(outer, depth)
        rest, distinct = self.where(outer, columns, depth), self.chance(0.1)
        if self.chance(0.35):
            keys = self.rng.sample(columns, min(len(columns), self.rng.randint(0, 3)))
            totals = [Column(narrow(self.aggregate(columns, kind), kind), kind) for kind in [*kinds, "int"]]
            listed = ", ".join(key.sql for key in keys)
            if keys:
                rest += " GROUP BY " + self.rng.choice(
                    [listed] * 4 + ([] if outer else [f"ROLLUP ({listed})", f"CUBE ({listed})"])
                )
                totals += [] if outer else [Column(f"grouping({listed})", "int")]
            if self.chance(0.3) or not keys:
                rest += f" HAVING count(*) >= 0 AND {self.make(Scope(keys + totals), 'bool', 1) if self.chance(0.5) else 'true'}"
            items = [
                self.aggregate(columns, kind, outermost and not distinct) if self.chance(0.4) else self.make(Scope(keys + totals), kind, 1)
                for kind in kinds
            ]  # fmt: skip
        else:
            scope = self.scope(columns * 3 + outer, depth)
            items = [
                self.window(columns, kind) if self.chance(0.2) else self.make(scope, kind, self.rng.choice([0, 1, 3]))
                for kind in kinds
            ]
            if self.chance(0.05):
                rest += f" QUALIFY {self.window(columns, 'int')} <= 2"
        listed = ", ".join(f"{narrow(item, kinds[place])} AS c{place}" for place, item in enumerate(items))
        return f"SELECT {'DISTINCT ' if distinct else ''}{listed} FROM {source}{rest}"
