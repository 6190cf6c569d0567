"""NCCL's choices as tables. Each answer is worked out once, for all groups of its shape."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cache, lru_cache, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, ints
from placer.cost.collectives.algorithms import Shape, Way, ways_to_run
from placer.cost.collectives.host_rings import lay_rings
from placer.cost.collectives.limits import Limits
from placer.cost.collectives.patterns import share_of_tensor
from placer.cost.traffic import Call, Workload
from placer.network.network import Network
from placer.network.wiring import Wiring

_MOST_EXACT_CALLS = 32  # of a workload; beyond this, calls of nearly one size are priced together
_INDEX_BITS = 22  # enough for the index of any device on its host
# A wide host has too many sets of GPUs to lay rings on all that a search may try. The free work is
# about a second's, and several times what all sets of a DGX-1's eight GPUs take.
_WORK_OF_A_STEP = 1200
_FREE_WORK = 100_000_000


class Plan(NamedTuple):
    """How a group runs its workload. Figures without a unit multiply the group's volume."""

    inside: float = 1  # gives the bytes of a ring inside each part
    outward: float = 1  # gives those through each part's NICs
    ring: float = 1  # gives those from each part to the next
    tree: float = 0  # gives those that each part sends in trees
    seconds_per_byte: float = 0  # of volume, on links that no other group uses
    latency: float = 0  # seconds per step


class HostPart(NamedTuple):
    """A part on a host that has no NVSwitch."""

    limits: int
    cable_shares: dict[int, float]  # as in `HostRings`


class Chains(NamedTuple):
    """One entry of each array for the limits of each device, by their number.

    Of two in one chain, the one with the lower place is the worse in every way. That spares a
    question for each two of thousands of machines that differ in one measured rate.
    """

    chain: Ints
    place: Ints


class Rulebook:
    """Answers for the groups on one network. `Limits` go by their numbers in `limits`."""

    def __init__(self, network: Network, knows_devices: bool = True) -> None:
        self._wirings = network.wirings
        self.limits: list[Limits] = []
        self._numbers: dict[Limits, int] = {}
        self._of_gpu = cache(Limits.of_gpu)
        self.limits_of_device: Ints = np.zeros(len(network), np.int32)
        self.nic_distance: Ints = np.zeros(len(network), np.int32)
        if knows_devices:
            self.limits_of_device = ints(network.per_device(self._number_of_gpu))
            self.nic_distance = ints(network.per_device(_nic_distance))
        self.of_devices = list(self.limits)
        self.chains = _chains(self.of_devices)
        self.has_latency = any(each.near_latency or each.far_latency for each in self.of_devices)
        self.runs_nccl = any(each.medium for each in self.of_devices)
        # Otherwise every group has the plain `Plan()`, and nobody needs to ask.
        self.has_choices = self.has_latency or any(each.nvls_rate for each in self.of_devices)

        # The work of laying rings, in the annealer's units. Only what is above 0 counts against a
        # search, which sets it back. It is an array so that compiled code can share it.
        self.unpaid_work = np.array([-_FREE_WORK])
        self.host_part = cache(self._host_part)
        self.ways_to_run = cache(ways_to_run)

    @classmethod
    def for_bandwidth_alone(cls, network: Network) -> Rulebook:
        return cls(network, knows_devices=False)

    def shape(self, workload: Workload, parts: int, limits: int) -> Shape:
        return Shape(workload.members, parts, workload.members / parts, self.limits[limits])

    def fastest_way(self, call: Call, workload: Workload, shape: Shape) -> Way:
        size = call.size * workload.scale
        ways = self.ways_to_run(call.op, shape)
        return min(ways, key=lambda way: way.latency + size * way.seconds_per_byte)

    def plan(self, workload: Workload, shape: Shape) -> Plan:
        """The workload's calls added up, each run in its own fastest way."""
        volume = inside = outward = in_trees = seconds = latency = 0.0
        for call in fewer_calls(workload.calls):
            way = self.fastest_way(call, workload, shape)
            tensor_bytes = call.repeats * call.size
            ring_bytes = tensor_bytes * share_of_tensor(call.op, float(workload.members))
            volume += ring_bytes
            inside += ring_bytes * way.inside
            outward += ring_bytes * way.outward
            if way.is_tree:
                in_trees += ring_bytes * way.outward
            seconds += tensor_bytes * way.seconds_per_byte
            latency += call.repeats * way.latency
        if not volume:
            return Plan(latency=latency)
        amounts = inside, outward, outward - in_trees, in_trees, seconds
        return Plan._make([*(amount / volume for amount in amounts), latency])

    def number(self, limits: Limits) -> int:
        if limits not in self._numbers:
            self._numbers[limits] = len(self.limits)
            self.limits.append(limits)
        return self._numbers[limits]

    def _number_of_gpu(self, wiring: Wiring, gpu: int) -> int:
        return self.number(self._of_gpu(wiring, gpu))

    def _host_part(self, wiring_number: int, gpu_mask: int, leaves: bool) -> HostPart:
        """The part on the GPUs whose bits are set, of a group that may go on to other hosts."""
        wiring = self._wirings[wiring_number]
        gpus = [gpu for gpu in range(len(wiring.gpus)) if gpu_mask >> gpu & 1]
        rings = lay_rings(wiring, gpus, leaves)
        self.unpaid_work += rings.work * _WORK_OF_A_STEP
        limits = reduce(Limits.worst_with, dict.fromkeys(self._of_gpu(wiring, g) for g in gpus))
        if not rings.is_on_nvlink:
            limits = limits.on_pcie()
        # The rings' rate has the NICs' in it, each at its own speed.
        nics = len({wiring.nic(gpu) for gpu in gpus}) if leaves else 1
        limits = limits._replace(
            inside_rate=rings.rate, nvls_rate=0, nics=nics, channel_rate=rings.rate
        )
        return HostPart(self.number(limits), rings.cable_shares)


def _chains(limits: list[Limits]) -> Chains:
    order = sorted(
        range(len(limits)), key=lambda each: (limits[each].inside_rate, limits[each].channel_rate)
    )
    chains = Chains(*np.zeros((2, len(limits)), np.int32))
    for place, (worse, better) in enumerate(pairwise(order), 1):
        is_new_chain = limits[worse].worst_with(limits[better]) != limits[worse]
        chains.chain[better], chains.place[better] = chains.chain[worse] + is_new_chain, place
    return chains


@lru_cache(maxsize=1024)
def _by_size(calls: tuple[Call, ...]) -> tuple[Call, ...]:
    alike: dict[tuple[str, int], list[Call]] = defaultdict(list)
    for call in calls:
        alike[call.op, math.frexp(call.size)[1]].append(call)
    merged = []
    for each in alike.values():
        repeats = sum(call.repeats for call in each)
        mean_size = sum(call.repeats * call.size for call in each) / repeats
        merged.append(each[0]._replace(size=mean_size, repeats=repeats))
    return tuple(merged)


def fewer_calls(calls: tuple[Call, ...]) -> tuple[Call, ...]:
    """Many calls as a few: one op's within a factor of two in size become one of their mean."""
    return calls if len(calls) <= _MOST_EXACT_CALLS else _by_size(calls)


def _nic_distance(wiring: Wiring, gpu: int) -> int:
    """Of the members that share a NIC, the one with the least of this sends through it."""
    return (len(wiring.nic_route(gpu)) << _INDEX_BITS) + gpu
