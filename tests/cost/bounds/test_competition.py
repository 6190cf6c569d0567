"""No real placement's times are ever refuted.

That is far keener than a test of the bound itself, which only the best placement can show false.
"""

import itertools
import random
from unittest import mock

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import placer
from placer.cost.bounds import lower_bound
from placer.cost.bounds.competition import Competition
from tests.support.meshes import model_of, nested_placement, on_a_fabric, on_a_tree

seeds = st.integers(0, 10**9)
ROUNDING = 1 + 1e-9


def assert_all_allowed(model, placements):
    spy = mock.patch.object(
        Competition, "least_step", autospec=True, side_effect=Competition.least_step
    )
    with spy as least_step:
        bound = lower_bound(model)
    for device_of in placements:
        score = model.score(np.int32(device_of))
        assert bound.seconds <= score.seconds * ROUNDING
        assert (bound.link_time <= score.phases.link_time * ROUNDING).all()
        for call in least_step.call_args_list:
            assert call.args[0].allows(score.phase_seconds * ROUNDING)


def fastest_of_all(model):
    """The best of every placement for the step, and for some twos of its phases."""
    every = itertools.permutations(range(len(model.network)), model.traffic.world_size)
    placements = np.array(list(every), np.int32)
    phases = range(model.traffic.phase_count)
    choices = [phases, *itertools.combinations(phases[:3], 2)]
    models = (model.of_phases(np.int32(chosen)) for chosen in choices)
    return [placements[each.time_all(placements).seconds.argmin()] for each in models]


@settings(max_examples=60)
@given(seeds)
def test_the_best_of_all_placements_on_a_small_tree_are_allowed(seed):
    rng = random.Random(seed)
    _, program, cluster = on_a_tree(rng, most_ranks=8, most_gpus=3, most_spare=2)
    model = model_of(rng, program, cluster)
    assume(len(model.network) <= 8 and not model.network.is_hashed)
    assert_all_allowed(model, fastest_of_all(model))


@settings(max_examples=250)
@given(seeds)
def test_nestings_of_meshes_on_trees_are_allowed(seed):
    rng = random.Random(seed)
    shapes, program, cluster = on_a_tree(rng, rng.choice([16, 64, 1024]), 8, most_spare=24)
    model = model_of(rng, program, cluster)
    assert_all_allowed(model, [nested_placement(rng, shapes, model) for _ in range(40)])


@settings(max_examples=100)
@given(seeds)
def test_nestings_of_meshes_on_fabrics_are_allowed(seed):
    rng = random.Random(seed)
    shapes, program, cluster = on_a_fabric(rng, most_ranks=36)
    model = model_of(rng, program, cluster)
    assert_all_allowed(model, [nested_placement(rng, shapes, model) for _ in range(40)])


@settings(max_examples=15)
@given(seeds)
def test_the_searchs_plans_are_allowed(seed):
    rng = random.Random(seed)
    if rng.random() < 0.3:
        _, program, cluster = on_a_fabric(rng, most_ranks=36)
    else:
        _, program, cluster = on_a_tree(rng, rng.choice([16, 48]), 8, most_spare=8)
    # A false bound would end the search early, and so hide itself.
    with mock.patch.object(Competition, "least_step", return_value=0.0):
        placement = placer.place(program, cluster)
    assert_all_allowed(placement.model, [placement.device_of])
