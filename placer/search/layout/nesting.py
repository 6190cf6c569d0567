"""Nestings: the orders in which a mesh's ranks can be laid in a row.

A nesting is a row of steps, innermost first. It begins with each rank as a tile of its own, and
each step joins a prime number of tiles along one axis. So an axis may be split any number of times.
On the mesh dp=4, tp=2, where tp joins ranks 0 and 1:

    nesting               the row of ranks
    tp:2  dp:2  dp:2      0 1 2 3 4 5 6 7
    dp:2  tp:2  dp:2      0 2 1 3 4 6 5 7
    dp:2  dp:2  tp:2      0 2 4 6 1 3 5 7

Ranks that stand close in the row get devices that are close, so inner steps get the fast links.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from placer.program.tiles import WHOLE


class Step(NamedTuple):
    axis: int
    factor: int  # how many tiles it joins into one
    most_ranks: int = WHOLE  # of a tile that it makes


Nesting = tuple[Step, ...]


class _Shift(NamedTuple):
    """Some steps that follow each other, taken out of a nesting and put back elsewhere."""

    start: int  # where the first of them stood
    length: int
    new_start: int


def steps_along(axis: int, extent: int) -> Nesting:
    """The steps that join `extent` tiles along one axis, the smallest first.

    >>> [step.factor for step in steps_along(0, 12)]
    [2, 2, 3]
    """
    for factor in range(2, math.isqrt(extent) + 1):
        if extent % factor == 0:
            return Step(axis, factor), *steps_along(axis, extent // factor)
    return (Step(axis, extent),)


def capped(nesting: Nesting, most_ranks: int) -> Nesting:
    """The same steps, for groups of unequal sizes: each makes only the tiles that fit the cap.

    So narrow groups go on to the next axis where wide ones have filled their tiles already. An
    axis's last step joins all that is left of a group.
    """
    last_step = {step.axis: place for place, step in enumerate(nesting)}
    return tuple(
        Step(step.axis, WHOLE if place == last_step[step.axis] else step.factor, most_ranks)
        for place, step in enumerate(nesting)
    )


def reorderings(nesting: Nesting, inner_steps: int) -> Iterator[Nesting]:
    """The nestings that differ from this one by a single shift of steps along one axis.

    Shifts that change the `inner_steps` innermost steps come first. Among those, the short ones do,
    and then the ones that begin nearest to the end of the inner steps.
    """

    def priority(shift: _Shift) -> tuple[bool, int, int]:
        first_changed = min(shift.start, shift.new_start)
        keeps_inner_steps = first_changed >= inner_steps
        return keeps_inner_steps, shift.length, abs(first_changed - inner_steps)

    for shift in sorted(_shifts(nesting), key=priority):
        end = shift.start + shift.length
        shifted = nesting[shift.start : end]
        rest = nesting[: shift.start] + nesting[end:]
        yield rest[: shift.new_start] + shifted + rest[shift.new_start :]


def _shifts(nesting: Nesting) -> Iterator[_Shift]:
    """For each run of steps along one axis: its first steps inward, and its last ones outward."""
    run_start = 0
    for _, run in groupby(nesting, key=lambda step: step.axis):
        run_end = run_start + len(list(run))
        for length in range(1, run_end - run_start + 1):
            for new_start in range(run_start):
                yield _Shift(run_start, length, new_start)
            tail_start = run_end - length
            for new_start in range(tail_start + 1, len(nesting) - length + 1):
                yield _Shift(tail_start, length, new_start)
        run_start = run_end
