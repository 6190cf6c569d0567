"""The strategies that a user can ask for: the full search, the plain greedy, or none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from placer.cost.model import CostModel
from placer.cost.score import Score
from placer.search import exhaustive
from placer.search.caution import Caution
from placer.search.effort import Effort
from placer.search.problem import Problem

if TYPE_CHECKING:
    from placer.cost.bounds import Bound

STRATEGIES = ("auto", "bfs", "default")

# Told the share of the work that is done and the best time so far; returning True ends the search.
OnProgress = Callable[[float, float], bool | None]

_MOST_OTHER_SEARCHES = 2  # under the readings in which the fastest placement loses

_BOUNDS: WeakKeyDictionary[CostModel, Bound] = WeakKeyDictionary()


class Settings(NamedTuple):
    strategy: str
    effort: Effort
    seed: int
    on_progress: OnProgress | None


class Solution(NamedTuple):
    score: Score
    least_seconds: float  # no placement that follows the rules is faster
    stopped_early: bool = False


def solve(problem: Problem, first: Score, settings: Settings) -> Solution:
    """The fastest placement that the strategy finds. `first` is one that follows the rules."""
    if settings.strategy == "default" or (problem.rules.pins >= 0).all():
        return Solution(first, bound_of(problem.model).seconds)
    if settings.strategy == "bfs":
        from placer.search.starts.bfs import breadth_first

        found = problem.lawful(breadth_first(problem)) or first
        return Solution(found, bound_of(problem.model).seconds)
    if exhaustive.is_small(problem) and _is_quick(problem.model):
        optimum = exhaustive.best_among(problem, exhaustive.all_placements(problem))
        return Solution(problem.score(optimum.device_of), optimum.least_seconds)
    return _compacted(problem, _search(problem, [first], bound_of(problem.model), settings))


def bound_of(model: CostModel) -> Bound:
    """A model's lower bound, worked out once. A case that is enumerated needs none."""
    from placer.cost.bounds import lower_bound

    if model not in _BOUNDS:
        _BOUNDS[model] = lower_bound(model)
    return _BOUNDS[model]


def solve_safely(
    problem: Problem, first: Score, fastest: Solution, settings: Settings, caution: Caution
) -> Solution:
    """The fastest placement that `caution` allows, for when it does not allow `fastest`."""
    if fastest.stopped_early:
        return fastest._replace(score=first)
    if exhaustive.is_small(problem) and all(map(_is_quick, [problem.model, *caution.models])):
        safe = caution.safe_rows(exhaustive.all_placements(problem))
        return fastest._replace(score=problem.score(exhaustive.best_among(problem, safe).device_of))
    # The best placement under a reading that `fastest` loses in is a good guess at a safe one.
    starts = [first]
    for model in caution.losing(fastest.score.device_of)[:_MOST_OTHER_SEARCHES]:
        other = _search(
            replace(problem, model=model),
            [model.score(first.device_of)],
            bound_of(model),
            settings,
        )
        starts.append(problem.score(other.score.device_of))
        if other.stopped_early:
            best = problem.best_of([start for start in starts if caution.is_safe(start)])
            return Solution(best, fastest.least_seconds, stopped_early=True)
    safest = _search(problem, starts, bound_of(problem.model), settings, caution.is_safe)
    return _compacted(problem, safest, caution.is_safe)


def _compacted(
    problem: Problem, found: Solution, is_allowed: Callable[[Score], bool] = lambda score: True
) -> Solution:
    from placer.search.compaction import compacted

    return found._replace(score=compacted(problem, found.score, is_allowed))


def _search(
    problem: Problem,
    starts: Sequence[Score],
    bound: Bound,
    settings: Settings,
    is_allowed: Callable[[Score], bool] = lambda score: True,
) -> Solution:
    from placer.search.auto import Search  # small cases, the commonest, start sooner without it

    if not problem.model.is_flat:
        return _search_flat_first(problem, starts, bound, settings, is_allowed)
    search = Search(problem, starts, bound, settings.effort, settings.seed, is_allowed)
    return Solution(search.run(settings.on_progress), bound.seconds, search.stopped_early)


def _search_flat_first(
    problem: Problem,
    starts: Sequence[Score],
    bound: Bound,
    settings: Settings,
    is_allowed: Callable[[Score], bool],
) -> Solution:
    """Rails, paths and collisions are costly to price, so most of the search is done without them.

    A shorter search on the true network then goes on from there, unless that is at the bound.
    """
    from placer.search.auto import Search

    flat = replace(problem, model=problem.model.flattened)
    flat_starts = [
        flat.default if start is problem.default else flat.score(start.device_of)
        for start in starts
    ]
    on_flat = _search(flat, flat_starts, bound, _half(settings, 0), is_allowed)
    found = [*starts, problem.score(on_flat.score.device_of)]
    least_seconds = min(score.seconds for score in filter(is_allowed, found))
    if on_flat.stopped_early or not settings.effort.share(least_seconds, bound.seconds):
        return on_flat._replace(score=problem.best_of(list(filter(is_allowed, found))))

    # Collisions and rails reward a tidy order in ways that the flat tree does not show.
    in_switch_order = problem.tree.left_to_right(problem.tree.index)[: problem.traffic.world_size]
    if by_switch := problem.lawful(in_switch_order):
        found.append(by_switch)
    effort = settings.effort.after_flat_search(problem.model.pricing_cost)
    search = Search(problem, found, bound, effort, settings.seed, is_allowed, are_straight=True)
    return Solution(search.run(_half(settings, 1).on_progress), bound.seconds, search.stopped_early)


def _half(settings: Settings, number: int) -> Settings:
    """The settings of the first (0) or second (1) of two searches, which share the progress."""
    report = settings.on_progress
    if report is None:
        return settings
    return settings._replace(on_progress=lambda done, best: report((number + done) / 2, best))


def _is_quick(model: CostModel) -> bool:
    return model.simplified is model
