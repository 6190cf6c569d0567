"""Cutting a row of ranks into runs, one for each host. An NVLink rack can stand for a host.

A border costs the bytes between the near ranks on its two sides, and the runs must suit the hosts
that there are. With hosts of 3, 4 and 5 devices:

    groups     [0 1 2 3 4] [5 6 7] [8 9] [10 11]
    runs       |    5     |   3   |      4      |

A beam search goes along the ranks, and keeps the cheapest ways to reach each. Of equally cheap ones
it prefers those that use up no size of host early. A run with a pinned rank takes that rank's host.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Groups, Ints, Reals, ints, offsets, run_lengths
from placer.cost.traffic import Edges
from placer.search.constraints.pins import moved_to_pins
from placer.search.problem import Problem

_BEAM_WORK = 32_000  # how many runs to try, if the beam's width allows
_NARROWEST_BEAM, _WIDEST_BEAM = 2, 32
_MOST_RANKS, _MOST_RUNS = 16_384, 300_000  # it runs in Python
_COST_STEPS = 8  # up to the dearest border. Lesser differences are left to the tie-breakers.
_ANY_HOST = -1


class _Way(NamedTuple):
    """Hosts for the ranks up to some border."""

    cost: int
    empty: int  # devices of those hosts
    left: tuple[int, ...]  # how many hosts of each size, from the smallest up
    runs: _Run | None


class _Run(NamedTuple):
    length: int
    host_size: int
    host: int  # if the run has a pinned rank
    earlier: _Run | None


def in_runs(problem: Problem, row: Ints, block_of_rank: Ints, hosts: Groups) -> Ints | None:
    """A device for each rank, if a way is found that cuts no block.

    A block's ranks stand together in `row`. `hosts` has each one's devices, the best first.
    """
    if len(row) > _MOST_RANKS:
        return None
    pins = problem.rules.pins
    host_of_device = hosts.owner[np.argsort(hosts.members)]
    pinned_host = np.where(pins < 0, _ANY_HOST, host_of_device[pins])[row]
    place_of_rank = np.argsort(row)
    costs = _border_costs(problem.traffic.edges, place_of_rank, int(hosts.sizes.max()))
    borders = offsets(run_lengths(block_of_rank[row])).tolist()
    runs = _Beam(
        hosts.sizes, pinned_host, {border: costs[border] for border in borders}
    ).best_runs()
    if runs is None:
        return None
    devices = _seated(runs, hosts, set(pinned_host.tolist()))
    return moved_to_pins(pins, problem.tree, devices[place_of_rank])


def _border_costs(edges: Edges, place_of_rank: Ints, largest_host: int) -> list[int]:
    """For the border before each place in the row, and that after the last."""
    low, high = np.sort([place_of_rank[edges.low], place_of_rank[edges.high]], axis=0)
    near_volume = np.where(high - low < largest_host, edges.volume, 0)
    borders = len(place_of_rank) + 1
    opened: Reals = np.bincount(low + 1, near_volume, borders).astype(float)
    across = np.cumsum(opened - np.bincount(high + 1, near_volume, borders))
    return list(map(int, np.round(across * _COST_STEPS / (across.max() or 1))))


class _Beam:
    def __init__(self, host_sizes: Ints, pinned_host: Ints, costs: dict[int, int]) -> None:
        """`costs` has the borders where a run may begin or end."""
        self._host_sizes: list[int] = host_sizes.tolist()
        self._pinned_host: list[int] = pinned_host.tolist()
        self._costs = costs
        self._spare = sum(self._host_sizes) - len(pinned_host)
        self._largest = max(self._host_sizes)
        self._last_pinned_to = {host: rank for rank, host in enumerate(self._pinned_host)}
        unpinned = np.delete(host_sizes, pinned_host[pinned_host != _ANY_HOST])
        sizes, counts = np.unique(unpinned, return_counts=True)
        self._sizes: list[int] = sizes.tolist()
        self._first = _Way(0, 0, tuple(counts.tolist()), None)

    def best_runs(self) -> list[_Run] | None:
        world_size = len(self._pinned_host)
        ends_of_a_run = math.ceil(self._largest * (len(self._costs) - 1) / world_size)
        possible_runs = len(self._costs) * ends_of_a_run
        if possible_runs > _MOST_RUNS:
            return None
        width = min(max(_BEAM_WORK // possible_runs, _NARROWEST_BEAM), _WIDEST_BEAM)
        # For each border, the best way that leaves each set of hosts
        ways: dict[int, dict[tuple[int, ...], _Way]] = defaultdict(dict)
        ways[0][()] = self._first
        for border in sorted(self._costs)[:-1]:
            promise = partial(self._promise, share_ahead=1 - border / world_size)
            for way in sorted(ways.pop(border, {}).values(), key=promise)[:width]:
                for end, longer in self._continuations(border, way):
                    rival = ways[end].setdefault(longer.left, longer)
                    if longer.cost < rival.cost:
                        ways[end][longer.left] = longer
        if not ways[world_size]:
            return None
        runs, run = [], min(ways[world_size].values(), key=lambda way: (way.cost, way.empty)).runs
        while run:
            runs.append(run)
            run = run.earlier
        return runs[::-1]

    def _continuations(self, border: int, way: _Way) -> Iterator[tuple[int, _Way]]:
        """One more run of each length, on the smallest host that holds it, and where it ends."""
        host = _ANY_HOST
        for length, pinned in enumerate(self._pinned_host[border : border + self._largest], 1):
            if pinned != _ANY_HOST:
                if host not in (_ANY_HOST, pinned):
                    return
                host = pinned
            end, left = border + length, way.left
            if end not in self._costs:
                continue
            if host == _ANY_HOST:
                fitting = (i for i, size in enumerate(self._sizes) if size >= length and left[i])
                kind = next(fitting, None)
                if kind is None:
                    continue
                size, left = self._sizes[kind], (*left[:kind], left[kind] - 1, *left[kind + 1 :])
            else:
                size = self._host_sizes[host]
                if length > size or self._last_pinned_to[host] >= end:
                    continue
            empty = way.empty + size - length
            if empty <= self._spare:
                run = _Run(length, size, host, way.runs)
                yield end, _Way(way.cost + self._costs[end], empty, left, run)

    def _promise(self, way: _Way, share_ahead: float) -> tuple[int, list[float]]:
        """The least is the most promising: its cost, then its shortfalls of hosts, worst first.

        With half the ranks ahead, half the hosts of each size or larger should be left.
        """
        shortfalls, shortfall = [], 0.0
        for at_first, left in zip(reversed(self._first.left), reversed(way.left), strict=True):
            shortfall += at_first * share_ahead - left
            shortfalls.append(shortfall)
        return way.cost, sorted(shortfalls, reverse=True)


def _seated(runs: list[_Run], hosts: Groups, pinned_hosts: set[int]) -> Ints:
    """Each run on the next host of its size."""
    waiting: dict[int, deque[int]] = defaultdict(deque)
    for host, size in enumerate(hosts.sizes.tolist()):
        if host not in pinned_hosts:
            waiting[size].append(host)
    devices = [
        hosts[waiting[run.host_size].popleft() if run.host == _ANY_HOST else run.host][: run.length]
        for run in runs
    ]
    return ints(np.concatenate(devices))
