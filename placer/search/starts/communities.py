"""The start for traffic with tightly knit parts, or on a grid: grow blocks, and shelve them.

Ranks grow into blocks that fit a host, those into blocks that fit a domain, and so on up the tree:

    ranks      0 1 2 3 4 5 6 7 8 9
    hosts      [0 3 8] [2 5] [1 4 6] [7 9]
    leaves     [0 3 8   7 9] [2 5   1 4 6]

Unlike a split from the top, this needs no parts of exact sizes, and so cuts no community to get
them. Which block goes to which host is left to bin packing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, ints, offsets, pair_labels, summed
from placer.network.tree import Tree
from placer.search.layout.arcs import Arcs
from placer.search.layout.growing import Grower
from placer.search.layout.seating import Prefer
from placer.search.starts.interface import Context, Proposals


class _Hierarchy(NamedTuple):
    row: Ints  # all ranks, with each block's together
    divisions: list[Ints]  # each rank's block, for each size in turn


def propose(context: Context) -> Proposals:
    problem, seating = context.problem, context.seating
    if not context.is_for_graphs:
        return Proposals([])
    arcs = Arcs.of(problem.traffic.edges)
    placements = {}
    for sizes in _block_sizes(problem.tree):
        row, divisions = _grown(arcs, problem.traffic.world_size, sizes)
        in_domain = [
            division
            for division, size in zip(divisions, sizes, strict=True)
            if size <= seating.largest_domain
        ]
        for prefer in seating.preferences or [Prefer.WHOLE_TILES]:
            device_of = seating.shelves(prefer).seat(row, reversed(in_domain))
            placements[device_of.tobytes()] = device_of
    return Proposals([problem.score(device_of) for device_of in placements.values()])


def _block_sizes(tree: Tree) -> Iterator[list[int]]:
    """Those of the tree's nodes, and the same with half a host first.

    On a flat grid, eight ranks grow into a square with a corner missing. Two squares of four tile.
    """
    sizes = sorted({int(np.bincount(tier).max()) for tier in (tree.host, tree.domain, *tree.tiers)})
    yield sizes
    if sizes[0] >= 4:
        yield [sizes[0] // 2, *sizes]


def _grown(arcs: Arcs, world_size: int, sizes: list[int]) -> _Hierarchy:
    vertex_of_rank = np.arange(world_size)
    divisions, places = [], []
    for largest in sizes:
        arcs = _merged(arcs)
        ranks_in_vertex = ints(np.bincount(vertex_of_rank))
        starts = offsets(np.bincount(arcs.source, minlength=len(ranks_in_vertex)))
        grower = Grower(starts, ints(arcs.target), arcs.weight, ranks_in_vertex)
        order, block = grower.blocks(largest)
        places.append(np.argsort(order)[vertex_of_rank])
        vertex_of_rank = block[vertex_of_rank]
        divisions.append(vertex_of_rank)
        arcs = Arcs(block[arcs.source], block[arcs.target], arcs.weight)
    return _Hierarchy(np.lexsort(places), divisions)


def _merged(arcs: Arcs) -> Arcs:
    """Sorted by their sources, with no loops, and one arc for all that have the same ends."""
    arcs = arcs.take(np.flatnonzero(arcs.source != arcs.target))
    first, weight = summed(pair_labels(arcs.source, arcs.target), arcs.weight)
    return Arcs(arcs.source[first], arcs.target[first], weight)
