"""The rules that a cluster must keep, so that nothing after loading has to doubt it."""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from itertools import combinations

from msgspec.structs import replace

from placer.cluster.check_network import check_switches
from placer.cluster.cluster import Cluster
from placer.cluster.parts import (
    ARCHITECTURES,
    CPU_VENDORS,
    P2P_LEVELS,
    ROUTINGS,
    TIMED_OPS,
    Machine,
)
from placer.core import hostlist
from placer.core.errors import InputError, check_limit, choose_from, located
from placer.core.files import check_printable

MOST_DEVICES = {"gpu": 64, "cpu": 1 << 20}  # of one host
MOST_DESCRIBED = {"gpu": 1 << 15, "cpu": 1 << 20}  # devices, with each machine counted once
MOST_PARTS = 256  # NICs, or bridges, of one machine
MOST_LINKS = 1 << 23  # of all hosts
LEAST_MEMORY = 1 << 20  # less than this is a number that lacks its unit


def check_source(cluster: Cluster) -> None:
    """What must hold in each source alone, before it is merged with others."""
    for name, machine in cluster.machines.items():
        with located(f"machines.{name}"):
            _check_devices(machine)
            _check_links(machine)
            _check_choice("architecture", machine.architecture, ARCHITECTURES)
            _check_choice("cpu_vendor", machine.cpu_vendor, CPU_VENDORS)
            _check_choice("p2p_level", machine.p2p_level, P2P_LEVELS)
            for factors in machine.ops:
                _check_choice("ops", factors.op, TIMED_OPS)
            _check_once("ops", [(each.op, each.between_domains) for each in machine.ops])
    for key, parts in (("hosts", cluster.hosts), ("switches", cluster.switches)):
        names = [part.name for part in parts]
        if not all(names):
            raise InputError(f"{key}: a name is empty; give each one a name")
        _check_once(key, names)
    _check_host_names(cluster)
    _check_printable(cluster)
    check_routing(cluster.routing)
    if cluster.oversubscription is not None:
        check_oversubscription(cluster.oversubscription)


def check_references(cluster: Cluster) -> None:
    """What must hold once the sources are merged and every host has its machine."""
    hostlist.check_host_count(len(cluster.hosts))
    check_switches(cluster)
    by_type = {machine.device_type: name for name, machine in cluster.machines.items()}
    if len(by_type) > 1:
        raise InputError(
            f"machine {by_type['cpu']!r} has CPU workers and {by_type['gpu']!r} has GPUs; a "
            "cluster is one or the other, so leave out the hosts of one"
        )
    _check_size(cluster)
    _check_host_devices(cluster)


def _check_printable(cluster: Cluster) -> None:
    """A fabric's hosts and switches share few tuples of links, so it is first checked by those."""
    if cluster.is_fabric:
        links: dict[int, object] = {id(host.cables): host.cables for host in cluster.hosts}
        links |= {id(switch.parents): switch.parents for switch in cluster.switches}
        hosts = tuple(replace(host, cables=()) for host in cluster.hosts)
        switches = tuple(replace(switch, parents=()) for switch in cluster.switches)
        with suppress(InputError):  # the check below says where
            check_printable([replace(cluster, hosts=hosts, switches=switches), *links.values()])
            return
    check_printable(cluster)


def _check_host_devices(cluster: Cluster) -> None:
    # One host stands for all that are like it, which keeps large clusters quick.
    one_of_each_kind = {
        (host.machine, host.free, len(host.uuids)): host
        for host in cluster.hosts
        if host.free or host.uuids
    }
    for host in one_of_each_kind.values():
        with located(f"host {host.name!r}"):
            count = cluster.machine_of(host).gpus
            _check_indices("free", host.free or (), count)
            _check_one_each("uuids", host.uuids, count)
    for host in cluster.hosts:
        if host.in_use:
            with located(f"host {host.name!r}"):
                gpus = tuple(use.gpu for use in host.in_use)
                _check_indices("in_use", gpus, cluster.machine_of(host).gpus)


def check_oversubscription(ratio: float) -> None:
    if not 0 < ratio < math.inf:
        raise InputError(
            f"oversubscription: {ratio} is not a ratio; write 1 for a non-blocking network, "
            "2 for 2:1"
        )


def check_routing(routing: str | None) -> None:
    _check_choice("routing", routing, ROUTINGS)


