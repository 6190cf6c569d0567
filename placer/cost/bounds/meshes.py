"""The meshes in a job's traffic: which phases act as axes, and how those lie to each other.

Nothing here relies on coordinates, so renumbered ranks give the same meshes. A job of several
meshes, or of unequal groups, has one for each large class of ranks that are alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Flags, Groups, Ints, Reals, different, ints, pair_labels, renumbered
from placer.cost.traffic import Pattern, Traffic
from placer.program.tiles import Tiles

_MOST_AXES = 6
_MOST_CLASSES = 3
_MOST_STAGES = 256
NO_CHAIN = -1


class Axis(NamedTuple):
    """A phase whose groups divide a mesh's ranks into islands of one size."""

    phase: int
    groups: Ints  # by their numbers in the traffic
    pattern: Pattern
    size: int
    twin: int  # the first axis that has the same islands, which may be this one
    flows_of_a_part: int  # the fewest that leave or enter it, if its island is cut


class Mesh(NamedTuple):
    """Sets of axes are bit masks, which name only the first of twins.

    Each row of `discounts` and entry of `chains` gives one form of Han's inequality, which
    `refuter` explains. An axis's discount is the logarithm of the most members that an island
    shares with a tile of the axes before it, in some order. It is 0 for independent axes, and
    infinite for those that a form leaves out.
    """

    ranks: int
    axes: list[Axis]
    discounts: Reals  # [form, axis]
    chains: Ints  # for each form, the chain of sends that it counts by stages, or NO_CHAIN
    grids: list[list[int]]  # axes whose islands cross as a grid's lines do, the heaviest first


class _Form(NamedTuple):
    """One form of Han's inequality, as in `Mesh`."""

    discounts: Reals
    chain: int


def find_meshes(traffic: Traffic) -> list[Mesh]:
    phases = traffic.heaviest_phases(_MOST_AXES)
    groups = [np.arange(*traffic.phase_starts[phase : phase + 2]) for phase in phases]
    families = [traffic.groups_in(phase) for phase in phases]
    whole = _Families(traffic, groups, families, traffic.world_size)
    meshes = [whole.mesh()]
    if len(meshes[0].axes) < len(phases):
        meshes += [whole.among(is_in).mesh() for is_in in whole.classes()]
    return [mesh for mesh in meshes if mesh.axes]


