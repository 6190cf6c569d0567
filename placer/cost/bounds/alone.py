"""The time that a phase's groups take even on links of their own.

That depends on how many parts a group is in. It comes from asking NCCL's algorithms about shapes
that are at least as good as any real one. A group of n members in p parts has parts of n / p
members on average, so a limit on its time makes it take room, as `competition.rooms` calls it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, Reals
from placer.cost.bounds.floors import Floors
from placer.cost.bounds.meshes import Axis
from placer.cost.collectives.best_case import BestCase
from placer.cost.time import phase_seconds
from placer.cost.traffic import Pattern, Traffic

_MOST_PHASES = 64  # the lighter ones count only with their links
_MOST_WORKLOADS = 6  # of an axis; the lighter ones are taken to need no room
_LARGEST_DETAILED_DOMAIN = 160


class _Division(NamedTuple):
    """A range for the number of a group's parts."""

    fewest: int
    most: int


class GroupTimes(NamedTuple):
    """A phase's least time if one of some groups has a given workload and division."""

    most_parts: Ints  # of each division
    seconds: Reals  # [workload, division]
    group_shares: Reals  # of each workload, among the groups
    latency: float  # the least of the phase
    # The least of the phase if any of the groups spans domains
    latency_if_cut: float
    least_if_cut: float

    @property
    def least(self) -> float:
        return float(self.seconds.min(axis=1).max())

    def mean_room(self, axis: Axis, limits: Reals) -> Reals:
        """For each limit on the time, the least room of an axis over all the domains."""
        room = np.zeros(len(limits))
        if axis.pattern is Pattern.PAIR:
            return room
        room_of_division = np.log(axis.size / np.minimum(self.most_parts, axis.size))
        for seconds, share in zip(self.seconds, self.group_shares, strict=True):
            fastest_first = np.argsort(seconds, kind="stable")
            least_so_far = np.minimum.accumulate(room_of_division[fastest_first])
            within = np.searchsorted(seconds[fastest_first], limits, side="right")
            room += share * least_so_far[np.maximum(within - 1, 0)]
        return room


def least_of_phases(traffic: Traffic, best_case: BestCase, floors: Floors) -> Reals:
    """Each phase's least time, with its latency."""
    least = floors.link_time.copy()
    for phase in traffic.heaviest_phases(_MOST_PHASES if best_case.has_latency else 0):
        groups = np.arange(*traffic.phase_starts[phase : phase + 2])
        least[phase] = group_times(traffic, best_case, floors, groups, is_axis=False).least
    return least


def group_times(
    traffic: Traffic, best_case: BestCase, floors: Floors, groups: Ints, is_axis: bool
) -> GroupTimes:
    """`groups` are of one phase."""
    phase = traffic.phase[groups[0]]
    link_time, if_cut = floors.link_time[phase], floors.link_time_if_cut[phase]
    members = int(traffic.groups.sizes[groups[0]])
    if not best_case.has_latency:
        seconds = np.array([[link_time, if_cut]])
        return GroupTimes(np.array([1, members]), seconds, np.ones(1), 0, 0, if_cut)

    _, firsts, counts = np.unique(traffic.workload[groups], return_index=True, return_counts=True)
    heaviest_first = np.argsort(-traffic.volume[groups[firsts]], kind="stable")
    kept = heaviest_first[: _MOST_WORKLOADS if is_axis else 1]
    examples = groups[firsts[kept]].tolist()
    divisions = list(_divisions(int(traffic.groups.sizes[examples[0]]), best_case.capacity))

    seconds, latency = np.zeros((2, len(examples), len(divisions)))
    for row, group in enumerate(examples):
        workload = traffic.workloads[traffic.workload[group]]
        for column, division in enumerate(divisions):
            least = best_case.time(workload, *division)
            on_links = if_cut if division.fewest > 1 else link_time
            seconds[row, column] = max(least.seconds, phase_seconds(on_links, least.latency))
            latency[row, column] = least.latency

    most_parts = np.array([division.most for division in divisions])
    least_latency = latency_if_cut = float(latency.min(axis=1).max())
    if len(kept) == len(firsts):
        latency_if_cut = max(latency[:, most_parts > 1].min(), least_latency)
        if_cut = max(seconds[:, most_parts > 1].min(), if_cut)
    shares = counts[kept] / len(groups)
    return GroupTimes(most_parts, seconds, shares, least_latency, latency_if_cut, if_cut)


def _divisions(members: int, capacity: int) -> Iterator[_Division]:
    """Ranges that cover every possible number of parts. Those that divide evenly stand alone."""
    fewest = -(-members // capacity)
    mean_sizes = [members, 1]
    if capacity <= _LARGEST_DETAILED_DOMAIN:
        mean_sizes = list(range(min(members, capacity), 0, -1))
    for mean_size in mean_sizes:
        most, remainder = divmod(members, mean_size)
        last_uneven = most if remainder else most - 1
        if fewest <= last_uneven:
            yield _Division(fewest, last_uneven)
        if fewest <= most and not remainder:
            yield _Division(most, most)
        fewest = max(fewest, most + 1)
