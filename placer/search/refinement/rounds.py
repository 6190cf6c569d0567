"""Improving a placement by annealing, in rounds.

A step's time is made of terms: each phase's busiest link, and each phase's longest latency. The
annealer ignores whatever lies below a term's floor, so the floors say what a round works on.

The first round is a joint one, which weighs all terms against each other. But a heavy phase's
nearly busiest links then count for more than a light phase's busiest, though they cost nothing. So
each later round works on a single term, and lets the others fill up to the times that they take
anyway. With a bar for each term's time and | for its floor:

                   joint round       round for phase 0    round for phase 1
    phase 0        ███|█████████     ██████|██████        ████████████|
    phase 1        █|███             ████|                ██|██
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, Reals, ints
from placer.cost.score import Score
from placer.search.problem import Problem
from placer.search.refinement.annealer import Annealer
from placer.search.refinement.coarse import Coarse
from placer.search.refinement.mover import Mover

# The annealer keeps a cell for each link in each phase. Shorter phases beyond these are left out.
_MOST_PHASES = 12
_MOST_CELLS = 1 << 22


class _Round(NamedTuple):
    floor: float  # as a share of a term's time
    heat: float


# Found by trial on meshes, traces and irregular graphs; the results are flat around them.
_JOINT_SHARE = 0.4  # of the work goes to the joint round
_JOINT_ROUND = _Round(floor=0.25, heat=0.3)
_SINGLE_ROUND = _Round(floor=0.5, heat=0.3)
_CLOSING_ROUND = _Round(floor=0.8, heat=0.05)  # for the very busiest links, if one term is all
_MOST_SINGLE_ROUNDS = 4
_SMALLEST_GAIN = 1e-3  # of a step's time: a term that cannot gain more gets no round of its own
_LEAST_WEIGHT = 0.02  # keeps hidden traffic from growing until it is exposed


@dataclass(frozen=True)
class Run:
    """The settings of one annealing, over all its rounds."""

    work: int  # its length, in units of about ten nanoseconds
    seed: int  # of its random moves
    heat: float = 1  # scales how readily it accepts a move for the worse
    keeps_hosts: bool = False  # whether it moves only whole hosts' ranks


def refine_domains(problem: Problem, start: Score, run: Run) -> Score:
    """Move whole domains' ranks among the switches. The result is no slower than `start`."""
    if (start.phases.link_time <= start.phases.local_time).all():
        return start  # no uplink limits it, and no other load can change
    phases = _longest_phases(start, link_count=2 * problem.tree.uplink_count)
    coarse = Coarse.of(_of_phases(problem, phases), start.device_of)
    shortfall = np.ones(len(phases))
    if not problem.model.is_flat:
        shortfall = _shortfall(coarse, start, phases)
    local_time = start.phases.local_time[phases] / shortfall
    slot_of_block = _anneal(
        coarse.problem,
        coarse.start,
        run,
        kind=coarse.kind,
        weights=_weights(start)[phases] * shortfall,
        link_bounds=local_time,
        time_elsewhere=local_time,
    )
    return _faster(start, problem.score(coarse.expand(slot_of_block)))


def _shortfall(coarse: Coarse, start: Score, phases: Ints) -> Reals:
    """For each phase that an uplink limits, how many times longer it takes than on the flat tree.

    The coarse problem knows nothing of collisions, or of a rail that is busier than the others.
    Without this it would see no gain in unloading an uplink that has room on average.
    """
    flat_time = coarse.problem.score(coarse.start).phases.link_time
    true_time = start.phases.link_time[phases]
    is_limited = (true_time > start.phases.local_time[phases]) & (flat_time > 0)
    return np.divide(true_time, flat_time, out=np.ones(len(phases)), where=is_limited)


def refine_ranks(problem: Problem, start: Score, link_bounds: Reals, run: Run) -> Score:
    """Move ranks, groups and hosts among all devices. The result is no slower than `start`.

    `link_bounds` has a lower bound on the time of each phase's busiest link.
    """
    simple = replace(problem, model=problem.model.simplified)
    phases = _longest_phases(start, link_count=2 * simple.tree.cable_count)
    device_of = _anneal(
        _of_phases(simple, phases),
        start.device_of,
        run,
        kind=problem.tree.compute_grade,
        weights=_weights(start)[phases],
        link_bounds=link_bounds[phases],
        time_elsewhere=np.zeros(len(phases)),
    )
    return _faster(start, problem.score(device_of))


def _anneal(
    problem: Problem,
    start: Ints,
    run: Run,
    *,
    kind: Ints,
    weights: Reals,
    link_bounds: Reals,
    time_elsewhere: Reals,
) -> Ints:
    """The placement after all rounds.

    kind: a label for each device. Ranks move only among devices of one kind.
    weights: for each phase, what a second of it adds to the step.
    link_bounds: for each phase, a time that its busiest link cannot get below.
    time_elsewhere: for each phase, its time on links that `problem` leaves out.
    """
    if (problem.rules.pins >= 0).all():
        return start
    mover = Mover(problem, kind, run.seed, run.keeps_hosts)
    weights = np.tile(weights, 2)
    annealer = Annealer(problem, mover, time_elsewhere, weights)
    latency_bounds = np.zeros(len(link_bounds))
    bounds = np.concatenate((link_bounds, latency_bounds))

    joint_work = int(run.work * _JOINT_SHARE)
    floors = np.maximum(bounds, _term_times(problem, start, bounds) * _JOINT_ROUND.floor)
    device_of = annealer.run(start, floors, _JOINT_ROUND.heat * run.heat, joint_work)

    terms = _terms_with_most_to_gain(_term_times(problem, device_of, bounds), bounds, weights)
    rounds = [(term, _SINGLE_ROUND) for term in terms]
    if len(terms) == 1:
        rounds.append((terms[0], _CLOSING_ROUND))
    for term, (floor, heat) in rounds:
        floors = _term_times(problem, device_of, bounds)
        floors[term] = max(bounds[term], floors[term] * floor)
        work = (run.work - joint_work) // len(rounds)
        device_of = annealer.run(device_of, floors, heat * run.heat, work)
    return ints(device_of)


def _term_times(problem: Problem, device_of: Ints, bounds: Reals) -> Reals:
    """Each phase's link time, then each one's latency, and none of them below its bound."""
    phases = problem.score(device_of).phases
    return np.maximum(np.concatenate((phases.link_time, phases.latency)), bounds)


def _terms_with_most_to_gain(times: Reals, bounds: Reals, weights: Reals) -> list[int]:
    gain = (times - bounds) * weights
    terms = np.argsort(-gain, kind="stable")[:_MOST_SINGLE_ROUNDS].tolist()
    return [term for term in terms if gain[term] > _SMALLEST_GAIN * (times * weights).sum()]


def _weights(score: Score) -> Reals:
    weights, _ = score.schedule.tangent(score.phase_seconds)
    return np.maximum(weights, _LEAST_WEIGHT)


def _longest_phases(score: Score, link_count: int) -> Ints:
    """As many of the longest phases as the annealer can keep loads for, in their own order."""
    count = max(min(_MOST_PHASES, _MOST_CELLS // link_count), 1)
    seconds = score.phase_seconds * _weights(score)
    return np.sort(np.argsort(-seconds, kind="stable")[:count])


def _of_phases(problem: Problem, phases: Ints) -> Problem:
    if len(phases) == problem.traffic.phase_count:
        return problem
    return replace(problem, model=problem.model.of_phases(phases))


def _faster(start: Score, result: Score) -> Score:
    """The annealer may not have seen every phase, so its result can be the slower one."""
    return result if result.seconds < start.seconds else start
