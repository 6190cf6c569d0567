"""Growing tightly knit blocks in a weighted graph, one vertex at a time. Compiled.

A block begins at the free vertex that earlier blocks enclose the most, so that no gaps are left.
It takes the vertex with the most weight to it, again and again, until it is full. Then it is cut
back to its natural end, where the least share of its weight leads out:

    vertices in the order taken    a    b    c    d    e    f
    share that leads out           1   .7   .4   .1   .2   .3      the block is a b c d

On a grid many vertices tie. One that is next to other candidates or to earlier blocks is preferred,
which gives squares and cubes that line up.
"""

from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

import cython
import numpy as np

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]

# A block with a lower share than this is a community, and ends where the share first rises.
COMMUNITY = cython.declare(cython.double, 0.2)
ROUNDING = cython.declare(cython.double, 1e-9)
FREE = cython.declare(cython.int, -1)


class Blocks(NamedTuple):
    order: Any  # the vertices, block by block
    block_of_vertex: Any


@cython.final
@cython.cclass
class Grower:
    """Divides one graph. Each edge stands in the lists of both its ends."""

    starts: Ints
    neighbours: Ints
    weights: Reals
    # For each vertex
    sizes: Ints
    degree: Reals  # the weight of all its edges
    block: Ints
    to_earlier: Reals  # its weight to the finished blocks
    to_block: Reals  # and to the one that is growing
    # The vertices with some weight to that block
    candidates: Ints
    candidate_count: cython.int
    order: Ints
    taken_count: cython.int
    seeds: list[tuple[float, float, int]]  # a heap, in which a vertex may stand several times

    def __init__(self, starts: Ints, neighbours: Ints, weights: Reals, sizes: Ints) -> None:
        self.starts, self.neighbours, self.weights, self.sizes = starts, neighbours, weights, sizes
        count = len(sizes)
        owner = np.repeat(np.arange(count), np.diff(starts))
        self.degree = np.bincount(owner, weights, count).astype(float)
        self.block = np.full(count, FREE, np.int32)
        self.to_earlier, self.to_block = np.zeros((2, count))
        self.candidates, self.order = np.zeros((2, count), np.int32)
        self.seeds = [(0.0, self.degree[vertex], vertex) for vertex in range(count)]
        heapify(self.seeds)

    def blocks(self, largest: cython.int) -> Blocks:
        """No block's size is above `largest`, unless it is one vertex."""
        number: cython.int = 0
        while self.taken_count < len(self.order):
            seed: cython.int = heappop(self.seeds)[2]
            if self.block[seed] == FREE:
                first = self.taken_count
                self._finish(first, self._grow(seed, number, largest))
                number += 1
        return Blocks(np.asarray(self.order), np.asarray(self.block))

    @cython.cfunc
    @cython.exceptval(check=False)
    def _grow(self, seed: cython.int, number: cython.int, room: cython.int) -> cython.int:
        """Fill a block, and return its natural end in `order`."""
        total = outward = 0.0
        least_share = 2.0
        natural_end: cython.int = 0
        vertex = seed
        while vertex >= 0:
            total += self.degree[vertex]
            outward += self.degree[vertex] - 2 * self.to_block[vertex]
            room -= self.sizes[vertex]
            self._take(vertex, number)
            share = outward / total if total else 0.0
            if share <= least_share + ROUNDING:
                least_share, natural_end = share, self.taken_count
            elif least_share < COMMUNITY:
                break
            vertex = self._closest_candidate(room)
        return natural_end

    @cython.cfunc
    @cython.exceptval(check=False)
    def _take(self, vertex: cython.int, number: cython.int) -> Void:
        self.block[vertex] = number
        self.order[self.taken_count] = vertex
        self.taken_count += 1
        for arc in range(self.starts[vertex], self.starts[vertex + 1]):
            neighbour = self.neighbours[arc]
            if self.block[neighbour] == FREE:
                if not self.to_block[neighbour]:
                    self.candidates[self.candidate_count] = neighbour
                    self.candidate_count += 1
                self.to_block[neighbour] += self.weights[arc]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _closest_candidate(self, room: cython.int) -> cython.int:
        """-1 if none fits."""
        closest: cython.int = -1
        most_weight, most_support = 0.0, -1.0  # that is worked out only for a tie
        for i in range(self.candidate_count):
            vertex = self.candidates[i]
            if self.block[vertex] != FREE or self.sizes[vertex] > room:
                continue
            if self.to_block[vertex] > most_weight * (1 + ROUNDING):
                closest, most_weight, most_support = vertex, self.to_block[vertex], -1.0
            elif self.to_block[vertex] >= most_weight * (1 - ROUNDING):
                if most_support < 0:
                    most_support = self._support(closest)
                support = self._support(vertex)
                if support > most_support * (1 + ROUNDING):
                    closest, most_support = vertex, support
        return closest

    @cython.cfunc
    @cython.exceptval(check=False)
    def _support(self, vertex: cython.int) -> cython.double:
        """Its weight to other candidates, and half of that to earlier blocks."""
        support: cython.double = self.to_earlier[vertex] / 2
        for arc in range(self.starts[vertex], self.starts[vertex + 1]):
            neighbour = self.neighbours[arc]
            if self.block[neighbour] == FREE:
                support += min(self.weights[arc], self.to_block[neighbour])
        return support

    @cython.cfunc
    def _finish(self, first: cython.int, end: cython.int) -> None:
        """Cut the block back to `end`, and offer its neighbours as seeds."""
        for place in range(end, self.taken_count):
            self.block[self.order[place]] = FREE
        self.taken_count = end
        for place in range(first, end):
            vertex = self.order[place]
            for arc in range(self.starts[vertex], self.starts[vertex + 1]):
                self.to_earlier[self.neighbours[arc]] += self.weights[arc]
        for i in range(self.candidate_count):
            vertex = self.candidates[i]
            self.to_block[vertex] = 0
            if self.block[vertex] == FREE:
                enclosed = self.to_earlier[vertex] / self.degree[vertex]
                heappush(self.seeds, (-enclosed, self.degree[vertex], vertex))
        self.candidate_count = 0
