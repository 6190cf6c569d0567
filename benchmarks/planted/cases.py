"""A job on a cluster that is built around its planted mapping, and then disguised.

Each of the job's hosts gets a machine with just enough free GPUs, or with all of them free. Runs of
those hosts share a leaf. Then come spare hosts, and all get names in a random order.
"""

import itertools
from collections import Counter
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import placer
from benchmarks.planted.jobs import KINDS, Job
from placer.mapping import Mapping, Seat

# About the fewest and the most ranks of a job
SMALL, LARGE = (16, 384), (400, 6000)

Json = dict[str, Any]


class _Hardware(NamedTuple):
    machines: tuple[str, ...]  # the usual one first
    gpus: int
    uplinks: tuple[int, ...]  # GB/s
    has_racks: bool = False  # each leaf is an NVLink domain


_HARDWARE = [
    _Hardware(("dgx-h100",), 8, (200, 400, 3200)),
    _Hardware(("dgx-h100", "dgx-a100"), 8, (200, 400, 3200)),
    _Hardware(("dgx-b200", "dgx-h100"), 8, (400, 800)),
    _Hardware(("dgx-a100", "pcie-8"), 8, (100, 800)),
    _Hardware(("pcie-bridged-8",), 8, (25, 100)),
    _Hardware(("gb200",), 4, (400, 1600), has_racks=True),
]


@dataclass(frozen=True)
class Case:
    name: str
    program: Json
    cluster: Json
    planted: Mapping
    options: dict[str, Any]  # of `placer.place`

    @classmethod
    def made(cls, kind: str, number: int, rank_range: tuple[int, int] = SMALL) -> "Case":
        rng = Random(f"{kind} {number}")
        hardware = rng.choice(_HARDWARE)
        fewest, most = rank_range
        ranks = int(fewest * (most / fewest) ** rng.random())
        job = KINDS[kind](rng, ranks, hardware.gpus)
        twist = rng.choice(["plain", "plain", "shuffled", "shuffled", "pin", "contiguous", "lost"])
        if twist == "shuffled":
            _renumber(job, rng.sample(range(job.world_size), job.world_size))
        elif twist == "contiguous":
            row = list(itertools.chain(*rng.sample(job.hosts, len(job.hosts))))
            _renumber(job, sorted(range(job.world_size), key=row.__getitem__))

        cluster, seats = _site(rng, job, hardware)
        program = {"world_size": job.world_size, "groups": job.groups, "ops": job.ops}
        options: dict[str, Any] = {"contiguous": twist == "contiguous"}
        if twist in ("pin", "contiguous"):
            pinned = rng.sample(seats, rng.choice([1, 1, 2]))
            program["pin"] = {str(seat.rank): f"{seat.host}:{seat.device}" for seat in pinned}
        elif twist == "lost":
            options["keep"] = _before_a_loss(rng, seats)
        name = f"{kind}-{number} ({job.world_size}, {'+'.join(hardware.machines)}, {twist})"
        return cls(name, program, cluster, Mapping(ranks=seats), options)

    def planted_seconds(self) -> float:
        return placer.evaluate(self.program, self.cluster, self.planted).cost.seconds

    def planned_seconds(self, seed: int) -> float:
        return placer.place(self.program, self.cluster, seed=seed, **self.options).cost.seconds


def _renumber(job: Job, new_rank: list[int]) -> None:
    for lists in (job.hosts, *job.groups.values()):
        lists[:] = [[new_rank[rank] for rank in ranks] for ranks in lists]


def _site(rng: Random, job: Job, hardware: _Hardware) -> tuple[Json, list[Seat]]:
    """The cluster, and each rank's seat in it."""
    spares = rng.choice([0, 0, 1, len(job.hosts) // 3])
    names = [f"n{number:03}" for number in range(len(job.hosts) + spares)]
    rng.shuffle(names)
    leaves = _leaves(rng, len(job.hosts), hardware)
    leaves += rng.choices(leaves, k=spares)
    machine_of_leaf = {leaf: rng.choice(hardware.machines) for leaf in sorted(set(leaves))}

    hosts, seats = [], []
    for name, leaf, ranks in itertools.zip_longest(names, leaves, job.hosts, fillvalue=[]):
        free_count = len(ranks) or rng.randint(1, hardware.gpus)
        if rng.random() < 0.2:
            free_count = hardware.gpus
        free = sorted(rng.sample(range(hardware.gpus), free_count))
        hosts.append({"name": name, "machine": machine_of_leaf[leaf], "switch": leaf, "free": free})
        seats += [Seat(rank, name, gpu) for rank, gpu in zip(ranks, free, strict=False)]

    uplink = f"{rng.choice(hardware.uplinks)}GB/s"
    switches = [
        {"name": leaf, "uplink": uplink, "nvlink": hardware.has_racks} for leaf in Counter(leaves)
    ]
    cluster = {"switches": switches, "hosts": sorted(hosts, key=lambda host: host["name"])}
    return cluster, sorted(seats, key=lambda seat: seat.rank)


def _leaves(rng: Random, host_count: int, hardware: _Hardware) -> list[str]:
    """The leaf of each host in turn."""
    most = rng.choice([4, 9, 18] if hardware.has_racks else [2, 4, 8, 32])
    fewest = rng.choice([most, most // 2])
    sizes = [rng.randint(fewest, most) for _ in range(host_count)]
    return [f"leaf{leaf}" for leaf, size in enumerate(sizes) for _ in range(size)][:host_count]


def _before_a_loss(rng: Random, seats: list[Seat]) -> Mapping:
    """The same mapping, but with one or two of its hosts' ranks on hosts that are gone."""
    hosts = sorted({seat.host for seat in seats})
    lost = rng.sample(hosts, min(rng.randint(1, 2), len(hosts) - 1))
    return Mapping(
        ranks=[
            Seat(seat.rank, f"lost-{seat.host}", seat.device) if seat.host in lost else seat
            for seat in seats
        ]
    )
