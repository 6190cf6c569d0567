"""The cases: a program and a cluster each, made from a seed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks import measure
from benchmarks.mappers.clusters import A100, GB200, H100, L40S, allocation
from benchmarks.mappers.programs import (
    DEEPSEEK,
    LLAMA_8B,
    LLAMA_70B,
    LLAMA_405B,
    MIB,
    MIXTRAL,
    halo,
    renumbered,
    serving,
    together,
)
from placer import Cluster, Program
from placer.core.arrays import Ints
from placer.cost.lowering import traffic_of
from placer.cost.model import CostModel
from placer.cost.traffic import Traffic
from placer.network.building import build_network
from placer.network.tree import Tree

Recipe = Callable[[Generator], tuple[Program, Cluster]]


def frontier_llama(rng: Generator, dp: int) -> tuple[Program, Cluster]:
    program = LLAMA_405B.on(dp=dp, pp=16, cp=2, tp=8)
    hosts = program.world_size // H100.gpus
    return program, allocation(rng, H100, hosts, (10, 16), 1600, pods=(24, 12800))


# Up to 2,048 ranks.
QUICK: dict[str, Recipe] = {
    "ethernet-32": lambda rng: (
        LLAMA_8B.on(dp=4, pp=4, tp=2),
        allocation(rng, L40S, 8, (2, 3), 3.125),
    ),
    "odd-90": lambda rng: (
        LLAMA_8B.on(dp=15, pp=2, tp=3),
        allocation(rng, A100, 13, (2, 5), 50),
    ),
    "shared-128": lambda rng: (
        LLAMA_8B.on(pp=2, dp=16, tp=4),
        allocation(rng, A100, 24, (3, 6), 75, shared=14),
    ),
    "serving-192": lambda rng: (
        serving(rng, prefills=24, decodes=48),
        allocation(rng, A100, 24, (2, 6), 50),
    ),
    "two-mesh-208": lambda rng: (
        together(rng, LLAMA_70B.on(pp=4, dp=5, tp=8), LLAMA_8B.on(dp=12, tp=4), 2048 * MIB),
        allocation(rng, H100, 28, (3, 7), 400),
    ),
    "worn-240": lambda rng: (
        LLAMA_70B.on(pp=5, dp=12, tp=4),
        allocation(rng, H100, 38, (3, 9), 400, slow=4, shared=12),
    ),
    "tidy-256": lambda rng: (
        LLAMA_70B.on(pp=4, dp=8, tp=8),
        allocation(rng, H100, 32, (8, 8), 3200, in_order=True),
    ),
    "cloud-256": lambda rng: (
        LLAMA_70B.on(pp=4, dp=8, tp=8),
        allocation(rng, H100, 32, (3, 8), 400),
    ),
    "moe-256": lambda rng: (
        MIXTRAL.on(pp=2, dp=8, ep=8, tp=2),
        allocation(rng, A100, 32, (2, 7), 100),
    ),
    "halo-300": lambda rng: (
        halo(rng, 300),
        allocation(rng, A100, 44, (3, 9), 100, slow=3, shared=8),
    ),
    "traced-moe-336": lambda rng: (
        renumbered(rng, MIXTRAL.on(pp=4, dp=7, ep=6, tp=2)),
        allocation(rng, A100, 46, (3, 8), 100, shared=6),
    ),
    "nvl72-360": lambda rng: (
        DEEPSEEK.on(dp=5, pp=3, ep=24),
        allocation(rng, GB200, 104, (13, 18), 3600, nvlink=True),
    ),
    "sick-512": lambda rng: (
        LLAMA_70B.on(pp=8, dp=8, tp=8),
        allocation(rng, H100, 68, (6, 12), 800, slow=3),
    ),
    "nvl72-512": lambda rng: (
        DEEPSEEK.on(pp=4, dp=4, ep=32),
        allocation(rng, GB200, 156, (15, 18), 3600, nvlink=True),
    ),
    "halo-512": lambda rng: (
        halo(rng, 512),
        allocation(rng, A100, 64, (4, 12), 100),
    ),
    "odd-840": lambda rng: (
        LLAMA_70B.on(dp=21, pp=5, tp=8),
        allocation(rng, H100, 112, (5, 13), 800, pods=(3, 1600), slow=4),
    ),
    "traced-1k": lambda rng: (
        renumbered(rng, LLAMA_70B.on(pp=4, dp=16, cp=2, tp=8)),
        allocation(rng, H100, 128, (4, 16), 800, pods=(4, 1600)),
    ),
    "moe-2k": lambda rng: (
        DEEPSEEK.on(pp=16, dp=2, ep=64),
        allocation(rng, H100, 288, (6, 16), 1200, pods=(6, 3200)),
    ),
}
RECIPES: dict[str, Recipe] = QUICK | {
    "llama-16k": partial(frontier_llama, dp=64),
    "llama-131k": partial(frontier_llama, dp=512),
}


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    program: Program
    cluster: Cluster

    @classmethod
    def made(cls, name: str, seed: int, recipe: Recipe | None = None) -> "Case":
        """The name is part of the seed, so cases of one shape still differ."""
        rng = np.random.default_rng([seed, *name.encode()])
        return cls(name, *(recipe or RECIPES[name])(rng))

    @cached_property
    def model(self) -> CostModel:
        network = build_network(self.cluster, self.program.world_size)
        return CostModel(traffic_of(self.program), network)

    @property
    def tree(self) -> Tree:
        return self.model.tree

    @property
    def traffic(self) -> Traffic:
        return self.model.traffic

    def seconds(self, device_of: Ints) -> float:
        """The modelled time of a placement, whoever made it."""
        usable = np.intersect1d(device_of, np.arange(len(self.tree)))
        if not len(usable) == len(device_of) == self.program.world_size:
            raise ValueError(f"{self.name}: a placement must give each rank its own free device")
        return self.model.score(device_of).seconds

    def files(self, folder: Path) -> list[Path]:
        """Where `map_command` writes the program and the cluster."""
        return [folder / f"{self.name}.{kind}.json" for kind in ("program", "cluster")]

    def map_command(self, folder: Path) -> list[str | Path]:
        """Write the case's files, and give the command that plans it."""
        program, cluster = self.files(folder)
        self.program.save(program)
        self.cluster.save(cluster)
        return [measure.PLACER, "map", program, "--cluster", cluster, "-o", folder / "mapping.json"]
