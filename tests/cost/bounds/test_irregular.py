"""The bounds on irregular sends, against every placement and every set of ranks."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from placer.core.arrays import Groups, ints
from placer.cost.bounds import lower_bound
from placer.cost.bounds.irregular.cuts import Cuts
from placer.cost.bounds.irregular.neighbourhoods import Neighbourhoods
from placer.cost.bounds.tiers import Switches
from tests.support.meshes import irregular_program, model_of, on_a_fabric, tree_cluster
from tests.support.samples import GB, cluster_of, flat_machine, leaves, problem_of

seeds = st.integers(0, 10**9)
ROUNDING = 1 + 1e-9


def random_bytes(rng, ranks):
    """[sender, receiver]"""
    program = irregular_program(rng, ranks)
    table = np.zeros((ranks, ranks))
    np.add.at(table, tuple(np.transpose(program["groups"]["pairs"])), program["ops"][0]["bytes"])
    return table


@settings(max_examples=80)
@given(seeds)
def test_no_placement_beats_the_bound(seed):
    rng = random.Random(seed)
    if rng.random() < 0.3:
        cluster = on_a_fabric(rng, most_ranks=8)[2]
    else:
        cluster = cluster_of(tree_cluster(rng, rng.randint(3, 7), rng.randint(1, 3)))
    devices = sum(len(cluster.free_devices(host)) for host in cluster.hosts)
    assume(3 <= devices <= 8)
    model = model_of(rng, irregular_program(rng, devices - rng.choice([0, 0, 1])), cluster)
    assume(not model.network.is_hashed)
    every = ints(list(itertools.permutations(range(devices), model.traffic.world_size)))
    assert lower_bound(model).seconds <= model.time_all(every).seconds.min() * ROUNDING


@given(seeds)
def test_neighbourhoods_find_the_best_company_of_the_worst_off_rank(seed):
    rng = random.Random(seed)
    ranks, capacity, nic, outward = 8, rng.randint(1, 4), 1, rng.choice([1, 2, 4])
    table = random_bytes(rng, ranks)

    def seconds(domain):
        received = np.delete(table, domain, axis=0)[:, domain].sum(axis=0)
        return max(received.max() / nic, received.sum() / outward)

    sizes = range(1, capacity + 1)
    domains = [each for size in sizes for each in itertools.combinations(range(ranks), size)]
    times = {each: seconds(each) for each in domains}
    expected = max(min(times[each] for each in domains if rank in each) for rank in range(ranks))

    senders = [np.argsort(-column)[: np.count_nonzero(column)].tolist() for column in table.T]
    volume = np.concatenate([table[each, rank] for rank, each in enumerate(senders)])
    for work, is_enough in [(10**6, True), (rng.randint(0, 200), False)]:
        search = Neighbourhoods(Groups.of_lists(senders), volume, capacity, nic, outward)
        found = search.least_seconds(ints(range(ranks)), rng.choice([0, expected / 3]), work)
        assert found == pytest.approx(expected) if is_enough else found <= expected * ROUNDING


@given(seeds)
def test_no_division_among_nodes_beats_the_cuts(seed):
    rng = random.Random(seed)
    capacity = ints([rng.randint(1, 4) for _ in range(3)])
    outward = np.array([rng.choice([1.0, 1.0, 3.0]) for _ in capacity])
    ranks = max(min(capacity.sum() - rng.choice([0, 0, 1, 2]), 9), 3)
    table = random_bytes(rng, ranks)
    assume(table.any())

    node_of_rank = np.array(list(itertools.product(range(3), repeat=ranks)))
    inside = (node_of_rank[:, np.newaxis] == np.arange(3)[:, np.newaxis]).astype(float)
    inside = inside[(inside.sum(axis=2) <= capacity).all(axis=1)]  # [division, node, rank]
    each_way = [(inside @ bytes_ * (1 - inside)).sum(axis=2) for bytes_ in (table, table.T)]
    least = (np.maximum(*each_way) / outward).max(axis=1).min()

    tier = Switches(capacity, outward, ints([1, 1, 1]), None, None)
    cuts = Cuts(*map(ints, table.nonzero()), table[table > 0], work=10**6)
    assert cuts.least_seconds(tier, known=0) <= least * ROUNDING


def test_a_grid_on_two_leaves_is_bounded_by_the_cut_down_its_middle():
    points = np.arange(16 * 8).reshape(16, 8)
    pairs = [pair for line in (*points, *points.T) for pair in itertools.pairwise(line.tolist())]
    pairs += [pair[::-1] for pair in pairs]
    ops = [{"op": "send", "group": "pairs", "bytes": GB}]
    cluster = cluster_of(leaves(flat_machine(8, nics=8), *[0] * 8, *[1] * 8, uplink=1))
    problem = problem_of({"world_size": 128, "groups": {"pairs": pairs}, "ops": ops}, cluster)
    assert problem.default.seconds == pytest.approx(8)
    assert 7 < lower_bound(problem.model).seconds <= 8 * ROUNDING
