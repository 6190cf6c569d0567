"""The plan beside three other placements, all priced on the true fabric."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import placer
from benchmarks.fabrics.cases import CASES
from benchmarks.measure import Table, at_most
from placer import Cluster, Program
from placer.core.arrays import Ints
from placer.cost.model import CostModel
from placer.search.constraints.rules import Rules
from placer.search.effort import EFFORTS
from placer.search.problem import Problem
from placer.search.strategies import Settings, solve

ROUTINGS = ("adaptive", "hashed")
MOST_LOSS_PERCENT = 0.5


def report(folder: Path, names: Sequence[str], seed: int) -> None:
    table = Table(
        "Modelled: the plan's whole step in seconds, and how many % longer the others' are",
        {"case": 24, "routing": 8, "plan": 7, "default": 0, "by switch": 0, "flattened": 0}
        | {"bound": 6, "loss %": 20},
    )
    for name in names:
        case = CASES[name]
        program = case.job.program(folder)
        cluster = case.cluster(folder, np.random.default_rng([seed, *name.encode()]))
        for routing in ROUTINGS:
            table.row(name, routing, *_cells(program, Cluster.load(cluster, routing=routing)))


def _cells(program: Program, cluster: Cluster) -> list[str]:
    plan = placer.place(program, cluster)
    model, cost = plan.model, plan.cost
    others = [
        cost.default_seconds,
        model.score(_by_switch(model)).seconds,
        model.score(_on_flattened_tree(program, model)).seconds,
    ]
    assert cost.total_seconds
    gains = [
        (each - cost.seconds) / cost.total_seconds for each in (*others, cost.lower_bound_seconds)
    ]
    # The loss leaves out the compute, which would make any look small.
    loss = max(100 * (cost.seconds / min(others) - 1), 0)
    return [
        f"{cost.total_seconds:.3f}",
        *(f"{100 * gain:+.1f}" for gain in gains),
        f"{loss:.1f} ({at_most(loss, MOST_LOSS_PERCENT)})",
    ]


def _by_switch(model: CostModel) -> Ints:
    return model.tree.left_to_right(model.tree.index)[: model.traffic.world_size]


def _on_flattened_tree(program: Program, model: CostModel) -> Ints:
    """The full search, told nothing of rails, paths or collisions."""
    flat = CostModel.of(program, model.network.flattened)
    problem = Problem(flat, Rules.of(program, flat.tree, contiguous=False))
    settings = Settings("auto", EFFORTS["normal"], seed=0, on_progress=None)
    return solve(problem, problem.default, settings).score.device_of
