"""Ordering leaf switches so that their ends meet the ends of tiles.

Ranks fill a row of devices one tile after another. A tile that lies across two leaves sends its
traffic over their uplinks, and the order of the leaves decides how many tiles do. With tiles of
four, and leaves a, b and c of six, four and two devices:

    tiles       [     ] [     ] [     ]
    as given    a a a a a a b b b b c c      two tiles lie across leaves
    aligned     b b b b a a a a a a c c      one does

Where there are devices to spare, a leaf can also be trimmed to end with a tile.
"""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from placer.core.arrays import Groups, Ints, ints, offsets, ramps, run_lengths

# How a leaf suits the open tile, which the leaves before it have partly filled. Best first.
_EXACT = 0  # it ends where a tile does
_COMPLETABLE = 1  # it leaves a tile open, which a waiting leaf fills exactly
_TRIMMABLE = 2  # it overflows the open tile, by no more devices than can be spared
_OPEN = 3  # it leaves a tile open, which no waiting leaf fills exactly
_OVERFLOWING = 4  # it overflows the open tile, and opens another


def aligned(leaf: Ints, pod: Ints, tile: int, spare: int) -> Ints:
    """A new order for a row of devices, as positions in it, with up to `spare` of them left out.

    `leaf` and `pod` are each device's switch and the one above that. Leaves stay in their pods.

    >>> leaf = np.repeat([0, 1, 2], [6, 4, 2])
    >>> leaf[aligned(leaf, np.zeros_like(leaf), tile=4, spare=0)].tolist()
    [1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 2, 2]
    """
    sizes = run_lengths(leaf)
    starts = offsets(sizes)[:-1]
    leaves_by_pod = Groups(np.arange(len(sizes)), offsets(run_lengths(pod[starts])))
    row = _Row(sizes, tile, spare)
    for leaves in leaves_by_pod.to_lists():
        row.add_pod(leaves)
    return np.repeat(starts[row.leaves], row.device_counts) + ramps(ints(row.device_counts))


class _Row:
    """The leaves in their new order, which grows by the best-fitting leaf at a time."""

    def __init__(self, sizes: Ints, tile: int, spare: int) -> None:
        self.leaves: list[int] = []
        self.device_counts: list[int] = []  # of each of those, after trimming
        self._sizes: list[int] = sizes.tolist()
        self._tile = tile
        self._spare = spare
        self._can_trim_all = bool((sizes % tile).sum() <= spare)
        self._filled = 0  # devices in the open tile
        self._waiting: dict[int, deque[int]] = defaultdict(deque)  # the pod's leaves, by size

    def add_pod(self, leaves: list[int]) -> None:
        for leaf in leaves:
            self._waiting[self._sizes[leaf]].append(leaf)
        while self._waiting:
            self._add_leaf(*self._best_size())

    def _best_size(self) -> tuple[int, int]:
        """The size of the waiting leaves that would do best as the next one, and their fit."""
        remainders = {size % self._tile for size in self._waiting}
        best_size, best_fit, least_misfit = 0, _OVERFLOWING + 1, 0
        for size in self._waiting:
            in_last_tile = (self._filled + size) % self._tile
            if in_last_tile == 0 or self._can_trim_all:
                return size, _EXACT
            if self._filled > 0 and self._filled + size > self._tile:
                misfit = in_last_tile
                fit = _TRIMMABLE if misfit <= self._spare else _OVERFLOWING
            else:
                misfit = self._tile - in_last_tile
                fit = _COMPLETABLE if misfit in remainders else _OPEN
            if fit < best_fit or (fit == best_fit and misfit < least_misfit):
                best_size, best_fit, least_misfit = size, fit, misfit
        return best_size, best_fit

    def _add_leaf(self, size: int, fit: int) -> None:
        trimmed = 0
        if self._can_trim_all or fit == _TRIMMABLE:
            trimmed = (self._filled + size) % self._tile
        self._spare -= trimmed
        self._filled = (self._filled + size - trimmed) % self._tile
        self.device_counts.append(size - trimmed)
        self.leaves.append(self._waiting[size].popleft())
        if not self._waiting[size]:
            del self._waiting[size]
