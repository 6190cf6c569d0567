"""The fewest bytes that sends must take across the edge of a node, whichever ranks it has.

Take the sends as a graph, whose edges are as wide as their bytes. Let each rank send a token to
each of the r ranks nearest to it, itself included. A node of c devices can keep only c of a rank's
tokens, so r - c cross its edge, and the same holds for those that come in. If no edge of the graph
carries more than one token for each b of its bytes, the node's edge has b bytes for each token that
crosses it. Any routes give a true bound, and `tokens` finds some that spread well.

The largest nodes of a tier must hold all ranks but those that fit elsewhere. So their links
together must carry what crosses for that many ranks.
"""

from __future__ import annotations

import numpy as np

from placer.core.arrays import Groups, Ints, Reals, ints, pair_labels, renumbered, summed
from placer.cost.bounds.irregular.tokens import TokenRouter
from placer.cost.bounds.tiers import Domains, Switches

# A rank's tokens, in capacities of the largest node. Fewer cost less, and prove less.
_REACHES = (3, 2)
# On halos and grids, tokens prove at most about this share of the cut around a rank's nearest.
_USUAL_SHARE = 0.4


class Cuts:
    """One phase's sends. `work` limits the edges that are looked at."""

    def __init__(self, senders: Ints, receivers: Ints, volume: Reals, work: int) -> None:
        low, high = np.minimum(senders, receivers), np.maximum(senders, receivers)
        first, self._width = summed(pair_labels(low, high), volume)
        self._ends = renumbered(np.concatenate((low[first], high[first]))).reshape(2, -1)
        self._ranks = int(self._ends.max()) + 1
        self.work_left = work

    def least_seconds(self, tier: Domains | Switches, known: float) -> float:
        """What the links of a tier's nodes need, or `known` if that is more."""
        capacity = int(tier.capacity.max())
        reaches = (min(each * capacity, self._ranks) for each in _REACHES)
        reach = next((each for each in reaches if self._work_for(each) <= self.work_left), 0)
        is_thin = len(self._width) <= self._ranks  # as trees and rings are, with tiny cuts
        if is_thin or reach <= capacity:
            return known

        entries = Groups.by_label(self._ends.ravel())
        neighbours = Groups(self._ends[::-1].ravel()[entries.members], entries.starts)
        router = TokenRouter(neighbours, ints(entries.members % len(self._width)), self._width)
        likely_bytes = self._cut_around(router.nearest(0, capacity)) * _USUAL_SHARE
        fitting_bytes = 2 * tier.outward.min() * known  # both ways
        if likely_bytes < fitting_bytes:
            return known
        self.work_left -= self._work_for(reach)
        tokens, bytes_per_token = router.route(reach)
        return max(known, _tokens_per_rate(tokens, tier) * bytes_per_token)

    def _work_for(self, reach: int) -> int:
        return reach * 2 * len(self._width)

    def _cut_around(self, ranks: Ints) -> float:
        is_inside = np.bincount(ranks, minlength=self._ranks)[self._ends]
        return float(self._width[is_inside[0] != is_inside[1]].sum())


def _tokens_per_rate(tokens: Ints, tier: Domains | Switches) -> float:
    """The most, over the largest few nodes, of the tokens that cross over their links' rates.

    `tokens` has those that each rank sends and gets. At best, the nodes have the ranks with the
    fewest, and each keeps as many as it has devices, both ways.
    """
    largest_first = np.lexsort((tier.outward, -tier.capacity))
    kind = np.repeat(largest_first, tier.number[largest_first])
    capacity = tier.capacity[kind]
    ranks_held = np.cumsum(capacity) - (capacity.sum() - len(tokens))
    kept_by_seat = 2 * np.repeat(capacity, capacity)[: len(tokens)]
    crossing = np.append(0, np.cumsum(np.sort(tokens) - kept_by_seat))
    both_ways = 2 * np.cumsum(tier.outward[kind])
    return float((crossing[np.maximum(ranks_held, 0)] / both_ways).max())
