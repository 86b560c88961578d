"""Random, well-typed expressions. None depends on the order of rows or divides by zero."""

from __future__ import annotations

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

KINDS = ["int", "decimal", "double", "text", "date", "time", "bool"]

CONSTANTS = {
    "int": ["0", "1", "2", "3", "-1", "7", "100", "3000000000", "NULL::INTEGER"],
    "decimal": ["0.5", "2.50", "-1.25", "10.125", "0.0", "NULL::DECIMAL(6, 2)"],
    "double": ["0e0", "1.5e0", "-2.25e0", "1e3", "NULL::DOUBLE"],
    "text": ["''", "'a'", "'b'", "'ab'", "'Ab%'", "'é_'", "'a long string of text'", "NULL::VARCHAR"],
    "date": ["DATE '2024-02-29'", "DATE '2023-12-31'", "DATE '1969-07-20'", "NULL::DATE"],
    "time": ["TIMESTAMP '2024-02-29 00:00:00'", "TIMESTAMP '2024-01-15 12:30:45.5'", "NULL::TIMESTAMP"],
    "bool": ["true", "false", "NULL::BOOLEAN"],
}

# {int} is any expression of that kind, {same} one of the kind being made, {any} one kind throughout.
FORMS = {
    "int": """{int} + {int}; {int} - {int}; {int} * {small}; {int} // nullif({int}, 0); {int} % nullif({int}, 0);
        - {int}; abs({int}); sign({number}); length({text}); strpos({text}, {text}); {decimal}::BIGINT;
        {double}::BIGINT; {bool}::INTEGER; date_part({part}, {time}); date_part({part}, {date}); {date} - {date};
        date_diff({unit}, {time}, {time}); date_diff({unit}, {date}, {date}); TRY_CAST({text} AS INTEGER);
        TRY_CAST({number} AS TINYINT)::INTEGER; round({int}, -1); ascii({text}); [{int}, {int}][{small}];
        epoch_ms({time}) // 1000000; len(string_split({text}, 'a')); {int}::BIGINT & {int}::BIGINT""",
    "decimal": """{decimal} + {decimal}; {decimal} - {int}; {decimal} * {small}; {decimal} * 0.5; - {decimal};
        abs({decimal}); round({decimal}, {small}); floor({decimal}); ceil({decimal}); trunc({decimal});
        {decimal} % nullif({decimal}, 0); {int}::DECIMAL(24, 3); TRY_CAST({decimal} AS DECIMAL(3, 1))""",
    "double": """{double} + {double}; {double} - {int}; {double} * {small}; {int} / 4; {decimal}::DOUBLE; - {double};
        abs({double}); floor({double}); round({double}); round({double}, 1); power({small}, 2); epoch({date})""",
    "text": """{text} || {text}; concat({text}, {int}); concat_ws('-', {text}, {text}); upper({text}); lower({text});
        substring({text}, {small}); substring({text}, {small}, {small}); left({text}, {small}); right({text}, {small});
        trim({text}); replace({text}, {text}, 'x'); reverse({text}); repeat({text}, {small}); lpad({text}, 4, '*');
        {int}::VARCHAR; {date}::VARCHAR; {time}::VARCHAR; {bool}::VARCHAR; ({time} - {time})::VARCHAR;
        strftime({time}, '%Y/%m/%d %H:%M'); dayname({date}); split_part({text}, 'b', 1); md5({text});
        regexp_replace({text}, '[ab]', '_', 'g'); regexp_extract({text}, '[a-z]+'); ({text})[{small}:{small}]""",
    "date": """{date} + {small}; {date} - {small}; {time}::DATE; last_day({date}); date_trunc({unit}, {date})::DATE""",
    "time": """{time} + INTERVAL ({small}) MONTH; {time} - INTERVAL ({small}) HOUR; {date} + INTERVAL '1 day 2 hours';
        date_trunc({unit}, {time}); {date}::TIMESTAMP""",
    "bool": """{any} {compare} {any}; {any} {compare} {any}; {number} {compare} {number}; {date} {compare} {time};
        {bool} AND {bool}; {bool} OR {bool}; NOT {bool}; {any} IS NULL; {any} IS NOT NULL; {bool} IS NOT TRUE;
        {any} IS DISTINCT FROM {any}; {any} IS NOT DISTINCT FROM {any}; {any} BETWEEN {any} AND {any};
        {any} IN ({any}, {any}, {any}); {any} NOT IN ({any}, {any}); {number} IN (1, 2.5, 3); {text} LIKE {pattern};
        {text} NOT ILIKE {pattern}; {text} LIKE {text}; contains({text}, {text}); starts_with({text}, {text});
        {time} - {time} > INTERVAL 36 HOUR; {date} {compare} '2024-01-01'""",
}
FOR_EVERY_KIND = """CASE WHEN {bool} THEN {same} ELSE {same} END; CASE {any} WHEN {any} THEN {same} END;
    coalesce({same}, {same}); nullif({same}, {same}); greatest({same}, {same}); least({same}, {same})"""

WORDS = {
    "small": ["-2", "-1", "0", "1", "2", "3"],
    "compare": ["=", "=", "<>", "<", "<=", ">", ">="],
    "pattern": ["'a%'", "'%b'", "'_'", "'%a%b%'", "'%'", "''", r"'%\%'"],
    "unit": ["'year'", "'quarter'", "'month'", "'week'", "'day'", "'hour'"],
    "part": ["'year'", "'quarter'", "'month'", "'week'", "'day'", "'dow'", "'isodow'", "'doy'", "'hour'", "'second'"],
}


@dataclass(frozen=True)
class Column:
    sql: str
    kind: str


@dataclass(frozen=True)
class Scope:
    """What an expression may read. `subquery` makes a subquery of a kind, where one is allowed."""

    columns: list[Column] = field(default_factory=list)
    subquery: Callable[[Scope, str], str] | None = None

    def plain(self) -> Scope:
        return replace(self, subquery=None)


class Expressions:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng

    def kind(self, scope: Scope) -> str:
        """Mostly a kind that some column has."""
        return self.rng.choice([column.kind for column in scope.columns] * 3 + KINDS)

    def leaf(self, scope: Scope, kind: str) -> str:
        columns = [column.sql for column in scope.columns if column.kind == kind]
        return self.rng.choice(columns if columns and self.rng.random() < 0.8 else CONSTANTS[kind])

    def make(self, scope: Scope, kind: str, depth: int) -> str:
        if scope.subquery and self.rng.random() < (0.25 if kind == "bool" else 0.06):
            return f"({scope.subquery(scope, kind)})"
        if depth <= 0 or self.rng.random() < 0.15:
            return self.leaf(scope, kind)
        forms = FOR_EVERY_KIND if self.rng.random() < 0.15 else FORMS[kind]
        return f"({self.fill(self.rng.choice(forms.split(';')).strip(), scope, kind, depth - 1)})"

    def fill(self, form: str, scope: Scope, kind: str, depth: int) -> str:
        kinds = {"same": kind, "any": self.kind(scope)}

        def part(match: re.Match[str]) -> str:
            name = match[1]
            if name in WORDS:
                return self.rng.choice(WORDS[name])
            wanted = self.rng.choice(KINDS[:3]) if name == "number" else kinds.get(name, name)
            made = self.make(scope, wanted, depth)
            return f"({made})" if made.startswith("-") else made

        return re.sub(r"\{(\w+)\}", part, form)
