"""Bin packing for nearly full hosts, where placing bundles one by one leaves gaps that none fits.

A bundle is a set of ranks that must share a host. Bundles of one size are alike, so only their
counts matter. Hosts are filled one at a time, depth first, and together may leave no more devices
empty than can be spared. With bundles of 5, 4, 3, 3, 3, 2, 2 and 2, and three hosts of 8:

                 bundles left of size 5  4  3  2
                                      1  1  3  3
    the first host takes 5 3          0  1  2  3
    the second takes 4 2 2            0  0  2  1
    the third takes 3 3 2             0  0  0  0
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from operator import mul
from typing import NamedTuple

# The search gives up after this many steps, and some more for each bundle.
_STEPS = 100_000
_STEPS_PER_BUNDLE = 10

Counts = tuple[int, ...]  # how many bundles of each size, the largest size first


class _State(NamedTuple):
    """What remains once some hosts are filled."""

    left: Counts
    spare: int  # devices that may yet stay empty


class _Turn(NamedTuple):
    """A host that is being filled."""

    left_before: Counts
    untried: Iterator[_State]  # the states that it can lead to


def binned(sizes: list[int], rooms: list[int], steps: int = _STEPS) -> list[int] | None:
    """A host for each bundle of `sizes`, within each host's room, if a way is found.

    >>> binned([5, 4, 3, 3, 3, 2, 2, 2], rooms=[8, 8, 8])
    [0, 1, 2, 2, 0, 2, 1, 1]
    """
    tally = Counter(sizes)
    kinds = sorted(tally, reverse=True)
    # The smallest hosts have the fewest ways to be filled, so they come first.
    hosts = sorted(range(len(rooms)), key=lambda host: rooms[host])
    search = _Search(kinds, steps=steps + _STEPS_PER_BUNDLE * len(sizes))
    first = _State(tuple(tally[size] for size in kinds), spare=sum(rooms) - sum(sizes))
    counts = search.run(first, [rooms[host] for host in hosts])
    if counts is None:
        return None

    hosts_for_size: dict[int, list[int]] = defaultdict(list)
    for host, (before, after) in zip(hosts, pairwise(counts), strict=False):
        for size, count_before, count_after in zip(kinds, before, after, strict=True):
            hosts_for_size[size] += [host] * (count_before - count_after)
    return [hosts_for_size[size].pop() for size in sizes]


class _Search:
    def __init__(self, sizes: list[int], steps: int) -> None:
        """`sizes` are the different sizes of the bundles, the largest first."""
        self._sizes = sizes
        self._steps_left = steps

    def run(self, state: _State, rooms: list[int]) -> list[Counts] | None:
        """The bundles that are left at first, and after each host in turn until there are none."""
        path: list[_Turn] = []
        # For each number of filled hosts, the counts that are known to lead nowhere
        hopeless: dict[int, set[Counts]] = defaultdict(set)
        while any(state.left):
            depth = len(path)
            if depth < len(rooms) and state.left not in hopeless[depth]:
                path.append(_Turn(state.left, self._fillings(state, rooms[depth])))
            else:
                path.append(_Turn(state.left, iter(())))

            following = next(path[-1].untried, None)
            while following is None:
                failed = path.pop()
                hopeless[len(path)].add(failed.left_before)
                if not path or self._steps_left <= 0:
                    return None
                following = next(path[-1].untried, None)
            state = following
        return [*(turn.left_before for turn in path), state.left]

    def _fillings(self, state: _State, room: int) -> Iterator[_State]:
        """The states after each way to fill one host, the fullest first."""
        for empty in range(min(room, state.spare) + 1):
            for left in self._exact_fillings(state.left, room - empty):
                yield _State(left, state.spare - empty)

    def _exact_fillings(self, left: Counts, room: int) -> Iterator[Counts]:
        """What may be left once `room` is filled exactly, with the most large bundles first.

        `left` may lack the largest sizes, when those have been decided.
        """
        self._steps_left -= 1
        if room == 0:
            yield left
            return
        sizes = self._sizes[len(self._sizes) - len(left) :]
        ranks_left = sum(map(mul, sizes, left))
        if self._steps_left <= 0 or ranks_left < room:
            return
        size, count = sizes[0], left[0]
        for taken in range(min(count, room // size), -1, -1):
            for smaller_left in self._exact_fillings(left[1:], room - taken * size):
                yield count - taken, *smaller_left
