"""From a request to the variables that its command starts with.

    who starts the ranks                          plan
    the command itself, as `vllm serve` does      the order of this host's GPUs
    a launcher, on one host or on unnamed ones    likewise, shared among this host's processes
    a launcher, in Slurm or a described cluster   ranks move between hosts, as the first decides
    a torchrun on each host of a Slurm job        likewise, once placer has moved behind it

The planners are imported late, since most processes only read another's decision.
"""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from placer.core import this_job
from placer.core.errors import InputError, PlacerError
from placer.launch import entry, gpus, launchers
from placer.launch.launcher import Environment, Process
from placer.launch.launchers.slurm import job_hosts
from placer.mapping import Mapping
from placer.prefix import behind_torchrun, mapped
from placer.prefix.decision import Decision
from placer.prefix.request import BadClusterOption, Request, Start
from placer.prefix.sharing import agreement
from placer.prefix.workload import Workload, host_count
from placer.program.sources.command import Workers


def prepare(request: Request, workload: Workload, environ: Environment) -> Start:
    process = _launched_process(environ)
    moved = behind_torchrun.moved_command(request, workload, environ)
    lacks_launcher = process is None and workload.workers is None and not request.gpus
    if request.is_dry_run and (moved or lacks_launcher):
        from placer.prefix.planning.preview import preview

        return preview(request, workload, environ)
    if moved:
        return Start({}, command=moved)
    if process is None or workload.workers is not None or _has_gpus_of_its_own(request, process):
        return _for_own_workers(request, workload, environ, is_launched=process is not None)
    return _as_a_rank(request, workload, process, environ)


def _launched_process(environ: Environment) -> Process | None:
    try:
        return launchers.detect(environ)
    except InputError:  # no launcher writes LOCAL_RANK=-1 or an empty RANK; scripts mean "none"
        return None


def _has_gpus_of_its_own(request: Request, process: Process) -> bool:
    """With fewer `--gpus` than processes on the host, each is a job apart, and gets that many."""
    return request.gpus is not None and request.gpus < (process.local_count or 1)


def _for_own_workers(
    request: Request, workload: Workload, environ: Environment, is_launched: bool
) -> Start:
    def decide() -> Decision:
        from placer.prefix.planning import one_host

        with this_job.apart_from_other_ranks():  # as when srun starts two servers on one host
            return one_host.decide(request, workload, _own_workers(request, workload), environ)

    decision = _without_failing(decide, request, is_launched)
    start = Start({}, report=decision.report, warning=decision.warning)
    return _with_gpus(start, decision.mapping, request, environ)


def _own_workers(request: Request, workload: Workload) -> Workers:
    if workload.workers and workload.workers.chooses_gpus:
        raise InputError(mapped.CHOOSES_ITS_GPUS)
    if workload.workers and workload.workers.sorts_gpus and not request.gpus:
        raise InputError(mapped.SORTS_ITS_GPUS)
    if workload.may_spread_one_process and not request.gpus:
        raise InputError(
            "its one process may spread a model over all the GPUs; say how many with --gpus"
        )
    if workload.workers:
        return workload.workers
    if workload.program:
        return Workers(workload.program.world_size)
    if request.gpus:
        return Workers(request.gpus)
    raise InputError(
        "no launcher started it, and it starts no workers; put torchrun, srun or mpirun first"
    )


def _as_a_rank(
    request: Request, workload: Workload, process: Process, environ: Environment
) -> Start:
    crosses_hosts = _can_move_ranks(request, process, environ)
    has_planned = False

    def plan() -> Decision:
        from placer.prefix.planning import across_hosts, one_host

        if crosses_hosts:
            return across_hosts.decide(request, workload, process, environ)
        return one_host.decide(request, workload, _launched_workers(request, process), environ)

    def decide() -> Decision:
        nonlocal has_planned
        has_planned = True
        return _without_failing(plan, request, is_launched=True)

    if request.is_dry_run:
        decision = decide()
    elif crosses_hosts:
        decision = agreement.on_all_hosts(request, process, environ, decide)
    else:
        decision = agreement.on_this_host(request, process, environ, decide)

    start = _following(decision, request, process, environ)
    warning = start.warning or decision.warning
    return start._replace(
        report=(*decision.report, *start.report) if has_planned else start.report,
        warning=warning if has_planned or process.slot == 0 else "",
    )


def _launched_workers(request: Request, process: Process) -> Workers:
    if request.gpus:
        return Workers(process.local_count)
    if not process.local_count or not process.world_size:
        raise InputError(f"{process.launcher.name} does not say how many processes it started")
    return Workers(process.local_count, host_count(process))


def _can_move_ranks(request: Request, process: Process, environ: Environment) -> bool:
    """Whether the job has several hosts, and a way to know them. All its processes agree."""
    if request.gpus or process.rank is None or not process.world_size or not process.local_count:
        return False
    if process.world_size == process.local_count:
        return False
    if request.asks_slurm and not agreement.meeting_place(process, environ):
        return False  # each host would ask for itself, and Slurm may fail to answer one
    is_described = set(request.specs) - {"local"} or "hosts" in request.cluster_options
    return bool(is_described or (job_hosts(environ) and not request.specs))


def _without_failing(
    decide: Callable[[], Decision], request: Request, is_launched: bool
) -> Decision:
    """Whatever goes wrong, the job starts. But `--gpus` is a promise, and a typo is best told."""
    try:
        return decide()
    except Exception as error:
        if request.gpus or (isinstance(error, BadClusterOption) and not is_launched):
            raise
        return Decision.failed(error if isinstance(error, PlacerError) else repr(error))


def _following(
    decision: Decision, request: Request, process: Process, environ: Environment
) -> Start:
    if decision.mapping and decision.moves_ranks:
        return _as_planned_rank(decision.mapping, request, environ)
    unmoved = Start(entry.launchers_environment(process, environ))
    start = _with_gpus(unmoved, decision.mapping, request, environ)
    has_one_gpu = decision.mapping and decision.mapping.world_size == process.local_count
    if decision.mapping and has_one_gpu and not start.warning:
        return start._replace(numa=decision.mapping.ranks[process.slot].numa)
    return start


def _as_planned_rank(mapping: Mapping, request: Request, environ: Environment) -> Start:
    """The other hosts follow the plan, so this one takes its ranks even if it lacks its GPUs."""
    request = request._replace(uses_local_rank=True)  # the plan has seen to that
    try:
        return mapped.as_planned_rank(mapping, request, environ)
    except InputError as error:
        without_gpus = [replace(seat, device_type="cpu", numa=None) for seat in mapping.ranks]
        start = mapped.as_planned_rank(replace(mapping, ranks=without_gpus), request, environ)
        return start._replace(warning=f"this host keeps its own order of GPUs: {error}")


def _with_gpus(
    start: Start, order: Mapping | None, request: Request, environ: Environment
) -> Start:
    """`start`, showing the GPUs of `order`, if this process can see them all."""
    if order is None:
        return start
    try:
        mask = gpus.mask_for(order.ranks, environ)
    except InputError as error:
        if request.gpus:
            raise
        return start._replace(report=(), warning=Decision.failed(error).warning)
    return start._replace(variables=start.variables | mask)
