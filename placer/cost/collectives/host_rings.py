"""The rings that a part of a group gets on a host that has no NVSwitch.

NCCL orders a host's members itself. It takes the best kind of hop with which it can visit them all,
and lays as many rings over those as fit:

1. direct NVLinks;
2. NVLinks, with a third member as a relay;
3. PCIe, for the hops that NVLink cannot make.

A ring that goes on to other hosts need not close here. It is a chain from a NIC to a NIC:

    NIC ──> GPU 0 ──> GPU 1 ──> GPU 2 ──> GPU 3 ──> NIC

Every ring and chain is taken to run in both directions at once, with half of its bytes each way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice, pairwise
from typing import NamedTuple

import numpy as np

from placer.cluster.hardware.pcie import Distance
from placer.cost.collectives.packing import fullest_packing
from placer.network.wiring import Route, Wiring

# Enough to visit every path from one of eight GPUs. Larger meshes get the rings found by then.
_MOST_PATHS = 14_000
# Of the best alternative's rate. Beside a slower one, packing would round the others' loads to 0.
_LEAST_USEFUL_SHARE = 1e-6

_Order = tuple[int, ...]  # GPUs
_Neighbours = dict[int, list[int]]
_Loads = dict[int, float]  # for each cable, its bytes each way for one byte of the ring


class HostRings(NamedTuple):
    # Each cable by its first link in the wiring, NICs too, and its share of the bytes each way
    cable_shares: dict[int, float]
    rate: float  # at which they can go round
    is_on_nvlink: bool  # whether no hop between two members crosses PCIe
    work: int  # about how many steps it took to lay them


def lay_rings(wiring: Wiring, gpus: list[int], leaves: bool) -> HostRings:
    """The rings through `gpus`, of a group that `leaves` the host or lies wholly on it."""
    host = _Host(wiring, gpus, as_a_pair=len(gpus) == 2 and not leaves)
    if len(gpus) == 1:
        return host.result(host.packed(host.chains([tuple(gpus)])), bool(wiring.machine.nvlinks))
    if loads := host.over_even_mesh():
        return host.over_nvlink(loads, leaves)
    direct = host.neighbours(with_relays=False)
    if cycles := _cycles(direct):
        return host.over_nvlink(host.packed_cycles(cycles), leaves)
    choices = []
    if leaves and (paths := _full_paths(direct)):
        choices.append(host.result(host.packed(host.chains(paths)), is_on_nvlink=True))
    if cycles := _cycles(host.neighbours(with_relays=True)):
        choices.append(host.over_nvlink(host.packed_cycles(cycles), leaves))
    if choices:
        return max(choices, key=lambda rings: round(rings.rate))
    ring = host.ring_over_pcie(direct)
    if not leaves:
        return host.result(host.loads_along((*ring, ring[0])), is_on_nvlink=False)
    rotations = [ring[start:] + ring[:start] for start in range(len(ring))]
    return host.result(host.packed(host.chains(rotations)), is_on_nvlink=False)


class _Host:
    """The members on one host, and what their hops load."""

    def __init__(self, wiring: Wiring, gpus: list[int], as_a_pair: bool) -> None:
        self._wiring, self._gpus, self._as_a_pair = wiring, gpus, as_a_pair
        self._hops: dict[tuple[int, int], _Loads] = {}
        self._may_relay = wiring.machine.p2p_level != "NVL"
        self._work = len(gpus) ** 2

    def neighbours(self, with_relays: bool) -> _Neighbours:
        has_nvlink, gpus = self._wiring.has_nvlink, self._gpus
        direct = {a: [b for b in gpus if has_nvlink(a, b)] for a in gpus}
        if not with_relays or not self._may_relay:
            return direct
        near = {a: {*direct[a], *(b for relay in direct[a] for b in direct[relay])} for a in gpus}
        return {a: [b for b in gpus if b != a and b in near[a]] for a in gpus}

    def over_even_mesh(self) -> _Loads | None:
        """If like NVLinks join every two members, all orders are as good, and share them evenly."""
        wiring, pairs = self._wiring, list(combinations(self._gpus, 2))
        if not all(wiring.has_nvlink(*pair) for pair in pairs):
            return None
        links = [wiring.route(*pair).links[0] for pair in pairs]
        if len({wiring.links[link].bandwidth for link in links}) > 1:
            return None
        return {link // 2: 1 / (len(self._gpus) - 1) for link in sorted(links)}

    def packed_cycles(self, cycles: list[_Order]) -> _Loads:
        return self.packed([self.loads_along((*cycle, cycle[0])) for cycle in cycles])

    def over_nvlink(self, loads: _Loads, leaves: bool) -> HostRings:
        """Any member reaches another's NIC over NVLink, so a ring that leaves uses them all."""
        if leaves:
            # One hop of each round goes by the NICs.
            pieces = [_scaled(loads, 1 - 1 / len(self._gpus))]
            nics = dict.fromkeys(self._wiring.nic(gpu) for gpu in self._gpus)
            for nic in nics:
                nearest = min(self._gpus, key=lambda gpu: len(self._wiring.nic_route(gpu, nic)))
                pieces.append(_scaled(self._to_nic(nearest, nic), 2 / len(nics)))
            loads = _added(*pieces)
        return self.result(loads, is_on_nvlink=True)

    def ring_over_pcie(self, direct: _Neighbours) -> _Order:
        """The longest NVLink paths, each joined over PCIe to the nearest one that is left."""
        waiting, paths = dict(direct), []
        while waiting:
            longest = max((_longest_path(waiting, gpu) for gpu in waiting), key=len)
            paths.append(longest)
            waiting = {gpu: others for gpu, others in waiting.items() if gpu not in longest}
        ring = paths.pop(0)
        while paths:
            either_way = [*paths, *(path[::-1] for path in paths)]
            nearest = min(either_way, key=lambda path: self._wiring.distance(ring[-1], path[0]))
            paths.remove(nearest if nearest in paths else nearest[::-1])
            ring += nearest
        return ring

    def chains(self, orders: list[_Order]) -> list[_Loads]:
        """Each order between NICs: the same one at both ends, or each end's own."""
        wiring = self._wiring
        # Across the sockets of an AMD host, NCCL gives all channels one layout.
        spans_sockets = any(wiring.distance(self._gpus[0], g) == Distance.SYS for g in self._gpus)
        may_change_nic = not (spans_sockets and wiring.machine.cpu_vendor == "amd")
        chains = []
        for order in orders:
            first_nic, last_nic = wiring.nic(order[0]), wiring.nic(order[-1])
            ends = [(first_nic, first_nic), (last_nic, last_nic)]
            if may_change_nic:
                ends.append((first_nic, last_nic))
            for way_in, way_out in dict.fromkeys(ends):
                at_ends = self._to_nic(order[0], way_in), self._to_nic(order[-1], way_out)
                chains.append(_added(self.loads_along(order), *at_ends))
        return chains

    def loads_along(self, order: _Order) -> _Loads:
        for hop in pairwise(order):
            if hop not in self._hops:
                self._hops[hop] = _both_ways(self._route(*hop))
        return _added(*(self._hops[hop] for hop in pairwise(order)))

    def packed(self, alternatives: list[_Loads]) -> _Loads:
        """The mix of the alternatives that carries the most. It leans to those of fewer links."""
        if len(alternatives) == 1:
            return alternatives[0]
        self._work += len(alternatives)
        alternatives = sorted(alternatives, key=lambda loads: sum(loads.values()))
        cables = sorted(set().union(*alternatives))
        loads = np.array([[each.get(cable, 0) for each in alternatives] for cable in cables], float)
        bandwidth = np.array([self._wiring.links[2 * cable].bandwidth for cable in cables])
        bottleneck = np.where(loads > 0, bandwidth[:, None], np.inf).min(axis=0)
        is_useful = bottleneck >= bottleneck.max() * _LEAST_USEFUL_SHARE
        loads = loads.compress(is_useful, axis=1)
        rates = fullest_packing(loads * (bottleneck[is_useful].min() / bandwidth)[:, None])
        mixed = (loads * rates).sum(axis=1) / rates.sum()
        return dict(zip(cables, mixed.tolist(), strict=True))

    def result(self, loads: _Loads, is_on_nvlink: bool) -> HostRings:
        shares = {2 * cable: load for cable, load in loads.items() if load > 1e-9}
        rate = min(self._wiring.links[link].bandwidth / share for link, share in shares.items())
        return HostRings(shares, rate, is_on_nvlink, self._work)

    def _route(self, source: int, target: int) -> Route:
        wiring = self._wiring
        relay = None if wiring.has_nvlink(source, target) else self._relay(source, target)
        if relay is None:
            return wiring.route(source, target, self._as_a_pair)
        return Route(wiring.route(source, relay).links + wiring.route(relay, target).links)

    def _relay(self, source: int, target: int) -> int | None:
        """The member with the fastest NVLinks to both. A GPU outside the group never relays."""
        wiring = self._wiring
        if not self._may_relay:
            return None
        rates = {
            gpu: min(wiring.bandwidth(source, gpu), wiring.bandwidth(gpu, target))
            for gpu in self._gpus
            if wiring.has_nvlink(source, gpu) and wiring.has_nvlink(gpu, target)
        }
        return max(rates, key=rates.__getitem__, default=None)

    def _to_nic(self, gpu: int, nic: int) -> _Loads:
        """One end of a chain. It goes by a member at that NIC, if an NVLink leads to one."""
        wiring = self._wiring
        if wiring.nic(gpu) != nic:
            for member in self._gpus:
                if wiring.nic(member) == nic and wiring.has_nvlink(gpu, member):
                    return _added(self.loads_along((gpu, member)), self._to_nic(member, nic))
        return _both_ways(Route([*wiring.nic_route(gpu, nic), nic]))


