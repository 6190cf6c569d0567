"""A time that no placement can beat, in the cost model.

Each phase needs some time even with the best devices to itself: on its links (`floors`), and for
NCCL's latencies and limits (`alone`). That is loose, because the phases compete for the same
domains and uplinks. `competition` finds the least step for which that cannot be ruled out.

A step never gets shorter when a phase gets longer. So the Time contract makes a bound on the step
from bounds on the phases, also where compute hides some of them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from placer.core.arrays import Reals
from placer.cost.bounds.alone import group_times
from placer.cost.bounds.floors import Floors, floors_of
from placer.cost.bounds.irregular import raised_by_sends
from placer.cost.bounds.meshes import find_meshes
from placer.cost.bounds.tiers import kinds_of_domain, tiers_of_switches
from placer.cost.collectives.best_case import BestCase
from placer.cost.model import CostModel
from placer.cost.time import Clock

_MOST_TIMED_PHASES = 64  # the lighter ones count only with their links


class Bound(NamedTuple):
    seconds: float  # of a step
    link_time: Reals  # of each phase's busiest link


def lower_bound(model: CostModel) -> Bound:
    traffic, network, rulebook = model.traffic, model.network, model.rulebook
    best_case = BestCase(rulebook, network) if rulebook.has_choices else None
    domains, kind_of_domain = kinds_of_domain(network)
    floors = floors_of(traffic, domains, best_case)

    is_divided = len(kind_of_domain) > 1
    if is_divided:
        link_time = raised_by_sends(floors.link_time, traffic, domains, network.is_railed)
        floors = Floors(link_time, np.maximum(link_time, floors.link_time_if_cut), floors.volumes)

    least = floors.link_time.copy()
    timed = best_case if rulebook.has_latency else None
    for phase in traffic.heaviest_phases(_MOST_TIMED_PHASES if timed else 0):
        groups = np.arange(*traffic.phase_starts[phase : phase + 2])
        least[phase] = group_times(traffic, timed, floors, groups, is_axis=False).least

    clock = Clock(model.schedule)
    meshes = find_meshes(traffic) if is_divided else []
    if not meshes:
        return Bound(clock.step_seconds(least, np.zeros(len(least))), floors.link_time)

    from placer.cost.bounds.competition import Competition

    alone = []
    for mesh in meshes:
        times = [group_times(traffic, timed, floors, axis.groups, True) for axis in mesh.axes]
        for axis, each in zip(mesh.axes, times, strict=True):
            least[axis.phase] = max(least[axis.phase], each.least)
        alone.append(times)
    tiers = tiers_of_switches(network, kind_of_domain)
    competition = Competition(meshes, alone, floors, least, domains, tiers)
    seconds = competition.least_step(clock)
    return Bound(seconds, floors.link_time if timed else competition.least_of_each_phase())
