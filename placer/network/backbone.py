"""The links above the NICs, in one of two forms.

In a *tree* there is one way between two NICs, and each device has a row of the uplinks above it. In
a *graph* there are many, and `paths` finds them. Links are numbered from 0 here: bundle b has the
link 2b toward its upper switch, and 2b + 1 back.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from placer.core.arrays import Groups, Ints, Reals, ints

NO_LINK = -1


@dataclass(frozen=True, eq=False, repr=False)
class Backbone:
    # For each bundle of cables
    bandwidth: Reals  # of them all
    cables: Ints  # 0 where only the bundle's rate is known
    lower: list[str]  # the switch, or the switches, at one end
    upper: list[str]  # at the other; empty in a tree
    # [device, depth], from the top switch down; NO_LINK where the path is shorter
    uplinks: Ints
    paths: Any = None  # in a graph, its `Paths`
    pooled: Groups | None = None  # where `lower` names pools, the numbers of each one's switches

    def name_of(self, bundle: int) -> str:
        if not self.upper:
            return f"the uplink of {self.lower[bundle]}"
        count = int(self.cables[bundle])
        cables = f"the {count} cables" if count > 1 else "the cable"
        return f"{cables} between {self.lower[bundle]} and {self.upper[bundle]}"


def uplink_table(rows: list[list[int]]) -> Ints:
    """Rows of different lengths as one table, filled up with NO_LINK."""
    depth = max(map(len, rows), default=0)
    padded = [row + [NO_LINK] * (depth - len(row)) for row in rows]
    return ints(np.reshape(padded, (len(rows), depth)))
