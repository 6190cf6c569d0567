"""From a program and a loaded cluster to a placement: fit, search, and say what it costs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from placer.cluster import Cluster, busy
from placer.cluster.hardware.speeds import Speeds, speed_of
from placer.core.arrays import Groups, Ints, ints
from placer.core.errors import InputError, check_choice, located
from placer.cost.compute.pacing import first_token_seconds
from placer.cost.model import CostModel
from placer.cost.score import TIE, Score
from placer.doubt import other_readings, with_uplinks_scaled
from placer.fit import assumptions, usable_network, why_impossible, with_known_memory
from placer.mapping import Cost, Mapping, MappingSource, Replan
from placer.network.network import Network
from placer.network.tree import Tree
from placer.placement import Forgone, Placement
from placer.program import Program
from placer.search.caution import Caution
from placer.search.constraints.packing import within_reach
from placer.search.constraints.rules import Rules
from placer.search.effort import EFFORTS
from placer.search.problem import Problem
from placer.search.replanning import (
    lost_by_host,
    old_devices,
    on_whole_spares,
    with_survivors_pinned,
)
from placer.search.strategies import (
    STRATEGIES,
    OnProgress,
    Settings,
    Solution,
    bound_of,
    solve,
    solve_safely,
)

# How far apart two sums of the same times may lie, if they were added in different orders.
_ROUNDING = 1e-9


class _Survivors(NamedTuple):
    """What is left of a mapping that is to be kept."""

    old_device_of: Ints  # -1 where a rank's device is gone
    problem: Problem  # in which only the ranks that must move are free
    start: Score
    lost_hosts: Groups  # the ranks that each has lost


def place(
    program: Program,
    cluster: Cluster,
    *,
    strategy: str = "auto",
    effort: str = "normal",
    contiguous: bool = False,
    keep: Placement | MappingSource | None = None,
    seed: int = 0,
    on_progress: OnProgress | None = None,
    speeds: Speeds = speed_of,
) -> Placement:
    """Find a device for each rank. `placer.place` explains the keywords, except for `speeds`."""
    settings = settings_of(strategy, effort, seed, on_progress)
    kept = None if keep is None else _kept_mapping(keep)
    cluster = busy.with_own_gpus(cluster, [*program.pins().values(), *_seats_of(kept)])
    if keep is None and not contiguous:
        cluster = with_known_memory(program, cluster)
    network = usable_network(program, cluster)
    model = CostModel.of(program, network, speeds)
    problem, first = _first_placement(program, model, contiguous)
    survivors = None if kept is None else _survivors(problem, kept)

    fresh = chosen = solve(problem, first, settings)
    is_searched = strategy == "auto" and keep is None
    forgone = replan = None
    if is_searched:
        chosen, forgone = _safe_solution(problem, first, fresh, settings)
    elif survivors is not None:
        chosen = solve(survivors.problem, survivors.start, settings)
        whole = on_whole_spares(survivors.problem, survivors.lost_hosts, chosen.score)
        chosen = chosen._replace(score=whole)
        moved = np.flatnonzero(chosen.score.device_of != survivors.old_device_of)
        replan = Replan(tuple(moved.tolist()), min(fresh.score.seconds, chosen.score.seconds))

    device_of = chosen.score.device_of
    return Placement(
        program,
        model,
        device_of,
        _cost(program, model, chosen.score, problem.default, fresh.least_seconds),
        assumptions(program, network, device_of),
        replan,
        stopped_early=fresh.stopped_early or chosen.stopped_early,
        is_searched=is_searched,
        forgone=forgone,
    )


def evaluate(program: Program, cluster: Cluster, mapping: MappingSource) -> Placement:
    """Score any mapping, such as a saved one or a user's own. Constraints are not checked."""
    given = Mapping.load(mapping)
    network = usable_network(program, busy.with_own_gpus(cluster, _seats_of(given)))
    with located("the mapping" if isinstance(mapping, Mapping | dict) else mapping):
        device_of = devices_of(given, program, network)
    return placement_at(program, network, device_of)


def settings_of(
    strategy: str, effort: str, seed: int, on_progress: OnProgress | None = None
) -> Settings:
    check_choice(strategy, STRATEGIES, "strategy")
    check_choice(effort, EFFORTS, "effort")
    return Settings(strategy, EFFORTS[effort], seed, on_progress)


def devices_of(mapping: Mapping, program: Program, network: Network) -> Ints:
    """Each rank's device. A mapping that names one which the network lacks is refused."""
    device_of = old_devices(program.world_size, Tree(network), mapping)
    if (device_of < 0).any():
        seat = mapping.ranks[int(device_of.argmin())]
        raise InputError(
            f"rank {seat.rank} is on {seat.host}:{seat.device}, which is no usable device of "
            "this cluster; give the cluster that the mapping was made for"
        )
    return device_of


def placement_at(program: Program, network: Network, device_of: Ints) -> Placement:
    """The given devices, with what the cost model says of them."""
    model = CostModel.of(program, network)
    default = model.score(ints(np.arange(program.world_size)))
    cost = _cost(program, model, model.score(device_of), default, bound_of(model).seconds)
    return Placement(program, model, device_of, cost, assumptions(program, network, device_of))


