import pytest

from placer import place
from tests.support.samples import GB, cluster_of, flat_machine, leaves
from tests.support.searches import hosts_of


@pytest.mark.parametrize("seed", range(3))
def test_contiguous_hosts_change_racks_so_that_another_axis_is_cut(seed):
    # A replica has three hosts, so in rank order a rack of five holds one replica, and cuts dp.
    # It is faster to cut tp, but on the way there both are cut.
    ops = [
        {"op": "all_reduce", "group": "dp", "bytes": 5 * GB},
        {"op": "all_reduce", "group": "tp", "bytes": 9 * GB // 2},
    ]
    program = {"mesh": {"dp": 3, "tp": 4, "pp": 3}, "ops": ops, "pin": {"0": "n2:1"}}
    machine = flat_machine(gpus=4, nics=4, port=900, nic=50)
    cluster = cluster_of(leaves(machine, *[0, 1, 2] * 5, uplink=400, nvlink=True))
    placement = place(program, cluster, contiguous=True, seed=seed)
    rack = {host.name: host.switch for host in cluster.hosts}
    assert all(len({rack[host] for host in hosts}) == 1 for hosts in hosts_of(placement, "dp"))
