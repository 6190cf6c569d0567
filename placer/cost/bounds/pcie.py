"""What must cross PCIe on hosts that have no NVSwitch, since their NVLinks join only some GPUs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, Reals, occurrence, pair_labels, summed
from placer.cost.traffic import Pattern, Traffic
from placer.network.network import Network
from placer.network.wiring import Wiring


class Pcie(NamedTuple):
    """Each figure is the best of any GPU."""

    rate: float  # of its PCIe link, which its NIC's bytes cross too
    slowdown: float  # the rate of all its links, NVLinks included, over that of its PCIe link
    neighbours: int  # over NVLink
    island: int  # the GPUs that chains of NVLinks join it to, itself included

    @classmethod
    def of(cls, network: Network) -> Pcie | None:
        """None if some host has an NVSwitch, or nothing is known of its routes."""
        if not network.devices.is_routed.all():
            return None
        rates = network.per_device(lambda wiring, gpu: wiring.links[wiring.ports[gpu]].bandwidth)
        if math.isinf(rates.max()):
            return None
        layouts = {tuple(wiring.nvlink_peers()) for wiring in network.wirings}
        return cls(
            rate=rates.max(),
            slowdown=(network.per_device(Wiring.reach) / rates).min(),
            neighbours=max(mask.bit_count() for peers in layouts for mask in peers),
            island=max(map(_largest_island, layouts)),
        )

    def ring_slowdown(self, sizes: Ints) -> Reals:
        """A ring larger than an island has a hop over PCIe, with half of its bytes each way."""
        return np.where(sizes > self.island, max(self.slowdown / 2, 1), 1.0)

    def link_time(self, traffic: Traffic) -> Reals:
        """Of each phase, for what a rank gets from all but its heaviest few senders."""
        link_time = np.zeros(traffic.phase_count)
        is_exchange = traffic.pattern == Pattern.ALL_TO_ALL
        from_far = traffic.volume * (traffic.groups.sizes - 1 - self.neighbours)
        np.maximum.at(link_time, traffic.phase[is_exchange], from_far[is_exchange] / self.rate)

        pairs = np.flatnonzero(traffic.pattern == Pattern.PAIR)
        phase, entry = traffic.phase[pairs], traffic.groups.starts[pairs]
        sender, receiver = traffic.groups.members[entry], traffic.groups.members[entry + 1]
        inbox = pair_labels(phase, receiver)
        first, volume = summed(pair_labels(inbox, sender), traffic.volume[pairs])
        heaviest_first = np.argsort(-volume, kind="stable")
        far = heaviest_first[occurrence(inbox[first[heaviest_first]]) >= self.neighbours]
        example, total = summed(inbox[first[far]], volume[far])
        np.maximum.at(link_time, phase[first[far[example]]], total / self.rate)
        return link_time


def _largest_island(peers: tuple[int, ...]) -> int:
    """`peers` has, for each GPU, a bit for each one that an NVLink joins it to."""
    islands: list[int] = []
    for gpu, mask in enumerate(peers):
        joined = mask | 1 << gpu
        touched = [island for island in islands if island & joined]
        islands = [island for island in islands if not island & joined]
        islands.append(joined | sum(touched))
    return max(island.bit_count() for island in islands)
