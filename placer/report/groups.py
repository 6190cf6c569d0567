"""The summary's table: where the heaviest sets of groups landed, and the link that limits each.

A set of groups is what an op runs on, such as all the groups of one mesh axis:

    tp  GPUs 0,1 | 2,3 | 4,5 | 6,7  over NVLink (100 GB/s)
    dp  GPUs 0,2,4,6 | 1,3,5,7      over PCIe bridges (24 GB/s)

On a fabric a row also says what crosses rails, and which faulty cable is at its link.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Groups, ints
from placer.cost.lowering import traffic_of
from placer.cost.time import PhaseTimes
from placer.network.wiring import Link
from placer.placement import Placement
from placer.program import Op, Program
from placer.report.wording import counted, counted_range, number_range, rate

_MOST_ROWS = 6
_MOST_LISTED_DEVICES = 16


class _Row(NamedTuple):
    label: str
    whereabouts: str
    link: Link
    remarks: list[str]


def group_lines(placement: Placement) -> list[str]:
    program = placement.program
    ops_on: dict[Groups, list[Op]] = defaultdict(list)
    for op in program.ops:
        ops_on[program.groups_of(op)].append(op)
    own_phases = _own_phases(placement)
    heaviest_first = sorted(ops_on, key=lambda groups: -_exposed_bytes(program, ops_on[groups]))

    rows = []
    network = placement.network
    on_fabric = None
    if network.fabric:
        from placer.report.fabric.remarks import Remarks

        on_fabric = Remarks(placement)
    for groups in heaviest_first[:_MOST_ROWS]:
        ops = ops_on[groups]
        busiest = _busiest_link(placement, ops, own_phases.get(groups))
        if busiest is None:
            continue
        [link] = network.describe(ints([busiest]))
        remarks: list[str] = []
        if on_fabric:
            link, remarks = on_fabric.about(ops, busiest, link)
        rows.append(_Row(ops[0].label, _whereabouts(placement, groups), link, remarks))
    lines = _aligned(rows)
    if len(ops_on) > _MOST_ROWS:
        lines.append(f"  and {counted(len(ops_on) - _MOST_ROWS, 'lighter set')} of groups")
    return lines


def _exposed_bytes(program: Program, ops: list[Op]) -> float:
    """A rough weight, by which the rows are sorted."""
    return sum(max(op.sizes(program.batch), default=0) * op.count * op.exposed for op in ops)


def _own_phases(placement: Placement) -> dict[Groups, PhaseTimes]:
    """The times of each set of groups that shares no phase with another, as the step has them."""
    program, traffic = placement.program, placement.model.traffic
    sets_in_phase: dict[int, set[Groups]] = defaultdict(set)
    first_group = 0
    for batch in traffic.batches:
        ops = (program.ops[call.position] for call in batch.calls)
        sets_in_phase[int(traffic.phase[first_group])].update(map(program.groups_of, ops))
        first_group += batch.group_count
    sharing = {groups for sets in sets_in_phase.values() if len(sets) > 1 for groups in sets}
    phases_of: dict[Groups, list[int]] = defaultdict(list)
    for phase, sets in sets_in_phase.items():
        for groups in sets - sharing:
            phases_of[groups].append(phase)
    if not phases_of:
        return {}
    times = placement.model.score(placement.device_of).phases
    return {
        groups: PhaseTimes._make(column[phases] for column in times)
        for groups, phases in phases_of.items()
    }


def _busiest_link(placement: Placement, ops: list[Op], phases: PhaseTimes | None) -> int | None:
    """The link that would be busy for longest if only these ops ran. None if they send nothing."""
    if phases is None:
        model = placement.model.with_traffic(traffic_of(placement.program, ops))
        phases = model.score(placement.device_of).phases
    if not phases.link_time.any():
        return None
    return int(phases.busiest_link[phases.link_time.argmax()])


def _aligned(rows: list[_Row]) -> list[str]:
    label_width = max((len(row.label) for row in rows), default=0)
    whereabouts_width = max((len(row.whereabouts) for row in rows), default=0)
    lines = []
    for row in rows:
        lines.append(
            f"  {row.label:{label_width}}  {row.whereabouts:{whereabouts_width}}"
            f"  over {row.link.medium} ({rate(row.link.bandwidth)})"
        )
        lines += [f"  {'':{label_width}}  {remark}" for remark in row.remarks]
    return lines


def _whereabouts(placement: Placement, groups: Groups) -> str:
    host_of_rank = placement.network.devices.host[placement.device_of]
    is_on_one_host = np.ptp(host_of_rank) == 0
    if is_on_one_host and len(groups.members) <= _MOST_LISTED_DEVICES:
        return _listed_devices(placement, groups)
    return _spread(placement, groups)


def _listed_devices(placement: Placement, groups: Groups) -> str:
    """Such as "GPUs 0,1 | 2,3"."""
    index_of_rank = placement.network.devices.index[placement.device_of]
    indices = Groups(index_of_rank[groups.members], groups.starts).to_lists()
    noun = "GPUs" if placement.device_type == "gpu" else "workers"
    return f"{noun} " + " | ".join(",".join(map(str, group)) for group in indices)


def _spread(placement: Placement, groups: Groups) -> str:
    """Such as "4 groups of 16, each on 4 to 5 hosts in 1 NVLink domain"."""
    devices = placement.network.devices
    host_counts = groups.distinct(devices.host[placement.device_of])
    domain_counts = groups.distinct(devices.domain[placement.device_of])
    on = "each on" if len(groups) > 1 else "on"
    text = f"{counted(len(groups), 'group')} of {number_range(groups.sizes.tolist())}"
    text += f", {on} {counted_range(host_counts.tolist(), 'host')}"
    if (domain_counts != host_counts).any():
        text += f" in {counted_range(domain_counts.tolist(), 'NVLink domain')}"
    return text
