import pytest

from placer import place
from tests.support.samples import GB, cluster_of, flat_machine, leaves
from tests.support.searches import follows_rules, hosts_of, slots_of


@pytest.mark.parametrize("pin", [{}, {"9": "n1:0"}])
def test_borders_between_contiguous_hosts_fall_between_groups(pin):
    #  groups   [0 1 2 3 4] [5 6 7] [8 9] [10 11]
    #  hosts    |    n2    |  n0   |     n1      |
    groups = [[0, 1, 2, 3, 4], [5, 6, 7], [8, 9], [10, 11]]
    ops = [{"op": "all_reduce", "group": "tp", "bytes": GB}]
    program = {"world_size": 12, "groups": {"tp": groups}, "ops": ops, "pin": pin}
    document = leaves(flat_machine(gpus=5), 0, 0, 0)
    for host, size in zip(document["hosts"], [3, 4, 5], strict=True):
        host["free"] = list(range(size))
    cluster = cluster_of(document)
    placement = place(program, cluster, contiguous=True, effort="fast")
    assert hosts_of(placement, "tp") == [{"n2"}, {"n0"}, {"n1"}, {"n1"}]
    assert follows_rules(program, cluster, slots_of(placement), contiguous=True)
