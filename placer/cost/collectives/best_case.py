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
from placer.cost.collectives.rulebook import Rulebook, fewer_calls
from placer.cost.collectives.tuning import Medium
from placer.cost.traffic import Workload
from placer.network.network import Network


class LeastLoads(NamedTuple):
    """A workload's fewest bytes on links, against those of a plain ring."""

    whole: float = 1  # on a port, if the group lies in one domain
    inside: float = 1  # on a port, if it does not
    outward: float = 1  # on the NICs
    across: float = 1  # on any links that divide its parts into two sets


class LeastTime(NamedTuple):
    seconds: float  # per step, on links that no other group uses
    latency: float  # the least of any way, however slow that is otherwise


class BestCase:
    def __init__(self, rulebook: Rulebook, network: Network) -> None:
        self._rulebook = rulebook
        self._has_routed_hosts = bool(network.devices.is_routed.any())
        self.capacity = int(np.bincount(network.devices.domain).max())
        candidates = list(rulebook.of_devices)
        if self._has_routed_hosts:
            candidates += [limits.on_pcie() for limits in candidates]
        by_medium: dict[Medium | None, list[Limits]] = defaultdict(list)
        for limits in candidates:
            by_medium[limits.medium].append(limits)
        self._limits = [_best_of(each) for each in by_medium.values()]

    def loads(self, workload: Workload) -> LeastLoads:
        members = workload.members
        fewest_if_cut = max(-(-members // self.capacity), 2)
        whole = self._shapes(members, 1, 1)
        cut = self._shapes(members, fewest_if_cut, fewest_if_cut)
        cut += self._shapes(members, members, members)
        ops = {call.op for call in workload.calls}
        ways = self._rulebook.ways_to_run
        if_whole = [way for op in ops for shape in whole for way in ways(op, shape)]
        if_cut = [way for op in ops for shape in cut for way in ways(op, shape)]
        return LeastLoads(
            whole=min(way.inside for way in if_whole),
            inside=min(way.inside for way in if_cut),
            outward=min(min(way.inside, way.outward) for way in if_cut)
            if self._has_routed_hosts  # their NICs get what their rings get
            else min(way.outward for way in if_cut),
            across=min(
                _across(way, shape) for op in ops for shape in cut for way in ways(op, shape)
            ),
        )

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

    def _shapes(self, members: int, fewest_parts: int, most_parts: int) -> list[Shape]:
        smallest_part = members // fewest_parts  # no larger than this, and so are its NICs' number
        # A chain through a routed host spares one hop of its ring, which is half for two members.
        speedup = 2 if self._has_routed_hosts and most_parts > 1 else 1
        return [
            Shape(
                members,
                fewest_parts,
                members / most_parts,
                limits._replace(
                    nics=smallest_part,
                    channels=smallest_part,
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
