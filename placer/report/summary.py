"""The few lines that `placer map` prints: what each group got, and what that gains."""

from __future__ import annotations

import shlex

import numpy as np

from placer.core import cuda_mask, hostlist
from placer.placement import Placement
from placer.report.groups import group_lines
from placer.report.measurements import measured_lines, sick_lines
from placer.report.verdict import details, headline
from placer.report.wording import counted

# Past either limit, the heading counts the hosts and does not name them.
_MOST_NAMED_HOSTS = 64
_LONGEST_HOST_LIST = 40  # characters


def summary(placement: Placement, mapping_path: str = "MAPPING") -> str:
    """`mapping_path` is where the mapping was saved, for a command that starts it."""
    lines = [heading(placement), *headline(placement), *group_lines(placement), *details(placement)]
    if clash := placement.shared_remainder():
        lines += [
            f"{clash}. Plan with --contiguous, or if the script goes by LOCAL_RANK, start it with:",
            f"  placer exec {shlex.quote(mapping_path)} --uses-local-rank -- COMMAND",
        ]
    lines.extend(caveats(placement))
    return "\n".join(lines)


def heading(placement: Placement) -> str:
    """Such as "8 ranks on 8 of 16 usable GPUs, on n[1-2]"."""
    ranks = counted(placement.world_size, "rank")
    hosts = used_hosts(placement)
    if placement.device_type == "cpu":
        return f"{ranks} on CPU workers of {hosts}; this cluster has no GPU"
    usable = counted(len(placement.network), "usable GPU")
    return f"{ranks} on {placement.world_size:,} of {usable}, on {hosts}"


def caveats(placement: Placement) -> list[str]:
    """What was measured, what the plan took for granted, and what it left aside."""
    lines = [*measured_lines(placement.cluster), *sick_lines(placement.cluster, in_full=False)]
    lines += assumed_lines(placement.assumed)
    if cuda_mask.is_set() and len(placement.cluster.usable_hosts()) > 1:
        lines.append(
            f"{cuda_mask.VARIABLE} describes one host, so it was not applied; "
            "--devices limits all hosts."
        )
    return lines


def assumed_lines(assumed: tuple[str, ...]) -> list[str]:
    return [f"Assumed: {note.rstrip('.')}." for note in assumed]


def used_hosts(placement: Placement) -> str:
    """The names of the hosts that hold a rank, or their number if the names are too long."""
    host_of_rank = placement.network.devices.host[placement.device_of]
    used = np.flatnonzero(np.bincount(host_of_rank))
    if len(used) <= _MOST_NAMED_HOSTS:
        names = [placement.cluster.hosts[host].name for host in used]
        folded = hostlist.fold(sorted(names, key=hostlist.name_order))
        if len(folded) <= _LONGEST_HOST_LIST:
            return folded
    return counted(len(used), "host")
