"""Whether a mesh could be seated on a network with each axis within a given time. Compiled.

"No" is a proof, and "yes" only means that none was found. A time limits what an axis may send out
of a node, be that a domain or a switch, and so how its islands may meet the node's ranks. What an
island has in a node is a *part* here, at every tier.

**Room.** A node of 8 ranks can keep 8 members of a tp group together, or 8 of a dp group, or 4 of
one and 2 of the other, but not 8 of both. An axis's *room* is the mean logarithm of the size of a
rank's part, and the rooms of independent axes add up to at most the logarithm of the node's ranks.
That is Han's inequality, on the entropy of a rank drawn from the node. Overlapping axes get the
discounts of `Mesh`.

**Stages.** If a node has x ranks of one stage of a chain of sends and y of another, x - y chains
are cut between the two, and all send the same way. So a low limit spreads the node over the stages.
The entropy of that spread is room too, for the axes that stay within a stage.

**Copies.** If no island of an axis is cut, the node is made of whole ones. In a grid, the parts of
the other axes then come in as many copies as such a tile has ranks.

**Fills.** Each node thus has a most that it can hold, which is no more than its children hold. At
each tier these fills must add up to the mesh's ranks.

**Packing.** A node with little room left cannot have pieces of two tiles, such as a pipeline's
stages. The pieces of such nodes must pack into the tiles as into bins.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import ceil, floor, log

from placer.core.arrays import Groups, different, ints, offsets
from placer.cost.bounds.ladders import Ladder
from placer.cost.bounds.meshes import Mesh
from placer.cost.bounds.packing import Packer
from placer.cost.bounds.tiers import Domains, Switches
from placer.cost.traffic import Pattern

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]
RealTable: Any = cython.typedef(cython.double[:, ::1])  # type: ignore[misc]

RING = cython.declare(cython.int, Pattern.RING)
ALL_TO_ALL = cython.declare(cython.int, Pattern.ALL_TO_ALL)

NEVER = cython.declare(cython.double, 1e30)  # the room of an axis that has no way to meet a node
ROUNDING = cython.declare(cython.double, 1e-9)
PLENTY = cython.declare(cython.double, 1e15)  # a count that never limits
NO_BYTES = cython.declare(cython.double, 1e-200)  # in place of 0, so that a volume can divide
# Past these, a coarser formula or the benefit of the doubt takes the place of trying each case.
MOST_CASES = cython.declare(cython.int, 24)
MOST_EXCHANGE_RANKS = cython.declare(cython.int, 256)
MOST_FILLS = cython.declare(cython.int, 160)
MOST_PACKED_NODES = cython.declare(cython.int, 40)


@cython.final
@cython.cclass
class _Line:
    """One axis, with what its time allows in the present node. Counts are without copies."""

    size: cython.long
    pattern: cython.int
    twin: cython.int
    cuts_for_each_send: cython.int
    # From its `Ladder`
    position: cython.int
    rungs: RealTable
    uncut_volume: cython.double
    inside_volume: cython.double
    outward_volume: cython.double
    across_volume: cython.double
    # On the present rung
    whole_limit: cython.double
    cut_limit: cython.double
    mean_room: cython.double
    least_part: cython.long  # in any domain, and so in any node. It is `size` if none may cut.
    # In the present node
    may_be_whole: cython.bint
    smallest: cython.long  # of the parts that are cut
    largest: cython.long
    allowance: cython.long  # of rings that are cut, of pairs of an exchange, or of sends each way
    lone_allowance: cython.long  # the same, for parts of one rank
    copies: cython.long
    room: cython.double  # the most of it and its twins, once a fill has been tried

    def __init__(self, axis: Any, ladder: Ladder) -> None:
        self.size, self.pattern, self.twin = axis.size, axis.pattern, axis.twin
        # A chain that is cut sends or receives, so half of them go the same way.
        self.cuts_for_each_send = 2 if axis.pattern is Pattern.PAIR and not axis.is_balanced else 1
        self.position, self.rungs = ladder.position, ladder.rungs
        self.uncut_volume, self.inside_volume, self.outward_volume, self.across_volume = np.maximum(
            ladder.volumes, NO_BYTES
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def enter_domain(
        self, port: cython.double, nic: cython.double, outward: cython.double, nics: cython.int
    ) -> Void:
        on_a_nic = _count(self.cut_limit * nic / self.outward_volume)
        self.may_be_whole = self.uncut_volume <= self.whole_limit * port
        self.allowance = _count(self.cut_limit * outward / self.outward_volume)
        self.lone_allowance = _count(cython.cast(cython.double, on_a_nic) * nics)
        self.smallest, self.largest = 1, self.size - self.least_part
        if self.pattern == ALL_TO_ALL:
            self.smallest = max(self.size - on_a_nic, 1)
        elif self.pattern != RING:
            self.allowance = min(self.allowance, self.lone_allowance)
        elif self.allowance:
            # A part of k spreads a ring over k NICs at most, and each port gets (k - 1) / k of it.
            self.smallest = max(_count(ceil(self.outward_volume / (self.cut_limit * nic))), 1)
            beyond_port = 1 - self.cut_limit * port / self.inside_volume
            if beyond_port > 0:
                self.largest = min(self.largest, _count(1 / beyond_port))
        self.smallest = max(self.smallest, self.least_part)

    @cython.cfunc
    @cython.exceptval(check=False)
    def enter_switch(self, outward: cython.double) -> Void:
        self.may_be_whole = True
        self.allowance = _count(self.cut_limit * outward / self.across_volume)
        self.lone_allowance = _count(PLENTY)
        self.smallest, self.largest = self.least_part, self.size - self.least_part

    @cython.cfunc
    @cython.exceptval(check=False)
    def may_be_cut(self) -> cython.bint:
        needed: cython.long = self.copies
        if self.pattern == ALL_TO_ALL:
            needed *= min(
                self.smallest * (self.size - self.smallest),
                self.largest * (self.size - self.largest),
            )
        return self.smallest <= self.largest and needed <= self.allowance * self.cuts_for_each_send


@cython.final
@cython.cclass
class Seating:
    """One mesh on one network. Kinds of node are numbered through all tiers, the domains first."""

    work = cython.declare(cython.long, visibility="readonly")  # steps of about ten nanoseconds
    ranks: cython.long
    lines: list[_Line]
    discounts: RealTable
    chains: Ints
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
    logs: Reals
    # What the present times allow
    fill: Ints  # of each kind
    spare: Ints  # at each tier, the seats beyond the ranks
    tile: cython.long  # the present node's fill is a multiple of this
    packer: Any

    def __init__(
        self, mesh: Mesh, ladders: list[Ladder], domains: Domains, tiers: list[Switches]
    ) -> None:
        self.ranks, self.discounts, self.chains = mesh.ranks, mesh.discounts, mesh.chains
        self.lines = [_Line(axis, ladder) for axis, ladder in zip(mesh.axes, ladders, strict=True)]
        bits = [np.cumsum([1 << axis for axis in grid]) for grid in mesh.grids]
        self.grids = ints(sorted({each[len(each) - 1] for each in bits}))
        self.tilings = ints(different(np.concatenate(bits)))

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

        self.logs = np.log(np.maximum(np.arange(mesh.ranks + 2), 1))
        self.fill = np.zeros(len(self.number), np.int32)
        self.spare = np.zeros(len(every_tier), np.int32)
        self.packer = Packer()

    def is_possible(self, rungs: Any, with_switches: cython.bint) -> bool:
        """`rungs` has one of each ladder, by the ladders' positions."""
        line: _Line
        for line in self.lines:
            rung: cython.int = rungs[line.position]
            line.whole_limit, line.cut_limit = line.rungs[rung, 0], line.rungs[rung, 1]
            line.mean_room = line.rungs[rung, 2]
            self._find_least_part(line)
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
    def _find_least_part(self, line: _Line) -> Void:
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
        line: _Line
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
        line: _Line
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
        line: _Line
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
        line: _Line
        for line in self.lines:
            line.room = 0
        for line in self.lines:
            room = self._least_room(line, fill)
            if room >= NEVER:
                return False
            self._claim(line, room)
        for form in range(len(self.chains)):
            room = self._room_taken(form)
            if self.chains[form] >= 0:
                room += self._room_of_stages(self._line(self.chains[form]), fill)
            if room > self.logs[fill] + ROUNDING:
                return False
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _claim(self, line: _Line, room: cython.double) -> Void:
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
    @cython.exceptval(check=False)
    def _least_room(self, line: _Line, fill: cython.long) -> cython.double:
        self.work += 2
        if fill % line.copies:
            return NEVER
        ranks = fill // line.copies
        if not line.allowance:
            return self.logs[line.size] if line.may_be_whole and not ranks % line.size else NEVER
        if line.pattern == ALL_TO_ALL:
            return self._room_of_exchange(line, ranks)
        return self._room_of_cuts(line, ranks)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _room_of_cuts(self, line: _Line, ranks: cython.long) -> cython.double:
        """Rings and sends pay for each part. Parts take least room if they are many and equal."""
        most_parts = line.allowance * line.cuts_for_each_send // line.copies
        most_lone = line.lone_allowance * line.cuts_for_each_send // line.copies
        most_leaving = min(ranks, min(most_parts, ranks) * line.largest)
        leaving: cython.long = ranks % line.size if line.may_be_whole else ranks
        whole_room = self.logs[line.size]
        if most_leaving - leaving > MOST_CASES * line.size:
            # As a function of a real number of leaving ranks, the room is convex.
            best_part = max(line.size / 2.718281828459045, line.smallest)
            best = min(most_parts * best_part, most_leaving)
            part_room = log(max(best / most_parts, line.smallest))
            return whole_room - best / ranks * (whole_room - part_room)  # type: ignore[no-any-return]

        least: cython.double = NEVER
        while leaving <= most_leaving:
            self.work += 2
            parts = min(most_parts, leaving // line.smallest)
            parts = min(parts, (leaving + most_lone) // 2)
            if leaving <= parts * line.largest:
                total = (ranks - leaving) * whole_room
                if leaving:
                    size, larger = leaving // parts, leaving % parts
                    total += (parts - larger) * self._times_log(size)
                    total += larger * self._times_log(size + 1)
                least = min(least, total / ranks)
            leaving += line.size
        return least

    @cython.cfunc
    @cython.exceptval(check=False)
    def _room_of_exchange(self, line: _Line, ranks: cython.long) -> cython.double:
        """A member of an all-to-all pays for each member outside its part."""
        size, allowance = line.size, line.allowance // line.copies
        odd = ranks % size
        if odd * (size - odd) > allowance:  # more parts only cost more
            return NEVER
        if ranks > MOST_EXCHANGE_RANKS:
            return self._room_of_parts(line, ranks, min(size, ranks), allowance)

        least: cython.double = NEVER
        leaving: cython.long = odd if line.may_be_whole else ranks
        while leaving <= ranks:
            in_whole = (ranks - leaving) * self.logs[size]
            if not leaving:
                least = self.logs[size]
            largest: cython.long = min(line.largest, leaving)
            while largest >= line.smallest and leaving * (size - largest) <= allowance:
                self.work += 2
                others, left = leaving - largest, allowance - largest * (size - largest)
                total = in_whole + self._times_log(largest)
                if others:
                    total += others * self._room_of_parts(line, others, min(largest, others), left)
                if total < NEVER:
                    least = min(least, total / ranks)
                largest -= 1
            leaving += size
        return least

    @cython.cfunc
    @cython.exceptval(check=False)
    def _room_of_parts(
        self, line: _Line, ranks: cython.long, largest: cython.long, allowance: cython.long
    ) -> cython.double:
        """The allowance sets the mean size of a rank's part, and the logarithm tops its chord."""
        smallest = line.smallest
        mean = max(line.size - cython.cast(cython.double, allowance) / ranks, smallest)
        if mean > largest + ROUNDING:
            return NEVER
        along_chord = (mean - smallest) / max(largest - smallest, 1)
        room: cython.double = self.logs[smallest]
        return room + along_chord * (self.logs[largest] - room)  # type: ignore[no-any-return]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _room_of_stages(self, line: _Line, fill: cython.long) -> cython.double:
        """The least entropy of the stages, if their ranks here differ by the allowance at most.

        For each count in the emptiest stage, that comes of making as many as possible the fullest.
        """
        ranks, spread, stages = fill // line.copies, line.allowance // line.copies, line.size
        if ranks <= spread:
            return 0
        if not spread:
            return NEVER if ranks % stages else self.logs[stages]
        most: cython.double = -NEVER
        fewest: cython.long = ranks // stages
        while fewest >= 0 and ranks - stages * fewest <= (stages - 1) * spread:
            self.work += 2
            above = ranks - stages * fewest
            fullest = above // spread
            total = (stages - fullest - 1) * self._times_log(fewest)
            total += self._times_log(fewest + above % spread)
            if fullest:
                total += fullest * self._times_log(fewest + spread)
            most = max(most, total)
            fewest -= 1
        return self.logs[ranks] - most / ranks  # type: ignore[no-any-return]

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
        most: cython.double = -NEVER
        if odd >= 2 * piece:
            most = whole * self._times_log(tile) + self._times_log(odd - piece)
            most += self._times_log(piece)
        if whole and 2 * piece <= tile:  # or the two are together more than a tile
            two = self._times_log(tile - piece) + self._times_log(odd + piece)
            most = max(most, (whole - 1) * self._times_log(tile) + two)
        return self.logs[fill] - most / fill  # type: ignore[no-any-return]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _times_log(self, count: cython.long) -> cython.double:
        return count * self.logs[count]  # type: ignore[no-any-return]

    @cython.cfunc
    @cython.inline
    def _line(self, axis: cython.int) -> _Line:
        return self.lines[axis]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _count(quotient: cython.double) -> cython.long:
    """The whole number in a quotient, which may be negative or huge."""
    whole: cython.long = cython.cast(cython.long, floor(min(max(quotient, 0), PLENTY)))
    return whole
