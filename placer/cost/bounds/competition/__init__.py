"""What the axes of a job's meshes cost each other, by competing for domains and for uplinks.

Each axis's phase gets a ladder of times to try (`ladders`). A choice of one rung for each is
refuted if the mesh cannot be seated within those times (`refuter`). The bound is the cheapest
choice that is not refuted (`frontier`).
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from placer.core.arrays import Reals
from placer.cost.bounds.alone import group_times
from placer.cost.bounds.competition.frontier import Choice, Test, cheapest_unrefuted, lowest_alone
from placer.cost.bounds.competition.ladders import critical_times, ladder_of, rung_seconds
from placer.cost.bounds.competition.refuter import Refuter
from placer.cost.bounds.competition.volumes import volumes_of
from placer.cost.bounds.floors import Floors
from placer.cost.bounds.meshes import Mesh
from placer.cost.bounds.tiers import Domains, Switches
from placer.cost.collectives.best_case import BestCase
from placer.cost.time import Clock
from placer.cost.traffic import Traffic

# In the steps that `Refuter` counts
_MOST_WORK = 1_200_000
_WORK_OF_A_TEST = 150


class Competition:
    """`least` has each phase's least time so far, and `tiers` those above the domains."""

    def __init__(
        self,
        traffic: Traffic,
        meshes: list[Mesh],
        best_case: BestCase,
        floors: Floors,
        least: Reals,
        domains: Domains,
        tiers: list[Switches],
    ) -> None:
        self._least = least.copy()
        critical: dict[int, list[Reals]] = defaultdict(list)
        axes_of_meshes = []
        for mesh in meshes:
            axes = []
            for axis in mesh.axes:
                alone = group_times(traffic, best_case, floors, axis.groups, is_axis=True)
                volumes = volumes_of(axis, mesh, traffic, floors, best_case)
                self._least[axis.phase] = max(self._least[axis.phase], alone.least)
                for each in dict.fromkeys(volumes.values()):
                    critical[axis.phase].append(critical_times(axis, each, alone, domains, tiers))
                axes.append((axis, volumes, alone))
            axes_of_meshes.append(axes)

        self._phases = list(critical)
        seconds = {
            phase: rung_seconds(np.concatenate(times), self._least[phase])
            for phase, times in critical.items()
        }
        self._ladders: list[list[float]] = [each.tolist() for each in seconds.values()]
        self._refuters = []
        for mesh, axes in zip(meshes, axes_of_meshes, strict=True):
            ladders = [
                ladder_of(axis, volumes, alone, seconds[axis.phase], self._phases.index(axis.phase))
                for axis, volumes, alone in axes
            ]
            self._refuters.append(Refuter(mesh, ladders, domains, tiers))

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
        return all(refuter.is_possible(choice, with_switches) for refuter in self._refuters)

    def _is_spent(self) -> bool:
        work: int = sum(refuter.work_done() for refuter in self._refuters)
        return work + self._test_count * _WORK_OF_A_TEST > _MOST_WORK