class _Families:
    """The groups of some phases, on ranks that are numbered from 0.

    A *family* is one phase's groups. Its *islands* are the sets of ranks that those join.
    """

    def __init__(
        self, traffic: Traffic, groups: list[Ints], families: list[Groups], ranks: int
    ) -> None:
        self._traffic, self._groups, self._families, self._ranks = traffic, groups, families, ranks
        single = Tiles.single_ranks(ranks, families)
        self._islands = [single.joined(family) for family in range(len(families))]
        self._island_of_rank = [islands.tile_of_rank() for islands in self._islands]

    def classes(self) -> Iterator[Flags]:
        """The largest sets of ranks whose islands have the same sizes, if there are several.

        A phase that would tear a heavier one's islands apart, as sends between two meshes do, has
        no say.
        """
        kind = np.zeros(self._ranks, np.int32)
        heavier: list[Ints] = []
        for islands, island in zip(self._islands, self._island_of_rank, strict=True):
            finer = renumbered(pair_labels(kind, islands.sizes[island]))
            if all(_is_constant(finer, on=each) for each in heavier):
                kind = finer
                if _is_constant(kind, on=island):
                    heavier.append(island)
        if kind.any():
            for largest in np.argsort(-np.bincount(kind), kind="stable")[:_MOST_CLASSES]:
                yield kind == largest

    def among(self, is_in: Flags) -> _Families:
        """Only the groups that lie wholly among some ranks."""
        number = ints(np.cumsum(is_in) - 1)
        groups, families = [], []
        for numbers, family in zip(self._groups, self._families, strict=True):
            kept = np.flatnonzero(np.minimum.reduceat(is_in[family.members], family.starts[:-1]))
            if len(kept):
                chosen = family.select(kept)
                groups.append(numbers[kept])
                families.append(Groups(number[chosen.members], chosen.starts))
        return _Families(self._traffic, groups, families, int(is_in.sum()))

    def mesh(self) -> Mesh:
        families = [family for family in range(len(self._families)) if self._is_axis(family)]
        axes: list[Axis] = []
        for family in families:
            axes.append(self._axis(family, earlier=families[: len(axes)]))
        rows, grids = self._discounts_and_grids(families, axes)
        forms = [_Form(row, NO_CHAIN) for row in rows]
        for number, family in enumerate(families):
            stage = self._stages(family) if axes[number].pattern is Pattern.PAIR else None
            if stage is None:
                continue
            # The room of the stages counts only beside those of axes that stay within a stage.
            crosses = np.array([not _is_constant(stage, self._island_of_rank[f]) for f in families])
            twin = axes[number].twin
            if all(crosses[grid].sum() == 1 for grid in grids if twin in grid):
                forms += [_Form(np.where(crosses, math.inf, row), number) for row in rows]
        discounts = np.array([form.discounts for form in forms])
        return Mesh(self._ranks, axes, discounts, ints([form.chain for form in forms]), grids)

    def _discounts_and_grids(
        self, families: list[int], axes: list[Axis]
    ) -> tuple[list[Reals], list[list[int]]]:
        """A row of discounts for each of a few orders of the axes, and the grid that each finds."""
        firsts = sorted({axis.twin for axis in axes})
        volume = self._traffic.volume
        heaviest_first = sorted(firsts, key=lambda number: -volume[axes[number].groups[0]])
        smallest_first = sorted(firsts, key=lambda number: axes[number].size)

        rows: list[Reals] = []
        grids: list[list[int]] = []
        for order in (smallest_first, smallest_first[::-1], heaviest_first):
            row = np.full(len(axes), math.inf)
            row[order] = self._discounts([families[number] for number in order])
            if not any((row == known).all() for known in rows):
                rows.append(row)
                independent = [families[number] for number in heaviest_first if row[number] == 0]
                grids.append([families.index(family) for family in self._grid(independent)])
            if (row[order] == 0).all():
                break  # every order would say the same
        return rows, grids

    def _is_axis(self, family: int) -> bool:
        patterns, sizes = self._traffic.pattern[self._groups[family]], self._islands[family].sizes
        groups_are_islands = patterns[0] == Pattern.PAIR or len(patterns) == len(sizes)
        return groups_are_islands and not np.ptp(sizes) and not np.ptp(patterns)

    def _axis(self, family: int, earlier: list[int]) -> Axis:
        groups, island = self._groups[family], self._island_of_rank[family]
        size = self._size(family)
        twin = next(
            number
            for number, other in enumerate([*earlier, family])
            if other == family
            or (self._size(other) == size and _is_constant(self._island_of_rank[other], island))
        )
        pattern = Pattern(self._traffic.pattern[groups[0]])
        flows = self._sends_of_a_part(family) if pattern is Pattern.PAIR else 2
        return Axis(int(self._traffic.phase[groups[0]]), groups, pattern, size, twin, flows)

    def _sends_of_a_part(self, family: int) -> int:
        """One in an open chain, one each way in a closed one, and two if that runs both ways."""
        made, received = self._degrees(family)
        if not np.array_equal(made, received):
            return 1
        if (made != 2).any():
            return 2
        senders, receivers = self._families[family].members.reshape(-1, 2).T
        there, back = pair_labels(senders, receivers), pair_labels(receivers, senders)
        is_two_way = np.array_equal(different(there), np.sort(back))
        return 4 if is_two_way else 2

    def _size(self, family: int) -> int:
        return int(self._islands[family].sizes[0])

    def _discounts(self, order: list[int]) -> list[float]:
        if not order:
            return []
        tiles, discounts = self._islands[order[0]], [0.0]
        for family in order[1:]:
            pairs = pair_labels(self._island_of_rank[family], tiles.tile_of_rank())
            discounts.append(math.log(np.unique(pairs, return_counts=True)[1].max()))
            tiles = tiles.joined(family)
        return discounts

    def _grid(self, independent: list[int]) -> list[int]:
        """Some of the independent axes, of which any two make rectangles. So all make a grid."""
        grid: list[int] = []
        for family in independent:
            tiles = (self._islands[other].joined(family) for other in grid)
            areas = (self._size(other) * self._size(family) for other in grid)
            if all((each.sizes == area).all() for each, area in zip(tiles, areas, strict=True)):
                grid.append(family)
        return grid

    def _degrees(self, family: int) -> tuple[Ints, Ints]:
        """How many sends each rank makes, and gets."""
        senders, receivers = self._families[family].members.reshape(-1, 2).T
        count = self._ranks
        return np.bincount(senders, minlength=count), np.bincount(receivers, minlength=count)

    def _stages(self, family: int) -> Ints | None:
        """Each rank's position in its chain, if the sends of an axis make open chains."""
        made, received = self._degrees(family)
        front = ints(np.flatnonzero(received == 0))
        size = self._size(family)
        is_chains = max(made.max(), received.max()) == 1 and len(front) * size == self._ranks
        if not is_chains or size > _MOST_STAGES:
            return None
        senders, receivers = self._families[family].members.reshape(-1, 2).T
        following, stage = np.zeros((2, self._ranks), np.int32)
        following[senders] = receivers
        for position in range(1, size):
            front = following[front]
            stage[front] = position
        return stage


def _is_constant(labels: Ints, on: Ints) -> bool:
    """Whether items that agree in `on` also agree in `labels`."""
    example = np.zeros(len(on), labels.dtype)
    example[on] = labels
    return bool((example.take(on) == labels).all())
