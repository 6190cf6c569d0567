"""A time that no placement can beat, in the cost model.

Each phase needs some time even with the best devices to itself: on its links (`floors`, `pcie`,
`mixed`), for sends among many partners (`irregular`), and for NCCL's latencies and limits
(`alone`). That is loose, because the phases compete for the same domains and uplinks. `competition`
finds the least step for which that cannot be ruled out.

A step never gets shorter when a phase gets longer. So the Time contract makes a bound on the step
from bounds on the phases, also where compute hides some of them.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Reals, ints
from placer.cost.bounds.alone import least_of_phases
from placer.cost.bounds.competition import Competition
from placer.cost.bounds.floors import floors_of
from placer.cost.bounds.irregular import raised_by_sends
from placer.cost.bounds.meshes import find_meshes
from placer.cost.bounds.mixed import raised_by_slow_devices
from placer.cost.bounds.pcie import Pcie
from placer.cost.bounds.tiers import kinds_of_domain, tiers_of_switches
from placer.cost.collectives.best_case import BestCase
from placer.cost.model import CostModel
from placer.cost.time import Clock
from placer.cost.traffic import Traffic, Workload


class Bound(NamedTuple):
    seconds: float  # of a step
    link_time: Reals  # of each phase's busiest link


def lower_bound(model: CostModel) -> Bound:
    traffic, network, clock = model.traffic, model.network, Clock(model.schedule)
    if model.rulebook.has_choices:
        traffic = _with_equal_workloads_as_one(traffic)
    domains, kind_of_domain = kinds_of_domain(network)
    capacity, most_nics = int(domains.capacity.max()), int(domains.nic_count.max())
    best_case = BestCase(model.rulebook, network, capacity, most_nics)
    floors = floors_of(traffic, domains, best_case, Pcie.of(network))
    floors = floors.raised_to(raised_by_slow_devices(floors, traffic, network))

    meshes, tiers = [], []
    if len(kind_of_domain) > 1:
        meshes, tiers = find_meshes(traffic), tiers_of_switches(network, domains, kind_of_domain)
        floors = floors.raised_to(
            raised_by_sends(floors.link_time, traffic, domains, tiers, network.is_railed)
        )
    least = least_of_phases(traffic, best_case, floors)
    if not meshes:
        return Bound(clock.step_seconds(least, np.zeros(len(least))), floors.link_time)

    competition = Competition(traffic, meshes, best_case, floors, least, domains, tiers)
    seconds = competition.least_step(clock)
    if best_case.has_latency:  # the competition's times are then more than the links'
        return Bound(seconds, floors.link_time)
    return Bound(seconds, competition.least_of_each_phase())


def _with_equal_workloads_as_one(traffic: Traffic) -> Traffic:
    """A trace may have an op for each group. Their workloads then differ only in ops' positions."""
    numbers: dict[Hashable, int] = {}
    workloads: list[Workload] = []
    new_number = []
    for workload in traffic.workloads:
        calls = tuple((call.op, call.size, call.repeats) for call in workload.calls)
        key = calls, workload.members, workload.scale
        new_number.append(numbers.setdefault(key, len(numbers)))
        if len(workloads) < len(numbers):
            workloads.append(workload)
    if len(workloads) == len(traffic.workloads):
        return traffic
    return replace(traffic, workload=ints(new_number)[traffic.workload], workloads=tuple(workloads))
