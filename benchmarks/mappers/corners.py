"""Planning time on awkward inputs, as ratios to the same command on a plain one."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.mappers.cases import Case
from benchmarks.mappers.programs import LLAMA_8B, LLAMA_405B
from benchmarks.measure import PLACER, Table, at_most, process, side_by_side
from placer import Cluster
from placer.core.units import Bandwidth

MACHINES = 4000
MESH_GPUS = 64

Command = list[str | Path]


class Corner(NamedTuple):
    name: str
    awkward: Command
    plain: Command
    target: float


def report(seed: int, folder: Path) -> None:
    table = Table(
        "Corners: medians, in seconds",
        {"corner": 40, "awkward": 0, "plain": 6, "ratio": 6, "target": 12},
    )
    for name, *commands, target in _corners(seed, folder):
        awkward, plain = side_by_side(*(partial(process, *each) for each in commands), runs=3)
        ratio = awkward.seconds / plain.seconds
        table.row(name, awkward.seconds, plain.seconds, ratio, at_most(ratio, target))


def _corners(seed: int, folder: Path) -> Iterator[Corner]:
    large = Case.made("llama-131k", seed)
    plain = large.map_command(folder)
    yield Corner("bfs, 131,072 ranks", [*plain, "--strategy", "bfs"], plain, 3)
    kept = Case("kept", replace(large.program, keep_together={"cp": "host"}), large.cluster)
    yield Corner("an outer axis kept, 131,072 ranks", kept.map_command(folder), plain, 12)

    program = LLAMA_405B.on(dp=64, pp=16, cp=2, tp=8)
    equal = Cluster.load("dgx-a100", hosts=f"n[1-{MACHINES}]")
    cases = Case("different", program, _all_different(equal, seed)), Case("equal", program, equal)
    yield Corner(f"{MACHINES:,} different machines", *(c.map_command(folder) for c in cases), 10)

    cases = (
        Case("mesh", LLAMA_8B.on(dp=MESH_GPUS // 8, tp=8), _full_mesh()),
        Case("dgx", LLAMA_8B.on(dp=2, pp=2, tp=2), Cluster.load("dgx-v100")),
    )
    plots = (_plot_command(case, folder) for case in cases)
    yield Corner(f"a plot of a mesh of {MESH_GPUS} GPUs", *plots, 4)


def _all_different(cluster: Cluster, seed: int) -> Cluster:
    """Each host gets a machine of its own, with NICs that are up to 4% slower."""
    rng = np.random.default_rng(seed)
    [machine] = cluster.machines.values()
    machines = {}
    for host in cluster.hosts:
        rates = (round(nic.bandwidth * rng.uniform(0.96, 1), -6) for nic in machine.nics)
        nics = (replace(nic, bandwidth=Bandwidth(next(rates))) for nic in machine.nics)
        machines[host.name] = replace(machine, nics=tuple(nics))
    hosts = tuple(replace(host, machine=host.name) for host in cluster.hosts)
    return replace(cluster, machines=machines, hosts=hosts)


def _full_mesh() -> Cluster:
    nvlinks = [{"gpus": pair, "bandwidth": "25GB/s"} for pair in combinations(range(MESH_GPUS), 2)]
    machine = {"gpus": MESH_GPUS, "pcie": "32GB/s", "nvlinks": nvlinks}
    return Cluster.load(
        {"machines": {"mesh": machine}, "hosts": [{"name": "n", "machine": "mesh"}]}
    )


def _plot_command(case: Case, folder: Path) -> Command:
    _placer, _map, *inputs, _mapping = case.map_command(folder)
    return [PLACER, "plot", *inputs, folder / "plot.png"]