def _check_host_names(cluster: Cluster) -> None:
    """Host lists and launchers' files could not hold such names."""
    names = [host.name for host in cluster.hosts]
    hostlist.check_length(max(names, key=len, default=""))
    for name in names:
        if hostlist.NOT_IN_A_NAME.search(name):
            raise InputError(f"{name!r} is not one host's name; remove spaces, commas and brackets")
    for host in cluster.hosts:
        if host.address and re.search(r"[\s,]", host.address):
            raise InputError(
                f"host {host.name!r}: {host.address!r} is not one address; remove spaces and commas"
            )


def _check_size(cluster: Cluster) -> None:
    """Refuse a cluster whose devices and links would take too long or too much memory."""
    machines = cluster.machines
    for kind, limit in MOST_DESCRIBED.items():
        count = sum(machine.gpus for machine in machines.values() if machine.device_type == kind)
        check_limit(count, limit, "devices of different machines", "give like hosts one machine")
    links = {
        name: machine.gpus + len(machine.nvlinks) + len(machine.bridges) + len(machine.nics)
        for name, machine in machines.items()
    }
    count = sum(links[host.machine or ""] for host in cluster.hosts)
    check_limit(count, MOST_LINKS, "devices and links", "list only the hosts near the job")


def _check_devices(machine: Machine) -> None:
    kind = machine.device_type
    if kind not in MOST_DEVICES:
        raise InputError(f'device_type: {kind!r} is unknown; write "gpu" or "cpu"')
    least = 1 if kind == "gpu" else 0
    if not least <= machine.gpus <= MOST_DEVICES[kind]:
        raise InputError(
            f"gpus: {machine.gpus} is out of range; write how many devices one host has, "
            f"from {least} to {MOST_DEVICES[kind]:,}"
        )
    _check_one_each("devices", machine.devices, machine.gpus)
    for memory in (machine.memory, *(gpu.memory for gpu in machine.devices)):
        if memory is not None and memory < LEAST_MEMORY:
            raise InputError(f'memory: {int(memory)} bytes is too little; add a unit: "80GiB"')


def _check_links(machine: Machine) -> None:
    check_limit(len(machine.nics), MOST_PARTS, "nics", "list those that the GPUs use")
    check_limit(len(machine.bridges), MOST_PARTS, "bridges", "list those that GPUs share")
    if (machine.nvlinks or machine.bridges) and not 0 < machine.gpus <= MOST_DEVICES["gpu"]:
        raise InputError(
            f"nvlinks and bridges need `gpus` of 1 to {MOST_DEVICES['gpu']}, not {machine.gpus}; "
            "remove them"
        )
    for key in ("nvlinks", "bridges", "nics"):
        for position, part in enumerate(getattr(machine, key)):
            _check_indices(f"{key}[{position}].gpus", part.gpus, machine.gpus)
            if machine.gpus and not part.gpus:
                raise InputError(f"{key}[{position}].gpus: it is empty; list GPUs, or remove it")
    _check_once("nvlinks", [tuple(sorted(link.gpus)) for link in machine.nvlinks])
    _check_once("nics", [nic.name for nic in machine.nics])
    _check_bridges(machine)


def _check_bridges(machine: Machine) -> None:
    nics = [nic.name for nic in machine.nics]
    for position, bridge in enumerate(machine.bridges):
        if unknown := min(set(bridge.nics).difference(nics), default=None):
            raise InputError(
                f"bridges[{position}].nics: {unknown!r} is not in `nics`; "
                + choose_from(unknown, nics)
            )
    gpu_sets = dict.fromkeys(frozenset(bridge.gpus) for bridge in machine.bridges)
    for one, other in combinations(gpu_sets, 2):
        if one & other and not (one <= other or other <= one):
            raise InputError(
                f"bridges: {sorted(one)} and {sorted(other)} overlap; a bridge holds all of "
                "another's GPUs, or none of them"
            )


def _check_choice(key: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{key}: {value!r} is unknown; {choose_from(value, choices)}")


def _check_indices(key: str, gpus: Sequence[int], count: int) -> None:
    for gpu in gpus:
        if not 0 <= gpu < count:
            fix = f"use 0 to {count - 1}" if count else "give the machine a number of `gpus`"
            raise InputError(f"{key}: the machine has no device {gpu}; {fix}")
    _check_once(key, gpus)


def _check_one_each(key: str, values: Collection[object], count: int) -> None:
    if values and len(values) != count:
        raise InputError(f"{key}: {len(values)} listed for {count} GPUs; list one each, or none")


def _check_once(key: str, values: Sequence[Hashable]) -> None:
    if len(set(values)) < len(values):
        [(repeated, _)] = Counter(values).most_common(1)
        raise InputError(f"{key}: {repeated!r} stands twice; keep one")
