"""Leaving out the GPUs that other jobs use, in a way that can be undone.

A host's `in_use` says what others did with its GPUs when it was probed. That passes, and holds for
no other host. So loading first puts busy GPUs back into `free`, chooses hosts and devices, and only
then leaves out those that are still marked.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from placer.cluster.assumptions import Assumption, Kind, Topic
from placer.cluster.cluster import Cluster
from placer.cluster.parts import Host
from placer.core import hostlist

_MOST_HOSTS_WITH_REASONS = 4


def put_back(cluster: Cluster) -> Cluster:
    """The cluster with its busy GPUs in `free` again, still marked to be left out."""
    if not any(host.in_use for host in cluster.hosts):
        return cluster
    others = tuple(each for each in cluster.assumptions if not each.is_about(Topic.BUSY_GPUS))
    return replace(cluster, hosts=tuple(map(_with_busy_free, cluster.hosts)), assumptions=others)


def leave_out(cluster: Cluster) -> Cluster:
    """Take the marked GPUs out of `free`, and say so."""
    if not any(host.in_use for host in cluster.hosts):
        return cluster
    hosts = tuple(_without_busy(cluster, host) for host in cluster.hosts)
    narrowed = replace(cluster, hosts=hosts)
    return narrowed.assuming(*_notes(narrowed))


def keeping_busy(cluster: Cluster) -> Cluster:
    """Lift the marks, since the user named these GPUs. What others hold of them still counts."""
    hosts = (
        replace(host, in_use=tuple(replace(use, left_out=False) for use in host.in_use))
        for host in cluster.hosts
    )
    return replace(cluster, hosts=tuple(hosts))


def as_if_idle(cluster: Cluster) -> Cluster:
    """The cluster as it is once the other jobs have ended."""
    whole = put_back(cluster)
    return replace(whole, hosts=tuple(replace(host, in_use=()) for host in whole.hosts))


def with_own_gpus(cluster: Cluster, devices: Iterable[tuple[str, int]]) -> Cluster:
    """A loaded cluster in which these GPUs, each a host's name and an index, count as idle.

    They are those of a mapping, whose job may be the very one that is running on them.
    """
    used_hosts = [host.name for host in cluster.hosts if host.in_use]
    if not used_hosts:
        return cluster
    whole = put_back(cluster)
    own: dict[str, set[int]] = defaultdict(set)
    for name, gpu in devices:
        own[name].add(gpu)
    # A lone host also goes by `localhost`, and any host by its short or its full name.
    is_alone = len(whole.usable_hosts()) == 1
    aliases = dict.fromkeys(own, used_hosts[0]) if is_alone else hostlist.aliases(own, used_hosts)
    for name, known_name in aliases.items():
        own[known_name] |= own[name]
    hosts = (
        replace(host, in_use=tuple(use for use in host.in_use if use.gpu not in own[host.name]))
        for host in whole.hosts
    )
    return leave_out(replace(whole, hosts=tuple(hosts)))


def with_devices_freed(cluster: Cluster, devices: Iterable[tuple[str, int]]) -> Cluster:
    """The cluster in which these GPUs are free too, whatever a scheduler said of them."""
    freed: dict[str, set[int]] = defaultdict(set)
    for name, gpu in devices:
        freed[name].add(gpu)
    names = [host.name for host in cluster.hosts]
    aliases = dict.fromkeys(freed, names[0]) if len(names) == 1 else hostlist.aliases(freed, names)
    for name, known_name in aliases.items():
        freed[known_name] |= freed[name]

    def with_them(host: Host) -> Host:
        if host.free is None or host.name not in freed:
            return host
        gpus = range(cluster.machine_of(host).gpus)
        return replace(
            host, free=(*host.free, *sorted(freed[host.name] & set(gpus) - set(host.free)))
        )

    return replace(cluster, hosts=tuple(map(with_them, cluster.hosts)))


def _with_busy_free(host: Host) -> Host:
    if host.free is None:
        return host
    missing = [use.gpu for use in host.in_use if use.left_out and use.gpu not in host.free]
    if not missing:
        return host
    free = [*host.free, *missing]
    was_in_order = list(host.free) == sorted(host.free) and missing == sorted(missing)
    return replace(host, free=tuple(sorted(free) if was_in_order else free))


def _without_busy(cluster: Cluster, host: Host) -> Host:
    """It forgets the use of GPUs that the job may not have anyway."""
    if not host.in_use:
        return host
    allowed = cluster.free_devices(host)
    uses = {use.gpu: use for use in host.in_use}
    host = replace(host, in_use=tuple(uses[gpu] for gpu in allowed if gpu in uses))
    left_out = {use.gpu for use in host.in_use if use.left_out}
    if not left_out:
        return host
    return replace(host, free=tuple(gpu for gpu in allowed if gpu not in left_out))


def _notes(cluster: Cluster) -> list[Assumption]:
    """One for the GPUs of a host that are busy for the same reason."""
    hosts = [host for host in cluster.hosts if any(use.busy or use.left_out for use in host.in_use)]
    gpus_by_note: dict[tuple[Kind, str, str], list[int]] = defaultdict(list)
    for host in hosts:
        for use in host.in_use:
            if use.busy or use.left_out:
                kind = Kind.BUSY if use.left_out else Kind.SHARED
                gpus_by_note[kind, host.name, use.busy or "in use"].append(use.gpu)
    if len(hosts) > _MOST_HOSTS_WITH_REASONS:
        hosts_by_kind: dict[Kind, dict[str, None]] = defaultdict(dict)
        for kind, name, _ in gpus_by_note:
            hosts_by_kind[kind][name] = None
        return [
            Assumption(kind, gpus=f"GPUs of {hostlist.brief(list(names))}", why="other jobs")
            for kind, names in hosts_by_kind.items()
        ]
    notes = []
    for (kind, name, why), gpus in gpus_by_note.items():
        noun = "GPU" if len(gpus) == 1 else "GPUs"
        where = f" of {name}" if len(cluster.hosts) > 1 else ""
        notes.append(Assumption(kind, gpus=f"{noun} {', '.join(map(str, gpus))}{where}", why=why))
    return notes
