"""Whether a mesh could be seated on a network with each axis within a given time. Compiled.

"No" is a proof, and "yes" only means that none was found. Each axis needs some room in a node, as
`rooms` says, and the proofs are that the rooms do not fit:

**Han's inequality.** A node of 8 ranks can keep 8 members of a tp group together, or 8 of a dp
group, or 4 of one and 2 of the other, but not 8 of both. In general, the rooms of independent axes
add up to at most the logarithm of the node's ranks. Overlapping axes get the discounts of `Mesh`.
The room of a chain's stages counts beside those of the axes that stay within a stage.

**Copies.** If no island of an axis is cut, the node is made of whole ones. In a grid, the parts of
the other axes then come in as many copies as such a tile has ranks.

**Fills.** Each node thus has a most that it can hold, which is no more than its children hold. At
each tier these fills must add up to the mesh's ranks.

**Packing.** A node with little room left cannot have pieces of two tiles, such as a pipeline's
stages. The pieces of such nodes must pack into the tiles as into bins.
"""

# mypy: warn-return-any=False

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY
from cython.cimports.placer.cost.bounds.competition.rooms import Line

from placer.core.arrays import Groups, different, ints, offsets
from placer.cost.bounds.competition.ladders import Ladder
from placer.cost.bounds.competition.packing import Packer
from placer.cost.bounds.meshes import Mesh
from placer.cost.bounds.tiers import Domains, Switches

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]
RealTable: Any = cython.typedef(cython.double[:, ::1])  # type: ignore[misc]

ROUNDING = cython.declare(cython.double, 1e-9)
# Past these, the benefit of the doubt takes the place of trying each case.
MOST_FILLS = cython.declare(cython.int, 160)
MOST_PACKED_NODES = cython.declare(cython.int, 40)


