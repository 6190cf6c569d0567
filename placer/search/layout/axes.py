"""A program's axes, found from its groups, and first guesses at how to nest them.

No mesh needs to be declared, so this works on a trace as well. Each heavy op has a family of
groups, which divides the ranks into islands: the sets of ranks that those groups connect. A family
is an axis unless the axes with smaller islands already connect the same ranks:

    family           islands                    axis?
    tp               [0 1] [2 3] [4 5] [6 7]    yes, of extent 2
    dp               [0 2 4 6] [1 3 5 7]        yes, of extent 4
    all the ranks    [0 1 2 3 4 5 6 7]          no: tp and dp together connect them

A nesting is a row of steps, innermost first, each of which joins some tiles of ranks along an axis.
"""

from __future__ import annotations

import math
from functools import cached_property, lru_cache

import numpy as np

from placer.core.arrays import Ints
from placer.cost.traffic import Pattern
from placer.program.tiles import Tiles
from placer.search.layout.families import heaviest_families
from placer.search.layout.nesting import Nesting, steps_along
from placer.search.problem import Problem

# A rank in a chain is in two pairs, and the chain may run both ways.
_MOST_GROUPS_OF_A_RANK = 4
_NEGLIGIBLE_SHARE = 0.01  # of the heaviest family's bytes


class Axes:
    """The axes of one problem. An axis goes by the number of its family of groups.

    The families of the heaviest ops come first, then those that the rules keep together.
    """

    def __init__(self, problem: Problem) -> None:
        self._heavy = heaviest_families(problem.traffic)
        self._families = [family.groups for family in self._heavy]
        all_families = [*self._families, *problem.rules.kept_families()]
        self._kept_axes = range(len(self._families), len(all_families))
        self._single_ranks = Tiles.single_ranks(problem.traffic.world_size, all_families)
        self._extents = self._find_extents()
        # Gives the tiles after a nesting's steps. Nestings that are tried share their first steps.
        self.tiles = lru_cache(maxsize=128)(self._tiles)

    @cached_property
    def is_regular(self) -> bool:
        """Whether the ranks form meshes: on each axis, a rank is in one group or two chains."""
        groups_of_rank = (np.bincount(self._families[axis].members) for axis in self._extents)
        return all(counts.max() <= _MOST_GROUPS_OF_A_RANK for counts in groups_of_rank)

    @cached_property
    def is_mesh(self) -> bool:
        """Whether they form one mesh, so that each axis divides them into equal islands."""
        island_sizes = (self._single_ranks.joined(axis).sizes for axis in self._extents)
        return self.is_regular and all(sizes.min() == sizes.max() for sizes in island_sizes)

    def tile_sizes(self, nesting: Nesting) -> list[int]:
        """The sizes that the tiles go through in a nesting, from 1 upward."""
        stages = (self.tiles(nesting[:end]) for end in range(len(nesting) + 1))
        return sorted({tiles.usual_size for tiles in stages})

    def as_numbered(self) -> Nesting:
        """The nesting that the ranks' own numbers follow: the smallest stride innermost."""
        return self._whole_axes(sorted(self._extents, key=self._mean_span))

    def narrow_first(self, most_ranks: int) -> Nesting:
        """Innermost, the axes with islands of up to `most_ranks`, unless they send very little.

        People number their ranks like this, but a trace may have lost those numbers.
        """

        def is_outer(axis: int) -> bool:
            is_negligible = self._heavy[axis].bytes < _NEGLIGIBLE_SHARE * self._heavy[0].bytes
            return is_negligible or self._single_ranks.joined(axis).sizes.max() > most_ranks

        return self._whole_axes(sorted(sorted(self._extents), key=is_outer))

    def greedy(self) -> Nesting:
        """Again and again, the steps that keep the most bytes inside a tile for their size."""
        waiting = {axis: steps_along(axis, extent) for axis, extent in self._extents.items()}
        nesting: Nesting = ()
        while any(waiting.values()):
            candidates = [
                steps[:count] for steps in waiting.values() for count in range(1, len(steps) + 1)
            ]
            best = max(candidates, key=lambda steps: self._gain(steps, waiting[steps[0].axis]))
            nesting += best
            axis = best[0].axis
            waiting[axis] = waiting[axis][len(best) :]
        return nesting

    def kept_together(self) -> Nesting:
        """Steps that make a tile of each group that the rules keep together."""
        nesting: Nesting = ()
        for axis in self._kept_axes:
            tiles = self.tiles(nesting)
            extent = int(tiles.joined(axis).sizes.max()) // tiles.usual_size
            if extent > 1:
                nesting += steps_along(axis, extent)
        return nesting

    def _whole_axes(self, axes: list[int]) -> Nesting:
        return tuple(step for axis in axes for step in steps_along(axis, self._extents[axis]))

    def _tiles(self, nesting: Nesting) -> Tiles:
        if not nesting:
            return self._single_ranks
        last = nesting[-1]
        return self.tiles(nesting[:-1]).joined(last.axis, last.factor, last.most_ranks)

    def _mean_span(self, axis: int) -> float:
        """How far apart the numbers of a group's first and last member are, on average."""
        groups = self._families[axis]
        firsts = groups.members[groups.starts[:-1]]
        lasts = groups.members[groups.starts[1:] - 1]
        return float(abs(lasts - firsts).mean())

    def _gain(self, steps: Nesting, waiting: Nesting) -> float:
        """The bytes that `steps` bring inside the tiles, for each doubling of the tiles' size.

        They are the first of `waiting`, which are all the steps not yet taken along their axis.
        """
        family, extent = self._heavy[steps[0].axis], self._extents[steps[0].axis]
        factor = math.prod(step.factor for step in steps)
        # How many members of a group share a tile, before the steps and after them
        before = extent // math.prod(step.factor for step in waiting)
        after = before * factor
        if family.pattern == Pattern.ALL_TO_ALL:
            share_gained = (after - before) / extent
        elif after < extent:  # a ring leaves each tile by one of its hops
            share_gained = 1 / before - 1 / after
        else:  # the whole ring is inside
            share_gained = 1 / before
        doublings = factor.bit_length() - 1
        return family.bytes * share_gained / doublings

    def _find_extents(self) -> dict[int, int]:
        """The extent of each family that is an axis."""
        families = range(len(self._families))
        islands = [self._single_ranks.joined(family) for family in families]
        island_of_rank = [tiles.tile_of_rank() for tiles in islands]
        extents: dict[int, int] = {}
        for family in sorted(families, key=lambda family: islands[family].usual_size):
            # What the axes inside this family's islands connect without it
            inner = self._single_ranks
            for axis in extents:
                if _lies_within(island_of_rank[axis], island_of_rank[family]):
                    inner = inner.joined(axis)
            if len(inner.sizes) > len(islands[family].sizes):
                extent = math.ceil(islands[family].usual_size / inner.usual_size)
                extents[family] = max(extent, 2)
        return extents


def _lies_within(fine: Ints, coarse: Ints) -> bool:
    """Whether any two ranks with the same `fine` label also have the same `coarse` one."""
    coarse_of_fine = np.zeros(len(fine), np.int32)
    coarse_of_fine[fine] = coarse
    return bool((coarse_of_fine[fine] == coarse).all())
