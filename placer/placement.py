"""The result of planning: a device for each rank, as arrays and as a mapping to save."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from placer.cluster import Cluster
from placer.core import files
from placer.core.arrays import Groups, Ints, likeness
from placer.core.units import rounded
from placer.cost.model import CostModel
from placer.doubt import Doubt
from placer.mapping import Cost, Mapping, RemainderClash, Replan, Seat, local_ranks
from placer.network.network import Network
from placer.network.wiring import Wiring
from placer.program import Program


class Forgone(NamedTuple):
    """A faster placement that was not taken, because it might lose to the default order."""

    seconds: float
    doubt: Doubt


@dataclass(frozen=True, eq=False, repr=False)
class Placement:
    """A device for each rank of a program, and what the cost model predicts of it."""

    program: Program
    model: CostModel
    device_of: Ints  # each rank's device, by its place in the default order
    cost: Cost
    assumed: tuple[str, ...] = ()
    replan: Replan | None = None
    stopped_early: bool = False
    is_searched: bool = False  # whether the full search chose it
    forgone: Forgone | None = None

    @property
    def network(self) -> Network:
        return self.model.network

    @property
    def cluster(self) -> Cluster:
        return self.network.cluster

    @property
    def world_size(self) -> int:
        return self.program.world_size

    @property
    def device_type(self) -> str:
        return self.network.device_type

    @property
    def is_default(self) -> bool:
        """Whether this is the order that a launcher gives by itself."""
        return bool((self.device_of == np.arange(self.world_size)).all())

    @cached_property
    def ranks(self) -> list[Seat]:
        """Where each rank runs."""
        names = np.array([host.name for host in self.cluster.hosts], object)
        indices = self.network.devices.index[self.device_of].tolist()
        numa_nodes = self.network.per_device(_numa_node)[self.device_of].astype(int)
        # Column by column, in the order of Seat's fields, which is quick for a million ranks.
        columns = (
            range(self.world_size),
            names[self._host_of_rank].tolist(),
            indices,
            self._local_rank.tolist(),
            [self.device_type] * self.world_size,
            self._uuids(indices),
            np.where(numa_nodes < 0, np.array(None), numa_nodes).tolist(),
        )
        return list(map(Seat, *columns))

    @cached_property
    def mapping(self) -> Mapping:
        used = np.flatnonzero(np.bincount(self._host_of_rank)).tolist()
        hosts = (self.cluster.hosts[host] for host in used)
        return Mapping(
            world_size=self.world_size,
            cost=self.cost,
            replan=self.replan,
            assumed=self.assumed,
            addresses={host.name: host.address for host in hosts if host.address},
            partition=self.cluster.partition,
            ranks=self.ranks,
        )

    def shared_remainder(self) -> RemainderClash | None:
        """As in `Mapping`, which is asked only if some local rank is not the remainder."""
        if (self._local_rank == self._remainder).all():
            return None
        return self.mapping.shared_remainder()

    def to_json(self) -> bytes:
        """The text of mapping.json."""
        return self.mapping.to_json()

    def save(self, path: files.FilePath) -> None:
        """Write mapping.json, whole or not at all."""
        files.write_whole(path, self.to_json())

    def __repr__(self) -> str:
        cost = self.cost
        planned = rounded(cost.total_seconds or cost.seconds, "s")
        default = rounded(cost.default_total_seconds or cost.default_seconds, "s")
        return f"<Placement of {self.world_size} ranks: {planned}, by default {default}>"

    @cached_property
    def _host_of_rank(self) -> Ints:
        return self.network.devices.host[self.device_of]

    @cached_property
    def _remainder(self) -> Ints:
        ranks_on_host = np.bincount(self._host_of_rank)
        return np.arange(self.world_size) % ranks_on_host[self._host_of_rank]

    @cached_property
    def _local_rank(self) -> Ints:
        """Worked out once for all hosts whose ranks have the same remainders."""
        ranks = Groups.by_label(self._host_of_rank)
        kind = likeness(ranks.sizes, self._remainder[ranks.members])
        _, examples = np.unique(kind, return_index=True)
        of_kind = Groups.of_lists([local_ranks(each) for each in ranks.select(examples).to_lists()])
        local = np.empty(self.world_size, int)
        local[ranks.members] = of_kind.select(kind).members
        return local

    def _uuids(self, indices: list[int]) -> list[str | None]:
        of_host = [host.uuids for host in self.cluster.hosts]
        if not any(of_host):
            return [None] * self.world_size
        of_ranks_host = (of_host[host] for host in self._host_of_rank.tolist())
        return [
            uuids[index] if uuids else None
            for uuids, index in zip(of_ranks_host, indices, strict=True)
        ]


def _numa_node(wiring: Wiring, gpu: int) -> int:
    node = wiring.gpus[gpu].numa
    return -1 if node is None else node
