"""Runs a suite and prints its table. Exits with 1 if mapfold fails, is wrong or is over a limit."""

import os
import statistics
import sys
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import arguments
import generated
import peers
import tpc
import wide
from answers import PEER_TOLERANCE, TOLERANCE, Answer
from mapfold import Mapfold, build_release
from server import Failed
from workload import Query, Workload

MB = 1_000_000


def print_row(name: str, cells: list[str]) -> None:
    print(f"{name:<10}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def selected(workload: Workload, options: Namespace) -> Workload:
    wanted = options.queries
    return replace(workload, queries=[q for q in workload.queries if not wanted or {q.name, q.name[1:]} & set(wanted)])


def start_mapfold(workload: Workload, options: Namespace, memory: str | None) -> Mapfold:
    flags = [f"--{flag}={value}" for flag, value in [("memory", memory), ("slots", options.slots)] if value]
    binary: Path = options.binary or build_release()
    return Mapfold(binary, flags, workload.tables, options.timeout, options.cluster)


def median_seconds(engine: peers.Engine, query: Query, runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        result = engine(query)
        times.append(time.perf_counter() - start)
        del result
    return statistics.median(times)


def fault_in(engine: peers.Engine, query: Query, answer: Answer | None, tolerance: float) -> str | None:
    """Runs a query once, which also warms the engine up."""
    try:
        result = engine(query)
    except Exception as error:  # noqa: BLE001 - each peer has errors of its own
        return f"failed: {str(error)[:600]}"
    wrong = answer.difference(result, tolerance) if answer else None
    return wrong and f"differs from DuckDB: {wrong}"


def check(workload: Workload, options: Namespace) -> bool:
    mapfold, reference = start_mapfold(workload, options, options.memory), peers.start_duckdb(workload.tables)
    right = 0
    for query in workload.queries:
        if fault := fault_in(mapfold.warm, query, Answer(query, reference), TOLERANCE):
            print(f"{query.name}: {fault}", flush=True)
        else:
            right += 1
    print(f"{workload.title}: {right} of {len(workload.queries)} match DuckDB")
    return right == len(workload.queries)


def compare(workload: Workload, options: Namespace) -> bool:
    mapfold, reference = start_mapfold(workload, options, options.memory), peers.start_duckdb(workload.tables)
    engines: dict[str, peers.Engine] = {"mapfold": mapfold.warm}
    if not options.no_fresh:
        engines["fresh"] = mapfold.fresh
    ours = list(engines)
    engines |= {peer: peers.START[peer](workload.tables) for peer in options.peers}
    if options.memory and "duckdb" in engines:
        engines["duckdb"] = peers.start_duckdb(workload.tables, options.memory)
    runs = options.runs or (31 if options.suite == "small" else 3)
    print(f"{workload.title}; {os.cpu_count()} cores; seconds, median of {runs} after a warm-up")
    print_row("", [*engines, *(["best peer"] if options.peers else [])])
    times: dict[str, dict[str, float]] = {name: {} for name in [*engines, "best peer"]}
    faults = []
    for query in workload.queries:
        answer = None if options.no_check else Answer(query, reference)
        cells = []
        for name, engine in engines.items():
            is_checked = name not in ("duckdb", "fresh")
            fault = fault_in(
                engine, query, answer if is_checked else None, TOLERANCE if name in ours else PEER_TOLERANCE
            )
            if fault:
                faults.append((name, f"{query.name}, {name} {fault}"))
                cells.append(fault.split()[0].strip(":"))
            else:
                times[name][query.name] = median_seconds(engine, query, runs)
                cells.append(f"{times[name][query.name]:.4f}")
        if rivals := [times[peer][query.name] for peer in options.peers if query.name in times[peer]]:
            times["best peer"][query.name] = min(rivals)
            if query.name in times["mapfold"]:
                cells.append(f"{min(rivals) / times['mapfold'][query.name]:.2f}x")
        print_row(query.name, cells)
    is_whole = {name: len(times[name]) == len(workload.queries) for name in engines}
    print_row("total", [f"{sum(times[name].values()):.3f}" if is_whole[name] else "-" for name in engines])
    print_ratios(times, ours)
    for _, fault in faults:
        print(fault)
    return not any(name in ours for name, _ in faults)


def print_ratios(times: dict[str, dict[str, float]], ours: list[str]) -> None:
    for name in ours:
        for peer, theirs in times.items():
            shared = [query for query in times[name] if query in theirs]
            if peer not in ours and shared:
                mean = statistics.geometric_mean(theirs[query] / times[name][query] for query in shared)
                total = sum(theirs[query] for query in shared) / sum(times[name][query] for query in shared)
                print(
                    f"{name} against {peer}: {mean:.2f}x by geometric mean, {total:.2f}x in total ({len(shared)} queries)"
                )


def peaks(workload: Workload, options: Namespace, memory: str, limit: int) -> bool:
    if not workload.queries:
        return True
    mapfold, reference = start_mapfold(workload, options, memory), peers.start_duckdb(workload.tables)
    print(f"{workload.title}, --memory {memory}: peak resident memory must stay within {limit // MB} MB")
    passed = True
    for query in workload.queries:
        start = time.perf_counter()
        try:
            result, peak = mapfold.with_peak(query)
        except Failed as error:
            print(f"{query.name}: failed: {error}", flush=True)
            passed = False
            continue
        seconds = time.perf_counter() - start
        wrong = None if options.no_check else Answer(query, reference).difference(result)
        verdict = f"  differs from DuckDB: {wrong}" if wrong else "over" if peak > limit else "ok"
        print_row(query.name, [f"{peak // MB} MB", f"{seconds:.2f} s", verdict])
        passed &= verdict == "ok"
    return passed


def workloads(options: Namespace) -> list[Workload]:
    rows = options.rows or {"csv": 20_000_000, "small": 10_000, "spill": 100_000_000}.get(options.suite, 10_000_000)
    match options.suite:
        case "tpch" | "tpcds":
            return [tpc.workload(options.suite, options.scale or {"tpch": 3, "tpcds": 1}[options.suite])]
        case "memory":
            groups = [generated.many_groups(rows, times * rows) for times in (1, 10)]
            return [*groups, generated.skewed_join(4 * rows), tpc.workload("tpch", options.scale or 10)]
        case suite:
            return [getattr(generated, suite)(rows)]


def main() -> int:
    options = arguments.parse()
    if options.suite == "wide":
        wide.measure(start_mapfold(Workload("", {}, []), options, options.memory), options)
        return 0
    chosen = [selected(workload, options) for workload in workloads(options)]
    if not any(workload.queries for workload in chosen):
        sys.exit(f"{options.suite} has no such queries")
    if options.prepare:
        print(*(path for workload in chosen for path in workload.tables.values()), sep="\n")
        return 0
    if options.suite == "memory":
        budgets = [("256MB", 450 * MB)] * 2 + [("1GB", 1500 * MB)] * 2
        passed = all([peaks(workload, options, *budget) for workload, budget in zip(chosen, budgets, strict=True)])  # noqa: C419 - run them all
    else:
        passed = (check if options.check else compare)(chosen[0], options)
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failed as failure:
        sys.exit(f"mapfold failed: {failure}")
