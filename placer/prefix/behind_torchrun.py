"""`srun placer exec -- torchrun ...`: placer moves behind torchrun, where it can move ranks.

In front of torchrun, placer sees one process on each host and can only order that host's GPUs. So
it has torchrun start `placer exec` in place of the script:

    torchrun OPTIONS train.py    becomes    torchrun OPTIONS worker.py placer exec -- train.py
"""

from __future__ import annotations

import sys
from pathlib import Path

from placer.launch.launcher import Environment
from placer.launch.launchers.slurm import job_hosts
from placer.prefix.request import Request
from placer.prefix.workload import Workload
from placer.program.sources.command import torchrun

_WORKER = Path(__file__).with_name("torchrun_worker.py")


def moved_command(request: Request, workload: Workload, environ: Environment) -> list[str] | None:
    """None unless the command is a torchrun on each of the hosts of a Slurm job."""
    workers = workload.workers
    if workers is None or workers.hosts == 1 or workers.chooses_gpus or request.gpus:
        return None
    parts = torchrun.parted(request.command, environ)
    if parts is None or len(job_hosts(environ)) != workers.hosts:
        return None
    if any(map(_is_a_stream, request.own_arguments)):
        return None
    placer_exec = [sys.executable, "-P", "-m", "placer", "exec", *request.own_arguments, "--"]
    return [*parts.launcher, str(_WORKER), *placer_exec, *parts.script]


def _is_a_stream(word: str) -> bool:
    """The workers read placer's files again, and a pipe can be read only once."""
    path = word.rpartition("=")[2]
    return path == "-" or path.startswith(("/dev/", "/proc/")) or Path(path).is_fifo()
