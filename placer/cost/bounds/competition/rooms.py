"""The least room that one axis takes in one node, if it is to stay within a time. Compiled.

A node is a domain or a switch, and a *part* is what an island of the axis has in it. An axis's
*room* is the mean, over the node's ranks, of the logarithm of the size of a rank's part. The time
limits what may leave the node, and so how many parts there may be, and how small:

    a ring of 8 on a host of 8     parts    room    rings that leave
    ● ● ● ● ● ● ● ●                  1      log 8          0
    ● ● ● ● | ● ● ● ●                2      log 4          2
    ● | ● | ● | ● | ● | ● | ● | ●    8        0            8

A chain of sends can take room in a second way. If a node has x ranks of one stage and y of another,
x - y chains are cut between the two, and all send the same way. So a low limit spreads the node
over the stages, and the entropy of that spread is the room of the stages.
"""

# mypy: warn-return-any=False

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, M_E, ceil, floor, log

from placer.core.arrays import ints
from placer.cost.bounds.competition.ladders import Ladder
from placer.cost.bounds.meshes import Axis
from placer.cost.traffic import Pattern

Void: Any = cython.typedef(cython.void)

RING = cython.declare(cython.int, Pattern.RING)
ALL_TO_ALL = cython.declare(cython.int, Pattern.ALL_TO_ALL)

ROUNDING = cython.declare(cython.double, 1e-9)
PLENTY = cython.declare(cython.double, 1e15)  # a count that never limits
NO_BYTES = cython.declare(cython.double, 1e-200)  # in place of 0, so that a volume can divide
# Past these, a coarser formula takes the place of trying each case.
MOST_CASES = cython.declare(cython.int, 24)
MOST_EXCHANGE_RANKS = cython.declare(cython.int, 256)


