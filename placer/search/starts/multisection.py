"""The start for irregular traffic: split the process graph down the tree, tier by tier.

    all ranks        [0 1 2 3 4 5 6 7 8 9]
    among switches   [0 2 3 5 8 9] [1 4 6 7]
    among hosts      [0 3 8] [2 5 9] [1 4 6 7]

METIS makes each split, so that it cuts few bytes and each part fills its node exactly.
"""

from __future__ import annotations

import numpy as np

from placer.core.arrays import Groups, Ints, Reals, ints, occurrence, offsets, run_lengths
from placer.cost.traffic import Edges
from placer.search.layout.arcs import Arcs
from placer.search.problem import Problem
from placer.search.starts.interface import Context, Proposals

_MOST_TRIES = 10
_EDGES_OF_ALL_TRIES = 20_000
# METIS may miss a size by a few vertices. If that leaves none to split further, it prints an error.
_SMALLEST_SAFE_PART = 4
# METIS counts in integers, and their sum must fit in 32 bits.
_LARGEST_WEIGHT = 1e4
_LARGEST_TOTAL_WEIGHT = 2e8


def propose(context: Context) -> Proposals:
    """Placements on each of a few sets of devices.

    Annealing seldom mends a split that has cut through a dense spot, and whether one does is luck.
    So where splits are cheap and no tiling is likely to beat them, there are several.
    """
    problem = context.problem
    if not context.is_for_graphs:
        return Proposals([])
    device_sets = context.seating.device_sets(context.axes.tile_sizes(context.nesting))
    tries = 1
    if context.effort.passes and not context.axes.is_mesh:
        edges_of_one = len(problem.traffic.edges.low) * len(device_sets) + 1
        tries = min(max(_EDGES_OF_ALL_TRIES // edges_of_one, 1), _MOST_TRIES // len(device_sets))
    seeds = range(context.seed * tries, (context.seed + 1) * tries)
    placements = [multisection(problem, devices, seed) for devices in device_sets for seed in seeds]
    return Proposals([problem.score(device_of) for device_of in placements])


def multisection(problem: Problem, devices: Ints, seed: int) -> Ints:
    """A placement on `devices`, one for each rank, that cuts few bytes at every tier."""
    tiers = problem.tree.tiers
    finest_first = [tier[devices] for tier in reversed(tiers)]
    devices = devices[np.lexsort([np.arange(len(devices)), *finest_first])]
    arcs = Arcs.of(_with_whole_weights(problem.traffic.edges))
    # The nodes of each tier are numbered from 0, in the order of `devices`. At first there is one.
    node_of_rank = np.zeros(len(devices), np.int32)
    node_of_device = np.zeros(len(devices), np.int32)
    for tier in tiers:
        child_sizes = run_lengths(tier[devices])
        children = Groups.by_label(node_of_device[offsets(child_sizes)[:-1]])
        arcs = _inside_nodes(arcs, node_of_rank)
        node_of_rank = _split_nodes(arcs, node_of_rank, children, child_sizes, seed)
        node_of_device = np.repeat(np.arange(len(child_sizes), dtype=np.int32), child_sizes)
    device_of = np.empty(len(devices), np.int32)
    device_of[np.argsort(node_of_rank, kind="stable")] = devices
    return device_of


def _with_whole_weights(edges: Edges) -> Edges:
    volume = edges.volume
    scale = min(
        _LARGEST_WEIGHT / volume.max(initial=1), _LARGEST_TOTAL_WEIGHT / max(volume.sum(), 1)
    )
    return edges._replace(volume=np.ceil(volume * scale))


def _inside_nodes(arcs: Arcs, node_of_rank: Ints) -> Arcs:
    """The arcs that no split has cut, sorted by their node and then by their source."""
    node = node_of_rank[arcs.source]
    inside = np.flatnonzero(node == node_of_rank[arcs.target])
    return arcs.take(inside[np.lexsort((arcs.source[inside], node[inside]))])


def _split_nodes(
    arcs: Arcs, node_of_rank: Ints, children: Groups, child_sizes: Ints, seed: int
) -> Ints:
    """Each rank's node one tier down. `children` lists those nodes for each present one."""
    ranks = Groups.by_label(node_of_rank)
    vertex_of_rank = occurrence(node_of_rank)  # in the graph of its node
    arc_starts = offsets(np.bincount(node_of_rank[arcs.source], minlength=len(ranks)))
    child_of_rank = np.empty_like(node_of_rank)
    for node in range(len(ranks)):
        own = arcs.take(slice(arc_starts[node], arc_starts[node + 1]))
        degrees = np.bincount(vertex_of_rank[own.source], minlength=ranks.sizes[node])
        neighbours = Groups(vertex_of_rank[own.target], offsets(degrees))
        part = _split(neighbours, own.weight, child_sizes[children[node]], seed)
        child_of_rank[ranks[node]] = children[node][part]
    return child_of_rank


def _split(neighbours: Groups, weight: Reals, sizes: Ints, seed: int) -> Ints:
    """Each vertex's part, for parts of exactly the given sizes.

    `neighbours` has a list for each vertex, and `weight` a whole number for each entry of those.
    """
    import pymetis  # slow to import, and most plans never get here

    if len(sizes) == 1 or sizes.max() == 1 or not len(weight):
        return np.repeat(np.arange(len(sizes)), sizes)
    if len(sizes) > 2 and sizes.min() < _SMALLEST_SAFE_PART:
        halves = Groups.by_label(ints(np.arange(len(sizes)) >= len(sizes) // 2))
        half = _split(neighbours, weight, ints(np.bincount(halves.owner, sizes)), seed)
        arcs = _inside_nodes(Arcs(neighbours.owner, neighbours.members, weight), half)
        return _split_nodes(arcs, half, halves, sizes, seed)
    result = pymetis.part_graph(
        len(sizes),
        pymetis.CSRAdjacency(neighbours.starts.astype(int), neighbours.members.astype(int)),
        eweights=weight.astype(int),
        tpwgts=(sizes / sizes.sum()).tolist(),
        recursive=True,
        options=pymetis.Options(ufactor=1, seed=seed % (1 << 31)),  # the least imbalance it offers
    )
    return _with_exact_sizes(ints(result.vertex_part), neighbours, weight, sizes)


def _with_exact_sizes(part: Ints, neighbours: Groups, weight: Reals, sizes: Ints) -> Ints:
    """METIS only comes close to the sizes, so the loosest vertices leave parts that are too full.

    Each goes to the part with room to which it has the most weight.
    """
    is_inside = part[neighbours.owner] == part[neighbours.members]
    weight_inside = np.bincount(neighbours.owner[is_inside], weight[is_inside], len(part))
    firmest_first = np.argsort(-weight_inside, kind="stable")
    their_parts = part[firmest_first]
    evicted = firmest_first[occurrence(their_parts) >= sizes[their_parts]]
    room = np.maximum(sizes - np.bincount(part, minlength=len(sizes)), 0)
    for vertex in evicted:
        entries = slice(neighbours.starts[vertex], neighbours.starts[vertex + 1])
        weight_to_part = np.bincount(part[neighbours[vertex]], weight[entries], len(sizes))
        part[vertex] = np.where(room > 0, weight_to_part, -1).argmax()
        room[part[vertex]] -= 1
    return part
