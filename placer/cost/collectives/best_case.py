"""The most that a group could hope for on a network. The lower bound is built on this.

It asks the algorithms about shapes that are at least as good as any real one, so it holds for a new
algorithm too.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from placer.cost.collectives.algorithms import Shape, Way
from placer.cost.collectives.limits import Limits, combined_factors
from placer.cost.collectives.patterns import share_of_tensor
from placer.cost.collectives.rulebook import Rulebook, fewer_calls
from placer.cost.collectives.tuning import Medium
from placer.cost.traffic import Workload
from placer.network.network import Network

# Up to these, each `Limits` that a group can have is tried.
LARGEST_EXACT_PART = 4
_MOST_KINDS = 3  # of device
_ROUNDING = 1 + 1e-9


class LeastLoads(NamedTuple):
    """A workload's fewest bytes on links, against those of a plain ring."""

    whole: float = 1  # on a port, if the group lies in one domain
    inside: float = 1  # on a port, if it does not
    outward: float = 1  # on the NICs
    across: float = 1  # on any links that divide its parts into two sets


class LeastTime(NamedTuple):
    seconds: float  # per step, on links that no other group uses
    latency: float  # the least of any way, however slow that is otherwise


class _Range(NamedTuple):
    """Two shapes, between which some real ones lie."""

    best: Shape
    worst: Shape | None  # None if nothing is known


