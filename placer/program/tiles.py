"""Ranks joined into ever larger tiles along their groups.

A tile is an ordered list of ranks that should sit close together. A family is a set of groups, such
as all those along one axis. On the mesh dp=4, tp=2:

    single ranks                   [0] [1] [2] [3] [4] [5] [6] [7]
    joined along tp                [0 1]   [2 3]   [4 5]   [6 7]
    then along dp, two at most     [0 1 2 3]       [4 5 6 7]

    or along dp first, two at most [0 2]   [1 3]   [4 6]   [5 7]
    then along tp                  [0 2 1 3]       [4 6 5 7]

So joining along an axis's groups cuts that axis into pieces. It needs no coordinates, and works as
well when the ranks are renumbered, or when one job holds several meshes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from placer.core.arrays import Groups, Ints, offsets
from placer.program.joining import contract, join

WHOLE = 1 << 30  # as a limit on the tiles or ranks joined: none


@dataclass(frozen=True, eq=False)
class Tiles:
    """A division of the ranks into ordered tiles, and the finer one that it was joined from.

    >>> along_dp = Groups.of_lists([[0, 2, 4, 6], [1, 3, 5, 7]])
    >>> tiles = Tiles.single_ranks(8, [along_dp]).joined(0, most=2)
    >>> tiles.tile_of_rank().tolist(), tiles.place_of_rank().tolist()
    ([0, 1, 0, 1, 2, 3, 2, 3], [0, 2, 1, 3, 4, 6, 5, 7])
    """

    sizes: Ints  # the ranks in each tile
    finer: Tiles | None = None
    # For each finer tile: the tile that it is in, and how many ranks stand before it there.
    tile_of_finer: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    place_of_finer: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    # For each family asked for so far: the pairs of tiles that follow each other in a group.
    _edges: dict[int, Ints] = field(default_factory=dict)

    @classmethod
    def single_ranks(cls, world_size: int, families: Sequence[Groups]) -> Tiles:
        """A tile for each rank. Tiles can be joined along `families`, each known by its index."""
        edges = {family: _neighbours(groups) for family, groups in enumerate(families)}
        return cls(np.ones(world_size, np.int32), _edges=edges)

    def joined(self, family: int, most: int = WHOLE, most_ranks: int = WHOLE) -> Tiles:
        """Up to `most` tiles that follow each other in a group of `family` become one.

        No tile grows beyond `most_ranks`.
        """
        new = join(self.sizes, self._edges_of(family), most, most_ranks)
        if len(new.sizes) == len(self.sizes):
            return self
        return Tiles(new.sizes, self, new.tile_of_old, new.place_of_old)

    @cached_property
    def usual_size(self) -> int:
        """The size of the tiles that hold the most ranks."""
        ranks_by_size = np.bincount(self.sizes, weights=self.sizes)
        return int(ranks_by_size.argmax())

    def tile_of_rank(self) -> Ints:
        labels: Ints = np.arange(len(self.sizes), dtype=np.int32)
        level = self
        while level.finer:  # hand each tile's label down to the finer tiles in it
            labels = labels.take(level.tile_of_finer)
            level = level.finer
        return labels

    def place_of_rank(self) -> Ints:
        """Where each rank stands when the tiles are laid in a row, the largest first."""
        largest_first = np.argsort(-self.sizes, kind="stable")
        starts = np.empty_like(self.sizes)
        starts[largest_first] = offsets(self.sizes[largest_first])[:-1]
        level = self
        while level.finer:  # a finer tile starts where its tile does, plus its place in that
            starts = starts.take(level.tile_of_finer) + level.place_of_finer
            level = level.finer
        return starts

    def _edges_of(self, family: int) -> Ints:
        if family not in self._edges and self.finer:
            finer_edges = self.finer._edges_of(family)
            self._edges[family] = contract(finer_edges, self.tile_of_finer, len(self.sizes))
        return self._edges[family]


def _neighbours(groups: Groups) -> Ints:
    """A row for each member but the last of its group: that member, and the next."""
    has_next = np.ones(len(groups.members), bool)
    has_next[groups.starts[1:] - 1] = False
    members = groups.members[has_next]
    next_members = groups.members[1:][has_next[:-1]]
    return np.stack((members, next_members), axis=1)
