"""What the axes of a job's meshes cost each other, by competing for domains and for uplinks."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from placer.core.arrays import Reals
from placer.cost.bounds.alone import GroupTimes
from placer.cost.bounds.floors import Floors
from placer.cost.bounds.frontier import Choice, Test, cheapest_unrefuted, lowest_alone
from placer.cost.bounds.ladders import Volumes, critical_times, ladder_of, rung_seconds
from placer.cost.bounds.meshes import Mesh
from placer.cost.bounds.seating import Seating
from placer.cost.bounds.tiers import Domains, Switches
from placer.cost.time import Clock

# In the steps that `Seating` counts
_MOST_WORK = 1_200_000
_WORK_OF_A_TEST = 150


class Competition:
    """`alone` has the times of each mesh's axes, and `least` each phase's least time so far."""

    def __init__(
        self,
        meshes: list[Mesh],
        alone: list[list[GroupTimes]],
        floors: Floors,
        least: Reals,
        domains: Domains,
        tiers: list[Switches],
    ) -> None:
        axes_of_meshes = [
            [
                (axis, Volumes.of(axis, floors), times)
                for axis, times in zip(mesh.axes, times_of_axes, strict=True)
            ]
            for mesh, times_of_axes in zip(meshes, alone, strict=True)
        ]
        critical: dict[int, list[Reals]] = defaultdict(list)
        for axes in axes_of_meshes:
            for axis, volumes, times in axes:
                critical[axis.phase].append(critical_times(axis, volumes, times, domains, tiers))
        self._phases, self._least = list(critical), least
        seconds = {
            phase: rung_seconds(np.concatenate(times), least[phase])
            for phase, times in critical.items()
        }
        self._ladders: list[list[float]] = [each.tolist() for each in seconds.values()]

        self._seatings = []
        for mesh, axes in zip(meshes, axes_of_meshes, strict=True):
            ladders = [
                ladder_of(axis, volumes, times, seconds[axis.phase], self._phases.index(axis.phase))
                for axis, volumes, times in axes
            ]
            self._seatings.append(Seating(mesh, ladders, domains, tiers))
        self._test_count = 0
        self._tests: list[Test] = [partial(self._is_possible, with_switches=False)]
        if tiers:
            self._tests.append(partial(self._is_possible, with_switches=True))

    def least_of_each_phase(self) -> Reals:
        """Each phase's least time, whatever the others take."""
        least = self._least.copy()
        for position, phase in enumerate(self._phases):
            rung = lowest_alone(self._ladders, position, self._tests[-1])
            least[phase] = self._ladders[position][rung]
        return least

    def least_step(self, clock: Clock) -> float:
        """The least that all phases together add to a step."""
        seconds, no_latency = self._least.copy(), np.zeros(len(self._least))

        def price(choice: Choice) -> float:
            for phase, ladder, rung in zip(self._phases, self._ladders, choice, strict=True):
                seconds[phase] = ladder[rung]
            return float(clock.step_seconds(seconds, no_latency))

        return cheapest_unrefuted(self._ladders, price, self._tests, self._is_spent)

    def allows(self, seconds: Reals) -> bool:
        """Whether the phases might take these times. If not, no placement is that fast in all."""
        choice = [
            bisect_right(ladder, seconds[phase]) - 1
            for phase, ladder in zip(self._phases, self._ladders, strict=True)
        ]
        return bool((seconds >= self._least).all()) and self._tests[-1](choice)

    def _is_possible(self, choice: Sequence[int], with_switches: bool) -> bool:
        self._test_count += 1
        return all(seating.is_possible(choice, with_switches) for seating in self._seatings)

    def _is_spent(self) -> bool:
        work: int = sum(seating.work for seating in self._seatings)
        return work + self._test_count * _WORK_OF_A_TEST > _MOST_WORK
