"""The start for traffic with tightly knit parts, or on a grid: grow blocks, and shelve them.

Ranks grow into blocks that fit a host, those into blocks that fit a domain, and so on up the tree:

    ranks      0 1 2 3 4 5 6 7 8 9
    hosts      [0 3 8] [2 5] [1 4 6] [7 9]
    leaves     [0 3 8   7 9] [2 5   1 4 6]

Unlike a split from the top, this needs no parts of exact sizes, and so cuts no community to get
them. Which block goes to which host is left to bin packing. NVLink racks can also take the row in
runs, which end where it is weakest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, ints, offsets, pair_labels, summed
from placer.search.effort import CHEAP_GRAPH
from placer.search.layout.arcs import Arcs
from placer.search.layout.growing import Grower
from placer.search.layout.runs import in_runs
from placer.search.layout.seating import Prefer, Seating
from placer.search.problem import Problem
from placer.search.starts.interface import Context, Proposals

_MOST_FAVOURED_PHASES = 3
_FAVOUR = 16  # how many times the heaviest phase's bytes a favoured one counts for


class _Hierarchy(NamedTuple):
    row: Ints  # all ranks, with each block's together
    divisions: list[Ints]  # each rank's block, for each size in turn
    sizes: list[int]  # the largest that a block of each division may be


def propose(context: Context) -> Proposals:
    problem, seating = context.problem, context.seating
    if not context.is_for_graphs:
        return Proposals([])
    world_size = problem.traffic.world_size
    hierarchies = [_grown(arcs, world_size, sizes) for arcs, sizes in _variants(problem)]
    placements = [*_shelved(hierarchies, seating), *_in_racks(hierarchies[0], context)]
    different = {device_of.tobytes(): device_of for device_of in placements}
    return Proposals([problem.score(device_of) for device_of in different.values()])


def _shelved(hierarchies: list[_Hierarchy], seating: Seating) -> Iterator[Ints]:
    for row, divisions, sizes in hierarchies:
        in_domain = [
            division
            for division, size in zip(divisions, sizes, strict=True)
            if size <= seating.largest_domain
        ]
        for prefer in seating.preferences or [Prefer.WHOLE_TILES]:
            yield seating.shelves(prefer).seat(row, reversed(in_domain))


def _in_racks(hierarchy: _Hierarchy, context: Context) -> Iterator[Ints]:
    problem, seating = context.problem, context.seating
    has_racks = seating.largest_domain > hierarchy.sizes[0]
    if has_racks and not context.axes.is_regular:  # tiling suits meshes better
        racks = seating.nodes_in_order(problem.tree.domain, Prefer.WHOLE_TILES)
        device_of = in_runs(problem, hierarchy.row, hierarchy.divisions[0], racks)
        if device_of is not None:
            yield device_of


def _variants(problem: Problem) -> Iterator[tuple[Arcs, list[int]]]:
    """Graphs to grow blocks in, each with the blocks' largest sizes. The plain one is first."""
    traffic, tree = problem.traffic, problem.tree
    arcs = Arcs.of(traffic.edges)
    sizes = sorted({int(np.bincount(tier).max()) for tier in (tree.host, tree.domain, *tree.tiers)})
    yield arcs, sizes
    # On a flat grid, eight ranks grow into a square that lacks a corner. Two squares of four tile.
    if sizes[0] >= 4:
        yield arcs, [sizes[0] // 2, *sizes]
    # A phase takes as long as its worst group, so it may pay to cut none of one phase's.
    sent = traffic.phase_bytes
    phases = [phase for phase in traffic.heaviest_phases(_MOST_FAVOURED_PHASES) if sent[phase]]
    if len(phases) > 1 and traffic.world_size <= CHEAP_GRAPH:
        for phase in phases:
            own = Arcs.of(traffic.of_phases(ints([phase])).edges)
            favoured = own._replace(weight=own.weight * (_FAVOUR * sent.max() / sent[phase]))
            yield arcs.joined(favoured), sizes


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
    return _Hierarchy(np.lexsort(places), divisions, sizes)


def _merged(arcs: Arcs) -> Arcs:
    """Sorted by their sources, with no loops, and one arc for all that have the same ends."""
    arcs = arcs.take(np.flatnonzero(arcs.source != arcs.target))
    first, weight = summed(pair_labels(arcs.source, arcs.target), arcs.weight)
    return Arcs(arcs.source[first], arcs.target[first], weight)
