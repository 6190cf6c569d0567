"""The process graph with each edge written out in both directions, for methods that walk it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, Reals
from placer.cost.traffic import Edges


class Arcs(NamedTuple):
    """One entry of each array for each direction of each edge."""

    source: Ints
    target: Ints
    weight: Reals

    @classmethod
    def of(cls, edges: Edges) -> Arcs:
        """Both arcs of an edge have its whole volume as their weight."""
        return cls(
            source=np.concatenate((edges.low, edges.high)),
            target=np.concatenate((edges.high, edges.low)),
            weight=np.concatenate((edges.volume, edges.volume)),
        )

    def take(self, chosen: Ints | slice) -> Arcs:
        return Arcs(self.source[chosen], self.target[chosen], self.weight[chosen])

    def joined(self, other: Arcs) -> Arcs:
        return Arcs(
            source=np.concatenate((self.source, other.source)),
            target=np.concatenate((self.target, other.target)),
            weight=np.concatenate((self.weight, other.weight)),
        )
