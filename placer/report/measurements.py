"""What was measured on a cluster, how well its figures explain that, and what was found sick."""

from placer.cluster import Cluster
from placer.cluster.parts import Measurement
from placer.core.errors import shortened
from placer.report.wording import LONGEST_NAME_LIST

_MOST_SICK = 3  # in a plan's summary
_FIGURE_NAMES = {
    "nvswitch": "NVLink's rate",
    "nvlinks": "NVLink's rate",
    "pcie": "PCIe's rate",
    "latency": "the latency inside a host",
    "nics": "the NICs' rate",
    "nics.latency": "the NICs' latency",
    "uplink": "uplinks",
    "ops": "factors for single ops",
}


def measured_lines(cluster: Cluster) -> list[str]:
    lines = []
    for each in cluster.measured:
        lines.append(_headline(each))
        lines += [f"Not measured: {note.rstrip('.')}." for note in each.unmeasured]
    return lines


def sick_lines(cluster: Cluster, in_full: bool) -> list[str]:
    lines = [f"Sick: {part.rstrip('.')}." for each in cluster.measured for part in each.sick]
    if in_full or len(lines) <= _MOST_SICK + 1:
        return lines
    rest = f"Sick: {len(lines) - _MOST_SICK:,} more; `placer cluster --faults` lists them all."
    return [*lines[:_MOST_SICK], rest]


def _headline(measurement: Measurement) -> str:
    """Such as "Measured by nccl-tests on n[1-8], 2026-01-29: the NICs' rate."."""
    line = f"Measured by {measurement.by}"
    if measurement.hosts:
        line += f" on {shortened(measurement.hosts, LONGEST_NAME_LIST)}"
    if measurement.date:
        line += f", {measurement.date}"
    names = dict.fromkeys(_FIGURE_NAMES.get(key, key) for key in measurement.figures)
    line += f": {', '.join(names) or 'no figure'}."
    if measurement.error is not None:
        line += f" That explains the timings to within {measurement.error:.1%}, on average."
    return line
