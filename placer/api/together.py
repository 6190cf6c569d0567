"""`placer.place_together`: several jobs on one cluster."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from collections.abc import Mapping as AnyMapping
from pathlib import Path
from typing import Any

from placer import placement, planner, program
from placer.api.placement import Placement, loaded_cluster, public_placement
from placer.api.program import Program
from placer.cluster.sources.source import Spec
from placer.core.errors import InputError
from placer.core.files import FilePath
from placer.mapping import Mapping, MappingSource
from placer.together import planning
from placer.together.planning import Outcome, Running

AnyProgram = program.Program | FilePath | dict[str, Any]
# A placement, or a program with its mapping
RunningJob = placement.Placement | tuple[AnyProgram, MappingSource]


def place_together(
    programs: AnyMapping[str, AnyProgram],
    cluster: Spec | Sequence[Spec] = (),
    *,
    running: Iterable[RunningJob] = (),
    **options: Any,
) -> dict[str, Placement]:
    """Give each named program its own devices, with the least sum of the jobs' slowdowns.

    `running` jobs hold their devices and load their links. The other keywords are those of
    `placer.place`, but for `keep`, `ranks_per_host` and `on_progress`.

    >>> pair = {"mesh": {"tp": 2}, "ops": [{"op": "all_reduce", "group": "tp", "bytes": "1GB"}]}
    >>> plans = place_together({"a": pair, "b": pair}, "pcie-bridged-8", devices="1-5")
    >>> [[seat.device for seat in plan.ranks] for plan in plans.values()]
    [[4, 5], [2, 3]]
    """
    found = outcomes(programs, cluster, running, **options)
    return {each.name: public_placement(each.placement) for each in found if each.placement}


def outcomes(
    programs: AnyMapping[str, AnyProgram],
    cluster: Spec | Sequence[Spec],
    running: Iterable[RunningJob],
    *,
    strategy: str = "auto",
    effort: str = "normal",
    contiguous: bool = False,
    seed: int = 0,
    **cluster_options: Any,
) -> list[Outcome]:
    if not programs:
        raise InputError("there is no program to plan; give one or more")
    return planning.place_together(
        {name: Program.load(each) for name, each in programs.items()},
        loaded_cluster(cluster, cluster_options),
        [_running(job, number) for number, job in enumerate(running, start=1)],
        planner.settings_of(strategy, effort, seed),
        contiguous,
    )


def _running(job: RunningJob, number: int) -> Running:
    if isinstance(job, placement.Placement):
        return Running(f"job {number}", job.program, job.mapping)
    source, mapping = job
    name = Path(source).stem if isinstance(source, str | Path) else f"job {number}"
    return Running(name, Program.load(source), Mapping.load(mapping))