class BestCase:
    """No domain has more than `capacity` devices, or more than `most_nics` NICs."""

    def __init__(self, rulebook: Rulebook, network: Network, capacity: int, most_nics: int) -> None:
        self._rulebook, self.capacity, self._most_nics = rulebook, capacity, most_nics
        self.has_latency, self.has_algorithms = rulebook.has_latency, rulebook.runs_nccl
        self._has_routed_hosts = bool(network.devices.is_routed.any())
        candidates = list(rulebook.of_devices)
        if self._has_routed_hosts:
            candidates += [limits.on_pcie() for limits in candidates]
        by_medium: dict[Medium | None, list[Limits]] = defaultdict(list)
        for limits in candidates:
            by_medium[limits.medium].append(limits)
        self._limits = [_best_of(each) for each in by_medium.values()]

    def loads(self, workload: Workload) -> LeastLoads:
        """Of any way to run the workload, however slow."""
        if not self._rulebook.has_choices:
            return LeastLoads()
        members = workload.members
        fewest_if_cut = max(-(-members // self.capacity), 2)
        whole = self._shapes(members, 1, 1)
        cut = self._shapes(members, fewest_if_cut, fewest_if_cut)
        cut += self._shapes(members, members, members)
        ops = {call.op for call in workload.calls}
        ways = self._rulebook.ways_to_run
        least_whole = min(way.inside for op in ops for shape in whole for way in ways(op, shape))
        if_cut = [(way, shape) for op in ops for shape in cut for way in ways(op, shape)]
        return self._least_of(if_cut)._replace(whole=least_whole)

    def chosen_loads(self, workload: Workload, largest_part: int) -> LeastLoads:
        """Of the ways that NCCL might choose for a ring's op, in several parts up to this size."""
        members = workload.members
        fewest_parts = max(-(-members // largest_part), 2)
        ranges = self._ranges(members, members, members, largest_part=1)
        if fewest_parts < members:
            ranges += self._ranges(members, fewest_parts, members - 1, largest_part)
        loads, volumes = [], []
        for call in fewer_calls(workload.calls):
            size = call.size * workload.scale
            chosen = [
                (way, each.best) for each in ranges for way in self._choices(call.op, size, each)
            ]
            loads.append(self._least_of(chosen))
            volumes.append(call.repeats * call.size * share_of_tensor(call.op, float(members)))
        if not any(volumes):
            return LeastLoads()
        return LeastLoads._make(np.average(loads, axis=0, weights=volumes))

    def time(self, workload: Workload, fewest_parts: int, most_parts: int) -> LeastTime:
        """For a group whose number of parts lies in the given range."""
        shapes = self._shapes(workload.members, fewest_parts, most_parts)
        seconds = latency = 0.0
        for call in fewer_calls(workload.calls):
            size = call.size * workload.scale
            ways = [way for shape in shapes for way in self._rulebook.ways_to_run(call.op, shape)]
            seconds += call.repeats * min(way.latency + size * way.seconds_per_byte for way in ways)
            latency += call.repeats * min(way.latency for way in ways)
        return LeastTime(seconds, latency)

    def _least_of(self, if_cut: list[tuple[Way, Shape]]) -> LeastLoads:
        inside = min(way.inside for way, _ in if_cut)
        outward = min(way.outward for way, _ in if_cut)
        if self._has_routed_hosts:  # their NICs get what their rings get
            outward = min(inside, outward)
        return LeastLoads(1, inside, outward, min(_across(*each) for each in if_cut))

    def _choices(self, op: str, size: float, shapes: _Range) -> list[Way]:
        """A way is never chosen if at its best it is slower than another at its worst."""
        ways = self._rulebook.ways_to_run(op, shapes.best)
        if shapes.worst is None:
            return ways
        at_worst = self._rulebook.ways_to_run(op, shapes.worst)
        most = min(way.latency + size * way.seconds_per_byte for way in at_worst) * _ROUNDING
        return [way for way in ways if way.latency + size * way.seconds_per_byte <= most]

    def _ranges(
        self, members: int, fewest_parts: int, most_parts: int, largest_part: int
    ) -> list[_Range]:
        """Ranges that cover all such shapes. Where their limits are few, each has its own."""
        kinds = self._rulebook.of_devices
        if self._has_routed_hosts or largest_part > LARGEST_EXACT_PART or len(kinds) > _MOST_KINDS:
            return [_Range(best, None) for best in self._shapes(members, fewest_parts, most_parts)]
        of_members: set[Limits] = set()
        for kind in kinds:
            of_members |= {kind, *(kind.worst_with(others) for others in of_members)}
        # One part has the fewest NICs, and the same or another the fewest channels.
        most_nics = min(largest_part, self._most_nics)
        of_groups = {
            limits.with_nics(fewest).worst_with(limits.with_nics(other))
            for limits in of_members
            for fewest in range(1, min(members // fewest_parts, most_nics) + 1)
            for other in range(fewest, most_nics + 1)
        }
        return [
            _Range(
                best=Shape(members, fewest_parts, members / most_parts, limits),
                worst=Shape(members, most_parts, members / fewest_parts, limits),
            )
            for limits in of_groups
        ]

    def _shapes(self, members: int, fewest_parts: int, most_parts: int) -> list[Shape]:
        nics = min(members // fewest_parts, self._most_nics)  # the smallest part has no more
        # A chain through a routed host spares one hop of its ring, which is half for two members.
        speedup = 2 if self._has_routed_hosts and most_parts > 1 else 1
        return [
            Shape(
                members,
                fewest_parts,
                members / most_parts,
                limits._replace(
                    nics=nics,
                    channels=nics,
                    inside_rate=limits.inside_rate * speedup,
                    nvls_rate=limits.nvls_rate * speedup,
                ),
            )
            for limits in self._limits
        ]


def _across(way: Way, shape: Shape) -> float:
    """A ring crosses once at least. So do both trees, whose busiest part has up to four edges."""
    return way.outward * 2 / min(shape.parts, 4) if way.is_tree else way.outward


def _best_of(candidates: list[Limits]) -> Limits:
    """The best of each figure. They all have the same medium."""
    inside_rate = max(limits.inside_rate for limits in candidates)
    nvls_share = max(limits.nvls_rate / limits.inside_rate for limits in candidates)
    return candidates[0]._replace(
        inside_rate=inside_rate,
        nvls_rate=inside_rate * nvls_share,
        channel_rate=max(limits.channel_rate for limits in candidates),
        near_latency=min(limits.near_latency for limits in candidates),
        far_latency=min(limits.far_latency for limits in candidates),
        op_factors=combined_factors(candidates, min),
    )
