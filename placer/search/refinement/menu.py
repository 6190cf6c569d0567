"""The shapes of move that suit a problem, and how often to try each.

Which shapes help depends on the job: moving single ranks only tears a heavy group apart, and on an
NVSwitch a swap inside a host changes nothing. So each shape gets a share of the work in proportion
to how much its accepted moves have lately changed the smooth time.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from itertools import combinations
from typing import NamedTuple

import numpy as np

from placer.core.arrays import ints
from placer.search.problem import Problem

_TICKETS = 512
_EVEN_SHARE = 0.45  # of the work goes to all shapes alike, so that none is forgotten
_MEMORY = 0.9  # the part of the figures that outlasts a revision
_FIRST_WORK = 100.0  # taken for a shape's move before it has made one
_MOST_PART_PHASES = 4  # the heaviest, along which parts are moved
_MOST_PAIRED_PHASES = 3  # the heaviest, along any two of which they are


class Kind(IntEnum):
    """mover.py has a drawing of each."""

    DEVICES = 0
    RUNS = 1
    NODES = 2
    PARTS = 3
    BORDER = 4


class Shape(NamedTuple):
    """Levels are those of `Nodes`: 0 is the whole cluster."""

    kind: Kind
    scope: int  # the level of the node in which the target is drawn
    is_near_partner: bool  # that node is a partner's, and not the rank's own
    level: int = 0  # of the nodes that are swapped, or between which parts are
    phases: int = 0  # a bit for each phase whose groups make a part


class Menu:
    """The mover draws one of `tickets` for each move. The annealer adds up what came of it."""

    def __init__(self, problem: Problem, level_count: int, keeps_hosts: bool) -> None:
        """With `keeps_hosts`, the ranks that share a host go on sharing one."""
        shapes = (
            _node_swaps(len(problem.tree.tiers) + 1)
            if keeps_hosts
            else _shapes(problem, level_count)
        )
        self.shapes = list(dict.fromkeys(shapes))
        self.tickets = np.zeros(_TICKETS, np.int32)  # each has the number of a shape
        # For each shape
        self.moves = np.ones(len(self.shapes))
        self.work = np.full(len(self.shapes), _FIRST_WORK)
        self.effect = np.zeros(len(self.shapes))
        self.revise()

    def revise(self) -> None:
        """Deal the tickets anew."""
        rate = self.effect / self.work
        total_rate = rate.cumsum()[-1]  # unlike `sum`, this adds alike on every machine
        share = _EVEN_SHARE / len(rate) + (1 - _EVEN_SHARE) * rate / (total_rate or 1)
        ends = (share * self.moves / self.work).cumsum()
        middles = (np.arange(_TICKETS) + 0.5) * (ends[-1] / _TICKETS)
        self.tickets[:] = ints(np.searchsorted(ends, middles))
        # A shape that has no ticket drifts back to how it began.
        self.moves[:] = _MEMORY * self.moves + (1 - _MEMORY)
        self.work[:] = _MEMORY * self.work + (1 - _MEMORY) * _FIRST_WORK
        self.effect *= _MEMORY


def _node_swaps(level_count: int) -> Iterator[Shape]:
    for level in range(1, level_count):
        yield Shape(Kind.NODES, scope=0, is_near_partner=False, level=level)
        yield Shape(Kind.NODES, scope=level - 1, is_near_partner=level > 1, level=level)
        yield Shape(Kind.NODES, scope=level - 1, is_near_partner=False, level=level)


def _shapes(problem: Problem, level_count: int) -> Iterator[Shape]:
    tier_count = len(problem.tree.tiers)
    yield from _node_swaps(level_count)
    if problem.rules.contiguous and tier_count:
        yield Shape(Kind.DEVICES, scope=tier_count, is_near_partner=False)
        for scope in range(tier_count):
            yield Shape(Kind.BORDER, scope, is_near_partner=scope > 0, level=tier_count)
        return

    for scope in range(level_count):
        for kind in (Kind.DEVICES, Kind.RUNS):
            yield Shape(kind, scope, is_near_partner=False)
            yield Shape(kind, scope, is_near_partner=scope > 0)
    for level in range(max(tier_count - 1, 1), tier_count + 1):
        for phases in _part_phases(problem):
            for scope in (0, level - 1, level):
                yield Shape(Kind.PARTS, scope, scope > 0, level, phases)


def _part_phases(problem: Problem) -> Iterator[int]:
    bits = [1 << phase for phase in problem.traffic.heaviest_phases(_MOST_PART_PHASES)]
    yield from bits
    yield from map(sum, combinations(bits[:_MOST_PAIRED_PHASES], 2))
