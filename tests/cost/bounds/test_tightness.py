"""Each argument of the bound proves some placement the best."""

import itertools

import numpy as np
import pytest

import placer
from placer.cost.bounds import lower_bound
from tests.support.samples import GB, cluster_of, flat_machine, leaves, problem_of


def gap(program, cluster):
    """Of the default order, which is the best in each of these cases."""
    problem = problem_of(program, cluster)
    ratio = problem.default.seconds / lower_bound(problem.model).seconds
    assert ratio >= 1 - 1e-9
    return ratio - 1


def tp_and_dp(dp_op, dp):
    ops = [
        {"op": "all_reduce", "group": "tp", "bytes": GB, "count": 200},
        {"op": dp_op, "group": "dp", "bytes": GB},
    ]
    return {"mesh": {"dp": dp, "tp": 8}, "ops": ops}


def test_rings_that_no_leaf_can_hold_cross_its_uplink():
    cluster = cluster_of(leaves(flat_machine(8, nics=8, port=400), 0, 0, 1, 1))
    assert gap(tp_and_dp("all_reduce", dp=4), cluster) < 1e-6


def two_leaves_of_h100s():
    document = leaves(None, *[0] * 4, *[1] * 4)
    hosts = [host | {"machine": "dgx-h100"} for host in document["hosts"]]
    return cluster_of({"switches": document["switches"], "hosts": hosts})


@pytest.mark.parametrize("op", ["all_reduce", "all_gather"])
def test_a_tree_that_nccl_would_not_choose_does_not_count(op):
    assert gap(tp_and_dp(op, dp=8), two_leaves_of_h100s()) < 0.02


def test_an_op_for_each_group_is_bounded_as_one_for_all_is():
    program, ranks = tp_and_dp("all_reduce", dp=8), np.arange(64).reshape(8, 8)
    ops = [
        {"op": op["op"], "ranks": group, "bytes": op["bytes"], "count": op.get("count", 1)}
        for op, groups in zip(program["ops"], (ranks, ranks.T), strict=True)
        for group in groups.tolist()
    ]
    cluster = two_leaves_of_h100s()
    assert gap({"world_size": 64, "ops": ops}, cluster) == pytest.approx(gap(program, cluster))


def test_stages_that_do_not_pack_into_the_leaves_share_an_uplink():
    """Three stages of four hosts, under four leaves of three."""
    program = tp_and_dp("all_reduce", dp=4) | {"mesh": {"pp": 3, "dp": 4, "tp": 8}}
    machine = flat_machine(8, nics=8, port=400)
    cluster = cluster_of(leaves(machine, *np.arange(4).repeat(3).tolist()))
    # The default order has pieces of two stages under a leaf, which is the least that can be.
    assert gap(program, cluster) < 1e-6


def test_a_ring_of_sends_both_ways_leaves_each_host_twice():
    pairs = list(itertools.pairwise([*range(16), 0]))
    groups = {"ring": pairs + [pair[::-1] for pair in pairs]}
    ops = [{"op": "send", "group": "ring", "bytes": GB}]
    cluster = cluster_of(leaves(flat_machine(4, nics=4), 0, 0, 1, 1))
    assert gap({"world_size": 16, "groups": groups, "ops": ops}, cluster) < 1e-6


def test_an_exchange_among_bridged_pairs_crosses_pcie():
    nvlinks = [{"gpus": pair, "bandwidth": "300GB/s"} for pair in ([0, 1], [2, 3])]
    machine = {"gpus": 4, "pcie": "20GB/s", "nvlinks": nvlinks}
    cluster = cluster_of({"machines": {"box": machine}, "hosts": [{"name": "n", "machine": "box"}]})
    for op in ("all_to_all", "all_reduce"):
        program = {"mesh": {"x": 4}, "ops": [{"op": op, "group": "x", "bytes": GB}]}
        assert gap(program, cluster) < 1e-6


def test_ranks_that_the_fast_host_cannot_hold_are_on_the_slow_one():
    nics = [{"name": "nic", "gpus": [0, 1, 2], "bandwidth": "10GB/s"}]
    slow = {
        "gpus": 3,
        "pcie": "20GB/s",
        "nics": nics,
        "bridges": [{"gpus": [0], "uplink": "1TB/s"}],
    }
    hosts = [{"name": name, "machine": name} for name in ("fast", "slow")]
    cluster = cluster_of({"machines": {"fast": flat_machine(3), "slow": slow}, "hosts": hosts})
    pairs = [*itertools.permutations(range(3), 2), *itertools.permutations(range(3, 6), 2)]
    ops = [{"op": "send", "group": "pairs", "bytes": GB}]
    assert gap({"world_size": 6, "groups": {"pairs": pairs}, "ops": ops}, cluster) < 1e-6


@pytest.mark.parametrize("size", ["64KiB", "16MiB", "1GiB"])
def test_whole_nvswitch_hosts_in_their_best_order_meet_the_bound(size):
    ops = [
        {"op": "all_reduce", "group": "tp", "bytes": size, "count": 500},
        {"op": "all_gather", "group": "dp", "bytes": size},
    ]
    program = {"mesh": {"dp": 16, "tp": 8}, "ops": ops}
    cost = placer.place(program, "dgx-h100", hosts="n[1-16]").cost
    assert cost.seconds == cost.lower_bound_seconds
