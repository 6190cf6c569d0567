"""The links of one machine, and the routes that traffic takes over them.

A link is one direction of a cable. Cable c has the links 2c, which leads away from the GPUs, and
2c + 1, which leads back. So `link ^ 1` is a link's reverse.

With P2P, bytes between two GPUs turn around at the lowest PCIe switch above both. Without it they
are *staged*: written to the host's memory, and read back from there.

            memory                       memory
              │                           ↑ ↓       the switch's uplink carries the bytes twice
            switch        with P2P       switch     without P2P
            ↗    ↘                       ↗    ↘
         GPU 0   GPU 1                GPU 0   GPU 1
"""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from placer.cluster.hardware.pcie import Distance
from placer.cluster.parts import Gpu, Machine, Nic
from placer.core.units import Bandwidth


class Link(NamedTuple):
    """A link as people know it."""

    medium: str  # such as "NVLink"
    name: str  # such as "the NVLink between GPUs 0 and 1"
    bandwidth: float  # bytes per second


class Route(NamedTuple):
    links: list[int]
    # What a byte counts for on each of them. It is above 1 for staged bytes, which move slower.
    weight: float = 1


class Wiring:
    """One machine's links, numbered from 0: the GPUs' ports, then NICs, NVLinks and bridges.

    A GPU's port is its link to the NVSwitch if it has one, and otherwise its PCIe link.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.gpus = [machine.gpu(index) for index in range(machine.gpus)]
        self.has_nvswitch = any(gpu.nvswitch for gpu in self.gpus)
        # Whether there is more to the way between two GPUs than their two ports.
        has_routes = bool(machine.nvlinks or machine.bridges or machine.runs_nccl)
        self.is_routed = has_routes and not self.has_nvswitch
        self.links: list[Link] = []
        self.ports = [self._add_port(index, gpu) for index, gpu in enumerate(self.gpus)]
        self.nics = {
            self._add_cable("NICs", f"NIC {nic.name}", nic.bandwidth): nic
            for nic in _pooled_nics(machine)
        }
        self._nic_link_of = {gpu: link for link, nic in self.nics.items() for gpu in nic.gpus}
        self._nvlinks = {} if self.has_nvswitch else self._add_nvlinks()
        self.bridges = self._add_bridges()

    def nic(self, gpu: int) -> int:
        """A GPU's NIC. It may lack one only where nothing leaves the host; its port stands in."""
        return self._nic_link_of.get(gpu, self.ports[gpu])

    def nic_share(self, gpu: int) -> float:
        """A GPU's part of its NIC's bandwidth when all the NIC's GPUs send."""
        nic = self.nics.get(self.nic(gpu))
        return nic.bandwidth / len(nic.gpus) if nic else 0

    def nic_latency(self, gpu: int) -> float:
        nic = self.nics.get(self.nic(gpu))
        return nic.latency if nic and nic.latency else 0

    def nic_route(self, gpu: int, nic_link: int | None = None) -> list[int]:
        """The PCIe links from a GPU to a NIC, by default its own."""
        if nic_link is None:
            return self._own_nic_routes[gpu]
        nic = self.nics.get(nic_link)
        if nic is None:
            return []
        above_nic = self.machine.bridges_above_nic(nic)
        bridges = self._bridges_between(self._bridges_above[gpu], above_nic, self.machine.p2p)
        return [self.ports[gpu], *bridges] if self.is_routed else bridges

    def route(self, source: int, target: int, as_a_pair: bool = False) -> Route:
        """The way from one GPU to another. `as_a_pair` says that their group has no third."""
        if (source, target) in self._nvlinks:
            return Route([self._nvlinks[source, target]])
        ports = [self.ports[source], self.ports[target] + 1]
        if not self.is_routed:
            return Route(ports)
        has_p2p = self._has_p2p(source, target, as_a_pair)
        above = self._bridges_above
        links = ports + self._bridges_between(above[source], above[target], has_p2p)
        return Route(links, 1 if has_p2p else 1 / self.machine.staging)

    def distance(self, one: int, other: int) -> Distance:
        """How far apart two GPUs are over PCIe."""
        shared = self._bridges_above[one] & self._bridges_above[other]
        crossed = self._bridges_above[one] ^ self._bridges_above[other]
        if crossed & self._sockets:
            return Distance.SYS
        if shared <= self._sockets:
            return Distance.PHB
        return Distance.PXB if crossed else Distance.PIX

    def bandwidth(self, one: int, other: int) -> float:
        """The rate at which two GPUs can send to each other at once."""
        loads: dict[int, float] = defaultdict(float)
        for route in (self.route(one, other), self.route(other, one)):
            for link in route.links:
                loads[link] += route.weight
        return min(self.links[link].bandwidth / load for link, load in loads.items())

    def has_nvlink(self, one: int, other: int) -> bool:
        return (one, other) in self._nvlinks

    def nvlink_peers(self) -> list[int]:
        """For each GPU, a bit for each other one that NVLink joins it to."""
        count = len(self.gpus)
        if self.has_nvswitch:
            on_switch = sum(1 << gpu for gpu in range(count) if self.gpus[gpu].nvswitch)
            return [on_switch if gpu.nvswitch else 0 for gpu in self.gpus]
        peers = [0] * count
        for source, target in self._nvlinks:
            peers[source] |= 1 << target
        return peers

    def reach(self, gpu: int) -> float:
        """The most that a GPU can send to the others of its machine at once."""
        return self.links[self.ports[gpu]].bandwidth + self._over_nvlinks[gpu]

    def nvlinks_among(self, gpus: list[int]) -> tuple[tuple[float, ...], ...]:
        """The bandwidth of the direct NVLink between each two of `gpus`, or 0."""
        return tuple(
            tuple(self.bandwidth(a, b) if (a, b) in self._nvlinks else 0 for b in gpus)
            for a in gpus
        )

    @cached_property
    def _over_nvlinks(self) -> list[float]:
        rates = [0.0] * len(self.gpus)
        for (source, _), link in self._nvlinks.items():
            rates[source] += self.links[link].bandwidth
        return rates

    @cached_property
    def _own_nic_routes(self) -> list[list[int]]:
        return [self.nic_route(gpu, self.nic(gpu)) for gpu in range(len(self.gpus))]

    @cached_property
    def _bridges_above(self) -> list[set[int]]:
        return [self.machine.bridges_above(gpu) for gpu in range(len(self.gpus))]

    @cached_property
    def _sockets(self) -> set[int]:
        bridges = enumerate(self.machine.bridges)
        return {index for index, bridge in bridges if self.machine.is_socket(bridge)}

    def _has_p2p(self, one: int, other: int, as_a_pair: bool) -> bool:
        """NCCL uses P2P only among PCIe switches, except for a group of two on an AMD CPU."""
        machine = self.machine
        if machine.p2p_level == "NVL":
            return False
        if machine.p2p_level:
            farthest = Distance[machine.p2p_level]
        elif as_a_pair and machine.cpu_vendor == "amd":
            farthest = Distance.SYS
        else:
            farthest = Distance.PXB
        return machine.p2p and self.distance(one, other) <= farthest

    def _bridges_between(
        self, above_source: set[int], above_target: set[int], has_p2p: bool
    ) -> list[int]:
        """Up through the source's bridges, and down through the target's, to where they turn."""
        not_crossed = above_source & above_target
        if not has_p2p:
            not_crossed &= self._sockets
        up = [self.bridges[index] for index in sorted(above_source - not_crossed)]
        down = [self.bridges[index] + 1 for index in sorted(above_target - not_crossed)]
        return up + down

    def _add_cable(self, medium: str, name: str, bandwidth: float) -> int:
        """Add both directions of a cable, and return the number of the first."""
        link = Link(medium, name, float(bandwidth))
        self.links += [link, link]
        return len(self.links) - 2

    def _add_port(self, index: int, gpu: Gpu) -> int:
        pcie = gpu.pcie or math.inf
        if self.machine.device_type == "cpu":
            return self._add_cable("shared memory", f"worker {index}'s memory", pcie)
        if gpu.nvswitch:
            return self._add_cable("NVSwitch", f"GPU {index}'s NVSwitch port", gpu.nvswitch)
        medium = "PCIe" if self.machine.p2p else "PCIe without P2P"
        return self._add_cable(medium, f"GPU {index}'s PCIe link", pcie)

    def _add_nvlinks(self) -> dict[tuple[int, int], int]:
        """The link from one GPU to another, for each pair that a direct NVLink joins."""
        rates: dict[tuple[int, int], float] = defaultdict(float)
        for nvlink in self.machine.nvlinks:
            rates[min(nvlink.gpus), max(nvlink.gpus)] += nvlink.bandwidth
        links = {}
        for (low, high), rate in rates.items():
            link = self._add_cable("NVLink", f"the NVLink between GPUs {low} and {high}", rate)
            links[low, high] = link
            links[high, low] = link + 1
        return links

    def _add_bridges(self) -> list[int]:
        """Each bridge's link toward the top of the machine."""
        on_cpu = self.machine.device_type == "cpu"
        medium, noun = ("bridges", "workers") if on_cpu else ("PCIe bridges", "GPUs")
        links = []
        for bridge in self.machine.bridges:
            below = f"{noun} {','.join(map(str, bridge.gpus))}"
            if self.machine.is_socket(bridge):
                name = f"the link from the socket of {below}"
                links.append(self._add_cable("the link between sockets", name, bridge.uplink))
            else:
                links.append(self._add_cable(medium, f"the bridge above {below}", bridge.uplink))
        return links


def nic_pools(machine: Machine) -> list[list[Nic]]:
    """The machine's NICs, with those that share a GPU together."""
    served = [gpu for nic in machine.nics for gpu in nic.gpus]
    if len(set(served)) == len(served):
        return [[nic] for nic in machine.nics]
    pools: list[list[Nic]] = []
    for nic in machine.nics:
        sharing = [pool for pool in pools if any(set(n.gpus) & set(nic.gpus) for n in pool)]
        pools = [pool for pool in pools if pool not in sharing]
        pools.append([*(other for pool in sharing for other in pool), nic])
    return pools


def _pooled_nics(machine: Machine) -> list[Nic]:
    """Each pool as one NIC, where the first of them sits."""
    return [
        Nic(
            name=pool[0].name,
            gpus=tuple(sorted({gpu for nic in pool for gpu in nic.gpus})),
            bandwidth=Bandwidth(sum(nic.bandwidth for nic in pool)),
            latency=pool[0].latency,
        )
        for pool in nic_pools(machine)
    ]
