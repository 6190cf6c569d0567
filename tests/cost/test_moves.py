"""What the annealer adds up move by move is what scoring finds afresh."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer import Cluster
from placer.core.arrays import ints
from placer.cost.moves import Moves
from placer.search.refinement.coarse import Coarse
from tests.support.samples import GB, problem_of, random_case


def assert_moves_add_up(model, rng):
    """Some moves are kept, and the others taken back."""
    ranks, targets = np.zeros((2, 2), np.int32)

    def begun_at(device_of):
        ledger = model.ledger_for_moves()
        moves = Moves(ledger, ranks, targets)
        moves.begin(ints(device_of))
        return ledger, moves

    world_size = model.traffic.world_size
    ledger, moves = begun_at(np.arange(world_size))
    scale = ledger.cells.amount.copy()
    for _ in range(30 if world_size > 1 else 0):
        placement, cells = ledger.device_of.copy(), ledger.cells.amount.copy()
        ranks[:] = rng.sample(range(world_size), 2)
        targets[:] = ledger.device_of[ranks[::-1]]
        moves.move(2)
        afresh = begun_at(ledger.device_of)[0].cells.amount
        scale = np.maximum(scale, afresh)
        assert (abs(ledger.cells.amount - afresh) <= 1e-9 * scale).all()
        if rng.random() < 2 / 3:
            moves.keep()
        else:
            ledger.device_of[:], ledger.cells.amount[:] = placement, cells


@settings(max_examples=80)
@given(st.integers(0, 10**9))
def test_on_random_clusters(seed):
    rng, program, _, cluster = random_case(seed, 6, 6, 24)
    assert_moves_add_up(problem_of(program, cluster).model, rng)


@settings(max_examples=40)
@given(st.integers(0, 10**9))
def test_between_domains(seed):
    rng, program, _, cluster = random_case(seed, 6, 6, 24)
    problem = problem_of(program, cluster)
    assert_moves_add_up(Coarse.of(problem, problem.default.device_of).problem.model, rng)


@pytest.mark.parametrize("shift", [1, -1])
@pytest.mark.parametrize("seed", range(5))
def test_on_a_chain_of_sends_that_fills_its_hosts(shift, seed):
    op = {"op": "send", "group": "cp", "bytes": GB, "shift": shift, "wrap": True}
    problem = problem_of(
        {"mesh": {"cp": 64}, "ops": [op]}, Cluster.load("dgx-h100", hosts="n[1-8]")
    )
    assert_moves_add_up(problem.model, random.Random(seed))
