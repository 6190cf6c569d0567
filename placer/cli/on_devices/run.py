"""`placer run`: map a program, run its ops with torch, and show measured beside predicted."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

from placer.cli import options
from placer.cli.on_devices import shared
from placer.cli.output import emit
from placer.cli.parsing.declared import Option
from placer.core.errors import InputError

if TYPE_CHECKING:
    from placer.api.placement import Placement

# What each option of the search is when the user does not give it.
_SEARCH_DEFAULTS = {
    "strategy": options.Strategy.AUTO,
    "effort": options.Effort.NORMAL,
    "seed": 0,
    "contiguous": False,
    "keep": None,
}


@options.with_cluster_options
def run(
    program: options.ProgramFile,
    cluster: options.Specs = None,
    mapping: Annotated[
        str | None, Option(metavar="FILE", help="Run this mapping, and plan none.")
    ] = None,
    compare: Annotated[bool, Option("--compare", help="Also run the default order.")] = False,
    scale: Annotated[float, Option(metavar="SHARE", help="Shrink tensors, as in 0.01.")] = 1.0,
    timeout: shared.Timeout = shared.TIMEOUT_SECONDS,
    as_json: Annotated[bool, Option("--json", help="Print JSON, not a table.")] = False,
    host: shared.ThisHost = None,
    strategy: options.StrategyOption = options.Strategy.AUTO,
    effort: options.EffortOption = options.Effort.NORMAL,
    contiguous: options.Contiguous = False,
    keep: options.Keep = None,
    seed: options.Seed = 0,
    **cluster_options: Any,
) -> None:
    """Run a program's ops with torch, and show the measured time beside the predicted."""
    from placer.api.placement import evaluate, place

    if not 0 < scale <= 1:
        raise InputError(f"--scale: {scale:g} is out of range; give a share above 0, up to 1")
    shared.check_seconds("--timeout", timeout)
    search: dict[str, Any] = {
        "strategy": strategy,
        "effort": effort,
        "seed": seed,
        "contiguous": contiguous,
        "keep": keep,
    }
    if mapping is None:
        placement = place(program, cluster or (), **search, **cluster_options)
    else:
        _refuse_search_options(search)
        placement = evaluate(program, cluster or (), mapping, **cluster_options)
    _run_and_report(
        placement, scale=scale, compare=compare, timeout=timeout, host=host, as_json=as_json
    )


def _refuse_search_options(search: dict[str, Any]) -> None:
    for name, value in search.items():
        if value and value != _SEARCH_DEFAULTS[name]:
            raise InputError(f"--{name} steers a search, and --mapping needs none; drop one")


def _run_and_report(
    placement: "Placement",
    *,
    scale: float,
    compare: bool,
    timeout: float,
    host: str | None,
    as_json: bool,
) -> None:
    from placer.core import files
    from placer.launch.launchers import detect
    from placer.replay import results, table
    from placer.replay.job import Job
    from placer.report.summary import summary

    is_launched = detect(os.environ) is not None
    shared.check_host(host, is_launched)
    shared.require_torch("run")
    from placer.processes.world import has_cuda
    from placer.replay import replay, starting

    job = Job.of(placement, scale, compare, is_launched, has_cuda())
    replay.check_torch(job)
    if is_launched:
        timings = starting.run_launched(job, host, timeout)
    else:
        print(summary(placement), file=sys.stderr)
        timings = starting.run_here(job, timeout)
    if timings is None:  # under a launcher, only rank 0 reports
        return
    report = results.document(job, timings)
    if as_json:
        emit(files.encode(report), None)
    else:
        table.show(report)
