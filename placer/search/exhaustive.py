"""The proven optimum of a small case, by trying every placement."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, ints, unused
from placer.search.problem import Problem

# A case is small if it is no more than eight ranks on eight GPUs, whatever its traffic,
_FEW_PLACEMENTS = math.factorial(8)
_FEW_RANKS = 16  # with the pinned ones
# or if its placements, times the ranks and group members of each, are at most this.
_MOST_WORK = 4_000_000
# This many loose ranks are past both limits already, so no more need counting.
_TOO_MANY_RANKS = 10


class Optimum(NamedTuple):
    device_of: Ints  # the placement to use, which ties for the fastest
    least_seconds: float  # of any placement


def is_small(problem: Problem) -> bool:
    world_size = problem.traffic.world_size
    pinned_ranks = int((problem.rules.pins >= 0).sum())
    loose_ranks, free_devices = world_size - pinned_ranks, len(problem.tree) - pinned_ranks
    placements = math.perm(free_devices, min(loose_ranks, _TOO_MANY_RANKS))
    if placements <= _FEW_PLACEMENTS and world_size <= _FEW_RANKS:
        return True
    work_of_one = len(problem.traffic.groups.members) + world_size
    return placements * work_of_one <= _MOST_WORK


def all_placements(problem: Problem) -> Ints:
    """A row for each placement that follows the rules."""
    rules = problem.rules
    loose_ranks = np.flatnonzero(rules.pins < 0)
    free_devices = ints(unused(len(problem.tree), rules.pins))
    columns = _arrangements(len(free_devices), len(loose_ranks))
    placements = np.tile(ints(rules.pins), (columns.shape[1], 1))
    for rank, column in zip(loose_ranks, columns, strict=True):
        placements[:, rank] = free_devices.take(column)
    if len(rules.kept) or rules.contiguous:
        return placements[rules.allow(problem.tree, placements)]
    return placements


def best_among(problem: Problem, placements: Ints) -> Optimum:
    times = problem.model.time_all(placements)
    row = problem.choose(placements, times.seconds, times.uplink_bytes)
    return Optimum(placements[row], float(times.seconds.min()))


def _arrangements(items: int, length: int) -> Ints:
    """Every column of `length` different numbers below `items`, in lexicographic order.

    This is `itertools.permutations`, built a row at a time, which is far faster.

    >>> _arrangements(3, 2).tolist()
    [[0, 0, 1, 1, 2, 2], [1, 2, 0, 2, 0, 1]]
    """
    dtype = np.min_scalar_type(items)
    if length == 0:
        return np.zeros((0, 1), dtype)
    shorter = _arrangements(items - 1, length - 1)
    first = np.repeat(np.arange(items, dtype=dtype), shorter.shape[1])
    rest = np.tile(shorter.astype(dtype), items)
    return np.vstack((first, rest + (rest >= first)))  # the rest skips the first
