"""The links between two devices, on networks small enough to draw."""

from placer.core.arrays import ints
from placer.network.building import build_network
from placer.network.routing import pair_router
from placer.network.tree import Tree
from tests.support.samples import cluster_of, flat_machine, leaves


def way(network, source, target):
    shares = pair_router(network)(source, target)
    assert set(shares.values()) == {1}
    return [link.name for link in network.describe(ints(list(shares)))]


def two_leaves():
    r"""
          core
         /    \
      leaf0   leaf1
      /   \     |
     n0   n1    n2      two GPUs and one NIC each
    """
    return build_network(cluster_of(leaves(flat_machine(gpus=2), 0, 0, 1)), 6)


def test_inside_a_domain_bytes_take_the_two_ports():
    assert way(two_leaves(), 0, 1) == ["GPU 0's NVSwitch port on n0", "GPU 1's NVSwitch port on n0"]


def test_between_hosts_bytes_climb_only_to_the_lowest_common_switch():
    network = two_leaves()
    assert way(network, 0, 2) == ["NIC nic0 on n0", "NIC nic0 on n1"]
    assert way(network, 0, 4)[2:] == ["the uplink of leaf0", "the uplink of leaf1"]


def test_the_way_back_takes_the_same_cables_in_the_other_direction():
    network = two_leaves()
    assert {link ^ 1 for link in pair_router(network)(0, 4)} == set(pair_router(network)(4, 0))


def test_a_direct_nvlink_spares_the_pcie_bridges():
    machine = {
        "gpus": 4,
        "pcie": "25GB/s",
        "nvlinks": [{"gpus": [1, 2], "bandwidth": "50GB/s"}],
        "bridges": [{"gpus": gpus, "uplink": "20GB/s"} for gpus in ([0, 1], [2, 3])],
    }
    network = build_network(cluster_of({"machines": {"box": machine}}), 4)
    assert way(network, 1, 2) == ["the NVLink between GPUs 1 and 2"]
    assert way(network, 0, 3)[2:] == ["the bridge above GPUs 0,1", "the bridge above GPUs 2,3"]


def test_the_tree_divides_the_devices_by_leaf_and_then_by_host():
    tiers = Tree(two_leaves()).tiers
    assert [tier.tolist() for tier in tiers] == [[1, 1, 1, 1, 2, 2], [0, 0, 1, 1, 2, 2]]
