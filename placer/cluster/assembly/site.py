"""The machines of a site, which a scheduler's description leaves open.

A scheduler lists all its hosts, of which only those in use need a machine. Any machines that it
gives are guesses, which yield to a probe or to --machine.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from placer.cluster.assembly import doubts
from placer.cluster.assembly.machines import free_name
from placer.cluster.assumptions import Assumption, Kind
from placer.cluster.cluster import Cluster
from placer.cluster.sources.source import Allocated, ReadOptions, Source
from placer.cluster.sources.specs import read_spec
from placer.core import hostlist
from placer.core.errors import InputError
from placer.core.files import LOCALHOST


def certain_part(source: Source) -> Source:
    """A source without its guesses, so that they contradict nothing in a merge."""
    if not source.is_site:
        return source
    hosts = []
    for host in source.cluster.hosts:
        clique = None if host.clique in source.guessed_cliques else host.clique
        hosts.append(replace(host, machine=None, clique=clique))
    switches = tuple(replace(switch, nvlink=False) for switch in source.cluster.switches)
    certain = replace(source.cluster, machines={}, hosts=tuple(hosts), switches=switches)
    return source.with_cluster(certain)


def without_undescribed(cluster: Cluster, sources: Sequence[Source]) -> Cluster:
    """Where probes describe some of a topology's hosts, its other hosts are not used."""
    in_topology: set[str] = set()
    beside_machines: set[str] = set()  # named by a source that gives machines
    for source in sources:
        hosts = certain_part(source).cluster.hosts
        if source.runs or any(host.machine for host in hosts):
            beside_machines.update(host.name for host in hosts)
        else:
            in_topology.update(host.name for host in hosts)
    if not any(host.machine and host.name in in_topology for host in cluster.hosts):
        return cluster
    unused = [
        host.name
        for host in cluster.usable_hosts()
        if not host.machine and host.name not in beside_machines
    ]
    return _without_unused(cluster, unused)


def without_hosts_only_in_dumps(cluster: Cluster, sources: Sequence[Source]) -> Cluster:
    """Where a scheduler's labels describe some of a dump's hosts, the others are not used."""
    dumped = {host.name for source in sources if source.dump for host in source.cluster.hosts}
    if not any(host.machine and host.name in dumped for host in cluster.hosts):
        return cluster
    listed = {host.name for source in sources if not source.dump for host in source.cluster.hosts}
    unused = [
        host.name for host in cluster.usable_hosts() if not host.machine and host.name not in listed
    ]
    return _without_unused(cluster, unused)


def _without_unused(cluster: Cluster, unused: list[str]) -> Cluster:
    if not unused:
        return cluster
    assumption = Assumption(Kind.ONLY_IN_TOPOLOGY, hosts=hostlist.fold(unused))
    return cluster.without_hosts(set(unused)).assuming(assumption)


def with_guessed_machines(cluster: Cluster, site: Source, undescribed: set[str]) -> Cluster:
    """The site's guess for each host that no source describes, unless --machine has as many GPUs.

    A guess without a GPU model is only a count of GPUs. It checks a machine and cannot be one.
    """
    guessed_names = {
        host.name: host.machine for host in site.cluster.hosts if host.name in undescribed
    }
    guesses_used = {}
    hosts = []
    for host in cluster.hosts:
        name = guessed_names.get(host.name)
        guess = site.cluster.machines[name] if name else None
        given_gpus = cluster.machine_of(host).gpus if host.machine else None
        if name and guess and guess.gpus != given_gpus:
            if guess.model:
                guesses_used[name] = guess
                host = replace(host, machine=name)
            elif given_gpus and host.is_usable():
                raise InputError(
                    f"{site.name} and --machine disagree on the GPUs of {host.name!r}: "
                    f"{guess.gpus} against {given_gpus}; give its machine, or --exclude it"
                )
        hosts.append(host)
    assumptions = [Assumption(Kind.MACHINE_FROM_LABELS, machine=name) for name in guesses_used]
    cluster = replace(cluster, machines=cluster.machines | guesses_used, hosts=tuple(hosts))
    return cluster.assuming(*assumptions)


def with_machine_of_this_host(cluster: Cluster, job: Source, reading: ReadOptions) -> Cluster:
    """Probe this host, and take the job's hosts that have no machine to be like it."""
    if all(host.machine for host in cluster.usable_hosts()):
        return cluster
    if any(host.name == LOCALHOST and host.machine for host in cluster.hosts):
        # That SPEC was likely meant as --machine, so a probe would hide the mistake.
        return cluster
    [local] = read_spec("local", reading)
    [here] = local.cluster.hosts
    machine = local.cluster.machine_of(here)
    if job.job_has_gpus and machine.device_type == "cpu":
        raise InputError(
            f"{job.name}: the job has GPUs, and this host has none to probe; add --machine, or run "
            "placer on one of the job's hosts, as with `srun -N1 -n1`"
        )
    # Not this host's own name, so that every host of the job makes the same cluster.
    name = free_name(cluster, machine, "local", "-probed")
    if len(cluster.usable_hosts()) > 1:  # these say nothing of the other hosts
        here = replace(here, uuids=(), in_use=())
        if _accounts_for(job.allocated, here.free):
            here = replace(here, free=None)  # each host gets its own, from the allocation
    hosts = []
    for host in cluster.hosts:
        if host.is_usable() and not host.machine:
            host = replace(host, machine=name, free=here.free, uuids=here.uuids, in_use=here.in_use)
        hosts.append(host)
    likeness = Kind.LIKE_THIS_HOST if here.free is None else Kind.AS_FREE_AS_THIS_HOST
    cluster = replace(cluster, machines={**cluster.machines, name: machine}, hosts=tuple(hosts))
    assumptions = doubts.renamed(local.cluster, dict.fromkeys(local.cluster.machines, name))
    return cluster.assuming(*assumptions, Assumption(likeness))


def _accounts_for(allocated: Allocated | None, free: tuple[int, ...] | None) -> bool:
    """Whether the scheduler knows each host's GPUs, and the user has not narrowed this one's."""
    if not allocated or allocated.is_guess or free is None:
        return False
    return any(len(gpus) == len(free) for gpus in allocated.gpus.values())


def with_allocated(cluster: Cluster, allocated: Allocated) -> Cluster:
    """The job's own GPUs and the scheduler's address, for each host where no source gives those."""
    hosts = []
    for host in cluster.hosts:
        if host.name in allocated.addresses and not host.address:
            host = replace(host, address=allocated.addresses[host.name])
        if host.name in allocated.gpus and host.free is None:
            machine = cluster.machine_of(host)
            gpus = allocated.gpus[host.name]
            if machine.device_type == "gpu" and len(gpus) < machine.gpus:
                # A machine that was probed inside the job's cgroup counts its GPUs from 0.
                is_whole_host = all(gpu < machine.gpus for gpu in gpus)
                host = replace(host, free=gpus if is_whole_host else tuple(range(len(gpus))))
                if allocated.is_guess:
                    listed = ",".join(map(str, host.free or ()))
                    cluster = cluster.assuming(Assumption(Kind.GPUS_OF_JOB, gpus=listed))
        hosts.append(host)
    return replace(cluster, hosts=tuple(hosts))
