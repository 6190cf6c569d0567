"""How a step's compute and its phases fit together in time. The Time contract adds them up.

    compute   ████████████████████████        the passes of all microbatches, and the update
    window         ├──── hiding ────┤
    phases         ▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▓▓   ▒ in a window, which hides as much as it lasts
                                              ▓ in none, so always exposed

Placements are compared by what they add to the least compute that the cluster allows. A program
without compute has none, and no windows, so that is the plain sum of its phases.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, Reals

NO_WINDOW = -1


class Pace(NamedTuple):
    """A step's compute on each kind of GPU. The slowest rank sets the pace for all."""

    seconds: Reals  # [stage, kind], with the pipeline's bubble
    prefill_seconds: Reals  # [stage, kind]
    stage_of_rank: Ints
    kind_of_device: Ints  # 0 for the fastest
    least_seconds: float  # of any placement
    bubble_seconds: float  # of those, what the slowest stage spends waiting for the others

    @property
    def is_uneven(self) -> bool:
        """Whether it matters which devices are used."""
        return bool(self.seconds.shape[1] > 1)


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    # One entry for each phase
    stretch: Reals  # above 1 for those that also hold up a pipeline while it fills and drains
    window: Ints
    # One entry for each window
    hiding_seconds: Reals
    drag: Reals  # the share of even hidden time that is paid
    pace: Pace | None = None

    @classmethod
    def without_compute(cls, phase_count: int) -> Schedule:
        no_windows = np.full(phase_count, NO_WINDOW, np.int32)
        return cls(np.ones(phase_count), no_windows, np.zeros(0), np.zeros(0))

    def of_phases(self, chosen: Ints) -> Schedule:
        return replace(self, stretch=self.stretch[chosen], window=self.window[chosen])

    def lag(self, placements: Ints) -> Reals:
        """For each row, what its GPUs' compute takes beyond the least."""
        pace = self.pace
        if pace is None or not pace.is_uneven:
            return np.zeros(len(placements))
        seconds = pace.seconds[pace.stage_of_rank, pace.kind_of_device[placements]]
        return np.asarray(seconds.max(axis=1) - pace.least_seconds)

    def tangent(self, phase_times: Reals) -> tuple[Reals, float]:
        """Weights of the phases, and seconds to take off their weighted sum.

        That gives the exposed time at `phase_times`, and never more than it at any other times.
        """
        overflows = self._demand(phase_times) > self.hiding_seconds
        hidden = float(((1 - self.drag) * self.hiding_seconds)[overflows].sum())
        return self._weights(np.where(overflows, 1, self.drag)), hidden

    def exposed_shares(self, phase_times: Reals) -> Reals:
        """What each second of each phase adds to the step. A window's phases share alike."""
        demand = self._demand(phase_times)
        overflow = np.maximum(demand - self.hiding_seconds, 0) / np.where(demand > 0, demand, 1)
        return self._weights(self.drag + (1 - self.drag) * overflow)

    def _demand(self, phase_times: Reals) -> Reals:
        """The time of each window's phases."""
        inside = self.window != NO_WINDOW
        stretched = (self.stretch * phase_times)[inside]
        return np.bincount(self.window[inside], stretched, len(self.drag)).astype(float)

    def _weights(self, of_windows: Reals) -> Reals:
        in_full = 1.0  # stands last, where NO_WINDOW points
        return np.asarray(self.stretch * np.append(of_windows, in_full)[self.window])
