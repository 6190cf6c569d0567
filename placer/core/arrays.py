"""Ragged lists and labels as flat numpy arrays. Every sort is stable, so results never vary.

A label is a small integer that stands for something, such as a host. An array of labels has one for
each item, and items with the same label belong together.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.signedinteger[Any]]
Reals = NDArray[np.float64]
Flags = NDArray[np.bool_]

_LABELS_PER_ITEM = 4  # up to this many, a table of all labels is quicker than a sort


def ints(values: ArrayLike) -> Ints:
    """`values` in the layout that the compiled modules take."""
    return np.ascontiguousarray(values, dtype=np.int32)


def offsets(sizes: Ints) -> Ints:
    """Where each of a row of pieces starts, then where the last one ends.

    >>> offsets(ints([2, 3])).tolist()
    [0, 2, 5]
    """
    starts = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=starts[1:])
    return starts


def ramps(sizes: Ints) -> Ints:
    """0, 1, ... size - 1 for each size in turn.

    >>> ramps(ints([2, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    starts = offsets(sizes)
    return np.arange(starts[-1], dtype=np.int32) - np.repeat(starts[:-1], sizes)


def run_lengths(labels: Ints) -> Ints:
    """The length of each run of equal neighbours.

    >>> run_lengths(ints([7, 7, 4, 7])).tolist()
    [2, 1, 1]
    >>> run_lengths(ints([])).tolist()
    []
    """
    is_boundary = np.ones(len(labels) + 1, bool)
    is_boundary[1:-1] = labels[1:] != labels[:-1]
    return np.diff(np.flatnonzero(is_boundary))


def occurrence(labels: Ints) -> Ints:
    """For each item, how many earlier items have its label.

    >>> occurrence(ints([7, 7, 4, 7])).tolist()
    [0, 1, 0, 2]
    """
    order = np.argsort(labels, kind="stable")
    result = np.empty(len(labels), np.int32)
    result[order] = ramps(run_lengths(labels[order]))
    return result


def pair_labels(major: Ints, minor: Ints) -> Ints:
    """One label for each pair of non-negative labels, which sorts as the pairs do.

    >>> pair_labels(ints([0, 1, 1]), ints([9, 0, 2])).tolist()
    [9, 10, 12]
    """
    minor_count = int(minor.max(initial=0)) + 1
    return major.astype(np.int64) * minor_count + minor


def unused(count: int, taken: Ints) -> Ints:
    """The integers below `count` that are not in `taken`, where -1 stands for none.

    >>> unused(4, ints([2, -1, 0])).tolist()
    [1, 3]
    """
    return np.flatnonzero(np.bincount(taken[taken >= 0], minlength=count) == 0)


def different(labels: Ints) -> Ints:
    """Each label once, in sorted order. A bare `np.unique` would spend 5 ms on importing numpy.ma.

    >>> different(ints([7, 7, 4, 9])).tolist()
    [4, 7, 9]
    """
    return np.unique(labels, return_counts=True)[0]


def renumbered(labels: NDArray[Any]) -> Ints:
    """The same labels as 0, 1, 2 ... in sorted order.

    >>> renumbered(ints([7, 7, 4, 9])).tolist()
    [1, 1, 0, 2]
    """
    is_dense = labels.dtype.kind == "i" and labels.min(initial=0) >= 0
    if is_dense and labels.max(initial=0) < _LABELS_PER_ITEM * len(labels):  # so no need to sort
        return offsets(np.bincount(labels).astype(bool).view(np.int8)).take(labels)
    _, numbers = np.unique(labels, return_inverse=True)
    return ints(numbers)


class Sums(NamedTuple):
    """One entry of each array for each different key, in sorted order."""

    first: Ints  # the position where it first stands
    total: Reals


def summed(keys: Ints, values: Reals) -> Sums:
    """The sum of the values that have each key.

    >>> sums = summed(ints([7, 4, 7]), np.array([1.0, 2.0, 0.5]))
    >>> sums.first.tolist(), sums.total.tolist()
    ([1, 0], [2.0, 1.5])
    """
    if not len(keys):
        return Sums(keys, values)
    order = np.argsort(keys, kind="stable")
    starts = offsets(run_lengths(keys[order]))[:-1]
    return Sums(order[starts], np.add.reduceat(values[order], starts))


def likeness(sizes: Ints, *traits: Ints) -> Ints:
    """For runs of the given sizes, a label that two share if they have the same traits in turn.

    >>> likeness(ints([2, 2, 1, 2]), ints([5, 6, 6, 5, 5, 5, 6])).tolist()
    [0, 1, 2, 0]
    """
    rows = ints(np.stack(traits, axis=1))
    if len(sizes) and not np.ptp(sizes) and _are_all_equal(rows.reshape(len(sizes), -1)):
        return np.zeros(len(sizes), np.int32)  # as the hosts of most clusters are
    content = rows.tobytes()
    byte_offsets = offsets(sizes).astype(int) * len(traits) * rows.itemsize
    runs = (content[start:end] for start, end in pairwise(byte_offsets.tolist()))
    labels: dict[bytes, int] = {}
    return ints([labels.setdefault(run, len(labels)) for run in runs])


def _are_all_equal(rows: Ints) -> bool:
    return bool((rows[1:] == rows[:-1]).all())


@dataclass(frozen=True, eq=False)
class Groups:
    """Lists of integers: list `i` is `members[starts[i]:starts[i + 1]]`.

    An entry is a position in `members`.

    >>> groups = Groups.of_lists([[4, 2], [2, 0, 1]])
    >>> groups.members.tolist(), groups.starts.tolist(), groups.owner.tolist()
    ([4, 2, 2, 0, 1], [0, 2, 5], [0, 0, 1, 1, 1])
    """

    members: Ints
    starts: Ints

    @classmethod
    def of_lists(cls, lists: Sequence[Sequence[int]]) -> Groups:
        members = np.fromiter(chain.from_iterable(lists), np.int32)
        return cls(members, offsets(ints([len(each) for each in lists])))

    @classmethod
    def of_rows(cls, table: Ints) -> Groups:
        return cls(ints(table).ravel(), ints(np.arange(len(table) + 1) * table.shape[1]))

    @classmethod
    def by_label(cls, labels: Ints, count: int = 0) -> Groups:
        """For each label, at least `count` of them, the positions that have it.

        >>> Groups.by_label(ints([1, 0, 1]), count=3).to_lists()
        [[1], [0, 2], []]
        """
        sizes = np.bincount(labels, minlength=count)
        return cls(ints(np.argsort(labels, kind="stable")), offsets(sizes))

    @classmethod
    def joined(cls, parts: Sequence[Groups]) -> Groups:
        """The lists of all parts, one part after another."""
        empty = ints([])  # np.concatenate refuses to join no arrays at all
        members = np.concatenate([empty, *(part.members for part in parts)])
        sizes = np.concatenate([empty, *(part.sizes for part in parts)])
        return cls(members, offsets(sizes))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> Ints:
        return self.members[self.starts[index] : self.starts[index + 1]]

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def owner(self) -> Ints:
        """For each entry of `members`, the list that it is in."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    def entries(self, lists: Ints) -> Ints:
        """Where the entries of the given lists stand in `members`."""
        sizes = self.sizes[lists]
        return np.repeat(self.starts[lists], sizes) + ramps(sizes)

    def between(self, first: int, end: int) -> Groups:
        """The lists from `first` up to `end`."""
        starts = self.starts[first : end + 1]
        return Groups(self.members[starts[0] : starts[-1]], starts - starts[0])

    def select(self, lists: Ints) -> Groups:
        """The given lists alone, in the given order."""
        return Groups(self.members[self.entries(lists)], offsets(self.sizes[lists]))

    def inverted(self, count: int) -> Groups:
        """For each of the integers below `count`, the lists that it is in.

        >>> Groups.of_lists([[0, 2], [2]]).inverted(3).to_lists()
        [[0], [], [0, 1]]
        """
        entries = Groups.by_label(self.members, count)
        return Groups(self.owner[entries.members], entries.starts)

    def distinct(self, labels: Ints) -> Ints:
        """For each row of `labels` and each list, how many different labels the members have.

        >>> Groups.of_lists([[0, 1], [1, 2]]).distinct(ints([7, 7, 4])).tolist()
        [1, 2]
        """
        keys = np.sort(pair_labels(self.owner, labels[..., self.members]))
        is_new = np.diff(keys, prepend=-1) != 0
        return np.add.reduceat(is_new, self.starts[:-1], axis=-1, dtype=np.int32)

    def to_lists(self) -> list[list[int]]:
        members = self.members.tolist()
        return [members[start:end] for start, end in pairwise(self.starts.tolist())]