def _both_ways(route: Route) -> _Loads:
    return _added(*({link // 2: route.weight / 2} for link in route.links))


def _scaled(loads: _Loads, factor: float) -> _Loads:
    return {cable: load * factor for cable, load in loads.items()}


def _added(*pieces: _Loads) -> _Loads:
    total: _Loads = defaultdict(float)
    for loads in pieces:
        for cable, load in loads.items():
            total[cable] += load
    return total


def _cycles(neighbours: _Neighbours) -> list[_Order]:
    """The rings through all GPUs, each in one of its two directions."""
    first = next(iter(neighbours))
    if len(_island(neighbours, first)) < len(neighbours):
        return []
    return [
        path
        for path in islice(_paths(neighbours, first), _MOST_PATHS)
        if len(path) == len(neighbours) and first in neighbours[path[-1]] and path[1] <= path[-1]
    ]


def _full_paths(neighbours: _Neighbours) -> list[_Order]:
    """The open paths through all GPUs, each in one of its two directions."""
    paths = (path for gpu in neighbours for path in _paths(neighbours, gpu))
    found = islice(paths, _MOST_PATHS)
    return [path for path in found if len(path) == len(neighbours) and path[0] < path[-1]]


def _longest_path(neighbours: _Neighbours, start: int) -> _Order:
    most = len(_island(neighbours, start))
    longest: _Order = ()
    for path in islice(_paths(neighbours, start), _MOST_PATHS):
        if len(path) == most:
            return path
        longest = max(longest, path, key=len)
    return longest


def _island(neighbours: _Neighbours, start: int) -> list[int]:
    """The GPUs that some path from `start` reaches."""
    reached = [start]
    for gpu in reached:
        reached += [each for each in neighbours[gpu] if each in neighbours and each not in reached]
    return reached


def _paths(neighbours: _Neighbours, *path: int) -> Iterator[_Order]:
    """`path`, and every way to extend it among the GPUs that `neighbours` lists."""
    yield path
    for gpu in neighbours[path[-1]]:
        if gpu in neighbours and gpu not in path:
            yield from _paths(neighbours, *path, gpu)
