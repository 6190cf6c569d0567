"""`placer measure`: time the links between the devices, and write the cluster that explains it."""

import os
import sys
from typing import Annotated, Any

from placer.cli import options
from placer.cli.on_devices import shared
from placer.cli.output import emit
from placer.cli.parsing.declared import Option


@options.with_cluster_options
def measure(
    output: options.Output = None,
    cluster: options.Specs = None,
    budget: Annotated[
        float | None,
        Option(metavar="SECONDS", help="The most time for the rounds: 300 on GPUs, 90 on CPUs."),
    ] = None,
    timeout: shared.Timeout = shared.TIMEOUT_SECONDS,
    host: shared.ThisHost = None,
    **cluster_options: Any,
) -> None:
    """Measure the links between the devices, and write them as cluster JSON.

    Under a launcher, start one process for each device. Without one it measures this host.
    """
    from placer.launch.launchers import detect

    if budget is not None:
        shared.check_seconds("--budget", budget)
    shared.check_seconds("--timeout", timeout)
    process = detect(os.environ)
    if process and process.world_size == 1:  # as under `srun -n1`, to reach a host with GPUs
        process = None
    shared.check_host(host, is_launched=process is not None)
    shared.require_torch("measure")

    from placer.cluster.file import to_json
    from placer.measure import starting
    from placer.measure.lineup import Described
    from placer.measure.session import Limits, Outcome
    from placer.measure.summary import summary

    described = Described(cluster or (), cluster_options)
    limits = Limits(budget, timeout)
    outcome: Outcome | None
    if process is None:
        outcome = starting.measure_here(described, limits, output)
    else:
        outcome = starting.measure_launched(described, process, host, limits, output)
    if outcome:  # under a launcher, only rank 0 reports
        print(summary(outcome.survey, outcome.seconds), file=sys.stderr)
        emit(to_json(outcome.survey.cluster), output)