class Line:
    """One axis, with what its time allows in the present node. rooms.pxd lists its fields.

    Its room is infinite where it has no way to meet the node. Counts are without `copies`.
    """

    def __init__(self, axis: Axis, ladder: Ladder, logs: Any, times_log: Any) -> None:
        self.logs, self.times_log, self.work = logs, times_log, 0
        self.size, self.pattern, self.twin = axis.size, axis.pattern, axis.twin
        self.flows_of_a_part = axis.flows_of_a_part
        self.least_part = self.copies = 1
        self.position, self.rungs = ladder.position, ladder.rungs
        self.part_limits = ints(list(ladder.volumes))
        self.volumes = np.maximum(list(ladder.volumes.values()), NO_BYTES)

    def stand_on(self, rung: cython.int) -> Void:
        self.whole_limit, self.cut_limit = self.rungs[rung, 0], self.rungs[rung, 1]
        self.mean_room = self.rungs[rung, 2]

    def take_volumes(self, largest_part: cython.long) -> Void:
        """Those that hold if no domain has more of an island than this."""
        row: cython.int = 0
        while self.part_limits[row] < largest_part:
            row += 1
        self.uncut_volume, self.inside_volume = self.volumes[row, 0], self.volumes[row, 1]
        self.outward_volume, self.across_volume = self.volumes[row, 2], self.volumes[row, 3]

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

    def enter_switch(self, outward: cython.double) -> Void:
        self.may_be_whole = True
        self.allowance = _count(self.cut_limit * outward / self.across_volume)
        self.lone_allowance = _count(PLENTY)
        self.smallest, self.largest = self.least_part, self.size - self.least_part

    def may_be_cut(self) -> cython.bint:
        if self.smallest > self.largest:
            return False
        if self.pattern != ALL_TO_ALL:
            return self._parts_within(self.allowance) > 0
        fewest_pairs = min(
            self.smallest * (self.size - self.smallest), self.largest * (self.size - self.largest)
        )
        return fewest_pairs * self.copies <= self.allowance

    def least_room(self, fill: cython.long) -> cython.double:
        self.work += 2
        if fill % self.copies:
            return INFINITY
        ranks = fill // self.copies
        if not self.allowance:
            return self.logs[self.size] if self.may_be_whole and not ranks % self.size else INFINITY
        if self.pattern == ALL_TO_ALL:
            return self._room_of_exchange(ranks)
        return self._room_of_cuts(ranks)

    def _parts_within(self, allowance: cython.long) -> cython.long:
        """So many flows may leave the node, and as many may enter it."""
        return 2 * allowance // self.flows_of_a_part // self.copies

    def _room_of_cuts(self, ranks: cython.long) -> cython.double:
        """Rings and sends pay for each part. Parts take least room if they are many and equal."""
        most_parts = self._parts_within(self.allowance)
        most_lone = self._parts_within(self.lone_allowance)
        most_leaving = min(ranks, min(most_parts, ranks) * self.largest)
        leaving: cython.long = ranks % self.size if self.may_be_whole else ranks
        whole_room = self.logs[self.size]
        if most_leaving - leaving > MOST_CASES * self.size:
            # As a function of a real number of leaving ranks, the room is convex.
            best_part = max(self.size / M_E, self.smallest)
            best = min(most_parts * best_part, most_leaving)
            part_room = log(max(best / most_parts, self.smallest))
            return whole_room - best / ranks * (whole_room - part_room)

        least: cython.double = INFINITY
        while leaving <= most_leaving:
            self.work += 2
            parts = min(most_parts, leaving // self.smallest)
            parts = min(parts, (leaving + most_lone) // 2)
            if leaving <= parts * self.largest:
                total = (ranks - leaving) * whole_room
                if leaving:
                    size, larger = leaving // parts, leaving % parts
                    total += (parts - larger) * self.times_log[size]
                    total += larger * self.times_log[size + 1]
                least = min(least, total / ranks)
            leaving += self.size
        return least

    def _room_of_exchange(self, ranks: cython.long) -> cython.double:
        """A member of an all-to-all pays for each member outside its part."""
        size, allowance = self.size, self.allowance // self.copies
        odd = ranks % size
        if odd * (size - odd) > allowance:  # more parts only cost more
            return INFINITY
        if ranks > MOST_EXCHANGE_RANKS:
            return self._room_of_parts(ranks, min(size, ranks), allowance)

        least: cython.double = INFINITY
        leaving: cython.long = odd if self.may_be_whole else ranks
        while leaving <= ranks:
            in_whole = (ranks - leaving) * self.logs[size]
            if not leaving:
                least = self.logs[size]
            largest: cython.long = min(self.largest, leaving)
            while largest >= self.smallest and leaving * (size - largest) <= allowance:
                self.work += 2
                others, left = leaving - largest, allowance - largest * (size - largest)
                total = in_whole + self.times_log[largest]
                if others:
                    total += others * self._room_of_parts(others, min(largest, others), left)
                if total < INFINITY:
                    least = min(least, total / ranks)
                largest -= 1
            leaving += size
        return least

    def _room_of_parts(
        self, ranks: cython.long, largest: cython.long, allowance: cython.long
    ) -> cython.double:
        """The allowance sets the mean size of a rank's part, and the logarithm tops its chord."""
        smallest = self.smallest
        mean = max(self.size - cython.cast(cython.double, allowance) / ranks, smallest)
        if mean > largest + ROUNDING:
            return INFINITY
        along_chord = (mean - smallest) / max(largest - smallest, 1)
        room: cython.double = self.logs[smallest]
        return room + along_chord * (self.logs[largest] - room)

    def room_of_stages(self, fill: cython.long) -> cython.double:
        """The least entropy of the stages, if their ranks here differ by the allowance at most.

        For each count in the emptiest stage, that comes of making as many as possible the fullest.
        """
        ranks, spread, stages = fill // self.copies, self.allowance // self.copies, self.size
        if ranks <= spread:
            return 0
        if not spread:
            return INFINITY if ranks % stages else self.logs[stages]
        most: cython.double = -INFINITY
        fewest: cython.long = ranks // stages
        while fewest >= 0 and ranks - stages * fewest <= (stages - 1) * spread:
            self.work += 2
            above = ranks - stages * fewest
            fullest = above // spread
            total = (stages - fullest - 1) * self.times_log[fewest]
            total += self.times_log[fewest + above % spread]
            if fullest:
                total += fullest * self.times_log[fewest + spread]
            most = max(most, total)
            fewest -= 1
        return self.logs[ranks] - most / ranks


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _count(quotient: cython.double) -> cython.long:
    """The whole number in a quotient, which may be negative or huge."""
    whole: cython.long = cython.cast(cython.long, floor(min(max(quotient, 0), PLENTY)))
    return whole
