"""The lower bound is true, and a false one is never hidden."""

import itertools
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.cost.bounds import lower_bound
from placer.report.summary import summary
from tests.support.samples import COLLECTIVES, problem_of, random_case, transformer

seeds = st.integers(0, 10**9)


@settings(max_examples=400)
@given(seeds)
def test_no_placement_beats_the_lower_bound(seed):
    _, program, _, cluster = random_case(seed, 4, 4, 8)
    model = problem_of(program, cluster).model
    every = itertools.permutations(range(len(model.network)), model.traffic.world_size)
    placements = np.array(list(itertools.islice(every, 50_000)), np.int32)
    assert lower_bound(model).seconds <= model.time_all(placements).seconds.min() * (1 + 1e-9)


@settings(max_examples=60)
@given(seeds)
def test_no_plan_beats_its_own_bound(seed):
    _, program, _, cluster = random_case(seed, 12, 8, 64)
    cost = placer.place(program, cluster, effort="fast").cost
    assert cost.lower_bound_seconds <= cost.seconds


@pytest.mark.parametrize("machine", ["dgx-a100", "dgx-h100", "dgx-v100", "gb200", "pcie-bridged-8"])
@settings(max_examples=25)
@given(seeds)
def test_no_nesting_of_a_mesh_beats_the_bound_on_built_in_machines(machine, seed):
    rng = random.Random(seed)
    mesh = {axis: rng.choice([1, 2, 3, 4, 8, 9]) for axis in "xyz"}
    ops = [
        {"op": rng.choice(COLLECTIVES), "group": axis, "bytes": 4 ** rng.randint(5, 15)}
        | {"count": rng.choice([1, 100])}
        for axis in mesh
    ]
    ranks = np.arange(math.prod(mesh.values()))
    cluster = placer.Cluster.load(machine, hosts=f"n[1-{len(ranks) + 1}]")
    model = problem_of({"mesh": mesh, "ops": ops}, cluster).model
    bound = lower_bound(model).seconds
    gpus = cluster.machines[machine].gpus
    for order, used in itertools.product(itertools.permutations(range(3)), range(1, gpus + 1)):
        place = np.argsort(ranks.reshape(*mesh.values()).transpose(order).ravel())
        assert bound <= model.score(place // used * gpus + place % used).seconds * (1 + 1e-9)


def test_a_false_bound_shows_in_the_cost_and_the_summary_claims_nothing(monkeypatch):
    def too_high(model):
        bound = lower_bound(model)
        return bound._replace(seconds=bound.seconds * 1.5)

    arguments = transformer(dp=4, tp=8), "dgx-a100"
    assert "No placement is faster" in summary(placer.place(*arguments, hosts="n[1-4]"))
    monkeypatch.setattr("placer.cost.bounds.lower_bound", too_high)
    placement = placer.place(*arguments, hosts="n[1-4]")
    assert placement.cost.lower_bound_seconds > placement.cost.seconds * 1.4
    assert "No placement" not in summary(placement)
    assert "bound" not in summary(placement)
