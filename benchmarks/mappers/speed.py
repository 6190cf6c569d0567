"""Planning time as ratios to other programs that run beside it."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import placer
from benchmarks.mappers.cases import QUICK, Case
from benchmarks.mappers.peers.inputs import device_sets, process_graph
from benchmarks.mappers.peers.multisection import metis, multisection
from benchmarks.mappers.peers.scotch import gmap_command
from benchmarks.mappers.programs import LLAMA_8B
from benchmarks.measure import (
    MIB,
    PLACER,
    Table,
    Usage,
    at_least,
    at_most,
    call,
    process,
    side_by_side,
)

SCOTCH_TARGETS = {"llama-16k": 4, "llama-131k": 30}
ONE_HOST_TARGET = 1.6  # times the import of numpy
QUICK_TARGET = 0.5  # times that of torch
LARGEST = "llama-131k"
MEMORY_TARGET_MIB = 1024
METIS_TARGET = 2
IMPORT_RUNS = 15  # these are short, and so the noisiest


def report(names: Sequence[str], seed: int, folder: Path) -> None:
    table = Table(
        "Speed: medians, in seconds unless a row says otherwise",
        {"case": 25, "ratio": 34, "placer": 8, "other": 8, "value": 8, "target": 14},
    )
    for machine in ("dgx-v100", "dgx-h100"):
        planner = _one_host(machine, folder)
        _against_import(table, f"8 ranks on {machine}", planner, "numpy", ONE_HOST_TARGET)
    quick = {name: Case.made(name, seed).map_command(folder) for name in names if name in QUICK}
    if quick:
        slowest = max(quick, key=lambda name: process(*quick[name]).seconds)
        planner = partial(process, *quick[slowest])
        _against_import(table, f"slowest: {slowest}", planner, "torch", QUICK_TARGET)
    for name in names:
        if name in SCOTCH_TARGETS:
            case = Case.made(name, seed)
            _against_scotch(table, case, folder)
            if name == LARGEST:
                _against_metis(table, case)


def _one_host(machine: str, folder: Path) -> Callable[[], Usage]:
    program, mapping = folder / "one-host.json", folder / "mapping.json"
    LLAMA_8B.on(dp=2, pp=2, tp=2).save(program)
    return partial(process, PLACER, "map", program, "--cluster", machine, "-o", mapping)


def _against_import(
    table: Table, name: str, planner: Callable[[], Usage], module: str, target: float
) -> None:
    importer = partial(process, sys.executable, "-c", f"import {module}")
    ours, theirs = (usage.seconds for usage in side_by_side(planner, importer, runs=IMPORT_RUNS))
    ratio = ours / theirs
    table.row(name, f"placer map / import {module}", ours, theirs, ratio, at_most(ratio, target))


def _against_scotch(table: Table, case: Case, folder: Path) -> None:
    """Scotch gets one attempt, on the smaller graph, with its files already written."""
    graph = process_graph(case.traffic, cliques=False)
    devices = device_sets(case.program, case.tree)[0]
    ours, scotch = side_by_side(
        partial(process, *case.map_command(folder)),
        partial(process, *gmap_command(graph, case.tree, devices, folder)),
    )
    ratio = scotch.seconds / ours.seconds
    verdict = at_least(ratio, SCOTCH_TARGETS[case.name])
    table.row(case.name, "scotch_gmap / placer map", ours.seconds, scotch.seconds, ratio, verdict)
    if case.name == LARGEST:
        peaks = [f"{usage.peak_bytes / MIB:.0f}" for usage in (ours, scotch, ours)]
        verdict = at_most(ours.peak_bytes / MIB, MEMORY_TARGET_MIB)
        table.row(case.name, "peak memory of the two, MiB", *peaks, verdict)


def _against_metis(table: Table, case: Case) -> None:
    graph = process_graph(case.traffic, cliques=False)
    devices = device_sets(case.program, case.tree)[0]
    plan = partial(placer.place, case.program, case.cluster, effort="fast")
    partition = partial(multisection, metis, graph, case.tree, devices)

    def row(what: str, ours: float, theirs: float, target: float) -> None:
        table.row(case.name, what, ours, theirs, theirs / ours, at_least(theirs / ours, target))

    ours, theirs = side_by_side(partial(call, plan), lambda: Usage(partition()[1]))
    row('METIS alone / place(effort="fast")', ours.seconds, theirs.seconds, METIS_TARGET)
    placements = plan().device_of, partition()[0]
    row("modelled times of those two", *map(case.seconds, placements), 1)
