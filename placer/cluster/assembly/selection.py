"""--hosts, --exclude and --devices: the part of a cluster that the job may use.

A host that is left out stays, with nothing free, because it counts toward assumed uplinks.
"""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from placer.cluster.assumptions import Assumption, Kind
from placer.cluster.cluster import Cluster
from placer.cluster.parts import Host
from placer.core import hostlist
from placer.core.errors import InputError, choose_from


def keep_hosts(cluster: Cluster, listing: str | Sequence[str]) -> Cluster:
    """The listed hosts come first, in the list's order. A lone host is the model for them all."""
    names = _expand(listing)
    if not names:
        raise InputError("the list is empty; name hosts, as in n[01-08],n12")
    if len(cluster.hosts) == 1 and not _is_just_that_host(names, cluster.hosts[0].name):
        return _copy_host(cluster, names)
    names = _as_known(cluster, names)
    others = {host.name: host for host in cluster.hosts}
    kept = [others.pop(name) for name in names]
    return replace(cluster, hosts=(*kept, *(replace(host, free=()) for host in others.values())))


def exclude_hosts(cluster: Cluster, listing: str | Sequence[str]) -> Cluster:
    return cluster.without_hosts(set(_as_known(cluster, _expand(listing))))


def keep_devices(cluster: Cluster, listing: str | Sequence[int]) -> Cluster:
    """Each host keeps those of the listed devices that it has free, in the list's order."""
    count = max(machine.gpus for machine in cluster.machines.values())
    text = listing if isinstance(listing, str) else ",".join(map(str, listing))
    devices = dict.fromkeys(
        device for span in text.split(",") for device in _device_range(span, count)
    )
    # Most hosts have the same devices free, so each different list is narrowed once.
    free_lists = {cluster.free_devices(host) for host in cluster.hosts}
    kept = {free: tuple(device for device in devices if device in free) for free in free_lists}
    hosts = (replace(host, free=kept[cluster.free_devices(host)]) for host in cluster.hosts)
    return replace(cluster, hosts=tuple(hosts))


def as_launched(cluster: Cluster, counts: Mapping[str, int], keep_order: bool) -> Cluster:
    """The hosts of `counts`, each with a device for each of its processes, and no others.

    A cluster of one host stands for them all. With `keep_order` the default order is the
    cluster's, and otherwise that of `counts`.
    """
    position = {host.name: number for number, host in enumerate(cluster.hosts)}
    cluster = keep_hosts(cluster, list(counts))
    in_job, others = cluster.hosts[: len(counts)], cluster.hosts[len(counts) :]
    machines = {
        name: machine.with_workers(max(counts.values()))
        for name, machine in cluster.machines.items()
    }
    cluster = replace(cluster, machines=machines)
    hosts = [
        _with_devices(cluster, host, count)
        for host, count in zip(in_job, counts.values(), strict=True)
    ]
    if keep_order:
        hosts.sort(key=lambda host: position.get(host.name, 0))
    return replace(cluster, hosts=(*hosts, *others))


def _with_devices(cluster: Cluster, host: Host, count: int) -> Host:
    free = cluster.free_devices(host)
    if len(free) < count:
        raise InputError(
            f"{host.name} has {count} processes and {len(free)} usable devices; let each process "
            "see all its host's GPUs (srun --gpus-per-node, not --gpus-per-task)"
        )
    return replace(host, free=tuple(free[:count]))


def _expand(listing: str | Sequence[str]) -> list[str]:
    if isinstance(listing, int):
        raise InputError(f"{listing} is a number; name the hosts, as in n[1-{listing}]")
    return hostlist.expand(listing if isinstance(listing, str) else ",".join(listing))


def _is_just_that_host(names: list[str], host: str) -> bool:
    """Whether `names` is the one host, by its short or its full name."""
    if len(names) != 1:
        return False
    return names == [host] or bool(hostlist.aliases(names, [host]))


def _as_known(cluster: Cluster, names: list[str]) -> list[str]:
    """The names as the cluster writes them, short or full."""
    known = dict.fromkeys(host.name for host in cluster.hosts)
    aliases = hostlist.aliases(names, known)
    names = list(dict.fromkeys(aliases.get(name, name) for name in names))
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"the cluster has no host {hostlist.brief(unknown)}; "
            + choose_from(unknown[0], list(known)[:10_000])  # a longer search takes seconds
        )
    return names


def _copy_host(cluster: Cluster, names: list[str]) -> Cluster:
    """A copy of the cluster's only host for each name, without what identifies that host."""
    [original] = cluster.hosts
    if original.machine and len(cluster.free_devices(original)) < cluster.machine_of(original).gpus:
        cluster = cluster.assuming(Assumption(Kind.SAME_GPUS_FREE, host=original.name))
    if original.clique:
        cluster = cluster.assuming(Assumption(Kind.NO_DOMAINS))
    anonymous = replace(original, uuids=(), address=None, clique=None, in_use=())
    return replace(cluster, hosts=tuple(replace(anonymous, name=name) for name in names))


def _device_range(text: str, count: int) -> range:
    """The devices of "2" or "0-3", on hosts that have up to `count`."""
    match = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", text)
    devices = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not devices:
        raise InputError(f"{text!r} is not a device's index; write a list such as 0,1,2,3 or 0-3")
    if devices[-1] >= count:
        fix = f"use 0 to {count - 1}" if count else "leave the option out for CPU workers"
        raise InputError(f"no host has a device {devices[-1]}; {fix}")
    return devices
