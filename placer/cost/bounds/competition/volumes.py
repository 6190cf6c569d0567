"""The fewest bytes that a group of an axis puts on each kind of link.

That depends on the algorithm which NCCL chooses. Between two hosts, a tree sends about half of what
a ring does. But a group in small parts has many, and then large calls run as rings.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from placer.cost.bounds.floors import Floors
from placer.cost.bounds.meshes import Axis, Mesh
from placer.cost.collectives.best_case import LARGEST_EXACT_PART, BestCase
from placer.cost.traffic import Pattern, Traffic

_MOST_WORKLOADS = 4  # of an axis; with more, any algorithm is taken to be possible


class Volumes(NamedTuple):
    """Those of `GroupVolumes`, each the least of an axis's groups."""

    uncut: float
    inside: float
    outward: float
    across: float


def volumes_of(
    axis: Axis, mesh: Mesh, traffic: Traffic, floors: Floors, best_case: BestCase
) -> dict[int, Volumes]:
    """The volumes for some limits on the size of a part, which rise up to a domain's capacity."""
    always = Volumes._make(float(each[axis.groups].min()) for each in floors.volumes)
    if axis.pattern is not Pattern.RING or not best_case.has_algorithms:
        return {best_case.capacity: always}
    workloads = np.flatnonzero(np.bincount(traffic.workload[axis.groups]))
    if len(workloads) > _MOST_WORKLOADS:
        return {best_case.capacity: always}

    volume = float(traffic.volume[axis.groups].min())
    volumes = {}
    for limit in _part_limits(axis, mesh, best_case.capacity):
        loads = [best_case.chosen_loads(traffic.workloads[each], limit) for each in workloads]
        _, *if_cut = np.min(loads, axis=0) * volume
        volumes[limit] = Volumes(always.uncut, *np.maximum(if_cut, always[1:]).tolist())
    return volumes


def _part_limits(axis: Axis, mesh: Mesh, capacity: int) -> list[int]:
    """The small ones among those that whole islands of the other axes can leave, and none."""
    limits = {capacity}
    for other in mesh.axes:
        if other.twin != axis.twin:
            limits |= {limit // other.size for limit in limits}
    small = {limit for limit in limits if 0 < limit <= min(LARGEST_EXACT_PART, axis.size - 1)}
    return sorted({*small, capacity})
