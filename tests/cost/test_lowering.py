"""From a program to its phases, its calls and its process graph."""

import pytest

from placer import Program
from placer.cost.lowering import phases, traffic_of
from tests.support.samples import GB, one_op


def edges(program):
    graph = Program.load(program).graph()
    return {tuple(sorted((a, b))): weight for a, b, weight in graph.edges(data="weight")}


@pytest.mark.parametrize(
    ("op", "keys", "expected"),
    [
        ("all_reduce", {}, dict.fromkeys([(0, 1), (1, 2), (2, 3), (0, 3)], 1.5)),
        ("all_gather", {}, dict.fromkeys([(0, 1), (1, 2), (2, 3), (0, 3)], 0.75)),
        ("reduce", {}, dict.fromkeys([(0, 1), (1, 2), (2, 3), (0, 3)], 1)),
        ("all_to_all", {}, {(a, b): 0.5 for b in range(4) for a in range(b)}),
        ("send", {"count": 4, "exposed": 0.5}, dict.fromkeys([(0, 1), (1, 2), (2, 3)], 2)),
        ("send", {"shift": 2, "wrap": True}, {(0, 2): 2, (1, 3): 2}),
        ("gather", {"root": 2}, dict.fromkeys([(0, 2), (1, 2), (2, 3)], 0.25)),
        ("send", {"exposed": 1e-320}, {}),
        ("recv", {}, {}),
        ("barrier", {}, {}),
    ],
)
def test_the_process_graph_weighs_edges_by_volume(op, keys, expected):
    assert edges(one_op(op, range(4), **keys)) == {
        pair: share * GB for pair, share in expected.items()
    }


def test_a_wide_all_to_all_is_no_clique_but_keeps_its_bytes():
    weights = edges(one_op("all_to_all", range(1000)))
    assert len(weights) <= 7000
    assert sum(weights.values()) == pytest.approx(999 * GB)


def test_an_op_joins_the_first_phase_after_those_that_share_a_rank():
    lists = [[0, 1], [2, 3], [1, 2], [4, 5], [0, 3], [2, 5]]
    program = Program.load({"world_size": 6, "ops": [one_op("send", r)["ops"][0] for r in lists]})
    assert [[lists[position] for position in phase] for phase in phases(program, program.ops)] == [
        [[0, 1], [2, 3], [4, 5]],
        [[1, 2], [0, 3]],
        [[2, 5]],
    ]


def test_phases_that_differ_only_in_scale_become_one():
    ops = [{"op": "all_reduce", "group": "xy"[i % 2], "bytes": i + 1} for i in range(2000)]
    traffic = traffic_of(Program.load({"mesh": {"x": 2, "y": 2}, "ops": ops}))
    assert traffic.volume.tolist() == [1000 * 1000] * 2 + [1000 * 1001] * 2


def test_a_call_keeps_its_size_when_its_phase_is_merged():
    ops = [
        {"op": "all_reduce", "group": "x", "bytes": 1024, "count": 1000},
        {"op": "all_reduce", "group": "x", "bytes": GB},
    ]
    traffic = traffic_of(Program.load({"mesh": {"x": 4}, "ops": ops}))
    [batch] = traffic.batches
    assert [(call.size, call.repeats) for call in batch.calls] == [(1024, 1000), (GB, 1)]


def test_groups_of_nearly_one_size_share_a_workload():
    groups = {"pairs": [[0, 1], [2, 3], [4, 5], [6, 7, 8]]}
    op = {"op": "all_reduce", "group": "pairs", "bytes": [1000, 515, 510, 1000]}
    traffic = traffic_of(Program.load({"world_size": 9, "groups": groups, "ops": [op]}))
    workloads = [traffic.workloads[number] for number in traffic.workload]
    assert [(each.members, each.scale) for each in workloads] == [
        (2, 1),
        (2, 0.5),
        (2, 0.5),
        (3, 1),
    ]
