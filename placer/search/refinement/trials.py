"""Short runs on ranks that look for a better place to begin the long one.

Annealing mends details, but seldom changes which groups are cut: on the way there, all of them are.
So these take turns, for as long as their budget lasts:

    another start     the fastest, then the next, since a slower one may have more to gain
    another phase     in racks: whole hosts move for the sake of one phase, whatever the others lose
    more heat         the best so far, partly melted
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from placer.core.arrays import Reals, ints
from placer.cost.score import Score
from placer.search.problem import Problem
from placer.search.refinement.rounds import Run, refine_ranks
from placer.search.variety import fastest_of, unlike_inside_domains

_MOST_STARTS = 6
_MOST_PHASES = 2  # those with the most to gain
_HIGH_HEAT = 10


def trials(
    problem: Problem, found: Sequence[Score], link_bounds: Reals, run: Run
) -> Iterator[Score]:
    """The result of one `run` after another, without end. The caller may add each to `found`."""
    tree = problem.tree
    has_racks = len(np.unique(tree.domain)) < len(np.unique(tree.host))
    starts = unlike_inside_domains(sorted(found, key=lambda score: score.seconds))[:_MOST_STARTS]
    runs = (replace(run, seed=seed) for seed in count(run.seed))
    for turn in count():
        yield refine_ranks(problem, starts[turn % len(starts)], link_bounds, next(runs))
        if has_racks:
            yield _for_another_phase(problem, fastest_of(found), link_bounds, next(runs), turn)
        if turn:
            hot_run = replace(next(runs), heat=_HIGH_HEAT)
            yield refine_ranks(problem, fastest_of(found), link_bounds, hot_run)


def _for_another_phase(
    problem: Problem, start: Score, link_bounds: Reals, run: Run, turn: int
) -> Score:
    most_to_gain = np.argsort(link_bounds - start.phase_seconds, kind="stable")[:_MOST_PHASES]
    phases = ints([most_to_gain[turn % len(most_to_gain)]])
    alone = replace(problem, model=problem.model.of_phases(phases))
    half = replace(run, work=run.work // 2)
    on_hosts = replace(half, heat=_HIGH_HEAT, keeps_hosts=True)
    moved = refine_ranks(alone, alone.score(start.device_of), link_bounds[phases], on_hosts)
    return refine_ranks(problem, problem.score(moved.device_of), link_bounds, half)
