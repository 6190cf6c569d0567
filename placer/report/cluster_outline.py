"""`placer cluster --show`: switches and hosts as an outline, each machine's parts, and what is odd.

Switches or hosts that look alike, with all that is below them, fold into one line:

    4 usable hosts, 32 devices
    └── leaf[0-1]  2 x switch, uplink 400 GB/s
        └── n[0-3]  2 x dgx-h100 each

A fabric is no tree, so `fabric/outline.py` sums it up instead, and lists its faulty cables.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from rich.console import Group
from rich.text import Text
from rich.tree import Tree

from placer.cluster import Cluster
from placer.cluster.parts import Bridge, Host, Machine
from placer.report.fabric.faults import find_faults
from placer.report.fabric.outline import fault_lines, shape_lines
from placer.report.fabric.survey import Survey
from placer.report.measurements import sick_lines
from placer.report.oddities import oddities
from placer.report.wording import counted, folded_names, rate

_MOST_BRANCHES = 24  # below one switch
_MOST_MACHINES = 24
_MOST_MACHINES_OF_A_FABRIC, _MOST_ODDITIES_OF_A_FABRIC = 2, 4
_GIB = 2**30


class _Branch(NamedTuple):
    """Like switches or hosts. Two branches with the same `shape` fold into one."""

    names: tuple[str, ...]
    text: str
    below: tuple[_Branch, ...] = ()

    @property
    def shape(self) -> Hashable:
        """All that is shown but the names."""
        return self.text, tuple((len(branch.names), branch.shape) for branch in self.below)


class _Part(NamedTuple):
    """A link of a machine."""

    kind: str
    bandwidth: float | None
    where: str


def outline(cluster: Cluster) -> Group:
    hosts = cluster.usable_hosts()
    devices = sum(len(cluster.free_devices(host)) for host in hosts)
    title = f"{counted(len(hosts), 'usable host')}, {counted(devices, 'device')}"
    network = Tree(Text(title, "bold"))
    host_counts = Counter(host.machine or "" for host in hosts)
    warnings = _oddity_lines(cluster)
    if cluster.is_fabric:
        survey = Survey(cluster)
        for line in shape_lines(survey):
            network.add(line)
        names = [name for name, _ in host_counts.most_common(_MOST_MACHINES_OF_A_FABRIC)]
        if left_out := warnings[_MOST_ODDITIES_OF_A_FABRIC:]:
            rest = Text(f"and {len(left_out):,} more; --faults lists them all", "dim")
            warnings = [*warnings[:_MOST_ODDITIES_OF_A_FABRIC], rest]
        if faults := find_faults(survey):
            warnings += fault_lines(faults, in_full=False)
        elif any(survey.parents.values()):  # a scheduler's tree knows nothing of cables
            warnings.append(Text("No cable is slow, missing or miswired, going by its twins."))
    else:
        _add_branches(network, _top_branches(cluster), parent_count=1)
        names = list(host_counts)[:_MOST_MACHINES]
    machines = [_machine_outline(name, cluster.machines[name]) for name in names]
    return Group(network, *machines, *warnings)


def all_faults(cluster: Cluster) -> list[str]:
    """`placer cluster --faults`: a line for all that is odd, however much that is."""
    lines = _oddity_lines(cluster)
    if cluster.is_fabric:
        lines += fault_lines(find_faults(Survey(cluster)), in_full=True)
    return [*(line.plain for line in lines), *sick_lines(cluster, in_full=True)] or [
        "Nothing is odd."
    ]


def _oddity_lines(cluster: Cluster) -> list[Text]:
    return [Text(f"Odd: {oddity}", "yellow") for oddity in oddities(cluster)]


def _top_branches(cluster: Cluster) -> tuple[_Branch, ...]:
    uplinks, assumed = cluster.uplinks(), set(cluster.assumed_uplinks())
    below: dict[str | None, list[_Branch]] = defaultdict(list)  # by switch; None is the top
    for host in cluster.hosts:
        below[host.switch].append(_Branch((host.name,), _host_text(cluster, host)))
    for switch in reversed(cluster.switches_top_down()):
        text = "NVLink switch" if switch.nvlink else "switch"
        uplink = uplinks.get(switch.name, math.inf)
        if uplink < math.inf:
            text += f", uplink {rate(uplink)}"
            if switch.name in assumed:
                text += " (assumed)"
        below[switch.parent].append(_Branch((switch.name,), text, _folded(below[switch.name])))
    return _folded(below[None])


def _host_text(cluster: Cluster, host: Host) -> str:
    busy = [use.gpu for use in host.in_use if use.left_out]
    if host.free == ():
        return f"{host.machine}, {_numbers(busy)} busy" if busy else "not used"
    text = str(host.machine)
    free = cluster.free_devices(host)
    if len(free) < cluster.machine_of(host).gpus:
        text += f", only {_numbers(free)} free"
    if busy:
        text += f", {_numbers(busy)} busy"
    if host.clique:
        text += f", clique {host.clique}"
    return text


def _folded(branches: list[_Branch]) -> tuple[_Branch, ...]:
    """One branch for each shape, the commonest first."""
    by_shape: dict[Hashable, list[_Branch]] = defaultdict(list)
    for branch in sorted(branches, key=lambda branch: branch.text):
        by_shape[branch.shape].append(branch)
    merged = [_merged(twins) for twins in by_shape.values()]
    return tuple(sorted(merged, key=lambda branch: (-len(branch.names), branch.text)))


def _merged(twins: list[_Branch]) -> _Branch:
    """Branches of one shape as one. Their first children merge, then their second, and so on."""
    names = tuple(name for twin in twins for name in twin.names)
    children_by_place = zip(*(twin.below for twin in twins), strict=True)
    below = tuple(_merged(list(children)) for children in children_by_place)
    return _Branch(names, twins[0].text, below)


def _add_branches(parent: Tree, branches: tuple[_Branch, ...], parent_count: int) -> None:
    """`parent_count` is the number of switches that are folded into `parent`."""
    for branch in branches[:_MOST_BRANCHES]:
        text = branch.text
        if len(branch.names) > parent_count:
            text = f"{len(branch.names) // parent_count} x {text}"
        if parent_count > 1:
            text += " each"
        line = parent.add(Text.assemble((folded_names(branch.names), "cyan"), f"  {text}"))
        _add_branches(line, branch.below, len(branch.names))
    if left_out := branches[_MOST_BRANCHES:]:
        parent.add(f"and {sum(len(branch.names) for branch in left_out):,} more")


def _machine_outline(name: str, machine: Machine) -> Tree:
    tree = Tree(Text(name, "bold"))
    for line in (*_device_lines(machine), *_link_lines(machine)):
        tree.add(Text(line))
    return tree


def _device_lines(machine: Machine) -> Iterator[str]:
    """Such as "8 x H100, 80 GiB"."""
    gpus = [machine.gpu(index) for index in _shown_devices(machine)]
    unnamed = "CPU worker" if machine.device_type == "cpu" else machine.device_type.upper()
    for (model, memory), count in Counter((gpu.model, gpu.memory) for gpu in gpus).items():
        line = f"{count if machine.gpus else 'n'} x {model or unnamed}"
        if memory:
            line += f", {memory / _GIB:.0f} GiB"
        yield line


def _link_lines(machine: Machine) -> Iterator[str]:
    """A line for the links of each kind and rate, such as "NVLink, 50 GB/s: 0-1 2-3"."""
    places: dict[tuple[str, float], list[str]] = defaultdict(list)
    for part in _parts(machine):
        if part.bandwidth:
            places[part.kind, part.bandwidth].append(part.where)
    for (kind, bandwidth), where in places.items():
        yield f"{kind}, {rate(bandwidth)}: {' '.join(where)}"


def _parts(machine: Machine) -> Iterator[_Part]:
    for index in _shown_devices(machine):
        yield _Part("NVSwitch", machine.gpu(index).nvswitch, str(index))
    direct_link = "xGMI" if machine.architecture == "cdna" else "NVLink"
    for nvlink in machine.nvlinks:
        yield _Part(direct_link, nvlink.bandwidth, "-".join(map(str, nvlink.gpus)))
    for index in _shown_devices(machine):
        yield _Part(_pcie_name(machine), machine.gpu(index).pcie, str(index))
    for bridge in machine.bridges:
        yield _bridge_part(machine, bridge)
    for nic in machine.nics:
        yield _Part("NIC", nic.bandwidth, f"{nic.name} ({_numbers(nic.gpus)})")


def _bridge_part(machine: Machine, bridge: Bridge) -> _Part:
    gpus = f"({_numbers(bridge.gpus)})"
    if machine.is_socket(bridge):
        # As for bytes that go through host memory, which is how they usually cross.
        return _Part("link from a socket", bridge.uplink * machine.staging, gpus)
    return _Part("PCIe switch's uplink", bridge.uplink, gpus)


def _pcie_name(machine: Machine) -> str:
    if machine.device_type == "cpu":
        return "shared memory"
    if not machine.p2p or machine.p2p_level == "NVL":
        return "PCIe without P2P"
    return f"PCIe with P2P up to {machine.p2p_level}" if machine.p2p_level else "PCIe"


def _shown_devices(machine: Machine) -> range:
    """A CPU machine may have as many workers as a job asks for. One then stands for all."""
    return range(machine.gpus or 1)


def _numbers(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
