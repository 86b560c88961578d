"""What clients did and saw, and the check that one copy of the data could have shown them that.

A write that was not acknowledged may have taken effect or not, at any time after it began, but only
whole and only once.
"""

import json
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


class Refused(Exception):
    """A command ended with an error."""


@dataclass
class Operation:
    kind: str
    subject: Any
    began: float
    ended: float = math.inf
    error: str | None = None
    result: Any = None

    @property
    def sure_from(self) -> float:
        """When a write had certainly taken effect."""
        return math.inf if self.error else self.ended


class History:
    def __init__(self, file: Path) -> None:
        self.file = file.open("w", buffering=1)
        self.operations: list[Operation] = []
        self.lock = threading.Lock()

    def record(self, kind: str, subject: Any, act: Callable[[], Any]) -> Operation:
        operation = Operation(kind, subject, time.monotonic())
        try:
            operation.result = act()
        except Refused as error:
            operation.error = str(error)
        operation.ended = time.monotonic()
        with self.lock:
            self.operations.append(operation)
            print(json.dumps(asdict(operation)), file=self.file)
        return operation


def faults(operations: list[Operation]) -> Iterator[str]:
    by_kind = defaultdict(list)
    for operation in operations:
        by_kind[operation.kind].append(operation)
    answered = {kind: [each for each in by_kind[kind] if not each.error] for kind in ("list", "count", "query")}
    yield from faults_in_items(by_kind["add"], by_kind["remove"], answered["list"])
    yield from faults_in_counts(by_kind["increment"], answered["count"])
    yield from (f"a wrong answer to {query.subject}: {query.result}" for query in answered["query"] if query.result)


def faults_in_items(adds: list[Operation], removes: list[Operation], lists: list[Operation]) -> Iterator[str]:
    """An item, which is a batch of rows or a file, is added once and removed once at most. An add's subject
    is its place, its name and a digest, and a list gives the digest of each item in a place."""
    added = {tuple(add.subject[:2]): add for add in adds}
    there_from = {item: add.sure_from for item, add in added.items()}
    there_until = defaultdict[Any, float](lambda: math.inf)
    gone_from = there_until.copy()
    for remove in removes:
        item = tuple(remove.subject)
        there_until[item], gone_from[item] = (
            min(there_until[item], remove.began),
            min(gone_from[item], remove.sure_from),
        )
    # What one reader has seen, no later one may contradict.
    for listing in sorted(lists, key=lambda listing: listing.ended):
        found = {(listing.subject, name): digest for name, digest in listing.result.items()}
        for item, digest in found.items():
            if item not in added or added[item].began > listing.ended:
                yield f"{item} was read, and had not been written"
            elif digest != added[item].subject[2]:
                yield f"{item} was written as {added[item].subject[2]} and read as {digest}"
            elif gone_from[item] < listing.began:
                yield f"{item} was read after it had been removed"
            else:
                there_from[item] = min(there_from[item], listing.ended)
        for item, since in there_from.items():
            if item[0] == listing.subject and item not in found and since < listing.began:
                if there_until[item] > listing.ended:
                    yield f"{item} was lost"
                gone_from[item] = min(gone_from[item], listing.ended)


def faults_in_counts(increments: list[Operation], counts: list[Operation]) -> Iterator[str]:
    for count in counts:
        least = sum(increment.sure_from < count.began for increment in increments)
        least = max([least, *(other.result for other in counts if other.ended < count.began)])
        most = sum(increment.began < count.ended for increment in increments)
        if not least <= count.result <= most:
            yield f"the counter read {count.result}, where only {least} to {most} is possible"
