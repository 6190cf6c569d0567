"""A list of flows, which one stage of pricing writes and the next one reads. Compiled.

Compiled code reads the first `count` of its `rows`, and writes with `append` of flow_table.pxd.
"""

from typing import Any

import cython
import numpy as np

from placer.network.flows import FLOW, Flows

_FIRST_ROOM = 1024


class FlowTable:
    def __init__(self) -> None:
        self.rows = np.zeros(_FIRST_ROOM, FLOW)
        self.count = 0

    def read(self) -> Flows:
        """A copy of the flows."""
        return np.asarray(self.rows.base)[: self.count].copy().view(np.recarray)

    def replace(self, flows: Any) -> None:
        """Hold these flows and no others. Each is a tuple in the order of `FLOW`."""
        self.rows, self.count = np.array(flows, FLOW), len(flows)

    def replace_with_squares(self, other: Any) -> None:
        """Hold the other's flows, each amount squared. One that takes bytes off keeps its sign."""
        source: FlowTable = other
        while len(self.rows) < source.count:
            self.grow()
        self.count = source.count
        for number in range(self.count):
            self.rows[number] = source.rows[number]
            self.rows[number].amount *= abs(self.rows[number].amount)

    def grow(self) -> cython.int:
        self.rows = np.concatenate((self.read(), np.zeros(len(self.rows) + _FIRST_ROOM, FLOW)))
        return 0
