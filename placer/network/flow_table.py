"""A list of flows, which one stage of pricing writes and the next one reads. Compiled.

Compiled code reads the first `count` of its `rows`, and writes with `append` of flow_table.pxd.
"""

from typing import Any

import cython
import numpy as np

from placer.network.flows import FLOW, Flows

Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]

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

    def replace_with_squares(self, other: Any, is_wanted: Ints) -> None:
        """Hold the other's flows on the legs that are wanted, each amount squared.

        One that takes bytes off keeps its sign.
        """
        source: FlowTable = other
        while len(self.rows) < source.count:
            self.grow()
        self.count = 0
        for number in range(source.count):
            if is_wanted[source.rows[number].leg]:
                self.rows[self.count] = source.rows[number]
                self.rows[self.count].amount *= abs(source.rows[number].amount)
                self.count += 1

    def grow(self) -> cython.int:
        self.rows = np.concatenate((self.read(), np.zeros(len(self.rows) + _FIRST_ROOM, FLOW)))
        return 0
