"""Giving every host a machine: the one of --machine, a built-in one, or the commonest."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from placer.cluster.assembly import doubts
from placer.cluster.assumptions import Assumption, Kind
from placer.cluster.cluster import Cluster
from placer.cluster.parts import Host, Machine
from placer.cluster.sources.source import Source
from placer.core import hostlist
from placer.core.errors import InputError, choose_from
from placer.core.files import LOCALHOST


def with_given_machine(cluster: Cluster, given: Source, sources: Sequence[Source]) -> Cluster:
    """Hosts that have no machine get the one that --machine, `given`, describes."""
    if len(given.cluster.machines) != 1:
        raise InputError(
            f"{given.name} describes {len(given.cluster.machines)} machines; give a built-in "
            "machine, `local`, or a file with one"
        )
    [(name, machine)] = given.cluster.machines.items()
    if all(host.machine for host in cluster.hosts):
        if name in cluster.machines or any(source.used_machine_option for source in sources):
            return cluster
        return cluster.assuming(Assumption(Kind.UNUSED_MACHINE, given=given.name))
    new_name = free_name(cluster, machine, name, "-given")
    cluster = replace(cluster, machines={**cluster.machines, new_name: machine})
    assumptions = doubts.renamed(given.cluster, {name: new_name})
    return _with_default_machine(cluster, new_name).assuming(*assumptions)


def with_machines_for_unused_hosts(cluster: Cluster) -> Cluster:
    """A host that is not used counts toward uplinks, as the commonest machine.

    A host that is used must have a machine by now.
    """
    lacking = [host for host in cluster.hosts if not host.machine]
    if not lacking:
        return cluster
    counts = Counter(host.machine for host in cluster.hosts if host.machine)
    refused = [host.name for host in lacking if host.is_usable() or not counts]
    if refused:
        raise InputError(
            f"no machine is given for {hostlist.brief(refused)}; add --machine with a built-in "
            "machine, `local` or a file"
        )
    [(commonest, _)] = counts.most_common(1)
    assumption = Assumption(Kind.NICS_OF_UNUSED_HOSTS, like=commonest)
    return _with_default_machine(cluster, commonest).assuming(assumption)


def resolve_names(cluster: Cluster) -> Cluster:
    """Make `machines` hold exactly those that hosts have, the built-in ones too.

    A lone machine without hosts is the machine of `localhost`.
    """
    if not cluster.hosts:
        if len(cluster.machines) != 1:
            raise InputError(
                'there are no hosts; list them, as in "hosts": [{"name": "n[1-4]", "machine": '
                '"dgx-h100"}]'
            )
        [only] = cluster.machines
        return replace(cluster, hosts=(Host(LOCALHOST, only),))
    a_host_of = {host.machine: host for host in cluster.hosts if host.machine}
    machines = {
        name: cluster.machines.get(name) or _built_in(name, host, cluster)
        for name, host in a_host_of.items()
    }
    return replace(cluster, machines=machines)


def free_name(cluster: Cluster, machine: Machine, name: str, suffix: str) -> str:
    """`name`, with `suffix` added for as long as a different machine of the cluster has it."""
    while cluster.machines.get(name, machine) != machine:
        name += suffix
    return name


def _with_default_machine(cluster: Cluster, name: str) -> Cluster:
    hosts = tuple(host if host.machine else replace(host, machine=name) for host in cluster.hosts)
    return replace(cluster, hosts=hosts)


def _built_in(name: str, host: Host, cluster: Cluster) -> Machine:
    from placer.cluster.hardware import builtin

    built_in_name = name.strip().lower()
    if built_in_name not in builtin.names():
        raise InputError(
            f"host {host.name!r}: machine {name!r} is neither in `machines` nor built in; "
            + choose_from(name, [*cluster.machines, *builtin.names()])
        )
    return builtin.machine(built_in_name)