def fastest_on(program: Program, network: Network, settings: Settings, contiguous: bool) -> Ints:
    """Each rank's device in the fastest placement that is found, with no thought for doubt."""
    model = CostModel.of(program, network)
    problem, first = _first_placement(program, model, contiguous)
    return solve(problem, first, settings).score.device_of


def cautious_near(
    program: Program, network: Network, device_of: Ints, settings: Settings, contiguous: bool
) -> Placement:
    """The placement `device_of`, or a safer one if that might lose to the default order."""
    model = CostModel.of(program, network)
    problem, first = _first_placement(program, model, contiguous)
    given = Solution(model.score(device_of), bound_of(model).seconds)
    safe, forgone = _safe_solution(problem, first, given, settings)
    cost = _cost(program, model, safe.score, problem.default, given.least_seconds)
    assumed = assumptions(program, network, safe.score.device_of)
    return Placement(program, model, safe.score.device_of, cost, assumed, forgone=forgone)


def _first_placement(program: Program, model: CostModel, contiguous: bool) -> tuple[Problem, Score]:
    """The problem, and the placement nearest to the default order that follows its rules."""
    default = ints(np.arange(program.world_size))
    found = within_reach(Rules.of(program, model.tree, contiguous), model.tree, default)
    if found is None:
        raise InputError(why_impossible(program, model.network, contiguous))
    rules, device_of = found
    problem = Problem(model, rules)
    return problem, problem.default if device_of is default else problem.score(device_of)


def _safe_solution(
    problem: Problem, first: Score, fastest: Solution, settings: Settings
) -> tuple[Solution, Forgone | None]:
    """`fastest`, unless it would lose to `first` if an assumption is wrong."""
    if np.array_equal(fastest.score.device_of, first.device_of):
        return fastest, None
    doubts = {reading.model: reading.doubt for reading in other_readings(problem.model)}
    caution = Caution(problem.model, list(doubts), baseline=first)
    losing = caution.losing(fastest.score.device_of)
    if not losing:
        return fastest, None
    safe = solve_safely(problem, first, fastest, settings, caution)
    if safe.score.seconds <= fastest.score.seconds * TIE:
        return safe, None
    return safe, Forgone(fastest.score.seconds, doubts[losing[0]])


def _kept_mapping(keep: Placement | MappingSource) -> Mapping:
    if isinstance(keep, Placement):
        return keep.mapping
    with located("--keep"):
        return Mapping.load(keep)


def _seats_of(mapping: Mapping | None) -> list[tuple[str, int]]:
    return [(seat.host, seat.device) for seat in mapping.ranks] if mapping else []


def _survivors(problem: Problem, old: Mapping) -> _Survivors:
    with located("--keep"):
        old_device_of = old_devices(problem.traffic.world_size, problem.tree, old)
        if (old_device_of < 0).all():
            raise InputError(
                f"none of its devices, as {old.ranks[0].host}:{old.ranks[0].device}, is usable "
                "in this cluster; check the cluster, or plan without --keep"
            )
        found = with_survivors_pinned(problem, old, old_device_of)
        if found is None:
            raise InputError("the constraints allow no placement near it; plan without --keep")
    narrowed, start = found
    return _Survivors(
        old_device_of, narrowed, narrowed.score(start), lost_by_host(old, old_device_of)
    )


def _cost(
    program: Program, model: CostModel, best: Score, default: Score, least_seconds: float
) -> Cost:
    cost = _cost_beyond_compute(model, best, default, least_seconds)
    pace = model.schedule.pace
    if pace is None or program.compute is None:
        return cost
    return replace(
        cost,
        total_seconds=pace.least_seconds + cost.seconds,
        default_total_seconds=pace.least_seconds + cost.default_seconds,
        lower_bound_total_seconds=pace.least_seconds + cost.lower_bound_seconds,
        first_token_seconds=first_token_seconds(program.compute, model.traffic, best),
    )


def _cost_beyond_compute(
    model: CostModel, best: Score, default: Score, least_seconds: float
) -> Cost:
    bound = _rounded_bound(least_seconds, best.seconds)
    uses_uplinks = best.uplink_bytes or default.uplink_bytes
    if not uses_uplinks or not model.network.cluster.assumed_uplinks():
        return Cost(best.seconds, default.seconds, bound)
    non_blocking = with_uplinks_scaled(model, math.inf)
    return Cost(
        best.seconds,
        default.seconds,
        bound,
        non_blocking_seconds=non_blocking.score(best.device_of).seconds,
        non_blocking_default_seconds=non_blocking.score(default.device_of).seconds,
    )


def _rounded_bound(least_seconds: float, seconds: float) -> float:
    """The bound as it is saved. One above a real placement's time is a bug, and stays in sight."""
    if abs(least_seconds - seconds) <= seconds * _ROUNDING:
        return seconds
    # The bound's last digits come from logarithms, which may differ between machines.
    return float(f"{least_seconds * (1 - _ROUNDING):.10g}")
