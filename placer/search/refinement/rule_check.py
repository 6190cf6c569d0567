"""Whether a move of the annealer follows the rules. Compiled."""

from typing import Any

import cython
import numpy as np

from placer.core.arrays import ints, offsets
from placer.network.tree import Tree
from placer.search.constraints.rules import Rules, nodes

Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
IntTable: Any = cython.typedef(cython.int[:, ::1])  # type: ignore[misc]


@cython.final
@cython.cclass
class RuleCheck:
    """Checks the rules that a move can break, without a look at the other ranks."""

    # The placement, which the mover keeps up to date
    device_of: Ints
    rank_on: Ints
    # The move
    ranks: Ints
    origins: Ints
    # For each kept group
    members: Ints
    member_starts: Ints
    level: Ints
    limit: Ints
    # For each rank, the kept groups that it is in
    groups: Ints
    group_starts: Ints
    node_of: IntTable  # [level, device]
    is_contiguous: cython.bint
    host_of: Ints
    host_starts: Ints  # each host's first device
    # For each node, the last count that met it. This saves clearing a set for each count.
    counted_in: Ints
    count_number: cython.int

    def __init__(self, tree: Tree, rules: Rules, ranks: Ints, origins: Ints) -> None:
        self.ranks, self.origins = ranks, origins
        self.members, self.member_starts = rules.kept.members, rules.kept.starts
        self.level, self.limit = rules.level, rules.limit
        groups_of_rank = rules.kept.inverted(len(rules.pins))
        self.groups, self.group_starts = groups_of_rank.members, groups_of_rank.starts
        self.node_of = ints(nodes(tree))
        self.is_contiguous = rules.contiguous
        self.host_of = ints(tree.host)
        self.host_starts = offsets(np.bincount(tree.host))
        self.counted_in = np.zeros(np.max(self.node_of) + 1, np.int32)

    def begin(self, device_of: Ints, rank_on: Ints) -> None:
        self.device_of, self.rank_on = device_of, rank_on
        self.counted_in[:] = 0
        self.count_number = 0

    def allows(self, count: cython.int) -> bool:
        """Whether the rules still hold, now that the first `count` of `ranks` have moved."""
        for i in range(count):  # noqa: SIM110 (a generator would not be compiled to a loop)
            if not self._hold_around(self.ranks[i], self.origins[i]):
                return False
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _hold_around(self, rank: cython.int, origin: cython.int) -> cython.bint:
        for entry in range(self.group_starts[rank], self.group_starts[rank + 1]):
            group = self.groups[entry]
            if self._node_count(group) > self.limit[group]:
                return False
        if not self.is_contiguous:
            return True
        old_host, new_host = self.host_of[origin], self.host_of[self.device_of[rank]]
        return self._is_consecutive(old_host) and self._is_consecutive(new_host)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _node_count(self, group: cython.int) -> cython.int:
        """How many hosts or domains a kept group is on."""
        self.count_number += 1
        count: cython.int = 0
        for entry in range(self.member_starts[group], self.member_starts[group + 1]):
            node = self.node_of[self.level[group], self.device_of[self.members[entry]]]
            if self.counted_in[node] != self.count_number:
                self.counted_in[node] = self.count_number
                count += 1
        return count

    @cython.cfunc
    @cython.exceptval(check=False)
    def _is_consecutive(self, host: cython.int) -> cython.bint:
        lowest: cython.int = len(self.device_of)
        highest: cython.int = -1
        count: cython.int = 0
        for device in range(self.host_starts[host], self.host_starts[host + 1]):
            rank = self.rank_on[device]
            if rank >= 0:
                lowest = min(lowest, rank)
                highest = max(highest, rank)
                count += 1
        return highest - lowest < count
