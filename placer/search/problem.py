"""One job on one network, and the choice among placements of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from placer.core.arrays import Flags, Ints, Reals, ints
from placer.cost.model import CostModel
from placer.cost.score import TIE, Score
from placer.cost.traffic import Traffic
from placer.network.tree import Tree
from placer.search.constraints.packing import enforce
from placer.search.constraints.rules import Rules, is_consecutive
from placer.search.slots import Slots

_ROUNDING = 1e-9  # a relative difference this small may be rounding alone


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """What every search method works on. A placement is an array of each rank's device."""

    model: CostModel
    rules: Rules

    @property
    def traffic(self) -> Traffic:
        return self.model.traffic

    @property
    def tree(self) -> Tree:
        return self.model.tree

    @cached_property
    def default(self) -> Score:
        """The launcher's own order, which may break the rules."""
        return self.score(np.arange(self.traffic.world_size))

    def score(self, device_of: Ints) -> Score:
        return self.model.score(device_of)

    def lawful(self, device_of: Ints) -> Score | None:
        """A placement near `device_of` that follows the rules, if one is found."""
        repaired = enforce(self.rules, self.tree, ints(device_of))
        return None if repaired is None else self.score(repaired)

    def best_of(self, scores: list[Score]) -> Score:
        """The one that `choose` picks."""
        limit = min(score.seconds for score in scores) * TIE
        by_placement = {
            score.device_of.tobytes(): score for score in scores if score.seconds <= limit
        }
        tied = list(by_placement.values())
        row = self.choose(
            placements=np.stack([score.device_of for score in tied]),
            seconds=np.array([score.seconds for score in tied]),
            uplink_bytes=np.array([score.uplink_bytes for score in tied]),
        )
        return tied[row]

    def choose(self, placements: Ints, seconds: Reals, uplink_bytes: Reals) -> int:
        """The row of `placements` to use, given each one's time and its bytes over uplinks.

        Of the rows that tie for the fastest, these are preferred, each before all later ones:

        1. consecutive ranks on each host
        2. no two ranks on a host with the same `rank % device_count`
        3. the fewest bytes over uplinks
        4. the straightest rails
        5. the default order itself
        6. hosts that every launcher can fill: ranks 0, 1, ... by remainder, on ascending GPUs
        7. the least time
        8. the most ranks where the default order has them
        """
        rows = np.flatnonzero(seconds <= self._slowest_tie(seconds.min()))
        if len(rows) > 1 and self.tree.tiers:
            is_scattered = ~is_consecutive(self.tree.host[placements[rows]])
            rows = _with_least(rows, is_scattered)
            if len(rows) > 1 and is_scattered.all():  # consecutive ranks share no remainder
                rows = _with_least(rows, self._slots(placements[rows]).share_remainders)
            # On rails some flows take others off again, which leaves a trace of either sign.
            rows = _with_least(rows, np.where(uplink_bytes < 1, 0, uplink_bytes)[rows])
            if len(rows) > 1:  # this one is slow to work out
                rows = _with_least(rows, self._crossed_rails(placements[rows]))
        if (placements[rows[0]] == self.default.device_of).all():
            return int(rows[0])  # as in an enumeration, where all rows may tie
        rows = _with_least(rows, self._moved_ranks(placements[rows]) > 0)
        if len(rows) > 1:
            slots = self._slots(placements[rows])
            obstacles = slots.miss_remainders.astype(np.int32) + slots.have_unsorted_gpus
            rows = _with_least(rows, obstacles)
        rows = _with_least(rows, seconds[rows])
        rows = _with_least(rows, self._moved_ranks(placements[rows]))
        return int(rows[0])

    def _slowest_tie(self, fastest: float) -> float:
        """The longest time that ties with `fastest`. A tie never loses to the default order."""
        as_default = self.default.seconds * (1 + _ROUNDING)
        return min(fastest * TIE, max(fastest, as_default))

    def _moved_ranks(self, placements: Ints) -> Ints:
        """For each row, how many ranks are not where the default order has them."""
        return np.asarray(np.count_nonzero(placements != self.default.device_of, axis=1))

    def _slots(self, placements: Ints) -> Slots:
        return Slots(self.tree.host[placements], self.tree.index[placements])

    def _crossed_rails(self, placements: Ints) -> Ints:
        """For each row, how many more GPU positions the groups use than they must.

        Four ranks on two hosts need two positions. On GPUs 0, 1 and 1, 2 they use one more.
        """
        groups, tree = self.traffic.groups, self.tree
        hosts = groups.distinct(tree.host[placements])
        needed = np.ceil(groups.sizes / hosts).astype(np.int32)
        used = groups.distinct(tree.index[placements])
        return np.asarray((used - needed).sum(axis=-1))


def _with_least(rows: Ints, amounts: Flags | Ints | Reals) -> Ints:
    """Those of `rows` that have the least of `amounts`, rounding aside. False is less than True."""
    return rows.compress(amounts <= amounts.min() * (1 + _ROUNDING))
