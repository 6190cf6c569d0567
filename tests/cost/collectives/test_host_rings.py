"""Rings on hosts with no NVSwitch. Figures are NCCL 2.29's own, unless they are called measured."""

from itertools import combinations

import pytest
from msgspec.structs import replace

from placer import Cluster, place
from placer.cost.collectives import rulebook
from placer.cost.collectives.host_rings import lay_rings
from placer.network.wiring import Wiring
from tests.support.paths import DATA
from tests.support.programs.calls import GIB, bus_rate
from tests.support.samples import cluster_of

# Eight RTX 4090s, four on a PCIe switch below each socket.
NO_P2P = DATA / "no-p2p-shared-switch.txt"


def changed(spec, **fields):
    cluster = Cluster.load(spec)
    machines = {name: replace(machine, **fields) for name, machine in cluster.machines.items()}
    return replace(cluster, machines=machines)


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [([0, 1], 20), ([0, 3], 40), ([0, 1, 2, 3], 80), ([0, 5], 6), (range(8), 120)],
)
def test_a_mesh_gets_as_many_rings_as_its_nvlinks_hold(gpus, expected):
    assert bus_rate("dgx-v100", [gpus]) == pytest.approx(expected, rel=0.1)


def test_a_link_that_crawls_counts_as_missing():
    def rate(*more_links):
        links = [{"gpus": [gpu, (gpu + 1) % 4], "bandwidth": "50GB/s"} for gpu in range(4)]
        machine = {"gpus": 4, "architecture": "ampere", "nvlinks": [*links, *more_links]}
        return bus_rate(cluster_of({"machines": {"box": machine}}), [range(4)])

    diagonals = [{"gpus": pair, "bandwidth": "1B/s"} for pair in ([0, 2], [1, 3])]
    assert rate(*diagonals) == pytest.approx(rate())


def test_a_member_relays_between_two_that_share_no_nvlink():
    assert bus_rate("dgx-v100", [[0, 3, 4]]) == pytest.approx(40, rel=0.1)
    assert bus_rate("dgx-v100", [[3, 4]]) < 8  # GPU 0 is no member, so it does not help


def test_two_bridged_pairs_run_rings_both_ways():
    pair_and_one = bus_rate("pcie-bridged-8", [[0, 1, 2]])
    assert pair_and_one == pytest.approx(20, rel=0.1)  # measured
    assert bus_rate("pcie-bridged-8", [[0, 1, 2, 3]]) == pytest.approx(2 * pair_and_one, rel=0.05)


def test_a_ring_that_leaves_is_a_chain_and_is_best_kept_to_one_socket():
    two_sockets = bus_rate("pcie-8", [[0, 1, 4, 5]] * 4)
    assert two_sockets == pytest.approx(15, rel=0.25)
    assert bus_rate("pcie-8", [[0, 1, 2, 3]] * 4) > 1.1 * two_sockets


def test_on_intel_a_chain_may_end_at_the_other_sockets_nic():
    layout = [[0, 1, 4, 5]] * 4
    on_intel = bus_rate(changed("pcie-8", cpu_vendor="intel"), layout)
    assert on_intel > 1.15 * bus_rate("pcie-8", layout)


def test_without_p2p_the_pair_below_one_switch_is_the_slow_one():
    """Measured: about twice as slow as the pair across sockets."""
    across, below_one = bus_rate(NO_P2P, [[0, 4]]), bus_rate(NO_P2P, [[0, 1]])
    assert across / below_one == pytest.approx(2, rel=0.2)
    assert bus_rate(changed(NO_P2P, p2p=True), [[0, 1]]) > across


def test_without_p2p_a_broadcast_crosses_the_switchs_uplink_only_once_each_way():
    broadcast = bus_rate(NO_P2P, [[0, 1]], "broadcast", GIB)
    assert broadcast / bus_rate(NO_P2P, [[0, 1]], "all_reduce", GIB) == pytest.approx(2, rel=0.05)


def test_p2p_ends_at_the_pcie_switches_except_for_a_pair_on_amd():
    with_p2p = bus_rate("pcie-8", [[0, 1]])
    assert bus_rate("pcie-8", [[0, 2]]) == pytest.approx(with_p2p)
    assert bus_rate("pcie-8", [[0, 1, 2]]) < 0.85 * with_p2p
    assert bus_rate(changed("pcie-8", cpu_vendor="intel"), [[0, 2]]) < 0.85 * with_p2p
    assert bus_rate(changed("pcie-8", p2p_level="PHB"), [[0, 1, 2]]) > 0.98 * with_p2p


def test_a_small_call_is_no_faster_over_pcie_than_over_a_bridge():
    program = {"mesh": {"tp": 2}, "ops": [{"op": "all_reduce", "group": "tp", "bytes": 8192}]}
    machine = {
        "gpus": 3,
        "model": "RTX 3090",
        "pcie": "24GB/s",
        "nvlinks": [{"gpus": [0, 2], "bandwidth": "48GB/s"}],
    }
    placement = place(program, cluster_of({"machines": {"box": machine}}))
    assert {seat.device for seat in placement.ranks} == {0, 2}


def meshed(pairs):
    nvlinks = [{"gpus": pair, "bandwidth": "25GB/s"} for pair in pairs]
    machine = {"gpus": max(map(max, pairs)) + 1, "pcie": "16GB/s", "nvlinks": nvlinks}
    return cluster_of({"machines": {"m": machine}, "hosts": [{"name": "n", "machine": "m"}]})


@pytest.mark.parametrize("count", [2, 3, 4, 6, 16])
def test_the_rings_of_a_full_mesh_fill_every_nvlink(count):
    cluster = meshed(list(combinations(range(16), 2)))
    rings = lay_rings(Wiring(cluster.machines["m"]), list(range(count)), leaves=False)
    assert rings.rate == pytest.approx((count - 1) * 25e9)


def test_a_search_lays_rings_on_few_of_a_wide_hosts_sets_of_gpus(monkeypatch):
    monkeypatch.setattr(rulebook, "_FREE_WORK", 0)
    cube = [(gpu, gpu | bit) for gpu in range(32) for bit in (1, 2, 4, 8, 16) if not gpu & bit]
    ops = [{"op": "all_reduce", "group": axis, "bytes": GIB} for axis in ("dp", "tp")]
    placement = place({"mesh": {"dp": 5, "tp": 6}, "ops": ops}, meshed(cube))
    assert placement.model.rulebook.host_part.cache_info().currsize < 2000
