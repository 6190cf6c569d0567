"""A plan that moves ranks between the hosts of a launch.

The launcher has started a number of processes on each host, and each can become any rank. So the
plan is made on just those hosts, with just that many devices on each.
"""

from __future__ import annotations

from msgspec.structs import replace

from placer.cluster import Cluster
from placer.cluster.assembly.selection import as_launched
from placer.cluster.parts import Host
from placer.core import hostlist
from placer.core.errors import InputError
from placer.core.this_host import same_host
from placer.cost.score import TIE
from placer.launch.launcher import LOOPBACK_NAMES, Environment, Process, given_address
from placer.launch.launchers.slurm import job_hosts
from placer.placement import Placement
from placer.prefix.decision import Decision
from placer.prefix.planning import careful, clusters, one_host
from placer.prefix.request import Request
from placer.prefix.sharing import relay
from placer.prefix.workload import Workload, host_count
from placer.program.sources.command import Reading


def decide(
    request: Request, workload: Workload, process: Process, environ: Environment
) -> Decision:
    """The decision for every host of the job."""
    assert process.world_size and process.local_count
    if option := process.launcher.chosen_order(environ):  # it may be better than any safe plan
        raise InputError(f"{option} sets the ranks' order; leave it out to have them planned")
    cluster = clusters.loaded(request, environ, by_default="slurm")
    counts = process.launcher.counts_by_host(environ)
    if counts is None:
        if len(cluster.hosts) == 1 and not job_hosts(environ):  # then the hosts have no names
            hosts = host_count(process)
            return one_host.ordered(cluster, workload, process.local_count, hosts)
        names = job_hosts(environ) or [host.name for host in cluster.usable_hosts()]
        counts = _even_counts(names, process)

    if job_hosts(environ) and not request.asks_slurm:
        cluster = clusters.with_granted(cluster, counts, request)
    # Only Slurm itself knows in which order it numbers the hosts' tasks.
    cluster = as_launched(cluster, counts, keep_order=request.asks_slurm)
    if not clusters.this_host(cluster, request, environ).is_usable():
        raise InputError("this host is not among the job's hosts; name them with --hosts")

    reading = workload.reading(process.world_size)
    placement = safe_placement(reading, cluster, workload)
    if not placement.is_default:
        first = _launchers_first_host(cluster, process, environ)
        if placement.ranks[0].host != first.name and not reading.program.pin:
            kept = _with_rank_0_on(first, reading, cluster, workload)
            if not _is_worth_moving_rank_0(placement, kept, request, environ):
                placement = kept
    report = careful.report(placement, reading.is_model_known)
    if placement.is_default:
        return Decision(report=report)
    return Decision(placement.mapping, moves_ranks=True, report=report)


def safe_placement(reading: Reading, cluster: Cluster, workload: Workload) -> Placement:
    """It breaks `rank % device_count` only for a job that is known to go by LOCAL_RANK.

    A stand-in model's sizes are no reason to part the ranks that the framework puts on one host.
    """
    for contiguous in (False, True) if reading.is_model_known else (True,):
        placement = careful.place(reading.program, cluster, contiguous)
        if workload.goes_by_local_rank or not placement.mapping.shared_remainder():
            return placement
    return careful.default_order(placement.program, cluster)


def _even_counts(names: list[str], process: Process) -> dict[str, int]:
    """For a launcher that tells a process only of its own host."""
    assert process.local_count
    if len(names) != host_count(process):
        raise InputError(
            f"{process.launcher.name} started {host_count(process)} hosts, and the cluster has "
            f"{len(names)}: {hostlist.brief(names)}; name the job's with --hosts"
        )
    return dict.fromkeys(names, process.local_count)


def _launchers_first_host(cluster: Cluster, process: Process, environ: Environment) -> Host:
    """Where rank 0 would run without placer. Pods, for one, come in no order of their nodes."""
    hosts = cluster.usable_hosts()
    name = process.launcher.first_host(environ) or given_address(environ)
    if not name or name in LOOPBACK_NAMES:
        return hosts[0]
    for host in hosts:
        if same_host(name, host.name) or name == host.address:
            return host
    if process.launcher.holds_store(environ):  # then rank 0 may run anywhere
        return hosts[0]
    raise InputError(
        f"the ranks meet at {name}, which is no host's name or `address` in the cluster, so a plan "
        "could take rank 0 away from it; give one of those, or start the ranks with torchrun"
    )


def _with_rank_0_on(
    host: Host, reading: Reading, cluster: Cluster, workload: Workload
) -> Placement:
    pinned = replace(reading.program, pin={"0": f"{host.name}:{cluster.free_devices(host)[0]}"})
    placement = safe_placement(reading._replace(program=pinned), cluster, workload)
    if careful.gains(placement) or pinned.keep_together:
        return placement
    return careful.default_order(replace(placement.program, pin={}), cluster)


def _is_worth_moving_rank_0(
    moved: Placement, kept: Placement, request: Request, environ: Environment
) -> bool:
    """The other ranks look for rank 0 at an address, so it is safest where it is."""
    old_address = environ.get("MASTER_ADDR")
    if old_address and any(old_address in word for word in request.command):
        return False
    gains = moved.cost.seconds * TIE < kept.cost.seconds
    return gains and relay.resolved(moved.mapping.master_address) is not None
