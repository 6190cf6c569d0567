"""Seating blocks of ranks of unequal sizes, so that few of them are cut.

The ranks come in a row, divided into blocks. A shelf is the free devices of a domain or a host.
Each shelf in turn takes the earliest blocks that fit, so neighbours in the row stay near:

    blocks     [a a a] [b b b b] [c] [d d] [e e]
    shelves    | a a a c | b b b b | d d e e |

If that leaves blocks over, bin packing looks for an exact fit. Failing that, they are cut.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from functools import cache

import numpy as np

from placer.core.arrays import Groups, Ints, ints, occurrence, offsets, run_lengths
from placer.search.constraints.binning import binned

NO_SHELF = -1
_BINNING_STEPS = 1_000  # a search tries many divisions, and most of them cannot be packed


class Shelves:
    """The shelves of one job, in the order in which to fill them."""

    def __init__(self, devices: Groups, pins: Ints) -> None:
        """`devices` has a list for each shelf, with its best first. Every device is in one."""
        self._pins = pins
        self._shelf_of_device = np.empty_like(devices.owner)
        self._shelf_of_device[devices.members] = devices.owner
        is_free = np.isin(devices.members, pins, invert=True)
        self._rooms = np.bincount(devices.owner[is_free], minlength=len(devices))
        self._free = Groups(devices.members[is_free], offsets(self._rooms))
        self._tightly = cache(_tightly)

    def seat(self, row: Ints, divisions: Iterable[Ints]) -> Ints:
        """A device for each rank, which keeps the pins.

        Each division gives every rank's block, whose ranks stand together in `row`. The first one
        that fits with no block cut is used, or else the last.
        """
        loose_row = row[self._pins[row] < 0]
        for block_of_rank in divisions:
            sizes = run_lengths(block_of_rank[loose_row])
            blocks = block_of_rank[loose_row[offsets(sizes)[:-1]]]
            shelf_of_block = self._shelves_for(sizes, self._homes(block_of_rank)[blocks])
            if NO_SHELF not in shelf_of_block:
                break
        device_of = self._pins.copy()
        device_of[loose_row] = self._devices(np.repeat(shelf_of_block, sizes))
        return device_of

    def _homes(self, block_of_rank: Ints) -> Ints:
        """For each block, the shelf that one of its ranks is pinned to."""
        homes = np.full(block_of_rank.max() + 1, NO_SHELF)
        is_pinned = self._pins >= 0
        homes[block_of_rank[is_pinned]] = self._shelf_of_device[self._pins[is_pinned]]
        return homes

    def _shelves_for(self, sizes: Ints, homes: Ints) -> Ints:
        shelves, rooms = homes.copy(), self._rooms.copy()
        for block in np.flatnonzero(homes != NO_SHELF):
            if sizes[block] <= rooms[homes[block]]:
                rooms[homes[block]] -= sizes[block]
            else:
                shelves[block] = NO_SHELF
        waiting = shelves == NO_SHELF
        shelves[waiting] = _in_order(sizes[waiting].tolist(), rooms.tolist())
        if NO_SHELF in shelves:
            smallest_first = np.flatnonzero(waiting)[np.argsort(sizes[waiting], kind="stable")]
            tight = self._tightly(tuple(sizes[smallest_first].tolist()), tuple(rooms.tolist()))
            if tight is not None:
                shelves[smallest_first] = tight
        return shelves

    def _devices(self, shelves: Ints) -> Ints:
        """A device on each of the given shelves. `NO_SHELF` takes the roomiest that are left."""
        has_shelf = shelves != NO_SHELF
        entries = np.empty_like(shelves)
        entries[has_shelf] = self._free.starts[shelves[has_shelf]] + occurrence(shelves[has_shelf])
        if not has_shelf.all():
            left = np.delete(np.arange(len(self._free.members)), entries[has_shelf])
            room = np.bincount(self._free.owner[left])[self._free.owner[left]]
            roomiest_first = left[np.argsort(-room, kind="stable")]
            entries[~has_shelf] = roomiest_first[: np.count_nonzero(~has_shelf)]
        return self._free.members[entries]


def _in_order(sizes: list[int], rooms: list[int]) -> list[int]:
    """Each block's shelf, where each shelf takes the earliest blocks that still fit.

    >>> _in_order([3, 4, 1, 2, 2], rooms=[4, 4, 3])
    [0, 1, 0, 2, -1]
    """
    if len(set(sizes)) == 1:  # as in a mesh, which may have very many blocks
        places = np.repeat(np.arange(len(rooms)), np.maximum(rooms, 0) // sizes[0])[: len(sizes)]
        return [*places.tolist(), *[NO_SHELF] * (len(sizes) - len(places))]
    waiting: dict[int, deque[int]] = defaultdict(deque)  # by size
    for block, size in enumerate(sizes):
        waiting[size].append(block)
    shelves = [NO_SHELF] * len(sizes)
    for shelf, room in enumerate(rooms):
        while fitting := [blocks[0] for size, blocks in waiting.items() if size <= room and blocks]:
            block = waiting[sizes[min(fitting)]].popleft()
            shelves[block] = shelf
            room -= sizes[block]
    return shelves


def _tightly(ascending_sizes: tuple[int, ...], rooms: tuple[int, ...]) -> Ints | None:
    """Each block's shelf, if all are found to fit. Blocks of one size fill theirs in order."""
    shelves = binned(list(ascending_sizes), list(rooms), _BINNING_STEPS)
    return None if shelves is None else ints(shelves)[np.lexsort((shelves, ascending_sizes))]
