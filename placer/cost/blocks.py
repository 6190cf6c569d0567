"""A placement's ranks as blocks, one for each domain: what goes between those. Compiled.

The groups of a mesh mostly come in bundles that visit the same blocks in the same order. The eight
rings through the eight GPUs of the same hosts, for one, make one flow from each host to the next.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.placer.network.flow_table import FlowTable, append

from placer.network.flows import Leg

Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]

PAIR = cython.declare(cython.int, Leg.PAIR)
SWITCHES = cython.declare(cython.int, Leg.SWITCHES)
SWITCHES_BOTH_WAYS = cython.declare(cython.int, Leg.SWITCHES_BOTH_WAYS)
EXCHANGE_PART = cython.declare(cython.int, Leg.EXCHANGE_PART)
EXCHANGE = cython.declare(cython.int, Leg.EXCHANGE)

SLOTS = cython.declare(cython.uint, 1 << 14)  # of the table of recent pairs


@cython.final
@cython.cclass
class BlockFlows:
    """Collects in `kept` the flows that leave a block: pairs of blocks, and exchanges among them.

    A pair that repeats a recent one of its phase is added to that, which leaves few repeats.
    """

    kept = cython.declare(FlowTable, visibility="readonly")
    given: FlowTable
    block_of_device: Ints
    phase_of_group: Ints
    recent: Ints  # rows of `kept`, or -1

    def __init__(self, given: FlowTable, block_of_device: Ints, phase_of_group: Ints) -> None:
        self.given, self.kept = given, FlowTable()
        self.block_of_device, self.phase_of_group = block_of_device, phase_of_group
        self.recent = np.full(SLOTS, -1, np.int32)

    def take(self) -> None:
        """Take in the flows that `given` now holds."""
        for number in range(self.given.count):
            flow = self.given.rows[number]
            if flow.leg in (PAIR, SWITCHES, SWITCHES_BOTH_WAYS):
                source = self.block_of_device[flow.source]
                target = self.block_of_device[flow.target]
                if source != target:
                    self._add_pair(source, target, flow.group, flow.amount)
                    if flow.leg == SWITCHES_BOTH_WAYS:
                        self._add_pair(target, source, flow.group, flow.amount)
            elif flow.leg in (EXCHANGE_PART, EXCHANGE):
                source = self.block_of_device[flow.source]
                append(self.kept, flow.leg, source, flow.target, flow.group, flow.amount)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _add_pair(
        self, source: cython.uint, target: cython.uint, group: cython.int, amount: cython.double
    ) -> cython.int:
        slot: cython.uint = (source * 1021 + target * 2) % SLOTS
        row = self.recent[slot]
        if row >= 0:
            old = self.kept.rows[row]
            is_same_phase = self.phase_of_group[old.group] == self.phase_of_group[group]
            if is_same_phase and old.source == source and old.target == target:
                self.kept.rows[row].amount += amount
                return 0
        self.recent[slot] = self.kept.count
        return append(self.kept, PAIR, source, target, group, amount)  # type: ignore[no-any-return]


def keeps_blocks(
    old: Ints, new: Ints, leader_of_rank: Ints, domain: Ints, seat: Ints
) -> cython.bint:
    """Whether placement `new` has each rank on a `seat` like its `old` one, beside its leader."""
    for rank in range(len(new)):
        device = new[rank]
        if seat[device] != seat[old[rank]] or domain[device] != domain[new[leader_of_rank[rank]]]:
            return False
    return True
