import itertools

import numpy as np
import pytest
from hypothesis import given, settings

from placer import place
from placer.search.effort import EFFORTS
from placer.search.layout.axes import Axes
from placer.search.layout.seating import Seating
from placer.search.starts import runs
from placer.search.starts.interface import Context, Proposals
from placer.search.starts.table import STAGES
from tests.support.samples import (
    cluster_of,
    flat_machine,
    leaves,
    one_op,
    problem_of,
    random_case,
)
from tests.support.searches import (
    follows_rules,
    seeds,
    slots_of,
)


@pytest.mark.parametrize(
    "start", list(itertools.chain(*STAGES)), ids=lambda start: start.__module__
)
@settings(max_examples=30)
@given(seeds)
def test_every_start_gives_each_rank_a_device_of_its_own(start, seed):
    _, program, _, cluster = random_case(seed, 8, 6, 36)
    problem = problem_of(program, cluster, contiguous=start is runs.propose)
    seating = Seating(problem.tree, problem.rules.pins)
    proposals = start(Context(problem, EFFORTS["normal"], 0, seed, Axes(problem), seating))
    assert proposals.placements or not problem.tree.tiers
    for score in proposals.placements:
        devices = set(score.device_of.tolist())
        assert len(devices) == problem.traffic.world_size
        assert devices <= set(range(len(problem.tree)))


@pytest.mark.parametrize("pin", [{}, {"0": "n2:3"}])
def test_a_start_in_the_table_is_used_and_repaired(monkeypatch, pin):
    def even_ranks_first(context):
        ranks = np.arange(context.problem.traffic.world_size)
        return Proposals([context.problem.score(ranks // 2 + ranks % 2 * 8)])

    monkeypatch.setattr("placer.search.auto.STAGES", [[even_ranks_first]])
    program = one_op("all_reduce", [0, 2, 4, 6], world_size=16) | {"pin": pin}
    cluster = cluster_of(leaves(flat_machine(), 0, 0, 0, 0))
    placement = place(program, cluster, effort="fast")
    assert len({seat.host for seat in placement.ranks[:8:2]}) == 1
    assert follows_rules(program, cluster, slots_of(placement))
