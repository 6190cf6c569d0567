"""Timing many placements at once skips phases that were timed before, and gives the same times."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer import Cluster
from tests.support.samples import GB, problem_of, random_case


def assert_same_as_one_by_one(model, rng):
    devices = range(len(model.network))
    placements = np.int32([rng.sample(devices, model.traffic.world_size) for _ in range(150)])
    times = model.timer.steps(placements, np.inf, np.inf)
    scores = [model.score(placement) for placement in placements]
    assert times.seconds == pytest.approx([score.seconds for score in scores], rel=1e-9)
    assert times.uplink_bytes == pytest.approx([score.uplink_bytes for score in scores], abs=1)


@settings(max_examples=100, deadline=None)
@given(st.integers(0, 10**9))
def test_on_random_clusters(seed):
    rng, program, _, cluster = random_case(seed, 3, 4, 6)
    assert_same_as_one_by_one(problem_of(program, cluster).model, rng)


@pytest.mark.parametrize("machine", ["dgx-v100", "pcie-bridged-8"])
@pytest.mark.parametrize("op", ["all_reduce", "all_to_all", "send", "gather", "broadcast"])
def test_on_one_host(machine, op):
    program = {"mesh": {"a": 2, "b": 3}, "ops": [{"op": op, "group": "b", "bytes": GB}]}
    model = problem_of(program, Cluster.load(machine, devices="0-5")).model
    assert_same_as_one_by_one(model, random.Random(0))
