"""The rulebook as compiled code can ask it: three integers in, and a few numbers out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache

import numpy as np

from placer.core.arrays import Ints, Reals
from placer.cost.collectives.rulebook import Plan, Rulebook
from placer.cost.traffic import Workload

LONGEST_ANSWER = len(Plan._fields)


class Question(IntEnum):
    """What is asked, and then what comes back. Limits and workloads go by their numbers."""

    PLAN = 0  # workload, parts, limits -> the fields of a Plan
    WORST = 1  # limits, other limits -> those of a group that has both
    WITH_NICS = 2  # limits, a count -> those of a part with so many NICs
    CROWDED = 3  # limits -> those of a crowded send
    HOST_PART = 4  # wiring, a bit for each GPU, leaves -> limits, and a span of `cables`


class Oracle:
    """Answers each question once. `cables` and `shares` grow, so read them again after asking."""

    def __init__(self, rulebook: Rulebook, workloads: Sequence[Workload]) -> None:
        self._rulebook, self._workloads = rulebook, workloads
        # The loads of all host parts so far: a cable's first link, and its share of a ring each way
        self.cables: Ints = np.zeros(0, np.int32)
        self.shares: Reals = np.zeros(0)
        self._used = 0  # of their entries
        self.answer: Callable[[int, int, int, int], Sequence[float]] = cache(self._answer)

    def _answer(self, question: int, first: int, second: int, third: int) -> Sequence[float]:
        rulebook = self._rulebook
        match question:
            case Question.PLAN:
                workload = self._workloads[first]
                return rulebook.plan(workload, rulebook.shape(workload, second, third))
            case Question.WORST:
                return [rulebook.number(rulebook.limits[first].worst_with(rulebook.limits[second]))]
            case Question.WITH_NICS:
                return [rulebook.number(rulebook.limits[first].with_nics(second))]
            case Question.CROWDED:
                return [rulebook.number(rulebook.limits[first]._replace(is_crowded=True))]
            case _:
                return self._host_part(first, second, bool(third))

    def _host_part(self, wiring: int, gpu_mask: int, leaves: bool) -> Sequence[float]:
        part = self._rulebook.host_part(wiring, gpu_mask, leaves)
        start, end = self._used, self._used + len(part.cable_shares)
        if end > len(self.cables):
            self.cables = np.resize(self.cables, 2 * end)
            self.shares = np.resize(self.shares, 2 * end)
        self.cables[start:end] = list(part.cable_shares)
        self.shares[start:end] = list(part.cable_shares.values())
        self._used = end
        return part.limits, start, end
