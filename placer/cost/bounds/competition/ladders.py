"""The times that each phase is tried at, and what each of those allows its axes.

A rung stands for all times from its own up to the next rung's. It is charged the first and allows
what the last would, so any rungs give a true bound. They are set where one more ring or send fits a
link, which makes the bound exact where the rest of the argument is.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from placer.core.arrays import Reals
from placer.cost.bounds.alone import GroupTimes
from placer.cost.bounds.competition.volumes import Volumes
from placer.cost.bounds.meshes import Axis
from placer.cost.bounds.tiers import Domains, Switches
from placer.cost.traffic import Pattern

_JUST_BELOW = 1 - 1e-11
_ENDLESS = 1e30
_MOST_RATES = 6
# Every count up to 128, and beyond it those of six significant bits
_COUNTS = np.concatenate([np.arange(1, 128), *(np.arange(32, 64) << bit for bit in range(2, 16))])
_PART_SIZES = np.arange(1, 73)


class Ladder(NamedTuple):
    """One axis's view of its phase's rungs."""

    position: int  # of the phase, among those that have rungs
    volumes: dict[int, Volumes]  # as `volumes_of` gives them
    # A row for each rung: the time left for links, the same if a group spans domains (0 if none
    # may), and the least mean room that the groups need for their own times
    rungs: Reals


def critical_times(
    axis: Axis, volumes: Volumes, alone: GroupTimes, domains: Domains, tiers: list[Switches]
) -> Reals:
    """The times of a phase at which an axis gains a way to meet some node."""
    nics, ports = _usual(domains.nic), _usual(domains.port)
    capacity = domains.capacity.max()
    flows_of_a_rank = axis.size if axis.pattern is Pattern.ALL_TO_ALL else 1
    counts = _COUNTS[: np.searchsorted(_COUNTS, capacity * flows_of_a_rank) + 1]
    on_links = [np.outer(volumes.outward / _usual(np.append(nics, domains.outward)), counts)]
    if axis.pattern is Pattern.RING:
        sizes = _PART_SIZES[: min(axis.size - 1, capacity)]
        on_links.append(np.outer(volumes.outward / nics, 1 / sizes))
        on_links.append(np.outer(volumes.inside / ports, 1 - 1 / sizes))
    for tier in tiers:
        counts = _COUNTS[: np.searchsorted(_COUNTS, tier.capacity.max() * flows_of_a_rank) + 1]
        on_links.append(np.outer(volumes.across / _usual(tier.outward), counts))
    if_cut = np.concatenate([each.ravel() for each in on_links]) + alone.latency_if_cut
    return np.concatenate((if_cut, volumes.uncut / ports + alone.latency, alone.seconds.ravel()))


def rung_seconds(critical: Reals, floor: float) -> Reals:
    """The floor, then the critical times above it. Those that differ only by rounding are one."""
    seconds = np.sort(np.append(critical[critical > floor], floor))
    return seconds.compress(np.append(True, seconds[:-1] < seconds[1:] * _JUST_BELOW**2))


def ladder_of(
    axis: Axis, volumes: dict[int, Volumes], alone: GroupTimes, seconds: Reals, position: int
) -> Ladder:
    limits = np.append(seconds[1:] * _JUST_BELOW, _ENDLESS)
    if_cut = np.where(limits >= alone.least_if_cut, limits - alone.latency_if_cut, 0)
    columns = limits - alone.latency, np.maximum(if_cut, 0), alone.mean_room(axis, limits)
    return Ladder(position, volumes, np.stack(columns, axis=1))


def _usual(rates: Reals) -> Reals:
    """A few of the different rates, from the slowest to the fastest."""
    distinct = sorted(set(rates.tolist()))
    return np.array([*distinct[:: -(-len(distinct) // _MOST_RATES)], distinct[-1]])
