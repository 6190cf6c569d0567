"""The full search, which is the strategy `auto`.

    starts ──> passes of refinement ──> the best of all that were found ──> straighter rails
               1. domains, from the best few starts
               2. domains again, from the best so far
               3. single ranks, in short trials from several starts
               4. single ranks, from the best so far

Moving whole domains among the switches is far cheaper than moving single ranks, so it comes first.
The search ends early when a placement reaches the lower bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints
from placer.cost.bounds import Bound
from placer.cost.score import Score
from placer.search.effort import AT_BOUND, CHEAP_REPAIR, HUGE_JOB, Effort, PassBudget
from placer.search.layout.axes import Axes
from placer.search.layout.seating import Seating
from placer.search.problem import Problem
from placer.search.refinement.rails import straightened
from placer.search.refinement.rounds import Run, refine_domains, refine_ranks
from placer.search.refinement.trials import trials
from placer.search.starts.interface import Context, Proposals
from placer.search.starts.table import STAGES
from placer.search.variety import fastest_of, unlike_inside_domains

_MOST_COSTLY_REPAIRS = 2  # of one start's placements
_MOST_REFINED_STARTS = 3
_START_HEAT = 0.5  # of the run on domains from each of those
_REPEAT_HEATS = (1, 0.3, 0.5)  # of the further runs on domains, each from the best so far
_HUGE_JOB_HEAT = 0.3  # of all its runs on domains, which are too short for it to settle from more
_DOMAIN_RUN_PROGRESS = 1 / 8  # of a pass is shown as done for each run on domains

# Each run has its own seed, and these keep those of different searches and passes apart.
_SEEDS_PER_SEARCH = 1000
_SEEDS_PER_PASS = 50


class _DomainRun(NamedTuple):
    start: Score
    work: float
    heat: float


class Search:
    """One run of the search.

    `starts` follow the rules, and the first is as near to the default order as those allow.
    Placements for which `is_allowed` is false are neither built on nor chosen. With `are_straight`
    the rails of all `starts` need no straightening.
    """

    def __init__(
        self,
        problem: Problem,
        starts: Sequence[Score],
        bound: Bound,
        effort: Effort,
        seed: int,
        is_allowed: Callable[[Score], bool] = lambda score: True,
        are_straight: bool = False,
    ) -> None:
        self._problem = problem
        self._bound = bound
        self._effort = effort
        self._seed = seed
        self._is_allowed = is_allowed
        self._found = list(filter(is_allowed, starts))  # all follow the rules
        # Those whose rails are straight by construction
        self._straight = set(starts if are_straight else starts[:1])
        self._rank_orders: list[Ints] = [problem.default.device_of]  # to straighten rails by
        self._axes: Axes | None = None  # known once the starts have run
        self.stopped_early = False

    def run(self, on_progress: Callable[[float, float], bool | None] | None = None) -> Score:
        """The placement to use."""
        for done in self._steps():
            if on_progress and on_progress(done, self._best.seconds):
                self.stopped_early = True
                break
        problem = self._problem
        chosen = problem.best_of(self._found)
        if chosen in self._straight and not problem.rules.has_pins:
            return chosen
        straighter = filter(self._is_allowed, straightened(problem, chosen, self._rank_orders))
        return problem.best_of([chosen, *straighter])

    @property
    def _best(self) -> Score:
        return fastest_of(self._found)

    @property
    def _share_of_budget(self) -> float:
        return self._effort.share(self._best.seconds, self._bound.seconds)

    @property
    def _is_at_bound(self) -> bool:
        return self._share_of_budget == 0

    def _keep(self, score: Score) -> None:
        if self._is_allowed(score):
            self._found.append(score)

    def _steps(self) -> Iterator[float]:
        """Do the search, and yield the share that is done after each step."""
        is_loose = self._problem.rules.pins < 0
        if is_loose.mean() > 0.5:  # else the pins have made the start
            self._run_starts()
        yield 0
        lengths = self._effort.passes
        for number, length in enumerate(lengths):
            if self._is_at_bound:
                return
            is_mesh = self._axes is None or self._axes.is_mesh
            budget = PassBudget.of(
                self._problem, self._effort, is_mesh, length, self._share_of_budget
            )
            seed = self._seed * _SEEDS_PER_SEARCH + number * _SEEDS_PER_PASS
            for done_of_pass in self._refine(budget, seed):
                yield (sum(lengths[:number]) + done_of_pass * length) / sum(lengths)
                if self._is_at_bound:
                    return

    def _run_starts(self) -> None:
        problem = self._problem
        self._axes = Axes(problem)
        seating = Seating(problem.tree, problem.rules.pins)
        context = Context(
            problem, self._effort, self._bound.seconds, self._seed, self._axes, seating
        )
        for stage in STAGES:
            for start in stage:
                proposals = start(context)
                self._take_in(proposals)
                if proposals.nesting is not None:
                    context = context._replace(nesting=proposals.nesting)
                    self._rank_orders.append(self._axes.tiles(proposals.nesting).place_of_rank())
            if self._is_at_bound:
                return

    def _take_in(self, proposals: Proposals) -> None:
        """Keep the placements that follow the rules, and the repairs of those that do not."""
        problem = self._problem
        unlawful = []
        for score in proposals.placements:
            if problem.rules.allow(problem.tree, score.device_of):
                self._keep(score)
                if proposals.have_straight_rails:
                    self._straight.add(score)
            else:
                unlawful.append(score)
        if problem.traffic.world_size > CHEAP_REPAIR:
            unlawful = sorted(unlawful, key=lambda score: score.seconds)[:_MOST_COSTLY_REPAIRS]
        for score in unlawful:
            repaired = problem.lawful(score.device_of)
            if repaired is not None:
                self._keep(repaired)

    def _refine(self, budget: PassBudget, seed: int) -> Iterator[float]:
        """Do one pass, and yield the share of it that is done after each run."""
        spent = 0
        is_huge = self._problem.traffic.world_size > HUGE_JOB
        for number, (start, work, heat) in enumerate(self._domain_runs(budget)):
            # Moving domains can at best take the uplinks out of a placement's time.
            can_gain = start.local_seconds < self._best.seconds * (1 - AT_BOUND)
            if not can_gain or work < budget.shortest_domain_run:
                continue
            heat = _HUGE_JOB_HEAT if is_huge else heat
            result = refine_domains(self._problem, start, Run(int(work), seed + number, heat))
            self._keep(result)
            if start in self._straight:
                self._straight.add(result)
            spent += int(work)
            if is_huge and result is start and work == budget.domain_run:
                break
            yield (number + 1) * _DOMAIN_RUN_PROGRESS

        self._refine_ranks(budget, budget.rank_run(spent) * self._effort.rank_run_share, seed)
        yield 1

    def _refine_ranks(self, budget: PassBudget, work: float, seed: int) -> None:
        """Spend `work` on trials, and on one long run from the best so far."""
        problem, link_bounds = self._problem, self._bound.link_time
        trial = Run(int(budget.trial), seed + 1)
        results = trials(problem, self._found, link_bounds, trial)
        for result in islice(results, budget.trial_count(work)):
            self._keep(result)
            work -= trial.work
            if self._is_at_bound:
                return
        if work >= 1:
            self._keep(refine_ranks(problem, self._best, link_bounds, Run(int(work), seed)))

    def _domain_runs(self, budget: PassBudget) -> Iterator[_DomainRun]:
        """The runs on domains of one pass. Each is made up only when those before it are done."""
        if not any(np.ptp(tier) for tier in self._problem.tree.switch_tiers):
            return  # all hang from the same switches, though they may load uplinks across rails
        fastest_first = sorted(self._found, key=lambda score: score.seconds)
        to_beat = self._best.seconds
        hopeful = [score for score in fastest_first if score.local_seconds < to_beat]
        starts = unlike_inside_domains(hopeful)[:_MOST_REFINED_STARTS]
        for start in starts:
            yield _DomainRun(start, budget.domain_run / len(starts), _START_HEAT)
        for heat in _REPEAT_HEATS:
            yield _DomainRun(self._best, budget.domain_run, heat)
