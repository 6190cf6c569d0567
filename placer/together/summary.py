"""The lines that `placer map` prints for several jobs."""

from __future__ import annotations

from collections.abc import Sequence

from placer.report.summary import assumed_lines, used_hosts
from placer.report.wording import counted, duration
from placer.together.planning import Outcome

_HEADINGS = ("job", "ranks", "step", "alone", "slowdown", "on")


def summary(outcomes: Sequence[Outcome]) -> str:
    placements = [outcome.placement for outcome in outcomes if outcome.placement]
    ranks = sum(placement.world_size for placement in placements)
    lines = [f"{counted(len(placements), 'job')} with {counted(ranks, 'rank')}, as predicted:"]
    rows = [_HEADINGS, *map(_row, outcomes)]
    name_width, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *figures, where in rows:
        cells = (figure.rjust(width) for figure, width in zip(figures, widths, strict=True))
        lines.append(f"  {name:{name_width}}  {'  '.join(cells)}  {where}")
    if any(placement.cost.total_seconds is None for placement in placements):
        lines.append("Where a job's compute cannot be timed, its step is its communication.")
    for outcome in outcomes:
        if outcome.placement and outcome.placement.shared_remainder():
            lines.append(f"{outcome.name} needs `placer exec --uses-local-rank`, or --contiguous.")
    assumed = dict.fromkeys(note for placement in placements for note in placement.assumed)
    return "\n".join([*lines, *assumed_lines(tuple(assumed))])


def _row(outcome: Outcome) -> tuple[str, ...]:
    placement = outcome.placement
    return (
        outcome.name,
        f"{placement.world_size:,}" if placement else "",
        duration(outcome.seconds),
        duration(outcome.alone_seconds),
        f"{outcome.seconds / outcome.alone_seconds if outcome.alone_seconds else 1:.2f}x",
        used_hosts(placement) if placement else "(running)",
    )