@cython.final
@cython.cclass
class Refuter:
    """One mesh on one network. Kinds of node are numbered through all tiers, the domains first."""

    work: cython.long
    ranks: cython.long
    lines: list[Line]
    discounts: RealTable
    chains: Ints
    # Sets of axes, as bit masks
    grids: Ints
    tilings: Ints  # the heaviest few axes of each grid
    # The network
    capacity: Ints
    port: Reals
    nic: Reals
    nic_count: Ints
    outward: Reals
    number: Ints
    children: Ints
    child_starts: Ints
    child_counts: Ints
    tier_starts: Ints
    device_count: cython.long
    largest_domain: cython.long
    # For each number n up to the ranks: log n, and n log n
    logs: Reals
    times_log: Reals
    # What the present times allow
    fill: Ints  # of each kind
    spare: Ints  # at each tier, the seats beyond the ranks
    tile: cython.long  # the present node's fill is a multiple of this
    packer: Any

    def __init__(
        self, mesh: Mesh, ladders: list[Ladder], domains: Domains, tiers: list[Switches]
    ) -> None:
        self.ranks, self.discounts, self.chains = mesh.ranks, mesh.discounts, mesh.chains
        counts = np.arange(mesh.ranks + 2)
        logs = np.log(np.maximum(counts, 1))
        self.logs, self.times_log = tables = logs, counts * logs
        self.lines = [Line(*each, *tables) for each in zip(mesh.axes, ladders, strict=True)]
        bits = [[1 << axis for axis in grid] for grid in mesh.grids]
        self.grids = ints(sorted({sum(of_grid) for of_grid in bits}))
        self.tilings = ints(different(np.concatenate([np.cumsum(of_grid) for of_grid in bits])))

        self.capacity, self.port, self.nic = domains.capacity, domains.port, domains.nic
        self.nic_count = domains.nic_count
        every_tier: list[Any] = [domains, *tiers]
        self.outward = np.concatenate([tier.outward for tier in every_tier])
        self.number = np.concatenate([tier.number for tier in every_tier])
        self.tier_starts = starts = offsets(ints([len(tier.number) for tier in every_tier]))
        lists = [Groups(ints([]), ints(np.zeros(len(domains.number) + 1)))]
        for below, tier in enumerate(tiers):
            lists.append(Groups(tier.children.members + starts[below], tier.children.starts))
        children = Groups.joined(lists)
        self.children, self.child_starts = children.members, children.starts
        self.child_counts = np.concatenate([ints([]), *[tier.child_counts for tier in tiers]])
        self.device_count = int((domains.capacity * domains.number).sum())
        self.largest_domain = min(domains.capacity.max(), mesh.ranks)

        self.fill = np.zeros(len(self.number), np.int32)
        self.spare = np.zeros(len(every_tier), np.int32)
        self.packer = Packer()

    def work_done(self) -> int:
        """In steps of about ten nanoseconds."""
        line: Line
        work: cython.long = self.work
        for line in self.lines:
            work += line.work
        return work

    def is_possible(self, rungs: Any, with_switches: cython.bint) -> bool:
        """`rungs` has one of each ladder, by the ladders' positions."""
        line: Line
        for line in self.lines:
            line.stand_on(rungs[line.position])
            self._find_least_part(line, self.largest_domain)
        self._narrow_parts()
        if not self._have_room_on_average():
            return False
        tier_count: cython.int = len(self.spare) if with_switches else 1
        spare: cython.long = self.device_count - self.ranks
        for tier in range(tier_count):
            for kind in range(self.tier_starts[tier], self.tier_starts[tier + 1]):
                seats = self._seats(kind)
                self.fill[kind] = self._most_fill(kind, seats, seats - spare // self.number[kind])
                spare -= self.number[kind] * (seats - self.fill[kind])
                if spare < 0:
                    return False
            self.spare[tier] = spare
        for tier in range(tier_count):
            for tiling in range(len(self.tilings)):
                if not self._packs(tier, self.tilings[tiling]):
                    return False
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def _narrow_parts(self) -> Void:
        """Axes that no domain may cut leave the others small parts, and so fewer algorithms."""
        line: Line
        uncut: cython.int = 0
        for line in self.lines:
            line.copies = 1
            if line.least_part == line.size:
                uncut |= 1 << line.twin
        self._count_copies(uncut)
        for line in self.lines:
            if line.copies > 1:
                self._find_least_part(line, self.largest_domain // line.copies)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _find_least_part(self, line: Line, largest_part: cython.long) -> Void:
        line.take_volumes(largest_part)
        least: cython.long = line.size
        line.least_part = line.copies = 1
        for kind in range(len(self.capacity)):
            line.enter_domain(
                self.port[kind], self.nic[kind], self.outward[kind], self.nic_count[kind]
            )
            if line.may_be_cut() and line.smallest <= self.capacity[kind]:
                least = min(least, line.smallest)
        line.least_part = least if 2 * least <= line.size else line.size
        self.work += len(self.capacity)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _have_room_on_average(self) -> cython.bint:
        """Han's inequality also holds for the mean over all domains."""
        line: Line
        for line in self.lines:
            line.room = 0
        for line in self.lines:
            self._claim(line, max(line.mean_room, self.logs[line.least_part]))
        for form in range(len(self.chains)):
            if self._room_taken(form) > self.logs[self.largest_domain] + ROUNDING:
                return False
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def _seats(self, kind: cython.int) -> cython.long:
        seats: cython.long = self.capacity[kind] if kind < len(self.capacity) else 0
        for entry in range(self.child_starts[kind], self.child_starts[kind + 1]):
            seats += self.child_counts[entry] * self.fill[self.children[entry]]
        return seats

    @cython.cfunc
    @cython.exceptval(check=False)
    def _most_fill(self, kind: cython.int, seats: cython.long, needed: cython.long) -> cython.long:
        """No less than the most ranks that a node can hold, or else less than `needed`."""
        self._enter(kind)
        fill: cython.long = min(seats, self.ranks) // self.tile * self.tile
        for _ in range(MOST_FILLS):
            if fill < max(needed, 1) or self._holds(fill):
                break
            fill -= self.tile
        return fill

    @cython.cfunc
    @cython.exceptval(check=False)
    def _enter(self, kind: cython.int) -> Void:
        """Set the lines to a node. One that cannot be cut may leave another too little for it."""
        line: Line
        for line in self.lines:
            line.copies = 1
            if kind < len(self.capacity):
                line.enter_domain(
                    self.port[kind], self.nic[kind], self.outward[kind], self.nic_count[kind]
                )
            else:
                line.enter_switch(self.outward[kind])
        self.tile = 1
        uncut: cython.int = 0
        known: cython.int = -1
        while uncut != known:
            known = uncut
            for line in self.lines:
                if not line.may_be_cut():
                    uncut |= 1 << line.twin
            if uncut != known:
                self._count_copies(uncut)
        for line in self.lines:
            if uncut >> line.twin & 1:
                line.allowance = 0
        self.work += 4 * len(self.lines)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _count_copies(self, uncut: cython.int) -> Void:
        line: Line
        for number in range(len(self.grids)):
            grid: cython.int = self.grids[number]
            tile = self._tile_size(grid & uncut)
            self.tile = max(self.tile, tile)
            for line in self.lines:
                if (grid & ~uncut) >> line.twin & 1:
                    line.copies = max(line.copies, tile)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _tile_size(self, axes: cython.int) -> cython.long:
        size: cython.long = 1
        for axis in range(len(self.lines)):
            if axes >> axis & 1:
                size *= self._line(axis).size
        return size

    @cython.cfunc
    @cython.exceptval(check=False)
    def _holds(self, fill: cython.long) -> cython.bint:
        """Whether the present node may have just so many ranks. It sets each line's room."""
        line: Line
        for line in self.lines:
            line.room = 0
        for line in self.lines:
            room = line.least_room(fill)
            if room >= INFINITY:
                return False
            self._claim(line, room)
        for form in range(len(self.chains)):
            room = self._room_taken(form)
            if self.chains[form] >= 0:
                room += self._line(self.chains[form]).room_of_stages(fill)
            if room > self.logs[fill] + ROUNDING:
                return False
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _claim(self, line: Line, room: cython.double) -> Void:
        first = self._line(line.twin)
        first.room = max(first.room, room)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _room_taken(self, form: cython.int) -> cython.double:
        room: cython.double = 0
        for axis in range(len(self.lines)):
            room += max(self._line(axis).room - self.discounts[form, axis], 0)
        self.work += 2
        return room

    @cython.cfunc
    def _packs(self, tier: cython.int, tiling: cython.int) -> cython.bint:
        """Whether the tiles that some axes make could be shared among the nodes of a tier."""
        tile, spare = self._tile_size(tiling), self.spare[tier]
        first, end = self.tier_starts[tier], self.tier_starts[tier + 1]
        node_count: cython.long = 0
        for kind in range(first, end):
            node_count += self.number[kind]
        if tile == self.ranks or spare >= tile or node_count > MOST_PACKED_NODES:
            return True
        pieces, bins = [], self.ranks // tile
        for kind in range(first, end):
            fill: cython.long = self.fill[kind]
            if not self._may_mix_tiles(kind, tiling, max(fill - spare, 1)):
                bins -= self.number[kind] * (fill // tile)
                if fill % tile:
                    pieces += [fill % tile] * self.number[kind]
        if len(pieces) < 2 or bins < 2:
            return True
        before: cython.long = self.packer.work
        fits: cython.bint = self.packer.may_fit(pieces, bins, tile, spare)
        self.work += 100 + self.packer.work - before
        return fits

    @cython.cfunc
    @cython.exceptval(check=False)
    def _may_mix_tiles(
        self, kind: cython.int, tiling: cython.int, least_fill: cython.long
    ) -> cython.bint:
        """Whether a node could have pieces of two tiles. Which tile a rank is in takes room too."""
        self._enter(kind)
        tile = self._tile_size(tiling)
        piece: cython.long = 1  # no piece is smaller, here or in another node
        for axis in range(len(self.lines)):
            if tiling >> axis & 1:
                piece *= self._line(axis).least_part
        fill: cython.long = self.fill[kind]
        while fill >= least_fill:
            if self._holds(fill):
                free = self.logs[fill] + ROUNDING
                for axis in range(len(self.lines)):
                    if tiling >> axis & 1:
                        free -= self._line(axis).room
                if self._room_of_two_pieces(fill, tile, piece) <= free:
                    return True
            fill -= self.tile
        return False

    @cython.cfunc
    @cython.exceptval(check=False)
    def _room_of_two_pieces(
        self, fill: cython.long, tile: cython.long, piece: cython.long
    ) -> cython.double:
        """The entropy is least if all other tiles are whole, and the two as unequal as can be."""
        whole, odd = fill // tile, fill % tile
        most: cython.double = -INFINITY
        if odd >= 2 * piece:
            most = whole * self.times_log[tile] + self.times_log[odd - piece]
            most += self.times_log[piece]
        if whole and 2 * piece <= tile:  # or the two are together more than a tile
            two = self.times_log[tile - piece] + self.times_log[odd + piece]
            most = max(most, (whole - 1) * self.times_log[tile] + two)
        return self.logs[fill] - most / fill

    @cython.cfunc
    @cython.inline
    def _line(self, axis: cython.int) -> Line:
        return self.lines[axis]
