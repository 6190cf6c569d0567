"""How the time and memory of `placer map` grow when its input grows tenfold."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from numpy.random import Generator

from benchmarks.mappers.cases import Case, frontier_llama
from benchmarks.mappers.clusters import A100, H100, allocation
from benchmarks.mappers.programs import LLAMA_70B, halo, trace
from benchmarks.measure import MIB, Table, Usage, at_most, process, side_by_side
from placer import Cluster, Program

FACTOR = 10
# Linear, with room for a logarithm and for noise.
GROWTH_TARGET = 15
MESH, MESH_TIME_TARGET = "ranks of a mesh", 12
LIMIT_SECONDS = 60

Job = tuple[Program, Cluster]


def _mesh(rng: Generator, ranks: int) -> Job:
    return frontier_llama(rng, dp=ranks // 256)


def _irregular(rng: Generator, ranks: int, neighbours: int = 6) -> Job:
    return halo(rng, ranks, neighbours), allocation(rng, A100, ranks // A100.gpus, (4, 12), 100)


def _neighbours(rng: Generator, count: int) -> Job:
    return _irregular(rng, 1024, count)


def _traced(rng: Generator, ops: int, **form: bool) -> Job:
    cluster = allocation(rng, H100, 32, (3, 8), 400)
    return trace(rng, LLAMA_70B.on(pp=4, dp=8, tp=8), ops, **form), cluster


# What grows: its smaller size, and the job at a given size.
SERIES: dict[str, tuple[int, Callable[[Generator, int], Job]]] = {
    MESH: (16384, _mesh),
    "ranks of a halo": (2048, _irregular),
    "groups: halo neighbours": (6, _neighbours),
    "ops on listed groups": (2000, _traced),
    "ops with inline ranks": (2000, partial(_traced, inline=True)),
    "ops with a size per group": (300, partial(_traced, uneven=True)),
}


def report(seed: int, folder: Path) -> None:
    def usage(size: int, job: Callable[[Generator, int], Job]) -> Callable[[], Usage]:
        case = Case.made(f"size-{size}", seed, lambda rng: job(rng, size))
        return partial(process, *case.map_command(folder), limit=LIMIT_SECONDS)

    # Left in, the cost of starting would make any growth look small.
    idle = Case("idle", Program(world_size=1, ops=()), Cluster.load("dgx-h100"))
    (start,) = side_by_side(partial(process, *idle.map_command(folder)))
    table = Table(
        f"Scaling: placer map at 1x and {FACTOR}x. Growth leaves out the start-up of "
        f"{start.seconds:.2f} s and {start.peak_bytes / MIB:.0f} MiB",
        {"what grows": 25, "1x": 6, "seconds": 13, "time growth": 0, "time target": 12}
        | {"peak MiB": 11, "memory growth": 0, "memory target": 0},
    )
    for name, (size, job) in SERIES.items():
        small, large = side_by_side(usage(size, job), usage(size * FACTOR, job), runs=3)
        time, memory = map(_growth, start, small, large)
        table.row(
            name,
            f"{size:,}",
            f"{small.seconds:.2f}, {large.seconds:.2f}".replace("inf", f">{LIMIT_SECONDS}"),
            f"{time:.1f}",
            at_most(time, MESH_TIME_TARGET if name == MESH else GROWTH_TARGET),
            f"{small.peak_bytes / MIB:.0f}, {large.peak_bytes / MIB:.0f}",
            f"{memory:.1f}",
            at_most(memory, GROWTH_TARGET),
        )


def _growth(start: float, small: float, large: float) -> float:
    return (large - start) / (small - start) if small > start else math.nan
