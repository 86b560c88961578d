"""What a suite is made of: tables in files, and queries over them."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from arguments import DATA

Tables = dict[str, Path]


@dataclass(frozen=True)
class Query:
    name: str
    sql: str
    # The same question for a peer that spells it otherwise.
    dialects: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    title: str
    tables: Tables
    queries: list[Query]


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """A file or folder among the data. One that was not made to the end is never used."""
    path = DATA / name
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        partial = DATA / f"partial-{name}"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        make(partial / name)
        (partial / name).rename(path)
        shutil.rmtree(partial)
    return path
