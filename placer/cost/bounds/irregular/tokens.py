"""Routes from each rank of a graph to the ranks nearest to it, spread over its edges. Compiled.

Ranks take turns, each along its shortest paths. An edge grows longer as it fills, so that later
ones go round it.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import sqrt

from placer.core.arrays import Groups, ints

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]

# The fractional part of the golden ratio. Its multiples scatter the turns over the graph.
GOLDEN = cython.declare(cython.double, 0.6180339887498949)


@cython.final
@cython.cclass
class TokenRouter:
    """`neighbours` lists each rank's, `edge` has each entry's edge, and `width` each edge's."""

    neighbours: Ints
    starts: Ints
    edge: Ints
    thinness: Reals  # of each edge: 1 / width
    fullness: Reals  # its tokens / width
    steepness: cython.double  # how fast an edge grows with its fullness
    # One rank's shortest paths. `found` has the ranks in the order of their distance.
    found: Ints
    search: cython.int  # its number
    seen_in: Ints  # for each rank, the last search that saw it
    distance: Reals
    came_from: Ints
    came_by: Ints  # an edge
    # A binary heap of ranks by distance. One that has come nearer stands in it again.
    heap: Ints
    heap_distance: Reals
    heap_size: cython.int

    def __init__(self, neighbours: Groups, edge: Ints, width: Any) -> None:
        self.neighbours, self.starts, self.edge = neighbours.members, neighbours.starts, edge
        self.thinness, self.fullness = 1 / width, np.zeros(len(width))
        ranks = len(neighbours)
        self.found, self.seen_in, self.came_from, self.came_by = np.zeros((4, ranks), np.int32)
        self.distance = np.zeros(ranks)
        self.heap, self.heap_distance = np.zeros(len(edge) + 1, np.int32), np.zeros(len(edge) + 1)

    def nearest(self, source: cython.int, most: cython.int) -> Any:
        return np.array(self.found[: self._find_nearest(source, most)])

    def route(self, reach: cython.int) -> tuple[Any, float]:
        """The tokens that each rank sends and gets, and the least width that one is left."""
        ranks: cython.int = len(self.found)
        turns: Ints = ints(np.argsort(np.arange(ranks) * GOLDEN % 1, kind="stable"))
        tokens: Ints = np.zeros(ranks, np.int32)
        passing: Ints = np.zeros(ranks, np.int32)  # the tokens that go through each rank
        fullest: cython.double = 0
        for turn in range(ranks):
            count: cython.int = self._find_nearest(turns[turn], reach)
            for place in range(count - 1, 0, -1):
                rank = self.found[place]
                edge, load = self.came_by[rank], passing[rank] + 1
                self.fullness[edge] += load * self.thinness[edge]
                fullest = max(fullest, self.fullness[edge])
                passing[self.came_from[rank]] += load
                passing[rank] = 0
                tokens[rank] += 1
            passing[turns[turn]] = 0
            tokens[turns[turn]] += count + 1
            # Early on, the fullest edge says little about where it will end.
            self.steepness = sqrt((turn + 1.0) / ranks) / fullest
        return np.asarray(tokens), 1 / fullest

    @cython.cfunc
    @cython.exceptval(check=False)
    def _find_nearest(self, source: cython.int, most: cython.int) -> cython.int:
        """Dijkstra's method. It returns how many ranks it has put in `found`."""
        self.search += 1
        self.heap_size = 0
        self._push(source, 0)
        count: cython.int = 0
        while self.heap_size and count < most:
            rank, distance = self.heap[0], self.heap_distance[0]
            self._pop()
            if distance > self.distance[rank]:
                continue
            self.found[count] = rank
            count += 1
            for entry in range(self.starts[rank], self.starts[rank + 1]):
                other, edge = self.neighbours[entry], self.edge[entry]
                further = distance + self._length(edge)
                if self.seen_in[other] != self.search or further < self.distance[other]:
                    self.came_from[other], self.came_by[other] = rank, edge
                    self._push(other, further)
        return count

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _length(self, edge: cython.int) -> cython.double:
        """A sixteenth power stands in for an exponential, which machines round differently."""
        growth: cython.double = 1 + self.fullness[edge] * self.steepness
        for _ in range(4):
            growth *= growth
        length: cython.double = growth * self.thinness[edge]
        return length

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _push(self, rank: cython.int, distance: cython.double) -> Void:
        self.seen_in[rank], self.distance[rank] = self.search, distance
        place: cython.int = self.heap_size
        self.heap_size += 1
        while place and self.heap_distance[(place - 1) // 2] > distance:
            self._move((place - 1) // 2, place)
            place = (place - 1) // 2
        self.heap[place], self.heap_distance[place] = rank, distance

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _pop(self) -> Void:
        self.heap_size -= 1
        last: cython.int = self.heap_size
        place: cython.int = 0
        while 2 * place + 1 < last:
            child: cython.int = 2 * place + 1
            child += self.heap_distance[child + 1] < self.heap_distance[child]
            if self.heap_distance[child] >= self.heap_distance[last]:
                break
            self._move(child, place)
            place = child
        self._move(last, place)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _move(self, source: cython.int, target: cython.int) -> Void:
        self.heap[target] = self.heap[source]
        self.heap_distance[target] = self.heap_distance[source]
