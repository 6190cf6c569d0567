"""Kinds of job. Each comes with the ranks that a person would put on each host."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

MB = 10**6

Ranks = list[int]


@dataclass
class Job:
    """A program under construction. Hosts that follow each other in `hosts` should be near."""

    world_size: int = 0
    groups: dict[str, list[Ranks]] = field(default_factory=dict)
    ops: list[dict[str, Any]] = field(default_factory=list)
    hosts: list[Ranks] = field(default_factory=list)

    def new_ranks(self, *shape: int) -> np.ndarray:
        first = self.world_size
        self.world_size += math.prod(shape)
        return np.arange(first, self.world_size).reshape(shape)

    def add_op(
        self, op: str, groups: Iterable[Sequence[int]], size: int | list[int], count: int = 1
    ) -> None:
        """`size` is in bytes, for all groups or for each. Groups of one rank are left out."""
        lists = [[int(rank) for rank in group] for group in groups]
        kept = [number for number, group in enumerate(lists) if len(group) > 1]
        if kept:
            name = f"g{len(self.ops)}"
            self.groups[name] = [lists[number] for number in kept]
            sizes = [size[number] for number in kept] if isinstance(size, list) else size
            self.ops.append({"op": op, "group": name, "bytes": sizes, "count": count})

    def seat(self, row: np.ndarray, per_host: int) -> None:
        """Give the ranks of `row` hosts of their own, `per_host` at a time."""
        ranks = row.ravel().tolist()
        self.hosts += [ranks[start : start + per_host] for start in range(0, len(ranks), per_host)]


def stages(rng: Random, ranks: int, gpus: int) -> Job:
    """A pipeline whose stages have different tensor-parallel sizes."""
    job = Job()
    widths = [rng.choice(_divisors(gpus)) for _ in range(rng.randint(2, 6))]
    replicas = max(ranks // sum(widths), 2)
    meshes = [job.new_ranks(replicas, width) for width in widths]
    tensor_groups = [group for mesh in meshes for group in mesh]
    job.add_op("all_reduce", tensor_groups, _between(rng, 8 * MB, 64 * MB), count=128)
    sends = [
        (earlier[replica, place * earlier.shape[1] // later.shape[1]], later[replica, place])
        for earlier, later in itertools.pairwise(meshes)
        for replica, place in np.ndindex(later.shape)
    ]
    job.add_op("send", sends, _between(rng, 2 * MB, 32 * MB), count=8)
    data_groups = [group for mesh in meshes for group in mesh.T]
    job.add_op("all_reduce", data_groups, _between(rng, 200 * MB, 4000 * MB))
    for mesh in meshes:
        job.seat(mesh, gpus)
    return job


def roles(rng: Random, ranks: int, gpus: int) -> Job:
    """A sharded learner, and actors that get its weights and send it samples."""
    job = Job()
    learner_width, actor_width = rng.choice(_divisors(gpus)), rng.choice(_divisors(gpus)[1:])
    learner_ranks = ranks * rng.uniform(0.25, 0.6)
    learner = job.new_ranks(max(int(learner_ranks / learner_width), 2), learner_width)
    actors = job.new_ranks(max((ranks - learner.size) // actor_width, 2), actor_width)
    job.add_op("all_reduce", learner, _between(rng, 8 * MB, 64 * MB), count=64)
    job.add_op("all_reduce", actors, _between(rng, MB, 8 * MB), count=512)
    job.add_op("all_gather", learner.T, _between(rng, 500 * MB, 8000 * MB), count=2)
    job.add_op("reduce_scatter", learner.T, _between(rng, 500 * MB, 8000 * MB))
    sources = learner.ravel()[np.arange(actor_width) % learner.size]
    weights = np.column_stack((sources, actors.T))
    job.add_op("broadcast", weights, _between(rng, 100 * MB, 2000 * MB))
    samples = [(actor[0], rng.choice(learner[:, 0])) for actor in actors]
    job.add_op("send", samples, _between(rng, MB, 20 * MB))
    job.seat(learner, gpus)
    job.seat(actors, gpus)
    return job


def fleet(rng: Random, ranks: int, gpus: int) -> Job:
    """Replicas of several sizes, which fill their hosts exactly."""
    job = Job()
    sizes = [2, *rng.sample(range(3, gpus + 1), rng.randint(1, min(gpus - 2, 3)))]
    wanted = []  # each replica's host and size
    while sum(size for _, size in wanted) < ranks:
        room = gpus if rng.random() < 0.7 else rng.randint(2, gpus)
        while fitting := [size for size in sizes if size <= room]:
            wanted.append((len(job.hosts), rng.choice(fitting)))
            room -= wanted[-1][1]
        job.hosts.append([])
    rng.shuffle(wanted)
    replicas = [job.new_ranks(size).tolist() for _, size in wanted]
    for (host, _), replica in zip(wanted, replicas, strict=True):
        job.hosts[host] += replica
    job.add_op("all_reduce", replicas, _between(rng, 2 * MB, 64 * MB), count=128)
    leaders = [replica[0] for replica in replicas]
    everyone = range(job.world_size)
    job.add_op("broadcast", [rng.choice([leaders, everyone])], _between(rng, MB, 200 * MB))
    return job


def grid(rng: Random, ranks: int, gpus: int) -> Job:
    """A stencil in two or three dimensions, with a compact block on each host."""
    job = Job()
    block = rng.choice([(2, gpus // 2), (2, 2, gpus // 4)])
    side = (ranks / gpus) ** (1 / len(block))
    blocks = [max(round(side * rng.uniform(0.7, 1.4)), 2) for _ in block]
    points = job.new_ranks(*np.multiply(blocks, block).tolist())
    wraps, size = rng.random() < 0.5, _between(rng, 4 * MB, 64 * MB)
    directions = []
    for axis in range(points.ndim):
        lines = np.moveaxis(points, axis, -1).reshape(-1, points.shape[axis])
        if wraps and points.shape[axis] > 2:
            lines = np.column_stack((lines, lines[:, 0]))
        forward = [pair for line in lines for pair in itertools.pairwise(line)]
        directions.append(forward + [pair[::-1] for pair in forward])
    if rng.random() < 0.5:  # all at the same time, and not axis after axis
        directions = [list(itertools.chain(*directions))]
    for pairs in directions:
        job.add_op("send", pairs, size, count=10)
    job.seat(_in_blocks(points, block), gpus)
    return job


def communities(rng: Random, ranks: int, gpus: int) -> Job:
    """Dense cliques of about a host's size, in a chain of lighter links."""
    job = Job()
    while job.world_size < ranks:
        size = gpus if rng.random() < 0.6 else rng.randint(gpus // 2, gpus)
        job.hosts.append(job.new_ranks(size).tolist())
    sizes: dict[tuple[int, int], int] = {}
    for community in job.hosts:
        for one, other in itertools.combinations(community, 2):
            if other == one + 1 or rng.random() < 0.6:
                sizes[one, other] = _between(rng, 40 * MB, 100 * MB)
    for community, following in itertools.pairwise(job.hosts):
        for _ in range(3):
            sizes[rng.choice(community), rng.choice(following)] = _between(rng, 5 * MB, 20 * MB)
    for _ in range(job.world_size // 2):
        one, other = sorted(rng.sample(range(job.world_size), 2))
        sizes.setdefault((one, other), _between(rng, MB, 4 * MB))
    pairs = [*sizes, *(pair[::-1] for pair in sizes)]
    job.add_op("send", pairs, 2 * list(sizes.values()), count=10)
    return job


def meshes(rng: Random, ranks: int, gpus: int) -> Job:
    """One to three meshes of sizes that need not divide a host, each with its own heavy axis."""
    job = Job()
    count = rng.choice([1, 1, 2, 3])
    for _ in range(count):
        sizes = {"tp": rng.choice([2, 2, 3, 4, 4, gpus]), "pp": rng.randint(1, 4)}
        sizes["dp"] = max(ranks // count // math.prod(sizes.values()), 2)
        axes = rng.sample(list(sizes), len(sizes))
        mesh = job.new_ranks(*(sizes[axis] for axis in axes))
        mesh = mesh.transpose([axes.index(axis) for axis in ("pp", "dp", "tp")])
        pp, dp, tp = (np.moveaxis(mesh, i, -1).reshape(-1, mesh.shape[i]) for i in range(3))
        inner_op = rng.choice(["all_reduce", "all_reduce", "all_to_all"])
        job.add_op(inner_op, tp, _between(rng, 8 * MB, 64 * MB), count=128)
        job.add_op("send", pp, _between(rng, 4 * MB, 64 * MB), count=16)
        job.add_op("all_reduce", dp, _between(rng, 300 * MB, 8000 * MB))
        for stage in mesh:
            job.seat(stage, gpus - gpus % sizes["tp"])
    return job


# Each takes about how many ranks to have, and the GPUs of a host.
KINDS: dict[str, Callable[[Random, int, int], Job]] = {
    kind.__name__: kind for kind in (stages, roles, fleet, grid, communities, meshes)
}


def _between(rng: Random, low: int, high: int) -> int:
    """As likely to fall in one doubling as in another."""
    return int(low * (high / low) ** rng.random())


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def _in_blocks(points: np.ndarray, block: Sequence[int]) -> np.ndarray:
    """The points of a grid, one block after another."""
    split = itertools.chain(*((n // b, b) for n, b in zip(points.shape, block, strict=True)))
    axes = range(2 * points.ndim)
    return points.reshape(list(split)).transpose([*axes[::2], *axes[1::2]])
