"""The inner loops of tiles.py, compiled: joining tiles along the edges between them.

Tiles are numbered from 0, and an edge is a pair of them. Take four tiles of one rank each, the
edges (0, 2), (2, 1) and (1, 3), and at most two tiles to a new one. The first edge makes [0 2]. The
second is passed over, as it would make three. The third makes [1 3].
"""

from typing import Any, NamedTuple

import cython
import numpy as np

Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
IntTable: Any = cython.typedef(cython.int[:, ::1])  # type: ignore[misc]


class Joined(NamedTuple):
    """Arrays that describe the new tiles."""

    sizes: Any  # the ranks in each new tile
    tile_of_old: Any  # for each old tile, the new one that it is in
    place_of_old: Any  # for each old tile, how many ranks stand before it there


def join(sizes: Ints, edges: IntTable, most: cython.int, most_ranks: cython.int) -> Joined:
    """Join tiles along `edges`, in their order. A new one has at most `most`, and `most_ranks`.

    This is union-find, where each set also keeps its tiles in order, as a chain from its head.
    """
    count: cython.int = len(sizes)
    leader: Ints = np.arange(count, dtype=np.int32)  # leads toward the head, which leads to itself
    following: Ints = np.full(count, -1, np.int32)  # the next tile in the chain, or -1
    last: Ints = np.arange(count, dtype=np.int32)  # of the chain that a head starts
    length: Ints = np.ones(count, np.int32)  # of that chain
    ranks_in: Ints = np.array(sizes)  # that chain
    first: cython.int
    second: cython.int
    for edge in range(len(edges)):
        # Find the head of each end's chain, halving the way there for the next time.
        first = edges[edge, 0]
        while leader[first] != first:
            leader[first] = leader[leader[first]]
            first = leader[first]
        second = edges[edge, 1]
        while leader[second] != second:
            leader[second] = leader[leader[second]]
            second = leader[second]

        if first == second or length[first] + length[second] > most:
            continue
        if ranks_in[first] + ranks_in[second] <= most_ranks:
            leader[second] = first
            following[last[first]] = second
            last[first] = last[second]
            length[first] += length[second]
            ranks_in[first] += ranks_in[second]

    # Each chain becomes a new tile.
    result = np.zeros((3, count), np.int32)
    rows: IntTable = result
    new_sizes: Ints = rows[0]
    tile_of_old: Ints = rows[1]
    place_of_old: Ints = rows[2]
    new_count: cython.int = 0
    tile: cython.int
    ranks: cython.int
    for head in range(count):
        if leader[head] != head:
            continue
        tile = head
        ranks = 0
        while tile >= 0:
            tile_of_old[tile] = new_count
            place_of_old[tile] = ranks
            ranks += sizes[tile]
            tile = following[tile]
        new_sizes[new_count] = ranks
        new_count += 1
    return Joined(result[0, :new_count], result[1], result[2])


def contract(edges: IntTable, tile_of_old: Ints, new_count: cython.int) -> Any:
    """`edges` as edges between the new tiles, in the same order.

    Edges inside a new tile are dropped. So is one that repeats the latest edge from its tile, which
    catches most repeats with no sorting; the others do no harm.
    """
    result = np.empty((len(edges), 2), np.int32)
    kept: IntTable = result
    latest_target: Ints = np.full(new_count, -1, np.int32)
    count: cython.int = 0
    for edge in range(len(edges)):
        source = tile_of_old[edges[edge, 0]]
        target = tile_of_old[edges[edge, 1]]
        if source != target and latest_target[source] != target:
            kept[count, 0] = source
            kept[count, 1] = target
            latest_target[source] = target
            count += 1
    return result[:count].copy()
