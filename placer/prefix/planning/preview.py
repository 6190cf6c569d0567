"""`--dry-run` of a job whose launcher is not there: the plan that it would get on the cluster."""

from __future__ import annotations

from placer.cluster import Cluster
from placer.cluster.assembly.selection import as_launched
from placer.launch.launcher import Environment, read_number
from placer.launch.launchers.slurm import job_hosts
from placer.prefix.dry_run import lines_of_hosts
from placer.prefix.planning import careful, clusters
from placer.prefix.planning.across_hosts import safe_placement
from placer.prefix.request import Request, Start
from placer.prefix.workload import Workload


def preview(request: Request, workload: Workload, environ: Environment) -> Start:
    cluster = clusters.loaded(
        request, environ, by_default="slurm" if job_hosts(environ) else "local"
    )
    if workload.workers:  # those of a torchrun on each of the job's hosts
        visible = min(len(cluster.free_devices(host)) for host in cluster.usable_hosts())
        counts = dict.fromkeys(job_hosts(environ), workload.workers.per_host or visible)
        cluster = as_launched(cluster, counts, keep_order=True)
        reading = workload.reading(sum(counts.values()))
    else:
        reading = workload.reading(_likely_world_size(workload, cluster, environ))
    placement = safe_placement(reading, cluster, workload)
    report = careful.report(placement, reading.is_model_known)
    return Start({}, report=(*report, *lines_of_hosts(placement.mapping)))


def _likely_world_size(workload: Workload, cluster: Cluster, environ: Environment) -> int:
    """A program's own. Else the allocation's tasks, or as many replicas as the devices hold."""
    if workload.program:
        return workload.program.world_size
    devices = sum(len(cluster.free_devices(host)) for host in cluster.usable_hosts())
    replicas = max(devices // workload.least_world_size, 1)
    return read_number(environ, "SLURM_NTASKS") or replicas * workload.least_world_size
