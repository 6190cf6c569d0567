"""The time of a layout's whole step, by the cost model, in three ways that are ever more work:

- `least_seconds` is compute alone, which no placement beats.
- `seconds` has the ranks in their own order.
- `placed` follows the search of `placer map --effort fast`.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Hashable
from functools import cache, partial
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np

from placer.cluster.hardware.speeds import speed_of
from placer.core.arrays import Ints, ints
from placer.cost.collectives.rulebook import Rulebook
from placer.cost.compute.pacing import pace_of, work_times
from placer.cost.model import CostModel
from placer.cost.schedule import Pace
from placer.cost.score import Score
from placer.cost.time import PhaseTimes
from placer.cost.traffic import Traffic
from placer.network.tree import Tree
from placer.planner import place
from placer.program import Program
from placer.program.sources.model.architecture import Architecture
from placer.program.sources.model.layout import Layout
from placer.program.sources.model.step import model_program
from placer.program.sources.model.traffic import step_traffic
from placer.program.sources.model.work.schedule import compute_of
from placer.search.layout.seating import Seating, Style
from placer.suggestion.gpus import Pool
from placer.suggestion.speeds import USUAL_TFLOPS, speed_or_guess
from placer.suggestion.tuning import Sized


class Suggestion(NamedTuple):
    layout: Layout
    memory: int  # bytes on its fullest GPU
    total_seconds: float
    communication_seconds: float  # what is not hidden, as `seconds` in a mapping's cost
    bubble_seconds: float
    first_token_seconds: float | None  # in serving


class Pricer:
    """Prices the layouts of one model on one pool of GPUs. `tflops` is from --tflops."""

    def __init__(self, model: Architecture, pool: Pool, tflops: float | None) -> None:
        self._model = model
        self._network = pool.network
        self._rulebook = Rulebook(pool.network)  # it remembers NCCL's choices for all layouts
        self._tree = Tree(pool.network)
        self._speeds = cache(partial(speed_or_guess, tflops=tflops))
        self._compute = cache(partial(compute_of, model))
        self._seating = cache(self._seating_for)
        self._timed_phases: dict[Hashable, list[float]] = {}
        self.least_seconds = cache(self._least_seconds)
        self.seconds = cache(self._seconds)

        is_listed = pool.network.per_device(
            lambda wiring, gpu: bool(speed_of(wiring.gpus[gpu].model))
        )
        self.assumed_tflops = USUAL_TFLOPS if tflops is None and not is_listed.all() else None

    def placed(self, sized: Sized) -> Suggestion:
        program = model_program(self._model, sized.layout)
        cost = place(program, self._network.cluster, effort="fast", speeds=self._speeds).cost
        assert cost.total_seconds is not None
        return Suggestion(
            sized.layout,
            sized.memory,
            cost.total_seconds,
            cost.seconds,
            self._pace(sized.layout).bubble_seconds,
            cost.first_token_seconds,
        )

    def _least_seconds(self, layout: Layout) -> float:
        return self._pace(layout).least_seconds

    def _seconds(self, layout: Layout) -> float:
        settled = layout.settled(self._model)
        traffic = step_traffic(self._model, settled)
        program = Program(
            mesh=settled.mesh,
            groups=traffic.groups,
            ops=tuple(traffic.ops),
            compute=self._compute(settled),
        )
        cost_model = CostModel.of(program, self._network, self._speeds, self._rulebook)
        device_of = self._seating(layout.world_size).devices(_tile_sizes(settled), Style())
        return self.least_seconds(layout) + self._score(cost_model, device_of).seconds

    def _score(self, model: CostModel, device_of: Ints) -> Score:
        """Turning a knob leaves most phases as they were, and those are not timed again."""
        traffic = model.traffic
        keys = [_key_of(traffic, phase, device_of) for phase in range(traffic.phase_count)]
        new = [phase for phase, key in enumerate(keys) if key not in self._timed_phases]
        if new:
            times = model.of_phases(ints(new)).score(device_of).phases
            for row, phase in enumerate(new):
                self._timed_phases[keys[phase]] = [column[row] for column in times]
        if not keys:
            return model.score(device_of)
        columns = zip(*(self._timed_phases[key] for key in keys), strict=True)
        return Score(device_of, PhaseTimes._make(map(np.array, columns)), model.schedule)

    def _pace(self, layout: Layout) -> Pace:
        settled = layout.settled(self._model)
        silent = Program(mesh=settled.mesh, ops=(), compute=self._compute(settled))
        times = work_times(silent, self._network, self._speeds)
        assert times is not None  # here every GPU has a speed
        return pace_of(times)

    def _seating_for(self, world_size: int) -> Seating:
        no_pins = np.full(world_size, -1, np.int32)
        return Seating(self._tree, no_pins)


def _key_of(traffic: Traffic, phase: int, device_of: Ints) -> Hashable:
    """All that a phase's time depends on, with a hash for its arrays."""
    own = slice(*traffic.phase_starts[phase : phase + 2])
    groups, first_workload = traffic.groups_in(phase), traffic.workload[own].min()
    columns = (
        device_of.take(groups.members),
        groups.starts,
        traffic.pattern[own],
        traffic.volume[own],
        traffic.sends_before[own],
        traffic.origin[own] - own.start,
        traffic.workload[own] - first_workload,
    )
    workloads = tuple(
        each._replace(calls=tuple(call._replace(position=0) for call in each.calls))
        for each in traffic.workloads[first_workload : traffic.workload[own].max() + 1]
    )
    return tuple(zlib.crc32(column.data) for column in columns), workloads


def _tile_sizes(layout: Layout) -> list[int]:
    """The runs of ranks that had better stay in one domain: the inner axes, and all experts."""
    inner_first = reversed(layout.mesh.values())
    all_experts = math.lcm(layout.tp, layout.ep * layout.expert_tp)
    return sorted({*accumulate(inner_first, mul, initial=1), all_experts})
