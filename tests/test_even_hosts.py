from collections import Counter

import pytest

from placer import InputError, place


def program(ranks, **keys):
    ops = [{"op": "all_reduce", "group": "dp", "bytes": "1GB"}]
    return {"mesh": {"dp": ranks}, "ops": ops} | keys


def partly_free(*counts, machine="dgx-h100"):
    hosts = [
        {"name": f"n{number}", "machine": machine, "free": list(range(8 - count, 8))}
        for number, count in enumerate(counts)
    ]
    return {"hosts": hosts}


def ranks_by_host(placement):
    return dict(Counter(seat.host for seat in placement.ranks))


def test_each_host_gets_that_many_and_smaller_hosts_none():
    cluster = partly_free(3, 8, 5, 6, 2)
    placement = place(program(12), cluster, ranks_per_host=4)
    assert ranks_by_host(placement) == {"n1": 4, "n2": 4, "n3": 4}


def test_a_job_that_would_spread_out_fills_its_hosts():
    """Each pair is fastest on the one bridge of a host, which leaves the host's other GPUs idle."""
    box = {"gpus": 4, "pcie": "1GB/s", "nvlinks": [{"gpus": [0, 1], "bandwidth": "100GB/s"}]}
    cluster = {"machines": {"box": box}, "hosts": [{"name": "n[1-4]", "machine": "box"}]}
    ops = [{"op": "all_reduce", "group": "tp", "bytes": "1GB"}]
    pairs = {"mesh": {"dp": 4, "tp": 2}, "ops": ops, "pin": {"7": "n4:1"}}
    assert len(ranks_by_host(place(pairs, cluster))) == 4
    counts = ranks_by_host(place(pairs, cluster, ranks_per_host=4))
    assert list(counts.values()) == [4, 4] and "n4" in counts


def test_a_kept_mapping_moves_only_the_lost_hosts_ranks():
    cluster = partly_free(8, 5, 6, 2, 7)
    old = place(program(12), cluster, ranks_per_host=4)
    new = place(program(12), cluster, ranks_per_host=4, keep=old, exclude=old.ranks[5].host)
    assert len(new.replan.moved_ranks) == 4 and set(ranks_by_host(new).values()) == {4}


def test_cpu_hosts_have_as_many_workers_as_are_asked_for():
    cluster = {"machines": {"cpus": {"device_type": "cpu"}}}
    placement = place(program(6), cluster, hosts="n[1-3]", ranks_per_host=3)
    assert list(ranks_by_host(placement).values()) == [3, 3]


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (5, "does not divide"),
        (0, "does not divide"),
        (6, "needs 2 hosts .* the cluster has 1; it has enough for 4$"),
    ],
)
def test_refusals(count, message):
    with pytest.raises(InputError, match=message):
        place(program(12), partly_free(8, 5, 5), ranks_per_host=count)


@pytest.mark.parametrize(
    ("pin", "message"),
    [
        ({"0": "n0:7"}, "pin.0: --ranks-per-host 4 .* leaves out n0:7"),
        ({"5": "n3:7"}, "pin.5: --ranks-per-host 4 .* leaves out n3:7"),
        ({"0": "n0:0", "1": "n1:0", "2": "n2:0"}, "uses 2 of the hosts, and ranks are pinned to 3"),
    ],
)
def test_a_pin_that_it_rules_out_is_refused_in_its_name(pin, message):
    with pytest.raises(InputError, match=message):
        place(program(8, pin=pin), partly_free(8, 8, 8, 1), ranks_per_host=4)
