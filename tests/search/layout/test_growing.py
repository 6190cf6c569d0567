import itertools

import numpy as np

from placer.core.arrays import Groups, ints
from placer.search.layout.growing import Grower


def blocks_of(weight_of_edge, largest):
    ends = ints([*weight_of_edge, *(edge[::-1] for edge in weight_of_edge)])
    arcs = Groups.by_label(ends[:, 0].copy())
    weights = np.tile(np.array(list(weight_of_edge.values()), float), 2)[arcs.members]
    grower = Grower(arcs.starts, ends[arcs.members, 1], weights, np.ones(len(arcs), np.int32))
    return sorted(Groups.by_label(grower.blocks(largest).block_of_vertex).to_lists())


def test_a_community_ends_a_block_that_has_room_for_more():
    #  0 ═ 2 ═ 4 ── 1 ═ 3 ── 5 ═ 6 ═ 7
    communities = [[0, 2, 4], [1, 3], [5, 6, 7]]
    edges = {pair: 100 for each in communities for pair in itertools.combinations(each, 2)}
    assert blocks_of(edges | {(4, 1): 1, (3, 5): 1}, largest=4) == communities


def test_a_grid_is_tiled_with_squares():
    points = np.arange(16).reshape(4, 4)
    edges = {pair: 1 for line in [*points, *points.T] for pair in itertools.pairwise(line)}
    squares = [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9, 12, 13], [10, 11, 14, 15]]
    assert blocks_of(edges, largest=4) == squares
