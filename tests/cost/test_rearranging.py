"""A placement that only moves whole blocks gets the score that the whole model gives it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer import Cluster
from placer.core.arrays import Groups
from placer.cost import rearranging
from placer.cost.model import CostModel
from placer.cost.rearranging import Rearranging
from tests.support.samples import problem_of, random_case, transformer


@pytest.fixture(autouse=True, scope="module")
def for_jobs_of_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rearranging, "_FEWEST_MEMBERS", 0)
        yield


def assert_as_in_full(model, score):
    full = model.score(score.device_of)
    assert score.seconds == pytest.approx(full.seconds)
    for name in set(full.phases._fields) - {"busiest_link"}:
        assert getattr(score.phases, name) == pytest.approx(getattr(full.phases, name)), name


@settings(max_examples=150, deadline=None)
@given(st.integers(0, 10**9))
def test_swapping_domains_whether_they_are_alike_or_not(seed):
    rng, program, _, cluster = random_case(seed, 16, 4, 48)
    problem = problem_of(program, cluster)
    pricing = Rearranging(problem.model, problem.default)
    domains = Groups.by_label(problem.tree.domain)
    device_of = problem.default.device_of
    for _ in range(10):
        one, other = (domains[rng.randrange(len(domains))] for _ in range(2))
        count = min(len(one), len(other))
        swapped = np.arange(len(problem.tree))
        swapped[one[:count]], swapped[other[:count]] = other[:count], one[:count]
        device_of = swapped[device_of]
        assert_as_in_full(problem.model, pricing.score(device_of))


def on_three_hosts():
    return problem_of(transformer(dp=2, tp=4), Cluster.load("dgx-a100", hosts="n[1-3]")).model


def test_only_the_first_of_like_placements_is_priced_in_full(monkeypatch):
    model = on_three_hosts()
    pricing = Rearranging(model, model.score(np.r_[0:4, 8:12]))
    with monkeypatch.context() as patch:
        patch.setattr(model, "score", None)
        score = pricing.score(np.r_[16:20, 0:4])
    assert_as_in_full(model, score)


def test_two_blocks_that_come_to_share_a_domain():
    model = on_three_hosts()
    pricing = Rearranging(model, model.score(np.r_[0:4, 12:16]))
    assert_as_in_full(model, pricing.score(np.r_[0:8]))


def test_a_host_whose_links_are_shared_with_another_job():
    whole = on_three_hosts()
    nics = np.unique(whole.network.devices.nic[16:])
    model = CostModel(whole.traffic, whole.network.with_shares(nics, np.full(len(nics), 0.25)))
    pricing = Rearranging(model, model.score(np.r_[0:4, 8:12]))
    assert_as_in_full(model, pricing.score(np.r_[0:4, 16:20]))
